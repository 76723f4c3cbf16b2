//! Keeps web pages from using a visitor's browser to reach this port.

use std::net::IpAddr;

use hyper::header::{HOST, ORIGIN, USER_AGENT};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;

use super::{Refusal, Route};
use crate::config::HttpConfig;

/// The dashboard sends this. A page of another origin cannot, as no CORS preflight is ever approved.
const DASHBOARD_HEADER: &str = "ringpost-dashboard";

/// Refuses a host name that could be a stranger's: by pointing their own name here, a page passes for one of ours.
pub fn check_host(request: &Parts, config: &HttpConfig) -> Result<(), Refusal> {
    // Only HTTP/1.0 clients leave the header out, and no browser is one.
    let Some(authority) = authority(request) else { return Ok(()) };
    if Authority::try_from(authority).is_ok_and(|authority| is_expected_host(authority.host(), config)) {
        return Ok(());
    }
    Err(Refusal::forbidden("this host name is not expected; use an address, or add the name to http.allowed_hosts"))
}

/// Refuses a request made on behalf of another site's page.
pub fn check_origin(request: &Parts, route: &Route, config: &HttpConfig, authenticates: bool) -> Result<(), Refusal> {
    let header = |name| request.headers.get(name).map(|value| value.as_bytes());
    let foreign = match (header(ORIGIN.as_str()), header("sec-fetch-site")) {
        // Browsers send this header only over HTTPS or to loopback names, which DNS rebinding cannot reach.
        (_, Some(b"same-origin")) => false,
        (Some(origin), _) => !is_own_origin(origin, request, config, authenticates),
        // A link from elsewhere may lead to a page of ours, but not into the job API.
        (None, Some(b"cross-site" | b"same-site")) => matches!(route, Route::Api(_) | Route::Take | Route::Reset),
        // An image tag sends no origin, and over plain HTTP no site either, yet could open a stream and hold its jobs.
        (None, None) => *route == Route::Take && header(USER_AGENT.as_str()).is_some_and(is_browser),
        (None, Some(_)) => false,
    };
    if foreign {
        Err(Refusal::forbidden(
            "requests from other sites' pages are refused; behind a proxy, add its name to http.allowed_hosts",
        ))
    } else {
        Ok(())
    }
}

fn is_browser(user_agent: &[u8]) -> bool {
    user_agent.starts_with(b"Mozilla/")
}

fn is_own_origin(origin: &[u8], request: &Parts, config: &HttpConfig, authenticates: bool) -> bool {
    let Some(site) = origin.strip_prefix(b"http://").or_else(|| origin.strip_prefix(b"https://")) else { return false };
    if authority(request).is_some_and(|own| own.eq_ignore_ascii_case(site)) {
        return true;
    }
    // A proxy may have rewritten `Host`, so the check against DNS rebinding is applied to the origin instead.
    let Ok(site) = Authority::try_from(site) else { return false };
    if request.headers.contains_key(DASHBOARD_HEADER) {
        return authenticates || is_expected_host(site.host(), config);
    }
    site.port().is_none() && is_listed(site.host(), config)
}

fn is_expected_host(host: &str, config: &HttpConfig) -> bool {
    host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || host.eq_ignore_ascii_case("localhost")
        || is_listed(host, config)
}

fn is_listed(host: &str, config: &HttpConfig) -> bool {
    config.allowed_hosts.iter().any(|allowed| allowed.eq_ignore_ascii_case(host.trim_end_matches('.')))
}

fn authority(request: &Parts) -> Option<&[u8]> {
    let in_target = request.uri.authority().map(|authority| authority.as_str().as_bytes());
    in_target.or_else(|| request.headers.get(HOST).map(|host| host.as_bytes()))
}

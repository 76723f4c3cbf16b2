//! A web page cannot use its visitor's browser against the server.

use serde_json::json;

use crate::fixture::{Api, job};
use crate::support::Setup;

#[test]
fn only_our_own_origin_is_served() {
    let api = Api::start();
    let post = |origin: &str| api.raw("POST /jobs", &[("Origin", origin)], job(json!({})).to_string()).status;
    for foreign in ["https://other.example", "null", "http://127.0.0.1:1", "http://localhost"] {
        assert_eq!(post(foreign), 403, "{foreign}");
    }
    assert_eq!(api.count(""), 0);
    assert_eq!(post(&api.server.http_url()), 201);
}

#[test]
fn an_image_tag_cannot_take_jobs() {
    let api = Api::start();
    for header in [("Sec-Fetch-Site", "cross-site"), ("Sec-Fetch-Site", "same-site"), ("User-Agent", "Mozilla/5.0")] {
        assert_eq!(api.raw("GET /jobs/take", &[header], "").status, 403, "{header:?}");
    }
    assert_eq!(api.raw("GET /jobs", &[("Sec-Fetch-Site", "none"), ("User-Agent", "Mozilla/5.0")], "").status, 200);
}

#[test]
fn a_host_name_must_be_expected() {
    let api = Api::with(Setup::new().toml("[http]\nallowed_hosts = [\"jobs.example\"]"));
    let get = |host: &str| api.raw("GET /jobs", &[("Host", host)], "");
    for host in ["localhost:7890", "LOCALHOST", "127.0.0.1", "[::1]:7890", "Jobs.Example:7890"] {
        assert_eq!(get(host).status, 200, "{host}");
    }
    for host in ["other.example", "localhost.other.example:7890", "127.0.0.1.other.example"] {
        let refused = get(host);
        assert!(refused.status == 403 && refused.text().contains("http.allowed_hosts"), "{host}");
    }
}

#[test]
fn rewritten_host_admits_only_the_dashboards_own_requests() {
    let api = Api::with(Setup::new().toml("[http]\nallowed_hosts = [\"jobs.example\"]"));
    let dashboard_header = ("Ringpost-Dashboard", "1");
    let cases = [
        ("https://any.example", ("Sec-Fetch-Site", "same-origin"), 204),
        ("http://192.0.2.1:8080", dashboard_header, 204),
        ("http://jobs.example:8080", dashboard_header, 204),
        // DNS rebinding through the proxy.
        ("http://other.example:8080", dashboard_header, 403),
        // Another application on an expected host.
        ("http://192.0.2.1:3000", ("Accept", "application/json"), 403),
        ("http://jobs.example:3000", ("Sec-Fetch-Site", "same-site"), 403),
    ];
    for (origin, header, expected_status) in cases {
        let response = api.raw("POST /queues/q/pause", &[("Origin", origin), header], "");
        assert_eq!(response.status, expected_status, "{origin} {header:?}");
    }
    let preflight = [("Origin", "http://192.0.2.1:3000"), ("Access-Control-Request-Headers", "ringpost-dashboard")];
    for request in ["OPTIONS /queues/q/pause", "OPTIONS /health"] {
        assert_eq!(api.raw(request, &preflight, "").header("access-control-allow-origin"), None);
    }
}

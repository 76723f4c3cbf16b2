//! The one check that every request passes, before its body is read.

use hyper::header::AUTHORIZATION;
use hyper::http::request::Parts;

use super::service::Service;
use super::{Refusal, Route, browsers};
use crate::access::Need;
use crate::config::Role;
use crate::metrics::Counter;

impl Service {
    /// Gives the route of a request that may go on to it.
    pub fn admit(&self, head: &Parts) -> Result<Route, Refusal> {
        let pass = &self.transport.pass;
        let route = Route::parse(&head.method, head.uri.path());
        let roles = bearer_token(head).map_or(Ok(pass.roles()), |token| pass.roles_with(token));
        if let Err(denied) = roles.and_then(|roles| roles.permit(route.as_ref().map_or(Need::AnyRole, need))) {
            self.core.with_stats(|stats| stats.add_count(Counter::AccessDenied, 1));
            return Err(denied.into());
        }
        let route = route?;
        // A page that has pointed its own name here gains nothing where it must still show a credential.
        if !pass.authenticates() {
            browsers::check_host(head, &self.config)?;
        }
        browsers::check_origin(head, &route, &self.config, pass.authenticates())?;
        Ok(route)
    }
}

fn need(route: &Route) -> Need {
    match route {
        Route::Health | Route::Ready | Route::Asset(_) => Need::Nothing,
        Route::Version => Need::AnyRole,
        Route::Api(operation) => Need::of_operation(operation),
        Route::Take => Need::Role(Role::Consume),
        Route::Metrics | Route::Overview | Route::Listing(_) => Need::Role(Role::Monitor),
        Route::Reset => Need::Role(Role::Admin),
    }
}

/// Another scheme is left alone, as it may be meant for a proxy.
fn bearer_token(head: &Parts) -> Option<&[u8]> {
    let (scheme, token) = head.headers.get(AUTHORIZATION)?.as_bytes().split_at_checked("Bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"Bearer ").then(|| token.trim_ascii())
}

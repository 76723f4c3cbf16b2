//! The dashboard: static files built into the binary, and the figures that only it asks for.
//!
//! The files hold no data, so anyone may load them. The page then calls ordinary routes with its user's token.

mod figures;

use hyper::StatusCode;
use hyper::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, HeaderValue, X_CONTENT_TYPE_OPTIONS};

pub use self::figures::{listing, overview};
use super::response::{self, Response};

/// Nothing from elsewhere, nothing inline, no framing by other sites, and no string ever parsed as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Asset {
    content_type: &'static str,
    text: &'static str,
}

macro_rules! assets {
    ($($content_type:literal: $($name:literal)+,)+) => {
        [$($(($name, Asset { content_type: $content_type, text: include_str!(concat!("assets/", $name)) }),)+)+]
    };
}

static ASSETS: &[(&str, Asset)] = &assets! {
    "image/svg+xml": "icon.svg",
    "text/css; charset=utf-8": "parts.css" "theme.css",
    "text/javascript; charset=utf-8": "api.js" "app.js" "chart.js" "cron.js" "dom.js" "format.js" "history.js" "job.js"
        "jobs.js" "listings.js" "overview.js" "widgets.js",
};

impl Asset {
    pub const PAGE: Self = Self { content_type: "text/html; charset=utf-8", text: include_str!("assets/index.html") };

    pub fn named(name: &str) -> Option<Self> {
        ASSETS.iter().find(|(known, _)| *known == name).map(|(_, asset)| *asset)
    }

    pub fn response(self) -> Response {
        let mut response = response::with_body(StatusCode::OK, self.content_type, self.text);
        // Without `no-cache`, an upgrade could leave a browser with a mix of old and new scripts.
        let headers =
            [(CONTENT_SECURITY_POLICY, POLICY), (X_CONTENT_TYPE_OPTIONS, "nosniff"), (CACHE_CONTROL, "no-cache")];
        response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}

//! The `[http]` section.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::units::{self, KIB, MIB};
use super::{Invalid, within};

/// The HTTP port, which serves the job API.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HttpConfig {
    /// Whether HTTP is served at all.
    pub enabled: bool,
    /// The port; 0 picks a free one.
    pub port: u16,
    /// Whether `POST /reset` may delete every job.
    pub allow_reset: bool,
    /// The names by which clients may reach a port that has no authentication, besides `localhost` and any address.
    pub allowed_hosts: Vec<String>,
    /// The largest body of a request, in bytes.
    #[serde(with = "units::size")]
    pub max_request_size: usize,
    /// How often an idle take stream sends a heartbeat. Zizq's clients give up after 30 seconds of silence.
    #[serde(with = "units::duration")]
    pub heartbeat_interval: Duration,
    /// How long a connection may wait for its next request, and a request for the next part of its body.
    #[serde(with = "units::duration")]
    pub idle_timeout: Duration,
    /// How many plain queues, and how many job queues, get series of their own in `/metrics`. The largest do.
    pub metrics_queues: usize,
}

impl HttpConfig {
    pub(super) fn check(&self) -> Result<(), Invalid> {
        if let Some(host) = self.allowed_hosts.iter().find(|host| host.contains([':', '/', '*'])) {
            let problem = format!("holds {host:?}; give each host's whole name, without a scheme or a port");
            return Err(Invalid::new("http.allowed_hosts", problem));
        }
        within("http.metrics_queues", self.metrics_queues, 0..=10_000)?;
        within("http.max_request_size", self.max_request_size, KIB..=512 * MIB)?;
        within(
            "http.heartbeat_interval",
            self.heartbeat_interval,
            Duration::from_millis(10)..=Duration::from_secs(25),
        )?;
        within("http.idle_timeout", self.idle_timeout, Duration::from_millis(100)..=units::DAY)
    }
}

impl Default for HttpConfig {
    fn default() -> Self {
        Self {
            enabled: true,
            port: 7890,
            allow_reset: false,
            allowed_hosts: Vec::new(),
            max_request_size: 64 * MIB,
            heartbeat_interval: Duration::from_secs(3),
            idle_timeout: Duration::from_secs(120),
            metrics_queues: 200,
        }
    }
}

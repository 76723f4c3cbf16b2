//! The server's settings: defaults, then a TOML file, then `RINGPOST_*` variables, then flags.
//!
//! Each section has a file of its own, holding its keys, defaults and checks.

mod access;
mod error;
mod http;
mod jobs;
mod limits;
mod log;
mod machine;
mod queues;
mod reload;
mod server;
mod sources;
mod storage;
mod units;

use serde::{Deserialize, Serialize};

pub use access::{AccessConfig, CertificateGrant, Role, TlsConfig, TokenGrant};
use error::within;
pub use error::{ConfigError, Invalid};
pub use http::HttpConfig;
pub use jobs::JobsConfig;
pub use limits::LimitsConfig;
pub use log::{LogConfig, LogLevel};
pub use queues::QueuesConfig;
pub use server::{IoBackend, ServerConfig};
pub(crate) use sources::read_text;
pub use sources::{Override, Sources};
pub use storage::{StorageConfig, SyncMode};

/// Every setting of a server. Change the fields of [`Config::default`], or read one with [`Sources::load`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Where to listen, and on how many cores.
    pub server: ServerConfig,
    /// How many messages a queue holds.
    pub queues: QueuesConfig,
    /// Bounds on what clients can make the server hold.
    pub limits: LimitsConfig,
    /// What is kept on disk, and when it is synced.
    pub storage: StorageConfig,
    /// Limits on jobs, and their defaults.
    pub jobs: JobsConfig,
    /// The HTTP port.
    pub http: HttpConfig,
    /// Who may do what.
    pub access: AccessConfig,
    /// Encryption, on both ports.
    pub tls: TlsConfig,
    /// What the server reports about itself.
    pub log: LogConfig,
}

impl Config {
    /// The defaults, but in memory, on two cores and on free ports: a server for a test, which leaves nothing behind.
    pub fn ephemeral() -> Self {
        let mut config = Self::default();
        (config.storage.memory, config.server.cores, config.server.port, config.http.port) = (true, 2, 0, 0);
        config
    }

    /// Finds the first setting that a server could not run with.
    pub fn check(&self) -> Result<(), Invalid> {
        self.server.check()?;
        self.queues.check()?;
        self.limits.check()?;
        self.storage.check()?;
        self.http.check()?;
        self.jobs.check()?;
        if self.http.enabled && self.http.port != 0 && self.http.port == self.server.port {
            return Err(Invalid::new("server.port", "is the same as http.port; give each a port of its own"));
        }
        self.check_access()
    }

    /// Writes the settings as a file that loads back to the same values.
    pub fn to_toml(&self) -> Result<String, impl std::error::Error + Send + Sync + use<>> {
        toml::to_string(self)
    }
}

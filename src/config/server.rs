//! The `[server]` section.

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Invalid, machine, units, within};

/// Where to listen, and on how many cores.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServerConfig {
    /// The address that both ports listen on.
    #[serde(deserialize_with = "units::address")]
    pub host: IpAddr,
    /// The text protocol's port; 0 picks a free one.
    pub port: u16,
    /// A Unix socket that serves the text protocol too.
    pub unix_socket: Option<PathBuf>,
    /// Threads that serve clients; by default, as many as affinity and the cgroup allow.
    pub cores: usize,
    /// Ties each core to a CPU of its own. It helps only where nothing else runs on those CPUs.
    pub pin: bool,
    /// The kernel interface that the cores run on.
    pub io_backend: IoBackend,
    /// The longest that an idle core polls for work before it blocks. It polls only if recent idle periods were shorter.
    #[serde(with = "units::duration")]
    pub spin: Duration,
    /// Batches that can be under way from one core to another.
    pub mailbox_capacity: usize,
    /// How long a stopping server waits for replies to leave and for running jobs to be acknowledged.
    #[serde(with = "units::duration")]
    pub shutdown_grace: Duration,
}

/// The kernel interface that the cores run on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IoBackend {
    /// io_uring if every core can use it, and otherwise epoll.
    Auto,
    /// io_uring. The server does not start without it.
    IoUring,
    /// epoll. The server makes no io_uring system call.
    Epoll,
}

impl ServerConfig {
    /// The most cores that one server runs.
    pub const CORES_MAX: usize = 256;
    /// The largest `mailbox_capacity`.
    pub const MAILBOX_CAPACITY_MAX: usize = 63;

    pub(super) fn check(&self) -> Result<(), Invalid> {
        within("server.cores", self.cores, 1..=Self::CORES_MAX)?;
        within("server.mailbox_capacity", self.mailbox_capacity, 1..=Self::MAILBOX_CAPACITY_MAX)?;
        within("server.spin", self.spin, Duration::ZERO..=Duration::from_secs(1))?;
        within("server.shutdown_grace", self.shutdown_grace, Duration::ZERO..=units::DAY)
    }
}

impl Default for ServerConfig {
    fn default() -> Self {
        Self {
            host: Ipv4Addr::LOCALHOST.into(),
            port: 8388,
            unix_socket: None,
            cores: machine::cores().min(Self::CORES_MAX),
            pin: false,
            io_backend: IoBackend::Auto,
            spin: Duration::from_micros(200),
            mailbox_capacity: Self::MAILBOX_CAPACITY_MAX,
            shutdown_grace: Duration::from_secs(10),
        }
    }
}

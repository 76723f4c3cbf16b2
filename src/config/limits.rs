//! The `[limits]` section.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::units::{self, KIB, MIB};
use super::{Invalid, machine, within};

/// Bounds on what clients can make the server hold. Sizes are in bytes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LimitsConfig {
    /// The largest body of a message.
    #[serde(with = "units::size")]
    pub max_message_size: usize,
    /// The most queues.
    pub max_queues: usize,
    /// The most subscriptions by pattern and bindings, together.
    pub max_patterns: usize,
    /// The memory past which producers are refused; by default, half of what the machine or cgroup allows.
    #[serde(with = "units::size")]
    pub max_memory: usize,
    /// The most open connections.
    pub max_connections: usize,
    /// Unsent replies past which a connection is no longer read.
    #[serde(with = "units::size")]
    pub reply_buffer: usize,
    /// Unsent deliveries past which a subscriber pauses its publishers.
    #[serde(with = "units::size")]
    pub subscriber_buffer: usize,
    /// How long a subscriber can pause its publishers before it is disconnected.
    #[serde(with = "units::duration")]
    pub slow_subscriber_timeout: Duration,
}

impl LimitsConfig {
    pub(super) fn check(&self) -> Result<(), Invalid> {
        within("limits.max_message_size", self.max_message_size, 1..=512 * MIB)?;
        within("limits.max_memory", self.max_memory, 64 * KIB..)?;
        within("limits.max_connections", self.max_connections, 1..)?;
        within("limits.reply_buffer", self.reply_buffer, KIB..)?;
        within("limits.subscriber_buffer", self.subscriber_buffer, KIB..)?;
        within("limits.slow_subscriber_timeout", self.slow_subscriber_timeout, Duration::from_millis(1)..=units::DAY)
    }
}

impl Default for LimitsConfig {
    fn default() -> Self {
        Self {
            max_message_size: MIB,
            max_queues: 1_000_000,
            max_patterns: 100_000,
            max_memory: machine::memory_bytes() / 2 / MIB * MIB,
            max_connections: 65_536,
            reply_buffer: 64 * MIB,
            subscriber_buffer: 8 * MIB,
            slow_subscriber_timeout: Duration::from_secs(1),
        }
    }
}

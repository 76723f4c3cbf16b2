//! The `[jobs]` section.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::units::{self, DAY, KIB, MIB};
use super::{Invalid, within};

/// Limits on jobs, and the defaults for what a job leaves unsaid. Sizes are in bytes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct JobsConfig {
    /// Whether an enqueue is synced to disk before its reply. If not, it is written, and synced with everything else.
    pub sync_enqueues: bool,
    /// The largest payload, also after a fold.
    #[serde(with = "units::size")]
    pub max_payload_size: usize,
    /// The longest name of a queue, type, cron group or cron entry.
    #[serde(with = "units::size")]
    pub max_name_size: usize,
    /// The longest unique key or batch key.
    #[serde(with = "units::size")]
    pub max_key_size: usize,
    /// The most jobs in one bulk enqueue.
    pub max_bulk: usize,
    /// The most jobs that one take stream or connection holds.
    pub max_prefetch: usize,
    /// How many times a failed job is retried.
    pub retry_limit: u32,
    /// The fixed part of the delay before a retry.
    #[serde(with = "units::duration")]
    pub backoff_base: Duration,
    /// Retry number N waits a further N to this power, in seconds.
    pub backoff_exponent: f64,
    /// Retry number N also waits a random time, of up to N times this.
    #[serde(with = "units::duration")]
    pub backoff_jitter: Duration,
    /// How long a completed job is kept.
    #[serde(with = "units::duration")]
    pub completed_retention: Duration,
    /// How long a dead job is kept.
    #[serde(with = "units::duration")]
    pub dead_retention: Duration,
    /// About how long a job waits after its third lost delivery. Later ones wait 4, 9, 16 and so on times as long.
    #[serde(with = "units::duration")]
    pub lost_delivery_delay: Duration,
    /// The number of lost deliveries at which a job is dead.
    pub max_lost_deliveries: u32,
    /// The most child processes that run jq programs at once.
    pub jq_processes: usize,
    /// The processor time that a jq program may take.
    #[serde(with = "units::duration")]
    pub jq_time: Duration,
    /// The memory that a jq process may take.
    #[serde(with = "units::size")]
    pub jq_memory: usize,
}

impl JobsConfig {
    pub(super) fn check(&self) -> Result<(), Invalid> {
        within("jobs.max_payload_size", self.max_payload_size, 1..=256 * MIB)?;
        within("jobs.max_name_size", self.max_name_size, 1..=4 * KIB)?;
        within("jobs.max_key_size", self.max_key_size, 1..=64 * KIB)?;
        within("jobs.max_bulk", self.max_bulk, 1..=1_000_000)?;
        within("jobs.max_prefetch", self.max_prefetch, 1..=1_000_000)?;
        within("jobs.backoff_base", self.backoff_base, Duration::ZERO..=DAY * 30)?;
        within("jobs.backoff_exponent", self.backoff_exponent, 0.0..=64.0)?;
        within("jobs.backoff_jitter", self.backoff_jitter, Duration::ZERO..=DAY * 30)?;
        within("jobs.lost_delivery_delay", self.lost_delivery_delay, Duration::ZERO..=DAY)?;
        within("jobs.max_lost_deliveries", self.max_lost_deliveries, 1..)?;
        within("jobs.jq_processes", self.jq_processes, 1..=256)?;
        within("jobs.jq_time", self.jq_time, Duration::from_millis(10)..=DAY)?;
        within("jobs.jq_memory", self.jq_memory, 32 * MIB..)
    }
}

impl Default for JobsConfig {
    fn default() -> Self {
        Self {
            sync_enqueues: true,
            max_payload_size: MIB,
            max_name_size: 255,
            max_key_size: KIB,
            max_bulk: 100_000,
            max_prefetch: 10_000,
            retry_limit: 25,
            backoff_base: Duration::from_secs(15),
            backoff_exponent: 4.0,
            backoff_jitter: Duration::from_secs(30),
            completed_retention: Duration::ZERO,
            dead_retention: DAY * 7,
            lost_delivery_delay: Duration::from_secs(1),
            max_lost_deliveries: 25,
            jq_processes: 4,
            jq_time: Duration::from_millis(500),
            jq_memory: 256 * MIB,
        }
    }
}

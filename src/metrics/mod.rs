//! Each shard's counters and latency histograms. They are always on, and are merged only on request.

mod command_counts;
mod stats;
mod top_k;

use std::time::Duration;

pub use command_counts::CommandCounts;
pub use stats::{Counter, LATENCY_NS_MAX, Latencies, Stats};
pub use top_k::{EntryMetrics, TopKScan, TopKSubject};

/// One shard's metrics, or the sum of several. Creating one takes constant time.
#[derive(Clone, Default)]
pub struct ShardReport {
    pub stats: Stats,
    pub connections: usize,
    pub queues: usize,
    pub messages: u64,
    pub waiters: usize,
    pub topics: usize,
    /// What the shard's thread has used, spinning included.
    pub cpu_time: Duration,
}

impl ShardReport {
    pub fn sum_reports(reports: &[Self]) -> Self {
        let mut sum = Self::default();
        for report in reports {
            sum.stats.merge_stats(&report.stats);
            sum.connections += report.connections;
            sum.queues += report.queues;
            sum.messages += report.messages;
            sum.waiters += report.waiters;
            sum.topics += report.topics;
            sum.cpu_time += report.cpu_time;
        }
        sum
    }
}

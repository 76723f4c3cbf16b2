//! What callers are shown: copies of state, cheap to make and free to cross cores.

use std::sync::Arc;

use super::payload::Payload;
use super::{JobId, Millis, Name, Options};
pub use crate::lifecycle::Status;

impl Status {
    /// In the order of `status as usize`.
    pub(crate) const ALL: [Self; 5] = [Self::Scheduled, Self::Ready, Self::InFlight, Self::Completed, Self::Dead];

    pub(crate) fn parse(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|status| status.as_str() == text)
    }

    /// The status of a job that waits for `ready_at`.
    pub(crate) fn waiting_for(ready_at: Millis, now: Millis) -> Self {
        if ready_at > now { Self::Scheduled } else { Self::Ready }
    }

    pub(crate) fn is_waiting(self) -> bool {
        matches!(self, Self::Scheduled | Self::Ready)
    }

    pub(crate) fn is_terminal(self) -> bool {
        matches!(self, Self::Completed | Self::Dead)
    }
}

/// A job at one moment.
#[derive(Clone, Debug, PartialEq)]
pub struct JobView {
    pub id: JobId,
    pub queue: Name,
    pub kind: Name,
    pub payload: Payload,
    pub priority: u16,
    pub status: Status,
    pub ready_at: Millis,
    /// Read through [`JobView::options`].
    pub options: Option<Arc<Options>>,
    pub progress: Progress,
    /// The number of the current delivery, while the job is in flight.
    pub lease: Option<u64>,
    /// Grows with each stored change.
    pub version: u32,
}

impl JobView {
    /// The size of its variable parts.
    pub fn count_bytes(&self) -> usize {
        super::stored::weight_of(&self.queue, &self.kind, &self.payload, &self.options)
    }

    pub fn options(&self) -> &Options {
        Options::or_none(&self.options)
    }
}

/// What has happened to a job since it was enqueued.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// Failures so far.
    pub attempts: u32,
    /// Deliveries whose worker went away without a word.
    pub lost_deliveries: u32,
    pub dequeued_at: Option<Millis>,
    pub failed_at: Option<Millis>,
    pub completed_at: Option<Millis>,
    pub purge_at: Option<Millis>,
}

/// The answer to one enqueue: the new job, or the one that was there already.
#[derive(Clone, Debug, PartialEq)]
pub struct Enqueued {
    pub job: JobView,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Created,
    Duplicate,
    Folded,
}

/// One failure of a job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ErrorRecord {
    /// Counts from 1.
    pub attempt: u32,
    pub message: String,
    pub error_type: Option<String>,
    pub backtrace: Option<String>,
    pub dequeued_at: Millis,
    pub failed_at: Millis,
}

impl ErrorRecord {
    /// A job keeps this many of its latest failures.
    pub const KEPT_MAX: usize = 1000;
    /// Each text is cut to this length.
    pub const TEXT_BYTES_MAX: usize = 64 << 10;

    pub fn weight(&self) -> usize {
        let optional = self.error_type.iter().chain(&self.backtrace).map(String::len).sum::<usize>();
        size_of::<Self>() + self.message.len() + optional
    }
}

/// One job queue's figures.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueStats {
    pub name: Name,
    pub paused: bool,
    /// Jobs by `status as usize`.
    pub counts: [u64; 5],
    /// How long the longest-waiting ready job has been ready, rounded up by less than a second.
    pub oldest_ready_age_ms: Option<u64>,
    /// These start again from zero if the queue is forgotten while empty.
    pub events: Events,
}

/// Counts of what has happened to jobs since the server started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Events {
    pub enqueued: u64,
    pub delivered: u64,
    pub completed: u64,
    /// Reported failures and expired leases.
    pub failed: u64,
    pub died: u64,
    pub lost_deliveries: u64,
}

/// The figures of all the job queues on one core, or on several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// Jobs by `status as usize`.
    pub counts: [u64; 5],
    pub events: Events,
    pub cron_entries: u64,
    pub cron_ticks: u64,
    /// How late the latest cron tick fired, or how overdue the next one is if that is more.
    pub cron_lateness_ms: u64,
}

impl Totals {
    pub fn merge(&mut self, core: Self) {
        self.counts.iter_mut().zip(core.counts).for_each(|(sum, count)| *sum += count);
        let Events { enqueued, delivered, completed, failed, died, lost_deliveries } = core.events;
        self.events.enqueued += enqueued;
        self.events.delivered += delivered;
        self.events.completed += completed;
        self.events.failed += failed;
        self.events.died += died;
        self.events.lost_deliveries += lost_deliveries;
        self.cron_entries += core.cron_entries;
        self.cron_ticks += core.cron_ticks;
        self.cron_lateness_ms = self.cron_lateness_ms.max(core.cron_lateness_ms);
    }
}

//! What callers ask for: new jobs, changes to them, and reports from workers.

use std::sync::Arc;

use super::payload::Payload;
use super::{JobId, Millis, Name};
pub use crate::lifecycle::UniqueWhile as UniqueScope;

/// The priority of a job that names none. Lower runs first.
pub const DEFAULT_PRIORITY: u16 = 32768;

/// A job to enqueue.
#[derive(Clone, Debug, PartialEq)]
pub struct NewJob {
    pub queue: Name,
    /// The application's name for the work: `type` on the wire.
    pub kind: Name,
    pub payload: Payload,
    pub priority: u16,
    /// `None` means now.
    pub ready_at: Option<Millis>,
    /// Made by [`Options::shared`].
    pub options: Option<Arc<Options>>,
}

impl NewJob {
    pub fn key(&self) -> Option<&Key> {
        self.options.as_ref()?.key.as_ref()
    }

    pub fn weight(&self) -> usize {
        super::stored::weight_of(&self.queue, &self.kind, &self.payload, &self.options)
    }
}

/// What most jobs leave to the server's defaults.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    pub retry_limit: Option<u32>,
    pub backoff: Option<Backoff>,
    pub retention: Option<Retention>,
    /// How long a lease lasts before it counts as a failure.
    pub timeout_ms: Option<u64>,
    pub key: Option<Key>,
}

impl Options {
    /// The form that a job holds: nothing at all when nothing is set.
    pub fn shared(self) -> Option<Arc<Self>> {
        (self != Self::default()).then(|| Arc::new(self))
    }

    /// The options of a job that may have none.
    pub fn or_none(options: &Option<Arc<Self>>) -> &Self {
        static NONE: Options =
            Options { retry_limit: None, backoff: None, retention: None, timeout_ms: None, key: None };
        options.as_deref().unwrap_or(&NONE)
    }
}

/// The delay before retry `a` is `base_ms + 1000 * a^exponent + a * uniform(0, jitter_ms)` milliseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Backoff {
    pub base_ms: u32,
    pub exponent: f32,
    pub jitter_ms: u32,
}

/// How long a finished job is kept. Each member falls back to the server's default on its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retention {
    pub completed_ms: Option<u64>,
    pub dead_ms: Option<u64>,
}

/// A server-wide key, by which a later enqueue finds an earlier job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Key {
    /// While the job holds the key, an enqueue with the same one stores nothing.
    Unique { key: String, scope: UniqueScope },
    /// While the job is open, an enqueue with the same key may be folded into its payload.
    Batch(Batch),
}

impl UniqueScope {
    pub(crate) const ALL: [Self; 3] = [Self::Queued, Self::Active, Self::Exists];

    pub(crate) fn as_str(self) -> &'static str {
        ["queued", "active", "exists"][self as usize]
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|scope| scope.as_str() == text)
    }
}

/// Two jq programs over `$existing` and `$new`: whether to merge, and how.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    pub key: String,
    pub when: Arc<str>,
    pub fold: Arc<str>,
}

/// A merge patch. The outer `None` leaves a field alone, and `Some(None)` clears it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Patch {
    pub queue: Option<Name>,
    pub priority: Option<u16>,
    pub ready_at: Option<Option<Millis>>,
    pub retry_limit: Option<Option<u32>>,
    pub backoff: Option<Option<Backoff>>,
    pub retention: Option<Option<RetentionPatch>>,
    pub timeout_ms: Option<Option<u64>>,
}

/// Merged into a job's [`Retention`], member by member.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RetentionPatch {
    pub completed_ms: Option<Option<u64>>,
    pub dead_ms: Option<Option<u64>>,
}

/// A job as a worker names it: with a lease, only that delivery of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Held {
    pub id: JobId,
    pub lease: Option<u64>,
}

impl From<JobId> for Held {
    fn from(id: JobId) -> Self {
        Self { id, lease: None }
    }
}

/// A worker's report that a job failed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Failure {
    pub message: String,
    pub error_type: Option<String>,
    pub backtrace: Option<String>,
    /// Retry then, whatever the retry limit says.
    pub retry_at: Option<Millis>,
    /// Do not retry.
    pub kill: bool,
}

/// The queues that a worker takes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Queues {
    All,
    Named(Vec<Name>),
}

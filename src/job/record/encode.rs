//! Converts in-memory values to format 1, by borrowing.
//!
//! Each struct is destructured in full, so that a new field does not compile until its storage is decided.

use super::{Record, format_1};
use crate::job::cron::{Entry, EntrySpec, GroupHead, Pause, StoredEntry};
use crate::job::payload::{Format, Payload};
use crate::job::stored::{Job, State};
use crate::job::{Backoff, Batch, ErrorRecord, Key, NewJob, Options, Progress, Retention, Status, UniqueScope};

impl<'a> From<&'a Record<'_>> for format_1::Record<'a> {
    #[inline]
    fn from(record: &'a Record<'_>) -> Self {
        match *record {
            Record::Job(ref job) => Self::Job(job.as_ref().into()),
            Record::State(id, ref state) => Self::State(id.to_bits(), state.as_ref().into()),
            Record::Error(id, ref error) => Self::Error(id.to_bits(), error.as_ref().into()),
            Record::Gone(id) => Self::Gone(id.to_bits()),
            Record::Paused { ref queue, version, paused } => Self::Paused { queue, version, paused },
            Record::Floor { ids, leases } => Self::Floor { ids, leases },
            Record::Group { ref name, version, ref head } => {
                Self::Group { name, version, head: head.as_deref().map(Into::into) }
            }
            Record::Entry { ref group, ref name, version, ref entry } => {
                Self::Entry { group, name, version, entry: entry.as_deref().map(Into::into) }
            }
        }
    }
}

impl<'a> From<&'a Job> for format_1::Job<'a> {
    fn from(Job { id, kind, payload, state }: &'a Job) -> Self {
        Self { id: id.to_bits(), kind, payload: payload.into(), state: state.into() }
    }
}

impl<'a> From<&'a Payload> for format_1::Payload<'a> {
    fn from(payload: &'a Payload) -> Self {
        match payload.format() {
            Format::Json => Self::Json(payload.as_bytes()),
            Format::MessagePack => Self::MessagePack(payload.as_bytes()),
        }
    }
}

impl<'a> From<&'a State> for format_1::State<'a> {
    fn from(state: &'a State) -> Self {
        let State { version, ref queue, priority, status, open, ready_at, ref options, ref progress } = *state;
        let (options, progress) = (options.as_deref().map(Into::into), progress.as_deref().map(Into::into));
        Self { version, queue, priority, status: status.into(), open, ready_at, options, progress }
    }
}

impl From<Status> for format_1::Status {
    fn from(status: Status) -> Self {
        match status {
            Status::Scheduled => Self::Scheduled,
            Status::Ready => Self::Ready,
            Status::InFlight => Self::InFlight,
            Status::Completed => Self::Completed,
            Status::Dead => Self::Dead,
        }
    }
}

impl<'a> From<&'a Options> for format_1::Options<'a> {
    fn from(&Options { retry_limit, backoff, retention, timeout_ms, ref key }: &'a Options) -> Self {
        let backoff =
            backoff.map(|Backoff { base_ms, exponent, jitter_ms }| format_1::Backoff { base_ms, exponent, jitter_ms });
        let retention =
            retention.map(|Retention { completed_ms, dead_ms }| format_1::Retention { completed_ms, dead_ms });
        Self { retry_limit, backoff, retention, timeout_ms, key: key.as_ref().map(Into::into) }
    }
}

impl<'a> From<&'a Key> for format_1::Key<'a> {
    fn from(key: &'a Key) -> Self {
        match key {
            Key::Unique { key, scope } => Self::Unique { key, scope: (*scope).into() },
            Key::Batch(Batch { key, when, fold }) => Self::Batch { key, when, fold },
        }
    }
}

impl From<UniqueScope> for format_1::UniqueScope {
    fn from(scope: UniqueScope) -> Self {
        match scope {
            UniqueScope::Queued => Self::Queued,
            UniqueScope::Active => Self::Active,
            UniqueScope::Exists => Self::Exists,
        }
    }
}

impl From<&Progress> for format_1::Progress {
    fn from(
        &Progress { attempts, lost_deliveries, dequeued_at, failed_at, completed_at, purge_at }: &Progress,
    ) -> Self {
        Self { attempts, lost_deliveries, dequeued_at, failed_at, completed_at, purge_at }
    }
}

impl<'a> From<&'a ErrorRecord> for format_1::JobError<'a> {
    fn from(error: &'a ErrorRecord) -> Self {
        let ErrorRecord { attempt, ref message, ref error_type, ref backtrace, dequeued_at, failed_at } = *error;
        let (error_type, backtrace) = (error_type.as_deref(), backtrace.as_deref());
        Self { attempt, message, error_type, backtrace, dequeued_at, failed_at }
    }
}

impl<'a> From<&'a GroupHead> for format_1::GroupHead<'a> {
    fn from(&GroupHead { ref timezone, pause, created }: &'a GroupHead) -> Self {
        Self { timezone: timezone.as_deref(), pause: pause.into(), created }
    }
}

impl From<Pause> for format_1::Pause {
    fn from(Pause { paused, paused_at, resumed_at }: Pause) -> Self {
        Self { paused, paused_at, resumed_at }
    }
}

impl<'a> From<&'a StoredEntry> for format_1::PositionedEntry<'a> {
    fn from(&StoredEntry { ref entry, position }: &'a StoredEntry) -> Self {
        let Entry { ref spec, pause, next_enqueue_at, last_enqueue_at } = *entry;
        let (spec, pause) = (spec.as_ref().into(), pause.into());
        Self { entry: format_1::Entry { spec, pause, next_enqueue_at, last_enqueue_at }, position }
    }
}

impl<'a> From<&'a EntrySpec> for format_1::EntrySpec<'a> {
    fn from(EntrySpec { name, expression, timezone, paused, job }: &'a EntrySpec) -> Self {
        Self { name, expression, timezone: timezone.as_deref(), paused: *paused, job: job.into() }
    }
}

impl<'a> From<&'a NewJob> for format_1::JobTemplate<'a> {
    fn from(&NewJob { ref queue, ref kind, ref payload, priority, ready_at, ref options }: &'a NewJob) -> Self {
        Self { queue, kind, payload: payload.into(), priority, ready_at, options: options.as_deref().map(Into::into) }
    }
}

//! Converts format 1 to in-memory values, which own their data. Only an invalid name can fail.

use std::borrow::Cow;
use std::sync::Arc;

use super::{BadRecord, Record, format_1};
use crate::job::cron::{Entry, EntrySpec, GroupHead, Pause, StoredEntry};
use crate::job::payload::{Format, Payload};
use crate::job::stored::{Job, State};
use crate::job::{
    Backoff, Batch, ErrorRecord, JobId, Key, Name, NewJob, Options, Progress, Retention, Status, UniqueScope,
};

impl TryFrom<format_1::Record<'_>> for Record<'static> {
    type Error = BadRecord;

    fn try_from(record: format_1::Record<'_>) -> Result<Self, BadRecord> {
        Ok(match record {
            format_1::Record::Job(job) => Self::Job(Cow::Owned(decode_job(job)?)),
            format_1::Record::State(id, state) => Self::State(JobId::from_bits(id), Cow::Owned(decode_state(state)?)),
            format_1::Record::Error(id, error) => Self::Error(JobId::from_bits(id), Cow::Owned(decode_error(error))),
            format_1::Record::Gone(id) => Self::Gone(JobId::from_bits(id)),
            format_1::Record::Paused { queue, version, paused } => {
                Self::Paused { queue: decode_name(queue)?, version, paused }
            }
            format_1::Record::Floor { ids, leases } => Self::Floor { ids, leases },
            format_1::Record::Group { name, version, head } => {
                Self::Group { name: name.to_owned().into(), version, head: head.map(decode_group_head).map(Cow::Owned) }
            }
            format_1::Record::Entry { group, name, version, entry } => {
                let entry = entry.map(decode_entry).transpose()?.map(Cow::Owned);
                Self::Entry { group: group.to_owned().into(), name: name.to_owned().into(), version, entry }
            }
        })
    }
}

fn decode_name(text: &str) -> Result<Name, BadRecord> {
    Name::new(text).map_err(|error| BadRecord(error.to_string()))
}

fn decode_job(format_1::Job { id, kind, payload, state }: format_1::Job<'_>) -> Result<Job, BadRecord> {
    let (kind, state) = (decode_name(kind)?, decode_state(state)?);
    Ok(Job { id: JobId::from_bits(id), kind, payload: decode_payload(payload), state })
}

fn decode_payload(payload: format_1::Payload<'_>) -> Payload {
    match payload {
        format_1::Payload::Json(bytes) => Payload::from_stored(Format::Json, bytes),
        format_1::Payload::MessagePack(bytes) => Payload::from_stored(Format::MessagePack, bytes),
    }
}

fn decode_state(state: format_1::State<'_>) -> Result<State, BadRecord> {
    let format_1::State { version, queue, priority, status, open, ready_at, options, progress } = state;
    let status = match status {
        format_1::Status::Scheduled => Status::Scheduled,
        format_1::Status::Ready => Status::Ready,
        format_1::Status::InFlight => Status::InFlight,
        format_1::Status::Completed => Status::Completed,
        format_1::Status::Dead => Status::Dead,
    };
    let (options, progress) = (options.map(decode_options), progress.map(decode_progress));
    Ok(State { version, queue: decode_name(queue)?, priority, status, open, ready_at, options, progress })
}

fn decode_options(options: format_1::Options<'_>) -> Arc<Options> {
    let format_1::Options { retry_limit, backoff, retention, timeout_ms, key } = options;
    let backoff =
        backoff.map(|format_1::Backoff { base_ms, exponent, jitter_ms }| Backoff { base_ms, exponent, jitter_ms });
    let retention = retention.map(|format_1::Retention { completed_ms, dead_ms }| Retention { completed_ms, dead_ms });
    Arc::new(Options { retry_limit, backoff, retention, timeout_ms, key: key.map(decode_key) })
}

fn decode_key(key: format_1::Key<'_>) -> Key {
    match key {
        format_1::Key::Unique { key, scope } => {
            let scope = match scope {
                format_1::UniqueScope::Queued => UniqueScope::Queued,
                format_1::UniqueScope::Active => UniqueScope::Active,
                format_1::UniqueScope::Exists => UniqueScope::Exists,
            };
            Key::Unique { key: key.into(), scope }
        }
        format_1::Key::Batch { key, when, fold } => {
            Key::Batch(Batch { key: key.into(), when: when.into(), fold: fold.into() })
        }
    }
}

fn decode_progress(progress: format_1::Progress) -> Box<Progress> {
    let format_1::Progress { attempts, lost_deliveries, dequeued_at, failed_at, completed_at, purge_at } = progress;
    Box::new(Progress { attempts, lost_deliveries, dequeued_at, failed_at, completed_at, purge_at })
}

fn decode_error(error: format_1::JobError<'_>) -> ErrorRecord {
    let format_1::JobError { attempt, message, error_type, backtrace, dequeued_at, failed_at } = error;
    let (error_type, backtrace) = (error_type.map(Into::into), backtrace.map(Into::into));
    ErrorRecord { attempt, message: message.into(), error_type, backtrace, dequeued_at, failed_at }
}

fn decode_group_head(format_1::GroupHead { timezone, pause, created }: format_1::GroupHead<'_>) -> GroupHead {
    GroupHead { timezone: timezone.map(Into::into), pause: decode_pause(pause), created }
}

fn decode_pause(format_1::Pause { paused, paused_at, resumed_at }: format_1::Pause) -> Pause {
    Pause { paused, paused_at, resumed_at }
}

fn decode_entry(positioned: format_1::PositionedEntry<'_>) -> Result<StoredEntry, BadRecord> {
    let format_1::Entry { spec, pause, next_enqueue_at, last_enqueue_at } = positioned.entry;
    let format_1::EntrySpec { name, expression, timezone, paused, job } = spec;
    let (timezone, job) = (timezone.map(Into::into), decode_job_template(job)?);
    let spec = Arc::new(EntrySpec { name: name.into(), expression: expression.into(), timezone, paused, job });
    let entry = Entry { spec, pause: decode_pause(pause), next_enqueue_at, last_enqueue_at };
    Ok(StoredEntry { entry, position: positioned.position })
}

fn decode_job_template(template: format_1::JobTemplate<'_>) -> Result<NewJob, BadRecord> {
    let format_1::JobTemplate { queue, kind, payload, priority, ready_at, options } = template;
    let (queue, kind) = (decode_name(queue)?, decode_name(kind)?);
    Ok(NewJob {
        queue,
        kind,
        payload: decode_payload(payload),
        priority,
        ready_at,
        options: options.map(decode_options),
    })
}

//! The changes that jobs write to the log. [`format_1`] defines their bytes, and [`encode`] and [`decode`] convert.
//!
//! Any shard's file may hold a record about any job, and may hold it twice. So a record states a result, not a delta,
//! and carries a version where it can be superseded. See [`super::Replay`].

mod decode;
mod encode;
mod format_1;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::sync::Arc;

use super::cron::{GroupHead, StoredEntry};
use super::stored::{Job, State};
use super::{ErrorRecord, JobId, Name};

#[derive(Debug, PartialEq)]
pub enum Record<'a> {
    /// A new, folded, moved or checkpointed job.
    Job(Cow<'a, Job>),
    State(JobId, Cow<'a, State>),
    Error(JobId, Cow<'a, ErrorRecord>),
    /// A tombstone. It needs no version, since no id is reused.
    Gone(JobId),
    Paused {
        queue: Name,
        version: u64,
        paused: bool,
    },
    /// Ticks below these values may have been allocated.
    Floor {
        ids: u64,
        leases: u64,
    },
    /// A cron group, or its removal.
    Group {
        name: Cow<'a, str>,
        version: u64,
        head: Option<Cow<'a, GroupHead>>,
    },
    /// A cron entry, or its removal.
    Entry {
        group: Cow<'a, str>,
        name: Cow<'a, str>,
        version: u64,
        entry: Option<Cow<'a, StoredEntry>>,
    },
}

/// Bytes that have a valid checksum but do not decode.
#[derive(Debug, thiserror::Error)]
#[error("a job record cannot be read: {0}")]
pub struct BadRecord(pub(super) String);

impl Record<'_> {
    /// Appends the record to `log`, with no allocation except for the growth of `log`.
    pub fn write(&self, log: &mut Vec<u8>) {
        format_1::Record::from(self).write_to(log);
    }

    /// Calls `on_record` with each record in `log`, in order.
    pub fn read_all(log: &[u8], mut on_record: impl FnMut(Record<'static>)) -> Result<(), BadRecord> {
        for record in format_1::parse_records(log) {
            on_record(record.map_err(BadRecord)?.try_into()?);
        }
        Ok(())
    }
}

/// Appends to `ids` the jobs that `log` removes, without copying its other records.
pub fn collect_tombstones(log: &[u8], ids: &mut Vec<JobId>) -> Result<(), BadRecord> {
    for record in format_1::parse_records(log) {
        if let format_1::Record::Gone(id) = record.map_err(BadRecord)? {
            ids.push(JobId::from_bits(id));
        }
    }
    Ok(())
}

impl Job {
    /// Appends the job and its `errors` to `log`, so that recovery needs no earlier record of it.
    pub fn write_whole(&self, errors: &[Arc<ErrorRecord>], log: &mut Vec<u8>) {
        Record::Job(Cow::Borrowed(self)).write(log);
        for error in errors {
            Record::Error(self.id, Cow::Borrowed(error)).write(log);
        }
    }
}

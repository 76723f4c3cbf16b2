//! The job service's part in a checkpoint.

use crate::job::cron::{self, CronTable};
use crate::job::{self, JobStore};
use crate::log::{Frame, Record};
use crate::service::{Latch, LatchGuard, ShardContext};

/// About how much of a snapshot is written in one event loop iteration.
const SLICE_BYTES: usize = 256 << 10;

/// Replaced at each log rotation.
pub(super) struct CheckpointState {
    /// What this shard has logged since other shards may have rotated. A job whose creation is in one of their new
    /// files can end in this shard's old file, which will be deleted, so these records are repeated in its new one.
    retained_records: Option<Vec<u8>>,
    /// Cloned by each write that is in the current file, until it has reached its owner.
    write_guard: LatchGuard,
    writes_applied: Latch,
    job_cursor: job::SnapshotCursor,
    cron_cursor: cron::SnapshotCursor,
    is_snapshot_complete: bool,
}

impl CheckpointState {
    pub fn new() -> Self {
        let (writes_applied, write_guard) = Latch::new();
        let (job_cursor, cron_cursor) = Default::default();
        Self {
            retained_records: None,
            write_guard,
            writes_applied,
            job_cursor,
            cron_cursor,
            is_snapshot_complete: false,
        }
    }

    pub fn get_write_guard(&self) -> &LatchGuard {
        &self.write_guard
    }

    pub fn prepare_rotation(&mut self) -> Latch {
        self.retained_records.get_or_insert_default();
        self.writes_applied.clone()
    }

    pub fn retain_records(&mut self, records: &[u8]) {
        self.retained_records.iter_mut().for_each(|retained| retained.extend_from_slice(records));
    }

    pub fn start_snapshot(&mut self, context: &mut ShardContext) {
        if let Some(records) = std::mem::replace(self, Self::new()).retained_records.filter(|it| !it.is_empty()) {
            context.log.append_records(|frame| frame.put(Record::Jobs(&records)));
        }
    }

    /// Returns whether the snapshot is complete.
    pub fn write_slice(&mut self, store: &JobStore, cron: &CronTable, frame: &mut Frame) -> bool {
        match self.job_cursor {
            _ if self.is_snapshot_complete => {}
            job::SnapshotCursor::Done => {
                self.is_snapshot_complete =
                    !frame.put_jobs(|log| cron.snapshot(&mut self.cron_cursor, SLICE_BYTES, log));
            }
            _ => frame.put_jobs(|log| store.snapshot(&mut self.job_cursor, SLICE_BYTES, log)),
        }
        self.is_snapshot_complete
    }
}

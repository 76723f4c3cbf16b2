//! Writing out a core's jobs, a slice at a time, while they go on changing.
//!
//! Whatever changes behind the cursor is logged as usual, in the same files, with a higher version.

use std::ops::Bound;

use super::{JobStore, SLICE, at_rest};
use crate::job::{JobId, Name, Record};

#[derive(Debug, Default)]
pub enum SnapshotCursor {
    #[default]
    Start,
    Queues {
        after: Option<Name>,
    },
    Jobs {
        after: Option<JobId>,
        last: JobId,
    },
    Done,
}

impl JobStore {
    /// Appends the next slice to `log`, stopping soon after `bytes_max`, and moves the cursor on.
    pub fn snapshot(&self, cursor: &mut SnapshotCursor, bytes_max: usize, log: &mut Vec<u8>) {
        *cursor = match std::mem::take(cursor) {
            SnapshotCursor::Start => {
                let leases = self.lease_floor.max(self.counters.leases.peek());
                Record::Floor { ids: self.counters.ids.peek(), leases }.write(log);
                SnapshotCursor::Queues { after: None }
            }
            SnapshotCursor::Queues { after } => self.snapshot_pauses(after, log),
            SnapshotCursor::Jobs { after, last } => self.snapshot_jobs(after, last, log.len() + bytes_max, log),
            SnapshotCursor::Done => SnapshotCursor::Done,
        };
    }

    fn snapshot_pauses(&self, after: Option<Name>, log: &mut Vec<u8>) -> SnapshotCursor {
        let mut reached = None;
        for queue in self.queues.after(after.as_ref()).take(SLICE) {
            if let Some(version) = queue.pause {
                Record::Paused { queue: queue.name.clone(), version, paused: true }.write(log);
            }
            reached = Some(&queue.name);
        }
        match (reached, self.jobs.last_id()) {
            (Some(name), _) => SnapshotCursor::Queues { after: Some(name.clone()) },
            // Any later job is logged whole in the new files, and chasing the producers might never end.
            (None, Some(last)) => SnapshotCursor::Jobs { after: None, last },
            (None, None) => SnapshotCursor::Done,
        }
    }

    fn snapshot_jobs(&self, after: Option<JobId>, last: JobId, end: usize, log: &mut Vec<u8>) -> SnapshotCursor {
        let range = (after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Included(last));
        for (written, (id, job)) in (1..).zip(self.jobs.range(range)) {
            at_rest(job, &self.leases).write_whole(self.errors.get(id).map_or(&[], Vec::as_slice), log);
            if written == SLICE || log.len() >= end {
                return SnapshotCursor::Jobs { after: Some(*id), last };
            }
        }
        SnapshotCursor::Done
    }
}

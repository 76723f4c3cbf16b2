//! Changes from outside a job's ordinary life: patches, moves between cores, retries by an operator, and folds.

use std::sync::Arc;

use super::delivery::Lease;
use super::unreported::Delivery;
use super::{JobStore, at_rest};
use crate::job::payload::Payload;
use crate::job::{ErrorRecord, Job, JobId, JobView, Millis, Options, Patch, Retention, Status};

/// A job on its way to the owner of its new queue.
#[derive(Debug)]
pub struct JobTransfer {
    job: Box<Job>,
    errors: Vec<Arc<ErrorRecord>>,
    lease: Option<Lease>,
    unreported: Vec<Delivery>,
}

/// What a fold made of an open batch. It is in a log already, as the job's next version.
#[derive(Debug)]
pub struct FoldEnd {
    pub id: JobId,
    pub payload: Payload,
    pub open: bool,
}

impl JobStore {
    /// With `leaving_for`, the job's new queue is in that slot of another core.
    pub(super) fn patch(&mut self, id: JobId, patch: &Patch, leaving_for: Option<u16>, now: Millis) -> JobView {
        if let Some(mut lease) = self.remove_lease(id) {
            lease.returns_as =
                rescheduled(lease.returns_as, patch.ready_at, now).map_or(lease.returns_as, |(status, _)| status);
            self.insert_lease(id, lease, patch.timeout_ms.unwrap_or(self.job(id).options().timeout_ms));
        }
        let Some(slot) = leaving_for else {
            self.revise(id, |job| apply(patch, job, now));
            return self.view(self.job(id));
        };

        // The claim of a batch that this closes is struck out here, while the job is still in its old queue.
        self.update(id, |job| apply(&Patch { queue: None, ..patch.clone() }, job, now));
        let (mut job, errors) = self.unplace(id);
        apply(patch, &mut job, now);
        job.state.version += 1;
        // A checkpoint may pass both cores while the job is between them, so the record stands on its own.
        at_rest(&job, &self.leases).write_whole(&errors, &mut self.effects.log);
        let view = self.view(&job);
        let lease = self.remove_lease(id);
        let unreported = self.unreported.remove_job(id);
        self.transferred_job_ids.remove(&id);
        self.add_forward(id, slot);
        self.effects.transfers.push((slot, JobTransfer { job, errors, lease, unreported }));
        view
    }

    pub fn receive_transfer(&mut self, JobTransfer { job, errors, lease, unreported }: JobTransfer) {
        self.remove_forward(job.id);
        if let Some(lease) = lease {
            self.insert_lease(job.id, lease, job.options().timeout_ms);
        }
        unreported.into_iter().for_each(|delivery| self.unreported.insert_delivery(job.id, delivery));
        self.restore(job, errors, true);
    }

    pub(super) fn retry(&mut self, id: JobId, now: Millis) -> JobView {
        self.revise(id, |job| {
            (job.state.status, job.state.ready_at) = (Status::Ready, now);
            if let Some(progress) = &mut job.state.progress {
                (progress.purge_at, progress.lost_deliveries) = (None, 0);
            }
        });
        self.job(id).view()
    }

    pub fn is_folding(&self, id: JobId) -> bool {
        self.folding.contains_key(&id)
    }

    /// The version moves on even if the fold was given up, since its record may have reached the disk.
    pub fn end_fold(&mut self, FoldEnd { id, payload, open }: FoldEnd) {
        let wanted = self.folding.remove(&id).expect("a fold ends once");
        self.update(id, |job| {
            job.payload = payload;
            job.state.open = open;
            job.state.version += 1;
        });
        if open && wanted {
            self.revise(id, |job| job.state.open = false);
        }
    }
}

fn apply(patch: &Patch, job: &mut Job, now: Millis) {
    let state = &mut job.state;
    if let Some(queue) = &patch.queue {
        state.queue = queue.clone();
    }
    state.priority = patch.priority.unwrap_or(state.priority);
    let put_off = state.status == Status::InFlight && state.ready_at > now;
    let waiting_as = if put_off { Status::Scheduled } else { state.status };
    if let Some((status, ready_at)) = rescheduled(waiting_as, patch.ready_at, now) {
        state.ready_at = ready_at;
        if state.status.is_waiting() {
            state.status = status;
            state.open &= status == Status::Ready;
        }
    }

    let old = Options::or_none(&state.options);
    let retention = patch.retention.map(|members| {
        let (members, old) = (members?, old.retention.unwrap_or_default());
        let completed_ms = members.completed_ms.unwrap_or(old.completed_ms);
        let merged = Retention { completed_ms, dead_ms: members.dead_ms.unwrap_or(old.dead_ms) };
        (merged != Retention::default()).then_some(merged)
    });
    let options = Options {
        retry_limit: patch.retry_limit.unwrap_or(old.retry_limit),
        backoff: patch.backoff.unwrap_or(old.backoff),
        retention: retention.unwrap_or(old.retention),
        timeout_ms: patch.timeout_ms.unwrap_or(old.timeout_ms),
        key: old.key.clone(),
    };
    state.options = options.shared();
}

/// The status and `ready_at` of a waiting job after a patch of `ready_at`, if that changes anything.
fn rescheduled(status: Status, patch: Option<Option<Millis>>, now: Millis) -> Option<(Status, Millis)> {
    match patch? {
        Some(ready_at) => Some((Status::waiting_for(ready_at, now), ready_at)),
        None => (status == Status::Scheduled).then_some((Status::Ready, now)),
    }
}

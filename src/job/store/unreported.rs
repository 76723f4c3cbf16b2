//! Deliveries that timed out, and on which their worker may still report.
//!
//! A report without a lease does not say which delivery it is for. So each such delivery is recorded until a report
//! accounts for it or its connection closes, even if the job is gone by then.

use hashbrown::HashMap;

use super::{Acted, Action, ConsumerId, Guard, JobStore, LeaseEvent, Now, Target};
use crate::job::{JobId, Status};

/// The table entry and the allocation of one record.
const RECORD_BYTES: usize = 160;

#[derive(Debug)]
pub(super) struct Delivery {
    pub consumer: ConsumerId,
    pub lease: u64,
    /// It timed out before it counted as started, and its worker has no reason to know that.
    pub is_resumable: bool,
}

#[derive(Default)]
pub(super) struct UnreportedDeliveries {
    /// Oldest first, and never empty.
    by_job: HashMap<JobId, Vec<Delivery>>,
    delivery_count: usize,
}

impl UnreportedDeliveries {
    pub fn get_memory_bytes(&self) -> usize {
        self.delivery_count * RECORD_BYTES
    }

    pub fn is_empty(&self) -> bool {
        self.delivery_count == 0
    }

    pub fn contains_job(&self, id: JobId) -> bool {
        self.by_job.contains_key(&id)
    }

    pub fn insert_delivery(&mut self, id: JobId, delivery: Delivery) {
        self.by_job.entry(id).or_default().push(delivery);
        self.delivery_count += 1;
    }

    pub fn remove_job(&mut self, id: JobId) -> Vec<Delivery> {
        let deliveries = self.by_job.remove(&id).unwrap_or_default();
        self.delivery_count -= deliveries.len();
        deliveries
    }

    /// Returns the lease of the job's delivery to `consumer` that had not started, and removes its record.
    pub fn remove_unstarted(&mut self, id: JobId, consumer: ConsumerId) -> Option<u64> {
        self.remove_delivery(id, |it| it.consumer == consumer && it.is_resumable).map(|delivery| delivery.lease)
    }

    pub fn prevent_resumption(&mut self, id: JobId, is_selected: impl Fn(&Delivery) -> bool) {
        let deliveries = self.by_job.get_mut(&id).into_iter().flatten();
        deliveries.filter(|it| is_selected(it)).for_each(|delivery| delivery.is_resumable = false);
    }

    /// Removes the newest delivery that `is_selected`, since older ones are more likely to have hung.
    fn remove_delivery(&mut self, id: JobId, is_selected: impl Fn(&Delivery) -> bool) -> Option<Delivery> {
        let deliveries = self.by_job.get_mut(&id)?;
        let index = deliveries.iter().rposition(is_selected)?;
        let delivery = deliveries.remove(index);
        self.delivery_count -= 1;
        if deliveries.is_empty() {
            self.by_job.remove(&id);
        }
        Some(delivery)
    }
}

impl JobStore {
    /// Handles `action` if it accounts for a timed-out delivery. With `None`, it applies to the job as usual.
    pub(super) fn act_on_unreported(&mut self, target: Target, action: &Action, now: Now) -> Option<Acted> {
        let id = target.id;
        let status = self.jobs.get(id).map(|job| job.state.status);
        let is_in_flight = status == Some(Status::InFlight);
        let lease = match (action, target.guard) {
            (Action::Ack | Action::Fail(_) | Action::Release { .. }, Guard::Lease(number)) => Some(number),
            (Action::Fail(_), Guard::None) => None,
            // The extension is refused, so the worker may drop the job.
            (Action::Extend, Guard::Lease(number)) => {
                self.unreported.prevent_resumption(id, |it| it.lease == number);
                return None;
            }
            (Action::Ack, Guard::None) if !is_in_flight => None,
            _ => return None,
        };
        let delivery = self.unreported.remove_delivery(id, |it| lease.is_none_or(|lease| lease == it.lease))?;
        let has_other_records = self.unreported.contains_job(id);
        let is_ambiguous = lease.is_none() && (is_in_flight || has_other_records);
        let is_release = matches!(action, Action::Release { .. });
        let event = if is_ambiguous || is_release { LeaseEvent::Revoked } else { LeaseEvent::Reported };
        self.effects.lease_events.push((delivery.consumer, delivery.lease, event));
        if status.is_none() {
            self.release_forwards(id);
        }

        Some(match (action, lease) {
            (Action::Fail(_), None) if is_in_flight => Acted::View(Box::new(self.view(self.job(id)))),
            (Action::Ack, None) if status.is_some_and(Status::is_waiting) => {
                self.complete(id, None, self.job(id).options().retention, now);
                Acted::Done
            }
            _ => Acted::Passed,
        })
    }

    pub(super) fn revoke_unreported(&mut self, id: JobId) {
        let deliveries = self.unreported.remove_job(id).into_iter();
        self.effects.lease_events.extend(deliveries.map(|it| (it.consumer, it.lease, LeaseEvent::Revoked)));
    }

    /// Has other cores drop their forwarding addresses for a job that is gone, unless a report must still get here.
    pub(super) fn release_forwards(&mut self, id: JobId) {
        if !self.unreported.contains_job(id) && self.transferred_job_ids.remove(&id) {
            self.effects.obsolete_forwards.push(id);
        }
    }
}

//! Handing ready jobs to consumers, under leases.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{JobStore, Now, Rank};
use crate::job::{Claim, Job, JobId, JobView, Key, Millis, Queues, Record, Status, TimeBase, UniqueScope};

/// A take stream, or a connection that takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConsumerId {
    /// The core that serves its connection.
    pub core: u16,
    pub number: u64,
}

/// A consumer's request to one core.
#[derive(Debug)]
pub struct LeaseRequest {
    pub consumer: ConsumerId,
    pub queues: Arc<Queues>,
    /// The most jobs to lease here.
    pub count: usize,
    /// Its free slots beyond what it requests from all cores.
    pub spare: usize,
    /// Whether its worker may still have queued the jobs that timed out before they counted as started.
    pub may_resume: bool,
}

#[derive(Debug)]
pub struct Leased {
    /// Best first.
    pub jobs: Vec<JobView>,
    /// Whether the consumer is now in this core's wait list, as it emptied its queues and has free slots.
    pub waiting: bool,
}

/// What a consumer is told about one of its leases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeaseEvent {
    /// Its worker reported success or failure, in time or not.
    Reported,
    /// It ended in a way that says nothing of its worker: a delete, a release, or a report that may be another's.
    Revoked,
    Extended,
    /// `timeout_ms` has passed since its grant or last extension. It lasts until its consumer sends `Action::Expire`.
    Overdue {
        timeout_ms: u64,
    },
    /// It has expired, and stays on record until it is reported or revoked.
    TimedOut,
    /// It had expired before it counted as started, and is in force again.
    Resumed,
}

/// It stays with its job, even when the job moves to another core.
#[derive(Debug)]
pub(super) struct Lease {
    pub number: u64,
    pub consumer: ConsumerId,
    pub dequeued_at: Millis,
    /// When it was granted or last extended.
    pub renewed: Instant,
    pub deadline: Option<Instant>,
    /// `Scheduled` if a patch has put the job off while it ran, and otherwise `Ready`.
    pub returns_as: Status,
    /// Whether the claim on the job's key is removed for as long as this lease lasts.
    pub is_claim_suspended: bool,
}

impl Lease {
    pub fn show_in(&self, view: &mut JobView) {
        view.lease = Some(self.number);
        view.progress.dequeued_at = Some(self.dequeued_at);
    }

    /// Makes the job what it is when this lease ends without a verdict.
    pub fn put_back(&self, job: &mut Job) {
        job.state.status = self.returns_as;
        job.progress_mut().dequeued_at = Some(self.dequeued_at);
    }
}

impl JobStore {
    /// Stops or resumes all deliveries. Resuming wakes the consumers that have found nothing meanwhile.
    pub fn set_delivery_suspended(&mut self, is_suspended: bool) {
        if std::mem::replace(&mut self.is_delivery_suspended, is_suspended) && !is_suspended {
            let queues: Vec<_> = self.queues.after(None).map(|queue| (queue.name.clone(), queue.pause)).collect();
            queues.iter().for_each(|(name, pause)| self.queues.set_pause(name, *pause));
        }
    }

    /// The best `count` jobs that a consumer could have now, for comparing with those of other cores.
    pub fn peek_ranks(&mut self, queues: &Queues, count: usize) -> Vec<Rank> {
        if self.is_delivery_suspended {
            return Vec::new();
        }
        let folding = &mut self.folding;
        let ranks = self.queues.deliverable(queues, count + folding.len());
        // A batch that a worker has missed is closed after its fold, or a stream of folds could keep it for ever.
        ranks
            .filter(|rank| folding.get_mut(&rank.id).map(|is_requested| *is_requested = true).is_none())
            .take(count)
            .collect()
    }

    pub fn lease_jobs(&mut self, request: LeaseRequest, now: Now) -> Leased {
        let woken_for = self.idle.remove_consumer(request.consumer);
        let mut ranks = self.peek_ranks(&request.queues, request.count + 1);
        let emptied = ranks.len() <= request.count;
        ranks.truncate(request.count);

        let free_count = request.spare + request.count - ranks.len();
        match (self.unreported.is_empty(), request.may_resume) {
            (true, _) => {}
            (false, true) => ranks.retain(|rank| !self.resume_delivery(rank.id, request.consumer, now)),
            (false, false) => {
                for rank in &ranks {
                    self.unreported.prevent_resumption(rank.id, |it| it.consumer == request.consumer);
                }
            }
        }
        let numbers = self.allocate_lease_numbers(ranks.len(), now);
        let jobs: Vec<_> = ranks
            .iter()
            .zip(numbers)
            .map(|(rank, number)| self.grant_lease(rank.id, number, request.consumer, now))
            .collect();
        let waiting = emptied && free_count > 0;
        if waiting {
            self.idle.add_consumer(request.consumer, request.queues, free_count);
        }
        if !emptied && let Some(queue) = woken_for {
            self.queues.announce(&queue);
        }
        Leased { jobs, waiting }
    }

    /// Removes a consumer from the wait list. If it had been woken, another is woken instead.
    pub fn stop_waiting(&mut self, consumer: ConsumerId) {
        if let Some(queue) = self.idle.remove_consumer(consumer) {
            self.queues.announce(&queue);
        }
    }

    pub fn in_flight(&self) -> usize {
        self.leases.len()
    }

    /// Deliveries are not logged, so the log is told ahead of time how high their numbers may go.
    fn allocate_lease_numbers(&mut self, count: usize, now: Now) -> std::ops::Range<u64> {
        if count == 0 {
            return 0..0;
        }
        let first = self.counters.leases.advance(now.wall, count);
        let end = first + count as u64;
        if end > self.lease_floor {
            self.lease_floor = end + 10 * TimeBase::SECOND;
            Record::Floor { ids: 0, leases: self.lease_floor }.write(&mut self.effects.log);
        }
        first..end
    }

    /// Renews the consumer's earlier lease on the job, if it may only have waited in its worker, which would otherwise
    /// run it twice. Returns whether it did.
    fn resume_delivery(&mut self, id: JobId, consumer: ConsumerId, now: Now) -> bool {
        let Some(number) = self.unreported.remove_unstarted(id, consumer) else { return false };
        self.revise(id, |job| job.progress_mut().lost_deliveries = job.progress().lost_deliveries.saturating_sub(1));
        self.grant_lease(id, number, consumer, now);
        self.effects.lease_events.push((consumer, number, LeaseEvent::Resumed));
        true
    }

    fn grant_lease(&mut self, id: JobId, number: u64, consumer: ConsumerId, now: Now) -> JobView {
        let job = self.update(id, |job| job.state.status = Status::InFlight);
        let (mut view, open) = (job.view(), job.state.open);
        let lease = Lease {
            number,
            consumer,
            dequeued_at: now.wall,
            renewed: now.instant,
            deadline: None,
            returns_as: Status::Ready,
            is_claim_suspended: false,
        };
        lease.show_in(&mut view);
        self.insert_lease(id, lease, view.options().timeout_ms);
        if open {
            self.revise(id, |job| job.state.open = false);
        }
        self.queues.count(&view.queue, |events| &mut events.delivered);
        view
    }

    pub(super) fn insert_lease(&mut self, id: JobId, mut lease: Lease, timeout_ms: Option<u64>) {
        lease.deadline = timeout_ms.and_then(|timeout| lease.renewed.checked_add(Duration::from_millis(timeout)));
        self.lease_deadlines.extend(lease.deadline.map(|deadline| (deadline, id)));
        self.leases.insert(id, lease);
    }

    /// Takes a lease out of the store without ending it.
    pub(super) fn remove_lease(&mut self, id: JobId) -> Option<Lease> {
        let lease = self.leases.remove(&id)?;
        if let Some(deadline) = lease.deadline {
            self.lease_deadlines.remove(&(deadline, id));
        }
        Some(lease)
    }

    /// The caller must go on to take the job out of flight.
    pub(super) fn end_lease(&mut self, id: JobId, event: LeaseEvent) -> Option<Lease> {
        let lease = self.remove_lease(id)?;
        self.effects.lease_events.push((lease.consumer, lease.number, event));
        if lease.is_claim_suspended {
            self.effects.claims.extend(self.job(id).key_hash().map(|hash| (Claim { hash, id }, true)));
        }
        Some(lease)
    }

    /// Removes the claim of a job in flight whose key is held only while it is queued. Otherwise every enqueue under
    /// that key would look up every such job.
    pub(super) fn suspend_claim(&mut self, id: JobId) {
        let job = self.job(id);
        if let Some(Key::Unique { scope: UniqueScope::Queued, .. }) = job.options().key
            && let Some(hash) = job.key_hash()
            && let Some(lease) = self.leases.get_mut(&id)
        {
            lease.is_claim_suspended = true;
            self.effects.claims.push((Claim { hash, id }, false));
        }
    }

    pub(super) fn extend(&mut self, id: JobId, now: Now) {
        if let Some(lease) = self.remove_lease(id) {
            self.effects.lease_events.push((lease.consumer, lease.number, LeaseEvent::Extended));
            self.insert_lease(id, Lease { renewed: now.instant, ..lease }, self.job(id).options().timeout_ms);
        }
    }
}

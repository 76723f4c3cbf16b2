//! Everything that can be done to a job by its id, and the checks that all of them share.

use std::sync::Arc;

use super::{JobStore, LeaseEvent, Now};
use crate::job::{ErrorRecord, Failure, Filter, Held, Job, JobError, JobId, JobView, Patch, Status};

#[derive(Debug)]
pub enum Action {
    /// Only locates it. An open batch is reported as `Passed`.
    Find,
    Get,
    GetErrors,
    /// `Get`, for an enqueue that found a claim of the job's.
    GetClaimant,
    Ack,
    Fail(Failure),
    Extend,
    /// Its consumer is gone. If `lost`, the job had been sent to it.
    Release {
        lost: bool,
    },
    /// Ends a lease that is still past its timeout: as a failure if `has_started`, or else as a lost delivery.
    Expire {
        has_started: bool,
    },
    /// `slot` is that of the patch's queue, if it has one.
    Patch {
        patch: Patch,
        slot: Option<u16>,
    },
    Delete,
    Retry,
    /// Keeps an open batch as it is until [`JobStore::end_fold`].
    BeginFold,
}

impl Action {
    fn needs_lease(&self) -> bool {
        matches!(self, Self::Ack | Self::Fail(_) | Self::Extend | Self::Release { .. } | Self::Expire { .. })
    }

    fn is_read(&self) -> bool {
        matches!(self, Self::Find | Self::Get | Self::GetErrors | Self::GetClaimant)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub id: JobId,
    pub guard: Guard,
}

/// What the caller believes about a job.
#[derive(Clone, Copy, Debug)]
pub enum Guard {
    None,
    Lease(u64),
    Version(u32),
}

impl From<JobId> for Target {
    fn from(id: JobId) -> Self {
        Self { id, guard: Guard::None }
    }
}

impl From<Held> for Target {
    fn from(held: Held) -> Self {
        Self { id: held.id, guard: held.lease.map_or(Guard::None, Guard::Lease) }
    }
}

#[derive(Debug, PartialEq)]
pub enum Acted {
    Done,
    View(Box<JobView>),
    Errors(Vec<Arc<ErrorRecord>>),
    Folding(Box<Job>),
    /// The job is here, but not in flight under that lease, not matching the filter, or not an open batch.
    Passed,
    /// It no longer has that version.
    Changed,
    Refused(Box<JobError>),
    /// A fold has it locked. The action can be repeated after [`JobStore::end_fold`].
    Busy,
    /// Ask the owner of this slot.
    Moved(u16),
    Missing,
    /// The job ended here, and other cores still forward to here.
    Tombstone,
}

impl JobStore {
    /// Does `action` if the job is here and matches `filter`. `is_local` says whether this core owns a slot.
    pub fn act(
        &mut self,
        target: Target,
        action: &Action,
        filter: Option<&Filter>,
        is_local: impl Fn(u16) -> bool,
        now: Now,
    ) -> Acted {
        let id = target.id;
        self.count_visits(1);
        let has_unreported = self.unreported.contains_job(id);
        if has_unreported && let Some(acted) = self.act_on_unreported(target, action, now) {
            return acted;
        }
        let Some(job) = self.jobs.get(id).filter(|job| !job.has_expired(now)) else {
            let absent = if has_unreported { Acted::Tombstone } else { Acted::Missing };
            return self.forwards.get(&id).map_or(absent, |slot| Acted::Moved(*slot));
        };
        if filter.is_some_and(|filter| !filter.matches(job)) {
            return Acted::Passed;
        }
        match target.guard {
            Guard::Lease(number) if self.leases.get(&id).is_none_or(|lease| lease.number != number) => {
                return Acted::Passed;
            }
            Guard::Version(version) if version != job.state.version => return Acted::Changed,
            _ => {}
        }
        let status = job.state.status;
        if action.needs_lease() && status != Status::InFlight {
            return Acted::Passed;
        }
        if !action.is_read()
            && let Some(wanted) = self.folding.get_mut(&id)
        {
            *wanted = true;
            return Acted::Busy;
        }

        let refuse = |verb| {
            Acted::Refused(Box::new(JobError::Inapplicable(format!(
                "a job that is {} cannot be {verb}",
                status.as_str()
            ))))
        };
        match action {
            Action::Find if job.state.open => return Acted::Passed,
            Action::Find => {}
            Action::Get => return Acted::View(Box::new(self.view(job))),
            Action::GetErrors => return Acted::Errors(self.errors.get(&id).cloned().unwrap_or_default()),
            Action::GetClaimant => {
                let view = self.view(job);
                self.suspend_claim(id);
                return Acted::View(Box::new(view));
            }
            Action::Ack => {
                let is_ambiguous = has_unreported && matches!(target.guard, Guard::None);
                let event = if is_ambiguous { LeaseEvent::Revoked } else { LeaseEvent::Reported };
                let retention = job.options().retention;
                let lease = self.end_lease(id, event).expect("it is in flight");
                self.complete(id, Some(&lease), retention, now);
            }
            Action::Fail(failure) => {
                let lease = self.end_lease(id, LeaseEvent::Reported).expect("it is in flight");
                return Acted::View(Box::new(self.fail(id, &lease, failure, now)));
            }
            Action::Extend => self.extend(id, now),
            Action::Release { lost } => match self.end_lease(id, LeaseEvent::Revoked).expect("it is in flight") {
                lease if *lost => self.lose(id, &lease, now.wall),
                lease => _ = self.update(id, |job| lease.put_back(job)),
            },
            Action::Expire { .. } if self.leases[&id].deadline.is_none_or(|deadline| deadline > now.instant) => {
                return Acted::Passed;
            }
            Action::Expire { has_started } => self.expire(id, *has_started, now),
            Action::Patch { .. } if status.is_terminal() => return refuse("patched"),
            Action::Patch { patch, slot } => {
                let view = self.patch(id, patch, slot.filter(|slot| !is_local(*slot)), now.wall);
                return Acted::View(Box::new(view));
            }
            Action::Delete => {
                self.end_lease(id, LeaseEvent::Revoked);
                self.revoke_unreported(id);
                self.discard(id);
            }
            Action::Retry if !matches!(status, Status::Dead | Status::Scheduled) => return refuse("retried"),
            Action::Retry => return Acted::View(Box::new(self.retry(id, now.wall))),
            Action::BeginFold if !job.state.open => return Acted::Passed,
            Action::BeginFold => {
                self.folding.insert(id, false);
                return Acted::Folding(job.clone());
            }
        }
        Acted::Done
    }
}

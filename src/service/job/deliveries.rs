//! One consumer's deliveries, and when each of them times out.
//!
//! A worker does not say when it starts a job, but it starts jobs in the order of delivery. So a job has started once
//! the one before it, or a later one, is reported, or once it is extended. Only then is its timeout a failure.
//!
//! The job's owner counts from the grant of the lease, which is the earliest that the timeout can be. Its
//! [`LeaseEvent::Overdue`] is checked here against the job's start, and the time for which the connection was paused.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use hashbrown::{HashMap, HashSet};

use crate::job::{Held, JobId, JobView, LeaseEvent};

/// How long a lease that was overdue during a pause lasts after it, at least.
const GRACE_AFTER_PAUSE: Duration = Duration::from_secs(1);
/// When a worker whose prefetch is all taken by timed-out jobs is sent another, in case it never reports on them.
const REFILL_DELAY: Duration = Duration::from_mins(1);

/// An [`Instant`] on a clock that stops while the connection is paused.
type UnpausedInstant = Instant;

#[derive(Clone, Copy)]
enum Stage {
    Buffered,
    /// It timed out in the buffer, and is being released.
    Withdrawn,
    Sent {
        sequence: u64,
        /// `None` if the job had no timeout when it was sent.
        timer_start: Option<UnpausedInstant>,
    },
}

/// A lease that has reached its deadline.
pub struct Expiry {
    pub held: Held,
    pub timeout: Duration,
    pub has_started: bool,
}

/// The maps are keyed by lease number.
#[derive(Default)]
pub struct Deliveries {
    live: HashMap<u64, (JobId, Stage)>,
    /// Timed out, and not yet reported.
    timed_out: BTreeMap<u64, (JobId, Stage)>,
    /// Leases whose end was announced before their grant.
    ended_early: HashSet<u64>,
    sent_count: u64,
    last_sent_id: Option<JobId>,
    /// Every delivery with a sequence number up to this one has started.
    last_started_sequence: u64,
    /// The sequence number and lease of each live delivery with a timeout that may not have started.
    unstarted: BTreeSet<(u64, u64)>,
    /// The same for `timed_out`. The worker may still have these queued, so they count against its prefetch.
    unstarted_timed_out: BTreeSet<(u64, u64)>,
    last_report: Option<UnpausedInstant>,
    /// A started job has timed out since the last report, so the worker may have hung or dropped its jobs.
    has_overrun: bool,
    /// When to check each overdue lease next, and its timeout.
    overdue: BTreeMap<(Instant, u64), Duration>,
    refill_at: Option<Instant>,
    paused_since: Option<Instant>,
    paused_total: Duration,
}

impl Deliveries {
    pub fn has_live_leases(&self) -> bool {
        !self.live.is_empty()
    }

    /// Whether jobs that timed out before they started may be queued in the worker, behind a job that it will report.
    /// Otherwise nothing would ever start them, and they would resume without limit.
    pub fn may_resume(&self) -> bool {
        let is_last_started = |(_, stage): &(JobId, Stage)| matches!(stage, Stage::Sent { sequence, .. } if *sequence == self.last_started_sequence);
        !self.has_overrun
            && (self.unstarted_timed_out.is_empty()
                || self.live.values().chain(self.timed_out.values()).any(is_last_started))
    }

    /// How many more jobs a worker may be sent, if it may hold `held_max`.
    pub fn count_free_slots(&self, held_max: usize) -> usize {
        let free_count = held_max.saturating_sub(self.live.len() + self.unstarted_timed_out.len());
        free_count.max(usize::from(self.live.is_empty() && self.refill_at.is_none()))
    }

    /// Records a new lease, and returns `false` if it has ended already.
    pub fn add_lease(&mut self, job: &JobView) -> bool {
        let Some(lease) = job.lease.filter(|lease| !self.ended_early.remove(lease)) else { return false };
        self.live.insert(lease, (job.id, Stage::Buffered));
        true
    }

    /// Returns `false` if the lease of `job` ended while it was buffered. `now` is read only for a job with a timeout.
    pub fn mark_sent(&mut self, job: &JobView, now: impl FnOnce() -> Instant) -> bool {
        let timer_start = job.options().timeout_ms.map(|_| self.subtract_pauses(now()));
        let Some(lease) = job.lease else { return false };
        let Some((_, stage @ Stage::Buffered)) = self.live.get_mut(&lease) else { return false };
        let sequence = self.sent_count;
        *stage = Stage::Sent { sequence, timer_start };
        self.sent_count += 1;
        // A job that waits behind its own earlier delivery is the cause of that wait.
        if self.last_sent_id.replace(job.id) == Some(job.id) && sequence == self.last_started_sequence + 1 {
            self.last_started_sequence = sequence;
        }
        if timer_start.is_some() && sequence > self.last_started_sequence {
            self.unstarted.insert((sequence, lease));
        }
        true
    }

    pub fn apply_event(&mut self, lease: u64, event: LeaseEvent, now: Instant) {
        match event {
            LeaseEvent::Revoked => _ = self.remove_lease(lease),
            LeaseEvent::Reported => {
                if let Some(sequence) = self.remove_lease(lease) {
                    (self.last_report, self.has_overrun) = (Some(self.subtract_pauses(now)), false);
                    self.mark_started_up_to(sequence + 1, now);
                }
            }
            LeaseEvent::Extended => {
                if let Some(sequence) = self.restart_timer(lease, now) {
                    self.mark_started_up_to(sequence, now);
                }
            }
            LeaseEvent::Overdue { timeout_ms } => self.schedule_check(lease, Duration::from_millis(timeout_ms), now),
            LeaseEvent::TimedOut => {
                let Some((id, stage @ Stage::Sent { sequence, timer_start })) = self.live.remove(&lease) else {
                    return;
                };
                // A worker learns of a timeout that a patch has added only when it is sent the job again.
                self.has_overrun |= timer_start.is_none();
                self.timed_out.insert(lease, (id, stage));
                if sequence > self.last_started_sequence {
                    self.unstarted.remove(&(sequence, lease));
                    self.unstarted_timed_out.insert((sequence, lease));
                    self.refill_at = Some(now + REFILL_DELAY);
                } else {
                    self.has_overrun = true;
                }
            }
            LeaseEvent::Resumed => {
                self.live.extend(self.timed_out.remove_entry(&lease));
                if let Some(sequence) = self.restart_timer(lease, now)
                    && self.unstarted_timed_out.remove(&(sequence, lease))
                {
                    self.unstarted.insert((sequence, lease));
                }
            }
        }
    }

    pub fn is_paused(&self) -> bool {
        self.paused_since.is_some()
    }

    /// Stops every timer until [`Deliveries::resume_timers`].
    pub fn pause_timers(&mut self, now: Instant) {
        self.paused_since.get_or_insert(now);
    }

    pub fn resume_timers(&mut self, now: Instant) {
        self.paused_total += self.paused_since.take().map_or(Duration::ZERO, |since| now - since);
        while let Some((lease, timeout)) = self.pop_overdue(now) {
            self.schedule_check(lease, timeout, now + GRACE_AFTER_PAUSE);
        }
    }

    pub fn schedule_check(&mut self, lease: u64, timeout: Duration, check_at: Instant) {
        self.overdue.insert((check_at, lease), timeout);
    }

    /// When [`Deliveries::take_expired`] next has work.
    pub fn get_next_deadline(&self) -> Option<Instant> {
        let check_at = self.overdue.first_key_value().map(|((check_at, _), _)| *check_at);
        check_at.into_iter().chain(self.refill_at).min().filter(|_| !self.is_paused())
    }

    /// Returns the leases that have timed out by `now`: those that were sent, and those that were not.
    pub fn take_expired(&mut self, now: Instant) -> (Vec<Expiry>, Vec<Held>) {
        self.refill_at.take_if(|refill_at| *refill_at <= now);
        let (mut sent, mut unsent) = (Vec::new(), Vec::new());
        while let Some((lease, timeout)) = self.pop_overdue(now) {
            let Some((id, stage)) = self.live.get_mut(&lease) else { continue };
            let held = Held { id: *id, lease: Some(lease) };
            let Stage::Sent { sequence, timer_start } = *stage else {
                *stage = Stage::Withdrawn;
                unsent.push(held);
                continue;
            };
            let has_started = sequence <= self.last_started_sequence;
            let timer_start = if has_started { timer_start } else { timer_start.max(self.last_report) };
            match timer_start.map(|start| start + self.paused_total + timeout) {
                Some(deadline) if deadline > now => self.schedule_check(lease, timeout, deadline),
                _ => sent.push(Expiry { held, timeout, has_started }),
            }
        }
        (sent, unsent)
    }

    /// The oldest timed-out deliveries beyond `count_max`.
    pub fn list_excess_timed_out(&self, count_max: usize) -> Vec<Held> {
        let excess = self.timed_out.iter().take(self.timed_out.len().saturating_sub(count_max));
        excess.map(|(lease, (id, _))| Held { id: *id, lease: Some(*lease) }).collect()
    }

    /// Every delivery that an owner has on record: those that were sent, or else those that were not.
    pub fn list_held(&self, is_sent: bool) -> Vec<Held> {
        let deliveries = self.live.iter().chain(&self.timed_out);
        let selected = deliveries.filter(|(_, (_, stage))| matches!(stage, Stage::Sent { .. }) == is_sent);
        selected.map(|(lease, (id, _))| Held { id: *id, lease: Some(*lease) }).collect()
    }

    /// Returns its sequence number, if it was sent.
    fn remove_lease(&mut self, lease: u64) -> Option<u64> {
        let Some((_, stage)) = self.live.remove(&lease).or_else(|| self.timed_out.remove(&lease)) else {
            self.ended_early.insert(lease);
            return None;
        };
        let Stage::Sent { sequence, .. } = stage else { return None };
        if sequence > self.last_started_sequence {
            self.unstarted.remove(&(sequence, lease));
            self.unstarted_timed_out.remove(&(sequence, lease));
        }
        Some(sequence)
    }

    /// Returns its sequence number, if it is live and was sent.
    fn restart_timer(&mut self, lease: u64, now: Instant) -> Option<u64> {
        let start = self.subtract_pauses(now);
        let (_, Stage::Sent { sequence, timer_start }) = self.live.get_mut(&lease)? else { return None };
        *timer_start = Some(start);
        Some(*sequence)
    }

    fn mark_started_up_to(&mut self, sequence: u64, now: Instant) {
        self.last_started_sequence = self.last_started_sequence.max(sequence);
        while let Some(lease) = pop_lease_up_to(&mut self.unstarted, sequence) {
            self.restart_timer(lease, now);
        }
        while pop_lease_up_to(&mut self.unstarted_timed_out, sequence).is_some() {}
    }

    fn pop_overdue(&mut self, now: Instant) -> Option<(u64, Duration)> {
        let ((_, lease), timeout) = self.overdue.first_entry().filter(|entry| entry.key().0 <= now)?.remove_entry();
        Some((lease, timeout))
    }

    fn subtract_pauses(&self, now: Instant) -> UnpausedInstant {
        self.paused_since.unwrap_or(now) - self.paused_total
    }
}

/// Removes the first delivery if its sequence number is at most `sequence_max`, and returns its lease.
fn pop_lease_up_to(deliveries: &mut BTreeSet<(u64, u64)>, sequence_max: u64) -> Option<u64> {
    deliveries.first().filter(|(sequence, _)| *sequence <= sequence_max)?;
    deliveries.pop_first().map(|(_, lease)| lease)
}

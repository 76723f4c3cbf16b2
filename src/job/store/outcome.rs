//! How a delivery ends, and what time does to jobs: retries, lost workers, expired leases, promotion and purging.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::delivery::Lease;
use super::unreported::Delivery;
use super::{JobStore, LeaseEvent, Now, SLICE};
use crate::job::{Backoff, ErrorRecord, Failure, Job, JobId, JobView, Millis, Options, Record, Retention, Status};

/// Deploys and restarts lose deliveries too, so this many cost a job nothing.
const LOST_DELIVERIES_FREE: u32 = 2;
const TEXT_BYTES_WHEN_SHORT: usize = 128;

impl JobStore {
    /// `lease` is `None` if the job is not in flight.
    pub(super) fn complete(&mut self, id: JobId, lease: Option<&Lease>, retention: Option<Retention>, now: Now) {
        let retention_ms = retention.and_then(|retention| retention.completed_ms);
        let queue = match retention_ms.unwrap_or(millis(self.config.completed_retention)) {
            0 => self.discard(id).state.queue,
            retention => {
                self.revise(id, |job| {
                    if let Some(lease) = lease {
                        lease.put_back(job);
                    }
                    job.state.status = Status::Completed;
                    job.progress_mut().completed_at = Some(now.wall);
                    job.progress_mut().purge_at = Some(now.compute_purge_at(retention));
                });
                self.job(id).state.queue.clone()
            }
        };
        self.queues.count(&queue, |events| &mut events.completed);
    }

    pub(super) fn fail(&mut self, id: JobId, lease: &Lease, failure: &Failure, now: Now) -> JobView {
        let job = self.job(id);
        let Options { retry_limit, backoff, retention, .. } = *job.options();
        let attempts = job.progress().attempts.saturating_add(1);
        let retry_at = match failure.retry_at {
            _ if failure.kill => None,
            Some(retry_at) => Some(retry_at),
            None if attempts > retry_limit.unwrap_or(self.config.retry_limit) => None,
            None => Some(now.wall.saturating_add(self.backoff_delay(backoff, attempts))),
        };
        let retention = retention.and_then(|retention| retention.dead_ms).unwrap_or(millis(self.config.dead_retention));
        let apply = |job: &mut Job| {
            lease.put_back(job);
            job.progress_mut().attempts = attempts;
            job.progress_mut().failed_at = Some(now.wall);
            match retry_at {
                Some(retry_at) => (job.state.status, job.state.ready_at) = (Status::Scheduled, retry_at),
                None => {
                    job.state.status = Status::Dead;
                    job.progress_mut().purge_at = (retention > 0).then(|| now.compute_purge_at(retention));
                }
            }
        };
        let view = if retry_at.is_none() && retention == 0 {
            let mut job = self.discard(id);
            apply(&mut job);
            job.view()
        } else {
            self.revise(id, apply);
            self.record_error(id, lease, failure, now.wall);
            self.job(id).view()
        };
        self.queues.count(&view.queue, |events| &mut events.failed);
        if view.status == Status::Dead {
            self.queues.count(&view.queue, |events| &mut events.died);
        }
        view
    }

    /// The consumer is gone or hangs, and may have started the job. It may be the job that killed it.
    pub(super) fn lose(&mut self, id: JobId, lease: &Lease, now: Millis) {
        let job = self.job(id);
        let (queue, lost) = (job.state.queue.clone(), job.progress().lost_deliveries.saturating_add(1));
        let dies = lost >= self.config.max_lost_deliveries;
        // The jitter parts a poisonous job from the innocent ones that were delivered with it.
        let growth = f64::from(lost.saturating_sub(LOST_DELIVERIES_FREE)).powi(2) * (0.5 + self.random.f64());
        let delay = (millis(self.config.lost_delivery_delay) as f64 * growth) as u64;
        self.revise(id, |job| {
            lease.put_back(job);
            job.progress_mut().lost_deliveries = lost;
            if dies {
                // It has no `purge_at`: it may never have run, so someone should look at it.
                job.state.status = Status::Dead;
            } else if delay > 0 {
                let put_off_until = if job.state.status == Status::Scheduled { job.state.ready_at } else { 0 };
                job.state.ready_at = now.saturating_add(delay).max(put_off_until);
                job.state.status = Status::Scheduled;
            }
        });
        self.queues.count(&queue, |events| &mut events.lost_deliveries);
        if dies {
            let message = format!("it was delivered {lost} times without a report of success or failure");
            self.record_error(id, lease, &reported_by_server("LostDeliveries", message), now);
            self.queues.count(&queue, |events| &mut events.died);
        }
    }

    pub(super) fn expire(&mut self, id: JobId, has_started: bool, now: Now) {
        let lease = self.end_lease(id, LeaseEvent::TimedOut).expect("it is in flight");
        self.unreported.insert_delivery(
            id,
            Delivery { consumer: lease.consumer, lease: lease.number, is_resumable: !has_started },
        );
        if has_started {
            let timeout_ms = self.job(id).options().timeout_ms.unwrap_or_default();
            let message = format!("it ran past its timeout of {timeout_ms} ms");
            self.fail(id, &lease, &reported_by_server("Timeout", message), now);
        } else {
            self.lose(id, &lease, now.wall);
        }
    }

    /// When [`JobStore::run_timers`] next has work, by each of the two clocks.
    pub fn next_timers(&self) -> (Option<Millis>, Option<Instant>) {
        let purge_at = self.queues.get_next_purge().map(|(purge_at, _)| purge_at.saturating_add(self.purge_lag_ms));
        let wall = self.queues.next_due().into_iter().chain(purge_at).min();
        (wall, self.lease_deadlines.first().map(|(deadline, _)| *deadline))
    }

    /// Does one slice of what has fallen due.
    pub fn run_timers(&mut self, now: Now) {
        let expired = self.lease_deadlines.extract_if(..=(now.instant, JobId::from_bits(u64::MAX)), |_| true);
        for (deadline, id) in expired.take(SLICE) {
            let lease = &self.leases[&id];
            let event = LeaseEvent::Overdue { timeout_ms: millis(deadline - lease.renewed) };
            self.effects.lease_events.push((lease.consumer, lease.number, event));
        }

        let mut budget = SLICE;
        while budget > 0
            && let Some(ids) = self.queues.next_overdue(now.wall, SLICE / 4)
        {
            budget = budget.saturating_sub(ids.len().max(1));
            // Not logged: after a restart, the same timer promotes them again.
            ids.into_iter().for_each(|id| _ = self.update(id, |job| job.state.status = Status::Ready));
        }

        self.purge_lag_ms = now.wall - now.get_purge_time();
        for _ in 0..SLICE {
            let Some(id) = self.queues.find_purgeable(now) else { break };
            self.discard(id);
        }
    }

    fn backoff_delay(&mut self, backoff: Option<Backoff>, attempts: u32) -> u64 {
        let (base, exponent, jitter) = match backoff {
            Some(own) => (own.base_ms.into(), own.exponent.into(), own.jitter_ms.into()),
            None => {
                (millis(self.config.backoff_base), self.config.backoff_exponent, millis(self.config.backoff_jitter))
            }
        };
        let attempts = f64::from(attempts);
        // The cast saturates.
        (base as f64 + 1000.0 * attempts.powf(exponent) + attempts * self.random.f64() * jitter as f64) as u64
    }

    fn record_error(&mut self, id: JobId, lease: &Lease, failure: &Failure, now: Millis) {
        let errors = self.errors.entry(id).or_default();
        // Refusing a report would leave its job in flight, so it is shortened instead.
        let (kept_max, bytes_max) = match self.is_short_of_memory {
            true => (errors.len().max(1), TEXT_BYTES_WHEN_SHORT),
            false => (ErrorRecord::KEPT_MAX, ErrorRecord::TEXT_BYTES_MAX),
        };
        let cut = |text: &str| String::from(&text[..text.floor_char_boundary(bytes_max)]);
        let error = ErrorRecord {
            attempt: errors.last().map_or(1, |last| last.attempt.saturating_add(1)),
            message: cut(&failure.message),
            error_type: failure.error_type.as_deref().map(cut),
            backtrace: failure.backtrace.as_deref().map(cut),
            dequeued_at: lease.dequeued_at,
            failed_at: now,
        };
        Record::Error(id, Cow::Borrowed(&error)).write(&mut self.effects.log);
        self.weight += error.weight();
        errors.push(Arc::new(error));
        if errors.len() > kept_max {
            self.weight -= errors.remove(0).weight();
        }
    }
}

fn reported_by_server(error_type: &str, message: String) -> Failure {
    Failure { message, error_type: Some(error_type.into()), ..Failure::default() }
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

//! The time that jobs follow: the wall clock, without its brief jumps.
//!
//! Purging a job, delivering it early and storing a retry time cannot be undone when the clock returns. So a step of
//! the wall clock is followed only after it has lasted, and until then time advances with the monotonic clock.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::Millis;

/// A smaller difference between the two clocks is followed at once.
const STEP_MS_MIN: u64 = 1000;
const SCHEDULE_STEP_DELAY: Duration = Duration::from_secs(10);
/// A late purge costs only memory, so this outlasts several polls of a time service.
const RETENTION_STEP_DELAY: Duration = Duration::from_mins(5);

/// One reading of the clocks. Schedules follow `wall`, and leases follow `instant`.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub wall: Millis,
    pub instant: Instant,
    /// Equals `wall`, except for [`RETENTION_STEP_DELAY`] after a step.
    delayed_wall: Millis,
}

impl Now {
    pub fn new(wall: Millis, instant: Instant) -> Self {
        Self { wall, instant, delayed_wall: wall }
    }

    /// The latest `purge_at` that has passed, whether or not a recent step is reverted.
    pub fn get_purge_time(self) -> Millis {
        self.wall.min(self.delayed_wall)
    }

    /// A `purge_at` that is at least `retention_ms` away, whether or not a recent step is reverted.
    pub fn compute_purge_at(self, retention_ms: u64) -> Millis {
        self.wall.max(self.delayed_wall).saturating_add(retention_ms)
    }
}

/// One core's filtered clock. It measures how long a step has lasted, so it must be read regularly.
#[derive(Default)]
pub struct JobClock {
    schedule: StepFilter,
    retention: StepFilter,
}

impl JobClock {
    pub fn filter_steps(&self, Now { wall, instant, .. }: Now) -> Now {
        Now {
            wall: self.schedule.filter_reading(Reading { wall, instant }, SCHEDULE_STEP_DELAY),
            delayed_wall: self.retention.filter_reading(Reading { wall, instant }, RETENTION_STEP_DELAY),
            instant,
        }
    }
}

#[derive(Clone, Copy)]
struct Reading {
    wall: Millis,
    instant: Instant,
}

impl Reading {
    fn extrapolate_to(self, instant: Instant) -> Millis {
        self.wall + instant.duration_since(self.instant).as_millis() as u64
    }

    fn is_continuous_with(self, earlier: Self) -> bool {
        earlier.extrapolate_to(self.instant).abs_diff(self.wall) < STEP_MS_MIN
    }
}

#[derive(Default)]
struct StepFilter {
    accepted: Cell<Option<Reading>>,
    /// The first reading after a step that is not yet accepted.
    pending: Cell<Option<Reading>>,
}

impl StepFilter {
    fn filter_reading(&self, reading: Reading, delay: Duration) -> Millis {
        if let Some(accepted) = self.accepted.get().filter(|accepted| !reading.is_continuous_with(*accepted)) {
            let step = self.pending.get().filter(|step| reading.is_continuous_with(*step)).unwrap_or(reading);
            if reading.instant.duration_since(step.instant) < delay {
                self.pending.set(Some(step));
                return accepted.extrapolate_to(reading.instant);
            }
        }
        self.accepted.set(Some(reading));
        self.pending.set(None);
        reading.wall
    }
}

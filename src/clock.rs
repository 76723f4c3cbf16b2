//! The time, behind a trait so that tests can move it by hand.

use std::time::{Duration, Instant, SystemTime};

pub trait Clock: Send + Sync {
    /// For deadlines and durations: never jumps.
    fn now(&self) -> Instant;

    /// The time since the Unix epoch, which may jump either way.
    fn wall(&self) -> Duration;
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn wall(&self) -> Duration {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
    }
}

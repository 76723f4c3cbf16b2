//! Waiting for a server to get somewhere, and timing it.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

pub const LIMIT: Duration = Duration::from_secs(120);
const STEP: Duration = Duration::from_millis(1);

/// Polls `condition`, and returns how long it took to hold. `what` completes "gave up waiting until".
pub fn until(what: &str, mut condition: impl FnMut() -> Result<bool>) -> Result<Duration> {
    let started = Instant::now();
    while !condition()? {
        ensure!(started.elapsed() < LIMIT, "gave up waiting until {what}");
        sleep(STEP);
    }
    Ok(started.elapsed())
}

/// Polls `read` until it is at most `bound` or `limit` has passed, and returns its last value.
pub fn for_fall(bound: f64, limit: Duration, read: impl Fn() -> Result<f64>) -> Result<f64> {
    let started = Instant::now();
    while read()? > bound && started.elapsed() < limit {
        sleep(100 * STEP);
    }
    read()
}

pub fn seconds_for(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let started = Instant::now();
    work()?;
    Ok(started.elapsed().as_secs_f64())
}

//! Decides when a core yields its CPU.
//!
//! The kernel lets a busy thread run for milliseconds while another is runnable, which would add to the latency of every
//! request that the other thread serves or sends. So a core yields between iterations, and migrates away from a CPU that
//! it shares with a thread that does not yield.

use std::time::{Duration, Instant};

use rustix::thread::{sched_getaffinity, sched_getcpu, sched_setaffinity};

const YIELD_INTERVAL: Duration = Duration::from_micros(50);
/// The kernel's shortest default time slice. A yield that lasts longer went to a thread that does not yield.
const SLOW_YIELD_THRESHOLD: Duration = Duration::from_micros(700);
/// Slow yields count as consecutive if they are closer together than this.
const SLOW_YIELD_WINDOW: Duration = Duration::from_millis(10);
const MAX_SLOW_YIELDS: u32 = 8;
const CONTENTION_BACKOFF: Duration = Duration::from_secs(1);

pub struct YieldPolicy {
    next_yield_at: Instant,
    last_slow_yield_at: Instant,
    slow_yield_count: u32,
    has_just_woken: bool,
}

impl YieldPolicy {
    pub fn new() -> YieldPolicy {
        let now = Instant::now();
        YieldPolicy { next_yield_at: now, last_slow_yield_at: now, slow_yield_count: 0, has_just_woken: false }
    }

    /// Whether CPU-bound threads occupy every CPU. The core then neither yields nor spins, because the kernel schedules
    /// a thread that wakes ahead of those threads, and one that has yielded behind them.
    pub fn is_contended(&self, now: Instant) -> bool {
        self.slow_yield_count >= MAX_SLOW_YIELDS && now < self.last_slow_yield_at + CONTENTION_BACKOFF
    }

    /// Skips the yield in the first iteration after a blocking wait: under light traffic the core blocks again next.
    pub fn record_wake_up(&mut self) {
        self.has_just_woken = true;
    }

    pub fn yield_if_due(&mut self, now: Instant) {
        if std::mem::take(&mut self.has_just_woken) {
            self.next_yield_at = self.next_yield_at.max(now + YIELD_INTERVAL);
        } else if now >= self.next_yield_at && !self.is_contended(now) {
            self.yield_cpu(now);
        }
    }

    pub fn yield_cpu(&mut self, now: Instant) {
        std::thread::yield_now();
        let duration = now.elapsed();
        // A busy core keeps at least a third of the CPU. With a half, two cores would lengthen each other's intervals.
        self.next_yield_at = now + duration + YIELD_INTERVAL.max(duration / 2);
        if duration > SLOW_YIELD_THRESHOLD {
            let is_consecutive = now < self.last_slow_yield_at + SLOW_YIELD_WINDOW;
            self.slow_yield_count = if is_consecutive { self.slow_yield_count + 1 } else { 1 };
            self.last_slow_yield_at = now + duration;
            migrate_thread();
        }
    }
}

/// The kernel migrates a thread at once from a CPU that its affinity mask excludes. A pinned thread is unaffected.
fn migrate_thread() {
    let Ok(allowed_cpus) = sched_getaffinity(None) else { return };
    let mut other_cpus = allowed_cpus;
    other_cpus.unset(sched_getcpu());
    if sched_setaffinity(None, &other_cpus).is_ok() {
        _ = sched_setaffinity(None, &allowed_cpus);
    }
}

//! Ends a core's wait at its next deadline, with nanosecond resolution.

use std::cell::Cell;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create, timerfd_settime,
};

/// A timerfd stays armed across waits, whereas a timeout on each wait would start and cancel a kernel timer every time.
pub struct Timer {
    timerfd: OwnedFd,
    armed_deadline: Cell<Option<Instant>>,
}

impl Timer {
    pub fn new() -> io::Result<Timer> {
        let timerfd = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK)?;
        Ok(Timer { timerfd, armed_deadline: Cell::new(None) })
    }

    /// Ensures an event at or before `deadline`. Returns `false` if `deadline` has already passed.
    ///
    /// An earlier deadline stays armed: one spurious wake-up costs less than a system call for each postponement.
    pub fn set_deadline(&self, deadline: Option<Instant>) -> bool {
        let Some(deadline) = deadline else { return true };
        if self.armed_deadline.get().is_some_and(|armed_deadline| armed_deadline <= deadline) {
            return true;
        }
        let timeout = deadline.saturating_duration_since(Instant::now());
        if timeout.is_zero() {
            return false;
        }
        let it_value = Timespec::try_from(timeout).expect("the difference of two instants fits in a timespec");
        let expiration = Itimerspec { it_value, it_interval: Timespec::default() };
        timerfd_settime(&self.timerfd, TimerfdTimerFlags::empty(), &expiration).expect("the timeout is valid");
        self.armed_deadline.set(Some(deadline));
        true
    }

    /// The descriptor is edge-triggered, so the expiration count is never read.
    pub fn record_expiration(&self) {
        self.armed_deadline.set(None);
    }
}

impl AsFd for Timer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.timerfd.as_fd()
    }
}

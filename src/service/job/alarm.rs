//! The deadline that a timer task sleeps until, and the signal that wakes it early.

use std::rc::Rc;
use std::time::Instant;

use crate::job::Millis;
use crate::service::Signal;

/// By the wall clock, and by the monotonic clock.
type Deadlines = (Option<Millis>, Option<Instant>);

#[derive(Clone, Default)]
pub struct Alarm {
    pub wall_deadline: Option<Millis>,
    pub monotonic_deadline: Option<Instant>,
    pub signal: Rc<Signal>,
}

impl Alarm {
    /// Records what the task will sleep until, and returns its copy.
    pub(super) fn arm_at(&mut self, deadlines: Deadlines) -> Self {
        (self.wall_deadline, self.monotonic_deadline) = deadlines;
        self.clone()
    }

    pub(super) fn raise_if_earlier(&self, (wall_deadline, monotonic_deadline): Deadlines) {
        if is_earlier(wall_deadline, self.wall_deadline) || is_earlier(monotonic_deadline, self.monotonic_deadline) {
            self.signal.raise_flag();
        }
    }
}

fn is_earlier<T: Ord>(new: Option<T>, old: Option<T>) -> bool {
    new.is_some_and(|new| old.is_none_or(|old| new < old))
}

//! A shard's deadlines, in order.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

/// A deadline, and a serial number that distinguishes equal ones.
type TimerKey = (Instant, u64);

#[derive(Default)]
pub struct Timers {
    pending: BTreeMap<TimerKey, Waker>,
    created_count: u64,
}

impl Timers {
    /// Wakes the sleeps that have expired, and returns the deadline of the next.
    pub fn wake_expired(&mut self, get_now: impl FnOnce() -> Instant) -> Option<Instant> {
        self.pending.first_key_value()?;
        let now = get_now();
        while let Some(expired) = self.pending.first_entry().filter(|entry| entry.key().0 <= now) {
            expired.remove().wake();
        }
        self.pending.first_key_value().map(|(&(deadline, _), _)| deadline)
    }
}

/// Completes in the first event loop iteration at or after its deadline.
pub struct Sleep {
    timers: Rc<RefCell<Timers>>,
    key: TimerKey,
}

impl Sleep {
    /// Also returns whether no other sleep expires sooner.
    pub(super) fn new(shared_timers: &Rc<RefCell<Timers>>, deadline: Instant) -> (Self, bool) {
        let mut timers = shared_timers.borrow_mut();
        timers.created_count += 1;
        let key = (deadline, timers.created_count);
        timers.pending.insert(key, Waker::noop().clone());
        (Self { timers: shared_timers.clone(), key }, timers.pending.keys().next() == Some(&key))
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let mut timers = self.timers.borrow_mut();
        let Some(waker) = timers.pending.get_mut(&self.key) else { return Poll::Ready(()) };
        waker.clone_from(context.waker());
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        self.timers.borrow_mut().pending.remove(&self.key);
    }
}

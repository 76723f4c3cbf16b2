//! A core's epoll set, which holds its sockets, its timer and its notifier.
//!
//! Both backends use it. An io_uring poll for each socket would have to be resubmitted for every request, and its
//! completion would interrupt the core: under a hypervisor, that costs the sender about as much as the request does.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};
use slab::Slab;

use super::notifier::Notifier;
use super::timer::Timer;

const SOCKET_INTEREST: EventFlags =
    EventFlags::IN.union(EventFlags::OUT).union(EventFlags::RDHUP).union(EventFlags::ET);
const CLOSE_EVENTS: EventFlags = EventFlags::RDHUP.union(EventFlags::HUP).union(EventFlags::ERR);
/// Bounds the sockets that one iteration serves, and so the reply latency of the first.
const MAX_EVENTS_PER_ITERATION: usize = 256;
/// Bounds the large writes of one iteration, so that a wide fan-out does not delay the core's other tasks.
const WRITE_BUDGET_BYTES: usize = 2 << 20;
/// Writes up to this size are never deferred.
const SMALL_WRITE_BYTES: usize = 4096;
const NOTIFIER_KEY: u64 = u64::MAX;
const TIMER_KEY: u64 = u64::MAX - 1;

thread_local! {
    static CURRENT: RefCell<Option<Rc<Reactor>>> = const { RefCell::new(None) };
}

pub struct Reactor {
    epoll: OwnedFd,
    pub notifier: Arc<Notifier>,
    pub timer: Timer,
    sockets: RefCell<Slab<Rc<Readiness>>>,
    events: RefCell<Vec<Event>>,
    /// Counted against `WRITE_BUDGET_BYTES` in the current iteration.
    written_bytes: Cell<usize>,
    /// Writes that exceeded the budget, in FIFO order, each with its length in bytes.
    deferred_writes: RefCell<VecDeque<(Rc<Readiness>, usize)>>,
}

#[derive(Default)]
pub struct Readiness {
    pub readable: ReadyFlag,
    pub writable: ReadyFlag,
    /// The peer has closed its side, so no further event will set `readable`.
    pub is_read_closed: Cell<bool>,
    is_write_deferred: Cell<bool>,
    /// Set when the deferred write has been granted budget.
    write_permit: ReadyFlag,
}

#[derive(Default)]
pub struct ReadyFlag {
    is_set: Cell<bool>,
    waker: Cell<Option<Waker>>,
}

impl ReadyFlag {
    fn set(&self) {
        self.is_set.set(true);
        self.waker.take().into_iter().for_each(Waker::wake);
    }

    /// Waits until the flag is set, and clears it.
    pub fn poll_take(&self, context: &Context<'_>) -> Poll<()> {
        if self.is_set.take() {
            return Poll::Ready(());
        }
        let waker = self.waker.take().filter(|waker| waker.will_wake(context.waker()));
        self.waker.set(waker.or_else(|| Some(context.waker().clone())));
        Poll::Pending
    }
}

impl Reactor {
    /// Creates the reactor for the calling thread's sockets.
    pub fn install() -> io::Result<Rc<Reactor>> {
        let (epoll, notifier, timer) = (epoll::create(CreateFlags::CLOEXEC)?, Notifier::new()?, Timer::new()?);
        for (fd, key) in [(notifier.as_fd(), NOTIFIER_KEY), (timer.as_fd(), TIMER_KEY)] {
            epoll::add(&epoll, fd, EventData::new_u64(key), EventFlags::IN | EventFlags::ET)?;
        }
        let reactor = Rc::new(Reactor {
            epoll,
            notifier: Arc::new(notifier),
            timer,
            sockets: RefCell::default(),
            events: Vec::with_capacity(MAX_EVENTS_PER_ITERATION).into(),
            written_bytes: Cell::new(0),
            deferred_writes: RefCell::default(),
        });
        CURRENT.set(Some(reactor.clone()));
        Ok(reactor)
    }

    /// Wakes the tasks whose sockets have become ready, without blocking.
    pub fn poll_events(&self) {
        self.dispatch_events(Some(&Timespec::default()));
    }

    /// Like `poll_events`, but first blocks until there is an event.
    pub fn wait_for_events(&self) {
        self.dispatch_events(None);
    }

    fn dispatch_events(&self, timeout: Option<&Timespec>) {
        let (mut events, sockets) = (self.events.borrow_mut(), self.sockets.borrow());
        // The only possible error is EINTR, which leaves the events queued.
        _ = epoll::wait(&self.epoll, spare_capacity(&mut events), timeout);
        for Event { flags, data, .. } in events.drain(..) {
            if data.u64() == TIMER_KEY {
                self.timer.record_expiration();
            }
            let Some(readiness) = sockets.get(data.u64() as usize) else { continue };
            readiness.is_read_closed.update(|is_closed| is_closed || flags.intersects(CLOSE_EVENTS));
            if flags.intersects(EventFlags::IN | CLOSE_EVENTS) {
                readiness.readable.set();
            }
            if flags.intersects(EventFlags::OUT | CLOSE_EVENTS) {
                readiness.writable.set();
            }
        }
    }

    /// Starts a new iteration's write budget, and grants it to the oldest deferred writes.
    pub fn resume_deferred_writes(&self) {
        let (mut writes, mut granted_bytes) = (self.deferred_writes.borrow_mut(), 0);
        while let Some((readiness, length)) = writes.pop_front_if(|_| granted_bytes <= WRITE_BUDGET_BYTES) {
            readiness.is_write_deferred.set(false);
            readiness.write_permit.set();
            granted_bytes += length;
        }
        self.written_bytes.set(granted_bytes);
    }

    /// No event announces a deferred write, so the core must not block while this is true.
    pub fn has_deferred_writes(&self) -> bool {
        !self.deferred_writes.borrow().is_empty()
    }
}

impl AsFd for Reactor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

/// A socket's entry in its core's epoll set.
pub struct Registration {
    reactor: Rc<Reactor>,
    key: usize,
    pub readiness: Rc<Readiness>,
    /// The result of adding the socket to the set.
    pub status: rustix::io::Result<()>,
}

impl Registration {
    pub fn new(fd: BorrowedFd<'_>) -> Registration {
        let reactor = CURRENT.with_borrow(Clone::clone).expect("sockets are created on a core's thread");
        let readiness = Rc::<Readiness>::default();
        let key = reactor.sockets.borrow_mut().insert(readiness.clone());
        let status = epoll::add(&reactor.epoll, fd, EventData::new_u64(key as u64), SOCKET_INTEREST);
        Registration { reactor, key, readiness, status }
    }

    /// Requests another event if `fd` is still ready, even without a new edge.
    pub fn rearm(&self, fd: BorrowedFd<'_>) -> rustix::io::Result<()> {
        epoll::modify(&self.reactor.epoll, fd, EventData::new_u64(self.key as u64), SOCKET_INTEREST)
    }

    /// Waits for an iteration whose budget allows a write of `length` bytes.
    pub fn poll_write_budget(&self, context: &Context<'_>, length: usize) -> Poll<()> {
        let has_budget = self.reactor.written_bytes.get() <= WRITE_BUDGET_BYTES;
        if length <= SMALL_WRITE_BYTES || has_budget || self.readiness.write_permit.poll_take(context).is_ready() {
            return Poll::Ready(());
        }
        if !self.readiness.is_write_deferred.replace(true) {
            self.reactor.deferred_writes.borrow_mut().push_back((self.readiness.clone(), length));
        }
        Poll::Pending
    }

    pub fn record_write(&self, length: usize) {
        self.reactor.written_bytes.update(|written_bytes| written_bytes + length);
    }

    pub fn deregister(&self, fd: BorrowedFd<'_>) {
        _ = epoll::delete(&self.reactor.epoll, fd);
        self.reactor.sockets.borrow_mut().remove(self.key);
    }
}

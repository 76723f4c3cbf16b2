//! The io_uring backend: glommio runs the event loop as its only task, and an idle core blocks in the ring.
//!
//! glommio can block with a runnable task if a completion reaches its latency ring just before it runs its task queues.
//! Those completions come from its timers, its preemption timer and cross-thread wakes of its own tasks, so none of them
//! is used: deadlines and cross-thread wakes arrive through the reactor's epoll set.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::task::Waker;
use std::time::Duration;

use glommio::io::PollableFd;
use glommio::{LocalExecutor, LocalExecutorBuilder, Placement};
use rustix::io::Errno;
use rustix::io_uring::{io_uring_params, io_uring_setup};
use rustix::process::{Resource, getrlimit};

use super::event_loop::EventLoop;
use super::reactor::Reactor;
use super::{IterationResult, RuntimeError};

/// glommio's preemption timer cannot be disabled.
const PREEMPTION_INTERVAL: Duration = Duration::from_hours(365 * 24);
/// glommio refuses a lower limit, even in a process that is exempt from it.
const MIN_MEMLOCK_BYTES: u64 = 512 * 1024;

pub struct IoUringDriver(LocalExecutor);

impl IoUringDriver {
    pub fn new() -> Result<IoUringDriver, RuntimeError> {
        let memlock_bytes = getrlimit(Resource::Memlock).current.unwrap_or(u64::MAX);
        // glommio's own probe reports the errno only as text.
        // SAFETY: the parameters are all zero, so they name no descriptor or memory.
        match unsafe { io_uring_setup(1, &mut io_uring_params::default()) }.map(drop) {
            Ok(()) if memlock_bytes >= MIN_MEMLOCK_BYTES => {}
            Ok(()) | Err(Errno::NOMEM) => return Err(RuntimeError::LockedMemory(memlock_bytes)),
            Err(errno) => return Err(RuntimeError::IoUringBlocked(errno.into())),
        }
        let builder = LocalExecutorBuilder::new(Placement::Unbound).io_memory(0).preempt_timer(PREEMPTION_INTERVAL);
        builder.make().map(IoUringDriver).map_err(io::Error::from).map_err(|error| match error.kind() {
            ErrorKind::OutOfMemory => RuntimeError::LockedMemory(memlock_bytes),
            ErrorKind::Unsupported => RuntimeError::IoUringBlocked(error),
            _ => RuntimeError::Other(error.to_string()),
        })
    }

    pub fn run(
        &self,
        event_loop: EventLoop<'_>,
        reactor: &Reactor,
        run_iteration: impl FnMut(&Waker) -> Option<IterationResult>,
    ) {
        self.0.run(async {
            let epoll = PollableFd::new(reactor.as_fd()).expect("PollableFd::new only borrows glommio's reactor");
            let wait_for_events = async || {
                // An error is equivalent to a spurious wake-up.
                _ = epoll.readable().await;
                reactor.poll_events();
            };
            event_loop.run(run_iteration, wait_for_events).await;
        });
    }
}

//! Each core's event loop, with its tasks, sockets and timer. No other module names glommio or depends on the backend.
//!
//! Tasks, socket readiness and deadlines work identically on both backends. The backend determines what drives the
//! event loop and where an idle core blocks: glommio and its io_uring, or the thread itself and `epoll_wait`.

mod backend;
mod blocking;
mod event_loop;
mod io_uring;
mod notifier;
mod reactor;
mod scheduler;
mod socket;
mod spin_policy;
mod tasks;
mod timer;
mod yield_policy;

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::task::Waker;
use std::time::Duration;

use futures_lite::future::block_on;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

pub use self::backend::BackendSelector;
pub use self::blocking::BlockingWorker;
use self::event_loop::EventLoop;
pub use self::event_loop::IterationResult;
use self::io_uring::IoUringDriver;
use self::reactor::Reactor;
use self::scheduler::Scheduler;
pub use self::socket::Socket;
pub use self::tasks::Tasks;

thread_local! {
    static USES_IO_URING: Cell<bool> = const { Cell::new(false) };
}

/// Why a core's executor could not start. The io_uring errors occur only if `server.io_backend` is `io_uring`.
#[derive(Debug, thiserror::Error)]
pub enum RuntimeError {
    /// The kernel, or a sandbox, does not allow io_uring.
    #[error(
        "io_uring is not available ({0}); in a container, use a seccomp profile that allows it, such as \
         deploy/seccomp.json; on a host, set the sysctl kernel.io_uring_disabled to 0"
    )]
    IoUringBlocked(io::Error),
    /// The rings do not fit in the limit on locked memory.
    #[error(
        "the memlock limit of {0} bytes is too low for io_uring; raise it to 1 MiB a core or more, with \
         `ulimit -l`, systemd's LimitMEMLOCK, or Docker's --ulimit memlock"
    )]
    LockedMemory(u64),
    /// Anything else that the executor reported.
    #[error("cannot start a core: {0}")]
    Other(String),
}

/// The CPUs that this process may run on.
pub fn allowed_cpus() -> Vec<usize> {
    let allowed = sched_getaffinity(None).unwrap_or_default();
    (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect()
}

/// Returns the backend of the calling core, `io_uring` or `epoll`. All cores of a server use the same one.
pub fn get_io_backend() -> &'static str {
    if USES_IO_URING.get() { "io_uring" } else { "epoll" }
}

pub struct Executor {
    /// `None` on the epoll backend.
    io_uring: Option<IoUringDriver>,
    reactor: Rc<Reactor>,
    scheduler: Rc<Scheduler>,
}

impl Executor {
    /// Creates the calling thread's executor, and pins the thread to `cpu`. Blocks until every core that shares
    /// `selector` has made this call.
    pub fn new(cpu: Option<usize>, selector: &BackendSelector) -> Result<Executor, RuntimeError> {
        let io_uring = selector.select_driver(IoUringDriver::new)?;
        USES_IO_URING.set(io_uring.is_some());
        let reactor = cpu.map_or(Ok(()), pin_thread).and_then(|()| Reactor::install());
        let reactor = reactor.map_err(|error| RuntimeError::Other(error.to_string()))?;
        Ok(Executor { io_uring, scheduler: Scheduler::install(reactor.notifier.clone()), reactor })
    }

    /// Calls `run_iteration` once in each event loop iteration until it returns `None`, and then cancels all tasks.
    /// `run_iteration` receives a waker that requests another iteration. An idle core spins for at most `spin_limit`.
    pub fn run(&self, spin_limit: Duration, run_iteration: impl FnMut(&Waker) -> Option<IterationResult>) {
        let event_loop = EventLoop::new(&self.reactor, &self.scheduler, spin_limit);
        match &self.io_uring {
            Some(driver) => driver.run(event_loop, &self.reactor, run_iteration),
            None => block_on(event_loop.run(run_iteration, async || self.reactor.wait_for_events())),
        }
    }
}

/// glommio's own placement ignores cpusets, and panics without sysfs.
fn pin_thread(cpu: usize) -> io::Result<()> {
    let mut cpu_set = CpuSet::new();
    cpu_set.set(cpu);
    Ok(sched_setaffinity(None, &cpu_set)?)
}

#[cfg(test)]
mod tests;

//! The server's threads. The death of any ends the process: a server that lacks one would hang, not fail.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::{Builder, JoinHandle, Scope, ScopedJoinHandle};

use crate::runtime::BlockingWorker;

/// `EX_SOFTWARE`, from sysexits.h.
const EXIT_ON_PANIC: i32 = 70;

pub fn or_exit<T>(work: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
        tracing::error!(thread = std::thread::current().name(), "a thread has panicked, so the server is ending");
        std::process::exit(EXIT_ON_PANIC)
    })
}

pub fn spawn<T: Send + 'static>(name: &str, work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    or_exit(|| Builder::new().name(name.into()).spawn(|| or_exit(work)).expect("cannot start a thread"))
}

pub fn spawn_in<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    name: &str,
    work: impl FnOnce() -> T + Send + 'scope,
) -> ScopedJoinHandle<'scope, T> {
    or_exit(|| Builder::new().name(name.into()).spawn_scoped(scope, || or_exit(work)).expect("cannot start a thread"))
}

/// The thread ends when the last clone of the worker has been dropped.
pub fn spawn_worker(name: &str) -> (BlockingWorker, JoinHandle<()>) {
    let (worker, tasks) = BlockingWorker::new();
    let run_tasks = move || {
        for task in tasks {
            task();
            // A shard that shares this CPU would otherwise wait for the kernel's next tick.
            std::thread::yield_now();
        }
    };
    (worker, spawn(name, run_tasks))
}

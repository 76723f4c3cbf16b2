//! A core's FIFO run queue.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use super::notifier::Notifier;

pub type Runnable = async_task::Runnable<Arc<RemoteQueue>>;

thread_local! {
    static CURRENT: RefCell<Option<Rc<Scheduler>>> = const { RefCell::new(None) };
}

pub struct Scheduler {
    run_queue: RefCell<VecDeque<Runnable>>,
    remote_queue: Arc<RemoteQueue>,
}

/// Tasks that other threads have woken, for example after an fsync.
pub struct RemoteQueue {
    runnables: Mutex<Vec<Runnable>>,
    /// Lets a spinning core check `runnables` without locking it.
    has_runnables: AtomicBool,
    notifier: Arc<Notifier>,
}

impl Scheduler {
    /// Creates the scheduler for the calling thread's tasks.
    pub fn install(notifier: Arc<Notifier>) -> Rc<Scheduler> {
        let remote_queue = RemoteQueue { runnables: Mutex::default(), has_runnables: AtomicBool::new(false), notifier };
        let scheduler = Rc::new(Scheduler { run_queue: RefCell::default(), remote_queue: Arc::new(remote_queue) });
        CURRENT.set(Some(scheduler.clone()));
        scheduler
    }

    /// Polls each ready task once, and returns whether there were any. Tasks woken meanwhile wait for the next call.
    pub fn run_ready_tasks(&self) -> bool {
        let RemoteQueue { runnables, has_runnables, .. } = &*self.remote_queue;
        if has_runnables.load(Ordering::Relaxed) {
            let mut runnables = runnables.lock().unwrap_or_else(PoisonError::into_inner);
            has_runnables.store(false, Ordering::Relaxed);
            self.run_queue.borrow_mut().extend(runnables.drain(..));
        }
        let task_count = self.run_queue.borrow().len();
        for runnable in std::iter::from_fn(|| self.run_queue.borrow_mut().pop_front()).take(task_count) {
            runnable.run();
        }
        task_count > 0
    }

    pub fn has_ready_tasks(&self) -> bool {
        !self.run_queue.borrow().is_empty() || self.remote_queue.has_runnables.load(Ordering::Relaxed)
    }
}

/// Creates a detached task on the calling core. It starts when the caller runs the result.
pub fn create_task(future: impl Future<Output = ()> + 'static) -> Runnable {
    let remote_queue = CURRENT.with_borrow(|current| Some(current.as_ref()?.remote_queue.clone()));
    let builder = async_task::Builder::new().metadata(remote_queue.expect("tasks are spawned on a core's thread"));
    let (runnable, task) = builder.spawn_local(|_| future, schedule_task);
    task.detach();
    runnable
}

/// Called on the thread that wakes the task.
fn schedule_task(runnable: Runnable) {
    // Fails while a thread is exiting, when the destructor of another thread-local may still wake a task.
    let current = CURRENT.try_with(|current| current.borrow().clone()).ok().flatten();
    if let Some(owner) = current.filter(|scheduler| Arc::ptr_eq(&scheduler.remote_queue, runnable.metadata())) {
        return owner.run_queue.borrow_mut().push_back(runnable);
    }
    let remote_queue = runnable.metadata().clone();
    let mut runnables = remote_queue.runnables.lock().unwrap_or_else(PoisonError::into_inner);
    runnables.push(runnable);
    remote_queue.has_runnables.store(true, Ordering::Relaxed);
    drop(runnables);
    remote_queue.notifier.notify();
}

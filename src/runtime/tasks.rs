//! A group of tasks on one core, which are cancelled together.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};

use futures_lite::future::{BoxedLocal, yield_now};
use slab::Slab;

use super::scheduler::create_task;

#[derive(Clone, Default)]
pub struct Tasks(Rc<TaskGroup>);

/// Cancellation completes each task, so no waker can later drop a task's future on another thread.
#[derive(Default)]
struct TaskGroup {
    wakers: RefCell<Slab<Waker>>,
    is_cancelled: Cell<bool>,
}

impl Tasks {
    /// Starts a task, and polls `future` once before returning.
    pub fn spawn(&self, mut future: BoxedLocal<()>) {
        let (group, key) = (self.0.clone(), self.0.wakers.borrow().vacant_key());
        let runnable = create_task(async move {
            poll_fn(|context| if group.is_cancelled.get() { Poll::Ready(()) } else { future.as_mut().poll(context) })
                .await;
            group.wakers.borrow_mut().remove(key);
        });
        self.0.wakers.borrow_mut().insert(runnable.waker());
        runnable.run();
    }

    /// Drops every task at its current await point. A task that is spawned later is dropped without being polled.
    pub async fn stop(&self) {
        self.0.is_cancelled.set(true);
        self.0.wakers.borrow().iter().for_each(|(_, waker)| waker.wake_by_ref());
        while !self.0.wakers.borrow().is_empty() {
            yield_now().await;
        }
    }
}

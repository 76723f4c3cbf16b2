//! A core's event loop. Each iteration dispatches I/O events, polls the runnable tasks, and calls `run_iteration`.
//!
//! An idle core spins or blocks, as `SpinPolicy` decides. It yields the CPU in each spin iteration, which glommio's
//! `spin_before_park` does not: the client that it waits for is often runnable on the same CPU.

use std::pin::pin;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use futures_lite::future::BoxedLocal;

use super::Tasks;
use super::reactor::Reactor;
use super::scheduler::Scheduler;
use super::spin_policy::SpinPolicy;
use super::yield_policy::YieldPolicy;

/// The result of a shard's part of one event loop iteration.
pub struct IterationResult {
    /// Whether the shard received messages from other shards.
    pub has_received_messages: bool,
    pub new_tasks: Vec<BoxedLocal<()>>,
    /// The latest time for the next iteration.
    pub deadline: Option<Instant>,
}

pub struct EventLoop<'a> {
    reactor: &'a Reactor,
    scheduler: &'a Scheduler,
    tasks: Tasks,
    spin_policy: SpinPolicy,
    yield_policy: YieldPolicy,
}

impl<'a> EventLoop<'a> {
    pub fn new(reactor: &'a Reactor, scheduler: &'a Scheduler, spin_limit: Duration) -> EventLoop<'a> {
        let (spin_policy, yield_policy) = (SpinPolicy::new(spin_limit), YieldPolicy::new());
        EventLoop { reactor, scheduler, tasks: Tasks::default(), spin_policy, yield_policy }
    }

    /// Iterates until `run_iteration` returns `None`, and then cancels all tasks. `wait_for_events` must block until the
    /// reactor has events, and dispatch them.
    pub async fn run(
        mut self,
        run_iteration: impl FnMut(&Waker) -> Option<IterationResult>,
        wait_for_events: impl AsyncFnMut(),
    ) {
        self.iterate(run_iteration, wait_for_events).await;
        let mut stop = pin!(self.tasks.stop());
        while stop.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
            self.scheduler.run_ready_tasks();
        }
    }

    async fn iterate(
        &mut self,
        mut run_iteration: impl FnMut(&Waker) -> Option<IterationResult>,
        mut wait_for_events: impl AsyncFnMut(),
    ) -> Option<!> {
        let notifier = &self.reactor.notifier;
        let waker = Waker::from(notifier.clone());
        loop {
            self.reactor.resume_deferred_writes();
            let has_run_tasks = self.scheduler.run_ready_tasks();
            // Another iteration follows this one, so other cores need not wake this core.
            let has_worked = self.finish_iteration(run_iteration(Waker::noop())?) | has_run_tasks;
            let now = Instant::now();
            if has_worked {
                self.spin_policy.record_work();
                self.yield_policy.yield_if_due(now);
            } else if self.spin_policy.should_spin(now) && !self.yield_policy.is_contended(now) {
                self.yield_policy.yield_cpu(now);
            } else {
                // Work that arrives before this call is found below, and work that arrives after it ends the wait.
                notifier.arm();
                let iteration = run_iteration(&waker)?;
                let deadline = iteration.deadline;
                if !self.finish_iteration(iteration) && self.reactor.timer.set_deadline(deadline) {
                    wait_for_events().await;
                    notifier.disarm();
                    self.spin_policy.record_wake_up(Instant::now());
                    self.yield_policy.record_wake_up();
                    continue;
                }
                notifier.disarm();
            }
            self.reactor.poll_events();
        }
    }

    /// Spawns the new tasks of `iteration`, and returns whether the core needs another iteration.
    fn finish_iteration(&self, iteration: IterationResult) -> bool {
        let has_new_tasks = !iteration.new_tasks.is_empty();
        iteration.new_tasks.into_iter().for_each(|task| self.tasks.spawn(task));
        iteration.has_received_messages
            || has_new_tasks
            || self.scheduler.has_ready_tasks()
            || self.reactor.has_deferred_writes()
    }
}

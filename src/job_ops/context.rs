//! What every job operation needs: its shard, the settings, the clocks, and admission.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use futures_lite::FutureExt;
use futures_lite::future::BoxedLocal;

use crate::config::{JobsConfig, SyncMode};
use crate::job::{JobError, Name, Now};
use crate::layout::CoreId;
use crate::memory::MemoryReservation;
use crate::protocol::Refusal;
use crate::rpc::{ReplyHandle, ResponseFuture};
use crate::service::Signal;
use crate::service::job::{JobMessage, JobSettings};
use crate::shard::Core;

#[derive(Clone)]
pub struct JobContext {
    pub core: Core,
    settings: Rc<JobSettings>,
}

impl JobContext {
    pub fn new(core: Core) -> Self {
        Self { settings: core.with_jobs(|service, _| service.settings.clone()), core }
    }

    pub fn get_config(&self) -> &JobsConfig {
        &self.settings.config
    }

    /// The time without brief steps of the wall clock.
    pub(super) fn get_now(&self) -> Now {
        self.settings.get_now(&*self.core.get_shared().clock)
    }

    pub(super) fn get_owner(&self, name: &str) -> CoreId {
        self.core.get_layout().owner_of(name.as_bytes())
    }

    /// The shards that own `queues`, or with `None` all shards, in order.
    pub(super) fn list_owners(&self, queues: Option<&[Name]>) -> Vec<CoreId> {
        let Some(queues) = queues else { return self.core.get_layout().cores().collect() };
        let mut owners: Vec<_> = queues.iter().map(|queue| self.get_owner(queue)).collect();
        owners.sort_unstable();
        owners.dedup();
        owners
    }

    /// Makes the requests that this task has sent since it last waited one atomic step on their shards.
    pub fn require_total_order(&self) {
        self.core.with_context(|context| context.outbox.require_total_order());
    }

    /// Calls `shard` as part of one atomic step, so that reads of several shards see other such steps whole.
    pub(super) fn call_in_order<T>(
        &self,
        shard: CoreId,
        create_request: impl FnOnce(ReplyHandle<T>) -> JobMessage,
    ) -> ResponseFuture<T> {
        let response = self.core.call_shard(shard, create_request);
        self.require_total_order();
        response
    }

    /// Whether a report is answered only after an fsync.
    pub fn syncs_reports(&self) -> bool {
        self.core.with_context(|context| context.log.is_enabled() && context.config.storage.sync == SyncMode::Always)
    }

    /// Whether an enqueue is answered only after an fsync.
    pub fn syncs_enqueues(&self) -> bool {
        self.syncs_reports() || self.get_config().sync_enqueues && self.core.with_context(|it| it.log.is_enabled())
    }

    /// Accounts for a write until it reaches its owner, unless memory or the disk is full.
    pub(super) fn reserve_memory(&self, bytes: usize) -> Result<MemoryReservation, JobError> {
        self.core.with_context(|context| context.check_capacity(bytes)).map_err(|it| self.record_refusal(it))?;
        Ok(MemoryReservation::new(self.core.get_memory(), bytes))
    }

    pub(super) fn record_refusal(&self, refusal: Refusal) -> JobError {
        self.core.with_stats(|stats| stats.count_refusal(&refusal));
        JobError::Unavailable(refusal.to_string())
    }

    pub fn check_running(&self) -> Result<(), JobError> {
        match self.core.with_jobs(|service, _| service.is_stopping()) {
            true => Err(JobError::Unavailable("the server is stopping".into())),
            false => Ok(()),
        }
    }

    /// Returns a future that polls `work`, and moves it to a task of its own if it is dropped first.
    pub(super) fn run_to_completion<T: 'static>(&self, work: impl Future<Output = T> + 'static) -> Uncancellable<T> {
        Uncancellable { core: self.core.clone(), work: Some(work.boxed_local()) }
    }

    pub(super) async fn wait_for_signal(&self, signal: &Signal, deadline: Option<Instant>) {
        match deadline {
            Some(deadline) => signal.wait_until_raised().or(self.core.sleep_until(deadline)).await,
            None => signal.wait_until_raised().await,
        }
    }
}

pub struct Uncancellable<T: 'static> {
    core: Core,
    /// `None` once it has completed.
    work: Option<BoxedLocal<T>>,
}

impl<T> Future for Uncancellable<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        let output = ready!(self.work.as_mut().expect("a completed future is not polled").poll(context));
        self.work = None;
        Poll::Ready(output)
    }
}

impl<T> Drop for Uncancellable<T> {
    fn drop(&mut self) {
        if let Some(work) = self.work.take() {
            self.core.spawn_task(async { drop(work.await) });
        }
    }
}

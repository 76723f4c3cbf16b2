//! The handle that a shard's tasks share, and the event loop iteration that advances their work.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use futures_lite::FutureExt;
use futures_lite::future::BoxedLocal;
use futures_util::future::join_all;

use super::timers::{Sleep, Timers};
use super::{BackupReply, RecoveredState, Shard};
use crate::commit::{Durability, StorageError};
use crate::config::Config;
use crate::layout::{CoreId, Layout};
use crate::memory::MemoryBudget;
use crate::metrics::{ShardReport, Stats, TopKScan, TopKSubject};
use crate::mutation::Mutation;
use crate::protocol::Dialect;
use crate::rpc::{Mailbox, PendingCalls, ReplyHandle, ResponseFuture};
use crate::runtime::IterationResult;
use crate::service::job::JobService;
use crate::service::queue::{BatchPool, QueueService};
use crate::service::session::{Session, SessionId};
use crate::service::topic::{TopicMessage, TopicService};
use crate::service::{AdminRequest, ShardContext, ShardMessage, Shared};

/// The most rounds of receiving, committing and sending in one iteration. A call to the same shard takes three.
const ROUNDS_PER_ITERATION_MAX: usize = 4;

#[derive(Clone)]
pub struct Core(Rc<CoreInner>);

struct CoreInner {
    id: CoreId,
    shared: Arc<Shared>,
    memory: Rc<MemoryBudget>,
    calls: PendingCalls,
    shard: RefCell<Shard>,
    timers: Rc<RefCell<Timers>>,
    /// Started after the iteration, since starting a task polls it at once, perhaps while the shard is borrowed.
    unstarted_tasks: RefCell<Vec<BoxedLocal<()>>>,
}

/// The parts of a shard that routing a request batch uses.
pub struct RequestPath<'a> {
    pub context: &'a mut ShardContext,
    pub queues: &'a mut QueueService,
    pub topics: &'a mut TopicService,
    pub pool: &'a mut BatchPool,
}

impl Core {
    pub fn new(
        id: CoreId,
        config: Arc<Config>,
        shared: Arc<Shared>,
        recovered: RecoveredState,
        backup_requests: flume::Sender<BackupReply>,
    ) -> Self {
        let (mut context, calls) =
            (ShardContext::new(id, config, shared.clone(), recovered.wal), PendingCalls::new(id));
        let mut shard = Shard {
            queues: QueueService::new(&mut context, recovered.queues, recovered.bindings),
            topics: TopicService::default(),
            jobs: JobService::new(&mut context, recovered.jobs),
            sessions: Default::default(),
            batch_pool: BatchPool::default(),
            calls: calls.clone(),
            backup_requests,
            context,
        };
        shard.commit_changes();
        let (memory, timers, unstarted_tasks) = (shard.context.memory.clone(), Rc::default(), RefCell::default());
        Self(Rc::new(CoreInner { id, shared, memory, calls, shard: shard.into(), timers, unstarted_tasks }))
    }

    /// Handles the messages that have arrived, commits, and sends the messages that are due. It never waits. `waker` is
    /// woken when there is work for another iteration.
    pub fn run_iteration(&self, mailbox: &mut Mailbox<'_, ShardMessage>, waker: &Waker) -> IterationResult {
        self.0.shared.interconnect.register_waker(self.get_id(), waker);
        let shard = &mut *self.0.shard.borrow_mut();
        let mut has_received_messages = false;
        let has_own_messages = (0..ROUNDS_PER_ITERATION_MAX).all(|_| {
            has_received_messages |= mailbox.receive_messages(|message| shard.handle_message(message));
            shard.commit_changes();
            mailbox.send_messages(&mut shard.context.outbox)
        });
        if has_own_messages {
            self.request_iteration();
        }
        let deadline = self.0.timers.borrow_mut().wake_expired(|| self.get_now());
        IterationResult { has_received_messages, new_tasks: self.0.unstarted_tasks.take(), deadline }
    }

    pub fn request_iteration(&self) {
        self.0.shared.interconnect.notify_shard(self.get_id());
    }

    #[inline]
    pub fn get_id(&self) -> CoreId {
        self.0.id
    }

    #[inline]
    pub fn get_layout(&self) -> Layout {
        self.0.shared.layout
    }

    pub fn get_shared(&self) -> &Arc<Shared> {
        &self.0.shared
    }

    #[inline]
    pub fn get_memory(&self) -> &Rc<MemoryBudget> {
        &self.0.memory
    }

    pub fn get_config(&self) -> Arc<Config> {
        self.0.shard.borrow().context.config.clone()
    }

    #[inline]
    pub fn get_now(&self) -> Instant {
        self.0.shared.clock.now()
    }

    /// Runs `change`, and requests an iteration if that left anything to write or to send.
    #[inline]
    fn with_shard<R>(&self, change: impl FnOnce(&mut Shard) -> R) -> R {
        let mut shard = self.0.shard.borrow_mut();
        let result = change(&mut shard);
        if shard.needs_iteration() {
            self.request_iteration();
        }
        result
    }

    #[inline]
    pub fn with_context<R>(&self, change: impl FnOnce(&mut ShardContext) -> R) -> R {
        self.with_shard(|shard| change(&mut shard.context))
    }

    #[inline]
    pub fn with_stats<R>(&self, change: impl FnOnce(&mut Stats) -> R) -> R {
        change(&mut self.0.shard.borrow_mut().context.stats)
    }

    #[inline]
    pub fn with_request_path<R>(&self, change: impl FnOnce(RequestPath<'_>) -> R) -> R {
        self.with_shard(|Shard { context, queues, topics, batch_pool: pool, .. }| {
            change(RequestPath { context, queues, topics, pool })
        })
    }

    pub fn with_topics<R>(&self, change: impl FnOnce(&mut TopicService, &mut ShardContext) -> R) -> R {
        self.with_shard(|shard| change(&mut shard.topics, &mut shard.context))
    }

    #[inline]
    pub fn with_jobs<R>(&self, change: impl FnOnce(&mut JobService, &mut ShardContext) -> R) -> R {
        self.with_shard(|shard| change(&mut shard.jobs, &mut shard.context))
    }

    pub fn open_session(&self, dialect: Dialect) -> Rc<Session> {
        self.with_shard(|shard| shard.sessions.open_session(&shard.context, dialect))
    }

    pub fn find_session(&self, id: SessionId) -> Option<Rc<Session>> {
        self.0.shard.borrow().sessions.get_session(id).cloned()
    }

    pub fn close_session(&self, session: &Session) {
        self.with_shard(|shard| shard.sessions.close_session(&mut shard.context, session));
    }

    /// Has every connection finish what it has read, and close. If `is_abrupt`, unwritten replies are discarded.
    pub fn stop_sessions(&self, is_abrupt: bool) {
        self.with_shard(|shard| shard.sessions.stop_sessions(is_abrupt));
    }

    pub fn apply_config(&self, config: Arc<Config>) {
        self.with_shard(|shard| {
            shard.context.memory.set_limit(config.limits.max_memory);
            shard.context.config = config;
            shard.queues.advertise_all_rooms(&mut shard.context);
        });
    }

    /// Frees the buffers that are kept only for reuse.
    pub fn shrink_buffers(&self) {
        self.with_shard(|shard| {
            shard.batch_pool = BatchPool::default();
            shard.topics.shrink_buffers();
            shard.context.log.shrink_buffers();
        });
    }

    /// Commits, syncs and closes the log. It blocks, so it is for a shard that has stopped.
    pub fn close_log(&self) -> io::Result<()> {
        self.with_shard(|shard| {
            shard.commit_changes();
            shard.context.log.close_log()
        })
    }

    /// Sends `message`, even to this shard. Messages from one shard to another arrive in the order sent.
    pub fn send_oneway(&self, destination: CoreId, message: impl Into<ShardMessage>) {
        self.with_context(|context| context.send_message(destination, message));
    }

    /// For a request that has a second response.
    pub fn open_call<T>(&self) -> (ReplyHandle<T>, ResponseFuture<T>) {
        self.0.calls.open_call()
    }

    /// Waits until this shard's changes so far have the given `durability`.
    pub async fn await_commit(&self, durability: Durability) -> Result<(), StorageError> {
        if !self.0.shard.borrow().context.log.is_enabled() {
            return Ok(());
        }
        let (reply, response) = self.open_call();
        self.with_context(|context| context.send_response_after_commit(reply, Ok(()), durability));
        response.await
    }

    /// Sends the request that `create_request` returns, without waiting for the future to be polled.
    pub fn call_shard<T, M: Into<ShardMessage>>(
        &self,
        destination: CoreId,
        create_request: impl FnOnce(ReplyHandle<T>) -> M,
    ) -> ResponseFuture<T> {
        let (reply, response) = self.0.calls.open_call();
        self.send_oneway(destination, create_request(reply));
        response
    }

    /// Calls every shard, and returns the responses in shard order.
    pub async fn call_all_shards<T: 'static, M: Into<ShardMessage>>(
        &self,
        mut create_request: impl FnMut(ReplyHandle<T>) -> M,
    ) -> Vec<T> {
        join_all(self.get_layout().cores().map(|shard| self.call_shard(shard, &mut create_request))).await
    }

    /// Waits until `coordinator` has handled this shard's earlier messages, every shard has handled what `coordinator`
    /// sent it by then, and this shard has handled what those sent it by then.
    pub async fn await_barrier(&self, coordinator: CoreId) {
        let call = |destination| self.call_shard(coordinator, |reply| AdminRequest::Barrier { destination, reply });
        join_all(self.get_layout().cores().map(call)).await;
    }

    /// Waits until this shard has handled the ordered steps that other shards may have made visible already. Only then
    /// may a command that has just been read execute without passing through the mailbox.
    pub async fn await_ordered_messages(&self) {
        if self.0.shared.interconnect.count_ordered_packets(self.get_id()) > 0
            && !Mutation::IgnoreOrderedMessages.is_active()
        {
            self.yield_now().await;
        }
    }

    /// Borrows from their owners the subscribers of those `topics` that this shard cannot publish to yet.
    pub async fn borrow_subscribers(&self, topics: impl Iterator<Item = &[u8]>) {
        let borrows = self.with_topics(|service, context| service.start_borrowing(context, topics));
        let call_owner =
            |(owner, borrow)| self.call_shard(owner, |reply| TopicMessage::BorrowSubscribers(borrow, reply));
        join_all(borrows.into_iter().map(call_owner)).await;
    }

    /// Returns the metrics of every shard, in order.
    pub async fn collect_reports(&self) -> Vec<ShardReport> {
        self.call_all_shards(AdminRequest::GetReport).await
    }

    /// Finds the `limit` largest of those whose names contain `search`.
    pub async fn scan_top_k(&self, subject: TopKSubject, search: &str, limit: usize) -> Box<TopKScan> {
        let mut scan = Box::new(TopKScan::new(subject, search, limit));
        for shard in self.get_layout().cores() {
            scan.start_shard();
            while !scan.has_finished_shard() {
                scan = self.call_shard(shard, |reply| AdminRequest::ScanTopK(scan, reply)).await;
                // A call to this shard is answered within the iteration, so without this nothing else would run.
                self.yield_now().await;
            }
        }
        scan
    }

    /// Starts `task` after this iteration. It may be called while the shard is borrowed.
    pub fn spawn_task(&self, task: impl Future<Output = ()> + 'static) {
        self.0.unstarted_tasks.borrow_mut().push(task.boxed_local());
        self.request_iteration();
    }

    /// For a shard that has stopped. The tasks hold handles to it, and would otherwise leak its state.
    pub fn drop_unstarted_tasks(&self) {
        while !self.0.unstarted_tasks.take().is_empty() {}
    }

    pub fn sleep_until(&self, deadline: Instant) -> Sleep {
        let (sleep, is_earliest) = Sleep::new(&self.0.timers, deadline);
        if is_earliest {
            self.request_iteration();
        }
        sleep
    }

    pub fn sleep(&self, duration: Duration) -> Sleep {
        // A century is effectively infinite, and cannot overflow.
        self.sleep_until(self.get_now() + duration.min(Duration::from_hours(100 * 365 * 24)))
    }

    /// Waits for the end of the next iteration, so that sockets and messages are served between slices of long work.
    pub async fn yield_now(&self) {
        self.sleep_until(self.0.shared.started).await;
    }
}

//! The queue service: one shard's queues, the sessions that wait on them, and its replica of all bindings.

mod batch;
mod bindings;
mod execute;

use std::sync::atomic::Ordering;

pub use batch::{BatchPool, BatchResults, SendMode, ShardBatch};
pub use bindings::{BindingTable, BindingUpdate, BoundQueue};
pub use execute::{ATOMIC_REPLY_BYTES_MAX, Execution};

use super::session::{PolledMessage, SessionEvent, SessionId, SessionMessage, SessionTable};
use super::{ListPage, PendingOutput, ShardContext, try_increment};
use crate::commit::Durability;
use crate::log::{Change, Frame, QueueSnapshot, Record};
use crate::metrics::Counter;
use crate::name::{Name, Row};
use crate::pattern::Pattern;
use crate::protocol::Refusal;
use crate::queue::{Front, Queues, Waiters};
use crate::rpc::ReplyHandle;

/// One `pub` can feed thousands of queues, and a frame's length has 32 bits. So a frame ends once it has passed this.
const FRAME_BYTES_MAX: usize = 32 << 20;

pub enum QueueMessage {
    /// Answered with [`SessionEvent::BatchExecuted`].
    ExecuteBatch(Box<ShardBatch>),
    /// Completes the session's blocked `poll` with no message, unless it has been given one.
    CancelPoll(SessionId),
    /// Returns a message whose waiter has left to the head of its queue.
    RequeueMessage(Name, PolledMessage, ReplyHandle<()>),
    /// Answered with whether the queue existed.
    DeleteQueue(Name, ReplyHandle<Result<bool, Refusal>>),
    SetBinding {
        queue: Name,
        glob: Pattern,
        is_bound: bool,
        reply: ReplyHandle<Result<(), Refusal>>,
    },
    /// From a queue's owner to every other shard.
    UpdateBindings(BindingUpdate),
    ListQueues(Row, ReplyHandle<ListPage>),
    ListBindings(Row, ReplyHandle<ListPage>),
}

pub struct QueueService {
    queues: Queues,
    waiters: Waiters<SessionId>,
    bindings: BindingTable,
    snapshot: QueueSnapshot,
    /// The live bytes of the queues when their changes were last logged.
    logged_live_bytes: usize,
}

impl QueueService {
    /// `queues` are those that this shard owns, and `bindings` those of the whole server.
    pub fn new(context: &mut ShardContext, queues: Queues, bindings: Vec<BindingUpdate>) -> Self {
        let own_binding_count = queues.table().iter().map(|(_, queue)| queue.bindings().len()).sum();
        context.shared.pattern_count.fetch_add(own_binding_count, Ordering::Relaxed);
        context.shared.queue_count.fetch_add(queues.table().len(), Ordering::Relaxed);
        context.memory.update_usage(0, queues.totals().heap_bytes);
        let mut table = BindingTable::default();
        bindings.into_iter().for_each(|update| table.apply_update(context, update));
        let logged_live_bytes = queues.totals().live_bytes;
        Self { queues, waiters: Waiters::default(), bindings: table, snapshot: Default::default(), logged_live_bytes }
    }

    #[inline]
    pub fn get_queues(&self) -> &Queues {
        &self.queues
    }

    #[inline]
    pub fn get_bindings(&self) -> &BindingTable {
        &self.bindings
    }

    pub fn count_waiters(&self) -> usize {
        self.waiters.len()
    }

    pub fn handle_message(&mut self, context: &mut ShardContext, sessions: &SessionTable, message: QueueMessage) {
        match message {
            QueueMessage::ExecuteBatch(mut batch) => {
                self.execute_batch(context, &mut batch);
                let session = batch.results.session;
                sessions.route_message(context, SessionMessage(session, SessionEvent::BatchExecuted(batch)));
            }
            QueueMessage::CancelPoll(session) => {
                if self.waiters.remove_waiter(session) {
                    sessions.route_message(context, SessionMessage(session, SessionEvent::PollCompleted(Ok(None))));
                }
            }
            QueueMessage::RequeueMessage(queue, message, reply) => {
                self.requeue_message(context, &queue, message);
                context.send_response(reply, ());
            }
            QueueMessage::DeleteQueue(queue, reply) => {
                let result = self.delete_queue(context, queue.as_bytes()).map(|dropped_count| dropped_count.is_some());
                context.send_response_after_commit(reply, result, Durability::Configured);
            }
            QueueMessage::SetBinding { queue, glob, is_bound, reply } => {
                let result = self.set_binding(context, queue, glob, is_bound);
                context.send_response_after_commit(reply, result, Durability::Configured);
            }
            QueueMessage::UpdateBindings(update) => self.bindings.apply_update(context, update),
            QueueMessage::ListQueues(first_row, reply) => {
                let mut items = Vec::new();
                let next_row = self.queues.table().walk(first_row, |name, _| items.push(name.to_string()));
                context.send_response(reply, ListPage { items, next_row });
            }
            QueueMessage::ListBindings(first_row, reply) => {
                let mut items = Vec::new();
                let next_row = self.queues.table().walk(first_row, |name, queue| {
                    items.extend(queue.bindings().iter().map(|glob| format!("{name} {}", glob.source())));
                });
                context.send_response(reply, ListPage { items, next_row });
            }
        }
    }

    /// Whether [`QueueService::log_changes`] has work to do that cannot wait for the next event loop iteration.
    #[inline]
    pub fn has_urgent_changes(&self, context: &ShardContext) -> bool {
        self.queues.has_changes() && (context.log.is_enabled() || !self.bindings.is_empty())
    }

    /// Appends one record for each changed queue, and tells all shards where the room in a bound queue has changed.
    pub fn log_changes(&mut self, context: &mut ShardContext) {
        let heap_bytes = self.queues.totals().heap_bytes;
        self.queues.take_changes(|name, queue, span| {
            context.log.append_records(|frame| frame.put_span(name, &span));
            if context.log.get_frame_bytes() > FRAME_BYTES_MAX {
                context.log.write_frame();
            }
            if !queue.bindings().is_empty() {
                self.bindings.advertise_room(context, name, queue.len());
            }
        });
        context.memory.update_usage(heap_bytes, self.queues.totals().heap_bytes);
        self.logged_live_bytes = self.queues.totals().live_bytes;
    }

    /// Writes a frame before the end of the event loop iteration, if enough has changed.
    #[inline]
    pub fn write_frame_if_large(&mut self, context: &mut ShardContext) {
        if context.log.is_frame_large(self.queues.totals().live_bytes.saturating_sub(self.logged_live_bytes)) {
            self.log_changes(context);
            context.log.write_frame();
            context.reserve_log_space();
        }
    }

    /// To be called when `queues.max_capacity` may have changed.
    pub fn advertise_all_rooms(&mut self, context: &mut ShardContext) {
        for (name, queue) in self.queues.table().iter().filter(|(_, queue)| !queue.bindings().is_empty()) {
            self.bindings.advertise_room(context, name, queue.len());
        }
    }

    /// To be called when the log accepts removals again, since messages may have arrived or returned meanwhile.
    pub fn serve_all_waiters(&mut self, context: &mut ShardContext) {
        for queue in self.waiters.list_queues() {
            self.queues.table().find(queue.as_bytes()).into_iter().for_each(|row| self.serve_waiters(context, row));
        }
    }

    pub fn start_snapshot(&mut self) {
        self.snapshot = QueueSnapshot::default();
    }

    /// Adds the next slice of the snapshot to `frame`, and returns whether that was the last.
    pub fn write_snapshot_slice(&mut self, frame: &mut Frame) -> bool {
        self.snapshot.write_slice(&self.queues, frame)
    }

    /// Applies `change`, and accounts for the memory that it takes or frees.
    #[inline(always)]
    fn change_queues<R>(&mut self, context: &ShardContext, change: impl FnOnce(&mut Queues) -> R) -> R {
        let heap_bytes = self.queues.totals().heap_bytes;
        let result = change(&mut self.queues);
        if self.queues.totals().heap_bytes != heap_bytes {
            std::hint::cold_path();
            context.memory.update_usage(heap_bytes, self.queues.totals().heap_bytes);
        }
        result
    }

    /// Passes the oldest message to `read` and removes it. Returns whether there was one.
    #[inline(always)]
    fn pop_message(&mut self, context: &mut ShardContext, row: Row, read: impl FnOnce(&Front<'_>)) -> bool {
        let has_popped = self.change_queues(
            context,
            #[inline(always)]
            |queues| queues.pop(row, read),
        );
        context.stats.add_count(Counter::MessagesReceived, has_popped.into());
        has_popped
    }

    /// Gives the queue's messages to the sessions that have waited longest.
    fn serve_waiters(&mut self, context: &mut ShardContext, row: Row) {
        while self.queues.table()[row].len() > 0
            && context.check_log_writable().is_ok()
            && let Some(session) = self.waiters.pop_waiter(self.queues.table().name(row))
        {
            let (sequence, mut body) = (self.queues.table()[row].head(), Vec::new());
            self.pop_message(context, row, |front| front.copy_to(&mut body));
            let message = PolledMessage { sequence, body: body.into() };
            context.log.defer_output(PendingOutput::Poll(session, message), Durability::Configured);
        }
    }

    fn requeue_message(&mut self, context: &mut ShardContext, queue: &Name, message: PolledMessage) {
        let PolledMessage { sequence, body } = message;
        // A sequence number from before the queue's creation belongs to a deleted queue of the same name.
        let row = self.queues.table().find(queue.as_bytes());
        let Some(row) = row.filter(|&row| self.queues.table()[row].born_at() <= sequence) else { return };
        self.log_change(context, row, Change::Returned { sequence, body: &body });
        self.change_queues(context, |queues| queues.put_back(row, sequence, body));
        self.serve_waiters(context, row);
    }

    /// Logs a change that is about to be made, after the queue's earlier ones.
    fn log_change(&mut self, context: &mut ShardContext, row: Row, change: Change<'_>) {
        context.log.append_records(|frame| {
            self.queues.take_change(row, |name, _, span| frame.put_span(name, &span));
            frame.put(Record::Queue { name: self.queues.table().name(row).as_bytes(), change });
        });
    }

    fn find_or_create_queue(&mut self, context: &mut ShardContext, name: &[u8]) -> Result<Row, Refusal> {
        self.queues.table().find(name).map_or_else(|| self.create_queue(context, name), Ok)
    }

    #[cold]
    fn create_queue(&mut self, context: &mut ShardContext, name: &[u8]) -> Result<Row, Refusal> {
        let name = Name::new(name)?;
        context.check_capacity(name.as_bytes().len())?;
        if !try_increment(&context.shared.queue_count, context.config.limits.max_queues) {
            return Err(Refusal::TooManyQueues);
        }
        Ok(self.change_queues(context, |queues| queues.create(name)))
    }

    /// Returns the number of messages dropped, or `None` if there was no such queue.
    fn delete_queue(&mut self, context: &mut ShardContext, name: &[u8]) -> Result<Option<u64>, Refusal> {
        Name::check(name)?;
        context.check_log_writable()?;
        let Some(row) = self.queues.table().find(name) else { return Ok(None) };
        let (name, queue) = self.change_queues(context, |queues| queues.delete(row));
        context.shared.queue_count.fetch_sub(1, Ordering::Relaxed);
        context.shared.pattern_count.fetch_sub(queue.bindings().len(), Ordering::Relaxed);
        context.log.append_records(|frame| frame.put(Record::Queue { name: name.as_bytes(), change: Change::Deleted }));
        for glob in queue.bindings() {
            self.bindings.replicate_update(context, BindingUpdate::Unbound(name.clone(), glob.clone()));
        }
        Ok(Some(queue.len()))
    }

    fn set_binding(
        &mut self,
        context: &mut ShardContext,
        queue: Name,
        glob: Pattern,
        is_bound: bool,
    ) -> Result<(), Refusal> {
        context.check_log_writable()?;
        let existing_row = self.queues.table().find(queue.as_bytes());
        if existing_row.is_some_and(|row| self.queues.table()[row].is_bound_to(&glob)) == is_bound {
            return Ok(());
        }
        let shared = context.shared.clone();
        let release_pattern = || _ = shared.pattern_count.fetch_sub(1, Ordering::Relaxed);
        let row = match existing_row {
            Some(row) if !is_bound => {
                release_pattern();
                row
            }
            _ => {
                context.check_capacity(glob.heap_bytes())?;
                self.bindings.check_search_cost(&glob)?;
                if !try_increment(&shared.pattern_count, context.config.limits.max_patterns) {
                    return Err(Refusal::TooManyPatterns);
                }
                self.find_or_create_queue(context, queue.as_bytes()).inspect_err(|_| release_pattern())?
            }
        };
        self.log_change(context, row, Change::Binding { glob: glob.source().as_bytes(), is_bound });
        self.queues.set_binding(row, &glob, is_bound);
        let update = match is_bound {
            true => BindingUpdate::create_bound(queue, glob, self.queues.table()[row].len(), &context.config),
            false => BindingUpdate::Unbound(queue, glob),
        };
        self.bindings.replicate_update(context, update);
        Ok(())
    }
}

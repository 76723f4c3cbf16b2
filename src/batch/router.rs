//! Routes one connection's commands so that they take effect in order.
//!
//! Commands on this shard's queues execute at once, until the first command that involves another shard. From there on
//! they are deferred into one batch for each owner, this shard included. Those batches and the deliveries of any `pub`
//! are sent as one step of the total order, so no client can observe a part of them without the rest.

use std::hint::cold_path;

use super::{MergeStep, RequestBatch};
use crate::layout::CoreId;
use crate::metrics::Counter;
use crate::name::{Name, Row};
use crate::protocol::{Command, Dialect, Operation, Refusal, Reply};
use crate::queue::LENGTH_BYTES;
use crate::scan::are_equal;
use crate::service::ShardContext;
use crate::service::queue::{BoundQueue, Execution, QueueMessage, SendMode, ShardBatch};
use crate::service::session::Session;
use crate::shard::RequestPath;

/// A batch takes no more commands once it has deferred this many bytes.
const DEFERRED_BYTES_MAX: usize = 1 << 20;
/// What one copy into a bound queue counts for, beside its body.
const COPY_OVERHEAD_BYTES: usize = 64;
/// A publisher waits for a recipient shard that has this many packets unhandled, which bounds the deliveries in flight.
const BACKLOG_PACKETS_MAX: usize = 8;

#[derive(Debug, PartialEq)]
pub enum Admission {
    Admitted,
    /// The command must go in the next batch.
    BatchFull,
    /// The command is a `pub` whose subscribers must first be borrowed from the topic's owner.
    NeedsSubscribers,
    /// The command is a `pub` for a bound queue that this shard's replica shows as full. The replica may be behind, so
    /// [`RequestBatch::refresh_bindings`] must first be called with the queue's owner.
    NeedsRefresh(CoreId),
}

/// It must end in [`BatchRouter::dispatch_batch`].
pub struct BatchRouter<'a> {
    batch: &'a mut RequestBatch,
    path: RequestPath<'a>,
    session: &'a Session,
    /// Holds the replies that are made during routing.
    inline: Box<ShardBatch>,
    /// The newest run of replies from one shard batch, which is not yet in the reply order.
    reply_run: (u16, u32),
    queue: QueueTarget<'a>,
    topic: Option<TopicTarget<'a>>,

    /// No command has been deferred or delivered yet, so one on a local queue may execute at once.
    is_eager: bool,
    /// The owner of the last command, if that was deferred. Only its batch may be suspended.
    last_owner: Option<CoreId>,
    /// The last command may be suspended, be refused or remove bindings, so later ones may only follow it in this shard's batch.
    required_owner: Option<CoreId>,
    deferred_bytes: usize,
    copy_bytes: usize,
    /// The messages of this batch that may go to a bound queue.
    added_message_count: u32,
    /// An earlier command may change the room in a bound queue.
    has_queue_commands: bool,
    /// The shard whose updates of the bindings were awaited just before this batch.
    refreshed_owner: Option<CoreId>,
    initial_ordered_count: u64,
    /// By whether they are for another shard.
    command_counts: [u64; 2],
}

/// The queue of the last queue command. Commands come in runs on one name, and only the first looks it up.
struct QueueTarget<'a> {
    name: &'a [u8],
    owner: CoreId,
    row: Option<Row>,
}

/// The topic of the last `pub`.
struct TopicTarget<'a> {
    name: &'a [u8],
    subscription_count: u32,
    bound_queues: Vec<BoundQueue>,
}

impl<'a> BatchRouter<'a> {
    /// [`Core::await_ordered_messages`](crate::shard::Core::await_ordered_messages) must have returned since the
    /// commands were read.
    pub fn new(batch: &'a mut RequestBatch, path: RequestPath<'a>, session: &'a Session) -> Self {
        let state = session.borrow_state();
        Self {
            inline: path.pool.take_batch(session.id, state.pending.get_current_id(), state.send_mode),
            reply_run: (0, 0),
            queue: QueueTarget { name: &[], owner: path.context.id, row: None },
            topic: None,
            is_eager: true,
            last_owner: None,
            required_owner: None,
            deferred_bytes: 0,
            copy_bytes: 0,
            added_message_count: 0,
            has_queue_commands: false,
            refreshed_owner: batch.refreshed_owner.take(),
            initial_ordered_count: path.context.outbox.get_ordered_request_count(),
            command_counts: [0; 2],
            batch,
            path,
            session,
        }
    }

    #[inline(always)]
    pub fn route_command(&mut self, command: &Command<'a>) -> Admission {
        if self.is_full() {
            cold_path();
            return Admission::BatchFull;
        }
        if command.operation == Operation::Publish {
            return self.route_publish(command);
        }
        if !are_equal(self.queue.name, command.name) {
            let owner = self.path.context.layout.owner_of(command.name);
            self.queue = QueueTarget { name: command.name, owner, row: None };
        }
        let (owner, is_remote) = (self.queue.owner, self.queue.owner != self.path.context.id);
        let may_unbind = command.operation == Operation::Delete && !self.path.queues.get_bindings().is_empty();
        if self.is_eager && !is_remote {
            self.execute_eagerly(command);
        } else if command.operation == Operation::Send && self.inline.results.send_mode == SendMode::Halted {
            return self.route_refusal(&Refusal::EarlierMessageRefused, true);
        } else if self.required_owner.is_none_or(|required_owner| required_owner == owner) {
            self.defer_command(owner, command);
        } else {
            cold_path();
            return Admission::BatchFull;
        }
        if may_unbind {
            // The owner replicates the removal of the bindings in a later step, which no other shard's command may precede.
            (self.required_owner, self.is_eager) = (Some(owner), false);
        }
        self.added_message_count += u32::from(command.operation == Operation::Send);
        self.has_queue_commands = true;
        self.command_counts[usize::from(is_remote)] += 1;
        Admission::Admitted
    }

    /// Adds a reply that depends on no state.
    pub fn route_reply(&mut self, reply: Reply<'_>, dialect: Dialect) -> Admission {
        if self.required_owner.is_some() || self.is_full() {
            return Admission::BatchFull;
        }
        self.add_inline_reply(reply, dialect);
        Admission::Admitted
    }

    /// `is_message` says whether the refused request was a `send` or a `pub`.
    #[cold]
    pub fn route_refusal(&mut self, refusal: &Refusal, is_message: bool) -> Admission {
        if self.required_owner.is_some() || self.is_full() {
            return Admission::BatchFull;
        }
        self.refuse_command(refusal, is_message)
    }

    #[inline(always)]
    fn is_full(&self) -> bool {
        self.inline.results.is_full() || self.deferred_bytes > DEFERRED_BYTES_MAX
    }

    #[inline(always)]
    fn execute_eagerly(&mut self, command: &Command<'_>) {
        let RequestPath { queues, context, .. } = &mut self.path;
        match queues.execute_command(context, command, &mut self.queue.row, &mut self.inline.results) {
            Execution::Completed => self.expect_reply(self.get_inline_index()),
            Execution::Blocked => {
                cold_path();
                self.defer_command(self.queue.owner, command);
                self.get_shard_batch(self.queue.owner).is_blocked = true;
            }
        }
    }

    #[inline(always)]
    fn defer_command(&mut self, owner: CoreId, command: &Command<'_>) {
        if self.last_owner != Some(owner) {
            self.end_suspendable_run();
            (self.last_owner, self.is_eager) = (Some(owner), false);
        }
        self.get_shard_batch(owner).commands.push_command(command);
        self.deferred_bytes += command.body.len();
        self.expect_reply(owner.0);
        let ends_spanning = match command.operation {
            Operation::Send => self.inline.results.send_mode != SendMode::Independent,
            Operation::Recv => self.batch.read_limit.count_read(),
            Operation::Poll | Operation::Peek => true,
            _ => false,
        };
        if ends_spanning {
            self.required_owner = Some(owner);
        }
    }

    /// To be called before a command that does not follow the last one in the same shard batch.
    #[inline(always)]
    fn end_suspendable_run(&mut self) {
        if let Some(owner) = self.last_owner.take() {
            self.get_shard_batch(owner).mark_atomic();
        }
    }

    #[inline(always)]
    fn route_publish(&mut self, command: &Command<'a>) -> Admission {
        if self.required_owner.is_some() {
            cold_path();
            return Admission::BatchFull;
        }
        if self.inline.results.send_mode == SendMode::Halted {
            return self.refuse_command(&Refusal::EarlierMessageRefused, true);
        }
        if !self.topic.as_ref().is_some_and(|topic| are_equal(topic.name, command.name))
            && let Err(outcome) = self.resolve_topic(command.name)
        {
            return outcome;
        }
        let topic = self.topic.as_ref().expect("the topic is resolved");
        let (subscription_count, copy_count) = (topic.subscription_count, topic.bound_queues.len());
        if copy_count > 0
            && let Err(outcome) = self.route_copies(command)
        {
            return outcome;
        }
        // Even with no subscriber it is ordered after earlier commands: a client that subscribes later must see those.
        if !self.is_eager {
            self.end_suspendable_run();
            self.path.context.outbox.require_total_order();
        }
        self.is_eager &= subscription_count == 0;
        self.path.topics.publish_message(self.path.context, command.body);
        self.add_inline_reply(Reply::Done(u64::from(subscription_count) + copy_count as u64), command.dialect);
        self.command_counts[0] += 1;
        Admission::Admitted
    }

    /// Starts a run of messages to `name`, or returns the outcome of the `pub` that cannot start it.
    #[inline(never)]
    fn resolve_topic(&mut self, name: &'a [u8]) -> Result<(), Admission> {
        let RequestPath { queues, topics, context, .. } = &mut self.path;
        let bindings = queues.get_bindings();
        self.topic = None;
        let subscription_count = match topics.start_run(context, name, &mut self.inline.results) {
            Ok(count) => count.ok_or(Admission::NeedsSubscribers)?,
            Err(invalid) => return Err(self.refuse_command(&invalid.into(), true)),
        };
        let mut bound_queues = Vec::new();
        if !bindings.is_empty()
            && let Ok(topic) = Name::check_topic(name)
        {
            let search_cost;
            (bound_queues, search_cost) = bindings.find_queues(topic, context.layout);
            self.inline.results.add_pattern_work(search_cost);
        }
        self.topic = Some(TopicTarget { name, subscription_count, bound_queues });
        Ok(())
    }

    /// Defers one copy of a `pub` for each bound queue, or none, and then returns the outcome of the `pub`.
    #[inline(never)]
    fn route_copies(&mut self, command: &Command<'_>) -> Result<(), Admission> {
        let topic = self.topic.take().expect("the topic is resolved");
        let result = self.check_bound_queues(&topic.bound_queues, command.body.len());
        if result.is_ok() {
            self.defer_copies(&topic.bound_queues, command);
        }
        self.topic = Some(topic);
        result
    }

    fn check_bound_queues(&mut self, queues: &[BoundQueue], body_bytes: usize) -> Result<(), Admission> {
        let (context, copy_bytes) = (&*self.path.context, queues.len() * (LENGTH_BYTES + body_bytes));
        let has_memory = context.memory.has_room(copy_bytes);
        let check_queue = |queue: &BoundQueue| match queue.allowance > self.added_message_count {
            false => Err(Refusal::QueueFull),
            true if !has_memory => Err(Refusal::OutOfMemory),
            true => context.check_disk_space_of(queue.owner),
        };
        match queues.iter().find_map(|queue| Some((queue, check_queue(queue).err()?))) {
            // The replica does not reflect this batch's commands yet, so the next batch decides.
            Some(_) if self.has_queue_commands => Err(Admission::BatchFull),
            Some((queue, Refusal::QueueFull))
                if ![Some(context.id), self.refreshed_owner].contains(&Some(queue.owner)) =>
            {
                Err(Admission::NeedsRefresh(queue.owner))
            }
            Some((queue, cause)) => {
                Err(self.refuse_command(&Refusal::InBoundQueue(queue.name.clone(), Box::new(cause)), true))
            }
            None => {
                self.copy_bytes += copy_bytes;
                self.batch.copy_reservation.set_bytes(self.copy_bytes);
                Ok(())
            }
        }
    }

    fn defer_copies(&mut self, queues: &[BoundQueue], command: &Command<'_>) {
        self.end_suspendable_run();
        (self.is_eager, self.has_queue_commands) = (false, true);
        self.added_message_count += 1;
        self.deferred_bytes += queues.len() * (COPY_OVERHEAD_BYTES + command.body.len());
        // A `pub` that fills the batch is its last command, so its copies may be spread over event loop iterations.
        let is_last_command = self.deferred_bytes > DEFERRED_BYTES_MAX;
        for same_owner in queues.chunk_by(|a, b| a.owner == b.owner) {
            let batch = self.get_shard_batch(same_owner[0].owner);
            for (index, queue) in same_owner.iter().enumerate() {
                let copy = Command { operation: Operation::Copy, name: queue.name.as_bytes(), ..*command };
                if index == 0 { batch.commands.push_command(&copy) } else { batch.commands.push_with_same_body(&copy) }
            }
            if !is_last_command {
                batch.mark_atomic();
            }
        }
        if is_last_command {
            self.end_reply_run();
            self.batch.reply_order.push_back(MergeStep::Barrier);
        }
    }

    #[cold]
    fn refuse_command(&mut self, refusal: &Refusal, is_message: bool) -> Admission {
        self.inline.results.refuse_command(self.path.context, refusal, is_message);
        self.expect_reply(self.get_inline_index());
        Admission::Admitted
    }

    #[inline(always)]
    fn add_inline_reply(&mut self, reply: Reply<'_>, dialect: Dialect) {
        reply.encode(dialect, &mut self.inline.results.reply_bytes);
        self.inline.results.end_reply();
        self.expect_reply(self.get_inline_index());
    }

    #[inline(always)]
    fn get_inline_index(&self) -> u16 {
        self.batch.shard_batches.len() as u16 - 1
    }

    #[inline(always)]
    fn get_shard_batch(&mut self, owner: CoreId) -> &mut ShardBatch {
        self.batch.shard_batches[owner.index()]
            .get_or_insert_with(|| self.path.pool.take_batch_for(owner, &self.inline.results))
    }

    #[inline(always)]
    fn expect_reply(&mut self, index: u16) {
        if index != self.reply_run.0 {
            self.end_reply_run();
            self.reply_run.0 = index;
        }
        self.reply_run.1 += 1;
    }

    #[inline(always)]
    fn end_reply_run(&mut self) {
        if let (index, reply_count @ 1..) = self.reply_run {
            self.batch.reply_order.push_back(MergeStep::Replies { index, reply_count });
            self.reply_run.1 = 0;
        }
    }

    /// Makes the replies wait for the ordered step to be sent, and for any recipient that is behind to handle it.
    fn add_empty_batches(&mut self) {
        for shard in self.path.context.layout.cores() {
            let ShardContext { outbox, shared, .. } = &*self.path.context;
            if outbox.has_messages_for(shard) && shared.interconnect.count_ordered_packets(shard) >= BACKLOG_PACKETS_MAX
            {
                self.get_shard_batch(shard);
            }
        }
        if self.batch.shard_batches.iter().all(Option::is_none) {
            self.get_shard_batch(self.path.context.id);
        }
    }

    /// Sends the shard batches. Returns the other shard that every command was for, if there is one.
    pub fn dispatch_batch(mut self) -> Option<CoreId> {
        self.end_reply_run();
        self.path.topics.finish_run(self.path.context);
        if self.path.context.outbox.get_ordered_request_count() != self.initial_ordered_count {
            self.add_empty_batches();
        }

        let Self { batch, path: RequestPath { queues, context, pool, .. }, session, mut inline, .. } = self;
        let mut last_owner = None;
        for shard_batch in batch.shard_batches.iter_mut().filter_map(|slot| slot.take_if(|it| !it.is_blocked)) {
            batch.sent_count += 1;
            last_owner = Some(shard_batch.owner);
            context.send_message(shard_batch.owner, QueueMessage::ExecuteBatch(shard_batch));
        }
        if batch.sent_count > 1 {
            context.outbox.require_total_order();
        }

        let state = &mut *session.borrow_state();
        state.send_mode = inline.results.send_mode;
        inline.results.request_commit(context);
        if std::mem::take(&mut inline.results.requires_commit) {
            state.pending.expect_commit();
        }
        if batch.reply_order.is_empty() {
            pool.recycle_batch(inline);
        } else {
            *batch.shard_batches.last_mut().expect("there is a slot for inline replies") = Some(inline);
        }

        let [local_count, remote_count] = self.command_counts;
        context.stats.add_count(Counter::LocalCommands, local_count);
        context.stats.add_count(Counter::ForwardedCommands, remote_count);
        queues.write_frame_if_large(context);
        last_owner.filter(|_| batch.sent_count == 1 && local_count == 0)
    }
}

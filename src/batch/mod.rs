//! Request batches: the queue and topic commands of one socket read, from routing until their replies are in order.
//!
//! A connection executes one batch at a time, which bounds the messages that it can cause. The space for the replies is
//! in the shard batches themselves, so no shard ever waits for another to make room.

mod read_limit;
mod router;

use std::collections::VecDeque;
use std::time::Duration;

use self::read_limit::ReadLimit;
pub use self::router::{Admission, BatchRouter};
use crate::layout::CoreId;
use crate::memory::MemoryReservation;
use crate::name::Name;
use crate::protocol::Reply;
use crate::service::AdminRequest;
use crate::service::queue::{QueueMessage, ShardBatch};
use crate::service::session::{BatchTiming, OutputBuffer, Session, SessionState};
use crate::shard::{Core, RequestPath};

/// A [`BatchRouter`] fills it. It is reused for all batches of a connection.
pub struct RequestBatch {
    /// By owner, for those that are in use and not sent. The last holds the replies that were made during routing.
    shard_batches: Box<[Option<Box<ShardBatch>>]>,
    sent_count: usize,
    reply_order: VecDeque<MergeStep>,
    read_limit: ReadLimit,
    /// Covers the copies of admitted messages until their queues hold them.
    copy_reservation: MemoryReservation,
    refreshed_owner: Option<CoreId>,
}

#[derive(Clone, Copy)]
enum MergeStep {
    /// The next `reply_count` replies are in the shard batch at `index`.
    Replies { index: u16, reply_count: u32 },
    /// The next reply waits until every shard batch has been executed to its end.
    Barrier,
}

/// What a request batch needs next.
pub enum Progress {
    /// Every reply has been merged.
    Finished,
    /// Call [`RequestBatch::resume_execution`] for this shard when there is space for more replies.
    Suspended(CoreId),
    /// The next reply is that of a blocked `poll`. Call [`RequestBatch::complete_poll`] when it has a result.
    Blocked(BlockedPoll),
}

pub struct BlockedPoll {
    pub owner: CoreId,
    pub queue: Name,
    pub timeout: Option<Duration>,
}

impl RequestBatch {
    pub fn new(core: &Core) -> Self {
        Self {
            shard_batches: (0..=core.get_layout().core_count()).map(|_| None).collect(),
            sent_count: 0,
            reply_order: VecDeque::new(),
            read_limit: ReadLimit::new(core.get_config().limits.max_message_size),
            copy_reservation: MemoryReservation::new(core.get_memory(), 0),
            refreshed_owner: None,
        }
    }

    /// Waits for the shard batches to return, and passes on as many replies as are available in request order.
    pub async fn merge_replies(&mut self, core: &Core, session: &Session) -> Progress {
        session.wait_until(|state| (state.executed_batches.len() >= self.sent_count).then_some(())).await;
        core.with_request_path(|path| self.merge_returned(path, &mut session.borrow_state()))
    }

    fn merge_returned(&mut self, path: RequestPath<'_>, state: &mut SessionState) -> Progress {
        self.sent_count = 0;
        for batch in std::mem::take(&mut state.executed_batches) {
            self.read_limit.record_reply_bytes(batch.results.reply_bytes.len());
            state.send_mode = state.send_mode.max(batch.results.send_mode);
            let index = batch.owner.index();
            self.shard_batches[index] = Some(batch);
        }
        state.pending.add_replies(&mut state.output, path.context, |buffer| self.move_replies(buffer));

        let incomplete = match self.reply_order.front() {
            Some(&MergeStep::Replies { index, .. }) => {
                // What remains may execute much later, so it must not share the result of the commits so far.
                let mut timing = BatchTiming { read_at: path.context.get_now(), commands: Default::default() };
                state.pending.finish_batch(path.context, &mut timing, 0);
                let batch = self.shard_batches[usize::from(index)].as_deref_mut();
                batch.map(|batch| {
                    batch.results.batch_id = state.pending.get_current_id();
                    &*batch
                })
            }
            Some(MergeStep::Barrier) => self.find_unexecuted(),
            None => {
                self.shard_batches.iter_mut().filter_map(Option::take).for_each(|it| path.pool.recycle_batch(it));
                self.reply_order.shrink_to(16);
                self.read_limit.adapt_limit();
                self.copy_reservation.set_bytes(0);
                return Progress::Finished;
            }
        };
        let batch = incomplete.expect("merging stops only at an incomplete shard batch");
        match batch.commands.iter_remaining().next().filter(|_| batch.is_blocked) {
            Some(poll) => Progress::Blocked(BlockedPoll {
                owner: batch.owner,
                queue: Name::new(poll.name).expect("a poll blocks only on a valid name"),
                timeout: poll.get_timeout(),
            }),
            None => Progress::Suspended(batch.owner),
        }
    }

    /// Returns the number of replies moved to `buffer`.
    fn move_replies(&mut self, buffer: &mut OutputBuffer) -> usize {
        let mut moved_count = 0;
        if let Some(&MergeStep::Replies { index, reply_count }) = self.reply_order.front()
            && let Some(batch) = &mut self.shard_batches[usize::from(index)]
            && batch.results.holds_exactly(reply_count as usize)
        {
            buffer.append_bytes(&mut batch.results.reply_bytes);
            batch.results.clear_replies();
            self.reply_order.pop_front();
            moved_count = reply_count as usize;
        }
        moved_count + buffer.append_with(|out| self.copy_replies(out))
    }

    fn copy_replies(&mut self, out: &mut Vec<u8>) -> usize {
        if self.reply_order.len() > 1 {
            out.reserve(self.shard_batches.iter().flatten().map(|batch| batch.results.reply_bytes.len()).sum());
        }
        let mut copied_count = 0;
        while let Some(step) = self.reply_order.front_mut() {
            let is_complete = match step {
                MergeStep::Replies { index, reply_count } => {
                    let batch = self.shard_batches[usize::from(*index)].as_mut().expect("every batch has returned");
                    let available_count = batch.results.count_available().min(*reply_count as usize);
                    if available_count > 0 {
                        out.extend_from_slice(batch.results.take_replies(available_count));
                    }
                    copied_count += available_count;
                    *reply_count -= available_count as u32;
                    *reply_count == 0
                }
                MergeStep::Barrier => self.find_unexecuted().is_none(),
            };
            if !is_complete {
                break;
            }
            self.reply_order.pop_front();
        }
        copied_count
    }

    fn find_unexecuted(&self) -> Option<&ShardBatch> {
        self.shard_batches.iter().flatten().map(|batch| &**batch).find(|batch| batch.commands.count_remaining() > 0)
    }

    /// Whether all that remains to be executed is copies of one `pub`. Those must be made even if the client has gone.
    pub fn is_copying(&self) -> bool {
        matches!(self.reply_order.front(), Some(MergeStep::Barrier))
    }

    /// Waits until this shard has every update of the bindings that `owner` has made, for the next batch to rely on.
    pub async fn refresh_bindings(&mut self, core: &Core, owner: CoreId) {
        core.call_shard(owner, |reply| AdminRequest::Barrier { destination: owner, reply }).await;
        self.refreshed_owner = Some(owner);
    }

    /// Sends the suspended shard batch back to `owner`.
    pub fn resume_execution(&mut self, core: &Core, owner: CoreId) {
        let mut batch = self.shard_batches[owner.index()].take().expect("a suspended batch has returned");
        batch.results.clear_replies();
        core.send_oneway(owner, QueueMessage::ExecuteBatch(batch));
        self.sent_count += 1;
    }

    /// Gives the blocked `poll` in the batch for `owner` its `reply`.
    pub fn complete_poll(&mut self, owner: CoreId, reply: Reply<'_>) {
        let batch = self.shard_batches[owner.index()].as_mut().expect("a blocked batch has returned");
        let poll = batch.commands.iter_remaining().next().expect("a blocked batch has a command");
        batch.results.clear_replies();
        reply.encode(poll.dialect, &mut batch.results.reply_bytes);
        batch.results.end_reply();
        batch.commands.mark_executed(1);
        batch.is_blocked = false;
    }
}

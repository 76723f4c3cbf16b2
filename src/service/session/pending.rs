//! The replies of a session that wait for a commit, in request order.
//!
//! A connection executes one request batch at a time, but starts the next without waiting for the commit. So one fsync
//! overlaps the execution of later batches, and the next fsync covers them all.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Instant;

use super::OutputBuffer;
use crate::commit::StorageError;
use crate::memory::MemoryBudget;
use crate::metrics::{CommandCounts, Counter};
use crate::protocol::{Dialect, Refusal, Reply};
use crate::service::ShardContext;

/// No further batch starts while the requests and replies that wait for a commit take this many bytes.
const IN_FLIGHT_BYTES_MAX: usize = 8 << 20;
/// What a batch counts for beside its bytes, which also bounds the number of batches.
const BATCH_OVERHEAD_BYTES: usize = 8 << 10;

/// Numbers the request batches of one session.
#[derive(Debug, Clone, Copy, Default)]
pub struct BatchId(u32);

/// What is needed to record the latency of a batch's commands.
pub struct BatchTiming {
    pub read_at: Instant,
    pub commands: CommandCounts,
}

pub struct PendingReplies {
    /// Batches that have been executed, oldest first.
    finished: VecDeque<FinishedBatch>,
    first_id: u32,
    in_flight_bytes: usize,
    /// The batch being executed.
    current: BatchReplies,
}

struct BatchReplies {
    buffer: OutputBuffer,
    reply_count: usize,
    /// The shards that have yet to report their commit.
    commit_count: usize,
    has_failed: bool,
}

struct FinishedBatch {
    replies: BatchReplies,
    timing: BatchTiming,
    in_flight_bytes: usize,
}

impl PendingReplies {
    pub(super) fn new(memory: &Rc<MemoryBudget>) -> Self {
        Self { finished: VecDeque::new(), first_id: 0, in_flight_bytes: 0, current: BatchReplies::new(memory) }
    }

    /// Whether no reply is waiting, so that the next may go straight to the output.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.finished.is_empty() && self.current.commit_count == 0
    }

    /// Whether the connection may execute more commands.
    #[inline]
    pub fn has_capacity(&self) -> bool {
        self.in_flight_bytes + self.current.buffer.len() < IN_FLIGHT_BYTES_MAX
    }

    #[inline]
    pub fn get_current_id(&self) -> BatchId {
        BatchId(self.first_id.wrapping_add(self.finished.len() as u32))
    }

    /// Makes the current batch wait for one more shard's commit.
    #[inline]
    pub fn expect_commit(&mut self) {
        self.current.commit_count += 1;
    }

    /// Adds replies of the current batch. `write_replies` returns how many it wrote.
    #[inline]
    pub fn add_replies(
        &mut self,
        output: &mut OutputBuffer,
        context: &mut ShardContext,
        write_replies: impl FnOnce(&mut OutputBuffer) -> usize,
    ) {
        if self.is_empty() && !self.current.has_failed {
            write_replies(output);
        } else {
            self.current.reply_count += write_replies(&mut self.current.buffer);
            self.release_replies(output, context);
        }
    }

    /// Ends the current batch, whose requests took `request_bytes`, and takes the counts in `timing`.
    #[inline]
    pub fn finish_batch(&mut self, context: &mut ShardContext, timing: &mut BatchTiming, request_bytes: usize) {
        if self.is_empty() {
            self.current.has_failed = false;
            return timing.record_latencies(context);
        }
        let replies = std::mem::replace(&mut self.current, BatchReplies::new(&context.memory));
        let in_flight_bytes = BATCH_OVERHEAD_BYTES + request_bytes + replies.buffer.len();
        let timing = BatchTiming { read_at: timing.read_at, commands: std::mem::take(&mut timing.commands) };
        self.in_flight_bytes += in_flight_bytes;
        self.finished.push_back(FinishedBatch { replies, timing, in_flight_bytes });
    }

    pub(super) fn complete_commit(&mut self, BatchId(id): BatchId, result: Result<(), StorageError>) {
        let finished = self.finished.get_mut(id.wrapping_sub(self.first_id) as usize);
        let replies = finished.map_or(&mut self.current, |batch| &mut batch.replies);
        replies.commit_count -= 1;
        replies.has_failed |= result.is_err();
    }

    /// Moves the replies that no longer wait to `output`.
    pub(super) fn release_replies(&mut self, output: &mut OutputBuffer, context: &mut ShardContext) {
        while let Some(mut batch) = self.finished.pop_front_if(|batch| batch.replies.commit_count == 0) {
            self.first_id = self.first_id.wrapping_add(1);
            self.in_flight_bytes -= batch.in_flight_bytes;
            batch.replies.move_to_output(output, context);
            batch.timing.record_latencies(context);
        }
        if self.is_empty() {
            // An idle connection holds no allocation.
            self.finished = VecDeque::new();
            self.current.move_to_output(output, context);
        }
    }
}

impl BatchReplies {
    fn new(memory: &Rc<MemoryBudget>) -> Self {
        Self { buffer: OutputBuffer::new(memory), reply_count: 0, commit_count: 0, has_failed: false }
    }

    /// A batch succeeds or fails whole, since any of its replies may reflect a change that was not stored.
    fn move_to_output(&mut self, output: &mut OutputBuffer, context: &mut ShardContext) {
        let reply_count = std::mem::take(&mut self.reply_count);
        if self.has_failed {
            self.buffer.clear();
            context.stats.add_count(Counter::DiskFailed, reply_count as u64);
            let error = Reply::Error(&Refusal::DiskFailed);
            output.append_with(|out| (0..reply_count).for_each(|_| error.encode(Dialect::Line, out)));
        } else {
            output.append_buffer(&mut self.buffer);
        }
    }
}

impl BatchTiming {
    /// Records the time since `read_at` for each counted command, and resets the counts.
    pub fn record_latencies(&mut self, context: &mut ShardContext) {
        let latency = context.get_now().saturating_duration_since(self.read_at);
        self.commands.drain_counts(|verb, count| context.stats.record_commands(verb, latency, count));
    }
}

//! A shard batch holds one connection's commands for one shard, and their replies. It is sent there and back.

use std::mem::MaybeUninit;
use std::ops::Range;

use crate::layout::CoreId;
use crate::mutation::Mutation;
use crate::protocol::{Command, Dialect, Operation};
use crate::service::session::{BatchId, SessionId};

/// Execution is suspended at this many bytes of replies, until they are taken. Small requests can have large replies.
const REPLY_BYTES_TARGET: usize = 256 * 1024;
const POOL_SIZE_MAX: usize = 256;

#[derive(Default)]
pub struct ShardBatch {
    /// The shard that owns the queues in `commands`.
    pub owner: CoreId,
    pub commands: CommandBuffer,
    /// How many of the first commands must run without suspension, because a later command runs on another shard.
    pub atomic_count: usize,
    pub results: BatchResults,
    /// The next command is a `poll`, for which the session is registered as a waiter.
    pub is_blocked: bool,
    last_sizes: BufferSizes,
}

/// How much a batch last carried, which predicts its next use.
#[derive(Default)]
struct BufferSizes {
    command_count: usize,
    command_bytes: usize,
    reply_bytes: usize,
}

impl ShardBatch {
    pub(super) fn prefetch_replies(&mut self) {
        prefetch_for_writing(&mut self.results.reply_ends, self.commands.count_remaining());
        prefetch_for_writing(&mut self.results.reply_bytes, self.last_sizes.reply_bytes);
    }

    pub(super) fn record_sizes(&mut self) {
        self.last_sizes = BufferSizes {
            command_count: self.commands.entries.len(),
            command_bytes: self.commands.bytes.len(),
            reply_bytes: self.results.reply_bytes.len(),
        };
    }

    /// Forbids suspension before any of the commands added so far.
    #[inline(always)]
    pub fn mark_atomic(&mut self) {
        if !Mutation::SuspendAnywhere.is_active() {
            self.atomic_count = self.commands.entries.len();
        }
    }
}

/// Regains ownership of the cache lines that `item_count` more items would take, after another core has read them.
///
/// Small appends would wait for one line after another, whereas one write to each line waits for dozens at once.
fn prefetch_for_writing<T>(buffer: &mut Vec<T>, item_count: usize) {
    const LINE_BYTES: usize = 64;
    /// More would evict the first lines from the L1 cache.
    const BYTES_MAX: usize = 32 * 1024;
    let items = buffer.spare_capacity_mut().iter_mut().take(item_count.min(BYTES_MAX / size_of::<T>()));
    items.step_by(LINE_BYTES / size_of::<T>()).for_each(|item| *item = MaybeUninit::zeroed());
}

#[derive(Default)]
pub struct CommandBuffer {
    entries: Vec<CommandEntry>,
    bytes: Vec<u8>,
    executed_count: usize,
}

struct CommandEntry {
    operation: Operation,
    dialect: Dialect,
    name_length: u8,
    name_start: u32,
    body: Range<u32>,
}

impl CommandBuffer {
    #[inline(always)]
    pub fn push_command(&mut self, command: &Command<'_>) {
        let name_start = self.bytes.len() as u32;
        self.bytes.extend_from_slice(command.name);
        let body_start = self.bytes.len() as u32;
        if !command.body.is_empty() {
            self.bytes.extend_from_slice(command.body);
        }
        let (operation, dialect, name_length) = (command.operation, command.dialect, command.name.len() as u8);
        let body = body_start..self.bytes.len() as u32;
        self.entries.push(CommandEntry { operation, dialect, name_length, name_start, body });
    }

    /// Adds a command whose body equals that of the previous one, without copying the body again.
    pub fn push_with_same_body(&mut self, command: &Command<'_>) {
        self.push_command(&Command { body: &[], ..*command });
        if let [.., previous, last] = &mut self.entries[..] {
            last.body = previous.body.clone();
        }
    }

    #[inline(always)]
    pub fn iter_remaining(&self) -> impl Iterator<Item = Command<'_>> {
        self.entries[self.executed_count..].iter().map(|entry| Command {
            operation: entry.operation,
            dialect: entry.dialect,
            name: &self.bytes[entry.name_start as usize..][..entry.name_length.into()],
            body: &self.bytes[entry.body.start as usize..entry.body.end as usize],
        })
    }

    pub fn count_remaining(&self) -> usize {
        self.entries.len() - self.executed_count
    }

    pub fn count_executed(&self) -> usize {
        self.executed_count
    }

    pub fn mark_executed(&mut self, command_count: usize) {
        self.executed_count += command_count;
    }
}

/// How a connection's `send` and `pub` commands are treated after one of them has been refused.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum SendMode {
    #[default]
    Independent,
    /// Set by `strict`.
    Strict,
    /// One was refused in strict mode, so all later ones are.
    Halted,
}

impl SendMode {
    pub fn record_refusal(&mut self) {
        if *self == Self::Strict {
            *self = Self::Halted;
        }
    }
}

/// What executing some of a session's commands has produced: above all, replies that have yet to be merged.
#[derive(Default)]
pub struct BatchResults {
    pub session: SessionId,
    pub batch_id: BatchId,
    pub send_mode: SendMode,
    /// Whether a reply confirms a stored change.
    pub requires_commit: bool,
    pub reply_bytes: Vec<u8>,
    reply_ends: Vec<u32>,
    taken_count: usize,
    /// Work that produces no reply, in equivalent reply bytes, so that it too cannot block the event loop for long.
    extra_work: usize,
}

impl BatchResults {
    #[inline]
    pub fn is_full(&self) -> bool {
        self.reply_bytes.len() + self.extra_work >= REPLY_BYTES_TARGET
    }

    pub fn add_pattern_work(&mut self, pattern_count: usize) {
        self.extra_work += 16 * pattern_count;
    }

    pub fn add_copy_work(&mut self, copied_bytes: usize) {
        self.extra_work += 16 + copied_bytes / 4;
    }

    /// Ends the reply whose bytes have just been appended to `reply_bytes`.
    #[inline(always)]
    pub fn end_reply(&mut self) {
        self.reply_ends.push(self.reply_bytes.len() as u32);
    }

    #[inline]
    pub fn count_available(&self) -> usize {
        self.reply_ends.len() - self.taken_count
    }

    /// Whether `reply_bytes` is exactly the next `reply_count` replies.
    pub fn holds_exactly(&self, reply_count: usize) -> bool {
        self.taken_count == 0 && self.reply_ends.len() == reply_count
    }

    /// Returns the bytes of the next `reply_count` replies, which must be at least one.
    #[inline(always)]
    pub fn take_replies(&mut self, reply_count: usize) -> &[u8] {
        let start = self.taken_count.checked_sub(1).map_or(0, |previous| self.reply_ends[previous]);
        self.taken_count += reply_count;
        &self.reply_bytes[start as usize..self.reply_ends[self.taken_count - 1] as usize]
    }

    pub fn clear_replies(&mut self) {
        self.reply_bytes.clear();
        self.reply_ends.clear();
        (self.taken_count, self.extra_work) = (0, 0);
    }
}

/// Batches kept for their buffers, so that an idle connection holds none and a busy one allocates none.
#[derive(Default)]
#[expect(clippy::vec_box, reason = "batches are boxed to be sent")]
pub struct BatchPool(Vec<Box<ShardBatch>>);

impl BatchPool {
    /// Returns an empty batch for commands that do not leave this shard.
    #[inline]
    pub fn take_batch(&mut self, session: SessionId, batch_id: BatchId, send_mode: SendMode) -> Box<ShardBatch> {
        let mut batch = self.0.pop().unwrap_or_default();
        (batch.results.session, batch.results.batch_id, batch.results.send_mode) = (session, batch_id, send_mode);
        batch
    }

    /// Returns an empty batch for `owner`, which belongs to the same request batch as `sibling`.
    #[inline(never)]
    pub fn take_batch_for(&mut self, owner: CoreId, sibling: &BatchResults) -> Box<ShardBatch> {
        let mut batch = self.take_batch(sibling.session, sibling.batch_id, sibling.send_mode);
        batch.owner = owner;
        prefetch_for_writing(&mut batch.commands.entries, batch.last_sizes.command_count);
        prefetch_for_writing(&mut batch.commands.bytes, batch.last_sizes.command_bytes);
        batch
    }

    #[inline]
    pub fn recycle_batch(&mut self, mut batch: Box<ShardBatch>) {
        let capacity = batch.commands.bytes.capacity() + batch.results.reply_bytes.capacity();
        // The bound on each batch tightens as the pool grows, which bounds the pool's memory too.
        if self.0.len() < POOL_SIZE_MAX && capacity * (1 + self.0.len() / 4) <= 4 * REPLY_BYTES_TARGET {
            batch.commands.entries.clear();
            batch.commands.bytes.clear();
            batch.results.clear_replies();
            (batch.commands.executed_count, batch.atomic_count, batch.is_blocked) = (0, 0, false);
            self.0.push(batch);
        }
    }
}

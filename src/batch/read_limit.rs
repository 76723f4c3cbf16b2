//! Limits the `recv` commands that a request batch may spread over several shards.
//!
//! Such commands cannot be suspended, and the size of their replies is unknown until they run. So their number starts
//! low, and follows the size of the connection's recent replies.

use crate::service::queue::ATOMIC_REPLY_BYTES_MAX;

const REPLY_BYTES_TARGET: usize = 512 * 1024;
const INITIAL_COUNT_MAX: usize = 16;
const COUNT_MAX: usize = 8192;

pub struct ReadLimit {
    limit: usize,
    read_count: usize,
    reply_bytes: usize,
}

impl ReadLimit {
    pub fn new(message_bytes_max: usize) -> Self {
        let limit = (ATOMIC_REPLY_BYTES_MAX / message_bytes_max).clamp(1, INITIAL_COUNT_MAX);
        Self { limit, read_count: 0, reply_bytes: 0 }
    }

    /// Counts one read of the current batch, and returns whether that reaches the limit.
    #[inline(always)]
    pub fn count_read(&mut self) -> bool {
        self.read_count += 1;
        self.read_count >= self.limit
    }

    pub fn record_reply_bytes(&mut self, reply_bytes: usize) {
        self.reply_bytes += reply_bytes;
    }

    /// Sets the limit for the next batch from the current one.
    pub fn adapt_limit(&mut self) {
        let (read_count, reply_bytes) = (std::mem::take(&mut self.read_count), std::mem::take(&mut self.reply_bytes));
        if read_count > 0 {
            let affordable_count = read_count * REPLY_BYTES_TARGET / reply_bytes.max(1);
            let growth_limit = self.limit.max(4 * read_count).min(COUNT_MAX);
            self.limit = affordable_count.clamp(1, growth_limit);
        }
    }
}

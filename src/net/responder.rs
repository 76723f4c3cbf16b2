//! Writes the replies of requests that run outside a batch, and waits for the connection's output to drain.

use super::transport::Transport;
use crate::access::Denied;
use crate::memory::UNCOUNTED_REPLY_BYTES_MAX;
use crate::metrics::Counter;
use crate::protocol::{Dialect, Framing, Refusal, Reply};
use crate::service::session::{Session, SessionState, SharedBlock};
use crate::shard::Core;

/// What a connection may leave unread while memory is exhausted.
const LOW_MEMORY_REPLY_BYTES: usize = 64 * 1024;
/// How many items of a long list are processed in one event loop iteration.
const ITEMS_PER_ITERATION: usize = 4096;

/// Replies go straight to the output, so [`Responder::wait_for_commits`] must precede them.
#[derive(Clone, Copy)]
pub struct Responder<'a> {
    pub core: &'a Core,
    pub session: &'a Session,
    pub transport: &'a Transport,
}

impl Responder<'_> {
    pub fn get_dialect(&self, framing: Framing) -> Dialect {
        self.session.borrow_state().dialect.for_framing(framing)
    }

    pub fn write_with<R>(&self, append: impl FnOnce(&mut Vec<u8>) -> R) -> R {
        self.session.borrow_state().output.append_with(append)
    }

    /// Moves `bytes` to the output.
    pub fn write_bytes(&self, bytes: &mut Vec<u8>) {
        self.session.borrow_state().output.append_bytes(bytes);
    }

    /// Like [`Responder::write_bytes`], but a large reply is counted in the buffer pool. If that fills the pool, it
    /// waits until the client has read the reply.
    pub async fn write_pooled_bytes(&self, bytes: &mut Vec<u8>) {
        if bytes.len() <= UNCOUNTED_REPLY_BYTES_MAX {
            return self.write_bytes(bytes);
        }
        let block = SharedBlock::new_pooled(std::mem::take(bytes), self.core.get_memory());
        self.session.borrow_state().output.push_block(block);
        if !self.core.get_memory().has_buffer_room() {
            self.wait_for_output_below(LOW_MEMORY_REPLY_BYTES).await;
        }
    }

    pub fn write_reply(&self, reply: Reply<'_>, framing: Framing) {
        let dialect = self.get_dialect(framing);
        self.write_with(|out| reply.encode(dialect, out));
    }

    pub fn write_refusal(&self, refusal: &Refusal) {
        self.core.with_stats(|stats| stats.count_refusal(refusal));
        self.write_reply(Reply::Error(refusal), Framing::Line);
    }

    pub fn write_denial(&self, denied: Denied, dialect: Dialect) {
        let code = match denied {
            Denied::Unauthenticated => "NOAUTH",
            Denied::WrongToken => "WRONGPASS",
            Denied::Lacks(_) => "NOPERM",
        };
        // Redis clients recognize these by their first word, and line clients recognize an error by `-ERR`.
        let line = format!("-{}{code} {denied}\r\n", if dialect == Dialect::Line { "ERR " } else { "" });
        self.write_with(|out| out.extend_from_slice(line.as_bytes()));
        self.core.with_stats(|stats| stats.add_count(Counter::AccessDenied, 1));
    }

    /// Encodes a list over several event loop iterations, since it may have a million items.
    pub async fn write_list(&self, items: impl ExactSizeIterator<Item: AsRef<str>>, framing: Framing) {
        let (dialect, mut bytes) = (self.get_dialect(framing), Vec::new());
        Reply::start_list(items.len(), dialect, &mut bytes);
        for (index, item) in items.enumerate() {
            Reply::continue_list(item.as_ref(), dialect, &mut bytes);
            self.yield_periodically(index).await;
        }
        self.write_bytes(&mut bytes);
    }

    /// To be called with each `index` of a loop over a long list.
    pub async fn yield_periodically(&self, index: usize) {
        if (index + 1).is_multiple_of(ITEMS_PER_ITERATION) {
            self.core.yield_now().await;
        }
    }

    pub fn is_broken(&self) -> bool {
        self.session.borrow_state().is_broken
    }

    /// Waits until the replies of all earlier batches are in the output.
    pub async fn wait_for_commits(&self) {
        self.session.wait_until(|state| (state.pending.is_empty() || state.is_broken).then_some(())).await;
    }

    /// Waits until there is space for more replies. Returns `false` if the connection is broken.
    pub async fn wait_for_space(&self) -> bool {
        self.session.wait_until(|state| (state.pending.has_capacity() || state.is_broken).then_some(())).await;
        let limit_bytes = match self.core.get_memory().is_exhausted() {
            true => LOW_MEMORY_REPLY_BYTES,
            false => self.core.with_context(|context| context.config.limits.reply_buffer),
        };
        self.wait_for_output_below(limit_bytes).await
    }

    /// Returns `false` if the connection is broken.
    pub async fn wait_for_output_below(&self, limit_bytes: usize) -> bool {
        let check_output = |state: &mut SessionState| {
            state.awaits_output_space = state.output.len() >= limit_bytes && !state.is_broken;
            (!state.awaits_output_space).then_some(!state.is_broken)
        };
        self.session.wait_until(check_output).await
    }
}

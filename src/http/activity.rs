//! What a connection is doing: whether it is idle, found without a timer for each request, or holds an unfinished head.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use super::Refusal;
use crate::memory::{BufferReservation, MemoryBudget};
use crate::service::Signal;
use crate::shard::Core;

/// How many times a connection is looked at during one timeout.
const LOOKS: u32 = 4;
/// hyper's first read buffer, which every connection has.
const UNCOUNTED_HEAD_BYTES_MAX: usize = 8 * 1024;

/// Counts a request head of `head_bytes` in the buffer pool, if it is large.
pub fn reserve_head(memory: &MemoryBudget, head_bytes: usize) -> Result<Option<BufferReservation>, Refusal> {
    // hyper's buffer grows by doubling.
    let reserve_buffer = || memory.try_reserve_buffer(2 * head_bytes).ok_or_else(Refusal::out_of_memory);
    (head_bytes > UNCOUNTED_HEAD_BYTES_MAX).then(reserve_buffer).transpose()
}

#[derive(Clone, Default)]
pub struct Activity(Rc<Counts>);

#[derive(Default)]
struct Counts {
    busy: Cell<usize>,
    progressed: Cell<bool>,
    is_closing: Cell<bool>,
    take_stream_started: Signal,
    /// The bytes that were read since the connection was last busy or written to, and their reservation.
    unfinished_head: Cell<(usize, Option<BufferReservation>)>,
}

/// The connection is not idle while one of these lives: a request being served, or a take stream.
pub struct Busy(Activity);

impl Activity {
    pub fn busy(&self) -> Busy {
        self.0.busy.update(|busy| busy + 1);
        self.0.unfinished_head.take();
        Busy(self.clone())
    }

    /// Notes that the client is still reading a reply.
    pub fn progress(&self) {
        self.0.progressed.set(true);
        self.0.unfinished_head.take();
    }

    /// Counts input that hyper has been given.
    pub fn record_input(&self, byte_count: usize) {
        let (head_bytes, reservation) = self.0.unfinished_head.take();
        self.0.unfinished_head.set((if self.0.busy.get() == 0 { head_bytes + byte_count } else { 0 }, reservation));
    }

    /// To be called before waiting for input. Returns `false` if the buffer pool has no room for an unfinished head.
    pub fn try_reserve_head(&self, memory: &MemoryBudget) -> bool {
        let (head_bytes, _) = self.0.unfinished_head.take();
        let Ok(reservation) = reserve_head(memory, head_bytes) else { return false };
        self.0.unfinished_head.set((head_bytes, reservation));
        true
    }

    /// Counts a take stream, which is the last response on an HTTP/1 connection.
    pub fn start_take_stream(&self) -> Busy {
        self.0.take_stream_started.raise_flag();
        self.busy()
    }

    pub async fn wait_for_take_stream(&self) {
        self.0.take_stream_started.wait_until_raised().await;
    }

    /// Asks take streams to end. Over HTTP/2 they are tasks of their own, and notice at their next heartbeat.
    pub fn close(&self) {
        self.0.is_closing.set(true);
    }

    /// Ends once nothing has happened for `timeout`. Part of a request's head is nothing, however it trickles in.
    pub async fn idle_for(&self, core: &Core, timeout: Duration) {
        let mut quiet_looks = 0;
        while quiet_looks < LOOKS {
            core.sleep(timeout / LOOKS).await;
            let is_quiet = !self.0.progressed.take() && self.0.busy.get() == 0;
            quiet_looks = if is_quiet { quiet_looks + 1 } else { 0 };
        }
    }
}

impl Busy {
    pub fn is_closing(&self) -> bool {
        self.0.0.is_closing.get()
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.0.busy.update(|busy| busy - 1);
        self.0.progress();
    }
}

//! Accounts for the memory that clients cause the server to hold, against `limits.max_memory`.
//!
//! What a client holds only by being slow or idle is counted apart, in a buffer pool of a quarter of the limit. So such
//! clients cannot take the memory that producers need, and a full server can still serve its consumers.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, AtomicUsize, Ordering};

/// How far a shard's own count may drift before it is added to the shared total. This keeps atomics off the hot path.
const DRIFT_BYTES_MAX: usize = 64 * 1024;

const BUFFER_POOL_BYTES_MIN: usize = 8 << 20;

/// A reply up to this size is sent even when the buffer pool is full.
pub const UNCOUNTED_REPLY_BYTES_MAX: usize = 64 * 1024;

/// The counters that all shards share.
#[derive(Default)]
pub struct MemoryTotals {
    used_bytes: AtomicIsize,
    buffer_bytes: AtomicUsize,
}

/// One shard's view of the server-wide memory budget.
pub struct MemoryBudget {
    totals: Arc<MemoryTotals>,
    limit_bytes: Cell<usize>,
    unreported_bytes: Cell<isize>,
}

impl MemoryBudget {
    pub fn new(totals: Arc<MemoryTotals>, limit_bytes: usize) -> Self {
        Self { totals, limit_bytes: limit_bytes.into(), unreported_bytes: 0.into() }
    }

    pub fn set_limit(&self, limit_bytes: usize) {
        self.limit_bytes.set(limit_bytes);
    }

    pub fn get_limit(&self) -> usize {
        self.limit_bytes.get()
    }

    /// The whole server's usage, less what the other shards have yet to report.
    #[inline]
    pub fn get_used_bytes(&self) -> usize {
        (self.totals.used_bytes.load(Ordering::Relaxed) + self.unreported_bytes.get()).max(0) as usize
    }

    #[inline]
    pub fn has_room(&self, bytes: usize) -> bool {
        self.get_used_bytes() + bytes <= self.get_limit()
    }

    pub fn is_exhausted(&self) -> bool {
        !self.has_room(1)
    }

    /// Whether usage is so far over the limit that refusing producers is not enough.
    pub fn exceeds_hard_limit(&self) -> bool {
        self.get_used_bytes() > self.get_limit() + self.get_limit() / 4 + (16 << 20)
    }

    pub fn get_buffer_bytes(&self) -> usize {
        self.totals.buffer_bytes.load(Ordering::Relaxed)
    }

    pub fn get_buffer_limit(&self) -> usize {
        BUFFER_POOL_BYTES_MIN + self.get_limit() / 4
    }

    /// Whether the buffer pool admits one more buffer, of any size.
    pub fn has_buffer_room(&self) -> bool {
        self.get_buffer_bytes() < self.get_buffer_limit()
    }

    pub fn reserve_buffer(&self, bytes: usize) -> BufferReservation {
        self.totals.buffer_bytes.fetch_add(bytes, Ordering::Relaxed);
        BufferReservation { totals: self.totals.clone(), bytes }
    }

    pub fn try_reserve_buffer(&self, bytes: usize) -> Option<BufferReservation> {
        self.has_buffer_room().then(|| self.reserve_buffer(bytes))
    }

    #[inline]
    pub fn update_usage(&self, old_bytes: usize, new_bytes: usize) {
        self.unreported_bytes.update(|unreported| unreported + new_bytes as isize - old_bytes as isize);
        if self.unreported_bytes.get().unsigned_abs() > DRIFT_BYTES_MAX {
            self.report_usage();
        }
    }

    /// Adds this shard's unreported usage to the shared total.
    pub fn report_usage(&self) {
        self.totals.used_bytes.fetch_add(self.unreported_bytes.take(), Ordering::Relaxed);
    }
}

/// A share of the buffer pool, which is returned when this is dropped, on any thread.
pub struct BufferReservation {
    totals: Arc<MemoryTotals>,
    bytes: usize,
}

impl BufferReservation {
    /// Keeps the reservation for as long as any part of `buffer` is referenced.
    pub fn attach_to(self, buffer: Vec<u8>) -> bytes::Bytes {
        bytes::Bytes::from_owner(ReservedBuffer { buffer, _reservation: self })
    }
}

impl Drop for BufferReservation {
    fn drop(&mut self) {
        self.totals.buffer_bytes.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

struct ReservedBuffer {
    buffer: Vec<u8>,
    _reservation: BufferReservation,
}

impl AsRef<[u8]> for ReservedBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

/// Memory that is counted until this is dropped.
pub struct MemoryReservation {
    pub budget: Rc<MemoryBudget>,
    bytes: usize,
}

impl MemoryReservation {
    pub fn new(budget: &Rc<MemoryBudget>, bytes: usize) -> Self {
        budget.update_usage(0, bytes);
        Self { budget: budget.clone(), bytes }
    }

    #[inline]
    pub fn set_bytes(&mut self, bytes: usize) {
        self.budget.update_usage(std::mem::replace(&mut self.bytes, bytes), bytes);
    }
}

impl Drop for MemoryReservation {
    fn drop(&mut self) {
        self.budget.update_usage(self.bytes, 0);
    }
}

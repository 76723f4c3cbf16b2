//! The bytes waiting to be written to one connection.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::rc::Rc;
use std::task::{Poll, ready};

use futures_util::future::Either;

use crate::memory::{BufferReservation, MemoryBudget, MemoryReservation};

/// Fewer bytes than this are cheaper to copy than to keep in a block of their own.
pub const SHARED_BYTES_MIN: usize = 1024;
const TAIL_BYTES_MAX: usize = 128 * 1024;

/// Bytes that several connections may be waiting to write, counted once.
pub struct SharedBlock {
    pub bytes: Vec<u8>,
    _reservation: Either<MemoryReservation, BufferReservation>,
}

impl SharedBlock {
    pub fn new(bytes: Vec<u8>, budget: &Rc<MemoryBudget>) -> Rc<Self> {
        Rc::new(Self { _reservation: Either::Left(MemoryReservation::new(budget, bytes.capacity())), bytes })
    }

    /// Counts `bytes` in the buffer pool.
    pub fn new_pooled(bytes: Vec<u8>, budget: &MemoryBudget) -> Rc<Self> {
        Rc::new(Self { _reservation: Either::Right(budget.reserve_buffer(bytes.capacity())), bytes })
    }
}

/// A list of shared blocks, followed by a private tail. It holds no memory while it is empty.
pub struct OutputBuffer {
    blocks: VecDeque<Rc<SharedBlock>>,
    /// How much of the first block has been written.
    first_block_offset: usize,
    unwritten_block_bytes: usize,
    tail: Vec<u8>,
    tail_reservation: MemoryReservation,
}

impl OutputBuffer {
    pub fn new(budget: &Rc<MemoryBudget>) -> Self {
        Self {
            blocks: VecDeque::new(),
            first_block_offset: 0,
            unwritten_block_bytes: 0,
            tail: Vec::new(),
            tail_reservation: MemoryReservation::new(budget, 0),
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.unwritten_block_bytes + self.tail.len()
    }

    pub fn get_budget(&self) -> &Rc<MemoryBudget> {
        &self.tail_reservation.budget
    }

    /// Adds what `append` appends.
    #[inline]
    pub fn append_with<R>(&mut self, append: impl FnOnce(&mut Vec<u8>) -> R) -> R {
        let result = append(&mut self.tail);
        self.tail_reservation.set_bytes(self.tail.capacity());
        if self.tail.len() > TAIL_BYTES_MAX {
            self.seal_tail();
        }
        result
    }

    pub fn push_block(&mut self, block: Rc<SharedBlock>) {
        self.seal_tail();
        self.unwritten_block_bytes += block.bytes.len();
        self.blocks.push_back(block);
    }

    /// Moves `bytes` in, and leaves it empty with a capacity of about its former length.
    pub fn append_bytes(&mut self, bytes: &mut Vec<u8>) {
        // Much spare capacity would be held for as long as the client does not read.
        if bytes.len() < SHARED_BYTES_MIN.max(bytes.capacity() / 4) {
            self.append_with(|tail| tail.append(bytes));
        } else {
            let replacement = Vec::with_capacity(bytes.len());
            self.push_block(SharedBlock::new(std::mem::replace(bytes, replacement), self.get_budget()));
        }
    }

    /// Moves all of `other` in. None of `other` may have been written.
    pub fn append_buffer(&mut self, other: &mut OutputBuffer) {
        if self.len() == 0 {
            return std::mem::swap(self, other);
        }
        other.blocks.drain(..).for_each(|block| self.push_block(block));
        self.append_with(|tail| tail.extend_from_slice(&other.tail));
        other.clear();
    }

    fn seal_tail(&mut self) {
        if !self.tail.is_empty() {
            self.tail_reservation.set_bytes(0);
            self.unwritten_block_bytes += self.tail.len();
            let block = SharedBlock::new(std::mem::take(&mut self.tail), self.get_budget());
            self.blocks.push_back(block);
        }
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.get_budget());
    }

    /// Passes bytes to `send` until there are none, or it returns `Pending`.
    pub fn poll_flush(
        &mut self,
        mut send: impl FnMut(&[IoSlice<'_>]) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<()>> {
        while self.len() > 0 {
            let mut slices = heapless::Vec::<IoSlice<'_>, 256>::new();
            let buffers = self.blocks.iter().map(|block| &*block.bytes).chain([&*self.tail]);
            slices.extend(buffers.filter(|bytes| !bytes.is_empty()).map(IoSlice::new).take(slices.capacity()));
            slices[0].advance(self.first_block_offset);
            let sent_bytes = ready!(send(&slices))?;
            drop(slices);
            self.discard_bytes(sent_bytes);
        }
        Poll::Ready(Ok(()))
    }

    fn discard_bytes(&mut self, byte_count: usize) {
        if byte_count == self.len() {
            return self.clear();
        }
        if byte_count > self.unwritten_block_bytes {
            self.seal_tail();
        }
        self.unwritten_block_bytes -= byte_count;
        self.first_block_offset += byte_count;
        while let Some(block) = self.blocks.pop_front_if(|block| block.bytes.len() <= self.first_block_offset) {
            self.first_block_offset -= block.bytes.len();
        }
    }
}

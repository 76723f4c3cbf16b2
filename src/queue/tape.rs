//! A first-in, first-out run of bytes, kept in chunks so that neither end ever moves the rest.

use std::collections::VecDeque;

const CHUNK_BYTES: usize = 16 * 1024;

/// An emptied tape keeps a buffer no larger than this, for its next message.
const KEPT_BYTES_MAX: usize = 64;

#[derive(Default)]
pub struct Tape {
    /// Each holds exactly `CHUNK_BYTES`.
    full: VecDeque<Vec<u8>>,
    /// The newest chunk. The first one grows by doubling, so that a short tape is small.
    open: Vec<u8>,
    /// How much of the oldest chunk has been discarded.
    start: usize,
}

impl Tape {
    #[inline]
    pub fn len(&self) -> usize {
        self.full.len() * CHUNK_BYTES + self.open.len() - self.start
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.full.len() * CHUNK_BYTES + self.open.capacity()
    }

    #[inline(always)]
    pub fn append(&mut self, bytes: &[u8]) {
        if bytes.len() <= self.open.capacity() - self.open.len() {
            self.open.extend_from_slice(bytes);
        } else {
            self.append_growing(bytes);
        }
    }

    /// As two calls of [`Tape::append`], with one check for room. Gives the bytes of heap that it took.
    #[inline(always)]
    pub fn append_pair<const N: usize>(&mut self, first: [u8; N], second: &[u8]) -> usize {
        if N + second.len() > self.open.capacity() - self.open.len() {
            return self.append_pair_growing(&first, second);
        }
        self.open.extend_from_slice(&first);
        self.open.extend_from_slice(second);
        0
    }

    #[cold]
    fn append_pair_growing(&mut self, first: &[u8], second: &[u8]) -> usize {
        let before = self.heap_bytes();
        self.make_room(first.len() + second.len());
        self.append(first);
        self.append(second);
        self.heap_bytes() - before
    }

    /// Grows the open chunk for as much of `length` more bytes as a chunk can take.
    fn make_room(&mut self, length: usize) {
        // A queue that stays short but never empties reuses its one buffer.
        if self.full.is_empty() && self.start >= self.open.len() / 2 {
            self.open.drain(..std::mem::take(&mut self.start));
        }
        let capacity = (self.open.len() + length).next_power_of_two().clamp(KEPT_BYTES_MAX, CHUNK_BYTES);
        self.open.reserve_exact(capacity - self.open.len());
    }

    fn append_growing(&mut self, mut bytes: &[u8]) {
        self.make_room(bytes.len());
        while !bytes.is_empty() {
            if self.open.len() == CHUNK_BYTES {
                self.full.push_back(std::mem::replace(&mut self.open, Vec::with_capacity(CHUNK_BYTES)));
            }
            let (now, later) = bytes.split_at(bytes.len().min(CHUNK_BYTES - self.open.len()));
            self.open.extend_from_slice(now);
            bytes = later;
        }
    }

    /// The bytes from `offset` to the end of their chunk.
    #[inline(always)]
    pub fn piece_at(&self, offset: usize) -> &[u8] {
        let position = self.start + offset;
        &self.full.get(position / CHUNK_BYTES).unwrap_or(&self.open)[position % CHUNK_BYTES..]
    }

    #[inline]
    pub fn copy(&self, mut offset: usize, length: usize, out: &mut Vec<u8>) {
        let end = offset + length;
        // With room for what ends a reply, so that a large one is not moved again.
        out.reserve(length + 2);
        while offset < end {
            let piece = self.piece_at(offset);
            assert!(!piece.is_empty(), "copied past the end of a tape");
            let piece = &piece[..piece.len().min(end - offset)];
            out.extend_from_slice(piece);
            offset += piece.len();
        }
    }

    /// The bytes from the start to the end of its chunk.
    #[inline(always)]
    pub fn first_piece(&self) -> &[u8] {
        &self.full.front().unwrap_or(&self.open)[self.start..]
    }

    #[inline(always)]
    pub fn array_at<const N: usize>(&self, offset: usize) -> [u8; N] {
        let straddling = || std::array::from_fn(|index| self.piece_at(offset + index)[0]);
        self.piece_at(offset).first_chunk().copied().unwrap_or_else(straddling)
    }

    /// Gives the bytes of heap that it freed.
    #[inline(always)]
    pub fn discard(&mut self, length: usize) -> usize {
        let mut freed = 0;
        self.start += length;
        while self.start >= CHUNK_BYTES && self.full.pop_front().is_some() {
            std::hint::cold_path();
            self.start -= CHUNK_BYTES;
            freed += CHUNK_BYTES;
        }
        if self.start == self.open.len() && self.full.is_empty() {
            self.start = 0;
            self.open.clear();
        }
        freed
    }

    /// Frees what an emptied tape holds, and gives the bytes of heap that that was.
    pub fn trim(&mut self) -> usize {
        if self.len() == 0 && self.open.capacity() > KEPT_BYTES_MAX { std::mem::take(self).heap_bytes() } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tape_behaves_like_a_deque_of_bytes() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut tape, mut model) = (Tape::default(), Vec::new());
            for _ in 0..200 {
                let length = [random.usize(..40), random.usize(..40_000), CHUNK_BYTES, model.len()][random.usize(..4)];
                if random.bool() {
                    let mut bytes = vec![0; length.min(40_000)];
                    random.fill(&mut bytes);
                    tape.append(&bytes);
                    model.extend_from_slice(&bytes);
                } else {
                    let before = tape.heap_bytes();
                    let freed = tape.discard(model.drain(..length.min(model.len())).len()) + tape.trim();
                    assert_eq!(tape.heap_bytes() + freed, before, "seed {seed}");
                }
                let (offset, mut copy) = (random.usize(..=model.len()), Vec::new());
                tape.copy(offset, tape.len() - offset, &mut copy);
                assert!(copy == model[offset..], "seed {seed}");
                assert!(tape.heap_bytes() <= model.len() + 2 * CHUNK_BYTES, "seed {seed}");
            }
        }
    }

    #[test]
    fn a_short_tape_that_never_empties_stays_small() {
        let mut tape = Tape::default();
        tape.append(&[0; 20]);
        for _ in 0..10_000 {
            tape.append(&[0; 20]);
            tape.discard(20);
        }
        assert!(tape.heap_bytes() <= 128);
    }
}

//! One queue's messages, numbered in the order that they were sent.

use std::collections::BTreeMap;
use std::hint::cold_path;

use super::tape::Tape;
use crate::pattern::Pattern;

/// A message is packed as its length in this many little-endian bytes, then its body: in memory as in the log.
pub const LENGTH_BYTES: usize = 4;

/// A message's place in its queue.
pub type Sequence = u64;

#[derive(Default)]
pub struct Queue {
    tape: Tape,
    /// The tape holds the messages `first..end`.
    first: Sequence,
    end: Sequence,
    /// How many bytes have ever left the tape, which gives a lasting address to those that remain.
    discarded_bytes: u64,
    /// Where this queue's numbers began. Lower ones belonged to a deleted queue of the same name.
    born_at: Sequence,
    /// `end` and `first` when the queue was recovered, so that its traffic counts from the start of this run.
    recovered_at: (Sequence, Sequence),
    rarities: Option<Box<Rarities>>,
    /// Where the messages that the log has not seen begin, while the queue has changes to log.
    pub(super) unlogged: Option<Place>,
}

/// What few queues have, kept out of line.
#[derive(Default)]
struct Rarities {
    /// Messages picked for waiters that had left. They come before the tape.
    returned: BTreeMap<Sequence, Box<[u8]>>,
    /// In the order of their text.
    bindings: Vec<Pattern>,
}

/// The start of a message on the tape, or its end. It stays true as the queue changes.
#[derive(Debug, Clone, Copy, Default, PartialEq, PartialOrd)]
pub struct Place {
    pub sequence: Sequence,
    address: u64,
}

/// The oldest message of a queue.
pub enum Front<'a> {
    Whole(&'a [u8]),
    /// It lies across chunks, and has this length.
    Split(&'a Tape, usize),
}

impl Front<'_> {
    #[inline]
    pub fn len(&self) -> usize {
        match *self {
            Front::Whole(body) => body.len(),
            Front::Split(_, length) => length,
        }
    }

    #[inline(always)]
    pub fn copy_to(&self, out: &mut Vec<u8>) {
        match *self {
            Front::Whole(body) => out.extend_from_slice(body),
            Front::Split(tape, length) => tape.copy(LENGTH_BYTES, length, out),
        }
    }
}

/// Consecutive packed messages of a queue, and the fact that all before `head` have gone.
pub struct Span<'a> {
    pub head: Sequence,
    pub first: Sequence,
    pub count: u64,
    tape: &'a Tape,
    bytes: std::ops::Range<usize>,
}

impl Span<'_> {
    pub fn copy_to(&self, out: &mut Vec<u8>) {
        self.tape.copy(self.bytes.start, self.bytes.len(), out);
    }
}

impl Queue {
    pub fn starting_at(sequence: Sequence) -> Queue {
        Queue { first: sequence, end: sequence, born_at: sequence, ..Queue::default() }
    }

    #[inline]
    pub fn len(&self) -> u64 {
        self.end - self.first + self.rarities.as_ref().map_or(0, |rarities| rarities.returned.len() as u64)
    }

    /// The bytes that a checkpoint would write for the messages on the tape.
    #[inline]
    pub fn packed_bytes(&self) -> usize {
        self.tape.len()
    }

    pub fn heap_bytes(&self) -> usize {
        self.tape.heap_bytes() + self.returned().map(|(_, body)| body.len()).sum::<usize>()
    }

    /// Gives the bytes of heap that it freed.
    pub(super) fn trim(&mut self) -> usize {
        self.tape.trim()
    }

    pub(super) fn mark_recovered(&mut self) {
        self.trim();
        self.recovered_at = (self.end, self.first);
    }

    /// How many messages have come, and how many have gone, since the queue was made or recovered.
    pub fn traffic(&self) -> (u64, u64) {
        let (end, first) = self.recovered_at;
        (self.end - end.max(self.born_at), self.first - first.max(self.born_at))
    }

    pub fn born_at(&self) -> Sequence {
        self.born_at
    }

    /// The number of the oldest message, or of the next one if there is none.
    pub fn head(&self) -> Sequence {
        self.returned().next().map_or(self.first, |(sequence, _)| sequence)
    }

    #[inline]
    pub fn start(&self) -> Place {
        Place { sequence: self.first, address: self.discarded_bytes }
    }

    #[inline]
    pub fn end(&self) -> Place {
        Place { sequence: self.end, address: self.discarded_bytes + self.tape.len() as u64 }
    }

    /// Gives the bytes of heap that it took.
    #[inline(always)]
    pub fn push(&mut self, body: &[u8]) -> usize {
        self.end += 1;
        self.tape.append_pair((body.len() as u32).to_le_bytes(), body)
    }

    /// Appends `count` messages that are already packed.
    pub fn push_packed(&mut self, count: u64, packed: &[u8]) {
        self.tape.append(packed);
        self.end += count;
    }

    #[inline(always)]
    pub fn front(&self) -> Option<Front<'_>> {
        if let Some((_, body)) = self.rarities.as_ref().and_then(|rarities| rarities.returned.first_key_value()) {
            cold_path();
            return Some(Front::Whole(body));
        }
        match unpack(self.tape.first_piece()) {
            Some((body, _)) => Some(Front::Whole(body)),
            None => (self.first < self.end).then(|| Front::Split(&self.tape, self.length_at(0))),
        }
    }

    /// Removes the oldest message, which has this length. Gives the bytes that left the tape, and those of heap it freed.
    #[inline(always)]
    pub fn remove_front(&mut self, length: usize) -> (usize, usize) {
        if self.rarities.as_mut().is_some_and(|rarities| rarities.returned.pop_first().is_some()) {
            cold_path();
            return (0, length);
        }
        (LENGTH_BYTES + length, self.discard(1, LENGTH_BYTES + length))
    }

    #[inline(always)]
    fn length_at(&self, offset: usize) -> usize {
        u32::from_le_bytes(self.tape.array_at(offset)) as usize
    }

    #[inline(always)]
    fn discard(&mut self, count: u64, bytes: usize) -> usize {
        self.discarded_bytes += bytes as u64;
        self.first += count;
        self.tape.discard(bytes)
    }

    /// Removes every message before `head`. If that is past the end, numbering goes on from there.
    pub fn remove_before(&mut self, head: Sequence) {
        if let Some(rarities) = &mut self.rarities {
            rarities.returned = rarities.returned.split_off(&head);
        }
        self.skip_tape_to(head);
    }

    pub fn skip_tape_to(&mut self, first: Sequence) {
        if first >= self.end {
            self.discard(first - self.first, self.tape.len());
            self.trim();
            self.end = first;
        }
        while self.first < first {
            self.discard(1, LENGTH_BYTES + self.length_at(0));
        }
    }

    /// Puts a message that was removed back in its place. Says whether it was missing.
    pub fn put_back(&mut self, sequence: Sequence, body: Box<[u8]>) -> bool {
        sequence < self.first && self.rarities.get_or_insert_default().returned.insert(sequence, body).is_none()
    }

    pub fn returned(&self) -> impl Iterator<Item = (Sequence, &[u8])> {
        self.rarities.iter().flat_map(|rarities| &rarities.returned).map(|(&sequence, body)| (sequence, &**body))
    }

    /// What remains of the messages `from..to`.
    pub fn span(&self, from: Place, to: Place) -> Span<'_> {
        let [from, to] = [from, to].map(|place| if place < self.start() { self.start() } else { place });
        let bytes = self.offset_of(from)..self.offset_of(to);
        Span { head: self.head(), first: from.sequence, count: to.sequence - from.sequence, tape: &self.tape, bytes }
    }

    /// The place about `bytes` after `from`, and not after `limit`.
    pub fn advance(&self, from: Place, bytes: usize, limit: Sequence) -> Place {
        let mut place = if from < self.start() { self.start() } else { from };
        let enough = place.address + bytes as u64;
        while place.sequence < limit && place.address < enough {
            place.address += (LENGTH_BYTES + self.length_at(self.offset_of(place))) as u64;
            place.sequence += 1;
        }
        place
    }

    fn offset_of(&self, place: Place) -> usize {
        (place.address - self.discarded_bytes) as usize
    }

    pub fn bindings(&self) -> &[Pattern] {
        self.rarities.as_ref().map_or(&[], |rarities| &rarities.bindings)
    }

    fn find_binding(&self, glob: &Pattern) -> Result<usize, usize> {
        self.bindings().binary_search_by_key(&glob.source(), Pattern::source)
    }

    pub fn is_bound_to(&self, glob: &Pattern) -> bool {
        self.find_binding(glob).is_ok()
    }

    pub fn set_binding(&mut self, glob: &Pattern, is_bound: bool) {
        let found = self.find_binding(glob);
        let bindings = &mut self.rarities.get_or_insert_default().bindings;
        match (found, is_bound) {
            (Err(index), true) => bindings.insert(index, glob.clone()),
            (Ok(index), false) => drop(bindings.remove(index)),
            _ => {}
        }
    }
}

/// The bodies of packed messages.
#[inline]
pub fn unpack_all(packed: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::successors(unpack(packed), |(_, rest)| unpack(rest)).map(|(body, _)| body)
}

/// Splits the first message off packed ones.
#[inline]
pub fn unpack(packed: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = packed.split_first_chunk::<LENGTH_BYTES>()?;
    rest.split_at_checked(u32::from_le_bytes(*length) as usize)
}

//! An ordered map from job ids, for the way that jobs come and go: in at the back, and out near the front.
//!
//! A B-tree is at its worst with ascending keys: it compares the most, and leaves its nodes half empty. Here entries lie
//! in sorted chunks, which appending fills, so an entry costs little more than its own bytes and either end is O(1).

use std::cell::Cell;
use std::collections::{VecDeque, vec_deque};
use std::ops::Bound;

use super::JobId;

#[cfg(not(test))]
const CHUNK_MAX: usize = 256;
/// Small, so that every test splits and joins chunks.
#[cfg(test)]
const CHUNK_MAX: usize = 8;

pub type IdSet = IdMap<()>;
pub type IdRange = (Bound<JobId>, Bound<JobId>);

/// A reader may leave a note `N` on a chunk. It lasts until the chunk changes.
pub struct IdMap<V, N = ()> {
    /// None is empty, and each one's ids are below the next one's.
    chunks: VecDeque<Chunk<V, N>>,
    len: usize,
}

struct Chunk<V, N> {
    /// No id in it is lower, and every id in the chunk before is. A search for a chunk reads only these.
    floor: JobId,
    entries: VecDeque<(JobId, V)>,
    note: Cell<N>,
}

/// The part of one chunk that lies within a range.
pub struct Run<'a, V, N> {
    pub entries: vec_deque::Iter<'a, (JobId, V)>,
    pub whole_chunk: vec_deque::Iter<'a, (JobId, V)>,
    pub note: &'a Cell<N>,
}

impl<V, N: Default> Chunk<V, N> {
    fn new(floor: JobId, entries: VecDeque<(JobId, V)>) -> Self {
        Self { floor, entries, note: Cell::default() }
    }

    fn change(&mut self) -> &mut VecDeque<(JobId, V)> {
        self.note.take();
        &mut self.entries
    }
}

/// A chunk's index, and an index within it.
type Place = (usize, usize);

impl<V, N> Default for IdMap<V, N> {
    fn default() -> Self {
        Self { chunks: VecDeque::new(), len: 0 }
    }
}

impl<V, N: Default> IdMap<V, N> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn last_id(&self) -> Option<JobId> {
        self.chunks.back()?.entries.back().map(|(id, _)| *id)
    }

    pub fn get(&self, id: JobId) -> Option<&V> {
        self.find(id).ok().map(|(chunk, index)| &self.chunks[chunk].entries[index].1)
    }

    pub fn get_mut(&mut self, id: JobId) -> Option<&mut V> {
        self.find(id).ok().map(|(chunk, index)| &mut self.chunks[chunk].change()[index].1)
    }

    /// Replaces any value that `id` had.
    pub fn insert(&mut self, id: JobId, value: V) {
        let (mut at, mut index) = match self.find(id) {
            Ok((chunk, index)) => return self.chunks[chunk].change()[index].1 = value,
            Err(place) => place,
        };
        if self.chunks.is_empty() {
            self.chunks.push_back(Chunk::new(id, VecDeque::new()));
        } else if index == CHUNK_MAX {
            (at, index) = (at + 1, 0);
            if self.chunks.get(at).is_none_or(|next| next.entries.len() == CHUNK_MAX) {
                self.chunks.insert(at, Chunk::new(id, VecDeque::with_capacity(CHUNK_MAX)));
            }
        } else if self.chunks[at].entries.len() == CHUNK_MAX {
            let mut entries = VecDeque::with_capacity(CHUNK_MAX);
            // A run that arrives a little late splits chunks near their ends, and leaves them fuller than half.
            entries.extend(self.chunks[at].change().drain(index.clamp(CHUNK_MAX / 2, CHUNK_MAX * 3 / 4)..));
            self.chunks.insert(at + 1, Chunk::new(entries[0].0, entries));
            return self.insert(id, value);
        }
        let chunk = &mut self.chunks[at];
        chunk.floor = chunk.floor.min(id);
        if index == chunk.entries.len() {
            chunk.change().push_back((id, value));
        } else {
            chunk.change().insert(index, (id, value));
        }
        self.len += 1;
    }

    pub fn remove(&mut self, id: JobId) -> Option<V> {
        let (at, index) = self.find(id).ok()?;
        let entries = self.chunks[at].change();
        let (_, value) = if index == 0 { entries.pop_front() } else { entries.remove(index) }?;
        self.len -= 1;
        if entries.len() <= CHUNK_MAX / 4 {
            self.merge_sparse_chunk(at);
        }
        Some(value)
    }

    /// Merges a sparse chunk with a neighbour, so that a few long-lived jobs do not hold a chunk each.
    fn merge_sparse_chunk(&mut self, at: usize) {
        let len = self.chunks[at].entries.len();
        let has_room =
            |other: usize| self.chunks.get(other).is_some_and(|it| it.entries.len() + len <= CHUNK_MAX * 3 / 4);
        let right = match len {
            0 => return drop(self.chunks.remove(at)),
            _ if at > 0 && has_room(at - 1) => at,
            _ if has_room(at + 1) => at + 1,
            _ => return,
        };
        let mut joined = self.chunks.remove(right).expect("it was just seen").entries;
        let left = self.chunks[right - 1].change();
        left.reserve_exact(joined.len());
        left.append(&mut joined);
    }

    /// The entries within `range`, of which one end must be unbounded or the two in order.
    pub fn range(&self, range: IdRange) -> impl DoubleEndedIterator<Item = &(JobId, V)> {
        self.runs(range).flat_map(|run| run.entries)
    }

    /// The same, a chunk at a time.
    pub fn runs(&self, (start, end): IdRange) -> impl DoubleEndedIterator<Item = Run<'_, V, N>> {
        let edge = |id, after: bool| {
            self.find(id).map_or_else(|gap| gap, |(chunk, index)| (chunk, index + usize::from(after)))
        };
        let (first, skip) = match start {
            Bound::Unbounded => (0, 0),
            Bound::Included(id) => edge(id, false),
            Bound::Excluded(id) => edge(id, true),
        };
        let (last, keep) = match end {
            Bound::Unbounded => (self.chunks.len(), 0),
            Bound::Included(id) => edge(id, true),
            Bound::Excluded(id) => edge(id, false),
        };
        (first..self.chunks.len().min(last + 1)).map(move |at| {
            let Chunk { entries, note, .. } = &self.chunks[at];
            let within = if at == first { skip } else { 0 }..if at == last { keep } else { entries.len() };
            Run { entries: entries.range(within), whole_chunk: entries.iter(), note }
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = &(JobId, V)> {
        self.chunks.iter().flat_map(|chunk| &chunk.entries)
    }

    pub fn into_values(self) -> impl Iterator<Item = V> {
        self.chunks.into_iter().flat_map(|chunk| chunk.entries).map(|(_, value)| value)
    }

    /// Where `id` is, or else where it would go.
    #[inline]
    fn find(&self, id: JobId) -> Result<Place, Place> {
        let Some(last) = self.chunks.back() else { return Err((0, 0)) };
        let at = match self.chunks.get(1) {
            _ if id >= last.floor => self.chunks.len() - 1,
            Some(second) if id >= second.floor => self.chunks.partition_point(|chunk| chunk.floor <= id) - 1,
            _ => 0,
        };
        let entries = &self.chunks[at].entries;
        match (entries.front(), entries.back()) {
            (Some((front, _)), _) if *front == id => Ok((at, 0)),
            (_, Some((back, _))) if *back < id => Err((at, entries.len())),
            _ => entries.binary_search_by_key(&id, |(id, _)| *id).map(|index| (at, index)).map_err(|index| (at, index)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_behaves_like_a_b_tree_and_stays_dense() {
        for seed in 0..40 {
            let (mut random, mut map, mut model) =
                (fastrand::Rng::with_seed(seed), IdMap::<_>::default(), BTreeMap::new());
            for round in 0..60 {
                // A run that ascends, descends or scatters, of one kind of change.
                let (start, stride, removes) = (random.i64(0..500), [1, -1, 37][random.usize(..3)], random.bool());
                for step in 0..random.i64(1..150) {
                    let id = JobId::from_bits((start + step * stride).rem_euclid(500) as u64);
                    if removes {
                        assert_eq!(map.remove(id), model.remove(&id), "seed {seed}");
                    } else {
                        map.insert(id, round);
                        model.insert(id, round);
                    }
                }
                let [low, high] = [0..250, 250..500].map(|ids| {
                    let id = JobId::from_bits(random.u64(ids));
                    assert_eq!(map.get(id), model.get(&id), "seed {seed}");
                    [Bound::Unbounded, Bound::Included(id), Bound::Excluded(id)][random.usize(..3)]
                });
                let expected = || model.range((low, high)).map(|(id, value)| (*id, *value));
                assert!(map.range((low, high)).copied().eq(expected()), "seed {seed}");
                assert!(map.range((low, high)).rev().copied().eq(expected().rev()), "seed {seed}");
                assert_eq!((map.len(), map.last_id()), (model.len(), model.keys().next_back().copied()));
                assert!(map.chunks.len() <= 2 + map.len() / 2, "seed {seed}");
            }
        }
    }
}

//! Unique keys and batch keys, as the core that owns their hash knows them.
//!
//! A claim is only a pointer from a hash to a job. Whether that job has the key, and holds it now, is for the job's
//! owner to say, so a stale claim or a collision of hashes costs a look and changes no answer. An enqueue reserves its
//! hashes while it looks and writes, and rivals wait in line.

use std::collections::{BTreeSet, VecDeque};

use hashbrown::HashMap;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{JobId, Key};

/// How many of the claims on each hash a reservation returns.
pub const CLAIM_PAGE_SIZE: usize = 4;
const SLOT_BITS: u32 = crate::layout::SLOTS.ilog2();

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KeyHash(u64);

impl KeyHash {
    pub fn of(key: &Key) -> Self {
        Self(match key {
            Key::Unique { key, .. } => xxh3_64_with_seed(key.as_bytes(), 1),
            Key::Batch(batch) => xxh3_64_with_seed(batch.key.as_bytes(), 2),
        })
    }

    /// The slot whose owner keeps the claims on this hash.
    pub fn slot(self) -> u16 {
        (self.0 >> (64 - SLOT_BITS)) as u16
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Claim {
    pub hash: KeyHash,
    pub id: JobId,
}

/// One core's claims. `Caller` stands for whoever waits for a reservation.
pub struct Claims<Caller> {
    /// One claim for each hash, by slot. A table that grows stops to move all that it holds, so each is kept small.
    tables: Vec<HashMap<KeyHash, JobId>>,
    /// The further claims on a hash.
    further: BTreeSet<Claim>,
    len: usize,
    reserved: HashMap<KeyHash, VecDeque<(Caller, Vec<Claim>)>>,
}

impl<Caller> Default for Claims<Caller> {
    fn default() -> Self {
        Self {
            tables: vec![HashMap::new(); 1 << SLOT_BITS],
            further: BTreeSet::new(),
            len: 0,
            reserved: HashMap::new(),
        }
    }
}

impl<Caller> Claims<Caller> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn add(&mut self, claim: Claim) {
        if !self.further.contains(&claim) {
            let is_new = match self.tables[usize::from(claim.hash.slot())].try_insert(claim.hash, claim.id) {
                Ok(_) => true,
                Err(taken) => *taken.entry.get() != claim.id && self.further.insert(claim),
            };
            self.len += usize::from(is_new);
        }
    }

    pub fn remove(&mut self, claim: Claim) {
        let table = &mut self.tables[usize::from(claim.hash.slot())];
        let is_first = table.get(&claim.hash) == Some(&claim.id);
        if is_first {
            table.remove(&claim.hash);
            if table.len() < table.capacity() / 8 {
                table.shrink_to_fit();
            }
        }
        self.len -= usize::from(is_first || self.further.remove(&claim));
    }

    /// Appends to `claims` the newest `count` claims on `hash` with ids below `before`, oldest first.
    pub fn list_newest(&self, hash: KeyHash, before: JobId, count: usize, claims: &mut Vec<Claim>) {
        let start = claims.len();
        let first = self.tables[usize::from(hash.slot())].get(&hash).filter(|id| **id < before);
        let further = self.further.range(Claim { hash, id: JobId::from_bits(0) }..Claim { hash, id: before });
        claims.extend(further.rev().take(count).copied().chain(first.map(|&id| Claim { hash, id })));
        claims[start..].sort_unstable();
        if claims.len() - start > count {
            claims.remove(start);
        }
    }

    /// Reserves all the hashes of `wanted`, which is sorted, or waits holding none. On success it gives back the caller
    /// with the newest [`CLAIM_PAGE_SIZE`] claims that were on each hash before, sorted.
    ///
    /// The wanted claims are entered now, before their jobs exist, so that the news of a job's end cannot come first.
    pub fn reserve(&mut self, caller: Caller, wanted: Vec<Claim>) -> Option<(Caller, Vec<Claim>)> {
        if let Some(taken) = wanted.iter().find(|claim| self.reserved.contains_key(&claim.hash)) {
            self.reserved.entry(taken.hash).or_default().push_back((caller, wanted));
            return None;
        }
        let mut earlier = Vec::new();
        for same_hash in wanted.chunk_by(|a, b| a.hash == b.hash) {
            let hash = same_hash[0].hash;
            self.list_newest(hash, JobId::from_bits(u64::MAX), CLAIM_PAGE_SIZE, &mut earlier);
            same_hash.iter().for_each(|claim| self.add(*claim));
            self.reserved.insert(hash, VecDeque::new());
        }
        Some((caller, earlier))
    }

    /// Ends a reservation, and returns those that can now be granted.
    pub fn release(&mut self, hashes: &[KeyHash]) -> Vec<(Caller, Vec<Claim>)> {
        let lines = hashes.iter().filter_map(|hash| self.reserved.remove_entry(hash));
        let lines: Vec<_> = lines.filter(|(_, line)| !line.is_empty()).collect();
        let mut granted = Vec::new();
        for (hash, mut line) in lines {
            while !self.reserved.contains_key(&hash)
                && let Some((caller, wanted)) = line.pop_front()
            {
                granted.extend(self.reserve(caller, wanted));
            }
            if let Some(newcomers) = self.reserved.get_mut(&hash) {
                line.append(newcomers);
                *newcomers = line;
            }
        }
        granted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claim(hash: u64, id: u64) -> Claim {
        Claim { hash: KeyHash(hash), id: JobId::new(id, 0) }
    }

    #[test]
    fn rivals_wait_in_line_and_each_sees_the_claims_before_it() {
        let mut claims = Claims::default();
        assert_eq!(claims.reserve("first", vec![claim(7, 1)]), Some(("first", vec![])));
        assert_eq!(claims.reserve("second", vec![claim(7, 2)]), None);
        assert_eq!(claims.reserve("third", vec![claim(7, 3)]), None);
        assert_eq!(claims.release(&[KeyHash(7)]), [("second", vec![claim(7, 1)])]);
        claims.remove(claim(7, 2));
        assert_eq!(claims.release(&[KeyHash(7)]), [("third", vec![claim(7, 1)])]);
    }

    #[test]
    fn a_waiting_reservation_holds_none_of_its_hashes() {
        let mut claims = Claims::default();
        claims.reserve("holder of 2", vec![claim(2, 1)]);
        assert_eq!(claims.reserve("both", vec![claim(1, 2), claim(2, 3)]), None);
        assert!(claims.reserve("holder of 1", vec![claim(1, 4)]).is_some());
        assert_eq!(claims.release(&[KeyHash(2)]), []);
        assert_eq!(claims.release(&[KeyHash(1)]), [("both", vec![claim(1, 4), claim(2, 1)])]);
    }
}

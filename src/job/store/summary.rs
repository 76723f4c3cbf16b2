//! Which statuses and types occur in a chunk of jobs, so that a search for a rare one can pass over the rest.
//!
//! A search works a chunk's summary out, and a change to the chunk forgets it. So enqueues and takes keep no index for
//! this, and a chunk is read once for all the searches between two of its changes.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;

use crate::job::{Filter, Job, Name, Status};

/// A bit for each status, and a Bloom filter of types. It is empty until it has been worked out.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Summary {
    statuses: u8,
    kinds: [u64; 3],
}

impl Summary {
    const ANYTHING: Self = Self { statuses: u8::MAX, kinds: [u64::MAX; 3] };

    pub fn of<'a>(jobs: impl Iterator<Item = &'a Job> + Clone) -> Self {
        Self {
            statuses: status_bits(jobs.clone().map(|job| job.state.status)),
            kinds: kind_bits(jobs.map(|job| &job.kind)),
        }
    }

    /// What a filter can match. `None` if it names neither statuses nor types.
    pub fn wanted_by(filter: &Filter) -> Option<Self> {
        let statuses =
            filter.statuses.as_ref().map_or(Self::ANYTHING.statuses, |list| status_bits(list.iter().copied()));
        let kinds = filter.kinds.as_ref().map_or(Self::ANYTHING.kinds, |list| kind_bits(list.iter()));
        Some(Self { statuses, kinds }).filter(|wanted| *wanted != Self::ANYTHING)
    }

    pub fn is_known(self) -> bool {
        self.statuses != 0
    }

    pub fn rules_out(self, wanted: Self) -> bool {
        let lacks_kinds = self.kinds.iter().zip(wanted.kinds).any(|(present, wanted)| present & wanted == 0);
        self.is_known() && (self.statuses & wanted.statuses == 0 || lacks_kinds)
    }
}

fn status_bits(statuses: impl Iterator<Item = Status>) -> u8 {
    statuses.fold(0, |bits, status| bits | 1 << status as u8)
}

/// A type sets one bit in each word.
fn kind_bits<'a>(kinds: impl Iterator<Item = &'a Name>) -> [u64; 3] {
    kinds.fold([0; 3], |words, kind| {
        let hash = FixedState::default().hash_one(kind).to_le_bytes();
        std::array::from_fn(|index| words[index] | 1 << (hash[index] % 64))
    })
}

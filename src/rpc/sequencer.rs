//! A total order for messages that one shard sends to several shards in one step.
//!
//! The sender enqueues all of the step's packets first, and only then takes a sequence number for them. So a receiver
//! that reads the counter and then scans its channels finds every packet with that number or a lower one. Handling those
//! in ascending order gives every shard the same order, and no shard waits for another.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

/// Some of the step's packets may not be in their channels yet.
const UNPUBLISHED: u64 = 0;
/// All of the step's packets are in their channels, so any shard may assign the number.
const PUBLISHED: u64 = 1;

/// The last sequence number assigned.
#[repr(align(128))]
pub struct Sequencer(AtomicU64);

impl Default for Sequencer {
    fn default() -> Self {
        Self(AtomicU64::new(PUBLISHED))
    }
}

/// A packet's position in the total order.
#[derive(Clone)]
pub enum Position {
    /// The sequence number that all packets of one step share, once it is assigned.
    Ordered(Arc<AtomicU64>),
    /// Anywhere after this sequence number, which was the last one when the packet was sent.
    After(u64),
}

/// A resolved [`Position`], by which a receiver sorts its packets.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SortKey {
    pub sequence_number: u64,
    is_after: bool,
}

impl Sequencer {
    pub fn get_last_number(&self) -> u64 {
        self.0.load(SeqCst)
    }

    pub fn create_position(&self, is_ordered: bool) -> Position {
        if is_ordered {
            Position::Ordered(Arc::new(UNPUBLISHED.into()))
        } else {
            Position::After(self.get_last_number())
        }
    }

    /// Assigns the sequence number of `position`. All packets that share it must be in their channels.
    pub fn publish_position(&self, position: &Position) {
        if let Position::Ordered(slot) = position {
            slot.store(PUBLISHED, SeqCst);
            self.resolve_position(position);
        }
    }

    /// Returns `None` for an unpublished position, whose number will exceed all that are assigned now.
    pub fn resolve_position(&self, position: &Position) -> Option<SortKey> {
        let slot = match position {
            Position::After(last) => return Some(SortKey { sequence_number: *last, is_after: true }),
            Position::Ordered(slot) => slot,
        };
        let sequence_number = match slot.load(SeqCst) {
            UNPUBLISHED => return None,
            // The sender may be preempted between taking a number and storing it, so a receiver competes to assign one.
            PUBLISHED => {
                let candidate = self.0.fetch_add(1, SeqCst) + 1;
                slot.compare_exchange(PUBLISHED, candidate, SeqCst, SeqCst).err().unwrap_or(candidate)
            }
            assigned => assigned,
        };
        Some(SortKey { sequence_number, is_after: false })
    }
}

//! Rebuilds queues from their records, which must come in the order that they were written.
//!
//! A checkpoint is written while its queues change, so the log that follows it may tell again of messages that it holds,
//! or has already lost. Sequence numbers make that harmless.

use hashbrown::HashMap;

use super::record::Change;
use crate::layout::Layout;
use crate::name::{Name, NameTable};
use crate::pattern::Pattern;
use crate::queue::{Queue, Queues, Sequence, unpack};

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ReplayError {
    #[error("a record is malformed")]
    Malformed,
    /// The record was applied all the same, so that a repair can go on.
    #[error("queue {queue} lacks {count} messages")]
    Gap { queue: Name, count: u64 },
}

/// The queues of one share of the slots.
#[derive(Default)]
pub struct QueueReplay {
    queues: NameTable<Queue>,
    /// The numbers of lost messages, in order. A queue's tape has no holes, so later messages are numbered lower.
    gaps: HashMap<Name, Vec<std::ops::Range<Sequence>>>,
}

impl QueueReplay {
    pub fn apply(&mut self, name: &[u8], change: Change<'_>) -> Result<(), ReplayError> {
        let row = match self.queues.find(name) {
            Some(row) => row,
            None => self.queues.insert(Name::new(name).map_err(|_| ReplayError::Malformed)?, Queue::default()),
        };
        let gaps = self.gaps.get(name).map_or(&[][..], Vec::as_slice);
        let renumber = |number: Sequence| {
            number - gaps.iter().map(|gap| number.clamp(gap.start, gap.end) - gap.start).sum::<u64>()
        };
        let queue = &mut self.queues[row];
        match change {
            Change::Messages { head, first, count, packed } => {
                let (head, start) = (renumber(head), renumber(first));
                queue.remove_before(head);
                if queue.start() == queue.end() && start > queue.end().sequence {
                    queue.skip_tape_to(start);
                }
                let end = queue.end().sequence;
                let known = end.saturating_sub(start).min(count);
                let new = skip_messages(packed, known).ok_or(ReplayError::Malformed)?;
                if skip_messages(new, count - known) != Some(&[]) {
                    return Err(ReplayError::Malformed);
                }
                queue.push_packed(count - known, new);
                if start > end {
                    let (queue, count) = (self.queues.name(row).clone(), start - end);
                    self.gaps.entry(queue.clone()).or_default().push(first - count..first);
                    return Err(ReplayError::Gap { queue, count });
                }
            }
            Change::Returned { sequence, body } => {
                let sequence = renumber(sequence);
                if queue.start() == queue.end() && sequence >= queue.end().sequence {
                    queue.skip_tape_to(sequence + 1);
                }
                queue.put_back(sequence, body.into());
            }
            Change::Binding { glob, is_bound } => {
                let glob = str::from_utf8(glob).ok().and_then(|glob| Pattern::glob(glob).ok());
                queue.set_binding(&glob.ok_or(ReplayError::Malformed)?, is_bound);
            }
            Change::Deleted => {
                self.queues.remove(row);
                self.gaps.remove(name);
            }
        }
        Ok(())
    }

    /// Deals the queues of `shares` out again, one share for each core of `layout`.
    pub fn partition_by_shard(shares: Vec<QueueReplay>, layout: Layout) -> Vec<QueueReplay> {
        if shares.len() == layout.core_count() {
            return shares;
        }
        let mut dealt: Vec<_> = layout.cores().map(|_| QueueReplay::default()).collect();
        for mut share in shares {
            for (name, queue) in share.queues.into_entries() {
                let owner = &mut dealt[layout.owner_of(name.as_bytes()).index()];
                owner.gaps.extend(share.gaps.remove_entry(&name));
                owner.queues.insert(name, queue);
            }
        }
        dealt
    }

    pub fn finish(self) -> Queues {
        Queues::recovered(self.queues)
    }
}

fn skip_messages(packed: &[u8], count: u64) -> Option<&[u8]> {
    (0..count).try_fold(packed, |packed, _| Some(unpack(packed)?.1))
}

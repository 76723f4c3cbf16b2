//! Writes a core's queues for a checkpoint, a slice at a time, while they go on changing.

use super::{Change, Frame, Record};
use crate::name::{Name, Row};
use crate::queue::{Place, Queue, Queues, Sequence};

/// About how much one slice holds: small enough that clients do not notice it being copied.
/// Tests use tiny slices, so that queues change between them.
const SLICE_BYTES: usize = if cfg!(test) { 64 } else { 256 * 1024 };
const SLICE_ROWS: usize = 4096;

/// How far a snapshot has come.
#[derive(Default)]
pub struct QueueSnapshot {
    row: Row,
    partial: Option<Partial>,
}

/// A queue of which some has been written.
struct Partial {
    name: Name,
    born_at: Sequence,
    next: Place,
    /// The queue's end when it was begun. Later messages are in the log that follows the checkpoint.
    limit: Sequence,
}

impl QueueSnapshot {
    /// Adds the next slice to `frame`, and says whether it was the last.
    pub fn write_slice(&mut self, queues: &Queues, frame: &mut Frame) -> bool {
        for _ in 0..SLICE_ROWS {
            let entry = queues.table().get(self.row);
            let is_same =
                |it: &Partial| entry.is_some_and(|(name, queue)| (name, queue.born_at()) == (&it.name, it.born_at));
            if let Some(gone) = self.partial.take_if(|partial| !is_same(partial)) {
                // Otherwise the log's later messages would seem to follow a gap.
                frame.put(Record::Queue { name: gone.name.as_bytes(), change: Change::Deleted });
            } else if queues.table().ends_before(self.row) {
                return true;
            } else if let Some((name, queue)) = entry {
                self.write_queue(name, queue, frame);
            }
            if self.partial.is_none() {
                self.row = self.row.next();
            }
            if frame.body_bytes() >= SLICE_BYTES {
                break;
            }
        }
        false
    }

    fn write_queue(&mut self, name: &Name, queue: &Queue, frame: &mut Frame) {
        let begun = self.partial.take();
        let (from, limit) = begun.as_ref().map_or((queue.start(), queue.end().sequence), |it| (it.next, it.limit));
        let next = queue.advance(from, SLICE_BYTES, limit);
        // All that earlier slices hold from before the tape's start is gone, but for what has been put back.
        let mut span = queue.span(from, next);
        span.head = queue.start().sequence;
        frame.put_span(name, &span);
        let returned = queue.returned().map(|(sequence, body)| Change::Returned { sequence, body });
        let globs = if begun.is_none() { queue.bindings() } else { &[] };
        let bindings = globs.iter().map(|glob| Change::Binding { glob: glob.source().as_bytes(), is_bound: true });
        returned.chain(bindings).for_each(|change| frame.put(Record::Queue { name: name.as_bytes(), change }));
        if next.sequence < limit {
            self.partial = Some(Partial { name: name.clone(), born_at: queue.born_at(), next, limit });
        }
    }
}

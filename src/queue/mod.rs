//! One core's plain queues, as synchronous state.
//!
//! Sends and receives are not logged one by one. A queue notes that it has changed, and once a turn the shard collects
//! one [`Span`] from each such queue: its new head, and those of its new messages that are still there.

mod messages;
mod tape;
mod waiters;

pub use messages::{Front, LENGTH_BYTES, Place, Queue, Sequence, Span, unpack, unpack_all};
pub use waiters::{WaitLists, Waiters};

use crate::name::{Name, NameTable, Row};
use crate::pattern::Pattern;

/// What a checkpoint spends on a queue and on a binding, beside their text. What is left out of the live bytes passes
/// for garbage, which checkpoints would then try to collect for ever.
const QUEUE_RECORD_BYTES: usize = 30;
const BINDING_RECORD_BYTES: usize = 6;

#[derive(Default)]
pub struct Queues {
    table: NameTable<Queue>,
    changed: Changed,
    /// Above the numbers of every deleted queue, so that a new queue of the same name never repeats them.
    next_birth: Sequence,
    totals: Totals,
}

/// Rows that may have changes to log.
#[derive(Default)]
struct Changed(Vec<Row>);

impl Changed {
    /// Notes that a queue is about to change, so that the log hears of it.
    #[inline(always)]
    fn note(&mut self, row: Row, queue: &mut Queue) {
        if queue.unlogged.is_none() {
            queue.unlogged = Some(queue.end());
            self.0.push(row);
        }
    }
}

/// Sums over a core's queues.
#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub struct Totals {
    pub messages: u64,
    pub heap_bytes: usize,
    /// About what a checkpoint would write.
    pub live_bytes: usize,
}

impl Totals {
    fn with_row(name: &Name, queue: &Queue) -> Totals {
        let name_bytes = name.as_bytes().len();
        let mut totals =
            Totals { messages: queue.len(), heap_bytes: queue.heap_bytes(), live_bytes: queue.packed_bytes() };
        totals.heap_bytes += NameTable::<Queue>::ROW_BYTES + name_bytes;
        totals.live_bytes += QUEUE_RECORD_BYTES + name_bytes;
        totals.live_bytes += queue.bindings().iter().map(|glob| binding_record_bytes(name, glob)).sum::<usize>();
        totals
    }

    fn replace(&mut self, old: Totals, new: Totals) {
        self.messages = self.messages + new.messages - old.messages;
        self.heap_bytes = self.heap_bytes + new.heap_bytes - old.heap_bytes;
        self.live_bytes = self.live_bytes + new.live_bytes - old.live_bytes;
    }
}

fn binding_record_bytes(queue: &Name, glob: &Pattern) -> usize {
    BINDING_RECORD_BYTES + queue.as_bytes().len() + glob.source().len()
}

impl Queues {
    /// Takes over queues that the log already describes.
    pub fn recovered(mut table: NameTable<Queue>) -> Queues {
        table.values_mut().for_each(Queue::mark_recovered);
        let mut totals = Totals::default();
        table.iter().for_each(|(name, queue)| totals.replace(Totals::default(), Totals::with_row(name, queue)));
        Queues { table, totals, ..Queues::default() }
    }

    #[inline]
    pub fn table(&self) -> &NameTable<Queue> {
        &self.table
    }

    #[inline]
    pub fn totals(&self) -> Totals {
        self.totals
    }

    /// Adds an empty queue under a name that has none.
    pub fn create(&mut self, name: Name) -> Row {
        let queue = Queue::starting_at(self.next_birth);
        self.totals.replace(Totals::default(), Totals::with_row(&name, &queue));
        let row = self.table.insert(name, queue);
        self.changed.note(row, &mut self.table[row]);
        row
    }

    pub fn delete(&mut self, row: Row) -> (Name, Queue) {
        let (name, queue) = self.table.remove(row);
        self.totals.replace(Totals::with_row(&name, &queue), Totals::default());
        self.next_birth = self.next_birth.max(queue.end().sequence + 1);
        (name, queue)
    }

    #[inline(always)]
    pub fn push(&mut self, row: Row, body: &[u8]) {
        let queue = &mut self.table[row];
        self.changed.note(row, queue);
        self.totals.live_bytes += LENGTH_BYTES + body.len();
        self.totals.messages += 1;
        self.totals.heap_bytes += queue.push(body);
    }

    /// Shows the oldest message to `read` and removes it, if there is one. If not, there is nothing to log.
    #[inline(always)]
    pub fn pop(&mut self, row: Row, read: impl FnOnce(&Front<'_>)) -> bool {
        let queue = &mut self.table[row];
        let Some(front) = queue.front() else { return false };
        read(&front);
        let length = front.len();
        self.changed.note(row, queue);
        let (packed_bytes, heap_bytes) = queue.remove_front(length);
        self.totals.live_bytes -= packed_bytes;
        self.totals.heap_bytes -= heap_bytes;
        self.totals.messages -= 1;
        true
    }

    /// Puts a message that was removed back in its place.
    pub fn put_back(&mut self, row: Row, sequence: Sequence, body: Box<[u8]>) {
        let (queue, length) = (&mut self.table[row], body.len());
        self.changed.note(row, queue);
        if queue.put_back(sequence, body) {
            self.totals.heap_bytes += length;
            self.totals.messages += 1;
        }
    }

    /// Adds a binding that the queue lacks, or removes one that it has.
    pub fn set_binding(&mut self, row: Row, glob: &Pattern, is_bound: bool) {
        let bytes = binding_record_bytes(self.table.name(row), glob);
        let (queue, totals) = (&mut self.table[row], &mut self.totals);
        self.changed.note(row, queue);
        queue.set_binding(glob, is_bound);
        totals.live_bytes = if is_bound { totals.live_bytes + bytes } else { totals.live_bytes - bytes };
    }

    pub fn has_changes(&self) -> bool {
        !self.changed.0.is_empty()
    }

    /// Hands over what the log has not yet seen of one queue.
    pub fn take_change(&mut self, row: Row, log: impl FnOnce(&Name, &Queue, Span<'_>)) {
        if let Some((name, queue)) = self.table.get_mut(row)
            && let Some(from) = queue.unlogged.take()
        {
            log(name, queue, queue.span(from, queue.end()));
        }
    }

    /// Also frees the buffers of queues that have ended up empty. Until now they may have been filled again.
    pub fn take_changes(&mut self, mut log: impl FnMut(&Name, &Queue, Span<'_>)) {
        while let Some(row) = self.changed.0.pop() {
            self.take_change(row, &mut log);
            self.totals.heap_bytes -= self.table.get_mut(row).map_or(0, |(_, queue)| queue.trim());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pop(queues: &mut Queues, row: Row) -> Option<String> {
        let mut body = Vec::new();
        queues.pop(row, |front| front.copy_to(&mut body)).then(|| String::from_utf8(body).unwrap())
    }

    fn queue_of(bodies: &[&str]) -> (Queues, Row) {
        let mut queues = Queues::default();
        let row = queues.create(Name::new(b"q").unwrap());
        bodies.iter().for_each(|body| queues.push(row, body.as_bytes()));
        (queues, row)
    }

    #[test]
    fn messages_that_were_put_back_come_first_in_their_old_order() {
        let (mut queues, row) = queue_of(&["a", "b", "c", ""]);
        (0..3).for_each(|_| drop(pop(&mut queues, row)));
        queues.put_back(row, 0, b"a"[..].into());
        queues.put_back(row, 2, b"c"[..].into());
        assert_eq!(queues.totals().messages, 3);
        assert_eq!(std::iter::from_fn(|| pop(&mut queues, row)).collect::<Vec<_>>(), ["a", "c", ""]);
    }

    #[test]
    fn a_message_received_in_the_turn_that_sent_it_is_not_logged() {
        let (mut queues, row) = queue_of(&["a", "b"]);
        pop(&mut queues, row);
        let mut spans = Vec::new();
        queues.take_changes(|_, _, span| {
            let mut packed = Vec::new();
            span.copy_to(&mut packed);
            spans.push((span.head, span.first, span.count, packed));
        });
        assert_eq!(spans, [(1, 1, 1, b"\x01\0\0\0b".to_vec())]);
        assert!(!queues.has_changes());
    }

    #[test]
    fn deleting_a_queue_gives_back_all_that_it_counted_but_not_its_numbers() {
        let (mut queues, row) = queue_of(&["a", "b", &"c".repeat(40_000)]);
        (0..2).for_each(|_| drop(pop(&mut queues, row)));
        queues.put_back(row, 0, b"a"[..].into());
        let (name, _) = queues.delete(row);
        assert_eq!(queues.totals(), Totals::default());
        let row = queues.create(name);
        assert!(queues.table()[row].head() > 1);
    }
}

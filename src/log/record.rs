//! The records in a frame's body: a kind in one byte, a length in four, and the fields. Numbers are little-endian.

use super::Frame;
use crate::name::Name;
use crate::queue::{Sequence, Span};

const MESSAGES: u8 = 1;
const DELETED: u8 = 2;
const RETURNED: u8 = 3;
const BOUND: u8 = 4;
const UNBOUND: u8 = 5;
const END_OF_FILE: u8 = 6;
const JOBS: u8 = 16;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Record<'a> {
    Queue {
        name: &'a [u8],
        change: Change<'a>,
    },
    /// The core went on in its next file.
    EndOfFile,
    /// Entries that only the job rules can read.
    Jobs(&'a [u8]),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Change<'a> {
    /// The queue exists, has lost all before `head`, and holds `count` messages from `first` on.
    Messages {
        head: Sequence,
        first: Sequence,
        count: u64,
        packed: &'a [u8],
    },
    Deleted,
    /// A message went back to the head of the queue, as its waiter had left.
    Returned {
        sequence: Sequence,
        body: &'a [u8],
    },
    Binding {
        glob: &'a [u8],
        is_bound: bool,
    },
}

/// A frame's checksums hold, but its body is not made of records.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("a record is malformed")]
pub struct MalformedRecord;

impl Frame {
    pub fn put(&mut self, record: Record<'_>) {
        match record {
            Record::Queue { name, change } => self.put_change(name, change, |_| ()),
            Record::EndOfFile => self.put_fields(END_OF_FILE, |_| ()),
            Record::Jobs(entries) => self.put_jobs(|out| out.extend_from_slice(entries)),
        }
    }

    /// Puts a [`Record::Jobs`] whose entries `write` appends in place.
    pub fn put_jobs<R>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> R) -> R {
        self.put_fields(JOBS, write)
    }

    /// Puts a [`Change::Messages`] straight from a queue's memory.
    #[inline]
    pub fn put_span(&mut self, name: &Name, span: &Span<'_>) {
        let change = Change::Messages { head: span.head, first: span.first, count: span.count, packed: &[] };
        self.put_change(name.as_bytes(), change, |out| span.copy_to(out));
    }

    #[inline(always)]
    fn put_change(&mut self, name: &[u8], change: Change<'_>, more: impl FnOnce(&mut Vec<u8>)) {
        let (kind, numbers, bytes): (_, &[u64], &[u8]) = match change {
            Change::Messages { head, first, count, packed } => (MESSAGES, &[head, first, count], packed),
            Change::Deleted => (DELETED, &[], &[]),
            Change::Returned { sequence, body } => (RETURNED, &[sequence], body),
            Change::Binding { glob, is_bound } => (if is_bound { BOUND } else { UNBOUND }, &[], glob),
        };
        self.put_fields(kind, |out| {
            out.push(name.len() as u8);
            out.extend_from_slice(name);
            numbers.iter().for_each(|number| out.extend_from_slice(&number.to_le_bytes()));
            out.extend_from_slice(bytes);
            more(out);
        });
    }

    #[inline(always)]
    fn put_fields<R>(&mut self, kind: u8, write: impl FnOnce(&mut Vec<u8>) -> R) -> R {
        self.bytes.extend_from_slice(&[kind, 0, 0, 0, 0]);
        let start = self.bytes.len();
        let result = write(&mut self.bytes);
        // A record too long for this makes its frame too long to be written.
        let length = (self.bytes.len() - start) as u32;
        self.bytes[start - 4..start].copy_from_slice(&length.to_le_bytes());
        result
    }
}

/// The records of a frame's body.
pub fn records(mut body: &[u8]) -> impl Iterator<Item = Result<Record<'_>, MalformedRecord>> {
    std::iter::from_fn(move || {
        let &kind = body.split_off_first()?;
        let record = take_array(&mut body)
            .and_then(|length| body.split_off(..u32::from_le_bytes(length) as usize))
            .and_then(|fields| decode(kind, fields));
        if record.is_none() {
            body = &[];
        }
        Some(record.ok_or(MalformedRecord))
    })
}

fn decode(kind: u8, mut fields: &[u8]) -> Option<Record<'_>> {
    match kind {
        END_OF_FILE => return Some(Record::EndOfFile),
        JOBS => return Some(Record::Jobs(fields)),
        _ => {}
    }
    let &name_length = fields.split_off_first()?;
    let name = fields.split_off(..usize::from(name_length))?;
    // No count reaches half the range, and so no sum of two overflows.
    let mut number = || take_array(&mut fields).map(u64::from_le_bytes).filter(|&number| number < 1 << 62);
    let change = match kind {
        MESSAGES => Change::Messages { head: number()?, first: number()?, count: number()?, packed: fields },
        DELETED => Change::Deleted,
        RETURNED => Change::Returned { sequence: number()?, body: fields },
        BOUND | UNBOUND => Change::Binding { glob: fields, is_bound: kind == BOUND },
        _ => return None,
    };
    Some(Record::Queue { name, change })
}

fn take_array<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

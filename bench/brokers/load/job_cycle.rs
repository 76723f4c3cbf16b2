//! A job's whole life over a text protocol, in three pipelines: enqueue a batch, take it, acknowledge it.

use std::time::Instant;

use anyhow::{Result, ensure};
use bytes::Bytes;
use memchr::{memchr_iter, memmem};

use super::{Client, Load, Tally};
use crate::contender::Program;
use crate::dialect::{Exchange, excerpt};
use crate::job;
use crate::server::Server;

const BATCH: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum Verbs {
    /// `enqueue`, `take` and `ack`, or beanstalkd's `put`, `reserve` and `delete`, for one job each.
    Single,
    /// One `enqueue`, `take` and `ack` for the whole batch.
    Batched,
}

pub fn load(server: &Server, connections: usize, verbs: Verbs) -> Result<Load> {
    let mut load = Load::new()?;
    for index in 0..connections {
        let (queue, mut connection) = (job::queue(server, index), server.connect()?);
        let payloads = (0..BATCH).map(|number| job::payload(number, job::SMALL_PAYLOAD));
        let protocol = if server.contender.program == Program::Beanstalkd {
            let request = format!("use {queue}\r\nwatch {queue}\r\nignore default\r\n");
            connection.exchange(&Exchange::new(request, format!("USING {queue}\r\nWATCHING 2\r\nWATCHING 1\r\n")))?;
            Protocol::beanstalkd(payloads)
        } else {
            Protocol::ringpost(&queue, payloads, verbs)
        };
        load.add(connection, Cycle { protocol, phase: 0, sent: None, replies: Vec::new(), lines: 0 })?;
    }
    Ok(load)
}

struct Protocol {
    enqueue: Bytes,
    take: Bytes,
    /// Makes the acknowledgements from the replies to `take`.
    acknowledge: fn(&[u8]) -> Vec<u8>,
    /// What the replies of each phase must come to: so many lines, holding some text so many times.
    proofs: [(usize, String, usize); 3],
}

impl Protocol {
    fn beanstalkd(payloads: impl Iterator<Item = String>) -> Self {
        let proof = |lines_each, text: &str| (lines_each * BATCH, text.to_owned(), BATCH);
        Self {
            enqueue: payloads.map(|body| format!("put 0 0 60 {}\r\n{body}\r\n", body.len())).collect::<String>().into(),
            take: "reserve\r\n".repeat(BATCH).into(),
            acknowledge: |replies| {
                let headers = replies.split(|&byte| byte == b'\n').step_by(2);
                commands(b"delete ", headers.filter_map(|header| header.split(|&byte| byte == b' ').nth(1)), b"\r\n")
            },
            proofs: [proof(1, "INSERTED"), proof(2, "RESERVED"), proof(1, "DELETED")],
        }
    }

    fn ringpost(queue: &str, payloads: impl Iterator<Item = String>, verbs: Verbs) -> Self {
        let jobs = payloads.map(|payload| job::encode(queue, &payload, ""));
        let proofs = |replies: usize| {
            let jobs = (2 * replies, job::ID_FIELD.to_owned(), BATCH);
            [jobs.clone(), jobs, (replies, format!("+OK {}\r\n", BATCH / replies), replies)]
        };
        match verbs {
            Verbs::Single => Self {
                enqueue: jobs.map(|job| format!("enqueue {job}\r\n")).collect::<String>().into(),
                take: format!("take {queue}\r\n").repeat(BATCH).into(),
                acknowledge: |replies| commands(b"ack ", job::ids(replies), b"\r\n"),
                proofs: proofs(BATCH),
            },
            Verbs::Batched => Self {
                enqueue: format!("enqueue {}\r\n", job::array(jobs)).into(),
                take: format!("take {queue} {BATCH}\r\n").into(),
                acknowledge: |replies| [b"ack", &commands(b" ", job::ids(replies), b"")[..], b"\r\n"].concat(),
                proofs: proofs(1),
            },
        }
    }
}

fn commands<'a>(before: &'a [u8], ids: impl Iterator<Item = &'a [u8]>, after: &'a [u8]) -> Vec<u8> {
    ids.flat_map(|id| [before, id, after]).collect::<Vec<_>>().concat()
}

struct Cycle {
    protocol: Protocol,
    /// Counts through enqueue, take and acknowledge.
    phase: usize,
    sent: Option<Instant>,
    replies: Vec<u8>,
    lines: usize,
}

impl Client for Cycle {
    fn next_request(&mut self) -> Option<Bytes> {
        if self.sent.is_some() {
            return None;
        }
        let request = match self.phase {
            0 => self.protocol.enqueue.clone(),
            1 => self.protocol.take.clone(),
            _ => (self.protocol.acknowledge)(&self.replies).into(),
        };
        self.replies.clear();
        self.sent = Some(Instant::now());
        Some(request)
    }

    fn receive(&mut self, received: &[u8], tally: &mut Tally) -> Result<()> {
        self.replies.extend_from_slice(received);
        self.lines += memchr_iter(b'\n', received).count();
        ensure!(!self.replies.starts_with(b"-"), "refused: {}", excerpt(&self.replies));
        let (lines, text, wanted) = &self.protocol.proofs[self.phase];
        if let Some(sent_at) = self.sent.take_if(|_| self.lines >= *lines) {
            let found = memmem::find_iter(&self.replies, text).count();
            ensure!(found == *wanted, "{found} of {text:?}, not {wanted}, in {}", excerpt(&self.replies));
            (self.phase, self.lines) = ((self.phase + 1) % 3, 0);
            tally.record(if self.phase == 0 { BATCH } else { 0 }, sent_at);
        }
        Ok(())
    }

    fn is_midway(&self) -> bool {
        self.lines > 0
    }
}

//! Numbered messages through one queue. All that was acknowledged must come out once, and in order.

use std::ops::Range;

use anyhow::{Result, ensure};
use fastrand::Rng;

use super::Traffic;
use crate::connection::Connection;
use crate::dialect::{Dialect, excerpt};

const BATCH_MAX: usize = 200;
const BACKLOG: usize = 20_000;

pub struct Queue {
    name: String,
    /// The numbers in the queue, going by the replies.
    confirmed: Range<usize>,
    /// What they would be if the unanswered requests had all taken effect.
    requested: Range<usize>,
    /// The oldest number that the server recovered. A start syncs what it finds, so no earlier one can come back.
    recovered_head: usize,
}

impl Queue {
    pub fn new(index: usize) -> Self {
        Self { name: format!("soak{index}"), confirmed: 0..0, requested: 0..0, recovered_head: 0 }
    }

    /// Either end may have moved by any part of what was requested, and no further.
    fn reconcile(&mut self, connection: &mut Connection) -> Result<()> {
        let Self { name, confirmed, requested, recovered_head } = self;
        connection.call(&format!("mq {name}"))?;
        let length: usize = connection.call(&format!("len {name}"))?.parse()?;
        let oldest = connection.call(&format!("peek {name}"))?;
        let start = if length == 0 { confirmed.end } else { oldest.trim_end_matches('.').parse()? };
        let found = start..start + length;
        let is_possible = (confirmed.start..=requested.start).contains(&found.start)
            && (confirmed.end..=requested.end).contains(&found.end);
        ensure!(
            is_possible,
            "{name} holds {found:?} from {}; {confirmed:?} was confirmed and {requested:?} requested",
            excerpt(oldest.as_bytes())
        );
        (*recovered_head, *confirmed, *requested) = (found.start, found.clone(), found);
        Ok(())
    }

    fn send(&mut self, connection: &mut Connection, count: usize) -> Result<()> {
        self.requested.end += count;
        let numbers = self.confirmed.end..self.requested.end;
        connection.exchange(&numbers.map(|number| Dialect::Line.send(&self.name, &body(number), None)).collect())?;
        self.confirmed.end += count;
        Ok(())
    }

    fn receive(&mut self, connection: &mut Connection, count: usize) -> Result<()> {
        self.requested.start += count;
        let numbers = self.confirmed.start..self.requested.start;
        connection.exchange(&numbers.map(|number| Dialect::Line.recv(&self.name, &body(number))).collect())?;
        self.confirmed.start += count;
        Ok(())
    }
}

/// The number, and a padding that varies with it.
fn body(number: usize) -> String {
    format!("{number}{}", ".".repeat(number % 97))
}

impl Traffic for Queue {
    fn run(&mut self, port: u16, rng: &mut Rng) -> Result<()> {
        let mut connection = Connection::open(port)?;
        self.reconcile(&mut connection)?;
        loop {
            let count = rng.usize(1..=BATCH_MAX);
            if self.confirmed.len() < BACKLOG {
                self.send(&mut connection, count)?;
            } else {
                self.receive(&mut connection, count)?;
            }
            if rng.u8(..100) == 0 {
                connection = Connection::open(port)?;
            }
        }
    }

    fn note_power_cut(&mut self) {
        self.confirmed.start = self.recovered_head;
    }

    fn finish(&mut self, connection: &mut Connection) -> Result<usize> {
        self.reconcile(connection)?;
        while !self.confirmed.is_empty() {
            self.receive(connection, self.confirmed.len().min(BATCH_MAX))?;
        }
        Ok(self.confirmed.end)
    }
}

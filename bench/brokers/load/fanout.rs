//! One publisher and its subscribers. The publisher stays a few batches ahead of the slowest subscriber, so the rate
//! is one of deliveries that arrived, and no server is pushed into dropping a client.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Instant;

use anyhow::{Context, Result};
use bytes::Bytes;

use super::{Client, Load, Tally};
use crate::dialect::{Exchange, Matcher, body};
use crate::server::Server;

const PATTERN: &str = "news.*";

#[derive(Clone, Copy)]
pub struct Fanout {
    pub subscribers: usize,
    /// Consecutive messages go to different topics. More than one requires `is_by_pattern`.
    pub topic_count: usize,
    pub is_by_pattern: bool,
    pub body_bytes: usize,
    pub batch: usize,
    pub batches_in_flight: usize,
}

impl Fanout {
    pub fn load(self, server: &Server) -> Result<Load> {
        let dialect = server.contender.dialect;
        let topics: Vec<_> = (0..self.topic_count).map(|index| format!("news.{index:02}")).collect();
        let subject = if self.is_by_pattern { PATTERN } else { &topics[0] };
        let messages = || topics.iter().cycle().zip((0..self.batch).map(|number| body(number, self.body_bytes)));
        let deliveries: Exchange = messages().map(|(topic, body)| dialect.delivery(subject, topic, &body)).collect();
        let batch = messages().map(|(topic, body)| dialect.publish(topic, &body, Some(self.subscribers))).collect();
        let flight = Rc::new(RefCell::new(Flight::default()));

        let mut load = Load::new()?;
        for _ in 0..self.subscribers {
            let mut connection = server.connect()?;
            connection.exchange(&dialect.subscribe(subject))?;
            let (deliveries, flight) = (deliveries.clone(), flight.clone());
            load.add(connection, Subscriber { deliveries, flight, heard: 0, matcher: Matcher::default() })?;
        }
        load.add(server.connect()?, Publisher { shape: self, batch, flight, matcher: Matcher::default() })?;
        Ok(load)
    }
}

/// The batches that some subscriber has yet to hear, oldest first.
#[derive(Default)]
struct Flight {
    batches: VecDeque<Batch>,
    landed: usize,
}

struct Batch {
    sent_at: Instant,
    subscribers_waiting: usize,
}

struct Publisher {
    shape: Fanout,
    batch: Exchange,
    flight: Rc<RefCell<Flight>>,
    matcher: Matcher,
}

impl Client for Publisher {
    fn next_request(&mut self) -> Option<Bytes> {
        let batches = &mut self.flight.borrow_mut().batches;
        (batches.len() < self.shape.batches_in_flight).then(|| {
            batches.push_back(Batch { sent_at: Instant::now(), subscribers_waiting: self.shape.subscribers });
            self.batch.request.clone()
        })
    }

    fn receive(&mut self, mut received: &[u8], _: &mut Tally) -> Result<()> {
        while !received.is_empty() {
            self.matcher.advance(&self.batch.reply, &mut received)?;
        }
        Ok(())
    }

    fn is_midway(&self) -> bool {
        self.matcher.is_midway()
    }
}

struct Subscriber {
    deliveries: Exchange,
    flight: Rc<RefCell<Flight>>,
    heard: usize,
    matcher: Matcher,
}

impl Client for Subscriber {
    fn next_request(&mut self) -> Option<Bytes> {
        None
    }

    fn receive(&mut self, mut received: &[u8], tally: &mut Tally) -> Result<()> {
        while !received.is_empty() {
            if !self.matcher.advance(&self.deliveries.reply, &mut received)? {
                continue;
            }
            let flight = &mut *self.flight.borrow_mut();
            let batch = flight.batches.get_mut(self.heard - flight.landed).context("heard more than was published")?;
            self.heard += 1;
            tally.record(self.deliveries.operations, batch.sent_at);
            batch.subscribers_waiting -= 1;
            if batch.subscribers_waiting == 0 {
                flight.batches.pop_front();
                flight.landed += 1;
            }
        }
        Ok(())
    }

    fn is_midway(&self) -> bool {
        self.matcher.is_midway()
    }
}

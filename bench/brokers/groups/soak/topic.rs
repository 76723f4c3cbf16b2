//! Subscribers that come, hear some messages in order, and vanish.

use anyhow::Result;
use fastrand::Rng;

use super::Traffic;
use crate::connection::Connection;
use crate::dialect::{Dialect, body};

const BATCH: usize = 100;

#[derive(Default)]
pub struct Topic {
    heard: usize,
}

impl Traffic for Topic {
    fn run(&mut self, port: u16, rng: &mut Rng) -> Result<()> {
        let mut publisher = Connection::open(port)?;
        loop {
            // No name is used twice, so whatever the server keeps of one shows as growth.
            let topic = format!("soak.{}.news", rng.u64(..));
            let subject = if rng.bool() { topic.replace("news", "*") } else { topic.clone() };
            let mut subscriber = Connection::open(port)?;
            subscriber.exchange(&Dialect::Line.subscribe(&subject))?;
            for _ in 0..rng.usize(..100) {
                let bodies = || (self.heard..self.heard + BATCH).map(|number| body(number, 32));
                publisher.exchange(&bodies().map(|body| Dialect::Line.publish(&topic, &body, Some(1))).collect())?;
                subscriber.exchange(&bodies().map(|body| Dialect::Line.delivery(&subject, &topic, &body)).collect())?;
                self.heard += BATCH;
            }
        }
    }

    fn finish(&mut self, _: &mut Connection) -> Result<usize> {
        Ok(self.heard)
    }
}

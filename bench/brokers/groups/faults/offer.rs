//! More messages than a server has room for. Whatever it accepts must come back in order, and the rest must be refused
//! outright.

use anyhow::{Result, ensure};

use super::BATCH;
use crate::dialect::{Dialect, Exchange, body};
use crate::server::Server;

pub struct Offer {
    queues: [String; 2],
    accepted: Vec<usize>,
}

impl Offer {
    /// Sends that many messages of 1 KiB.
    pub fn make(server: &Server, messages: usize, refusal: &str) -> Result<Self> {
        let mut offer = Self { queues: [0, 1].map(|core| server.name_on_core("offer", core)), accepted: Vec::new() };
        let mut producer = server.connect()?;
        for batch in (0..messages).step_by(BATCH).map(|first| first..first + BATCH) {
            let send = |number| Dialect::Line.send(offer.queue(number), &body(number, 1024), None);
            producer.send(&batch.clone().map(send).collect::<Exchange>().request)?;
            for number in batch {
                match producer.reply()?.as_str() {
                    "+OK" => offer.accepted.push(number),
                    reply => ensure!(reply == refusal, "refused with {reply}"),
                }
            }
        }
        Ok(offer)
    }

    pub fn accepted(&self) -> usize {
        self.accepted.len()
    }

    pub fn drain(self, server: &Server) -> Result<()> {
        let mut consumer = server.connect()?;
        for batch in self.accepted.chunks(BATCH) {
            let recv = |&number| Dialect::Line.recv(self.queue(number), &body(number, 1024));
            consumer.exchange(&batch.iter().map(recv).collect())?;
        }
        self.queues.iter().try_for_each(|queue| consumer.exchange(&Dialect::Line.length(queue, 0)))
    }

    fn queue(&self, number: usize) -> &str {
        &self.queues[number % self.queues.len()]
    }
}

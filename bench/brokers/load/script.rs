//! A client that plays exchanges encoded beforehand, one at a time.

use std::time::Instant;

use anyhow::{Result, ensure};
use bytes::Bytes;

use super::{Client, Load, Tally};
use crate::dialect::{Exchange, Matcher, excerpt};
use crate::server::Server;

struct Script {
    exchanges: Box<dyn Iterator<Item = Exchange>>,
    outstanding: Option<(Exchange, Instant)>,
    matcher: Matcher,
}

/// A load with one connection for each script.
pub fn load<S>(server: &Server, scripts: impl IntoIterator<Item = S>) -> Result<Load>
where
    S: IntoIterator<Item = Exchange> + 'static,
{
    let mut load = Load::new()?;
    for script in scripts {
        let script = Script { exchanges: Box::new(script.into_iter()), outstanding: None, matcher: Matcher::default() };
        load.add(server.connect()?, script)?;
    }
    Ok(load)
}

/// Joins each `in_flight` operations into a pipeline.
pub fn pipelines(operations: impl IntoIterator<Item = Exchange>, in_flight: usize) -> Vec<Exchange> {
    let mut operations = operations.into_iter().peekable();
    let mut pipelines: Vec<Exchange> = Vec::new();
    while operations.peek().is_some() {
        let mut pipeline: Exchange = operations.by_ref().take(in_flight).collect();
        // Sharing equal bytes keeps a long script in the processor's cache.
        if let Some(previous) = pipelines.last() {
            share(&mut pipeline.request, &previous.request);
            share(&mut pipeline.reply, &previous.reply);
        }
        pipelines.push(pipeline);
    }
    pipelines
}

fn share(bytes: &mut Bytes, other: &Bytes) {
    if bytes == other {
        bytes.clone_from(other);
    }
}

impl Client for Script {
    fn next_request(&mut self) -> Option<Bytes> {
        if self.outstanding.is_some() {
            return None;
        }
        let (exchange, _) = self.outstanding.insert((self.exchanges.next()?, Instant::now()));
        Some(exchange.request.clone())
    }

    fn receive(&mut self, mut received: &[u8], tally: &mut Tally) -> Result<()> {
        if let Some((exchange, sent_at)) = &self.outstanding
            && self.matcher.advance(&exchange.reply, &mut received)?
        {
            tally.record(exchange.operations, *sent_at);
            self.outstanding = None;
        }
        ensure!(received.is_empty(), "received \"{}\" unasked", excerpt(received));
        Ok(())
    }

    fn is_midway(&self) -> bool {
        self.matcher.is_midway()
    }
}

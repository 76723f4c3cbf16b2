//! What messages and connections add to the server's resident memory.

use std::thread::sleep;

use anyhow::Result;

use super::queues::Stock;
use crate::contender::{NATS, REDIS, RINGPOST_IN_MEMORY, ZIGMQ};
use crate::options::Options;
use crate::report::{Goal, Unit};
use crate::sample::Sample;
use crate::scenario::{Group, Measure, Scenario};
use crate::server::Server;
use crate::wait;

const CONNECTIONS: usize = 10_000;
const KEPT_PERCENT_MAX: f64 = 10.0;

pub fn group() -> Group {
    let measure = Measure::new("an idle connection, of 10,000", Unit::Bytes).aiming([Goal::result(8192.0)]);
    let connections = Scenario::new([measure]).on(&[RINGPOST_IN_MEMORY, ZIGMQ, REDIS, NATS], idle_connections).once();
    Group::new("memory", "Memory", [messages("16-byte", 16, 4_000_000), messages("1 KiB", 1024, 400_000), connections])
}

fn messages(size: &str, body_bytes: usize, count: usize) -> Scenario {
    let measures = [
        Measure::new(format!("a {size} message, beyond its body"), Unit::Bytes).aiming([Goal::result(8.0)]),
        Measure::new(format!("kept after draining the {size} messages"), Unit::Percent)
            .aiming([Goal::result(KEPT_PERCENT_MAX)]),
    ];
    let work = move |server: &mut Server, options: &Options| {
        let stock = Stock { queues: 8, messages: count, body_bytes };
        let empty = server.resident_bytes()?;
        stock.fill(server)?;
        sleep(options.pause(1));
        let growth = server.resident_bytes()? - empty;
        stock.drain(server)?;

        // Allocators give memory back after a delay: jemalloc's, in Redis, is ten seconds.
        let kept_percent = || server.resident_bytes().map(|bytes| 100.0 * (bytes - empty) / growth);
        let kept = wait::for_fall(KEPT_PERCENT_MAX, options.pause(12), kept_percent)?;
        Ok([growth / count as f64 - body_bytes as f64, kept].map(Sample::of))
    };
    Scenario::new(measures).on(&[RINGPOST_IN_MEMORY, ZIGMQ, REDIS], work).once()
}

fn idle_connections(server: &mut Server, options: &Options) -> Result<Sample> {
    let before = server.resident_bytes()?;
    let mut connections = Vec::new();
    for _ in 0..CONNECTIONS {
        connections.push_mut(server.connect()?).exchange(&server.contender.dialect.ping())?;
    }
    // Redis shrinks a connection's buffers once it has been idle for two seconds.
    sleep(options.pause(4));
    Ok(Sample::of((server.resident_bytes()? - before) / CONNECTIONS as f64))
}

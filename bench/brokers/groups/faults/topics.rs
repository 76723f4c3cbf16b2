//! Subscribers that never read, and patterns that never match.

use std::iter;

use anyhow::{Result, ensure};

use super::{BATCH, MIB};
use crate::contender::{RINGPOST, RINGPOST_IN_MEMORY};
use crate::dialect::{Dialect, body};
use crate::groups::HEALTHY;
use crate::load::{probe, script};
use crate::options::Options;
use crate::report::{Goal, Unit};
use crate::sample::Sample;
use crate::scenario::{Measure, Scenario};
use crate::server::Server;
use crate::wait;

pub fn scenarios() -> [Scenario; 3] {
    let flood = [
        Measure::new("200,000 × 1 KiB to one reader, past 200 that never read", Unit::Seconds).aiming([HEALTHY]),
        Measure::new("peak memory meanwhile", Unit::Bytes),
    ];
    let unmatched = |name, pattern: fn(usize) -> String| {
        Scenario::new([Measure::rate(name).aiming([Goal::times(0.5)])])
            .on(&[RINGPOST_IN_MEMORY], move |server, options| new_topics(server, options, (0..10_000).map(pattern)))
            .on(&[RINGPOST_IN_MEMORY.labelled("Ringpost, no patterns")], |server, options| {
                new_topics(server, options, iter::empty())
            })
    };
    [
        Scenario::new(flood).on(&[RINGPOST], deaf_subscribers).once(),
        unmatched("ever-new topics past 10,000 patterns like a1.*", |number| format!("a{number}.*")),
        unmatched("ever-new topics past 10,000 patterns like *.a1", |number| format!("*.a{number}")),
    ]
}

fn deaf_subscribers(server: &mut Server, options: &Options) -> Result<[Sample; 2]> {
    const TOPIC: &str = "flood";
    let mut subscribers = Vec::new();
    for _ in 0..=200 {
        subscribers.push_mut(server.connect()?).exchange(&Dialect::Line.subscribe(TOPIC))?;
    }
    let (reader, mut publisher) = (&mut subscribers[0], server.connect()?);
    let batches =
        || (0..options.scaled(200_000)).step_by(BATCH).map(|first| (first..first + BATCH).map(|n| body(n, 1024)));
    let publish = || {
        batches().try_for_each(|bodies| {
            publisher.exchange(&bodies.map(|body| Dialect::Line.publish(TOPIC, &body, None)).collect())
        })
    };
    let read = || {
        batches().try_for_each(|bodies| {
            reader.exchange(&bodies.map(|body| Dialect::Line.delivery(TOPIC, TOPIC, &body)).collect())
        })
    };
    let flood = probe::beside(server, || {
        std::thread::scope(|scope| {
            let publishing = scope.spawn(publish);
            let seconds = wait::seconds_for(read);
            publishing.join().expect("the publisher does not panic").and(seconds)
        })
    })?;
    wait::until("only the reader is left", || Ok(publisher.call("topics")? == format!("+{TOPIC}(1)")))?;
    wait::until("each of the others is logged", || Ok(server.output().matches("slow subscriber").count() == 200))?;
    publisher.send(b"info\r\n")?;
    let counter = iter::repeat_with(|| publisher.line())
        .map_while(Result::ok)
        .find(|line| line.starts_with("slow_subscribers_disconnected:"));
    ensure!(counter.as_ref().is_some_and(|counter| counter.ends_with(":200")), "info says {counter:?}");
    let peak = server.peak_resident_bytes()?;
    ensure!(peak < 128.0 * MIB, "the server took {peak} bytes");
    Ok([flood, Sample::of(peak)])
}

/// There are more topics than any cache of matches holds, and no pattern matches one.
fn new_topics(server: &Server, options: &Options, mut patterns: impl Iterator<Item = String>) -> Result<Sample> {
    let mut subscriber = server.connect()?;
    patterns.try_for_each(|pattern| subscriber.exchange(&Dialect::Line.subscribe(&pattern)))?;
    let publish = |number| Dialect::Line.publish(&format!("a{}x.a{number}x", number % 10_000), "hello", Some(0));
    let script = script::pipelines((0..options.scaled(1_000_000)).map(publish), 1000);
    script::load(server, [script.into_iter().cycle()])?.steady_rate(server, options.duration())
}

//! The in-process broker beside GoMQ. GoMQ's figures come from its own benchmarks, and ours from work of the same shape:
//! one thread for each CPU does what is timed, while some number of others do the opposite as fast as they can.

use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ringpost::Pattern;
use ringpost::local::{Broker, Subscription};
use ringpost::pattern::PatternMap;

use crate::contender::{GOMQ, RINGPOST_LOCAL};
use crate::options::Options;
use crate::report::{Goal, Unit};
use crate::sample::Sample;
use crate::scenario::{Group, Measure, Scenario};
use crate::server::Server;

const CROWDS: [usize; 4] = [1, 10, 30, 50];
const FORMS: [Form; 2] = [
    Form { name: "direct", in_gomq: "SyncBroker", publish: |broker, topic, n| broker.publish(topic, n) > 0 },
    Form { name: "deferred", in_gomq: "AsyncBroker", publish: Broker::publish_deferred },
];

#[derive(Clone, Copy)]
struct Form {
    name: &'static str,
    in_gomq: &'static str,
    publish: fn(&Broker<usize>, &str, usize) -> bool,
}

pub fn group() -> Group {
    let cases = FORMS.into_iter().flat_map(|form| CROWDS.map(|crowd| (form, crowd)));
    let publishing = cases.map(|(form, crowd)| {
        let theirs = format!("^BenchmarkPublish$/^{}$/^Pollers={crowd}$", form.in_gomq);
        beside_gomq(format!("{} publish, {crowd} polling", form.name), theirs, move |options| {
            publish(form, crowd, options)
        })
    });
    // GoMQ's benchmark of polling under deferred publishers panics as it closes its broker.
    let polling = CROWDS.map(|crowd| {
        let theirs = format!("^BenchmarkPoll$/^SyncBroker$/^Publisher={crowd}$");
        beside_gomq(format!("poll, {crowd} publishing"), theirs, move |options| poll(crowd, options))
    });
    Group::new("local", "The in-process broker: time for each call", publishing.chain(polling))
}

fn beside_gomq(name: String, benchmark: String, ours: impl Fn(&Options) -> Result<Sample> + 'static) -> Scenario {
    Scenario::new([Measure::new(name, Unit::Seconds).aiming([Goal::times(3.0)])])
        .on(&[RINGPOST_LOCAL], move |_, options| ours(options))
        .on(&[GOMQ], move |gomq, options| run_gomq(gomq, &benchmark, options))
}

/// The backlog of either broker grows for as long as this lasts.
fn window(options: &Options) -> Duration {
    options.duration() / 2
}

fn run_gomq(gomq: &Server, benchmark: &str, options: &Options) -> Result<Sample> {
    let time = format!("{}ms", window(options).as_millis());
    let output = gomq.command().args(["-test.run=^$", "-test.bench", benchmark, "-test.benchtime", &time]).output()?;
    let output = String::from_utf8(output.stdout)?;
    let (before, _) = output.split_once(" ns/op").with_context(|| format!("no result in {output:?}"))?;
    Ok(Sample::of(before.split_whitespace().last().unwrap_or_default().parse::<f64>()? / 1e9))
}

fn subscribe(broker: &Broker<usize>) -> Result<Subscription<usize>> {
    Ok(broker.subscribe_pattern(Pattern::regex(r"test\.*")?))
}

/// Calls `work` on each CPU at once, until the window closes. Returns the number of calls, and the time for each.
fn on_every_cpu(start: &Barrier, options: &Options, work: impl Fn() -> bool + Sync) -> Result<(usize, Sample)> {
    const CALLS_BETWEEN_CLOCK_READS: usize = 64;
    let run = || {
        start.wait();
        let (started, mut calls) = (Instant::now(), 0);
        while started.elapsed() < window(options) {
            ensure!((0..CALLS_BETWEEN_CLOCK_READS).all(|_| work()), "a call failed");
            calls += CALLS_BETWEEN_CLOCK_READS;
        }
        Ok((calls, started, Instant::now()))
    };
    let runs = thread::scope(|scope| {
        let threads: Vec<_> = (0..options.cores()).map(|_| scope.spawn(run)).collect();
        threads.into_iter().map(|thread| thread.join().expect("no thread panics")).collect::<Result<Vec<_>>>()
    })?;
    let (calls, first_start, last_end) =
        runs.into_iter().reduce(|a, b| (a.0 + b.0, a.1.min(b.1), a.2.max(b.2))).context("there is no CPU")?;
    Ok((calls, Sample::of((last_end - first_start).as_secs_f64() / calls as f64)))
}

fn publish(form: Form, pollers: usize, options: &Options) -> Result<Sample> {
    let broker = Broker::new();
    let subscriptions = (0..pollers).map(|_| subscribe(&broker)).collect::<Result<Vec<_>>>()?;
    let start = &Barrier::new(pollers + options.cores());
    thread::scope(|scope| {
        let count_all = |subscription: Subscription<usize>| {
            scope.spawn(move || {
                start.wait();
                subscription.count()
            })
        };
        let pollers: Vec<_> = subscriptions.into_iter().map(count_all).collect();
        let timed = on_every_cpu(start, options, || (form.publish)(&broker, "test100", 7));
        // Deferred messages can outrun their delivery by many seconds. Every poller must have all that was routed.
        let discarded = broker.close_timeout(4 * window(options));
        let ((published, sample), polled) = (timed?, pollers.into_iter().map(|poller| poller.join().unwrap_or(0)));
        let fewest = polled.min().unwrap_or(0);
        ensure!(
            fewest > 0 && (published - discarded.min(published)..=published).contains(&fewest),
            "messages were lost"
        );
        Ok(sample)
    })
}

fn poll(publishers: usize, options: &Options) -> Result<Sample> {
    let broker = &Broker::new();
    let subscription = subscribe(broker)?;
    let start = &Barrier::new(publishers + options.cores());
    thread::scope(|scope| {
        for publisher in 0..publishers {
            scope.spawn(move || {
                start.wait();
                let topic = format!("test:{publisher}");
                while broker.publish(&topic, publisher) > 0 {}
            });
        }
        let timed = on_every_cpu(start, options, || subscription.poll().is_some_and(|from| from < publishers));
        broker.close_timeout(Duration::ZERO);
        Ok(timed?.1)
    })
}

pub fn patterns() -> Group {
    type Shape = fn(usize) -> Result<Pattern, ringpost::PatternError>;
    let shapes: [(&str, Shape); 5] = [
        ("`orders.N.*`", |n| Pattern::glob(&format!("orders.{n}.*"))),
        ("`*.N.paid`", |n| Pattern::glob(&format!("*.{n}.paid"))),
        ("`*.userN.*`", |n| Pattern::glob(&format!("*.user{n}.*"))),
        ("`orders.*.N`", |n| Pattern::glob(&format!("orders.*.{n}"))),
        (r"`\w+\.userN\.\d+`", |n| Pattern::regex(&format!(r"\w+\.user{n}\.\d+"))),
    ];
    let scenarios = shapes.map(|(name, shape)| {
        let measures = [10_000, 100_000].map(|count| Measure::new(format!("{count} of {name}"), Unit::Seconds));
        Scenario::new(measures).on(&[RINGPOST_LOCAL], move |_, _| Ok([miss(shape, 10_000)?, miss(shape, 100_000)?]))
    });
    Group::new("patterns", "Matching a new topic against patterns that it nearly fits", scenarios)
}

fn miss<E: Into<anyhow::Error>>(shape: fn(usize) -> Result<Pattern, E>, patterns: usize) -> Result<Sample> {
    let mut map = PatternMap::default();
    for n in 0..patterns {
        map.get_or_insert_with(shape(n).map_err(Into::into)?, || ());
    }
    let topics: Vec<_> = (1_000_000..1_500_000).map(|n| format!("orders.user{n}.paid")).collect();
    let (started, mut matches) = (Instant::now(), 0);
    topics.iter().for_each(|topic| _ = map.for_each_match(topic, |_, ()| matches += 1));
    ensure!(matches == 0, "a topic matched");
    Ok(Sample::of(started.elapsed().as_secs_f64() / topics.len() as f64))
}

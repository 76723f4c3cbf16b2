//! What an operator's choices cost, and the latency that a light client sees beside a heavy one.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::jobs::bulk_rate;
use super::queues::{PIPELINED, Shape};
use crate::contender::{REDIS, REDIS_SYNCING, RINGPOST, RINGPOST_IN_MEMORY};
use crate::http;
use crate::job::SMALL_PAYLOAD;
use crate::load::probe;
use crate::options::Options;
use crate::report::{Goal, Rival, Unit};
use crate::sample::{Figure, Sample};
use crate::scenario::{Group, Measure, Scenario};
use crate::server::Server;

const SCRAPE_INTERVAL: Duration = Duration::from_secs(1);
const SCRAPED: Shape = Shape { queues_each: 25_000, ..Shape::new(4, 1000) };

pub fn tls() -> Group {
    let redis = REDIS.over_tls("Redis, TLS");
    let contenders =
        [RINGPOST_IN_MEMORY.over_tls("Ringpost, TLS"), RINGPOST_IN_MEMORY.labelled("Ringpost"), redis, REDIS];
    let shapes = [PIPELINED[1], PIPELINED[3], ("50 connections, 1 each", Shape::new(50, 1))];
    let level = Goal::Ratio(Figure::Result, Rival::Named(redis), 0.9);
    Group::new(
        "tls",
        "The cost of TLS",
        shapes.map(|(name, shape)| shape.scenario(Measure::rate(name).aiming([level]), &contenders)),
    )
}

pub fn scrape() -> Group {
    let throughput = Scenario::new([Measure::rate("send and recv over 100,000 queues").aiming([Goal::times(0.98)])])
        .on(&[RINGPOST_IN_MEMORY.labelled("Ringpost, scraped every second")], |server, options| {
            let mut load = SCRAPED.load(server)?;
            let scrape = || scrape_metrics(server).map(|()| sleep(SCRAPE_INTERVAL));
            probe::alongside(|| load.steady_rate(server, 4 * options.duration()), scrape)
        })
        .on(&[RINGPOST_IN_MEMORY.labelled("Ringpost, not scraped")], |server, options| {
            SCRAPED.load(server)?.steady_rate(server, 4 * options.duration())
        });
    // Two percent is within the spread of a throughput, so the cost is also measured directly.
    let share = Measure::new("a scrape a second, as a share of one CPU", Unit::Percent).aiming([Goal::result(2.0)]);
    Group::new(
        "scrape",
        "The cost of metrics",
        [throughput, Scenario::new([share]).on(&[RINGPOST_IN_MEMORY], scrape_cost)],
    )
}

fn scrape_cost(server: &mut Server, _: &Options) -> Result<Sample> {
    const SCRAPES: u32 = 50;
    SCRAPED.load(server)?;
    let before = server.cpu_time()?;
    (0..SCRAPES).try_for_each(|_| scrape_metrics(server))?;
    Ok(Sample::of(100.0 * (server.cpu_time()? - before).div_duration_f64(SCRAPES * SCRAPE_INTERVAL)))
}

fn scrape_metrics(server: &Server) -> Result<()> {
    let metrics = http::call(&mut server.connect_http()?, &http::request(server, "GET /metrics", ""))?;
    ensure!(metrics.starts_with(b"# "), "these are not metrics");
    Ok(())
}

pub fn latency() -> Group {
    let beside = |name, contenders: &[_], work: fn(&Server, &Options) -> Result<()>| {
        Scenario::new([Measure::new(name, Unit::Seconds)]).on(contenders, move |server, options| {
            let (_, latencies) = probe::during(server, || (0..2).try_for_each(|_| work(server, options)))?;
            Ok(Sample::of(latencies.seconds_at(0.99)).with_stalls(&latencies))
        })
    };
    let idle = |_: &Server, options: &Options| {
        sleep(options.duration());
        Ok(())
    };
    let pipelines = |server: &Server, options: &Options| PIPELINED[1].1.rate(server, options).map(drop);
    let a_million = |server: &Server, options: &Options| PIPELINED[1].1.hold_rate(server, options, 1_000_000);
    let scenarios = [
        beside("alone, in memory", &[RINGPOST_IN_MEMORY, REDIS], idle),
        beside("alone, with the log", &[RINGPOST, REDIS_SYNCING], idle),
        beside("beside a million a second, in memory", &[RINGPOST_IN_MEMORY, REDIS], a_million),
        beside("beside a million a second, with the log", &[RINGPOST, REDIS_SYNCING], a_million),
        beside("beside 8 pipelines at full speed, in memory", &[RINGPOST_IN_MEMORY, REDIS], pipelines),
        beside("beside 8 pipelines at full speed, with the log", &[RINGPOST, REDIS_SYNCING], pipelines),
        beside("beside bulk enqueues at full speed", &[RINGPOST], |server, options| {
            bulk_rate(server, options, SMALL_PAYLOAD).map(drop)
        }),
    ];
    Group::new("latency", "Latency (p99) of 2,000 requests a second", scenarios)
}

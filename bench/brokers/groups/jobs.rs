//! The life cycle of jobs, with default settings on both sides: Ringpost syncs each enqueue and acknowledgement, and Zizq does not.

use std::iter::repeat;

use anyhow::{Result, ensure};

use crate::contender::{BEANSTALKD, Contender, RINGPOST, ZIZQ};
use crate::job::{self, LARGE_PAYLOAD, SMALL_PAYLOAD};
use crate::load::job_cycle::{self, Verbs};
use crate::load::producer::{self, BULK_CONNECTIONS, Enqueue};
use crate::load::{Load, worker};
use crate::options::Options;
use crate::report::{Goal, Rival};
use crate::sample::{Figure, Sample};
use crate::scenario::{Group, Measure, Scenario};
use crate::server::Server;

pub const JOB_SERVERS: [Contender; 2] = [RINGPOST, ZIZQ];
const ZIZQ_SYNCING: Contender = ZIZQ.with("Zizq, syncing", "--enqueue-commit-mode fsync");
const RINGPOST_NOT_SYNCING: Contender =
    RINGPOST.with("Ringpost, not syncing", "--sync interval --set jobs.sync_enqueues=false");
/// Zizq's default limit, for the whole server.
pub const JOBS_IN_FLIGHT: usize = 1024;

pub fn enqueue() -> Group {
    let bulk = |name, payload_bytes| {
        let measure = Measure::rate(name).aiming([Goal::times(20.0)]);
        Scenario::new([measure]).on(&JOB_SERVERS, move |server, options| bulk_rate(server, options, payload_bytes))
    };
    let single = |name, connections, contenders: &[Contender], goals: &[Goal]| {
        Scenario::new([Measure::rate(name).aiming(goals.iter().copied())]).on(contenders, move |server, options| {
            let job = |index| job::encode(&job::queue(server, index % 4), &job::payload(index, SMALL_PAYLOAD), "");
            let series = (0..connections).map(|index| repeat(Enqueue::single(server, &job(index))));
            producer::load(server, series)?.steady_rate(server, options.duration())
        })
    };
    let level_when_syncing = Goal::Ratio(Figure::Result, Rival::Named(ZIZQ_SYNCING), 1.0);
    let scenarios = [
        bulk("bulk, 500 a request, 4 connections", SMALL_PAYLOAD),
        bulk("bulk, 4 KiB payloads", LARGE_PAYLOAD),
        single(
            "single, 64 connections",
            64,
            &[RINGPOST, ZIZQ, ZIZQ_SYNCING, RINGPOST_NOT_SYNCING],
            &[
                Goal::Ratio(Figure::Result, Rival::Named(ZIZQ), 2.0),
                Goal::Ratio(Figure::ServerCpu, Rival::Named(ZIZQ), 5.0),
            ],
        ),
        single("single, 1 connection", 1, &[RINGPOST, ZIZQ, ZIZQ_SYNCING], &[level_when_syncing]),
    ];
    Group::new("enqueue", "Enqueueing jobs over HTTP", scenarios)
}

pub fn bulk_rate(server: &Server, options: &Options, payload_bytes: usize) -> Result<Sample> {
    let series = (0..BULK_CONNECTIONS).map(|queue| repeat(Enqueue::plain(server, queue, payload_bytes, "")));
    producer::load(server, series)?.steady_rate(server, options.duration())
}

pub fn take() -> Group {
    let shapes = [
        ("4 workers, a queue each", 4, SMALL_PAYLOAD, 200_000),
        ("1 worker on 4 queues", 1, SMALL_PAYLOAD, 200_000),
        ("4 workers, 4 KiB payloads", 4, LARGE_PAYLOAD, 40_000),
    ];
    let scenarios = shapes.map(|(name, workers, payload_bytes, backlog)| {
        Scenario::new([Measure::rate(name).aiming([Goal::times(20.0)])]).on(&JOB_SERVERS, move |server, options| {
            producer::fill(server, options.scaled(backlog), payload_bytes, "")?;
            drain(server, options, workers, options.scaled(backlog))
        })
    });
    Group::new("take", "Taking and acknowledging a backlog over HTTP", scenarios)
}

/// A server that is slow to drain the backlog is judged by the part that it gets through in time.
fn drain(server: &Server, options: &Options, workers: usize, backlog: usize) -> Result<Sample> {
    let queues: Vec<_> = (0..BULK_CONNECTIONS).map(|index| job::queue(server, index)).collect();
    let mut load = Load::new()?;
    for share in queues.chunks(queues.len() / workers) {
        worker::add_to(&mut load, server, &share.join(","), JOBS_IN_FLIGHT / workers)?;
    }
    let rate = load.rate_until(server, |tally, elapsed| tally.operations >= backlog || elapsed > options.pause(2))?;
    ensure!(job::count(server, "")? < backlog, "no job has left the server");
    Ok(rate)
}

pub fn text_verbs() -> Group {
    let work = |verbs| {
        move |server: &mut Server, options: &Options| {
            job_cycle::load(server, 4, verbs)?.steady_rate(server, options.duration())
        }
    };
    let scenario = |name, verbs| {
        let measure = Measure::rate(name).aiming([Goal::times(2.0)]);
        Scenario::new([measure]).on(&[RINGPOST], work(verbs)).on(&[BEANSTALKD], work(Verbs::Single))
    };
    let scenarios = [
        scenario("4 connections, 256 each, a command for each job", Verbs::Single),
        scenario("the same, with Ringpost's commands for 256 at once", Verbs::Batched),
    ];
    Group::new("text-jobs", "Enqueue, take and acknowledge over a text protocol", scenarios)
}

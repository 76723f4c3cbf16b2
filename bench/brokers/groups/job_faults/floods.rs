//! Millions of jobs that pass, or that fall due together.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::contender::RINGPOST;
use crate::groups::HEALTHY;
use crate::job::{self, SMALL_PAYLOAD};
use crate::load::producer::{self, BULK_CONNECTIONS, BULK_JOBS, Enqueue};
use crate::load::{probe, worker};
use crate::options::Options;
use crate::report::{Goal, Unit};
use crate::sample::Sample;
use crate::scenario::{Measure, Scenario};
use crate::server::Server;
use crate::{http, wait};

const YEAR: Duration = Duration::from_hours(365 * 24);

pub fn scenarios() -> [Scenario; 2] {
    let settling = [
        Measure::new("disk after 2 million 1 KiB jobs, of 3 × live + 64 MiB a core", Unit::Percent)
            .aiming([Goal::result(100.0)]),
        Measure::new("start-up with the 2,000 that were left scheduled", Unit::Seconds),
    ];
    let lone = Measure::new("lateness of a job due 100 ms after a million", Unit::Seconds)
        .aiming([Goal::result(1.0), HEALTHY]);
    [
        Scenario::new(settling).on(&[RINGPOST], stragglers).once(),
        Scenario::new([lone]).on(&[RINGPOST], all_due_at_once).once(),
    ]
}

/// A few long-lived jobs, scattered through the log, must not keep all of it on disk.
fn stragglers(server: &mut Server, options: &Options) -> Result<[Sample; 2]> {
    const PAYLOAD_BYTES: usize = 1024;
    let (jobs, next_year) = (options.scaled(2_000_000), ready_at(job::wall_clock() + YEAR));
    let left = jobs / (2 * BULK_JOBS);
    let series = (0..BULK_CONNECTIONS).map(|index| {
        let (queue, payload) = (job::queue(server, index), job::payload(0, PAYLOAD_BYTES));
        let with_straggler =
            Enqueue::bulk(server, |at| job::encode(&queue, &payload, if at == 0 { &next_year } else { "" }));
        let pair = [with_straggler, Enqueue::plain(server, index, PAYLOAD_BYTES, "")];
        pair.into_iter().cycle().take(jobs / BULK_JOBS / BULK_CONNECTIONS)
    });
    let mut load = producer::load(server, series)?;
    (0..BULK_CONNECTIONS).try_for_each(|index| worker::add_to(&mut load, server, &job::queue(server, index), 1000))?;
    load.complete(server, jobs + (jobs - left))?;

    let allowed = (3 * left * PAYLOAD_BYTES + server.cores * (64 << 20)) as f64;
    let disk = wait::for_fall(100.0, Duration::from_secs(20), || Ok(100.0 * server.disk_bytes()? / allowed))?;
    ensure!(disk <= 100.0, "the disk settled at {disk:.0}% of its bound");
    let start_up = server.launch()?.as_secs_f64();
    ensure!(
        job::count(server, "status=scheduled")? == left && job::count(server, "")? == left,
        "the wrong jobs are left"
    );
    Ok([disk, start_up].map(Sample::of))
}

fn all_due_at_once(server: &mut Server, options: &Options) -> Result<Sample> {
    const MOMENT: Duration = Duration::from_millis(100);
    let jobs = options.scaled(1_000_000);
    let due = Duration::from_secs(job::wall_clock().as_secs() + 2 + jobs as u64 / 200_000);
    producer::fill(server, jobs, SMALL_PAYLOAD, &ready_at(due))?;
    http::call_json(server, "POST /jobs", &job::encode("lone", "null", &ready_at(due + MOMENT)))?;
    ensure!(job::wall_clock() < due - MOMENT, "enqueueing took until after the jobs were due");
    sleep((due - MOMENT).saturating_sub(job::wall_clock()));
    ensure!(job::count(server, "status=ready")? == 0, "some jobs were early");

    let mut worker = server.connect()?;
    probe::beside(server, || {
        ensure!(worker.call("take lone")?.contains(job::ID_FIELD), "the lone job did not come");
        let lateness = job::wall_clock().as_secs_f64() - (due + MOMENT).as_secs_f64();
        ensure!(lateness >= 0.0, "the lone job was early");
        wait::until("every job is ready", || Ok(job::count(server, "status=ready")? == jobs))?;
        Ok(lateness)
    })
}

fn ready_at(time: Duration) -> String {
    format!(r#","ready_at":{}"#, time.as_millis())
}

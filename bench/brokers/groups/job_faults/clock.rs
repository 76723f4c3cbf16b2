//! A wall clock that jumps, and daylight saving.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use serde_json::Value;

use super::cron::{schedule, ticks};
use super::fake_clock::FakeClock;
use super::{ask, list};
use crate::connection::Connection;
use crate::contender::RINGPOST;
use crate::groups::storage::checkpoint;
use crate::options::Options;
use crate::report::Unit;
use crate::sample::Sample;
use crate::scenario::{Measure, Scenario};
use crate::server::Server;
use crate::{job, wait};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_hours(1);

pub fn scenarios() -> Vec<Scenario> {
    let timed = |name| Scenario::new([Measure::new(name, Unit::Seconds)]).once();
    let scenarios = [
        timed("a lease of 2 s, through an hour back and a day forward").on(&[RINGPOST], jumps),
        timed("lateness of 02:30 on the night that New York skips it")
            .on(&[RINGPOST], |server, _| night(server, "30 2 * * *", "2027-03-14T07:00:00Z")),
        timed("lateness of 01:30 on the night that New York has it twice")
            .on(&[RINGPOST], |server, _| night(server, "30 1 * * *", "2027-11-07T05:30:00Z")),
    ];
    if FakeClock::is_possible() { scenarios.into() } else { Vec::new() }
}

/// Enqueues a job with a timeout, and takes it.
fn hold(worker: &mut Connection, timeout: Duration) -> Result<Value> {
    ask(
        worker,
        &format!("enqueue {}", job::encode("held", "0", &format!(r#","timeout_ms":{}"#, timeout.as_millis()))),
    )?;
    Ok(ask(worker, "take held")?[0].take())
}

fn jumps(server: &mut Server, _: &Options) -> Result<Sample> {
    let clock = FakeClock::under(server, job::wall_clock())?;
    schedule(server, "* * * * * *")?;
    wait::until("two ticks have fired", || Ok(ticks(server)?.len() >= 2))?;
    let mut worker = server.connect()?;
    let before = hold(&mut worker, HOUR)?;
    // After a checkpoint, no record of the job is left to keep its id from being used again.
    ensure!(worker.call(&format!("ack {}", before["id"].as_str().context("no id")?))? == "+OK 1", "a refused ack");
    checkpoint(server)?;

    server.stop(Signal::KILL)?;
    let stopped = job::wall_clock();
    clock.restart_at(server, stopped - HOUR)?;
    // The clock passes once more through the seconds that have had their ticks.
    let fired = ticks(server)?;
    clock.restart_at(server, Duration::from_millis(fired[0]) - SECOND)?;
    sleep(2 * SECOND - SECOND / 4);
    ensure!(ticks(server)? == fired, "a tick fired again");

    clock.restart_at(server, stopped - HOUR)?;
    let mut worker = server.connect()?;
    let after = hold(&mut worker, HOUR)?;
    ensure!(after["ready_at"].as_u64() < before["ready_at"].as_u64(), "the clock did not go back");
    ensure!(after["id"].as_str() > before["id"].as_str(), "{after} is not after {before}");
    ensure!(after["lease"].as_u64() > before["lease"].as_u64(), "{after} is not after {before}");

    let short_lease = wait::seconds_for(|| {
        hold(&mut worker, 2 * SECOND)?;
        clock.set(stopped + 24 * HOUR)?;
        wait::until("a lease ends", || Ok(job::count(server, "queue=held&status=in_flight")? < 2)).map(drop)
    })?;
    ensure!((2.0..4.0).contains(&short_lease), "a lease of 2 s lasted {short_lease} s");
    wait::until("cron follows the step", || Ok(ticks(server)?.len() > fired.len()))?;
    ensure!(list(server, "queue=held")?[0]["lease"] == after["lease"], "the jump ended a lease of an hour");
    let ticks = ticks(server)?;
    ensure!(ticks.is_sorted_by(|a, b| a / 1000 < b / 1000), "missed ticks were made up one by one: {ticks:?}");
    Ok(Sample::of(short_lease))
}

/// Runs the clock through each half hour from an hour before `due` until an hour and a half after.
fn night(server: &mut Server, expression: &str, due: &str) -> Result<Sample> {
    let due = humantime::parse_rfc3339(due)?.duration_since(std::time::UNIX_EPOCH)?;
    let clock = FakeClock::under(server, due - 2 * HOUR)?;
    schedule(server, expression)?;
    ensure!(schedule(server, "0 0 30 2 *").is_err(), "the 30th of February was accepted");
    for half_hours in 0..6 {
        clock.restart_at(server, due - HOUR + half_hours * HOUR / 2 - SECOND)?;
        sleep(SECOND + SECOND / 2);
    }
    let ticks = ticks(server)?;
    let lateness = ticks.first().and_then(|tick| Duration::from_millis(*tick).checked_sub(due));
    let lateness = lateness.filter(|lateness| *lateness < SECOND && ticks.len() == 1);
    Ok(Sample::of(lateness.with_context(|| format!("it was due at {due:?}, and fired at {ticks:?}"))?.as_secs_f64()))
}

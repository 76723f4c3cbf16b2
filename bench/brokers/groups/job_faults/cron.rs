//! Cron through crashes and downtime, and with expressions that are slow to follow.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;

use super::list;
use crate::contender::RINGPOST;
use crate::groups::HEALTHY;
use crate::load::probe;
use crate::options::Options;
use crate::report::Unit;
use crate::sample::Sample;
use crate::scenario::{Measure, Scenario};
use crate::server::Server;
use crate::{http, job, wait};

const PERIOD_MS: u64 = 2000;

pub fn crashes() -> Scenario {
    let catch_up = Measure::new("catching up after 10 kills around 2-second ticks, and a stop of 11 s", Unit::Seconds);
    Scenario::new([catch_up]).on(&[RINGPOST], kill_around_ticks).once()
}

pub fn rare_expressions() -> Scenario {
    let names = ["storing 20,000 cron entries that fall only in daylight-saving gaps", "moving them to another zone"];
    Scenario::new(names.map(|name| Measure::new(name, Unit::Seconds).aiming([HEALTHY])))
        .on(&[RINGPOST], store_and_move)
        .once()
}

fn entry(name: usize, expression: &str) -> String {
    format!(r#"{{"name":"{name}","expression":"{expression}","job":{}}}"#, job::encode("ticks", "0", ""))
}

fn in_new_york(entries: impl Iterator<Item = String>) -> String {
    format!(r#"{{"timezone":"America/New_York","entries":{}}}"#, job::array(entries))
}

/// Makes this the server's only entry.
pub fn schedule(server: &Server, expression: &str) -> Result<()> {
    http::call_json(server, "PUT /crons/g", &in_new_york([entry(0, expression)].into_iter())).map(drop)
}

/// When each of the entry's jobs was enqueued, in order of id.
pub fn ticks(server: &Server) -> Result<Vec<u64>> {
    list(server, "queue=ticks")?.iter().map(|job| job["ready_at"].as_u64().context("no ready_at")).collect()
}

fn now_ms() -> u64 {
    job::wall_clock().as_millis() as u64
}

/// Sleeps until the clock is next this far into a period.
fn sleep_until_phase(phase_ms: u64) {
    sleep(Duration::from_millis(PERIOD_MS - (now_ms() - phase_ms) % PERIOD_MS));
}

fn kill_around_ticks(server: &mut Server, options: &Options) -> Result<Sample> {
    let mut random = fastrand::Rng::with_seed(options.seed);
    schedule(server, "*/2 * * * * *")?;
    for _ in 0..10 {
        // From just before a tick until about when it is synced.
        sleep_until_phase(PERIOD_MS - 2);
        sleep(Duration::from_micros(random.u64(..6000)));
        server.launch_on(random.usize(1..=4))?;
    }
    sleep_until_phase(1100);
    server.stop(Signal::TERM)?;
    sleep(Duration::from_secs(11));
    let restarted = now_ms();
    server.launch()?;
    sleep_until_phase(500);
    sleep(Duration::from_millis(PERIOD_MS));

    let (before, after): (Vec<_>, Vec<_>) = ticks(server)?.into_iter().partition(|tick| *tick < restarted);
    let is_unbroken = |ticks: &[u64]| ticks.is_sorted_by(|a, b| a / PERIOD_MS + 1 == b / PERIOD_MS);
    ensure!(before.len() >= 10 && is_unbroken(&before), "a kill doubled or lost a tick: {before:?}");
    let caught_up = after.first().filter(|first| *first / PERIOD_MS == restarted / PERIOD_MS && is_unbroken(&after));
    let caught_up = caught_up.with_context(|| format!("after a restart at {restarted}, the ticks were {after:?}"))?;
    Ok(Sample::of((caught_up - restarted) as f64 / 1000.0))
}

fn store_and_move(server: &mut Server, options: &Options) -> Result<[Sample; 2]> {
    let count = options.scaled(20_000);
    let distinct = |n: usize| entry(n, &format!("{},{},{} * 2 * 3 SUN#2", n % 60, n / 60 % 60, n / 3600));
    let timed = |route, json: &str, never_due: usize| {
        let (mut connection, request, mut reply) =
            (server.connect_http()?, http::request(server, route, json), Vec::new());
        let call = || http::call(&mut connection, &request).map(|body| reply = body);
        let sample = probe::beside(server, || wait::seconds_for(call))?;
        let group: serde_json::Value = serde_json::from_slice(&reply)?;
        let entries =
            group["entries"].as_array().filter(|entries| entries.len() == count).context("entries are missing")?;
        ensure!(
            entries.iter().filter(|entry| entry["next_enqueue_at"].is_null()).count() == never_due,
            "wrong next runs"
        );
        Ok(sample)
    };
    let stored = timed("PUT /crons/g", &in_new_york((0..count).map(distinct)), count)?;
    Ok([stored, timed("PATCH /crons/g", r#"{"timezone":"Europe/Paris"}"#, 0)?])
}

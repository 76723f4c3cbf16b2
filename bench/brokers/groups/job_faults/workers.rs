//! Workers that idle in their thousands, and one that a job crashes.

use std::iter::repeat;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::fake_clock::FakeClock;
use super::list;
use crate::connection::Connection;
use crate::contender::{Contender, RINGPOST};
use crate::http::{self, Response};
use crate::job::{self, SMALL_PAYLOAD};
use crate::load::producer::{self, Enqueue};
use crate::load::worker;
use crate::options::Options;
use crate::report::{Goal, Rival, Unit};
use crate::sample::{Figure, Sample};
use crate::scenario::{Measure, Scenario};
use crate::server::Server;
use crate::wait;

const IDLE_WORKERS: usize = 1000;

pub fn idle() -> [Scenario; 2] {
    let one_by_one =
        Measure::rate("jobs one by one to idle workers").aiming([Goal::Ratio(Figure::ServerCpu, Rival::Best, 0.5)]);
    let in_bulk = Measure::new("1,000 jobs reaching 1,000 idle workers", Unit::Seconds).aiming([Goal::result(1.0)]);
    [
        Scenario::new([one_by_one])
            .on(&[not_spinning("Ringpost, 1,000 workers")], |server, options| trickle(server, options, IDLE_WORKERS))
            .on(&[not_spinning("Ringpost, 10 workers")], |server, options| trickle(server, options, 10)),
        Scenario::new([in_bulk]).on(&[RINGPOST], wake_all),
    ]
}

pub fn poison() -> Vec<Scenario> {
    let scenario = |prefetch| {
        let name = format!("the life of a job that crashes its worker, by the server's clock, at prefetch {prefetch}");
        Scenario::new([Measure::new(name, Unit::Seconds)])
            .on(&[RINGPOST], move |server, _| crash(server, prefetch))
            .once()
    };
    if FakeClock::is_possible() { vec![scenario(1), scenario(10)] } else { Vec::new() }
}

/// Spinning between jobs would hide what the jobs themselves cost.
fn not_spinning(label: &'static str) -> Contender {
    RINGPOST.with(label, "--set server.spin=0us")
}

/// An enqueue and an acknowledgement each count as one operation.
fn trickle(server: &Server, options: &Options, workers: usize) -> Result<Sample> {
    let enqueue = Enqueue::single(server, &job::encode("mail", &job::payload(0, SMALL_PAYLOAD), ""));
    let mut load = producer::load(server, [repeat(enqueue)])?;
    (0..workers).try_for_each(|_| worker::add_to(&mut load, server, "mail", 1))?;
    load.steady_rate(server, options.duration())
}

fn wake_all(server: &mut Server, _: &Options) -> Result<Sample> {
    let mut streams = (0..IDLE_WORKERS).map(|_| open_stream(server, 1)).collect::<Result<Vec<_>>>()?;
    let jobs = job::array((0..IDLE_WORKERS).map(|n| job::encode("mail", &job::payload(n, SMALL_PAYLOAD), "")));
    let delivery = wait::seconds_for(|| {
        http::call_json(server, "POST /jobs/bulk", &format!(r#"{{"jobs":{jobs}}}"#))?;
        wait::until("every job is in flight", || Ok(job::count(server, "status=in_flight")? == IDLE_WORKERS))?;
        streams.iter_mut().try_for_each(|(stream, response)| next_job(stream, response).map(drop))
    });
    delivery.map(Sample::of)
}

/// With the default delays this takes an hour, so the clock is moved on whenever every job is waiting.
fn crash(server: &mut Server, prefetch: usize) -> Result<Sample> {
    let clock = FakeClock::under(server, job::wall_clock())?;
    let payloads = ["\"poison\"".into()].into_iter().chain((0..10).map(|number| number.to_string()));
    let jobs =
        job::array(payloads.map(|payload| job::encode("mail", &payload, r#","retention":{"completed_ms":86400000}"#)));
    http::call_json(server, "POST /jobs/bulk", &format!(r#"{{"jobs":{jobs}}}"#))?;
    let ready_at = |job: &Value| job["ready_at"].as_u64().map(Duration::from_millis);
    let born = ready_at(&list(server, "")?[0]).context("no ready_at")?;

    let mut now = born;
    while let Some(next) = list(server, "status=ready,scheduled")?.iter().filter_map(ready_at).min() {
        if next > now {
            now = next;
            clock.restart_at(server, now)?;
        }
        let (mut stream, mut response) = open_stream(server, prefetch)?;
        while job::count(server, &format!("status=ready,in_flight,scheduled&ready_at=..{}", now.as_millis()))? > 0 {
            let job = next_job(&mut stream, &mut response)?;
            if job["payload"] == "poison" {
                break;
            }
            let success = format!("POST /jobs/{}/success", job["id"].as_str().context("no id")?);
            http::call(&mut server.connect_http()?, &http::request(server, &success, ""))?;
        }
        drop(stream);
        wait::until("the worker's jobs are back", || Ok(job::count(server, "status=in_flight")? == 0))?;
    }

    ensure!(job::count(server, "status=completed")? == 10, "a good job did not complete");
    let dead = list(server, "status=dead")?.pop().context("the poison is not dead")?;
    let error = http::call_json(server, &format!("GET /jobs/{}/errors/1", dead["id"].as_str().context("no id")?), "")?;
    ensure!(error["error_type"] == "LostDeliveries" && dead["attempts"] == 0, "it died as {dead} with {error}");
    Ok(Sample::of((now - born).as_secs_f64()))
}

fn open_stream(server: &Server, prefetch: usize) -> Result<(Connection, Response)> {
    let (mut stream, mut response) = (server.connect_http()?, Response::default());
    stream.send(&http::request(server, &format!("GET /jobs/take?queue=mail&prefetch={prefetch}"), ""))?;
    stream.read_until(|received| response.extend(std::mem::take(received)).map(|_| response.status != 0))?;
    Ok((stream, response))
}

fn next_job(stream: &mut Connection, response: &mut Response) -> Result<Value> {
    loop {
        let mut jobs = serde_json::Deserializer::from_slice(&response.body).into_iter();
        if let Some(Ok(job)) = jobs.next() {
            let end = jobs.byte_offset();
            response.body.drain(..end);
            return Ok(job);
        }
        stream.read_until(|received| response.extend(std::mem::take(received)).map(|_| true))?;
    }
}

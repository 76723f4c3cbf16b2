//! Holding, reading and changing many jobs.

use std::thread::sleep;

use anyhow::{Context, Result, ensure};

use super::HEALTHY;
use super::jobs::JOB_SERVERS;
use crate::contender::{Program, RINGPOST};
use crate::job::{self, SMALL_PAYLOAD};
use crate::load::probe;
use crate::load::producer::{self, BULK_JOBS};
use crate::options::Options;
use crate::report::{Goal, Unit};
use crate::sample::{Sample, median};
use crate::scenario::{Group, Measure, Scenario};
use crate::server::Server;
use crate::{http, wait};

const PAGE_JOBS: usize = 50;

pub fn scale() -> Group {
    let steady = |name| Measure::new(name, Unit::Seconds).aiming([Goal::times(0.5)]);
    let measures = [
        Measure::new("a waiting job, beyond its payload", Unit::Bytes).aiming([Goal::result(200.0)]),
        steady("count by queue and status"),
        steady("first page by queue and status"),
        steady("a page from the middle"),
        steady("last page"),
    ];
    let scenario = Scenario::new(measures)
        .on(&[RINGPOST.labelled("Ringpost, 5,000,000 jobs")], |server, options| {
            hold(server, options, options.scaled(5_000_000))
        })
        .on(&[RINGPOST.labelled("Ringpost, 48,000 jobs")], |server, options| hold(server, options, 48_000));
    Group::new("job-scale", "Holding and listing millions of jobs", [scenario.once()])
}

fn hold(server: &Server, options: &Options, jobs: usize) -> Result<[Sample; 5]> {
    let selection = format!("queue={}&status=ready", job::queue(server, 0));
    let empty = server.resident_bytes()?;
    producer::fill(server, jobs / 2, SMALL_PAYLOAD, "")?;
    let newest = http::call_json(server, &format!("GET /jobs?{selection}&order=desc&limit=1"), "")?;
    let middle = newest["jobs"][0]["id"].as_str().context("the list is empty")?;
    producer::fill(server, jobs / 2, SMALL_PAYLOAD, "")?;
    sleep(options.pause(1));
    let overhead = (server.resident_bytes()? - empty) / jobs as f64 - SMALL_PAYLOAD as f64;
    ensure!(job::count(server, &selection)? == jobs / 4, "the count is wrong");

    let typical_time = |route: String, jobs_listed: usize| {
        let (mut connection, request) = (server.connect_http()?, http::request(server, &route, ""));
        let mut call = || {
            ensure!(job::ids(&http::call(&mut connection, &request)?).count() == jobs_listed, "a short page: {route}");
            Ok(())
        };
        (0..200).map(|_| wait::seconds_for(&mut call)).collect::<Result<_>>().map(median)
    };
    let page = |more: &str| typical_time(format!("GET /jobs?{selection}{more}"), PAGE_JOBS);
    let count = typical_time(format!("GET /jobs/count?{selection}"), 0)?;
    Ok([overhead, count, page("")?, page(&format!("&from={middle}"))?, page("&order=desc")?].map(Sample::of))
}

pub fn bulk_changes() -> Group {
    let names = ["count by a jq filter", "patch them all", "delete them all"];
    let measures = names.map(|name| Measure::new(name, Unit::Seconds).aiming([Goal::times(3.0), HEALTHY]));
    let scenario = Scenario::new(measures).on(&JOB_SERVERS, |server, options| {
        let jobs = options.scaled(1_000_000);
        producer::fill(server, jobs, SMALL_PAYLOAD, "")?;
        Ok([
            timed_call(server, "GET /jobs/count?filter=.n%3D%3D7", "", ("count", jobs / BULK_JOBS))?,
            timed_call(server, "PATCH /jobs?type=email", r#"{"priority":7}"#, ("patched", jobs))?,
            timed_call(server, "DELETE /jobs?type=email", "", ("deleted", jobs))?,
        ])
    });
    Group::new("job-changes", "Filtering and changing a million jobs", [scenario.once()])
}

fn timed_call(server: &Server, route: &str, json: &str, (field, wanted): (&str, usize)) -> Result<Sample> {
    let time = || {
        wait::seconds_for(|| {
            let reply = http::call_json(server, route, json)?;
            ensure!(reply[field] == wanted, "{route} gave {reply}, not {wanted}");
            Ok(())
        })
    };
    // Zizq has no plain queues to probe.
    if server.contender.program == Program::Zizq { time().map(Sample::of) } else { probe::beside(server, time) }
}

//! jq programs that run away, halt or pry.

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::list;
use crate::contender::RINGPOST;
use crate::groups::HEALTHY;
use crate::load::probe;
use crate::options::Options;
use crate::report::{Goal, Unit};
use crate::sample::Sample;
use crate::scenario::{Measure, Scenario};
use crate::server::Server;
use crate::{http, job, wait};

const RUNAWAYS: [&str; 3] = ["def f: 1+f; f", "last(repeat(1))", "[range(1e10)]"];

pub fn scenarios() -> [Scenario; 2] {
    let within_two_seconds =
        |name| Scenario::new([Measure::new(name, Unit::Seconds).aiming([Goal::result(2.0), HEALTHY])]).once();
    [
        within_two_seconds("the slowest answer to a jq program that runs away, halts or pries")
            .on(&[RINGPOST], each_in_each_role),
        within_two_seconds("the slowest good filter beside 30 different runaways").on(&[RINGPOST], crowd),
    ]
}

fn count(server: &Server, filter: &str) -> Result<Value> {
    let filter: String = filter.bytes().map(|byte| format!("%{byte:02X}")).collect();
    Ok(http::call_json(server, &format!("GET /jobs/count?filter={filter}"), "")?["count"].take())
}

fn is_refused(answer: &Result<Value>, reason: &str) -> bool {
    answer.as_ref().is_err_and(|error| error.to_string().starts_with("status 4") && error.to_string().contains(reason))
}

fn each_in_each_role(server: &mut Server, _: &Options) -> Result<Sample> {
    http::call_json(server, "POST /jobs", &job::encode("plain", "1", ""))?;
    let try_all = || {
        let mut slowest = 0.0_f64;
        for program in RUNAWAYS.into_iter().chain(["halt", "env"]) {
            let job = json!({"queue": "q", "type": "t", "payload": 1, "batch": {"key": "k", "when": "true", "fold": program}});
            let entry = json!({"name": "e", "expression": "* * * * * *", "job": job});
            for role in ["filter", "fold", "cron"] {
                let ask = || {
                    let answer = match role {
                        "filter" => count(server, program),
                        "fold" => http::call_json(server, "POST /jobs", &job.to_string()),
                        _ => http::call_json(server, "PUT /crons/g/entries/e", &entry.to_string()),
                    };
                    let is_right = match (program, role) {
                        ("env", _) => answer.is_ok(),
                        ("halt", "filter") => answer.as_ref().is_ok_and(|count| count == 0),
                        ("halt", _) => is_refused(&answer, "halted"),
                        _ => is_refused(&answer, "ran past"),
                    };
                    ensure!(is_right, "{program} as a {role} gave {answer:?}");
                    Ok(())
                };
                slowest = slowest.max(wait::seconds_for(ask)?);
            }
        }
        Ok(slowest)
    };
    let slowest = probe::beside(server, try_all)?;

    server.launch()?;
    wait::until("the entry folds `env` into the open job", || Ok(list(server, "queue=q")?[0]["payload"] != 1))?;
    let payload = list(server, "queue=q")?[0]["payload"].take();
    ensure!(payload == json!({}), "a program saw {payload}");
    Ok(slowest)
}

fn crowd(server: &mut Server, _: &Options) -> Result<Sample> {
    http::call_json(server, "POST /jobs", &job::encode("plain", "1", ""))?;
    let server = &*server;
    let good_filters = || {
        thread::scope(|scope| {
            let runaway = |number| scope.spawn(move || count(server, &format!("last(repeat({number}))")));
            let (runaways, mut slowest): (Vec<_>, f64) = ((0..30).map(runaway).collect(), 0.0);
            while !runaways.iter().all(|runaway| runaway.is_finished()) {
                thread::sleep(Duration::from_millis(50));
                slowest = slowest.max(wait::seconds_for(|| {
                    ensure!(count(server, ". == 1")? == 1, "a good filter missed its job");
                    Ok(())
                })?);
            }
            ensure!(
                runaways.into_iter().all(|runaway| runaway.join().is_ok_and(|it| it.is_err())),
                "a runaway was answered"
            );
            Ok(slowest)
        })
    };
    probe::beside(server, good_filters)
}

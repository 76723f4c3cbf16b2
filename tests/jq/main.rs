//! jq through the real server: no program can end, stall or exhaust it, or see its surroundings.

#[path = "../support/mod.rs"]
pub mod support;

use std::fs;
use std::net::SocketAddr;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use support::{HttpResponse, Server, Setup, http, wait_until};

/// Each with what the refusal says. One that needs both may run out of either time or memory first.
const RUNAWAYS: [(&str, &str); 5] = [
    ("def f: 1+f; f", "allowance"),
    ("last(repeat(1))", "time allowance"),
    ("[range(1e10)]", "allowance"),
    (r#"last("x" | recurse(. + .))"#, "allowance"),
    (r#""x" * 900000000 | length"#, "memory allowance"),
];

fn send(addr: SocketAddr, request: &str, body: &Value) -> HttpResponse {
    http(addr, request, &[("Content-Type", "application/json")], body.to_string())
}

fn count(addr: SocketAddr, filter: &str) -> HttpResponse {
    let filter: String = form_urlencoded::byte_serialize(filter.as_bytes()).collect();
    http(addr, &format!("GET /jobs/count?filter={filter}"), &[], "")
}

fn job(payload: Value) -> Value {
    json!({"queue": "q", "type": "t", "payload": payload})
}

fn batched(key: &str, fold: &str, payload: Value) -> Value {
    json!({"queue": "q", "type": "t", "payload": payload, "batch": {"key": key, "when": "true", "fold": fold}})
}

fn payloads(addr: SocketAddr) -> Vec<Value> {
    let page = http(addr, "GET /jobs", &[], "").json();
    page["jobs"].as_array().unwrap().iter().map(|job| job["payload"].clone()).collect()
}

fn schedule(addr: SocketAddr, job: Value) -> HttpResponse {
    send(addr, "PUT /crons/g/entries/e", &json!({"name": "e", "expression": "* * * * * *", "job": job}))
}

#[track_caller]
fn assert_refused(response: HttpResponse, status: u16, reason: &str) {
    assert!(response.status == status && response.text().contains(reason), "{} {}", response.status, response.text());
}

fn with_one_job(setup: Setup) -> (Server, SocketAddr) {
    let server = setup.start();
    let addr = server.http_addr();
    assert_eq!(send(addr, "POST /jobs", &job(json!(1))).status, 201);
    (server, addr)
}

fn children(server: &Server) -> Vec<i32> {
    let threads = fs::read_dir(format!("/proc/{}/task", server.pid().as_raw_pid())).unwrap();
    let lists = threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("children")).ok());
    lists.collect::<String>().split_whitespace().map(|pid| pid.parse().unwrap()).collect()
}

/// A process that has ended may linger until its parent collects it.
fn has_ended(pid: i32) -> bool {
    !fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn a_runaway_is_refused_as_a_filter_a_fold_and_a_cron_entry() {
    let (server, addr) = with_one_job(Setup::new());
    let peak_before = server.peak_resident_bytes();
    for (program, reason) in RUNAWAYS {
        assert_refused(count(addr, program), 400, reason);
        assert_refused(send(addr, "POST /jobs", &batched("k", program, json!(1))), 422, reason);
        assert_refused(schedule(addr, batched("k", program, json!(1))), 422, reason);
        server.assert_healthy();
    }
    assert_eq!(count(addr, ". == 1").json(), json!({"count": 1}));
    assert_eq!(http(addr, "GET /crons", &[], "").json(), json!({"crons": []}));
    assert!(server.peak_resident_bytes() < peak_before + (64 << 20));
}

#[test]
fn a_runaway_filter_deletes_nothing() {
    let (_server, addr) = with_one_job(Setup::new());
    assert_refused(http(addr, "DELETE /jobs?filter=last(repeat(1))", &[], ""), 400, "time allowance");
    assert_eq!(payloads(addr), [json!(1)]);
}

#[test]
fn halt_ends_only_its_own_run() {
    let (server, addr) = with_one_job(Setup::new());
    for program in ["halt", "halt_error"] {
        assert_eq!(count(addr, program).json(), json!({"count": 0}));
        assert_refused(send(addr, "POST /jobs", &batched("k", program, json!(1))), 422, "halted");
        assert_refused(schedule(addr, batched("k", program, json!(1))), 422, "halted");
    }
    server.assert_healthy();
}

#[test]
fn a_program_sees_no_environment_and_writes_to_no_log() {
    let (server, addr) = with_one_job(Setup::new().env("DATABASE_PASSWORD", "hunter2"));
    assert_eq!(count(addr, r#"env == {} and ("forged" | stderr | debug)"#).json(), json!({"count": 1}));
    assert_refused(count(addr, "$ENV"), 400, "undefined variable");

    assert_eq!(schedule(addr, batched("k", "{seen: env}", json!(2))).status, 200);
    wait_until("two ticks fold", || payloads(addr) == [json!(1), json!({"seen": {}})]);
    assert!(!server.logs().contains("forged"));
}

#[test]
fn a_stored_fold_that_runs_away_changes_nothing_and_does_not_stop_a_restart() {
    // It passes its trial run, which has the same payload on both sides.
    const FOLD: &str = "if $existing == $new then $new else last(repeat(1)) end";
    let mut server = Server::start();
    let addr = server.http_addr();
    assert_eq!(send(addr, "POST /jobs", &batched("k", FOLD, json!(1))).status, 201);
    assert_refused(send(addr, "POST /jobs", &batched("k", FOLD, json!(2))), 422, "time allowance");
    assert_eq!(schedule(addr, batched("k", FOLD, json!(2))).status, 200);
    server.wait_for_log("time allowance");

    server.restart();
    let addr = server.http_addr();
    server.assert_healthy();
    let neighbour = json!({"name": "n", "expression": "* * * * * *", "job": job(json!(3))});
    assert_eq!(send(addr, "PUT /crons/g/entries/n", &neighbour).status, 200);
    wait_until("the other entry fires", || payloads(addr).contains(&json!(3)));
    assert_eq!(payloads(addr)[0], json!(1));
    assert!(!payloads(addr).contains(&json!(2)));
}

#[test]
fn every_digit_survives_a_fold_a_restart_and_a_filter() {
    let mut server = Server::start();
    let item = batched("k", "$existing | .ids += ($new | .ids)", json!({"ids": [3889108265204450030_u64]}));
    assert_eq!(send(server.http_addr(), "POST /jobs/bulk", &json!({"jobs": [item, item]})).status, 201);
    server.restart();
    let addr = server.http_addr();
    assert_eq!(payloads(addr), [json!({"ids": [3889108265204450030_u64, 3889108265204450030_u64]})]);
    assert_eq!(count(addr, ".ids[1] == 3889108265204450030").json(), json!({"count": 1}));
    assert_eq!(count(addr, ".ids[1] == 3889108265204450031").json(), json!({"count": 0}));
}

#[test]
fn a_lost_child_is_replaced_and_none_outlives_the_server() {
    let (mut server, addr) = with_one_job(Setup::new());
    assert_eq!(children(&server), [0; 0], "no process starts before it is needed");
    assert_eq!(count(addr, "true").json(), json!({"count": 1}));
    for child in children(&server) {
        kill_process(Pid::from_raw(child).unwrap(), Signal::KILL).unwrap();
        wait_until("the child ends", || has_ended(child));
    }
    assert_eq!(count(addr, "true").json(), json!({"count": 1}));

    let replacements = children(&server);
    assert!(!replacements.is_empty());
    server.kill();
    wait_until("the children end", || replacements.iter().copied().all(has_ended));
}

#[test]
fn a_server_embedded_in_this_test_confines_jq_too() {
    let mut config = ringpost::config::Config::default();
    (config.server.port, config.http.port, config.server.cores, config.storage.memory) = (0, 0, 2, true);
    let server = ringpost::Server::start(config).unwrap();
    let addr = server.http_addr().unwrap();
    assert_eq!(send(addr, "POST /jobs", &job(json!(1))).status, 201);
    for (program, reason) in RUNAWAYS {
        assert_refused(count(addr, program), 400, reason);
    }
    assert_eq!(count(addr, ". == 1 and env == {}").json(), json!({"count": 1}));
    server.stop().unwrap();
}

#[test]
fn a_filter_meets_each_job_once_across_many_batches() {
    let server = Setup::new().memory().start();
    let addr = server.http_addr();
    let jobs: Vec<_> = (0..15_000).map(|number| job(json!(number))).collect();
    assert_eq!(send(addr, "POST /jobs/bulk", &json!({"jobs": jobs})).status, 201);

    assert_eq!(count(addr, ". % 3 == 0").json(), json!({"count": 5000}));
    let page = http(addr, "GET /jobs?order=desc&filter=.%257000==0", &[], "").json();
    let found: Vec<_> = page["jobs"].as_array().unwrap().iter().map(|job| job["payload"].clone()).collect();
    assert_eq!(found, [14_000, 7000, 0]);
    assert_eq!(http(addr, "DELETE /jobs?filter=.%255!=0", &[], "").json(), json!({"deleted": 12_000}));
    assert_eq!(count(addr, ". % 5 == 0").json(), json!({"count": 3000}));
}

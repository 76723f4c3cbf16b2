//! A data folder of format 1, with every kind of record in it, stays readable.
//!
//! When a kind is added, extend both tests, and run `cargo test --test storage format_1 -- --ignored`.

use std::fs;
use std::path::Path;

use serde_json::{Value as Json, json};

use crate::support::{Connection, Server, Setup, http, wait_until};
use crate::{files, sample};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/storage/format-1");
const YEAR_2200_MS: u64 = 7_258_118_400_000;
const CENTURY_MS: u64 = 100 * 365 * 86_400_000;

fn ask_json(client: &mut Connection, request: impl AsRef<str>) -> Json {
    serde_json::from_str(&client.ask_body(request)).unwrap()
}

/// Enqueues a job on a queue of its own, and gives its id.
fn enqueue(client: &mut Connection, queue: &str, mut job: Json) -> String {
    (job["queue"], job["type"], job["payload"]) = (queue.into(), "test".into(), json!([3_889_108_265_204_450_030_u64]));
    ask_json(client, format!("enqueue {job}"))["id"].as_str().unwrap().into()
}

fn with_every_option() -> Json {
    json!({
        "priority": 7, "ready_at": YEAR_2200_MS, "retry_limit": 3, "timeout_ms": 9000,
        "backoff": {"base_ms": 10, "exponent": 2.5, "jitter_ms": 20},
        "retention": {"completed_ms": 30, "dead_ms": 40}, "unique_key": "once", "unique_while": "exists",
    })
}

fn batched() -> Json {
    json!({"batch": {"key": "digest", "when": "true", "fold": "$existing + $new"}})
}

fn store_checkpointed_jobs(server: &Server) {
    let client = &mut server.connect();
    enqueue(client, "scheduled", with_every_option());
    let msgpack = rmp_serde::to_vec_named(&json!({"queue": "packed", "type": "test", "payload": {"n": 1}})).unwrap();
    assert_eq!(http(server.http_addr(), "POST /jobs", &[("Content-Type", "application/msgpack")], msgpack).status, 201);
    let entry =
        |name| json!({"name": name, "expression": "0 3 * * *", "job": {"queue": "q", "type": "t", "payload": 1}});
    let group = json!({"timezone": "Europe/Berlin", "paused": true, "entries": [entry("kept"), entry("dropped")]});
    ["nightly", "removed"].iter().for_each(|name| drop(ask_json(client, format!("cron put {name} {group}"))));
}

fn store_logged_jobs(client: &mut Connection) {
    let kept = json!({"retention": {"completed_ms": CENTURY_MS, "dead_ms": CENTURY_MS}});
    let [completed, dead, deleted, moved, _] =
        ["completed", "dead", "deleted", "unmoved", "running"].map(|queue| enqueue(client, queue, kept.clone()));
    assert_eq!(ask_json(client, "take completed,dead,running 3").as_array().unwrap().len(), 3);
    ask_json(client, format!(r#"fail {dead} {{"message":"broke","error_type":"Oops","kill":true}}"#));
    ask_json(client, format!(r#"job patch {moved} {{"queue":"moved"}}"#));
    (0..2).for_each(|_| drop(enqueue(client, "folded", batched())));
    let changes = format!(
        "ack {completed},job delete {deleted},job pause moved,cron delete-entry nightly dropped,cron delete removed"
    );
    assert_eq!(client.ask_all(changes.split(',')), ["+OK 1", "+OK", "+OK", "+OK", "+OK"]);
}

#[test]
#[ignore = "rewrites the fixture"]
fn write_the_fixture() {
    let mut server = Setup::new().cores(2).start();
    let (folder, mut client) = (server.data_dir(), server.connect());
    sample::store(&server);
    store_checkpointed_jobs(&server);
    // A backup starts with a checkpoint.
    server.connect().ask("backup");

    store_logged_jobs(&mut client);
    client.ask_all(["send gone x", "bind logged a*", "bind logged b*", "unbind logged a*"]);
    client.ask("del gone");
    let _leaver = server.waiter_that_has_left_unnoticed("logged");
    client.ask_all(["send logged returned", "send logged second"]);
    wait_until("the message is back", || client.ask("len logged") == "+2");

    // Only an unfinished checkpoint leaves logs that say that they have ended, so its files are made impossible.
    let obstacles: Vec<_> = (4..10).map(|generation| folder.join(format!("{generation:08}-0.checkpoint"))).collect();
    obstacles.iter().for_each(|path| fs::create_dir(path).unwrap());
    server.connect().ask("backup");
    server.wait_for_log("a checkpoint failed");
    client.ask("send logged third");
    server.kill();

    fs::create_dir_all(FIXTURE).unwrap();
    files::put_back(Path::new(FIXTURE), &files::snapshot(&folder));
}

#[test]
fn the_fixture_is_read_in_full() {
    let setup = Setup::new();
    fs::create_dir(setup.data_dir()).unwrap();
    files::put_back(&setup.data_dir(), &files::snapshot(Path::new(FIXTURE)));
    setup.run(["verify", "--data-dir", "data"]).succeeded();
    let server = setup.start();
    let client = &mut server.connect();

    sample::assert_stored(&server);
    assert_eq!(client.drain("logged"), ["returned", "second", "third"]);
    assert_eq!(client.list("bindings"), ["bound news.*", "logged b*"]);
    assert_eq!(client.ask("len gone"), "-ERR queue not found");

    let listed = ask_json(client, "job list");
    let jobs = listed["jobs"].as_array().unwrap();
    let summary: Vec<_> =
        jobs.iter().map(|job| [&job["queue"], &job["status"]].map(|it| it.as_str().unwrap()).join(" ")).collect();
    let expected =
        "scheduled scheduled,packed ready,completed completed,dead dead,moved ready,running ready,folded ready";
    assert_eq!(summary.join(","), expected);
    for (field, value) in with_every_option().as_object().unwrap() {
        assert_eq!(&jobs[0][field], value, "{field}");
    }
    assert_eq!(jobs[0]["payload"], json!([3_889_108_265_204_450_030_u64]));
    assert_eq!(jobs[1]["payload"], json!({"n": 1}));
    assert_eq!(jobs[6]["payload"].as_array().unwrap().len(), 2);
    let error = ask_json(client, format!("job error {} 1", jobs[3]["id"].as_str().unwrap()));
    assert_eq!([&error["message"], &error["error_type"]], ["broke", "Oops"]);
    assert_eq!(client.ask("take moved 1 0"), "-ERR empty");
    assert_eq!(enqueue(client, "scheduled", with_every_option()), jobs[0]["id"]);
    assert_eq!(enqueue(client, "folded", batched()), jobs[6]["id"]);

    assert_eq!(ask_json(client, "cron list"), json!({"crons": ["nightly"]}));
    let group = ask_json(client, "cron get nightly");
    assert_eq!([&group["timezone"], &group["entries"][0]["name"]], ["Europe/Berlin", "kept"]);
    assert_eq!((&group["paused"], group["entries"].as_array().unwrap().len()), (&json!(true), 1));
}

//! What was answered is still true after `kill -9`, a stop, a backup or a repair, with any number of cores.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Connection, Server, Setup, seeded_rng, wait_until};
use crate::{JobVerbs, drain, id_of, job, json_in, now_ms, plain};

const QUEUES: [&str; 5] = ["a", "b", "c", "d", "e"];

/// The reply, unless the server has died.
fn try_ask(client: &mut Connection, request: &str) -> Option<String> {
    client.socket().write_all(format!("{request}\r\n").as_bytes()).ok()?;
    client.try_reply().ok()
}

/// Enqueues numbered bulks, each with one job in every queue, and gives the numbers of those that were answered.
fn produce(mut client: Connection, numbers: std::ops::RangeFrom<u64>) -> Vec<u64> {
    let enqueue = |number: &u64| {
        let bulk = Value::from_iter(QUEUES.map(|queue| plain(queue, *number)));
        try_ask(&mut client, &format!("enqueue {bulk}"))
            .inspect(|reply| assert!(reply.starts_with('$'), "{reply}"))
            .is_some()
    };
    numbers.take_while(enqueue).collect()
}

/// A job by its bulk and its queue.
type Part = (u64, String);

fn part(job: &Value) -> Part {
    (job["payload"].as_u64().unwrap(), job["queue"].as_str().unwrap().into())
}

/// Gives the jobs that it was handed, each with whether its acknowledgement was answered.
fn work(mut client: Connection) -> Vec<(Part, bool)> {
    let mut handled = Vec::new();
    while let Some(reply) = try_ask(&mut client, "take * 3") {
        let jobs: Vec<Value> = serde_json::from_value(json_in(&reply).unwrap()).unwrap();
        let answer = try_ask(&mut client, &format!("ack {}", jobs.iter().map(id_of).collect::<Vec<_>>().join(" ")));
        assert!(answer.as_ref().is_none_or(|answer| *answer == format!("+OK {}", jobs.len())), "{answer:?}");
        handled.extend(jobs.iter().map(|job| (part(job), answer.is_some())));
    }
    handled
}

#[test]
fn killing_the_server_loses_no_job_revives_none_and_halves_no_bulk() {
    let mut random = seeded_rng();
    let mut server = Setup::new().set("storage.checkpoint_garbage", "16KiB").start();
    let (mut promised, mut handed_out, mut finished) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    for round in 0..12 {
        let producers = [0, 1].map(|producer| (server.connect(), (2 * round + producer) << 32..));
        let producers = producers.map(|(client, numbers)| thread::spawn(move || produce(client, numbers)));
        let workers = [server.connect(), server.connect()].map(|client| thread::spawn(move || work(client)));
        thread::sleep(Duration::from_millis(random.u64(20..350)));
        server.restart_with(|setup| setup.cores(random.usize(1..5)));

        promised.extend(producers.into_iter().flat_map(|producer| producer.join().unwrap()));
        for (part, acknowledged) in workers.into_iter().flat_map(|worker| worker.join().unwrap()) {
            assert!(!finished.contains(&part), "{part:?} ran again after its acknowledgement");
            finished.extend(acknowledged.then(|| part.clone()));
            handed_out.insert(part);
        }
        let stored = server.connect().all_jobs();
        assert!(stored.iter().all(|job| job["status"] == "ready"), "a job is stuck");
        let waiting: BTreeSet<_> = stored.iter().map(part).collect();
        assert_eq!(waiting.len(), stored.len(), "a job is stored twice");
        assert!(waiting.is_disjoint(&finished), "an acknowledged job came back");

        let mut parts_seen = BTreeMap::from_iter(promised.iter().map(|number| (*number, 0)));
        waiting.union(&handed_out).for_each(|(number, _)| *parts_seen.entry(*number).or_default() += 1);
        assert!(parts_seen.values().all(|parts| *parts == QUEUES.len()), "a bulk is lost, or is not whole");
    }
    assert!(!promised.is_empty() && !finished.is_empty());
    let mut client = server.connect();
    assert_eq!(client.count("*"), drain(&mut client, "*") as u64);
}

/// One of each kind of state that jobs have.
fn fill(client: &mut Connection) {
    let batch = json!({"batch": {"key": "b", "when": "true", "fold": "$existing + $new"}});
    let failing = client.enqueue(job("failing", 0, json!({"retry_limit": 0})));
    client.take_jobs("failing");
    client.json(format!("fail {} no route to host", id_of(&failing)));
    for queue in QUEUES {
        let moved = client.enqueue(job("origin", queue, json!({"unique_key": queue})));
        client.json(format!("job patch {} {}", id_of(&moved), json!({"queue": queue, "priority": 7})));
        client.enqueue(job("batches", [queue], batch.clone()));
    }
    client.enqueue(job("later", 3_889_108_265_204_450_030_u64, json!({"ready_at": now_ms() + 86_400_000})));
    assert_eq!(client.ask("job pause a"), "+OK");
    let entries = json!([{"name": "yearly", "expression": "0 0 29 2 *", "paused": true, "job": plain("cron", 1)}]);
    client.json(format!("cron put g {}", json!({"timezone": "Asia/Tokyo", "entries": entries})));
}

fn everything(client: &mut Connection) -> Value {
    let jobs = client.all_jobs();
    let errors: Vec<_> =
        jobs.iter().map(|job| client.json(format!("job errors {}", id_of(job)))["errors"].take()).collect();
    let stats = client.json("job stats");
    let paused: Vec<_> = stats["queues"].as_array().unwrap().iter().map(|queue| &queue["paused"]).collect();
    json!([jobs, errors, paused, client.json("cron get g")])
}

#[track_caller]
fn assert_holds(server: &Server, expected: &Value) {
    let mut client = server.connect();
    assert_eq!(&everything(&mut client), expected);
    for queue in QUEUES {
        assert_eq!(client.enqueue(job("other", 0, json!({"unique_key": queue})))["duplicate"], true);
    }
}

#[test]
fn every_kind_of_state_survives_crashes_new_core_counts_and_a_backup() {
    let mut server = Server::start();
    fill(&mut server.connect());
    let expected = everything(&mut server.connect());
    for cores in [1, 4, 2] {
        server.restart_with(|setup| setup.cores(cores));
        assert_holds(&server, &expected);
    }

    let archive = server.setup().dir().join("jobs.backup");
    let backup = crate::support::ringpost()
        .arg("backup")
        .arg(&archive)
        .env("RINGPOST_SERVER", server.addr().to_string())
        .output();
    crate::support::Finished::from(backup.unwrap()).succeeded();
    let elsewhere = Setup::new().cores(5);
    elsewhere
        .run(["restore".as_ref(), archive.as_os_str(), "--data-dir".as_ref(), elsewhere.data_dir().as_os_str()])
        .succeeded();
    let restored = elsewhere.start();
    assert_holds(&restored, &expected);
    let batch = json!({"batch": {"key": "b", "when": "true", "fold": "$new"}});
    assert_eq!(restored.connect().enqueue(job("batches", ["f"], batch))["folded"], true);
}

#[test]
fn repair_keeps_the_jobs_around_the_damage() {
    let mut server = Setup::new().cores(1).start();
    fill(&mut server.connect());
    let expected = everything(&mut server.connect());
    server.connect().enqueue(plain("damaged", "the needle"));
    server.connect().json("cron put later {\"entries\":[]}");
    server.stop();

    for file in std::fs::read_dir(server.data_dir()).unwrap().map(|entry| entry.unwrap().path()) {
        let mut bytes = std::fs::read(&file).unwrap();
        if let Some(at) = bytes.windows(10).position(|window| window == b"the needle") {
            bytes[at] ^= 1;
            std::fs::write(file, bytes).unwrap();
        }
    }
    server.setup().refused().failed().saying("damaged");
    server.setup().run(["repair".as_ref(), "--data-dir".as_ref(), server.data_dir().as_os_str()]).succeeded();
    server.restart();
    assert_holds(&server, &expected);
    assert_eq!(server.connect().json("cron list"), json!({"crons": ["g", "later"]}));
}

#[test]
fn cron_catches_up_once_and_no_crash_doubles_a_tick() {
    let (mut random, mut server) = (seeded_rng(), Server::start());
    let entries = json!([{"name": "tick", "expression": "* * * * * *", "job": plain("ticks", 0)}]);
    server.connect().json(format!("cron put g {}", json!({"entries": entries})));
    for _ in 0..4 {
        // Within a few milliseconds of a tick, on either side.
        thread::sleep(
            Duration::from_millis(1000 - now_ms() % 1000 + random.u64(..6)).saturating_sub(Duration::from_millis(2)),
        );
        server.restart_with(|setup| setup.cores(random.usize(1..4)));
    }
    server.kill();
    let stopped_at = now_ms();
    thread::sleep(Duration::from_millis(3100));
    server.restart();

    let mut client = server.connect();
    wait_until("the entry catches up", || client.count(&format!("ready_at={stopped_at}..")) > 0);
    let seconds: Vec<_> = client.all_jobs().iter().map(|job| job["ready_at"].as_u64().unwrap() / 1000).collect();
    assert!(seconds.is_sorted_by(|a, b| a < b), "two jobs in one second: {seconds:?}");
}

#[test]
fn a_stopping_server_waits_for_an_acknowledgement_and_blames_no_worker() {
    let mut server = Setup::new().set("server.shutdown_grace", "3s").start();
    let mut worker = server.connect();
    worker.enqueue(server.name_on_each_core("q").iter().map(|queue| plain(queue, 0)).collect::<Value>());
    let jobs = worker.take_jobs("* 3");
    server.signal(Signal::TERM);
    wait_until("takes are refused", || worker.ask("take * 1 0").starts_with("-ERR unavailable"));
    worker.ack(&jobs[..2]);
    assert!(server.wait().success());

    server.restart();
    let left = server.connect().all_jobs();
    assert_eq!((left.len(), id_of(&left[0]), &left[0]["status"]), (1, id_of(&jobs[2]), &json!("ready")));
    assert_eq!(left[0]["lost_deliveries"].as_u64().unwrap_or(0), 0);
}

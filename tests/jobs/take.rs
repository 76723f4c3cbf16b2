//! `GET /jobs/take`: formats, heartbeats, order, credit and disconnects.

use serde_json::{Value, json};

use crate::fixture::{Api, each, id, now_ms};
use crate::support::{Setup, wait_until};

#[test]
fn each_format_has_its_own_record_and_heartbeat() {
    let api = Api::with(Setup::new().set("http.heartbeat_interval", "50ms"));
    let mut lines = api.take_as("queue=lines", "application/json");
    let mut packed = api.take_as("queue=packed", "application/msgpack");
    let mut events = api.take_as("queue=events", "text/event-stream");
    assert_eq!((lines.bytes(2), &*lines.content_type), (b"\n\n".into(), "application/x-ndjson"));
    assert_eq!((packed.bytes(8), &*packed.content_type), (vec![0; 8], "application/vnd.zizq.msgpack-stream"));
    assert_eq!((events.bytes(13), &*events.content_type), (b": heartbeat\n\n".into(), "text/event-stream"));

    api.enqueue_all(["lines", "packed", "events"].map(|queue| json!({"queue": queue, "payload": [queue]})));
    let line = std::iter::repeat_with(|| lines.line()).find(|line| line != "\n").unwrap();
    let mut lengths = std::iter::repeat_with(|| u32::from_be_bytes(packed.bytes(4).try_into().unwrap()));
    let length = lengths.find(|length| *length > 0).unwrap();
    let event = std::iter::repeat_with(|| events.line()).find(|line| line.starts_with("data: ")).unwrap();
    assert_eq!(events.line(), "\n");
    let records: [Value; 3] = [
        serde_json::from_str(&line).unwrap(),
        rmp_serde::from_slice(&packed.bytes(length as usize)).unwrap(),
        serde_json::from_str(&event["data: ".len()..]).unwrap(),
    ];
    for record in records {
        assert_eq!((&record["status"], &record["payload"][0]), (&json!("in_flight"), &record["queue"]));
        assert!(record["dequeued_at"].is_u64() && record["lease"].is_u64(), "{record}");
    }
}

#[test]
fn a_backlog_comes_out_by_priority_then_age_across_queues() {
    let api = Api::start();
    let priority = |n: u64| n * 7 % 5;
    api.enqueue_all((0..200).map(|n| json!({"queue": format!("q{}", n % 8), "priority": priority(n), "payload": n})));
    let mut expected: Vec<u64> = (0..200).collect();
    expected.sort_by_key(|n| priority(*n));
    for query in ["prefetch=0", "prefetch=200&queue=q7%2Cq6,q5,q4,q3,q2,q1,q0,unheard-of"] {
        assert_eq!(each(&api.take(query).jobs(200), "payload"), json!(expected));
        wait_until("the jobs return", || api.count("status=ready") == 200);
    }
}

#[test]
fn success_failure_and_deletion_each_free_credit() {
    let api = Api::start();
    api.enqueue_all((0..6).map(|n| json!({"payload": n})));
    let mut stream = api.take("prefetch=2");
    let held = stream.jobs(2);
    stream.assert_idle();
    api.ack(&held[0]);
    let third = stream.job();
    api.fail(&held[1], json!({"message": "no"}));
    assert_eq!(stream.job()["payload"], 3);
    api.expect(204, &format!("DELETE /jobs/{}", id(&third)), Value::Null);
    assert_eq!(stream.job()["payload"], 4);
    stream.assert_idle();
}

#[test]
fn a_scheduled_job_arrives_when_it_is_due() {
    let api = Api::start();
    let mut stream = api.take("");
    let due = now_ms() + 300;
    api.enqueue(json!({"ready_at": due}));
    assert!(stream.job()["dequeued_at"].as_u64().unwrap() >= due);
}

#[test]
fn a_closed_stream_returns_its_jobs_without_an_attempt() {
    let api = Api::start();
    api.enqueue(json!({}));
    let first = api.take("").job();
    let second = api.take("").job();
    assert_eq!((id(&second), &second["attempts"], &second["lost_deliveries"]), (id(&first), &json!(0), &json!(1)));
    assert_ne!(second["lease"], first["lease"]);
}

#[test]
fn a_close_is_noticed_while_writes_are_blocked_and_unsent_jobs_are_not_blamed() {
    let api = Api::start();
    let jobs = api.enqueue_all((0..40).map(|_| json!({"payload": "x".repeat(1_000_000)})));
    let mut stream = api.take("prefetch=0");
    stream.job();
    stream.connection.half_close();
    wait_until("the jobs return", || api.count("status=ready") == 40);
    assert_eq!(api.fetch(&jobs[0])["lost_deliveries"], 1);
    assert_eq!(api.fetch(&jobs[39]).get("lost_deliveries"), None);
}

#[test]
fn a_paused_queue_delivers_nothing_until_it_is_resumed() {
    let mut api = Api::start();
    api.expect(204, "POST /queues/a%2Fb/pause", Value::Null);
    api.enqueue(json!({"queue": "a/b"}));
    api.server.restart();
    let mut stream = api.take("");
    stream.assert_idle();
    assert_eq!(api.get("/queues/stats")["queues"][0]["paused"], true);
    api.expect(204, "POST /queues/a%2Fb/resume", Value::Null);
    assert_eq!(stream.job()["queue"], "a/b");
}

#[test]
fn bad_parameters_get_an_error_object() {
    let api = Api::start();
    for query in ["prefetch=-1", "prefetch=x", "queues=q", "queue=a&queue=b", "queue=a*"] {
        api.refused(400, &format!("GET /jobs/take?{query}"), Value::Null);
    }
}

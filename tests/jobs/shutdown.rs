//! On SIGTERM, workers get time to finish what they hold.

use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use crate::fixture::{Api, each, id};
use crate::support::Setup;

#[test]
fn an_ack_a_second_after_sigterm_counts() {
    let mut api = Api::with(Setup::new().set("server.shutdown_grace", "10m"));
    let jobs = api.enqueue_all((0..3).map(|n| json!({"payload": n})));
    let mut stream = api.take("");
    let over_http = stream.job();
    let mut worker = api.server.connect();
    assert!(worker.ask_body("take q").contains(id(&jobs[1])));

    api.server.signal(Signal::TERM);
    sleep(Duration::from_secs(1));
    assert_eq!(api.raw("GET /health", &[], "").status, 503);
    assert!(api.refused(503, "GET /ready", json!(null)).contains("stopping"));
    assert_eq!(api.raw("GET /jobs/take", &[], "").status, 503);
    api.ack(&over_http);
    assert_eq!(worker.ask(format!("ack {}", id(&jobs[1]))), "+OK 1");

    // With nothing left in flight, the server does not sit out its grace.
    while stream.read_chunk() {}
    assert!(api.server.wait().success());
    api.server.restart();
    let left = &api.get("/jobs")["jobs"];
    assert_eq!((each(left, "payload"), left[0].get("dequeued_at")), (json!([2]), None));
}

#[test]
fn a_job_still_running_after_the_grace_is_ready_again_and_not_blamed() {
    let mut api = Api::with(Setup::new().set("server.shutdown_grace", "200ms"));
    api.enqueue(json!({}));
    let mut stream = api.take("");
    let held = stream.job();
    api.server.stop();
    while stream.read_chunk() {}
    api.server.restart();
    let job = api.fetch(&held);
    assert_eq!((&job["status"], job.get("lost_deliveries")), (&json!("ready"), None));
}

//! Timeouts, and reports from workers that no longer hold a job.

use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::fixture::{Api, HOUR_MS, Stream, id};
use crate::support::{Setup, wait_until};

/// Has a job with one retry time out on a first stream and go to a second. Returns the job and both streams.
fn redeliver_after_timeout(api: &Api) -> (Value, Stream, Stream) {
    let backoff = json!({"base_ms": HOUR_MS, "exponent": 1, "jitter_ms": 0});
    let job = api.enqueue(json!({"timeout_ms": 300, "retry_limit": 1, "backoff": backoff}));
    let mut first_stream = api.take("queue=q");
    first_stream.job();
    wait_until("the job times out", || api.fetch(&job)["attempts"] == 1);
    let patch = json!({"queue": "other", "timeout_ms": HOUR_MS, "ready_at": null});
    api.expect(200, &format!("PATCH /jobs/{}", id(&job)), patch);
    let mut second_stream = api.take("queue=other");
    (second_stream.job(), first_stream, second_stream)
}

#[test]
fn late_failure_without_a_lease_does_not_fail_the_next_delivery() {
    let api = Api::start();
    let (job, _first_stream, _second_stream) = redeliver_after_timeout(&api);
    let unchanged = api.fail(&job, json!({"message": "late"}));
    assert_eq!((&unchanged["status"], &unchanged["attempts"]), (&json!("in_flight"), &json!(1)));
    api.ack(&job);
    assert_eq!(api.count(""), 0);
}

#[test]
fn failure_without_a_lease_counts_once_the_earlier_connection_has_closed() {
    let api = Api::start();
    let (job, mut first_stream, _second_stream) = redeliver_after_timeout(&api);
    // This job is ready again only when the server has handled the close.
    api.enqueue(json!({}));
    first_stream.job();
    drop(first_stream);
    wait_until("the close is handled", || api.count("status=ready") == 1);
    assert_eq!(api.fail(&job, json!({"message": "from the holder"}))["status"], "dead");
}

#[test]
fn job_that_may_have_waited_in_its_worker_loses_no_attempt() {
    let api = Api::start();
    api.enqueue_all([json!({}), json!({"timeout_ms": 300, "retry_limit": 0})]);
    let mut stream = api.take("prefetch=2");
    let (_long_job, timed_job) = (stream.job(), stream.job());
    wait_until("the second job times out", || api.fetch(&timed_job)["status"] != "in_flight");
    let returned = api.fetch(&timed_job);
    assert_eq!((&returned["status"], &returned["attempts"]), (&json!("ready"), &json!(0)));
    stream.assert_idle();
    api.ack(&timed_job);
}

#[test]
fn lease_does_not_expire_while_its_connection_is_paused() {
    const MESSAGE_COUNT: usize = 300;
    const TIMEOUT_MS: u64 = 3000;
    let setup = Setup::new().memory().set("limits.subscriber_buffer", "256KiB");
    let api = Api::with(setup.set("limits.slow_subscriber_timeout", "10min"));
    let (mut subscriber, mut worker) = (api.server.connect(), api.server.connect());
    assert_eq!(subscriber.ask("sub t"), "+OK");
    let jobs = api.enqueue_all(vec![json!({"timeout_ms": TIMEOUT_MS, "retry_limit": 0}); 2]);
    worker.ask_body("take q 2");
    let publishes = format!("pub t {}\r\n", "x".repeat(100_000)).repeat(MESSAGE_COUNT);
    worker.write_in_background(format!("{publishes}ack {}\r\n", id(&jobs[0])));

    thread::sleep(Duration::from_millis(TIMEOUT_MS + 1000));
    assert_eq!(api.count("status=in_flight"), 2);
    subscriber.reset();
    (0..MESSAGE_COUNT).for_each(|_| _ = worker.reply());
    assert_eq!(worker.reply(), "+OK 1");
    wait_until("the timer of the other job runs again", || api.fetch(&jobs[1])["status"] == "dead");
}

//! Success, failure, extension and retry.

use serde_json::{Value, json};

use crate::fixture::{Api, HOUR_MS, UNKNOWN_ID, each, id, keys, now_ms};

#[test]
fn success_needs_a_job_in_flight() {
    let api = Api::start();
    let created = api.enqueue(json!({"retention": {"completed_ms": u64::MAX}}));
    let request = format!("POST /jobs/{}/success", id(&created));
    api.refused(404, &request, Value::Null);
    let mut stream = api.take("");
    api.ack(&stream.job());
    api.refused(404, &request, Value::Null);
    api.refused(404, "POST /jobs/nonsense/success", Value::Null);
    let done = api.fetch(&created);
    assert_eq!((&done["status"], &done["purge_at"]), (&json!("completed"), &json!(u64::MAX)));
    assert!(done["completed_at"].is_u64());
}

#[test]
fn a_bulk_success_completes_what_it_can_and_lists_the_rest() {
    let api = Api::start();
    api.enqueue_all((0..4).map(|n| json!({"queue": format!("q{n}")})));
    let mut stream = api.take("prefetch=4");
    let ids = each(&stream.jobs(4), "id");
    api.refused(400, "POST /jobs/success", json!({"ids": []}));
    api.expect(204, "POST /jobs/success", json!({"ids": [ids[0], ids[1], ids[0]]}));
    let partial = json!({"ids": [ids[1], "nonsense", ids[2], UNKNOWN_ID, ids[1], "nonsense", ids[2]]});
    let refused = api.expect(422, "POST /jobs/success", partial);
    assert_eq!(refused, json!({"not_found": [ids[1], "nonsense", UNKNOWN_ID]}));
    assert_eq!(each(&api.get("/jobs")["jobs"], "id"), json!([ids[3]]));
}

#[test]
fn failures_back_off_until_the_limit_and_leave_a_history() {
    let api = Api::start();
    let backoff = json!({"base_ms": 100, "exponent": 1, "jitter_ms": 0});
    let created = api.enqueue(json!({"retry_limit": 1, "backoff": backoff}));
    let path = format!("/jobs/{}", id(&created));
    let mut stream = api.take("");
    let taken = stream.job();
    api.refused(400, &format!("POST {path}/failure"), json!([]));
    api.refused(400, &format!("POST {path}/failure"), json!({"message": "", "lease": "undefined"}));

    let failed = api.fail(&taken, json!({"message": "first", "error_type": "Oops", "backtrace": "a\nb"}));
    assert_eq!((&failed["status"], failed.get("payload")), (&json!("scheduled"), None));
    assert_eq!(failed["ready_at"], failed["failed_at"].as_u64().unwrap() + 1100);
    let beyond_the_limit = api.fail(&stream.job(), json!({"message": "second", "retry_at": 0}));
    assert_eq!((&beyond_the_limit["status"], &beyond_the_limit["ready_at"]), (&json!("scheduled"), &json!(0)));
    let dead = api.fail(&stream.job(), json!({"message": "third"}));
    assert_eq!((&dead["status"], &dead["attempts"]), (&json!("dead"), &json!(3)));

    let first = api.get(&format!("{path}/errors/1"));
    assert_eq!(keys(&first), ["attempt", "backtrace", "dequeued_at", "error_type", "failed_at", "message"]);
    assert_eq!(first["dequeued_at"], taken["dequeued_at"]);
    let page = api.get(&format!("{path}/errors?order=desc&limit=2"));
    assert_eq!(each(&page["errors"], "message"), json!(["third", "second"]));
    let last = api.get(page["pages"]["next"].as_str().unwrap());
    assert_eq!((&last["errors"], &last["pages"]["next"]), (&json!([first]), &Value::Null));
    assert_eq!(each(&api.get(last["pages"]["prev"].as_str().unwrap())["errors"], "attempt"), json!([2, 3]));
    api.refused(404, &format!("GET {path}/errors/4"), Value::Null);
    api.refused(400, &format!("GET {path}/errors/x"), Value::Null);
    api.refused(400, &format!("GET {path}/errors?status=dead"), Value::Null);
    api.refused(404, &format!("GET /jobs/{UNKNOWN_ID}/errors"), Value::Null);
}

#[test]
fn a_message_cut_through_an_emoji_is_recorded() {
    let api = Api::start();
    let mut stream = api.take("");
    let reports: [(&str, &[u8]); 4] = [
        ("application/msgpack", b"\x82\xa7message\xc4\x06cut \xf0\x9f\xa9backtrace\xc5\x00\x06cut \xf0\x9f"),
        ("application/json", b"{\"message\":\"cut \xf0\x9f\",\"backtrace\":\"cut \xf0\"}"),
        ("application/json", br#"{"message":"cut \ud83d","backtrace":"cut \ud83d"}"#),
        ("application/msgpack", b"\x82\xa7message\xa6cut \xf0\x9f\xa9backtrace\xa6cut \xf0\x9f"),
    ];
    for (content_type, report) in reports {
        api.enqueue(json!({}));
        let path = format!("/jobs/{}", id(&stream.job()));
        assert_eq!(api.raw(&format!("POST {path}/failure"), &[("Content-Type", content_type)], report).status, 200);
        let record = api.get(&format!("{path}/errors/1"));
        assert_eq!((&record["message"], &record["backtrace"]), (&json!("cut \u{fffd}"), &json!("cut \u{fffd}")));
    }
}

#[test]
fn a_stale_lease_cannot_touch_a_redelivered_job() {
    let api = Api::start();
    api.enqueue(json!({"timeout_ms": HOUR_MS}));
    let stale = api.take("").job();
    let mut stream = api.take("");
    let current = stream.job();
    let request = |action: &str, job: &Value| format!("POST /jobs/{}/{action}?lease={}", id(job), job["lease"]);
    for action in ["success", "failure", "extend"] {
        let body = if action == "failure" { json!({"message": "late"}) } else { Value::Null };
        api.refused(404, &request(action, &stale), body.clone());
        api.refused(400, &format!("POST /jobs/{}/{action}?lease=x", id(&stale)), body);
    }
    api.expect(204, &request("extend", &current), Value::Null);
    api.expect(204, &request("success", &current), Value::Null);
}

#[test]
fn dead_and_scheduled_jobs_can_be_retried() {
    let api = Api::start();
    api.enqueue_all([json!({}), json!({}), json!({"queue": "later", "ready_at": now_ms() + HOUR_MS})]);
    let mut stream = api.take("");
    let dead = [(); 2].map(|()| api.fail(&stream.job(), json!({"message": "no", "kill": true})));
    drop(stream);
    api.expect(204, "POST /queues/q/pause", Value::Null);

    let request = format!("POST /jobs/{}/retry", id(&dead[0]));
    let retried = api.expect(200, &request, Value::Null);
    assert_eq!((&retried["status"], retried.get("purge_at")), (&json!("ready"), None));
    assert_eq!(api.get(&format!("/jobs/{}/errors/1", id(&retried)))["message"], "no");
    api.refused(422, &request, Value::Null);
    api.refused(400, "POST /jobs/retry", json!({"status": "dead"}));
    assert_eq!(api.expect(200, "POST /jobs/retry?status=dead", Value::Null), json!({"retried": 1}));
    assert_eq!(api.expect(200, "POST /jobs/retry?queue=later", Value::Null), json!({"retried": 1}));
    assert_eq!(api.count("status=ready"), 3);
}

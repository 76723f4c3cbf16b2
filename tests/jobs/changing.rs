//! Patching, deleting and resetting.

use serde_json::{Value, json};

use crate::fixture::{Api, HOUR_MS, UNKNOWN_ID, id, now_ms};
use crate::support::Setup;

#[test]
fn a_patch_tells_absent_from_null() {
    let api = Api::start();
    let created = api.enqueue(json!({"retry_limit": 3, "retention": {"dead_ms": 1}}));
    let patch = |body| api.expect(200, &format!("PATCH /jobs/{}", id(&created)), body);
    assert_eq!(patch(json!({}))["retry_limit"], 3);
    assert_eq!(patch(json!({"retry_limit": null})).get("retry_limit"), None);
    assert_eq!(patch(json!({"retention": {"completed_ms": 2}}))["retention"], json!({"completed_ms": 2, "dead_ms": 1}));
    assert_eq!(patch(json!({"retention": {"completed_ms": null, "dead_ms": null}})).get("retention"), None);
    assert_eq!(patch(json!({"ready_at": now_ms() + HOUR_MS}))["status"], "scheduled");
    let ready = patch(json!({"ready_at": null, "priority": 7, "queue": "elsewhere"}));
    assert_eq!((&ready["status"], &ready["priority"], ready.get("payload")), (&json!("ready"), &json!(7), None));
    assert_eq!(id(&api.take("queue=elsewhere").job()), id(&created));
}

#[test]
fn a_patch_that_cannot_apply_changes_nothing() {
    let api = Api::start();
    let created = api.enqueue(json!({}));
    let before = api.fetch(&created);
    for request in [&format!("PATCH /jobs/{}", id(&created)), "PATCH /jobs"] {
        for (field, value) in [("queue", Value::Null), ("queue", json!("a,b")), ("priority", Value::Null)] {
            api.refused(422, request, json!({field: value, "retry_limit": 1}));
        }
        for field in ["payload", "type", "status", "id", "attempts", "unique_key", "unique_while", "batch", "budgets"] {
            assert!(api.refused(422, request, json!({field: "x", "retry_limit": 1})).contains(field));
        }
        api.refused(400, request, json!({"priority": 65536}));
        api.refused(400, request, json!({"backoff": {"base_ms": 1}}));
    }
    api.refused(422, "PATCH /jobs?status=ready,dead", json!({"priority": 1}));
    api.refused(404, &format!("PATCH /jobs/{UNKNOWN_ID}"), json!({}));
    assert_eq!(api.fetch(&created), before);

    let mut stream = api.take("");
    api.fail(&stream.job(), json!({"message": "", "kill": true}));
    api.refused(422, &format!("PATCH /jobs/{}", id(&created)), json!({}));
}

#[test]
fn bulk_changes_count_their_matches_and_survive_a_crash() {
    let mut api = Api::start();
    api.enqueue_all((0..30).map(|n| json!({"queue": format!("q{}", n % 6), "priority": n})));
    assert_eq!(api.expect(200, "PATCH /jobs?priority=..9", json!({"queue": "moved"})), json!({"patched": 10}));
    assert_eq!(api.expect(200, "DELETE /jobs?priority=5..14", Value::Null), json!({"deleted": 10}));
    api.server.restart();
    assert_eq!((api.count("queue=moved"), api.count("")), (5, 20));
    assert_eq!(api.expect(200, "DELETE /jobs", Value::Null), json!({"deleted": 20}));
}

#[test]
fn reset_must_be_allowed_and_leaves_streams_open() {
    let api = Api::start();
    api.enqueue(json!({}));
    assert!(api.refused(403, "POST /reset", Value::Null).contains("http.allow_reset"));
    assert_eq!(api.count(""), 1);

    let api = Api::with(Setup::new().set("http.allow_reset", true));
    api.expect(200, "PUT /crons/g", json!({"entries": []}));
    api.enqueue(json!({}));
    let mut stream = api.take("");
    stream.job();
    api.expect(204, "POST /reset", Value::Null);
    assert_eq!((api.count(""), api.get("/crons")), (0, json!({"crons": []})));
    assert_eq!(id(&api.enqueue(json!({}))), id(&stream.job()));
}

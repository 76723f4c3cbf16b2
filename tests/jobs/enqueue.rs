//! `POST /jobs` and `POST /jobs/bulk`, with unique keys and batches.

use serde_json::{Value, json};

use crate::fixture::{Api, HOUR_MS, each, id, job, keys, now_ms};

#[test]
fn a_plain_job_shows_only_what_was_set() {
    let api = Api::start();
    let before = now_ms();
    let created = api.enqueue(json!({"priority": null, "backoff": null, "budgets": []}));
    let expected = ["attempts", "duplicate", "folded", "id", "priority", "queue", "ready_at", "status", "type"];
    assert_eq!(keys(&created), expected);
    assert_eq!((&created["priority"], &created["status"]), (&json!(32768), &json!("ready")));
    assert!((before..=now_ms()).contains(&created["ready_at"].as_u64().unwrap()));
    assert!(id(&created).len() == 25 && id(&created).bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'z')));
    let fetched = api.fetch(&created);
    assert_eq!(keys(&fetched), ["attempts", "id", "payload", "priority", "queue", "ready_at", "status", "type"]);
}

#[test]
fn overrides_are_echoed_and_survive_a_crash() {
    let mut api = Api::start();
    let fields = json!({
        "queue": "a b/\"c\"\n", "type": "résumé", "priority": 0, "ready_at": now_ms() + HOUR_MS, "retry_limit": 0,
        "backoff": {"base_ms": 1, "exponent": 1.1, "jitter_ms": 2}, "retention": {}, "timeout_ms": 5000,
        "unique_key": "k", "unique_while": "exists",
    });
    let created = api.enqueue(fields.clone());
    api.server.restart();
    for shown in [&created, &api.fetch(&created)] {
        assert_eq!(shown["status"], "scheduled");
        for (name, value) in fields.as_object().unwrap() {
            assert_eq!(&shown[name], value, "{name}");
        }
    }
}

#[test]
fn bad_fields_are_refused_and_nothing_is_stored() {
    let api = Api::start();
    let batch = json!({"key": "k", "when": "true", "fold": "$new"});
    let invalid = [
        json!({"queue": ""}),
        json!({"queue": "a,b"}),
        json!({"queue": "a\u{0}"}),
        json!({"queue": "q".repeat(256)}),
        json!({"queue": null}),
        json!({"type": "a*"}),
        json!({"type": 1}),
        json!({"priority": 65536}),
        json!({"priority": -1}),
        json!({"priority": 1.5}),
        json!({"priority": "1"}),
        json!({"backoff": {"base_ms": 1}}),
        json!({"backoff": {"base_ms": 1, "exponent": 1e300, "jitter_ms": 1}}),
        json!({"unique_while": "active"}),
        json!({"unique_key": ""}),
        json!({"unique_key": "k".repeat(1025)}),
        json!({"unique_key": "k", "unique_while": "ever"}),
        json!({"unique_key": "k", "batch": batch}),
        json!({"batch": {"key": "k"}}),
    ];
    for fields in invalid {
        api.refused(400, "POST /jobs", job(fields.clone()));
        let error = api.refused(400, "POST /jobs/bulk", json!({"jobs": [job(json!({})), job(fields)]}));
        assert!(error.starts_with("jobs[1]: "), "{error}");
    }
    api.refused(400, "POST /jobs", json!({"queue": "q", "type": "t"}));
    api.refused(400, "POST /jobs", json!(["q", "t", 1]));
    api.refused(400, "POST /jobs", Value::Null);
    api.refused(413, "POST /jobs", job(json!({"payload": "x".repeat(1 << 20)})));
    api.refused(422, "POST /jobs", job(json!({"budgets": [{"key": "b"}]})));
    api.refused(422, "POST /jobs", job(json!({"batch": {"key": "k", "when": "true", "fold": "1, 2"}})));
    assert_eq!(api.count(""), 0);
}

#[test]
fn a_bulk_answers_in_order_with_ascending_ids() {
    let api = Api::start();
    let queues: Vec<_> = (0..100).map(|n| format!("q{}", n % 7)).collect();
    let created = api.enqueue_all(queues.iter().map(|queue| json!({"queue": queue})));
    assert_eq!(each(&created, "queue"), json!(queues));
    assert!(created.as_array().unwrap().iter().map(id).is_sorted_by(|a, b| a < b));
    assert_eq!(api.enqueue_all([]), json!([]));
}

#[test]
fn a_bulk_too_large_for_a_core_to_decode_is_stored_or_refused_like_any_other() {
    let api = Api::start();
    let payload = "x".repeat(900 << 10);
    let mut jobs = vec![job(json!({"payload": payload})); 6];
    let created = api.expect(201, "POST /jobs/bulk", json!({"jobs": jobs}));
    assert!(api.fetch(&created["jobs"][5])["payload"] == payload);
    jobs[4]["priority"] = json!(-1);
    assert!(api.refused(400, "POST /jobs/bulk", json!({"jobs": jobs})).starts_with("jobs[4]"));
    assert_eq!(api.count(""), 6);
}

#[test]
fn a_duplicate_answers_200_with_the_holder() {
    let api = Api::start();
    let pair = api.enqueue_all([json!({"unique_key": "k"}), json!({"unique_key": "k", "queue": "other"})]);
    assert_eq!(each(&pair, "duplicate"), json!([false, true]));
    assert_eq!((id(&pair[1]), &pair[1]["unique_while"]), (id(&pair[0]), &json!("queued")));
    let again = job(json!({"unique_key": "k"}));
    assert_eq!(id(&api.expect(200, "POST /jobs", again.clone())), id(&pair[0]));
    api.expect(200, "POST /jobs/bulk", json!({"jobs": [again]}));
    assert_eq!(api.count(""), 1);
}

#[test]
fn a_fold_answers_200_with_the_open_job() {
    let api = Api::start();
    let batch = json!({"key": "k", "when": "($existing + $new) | length <= 2", "fold": "$existing + $new"});
    let open = api.enqueue(json!({"payload": [1], "batch": batch}));
    let folded = api.expect(200, "POST /jobs", job(json!({"payload": [2], "batch": batch})));
    assert_eq!((id(&folded), &folded["folded"], &folded["batch"]), (id(&open), &json!(true), &batch));
    api.enqueue(json!({"payload": [3], "batch": batch}));
    assert_eq!(each(&api.take("prefetch=2").jobs(2), "payload"), json!([[1, 2], [3]]));
}

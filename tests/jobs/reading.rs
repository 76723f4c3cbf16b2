//! Filters, counts, pages and the figures for each queue.

use serde_json::{Value, json};

use crate::fixture::{Api, HOUR_MS, UNKNOWN_ID, each, escaped, id, now_ms};

#[test]
fn filters_combine_with_and_and_their_values_with_or() {
    let api = Api::start();
    let (earlier, later) = (now_ms() - HOUR_MS, now_ms() + HOUR_MS);
    let jobs = api.enqueue_all((0..12u64).map(|n| {
        let ready_at = if n < 10 { earlier + n } else { later };
        let (queue, kind) = (format!("q{}", n % 3), format!("t{}", n % 2));
        json!({"queue": queue, "type": kind, "priority": n, "ready_at": ready_at, "payload": {"n": n}})
    }));
    let cases = [
        ("queue=q0".into(), json!([0, 3, 6, 9])),
        ("queue=q0%2Cq1&type=t1".into(), json!([1, 3, 7, 9])),
        ("status=scheduled,dead".into(), json!([10, 11])),
        ("priority=4".into(), json!([4])),
        ("priority=..1&attempts=..".into(), json!([0, 1])),
        (format!("priority=2..8&ready_at={}..", earlier + 7), json!([7, 8])),
        ("attempts=1..".into(), json!([])),
        (format!("id={},{UNKNOWN_ID},{}", id(&jobs[5]), id(&jobs[2])), json!([2, 5])),
        (format!("queue=q1&filter={}", escaped(".n > 4")), json!([7, 10])),
        (format!("filter={}", escaped(".n.broken")), json!([])),
    ];
    for (query, expected) in cases {
        assert_eq!(each(&api.get(&format!("/jobs?{query}"))["jobs"], "priority"), expected, "{query}");
        assert_eq!(api.count(&query), expected.as_array().unwrap().len() as u64, "{query}");
    }
}

#[test]
fn a_bad_or_empty_filter_selects_nothing_and_says_so() {
    let api = Api::start();
    api.enqueue(json!({}));
    let empty = ["id=", "queue=", "queue=,", "type=", "status=", "priority=", "ready_at", "filter="];
    let bad = ["id=X", "status=done", "priority=2..1", "priority=65536", "attempts=-1", "filter=("];
    for query in empty.into_iter().chain(bad).chain(["queues=q", "queue=q&queue=q", "filter=nonesuch", "budgets.key=b"])
    {
        for request in ["GET /jobs", "GET /jobs/count", "DELETE /jobs", "POST /jobs/retry"] {
            api.refused(400, &format!("{request}?{query}"), Value::Null);
        }
        api.refused(400, &format!("PATCH /jobs?{query}"), json!({"priority": 1}));
    }
    for request in ["GET /jobs?limit=0", "GET /jobs?limit=2001", "GET /jobs?order=up", "GET /jobs/count?limit=1"] {
        api.refused(400, request, Value::Null);
    }
    api.refused(400, "DELETE /jobs?limit=1", Value::Null);
    api.refused(400, "DELETE /jobs", json!({"queue": "other"}));
    assert_eq!(api.count("priority=32768"), 1);
}

#[test]
fn pages_link_both_ways_and_keep_their_filters() {
    let api = Api::start();
    let queues = ["a b&c", "d+e%", "é=#"];
    api.enqueue_all((0..12).map(|n| json!({"queue": if n % 2 == 0 { queues[n / 2 % 3] } else { "q" }, "payload": n})));
    let follow = |page: &Value, link: &str| api.get(page["pages"][link].as_str().unwrap());

    let first = api.get(&format!("/jobs?limit=3&queue={}", escaped(&queues.join(","))));
    assert_eq!((each(&first["jobs"], "payload"), &first["pages"]["prev"]), (json!([0, 2, 4]), &Value::Null));
    assert_eq!(follow(&first, "self"), first);
    api.expect(204, &format!("DELETE /jobs/{}", id(&first["jobs"][2])), Value::Null);
    let second = follow(&first, "next");
    assert_eq!((each(&second["jobs"], "payload"), &second["pages"]["next"]), (json!([6, 8, 10]), &Value::Null));
    assert_eq!(each(&follow(&second, "prev")["jobs"], "payload"), json!([2, 0]));
    assert_eq!(api.get("/jobs?from=0&limit=1")["jobs"][0]["payload"], 0);
    assert_eq!(api.get("/jobs?from=zz&order=desc&limit=1")["jobs"][0]["payload"], 11);
}

#[test]
fn queues_are_listed_with_their_figures() {
    let api = Api::start();
    let later = json!({"queue": "b", "ready_at": now_ms() + HOUR_MS});
    api.enqueue_all([later, json!({"queue": "Z"}), json!({"queue": "Z"})]);
    let mut stream = api.take("");
    stream.job();
    assert_eq!(api.get("/queues"), json!({"queues": ["Z", "b"]}));
    let stats = &api.get("/queues/stats")["queues"];
    assert_eq!((&stats[0]["ready"], &stats[0]["in_flight"]), (&json!(1), &json!(1)));
    assert!(stats[0]["oldest_ready_age_ms"].is_u64());
    let expected =
        json!({"name": "b", "paused": false, "scheduled": 1, "ready": 0, "in_flight": 0, "completed": 0, "dead": 0});
    assert_eq!(stats[1], expected);
}

#[test]
fn a_listing_of_more_queues_than_a_core_gives_at_once_is_whole_and_sorted() {
    let api = Api::start();
    let names: Vec<_> = (0..10_000).map(|n| format!("q{n:05}")).collect();
    api.enqueue_all(names.iter().rev().map(|name| json!({"queue": name})));
    assert_eq!(api.get("/queues"), json!({"queues": names}));
    assert_eq!(each(&api.get("/queues/stats")["queues"], "name"), json!(names));
}

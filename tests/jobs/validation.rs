//! Input that would be ignored or misread is refused, with an error that names it.

use serde_json::{Value, json};

use crate::fixture::{Api, HOUR_MS, MSGPACK, id, job, now_ms};

const TIMESTAMP_UNIT: &str = "milliseconds since the Unix epoch";

/// Checks that `body` gets 400 in both formats, with an error that contains each of `expected_parts`.
#[track_caller]
fn assert_invalid(api: &Api, request: &str, body: &Value, expected_parts: &[&str]) {
    let msgpack = api.raw(request, &[("Content-Type", MSGPACK)], rmp_serde::to_vec(body).unwrap());
    assert_eq!(msgpack.status, 400, "{request} {body}");
    for error in [&*api.refused(400, request, body.clone()), msgpack.json()["error"].as_str().unwrap()] {
        assert!(expected_parts.iter().all(|part| error.contains(part)), "{request} {body}: {error}");
    }
}

fn create_entry(job_fields: Value) -> Value {
    json!({"name": "e", "expression": "@yearly", "job": job(job_fields)})
}

/// Checks every route and verb that takes an enqueue body.
#[track_caller]
fn assert_invalid_job(api: &Api, fields: Value, expected_parts: &[&str]) {
    let (body, entry) = (job(fields.clone()), create_entry(fields));
    assert_invalid(api, "POST /jobs", &body, expected_parts);
    assert_invalid(api, "POST /jobs/bulk", &json!({"jobs": [job(json!({})), body]}), expected_parts);
    assert_invalid(api, "POST /crons/g/entries", &entry, expected_parts);
    assert_invalid(api, "PUT /crons/g", &json!({"entries": [entry]}), expected_parts);
    for command in [format!("enqueue {body}"), format!("enqueue [{body}]"), format!("cron add-entry g {entry}")] {
        let reply = api.server.connect().ask(command);
        assert!(reply.starts_with("-ERR invalid") && expected_parts.iter().all(|part| reply.contains(part)), "{reply}");
    }
}

#[test]
fn timestamp_in_another_unit_is_refused_everywhere() {
    let api = Api::start();
    let stored = api.fetch(&api.enqueue(json!({})));
    let now = now_ms();
    let seconds_with_fraction = json!((now / 1000) as f64 + 0.5);
    for time in [json!(60), json!(now / 1000), seconds_with_fraction, json!(now * 1000), json!(now * 1_000_000)] {
        assert_invalid_job(&api, json!({"ready_at": time}), &["ready_at", TIMESTAMP_UNIT]);
        for request in ["PATCH /jobs", &format!("PATCH /jobs/{}", id(&stored))] {
            assert_invalid(&api, request, &json!({"ready_at": time}), &["ready_at", TIMESTAMP_UNIT]);
        }
        for range in [format!("{time}"), format!("{time}.."), format!("..{time}")] {
            let error = api.refused(400, &format!("DELETE /jobs?ready_at={range}"), Value::Null);
            assert!(error.contains("ready_at") && error.contains(TIMESTAMP_UNIT), "{error}");
        }
    }
    assert_eq!(api.get("/jobs")["jobs"], json!([stored]));
    for (time, status) in
        [(0, "ready"), (now - HOUR_MS, "ready"), (now + HOUR_MS, "scheduled"), (u64::MAX, "scheduled")]
    {
        assert_eq!(api.enqueue(json!({"ready_at": time}))["status"], status);
    }
}

#[test]
fn integer_written_as_float_is_accepted() {
    let api = Api::start();
    let create_fields = |number: Value, time: Value| {
        json!({
            "priority": number, "ready_at": time, "retry_limit": number, "timeout_ms": number,
            "backoff": {"base_ms": number, "exponent": 1.5, "jitter_ms": number},
            "retention": {"completed_ms": number, "dead_ms": number},
        })
    };
    let time = now_ms() + HOUR_MS;
    let floats = create_fields(json!(100.0), json!(time as f64));
    let msgpack = rmp_serde::to_vec(&job(floats.clone())).unwrap();
    let replies = [
        api.enqueue(floats.clone()),
        api.raw("POST /jobs", &[("Content-Type", MSGPACK)], msgpack).json(),
        api.expect(200, &format!("PATCH /jobs/{}", id(&api.enqueue(json!({})))), floats),
    ];
    for (name, expected) in create_fields(json!(100), json!(time)).as_object().unwrap() {
        assert!(replies.iter().all(|reply| reply[name] == *expected), "{name}: {replies:?}");
    }
    assert_eq!(api.count(&format!("priority=100.0&ready_at={time}.0..")), 3);
    for number in [json!(100.5), json!(-1.0), json!(65536.0), json!(1e30)] {
        assert_invalid_job(&api, json!({"priority": number}), &["priority", "from 0 to 65535"]);
    }
}

#[test]
fn unknown_field_is_refused_with_the_nearest_name() {
    let api = Api::start();
    let job_cases = [
        (json!({"uniqueKey": "k"}), ["uniqueKey", "did you mean unique_key?"]),
        (json!({"delay": 60}), ["delay", "did you mean ready_at?"]),
        (json!({"timeout": 60}), ["timeout", "did you mean timeout_ms?"]),
        (json!({"zzz\r\n": 1}), ["zzz\\r\\n", "expected one of: queue, type"]),
        (json!({"retention": {"dead": 1}}), ["retention", "did you mean dead_ms?"]),
        (json!({"backoff": {"base_ms": 1, "exponent": 1, "jitter": 1}}), ["backoff", "did you mean jitter_ms?"]),
        (json!({"batch": {"key": "k", "when": "true", "folds": "1"}}), ["folds", "did you mean fold?"]),
    ];
    for (fields, expected_parts) in job_cases {
        assert_invalid_job(&api, fields, &expected_parts);
    }
    let other_cases = [
        ("POST /jobs/bulk", json!({"jobs": [], "queue": "q"}), "\"queue\""),
        ("POST /jobs/success", json!({"ids": ["x"], "leases": [1]}), "\"leases\""),
        ("PATCH /jobs", json!({"readyAt": 0}), "did you mean ready_at?"),
        ("PATCH /jobs", json!({"retention": {"deadMs": 0}}), "did you mean dead_ms?"),
        ("PUT /crons/g", json!({"entries": [], "time_zone": "UTC"}), "did you mean timezone?"),
        ("PUT /crons/g", json!({"entries": [{"expresion": "@daily"}]}), "did you mean expression?"),
        ("PATCH /crons/g", json!({"pause": true}), "did you mean paused?"),
        ("PATCH /crons/g/entries/e", json!({"paused": true, "expression": "@daily"}), "\"expression\""),
    ];
    for (request, body, expected) in other_cases {
        assert_invalid(&api, request, &body, &[expected]);
    }
    assert_eq!((api.count(""), api.get("/crons")), (0, json!({"crons": []})));
}

#[test]
fn reply_is_accepted_as_a_request() {
    let api = Api::start();
    let mut enqueued = api.enqueue(json!({"retention": {"completed_ms": HOUR_MS}}));
    enqueued["payload"] = json!(1);
    let mut stream = api.take("queue=q");
    api.fail(&stream.job(), json!({"message": "", "retry_at": 0}));
    let taken = stream.job();
    api.ack(&taken);
    for reply in [enqueued, api.fetch(&taken), taken] {
        api.expect(201, "POST /jobs", reply);
    }
    api.expect(201, "POST /jobs/bulk", api.get("/jobs"));

    api.expect(201, "POST /crons/g/entries", create_entry(json!({})));
    for path in ["/crons/g", "/crons/g/entries/e"] {
        for paused in [true, false] {
            api.expect(200, &format!("PATCH {path}"), json!({"paused": paused}));
        }
        api.expect(200, &format!("PUT {path}"), api.get(path));
    }
}

#[test]
fn unknown_or_empty_query_parameter_is_refused() {
    let api = Api::start();
    api.enqueue(json!({}));
    api.expect(200, "PUT /crons/g", json!({"entries": []}));
    let mut stream = api.take("");
    let taken = stream.job();
    let path = format!("/jobs/{}", id(&taken));
    let cases = [
        ("GET /jobs/take?queue=".into(), "queue must be"),
        ("GET /jobs/take?queue=,".into(), "queue must be"),
        ("GET /jobs/take?queues=q".into(), "did you mean queue?"),
        ("GET /jobs?queue=q&limt=1".into(), "did you mean limit?"),
        ("DELETE /jobs?state=dead".into(), "did you mean status?"),
        (format!("POST {path}/success?leas=1"), "did you mean lease?"),
        (format!("DELETE {path}?status=dead"), "\"status\""),
        ("DELETE /crons?group=other".into(), "\"group\""),
    ];
    for (request, expected) in cases {
        let error = api.refused(400, &request, Value::Null);
        assert!(error.contains(expected), "{request}: {error}");
    }
    api.refused(400, "POST /jobs?priority=1", job(json!({})));
    api.refused(400, "GET /jobs/count", json!({"status": "dead"}));
    api.refused(400, "DELETE /crons", json!({"group": "other"}));
    assert_eq!((api.count(""), api.count("status=in_flight"), api.get("/crons")), (1, 1, json!({"crons": ["g"]})));
}

#[test]
fn verb_argument_that_would_be_ignored_is_refused() {
    let api = Api::start();
    api.enqueue(json!({}));
    let mut stream = api.take("");
    let taken = stream.job();
    let cases = [
        (format!("ack {} 12345", id(&taken)), "ID:LEASE"),
        (format!("job delete {} dead", id(&taken)), "\"dead\""),
        ("job delete-all &".into(), "need a query"),
        ("job delete_all *".into(), "did you mean delete-all?"),
        ("job count queues=q".into(), "did you mean queue?"),
        ("cron put-entyr g e {}".into(), "did you mean put-entry?"),
    ];
    for (command, expected) in cases {
        let reply = api.server.connect().ask(&command);
        assert!(reply.starts_with("-ERR invalid") && reply.contains(expected), "{command}: {reply}");
    }
    assert_eq!(api.count("status=in_flight"), 1);
}

//! Workers' reports: leases in a bulk success, invalid fields in a failure, and large reports when memory is full.

use serde_json::{Value, json};

use crate::fixture::{Api, HOUR_MS, MSGPACK, each, id, job, now_ms};
use crate::support::{Connection, Setup, seeded_rng};

const RECORD_TEXT_BYTES_MAX: usize = 64 << 10;

fn encode_in_both_formats(body: &Value) -> [(&'static str, Vec<u8>); 2] {
    [("application/json", body.to_string().into()), (MSGPACK, rmp_serde::to_vec(body).unwrap())]
}

fn get_first_error(api: &Api, job: &Value) -> Value {
    api.get(&format!("/jobs/{}/errors/1", id(job)))
}

/// Enqueues until even a small job is refused.
fn fill_memory(api: &Api) {
    for payload_bytes in [100_000, 1000] {
        let body = job(json!({"queue": "filler", "payload": "x".repeat(payload_bytes)})).to_string();
        assert!((0..2000).any(|_| api.raw("POST /jobs", &[], &body).status == 503), "memory did not fill");
    }
}

#[test]
fn null_fields_of_a_failure_count_as_absent() {
    let api = Api::start();
    api.enqueue(json!({}));
    let mut stream = api.take("");
    let report = json!({"message": "boom", "kill": null, "retry_at": null, "backtrace": null, "error_type": null});
    let failed = api.expect(200, &format!("POST /jobs/{}/failure", id(&stream.job())), report);
    assert_eq!((&failed["status"], &get_first_error(&api, &failed)["message"]), (&json!("scheduled"), &json!("boom")));
}

#[test]
fn bulk_success_checks_the_lease_of_each_id() {
    let api = Api::start();
    api.enqueue_all((0..4).map(|_| json!({})));
    let stale = api.take("prefetch=4").jobs(4);
    let mut stream = api.take("prefetch=4");
    let current = stream.jobs(4);
    let format_held = |job: &Value| format!("{}:{}", id(job), job["lease"]);
    let create_request = |job: &Value| format!("POST /jobs/success?lease={}", job["lease"]);

    api.expect(422, &create_request(&stale[0]), json!({"ids": [id(&stale[0])]}));
    api.refused(400, &create_request(&current[0]), json!({"ids": each(&current, "id")}));
    assert_eq!(api.count("status=in_flight"), 4);

    let others: Vec<_> = current.as_array().unwrap().iter().filter(|job| id(job) != id(&stale[0])).collect();
    let malformed = format!("{}:undefined", id(&stale[0]));
    let ids = json!([format_held(&stale[0]), format_held(others[0]), malformed, id(others[1])]);
    let reply = api.expect(422, "POST /jobs/success", json!({"ids": ids}));
    assert_eq!(reply, json!({"not_found": [ids[0], ids[2]]}));
    api.expect(204, &create_request(others[2]), json!({"ids": [id(others[2])]}));
    assert_eq!(each(&api.get("/jobs")["jobs"], "id"), json!([id(&stale[0])]));
}

#[test]
fn failure_with_an_invalid_field_is_recorded_with_the_normal_backoff() {
    let api = Api::start();
    let mut stream = api.take("");
    let now = now_ms();
    let invalid_times = [json!(now / 1000), json!(now * 1000), json!(-1), json!(0.5), json!("soon"), json!([1])];
    let time_cases = invalid_times
        .map(|time| (json!({"message": "boom", "retry_at": time}), "retry_at: expected whole milliseconds"));
    let name_cases = [
        (json!({"message": "boom", "retryAt": now}), "\"retryAt\"; did you mean retry_at?"),
        (json!({"mesage": "boom"}), "did you mean message?"),
        (json!({"message": "boom", "backtrace": ["a", {"line": [1]}]}), "[ignored backtrace: expected a string]"),
        (json!({"message": "boom", "error_type": 7}), "[ignored error_type: expected a string]"),
        (json!({"message": "boom", "kill": "true"}), "[ignored kill: expected true or false]"),
        (json!({"message": null}), "[ignored message: expected a string]"),
        (json!({"message": {"code": 1}}), "[ignored message: expected a string]"),
        (json!({}), "[ignored message: expected a string]"),
    ];
    for (report, expected_warning) in time_cases.into_iter().chain(name_cases) {
        for (content_type, body) in encode_in_both_formats(&report) {
            api.enqueue(json!({"backoff": {"base_ms": HOUR_MS, "exponent": 1, "jitter_ms": 0}}));
            let request = format!("POST /jobs/{}/failure", id(&stream.job()));
            let response = api.raw(&request, &[("Content-Type", content_type)], body);
            assert_eq!(response.status, 200, "{report}: {}", response.text());
            let failed = response.json();
            assert_eq!(failed["ready_at"], failed["failed_at"].as_u64().unwrap() + HOUR_MS + 1000, "{report}");
            let record = get_first_error(&api, &failed);
            let message = record["message"].as_str().unwrap();
            assert!(message.contains(expected_warning), "{message}");
            assert!(message.ends_with(report["message"].as_str().unwrap_or_default()), "{message}");
        }
    }
}

#[test]
fn large_failure_is_recorded_in_bounded_memory_when_memory_is_full() {
    let api = Api::with(Setup::new().memory().flag("--max-memory", "4MiB"));
    let backtraces = ["x".repeat(600_000), "\u{1}".repeat(200_000), "x".repeat(40 << 20)];
    api.enqueue_all((0..2 * backtraces.len()).map(|_| json!({})));
    let mut stream = api.take("queue=q&prefetch=0");
    let mut taken = stream.jobs(2 * backtraces.len()).as_array().unwrap().clone();
    fill_memory(&api);
    let initial_peak_bytes = api.server.peak_resident_bytes();
    for backtrace in backtraces {
        // `kill` follows the backtrace in the body.
        let report = json!({"backtrace": backtrace, "kill": true, "message": "boom"});
        for (content_type, body) in encode_in_both_formats(&report) {
            let request = format!("POST /jobs/{}/failure", id(&taken.pop().unwrap()));
            let response = api.raw(&request, &[("Content-Type", content_type)], body);
            assert_eq!((response.status, &response.json()["status"]), (200, &json!("dead")), "{}", response.text());
        }
    }
    let growth_bytes = api.server.peak_resident_bytes() - initial_peak_bytes;
    assert!(growth_bytes < 20 << 20, "resident memory grew by {growth_bytes} bytes");
}

#[test]
fn large_bulk_success_completes_its_jobs_when_memory_is_full() {
    let api = Api::with(Setup::new().memory().flag("--max-memory", "32MiB"));
    for _ in 0..4 {
        api.enqueue_all((0..5000).map(|_| json!({})));
    }
    let mut streams = [(); 2].map(|()| api.take("queue=q&prefetch=10000"));
    let ids: Vec<_> = streams.iter_mut().flat_map(|stream| (0..10_000).map(|_| stream.job()["id"].take())).collect();
    fill_memory(&api);
    // In total, these exceed the memory that is reserved for reports.
    for _ in 0..3 {
        api.refused(400, "POST /jobs/success", json!({"padding": "x".repeat(4 << 20)}));
    }
    api.expect(204, "POST /jobs/success", json!({"ids": ids}));
    assert_eq!(api.count("queue=q"), 0);
}

#[test]
fn error_record_holds_the_prefix_of_each_text_for_any_chunking() {
    let (api, mut rng) = (Api::start(), seeded_rng());
    let mut stream = api.take("");
    for _ in 0..8 {
        let [message, backtrace] = [(); 2].map(|()| {
            let char_count = [20, 200, 20_000, 80_000][rng.usize(..4)];
            (0..char_count).map(|_| ['a', '"', '\\', 'u', '\n', '\u{1}', 'é', '😀'][rng.usize(..8)]).collect::<String>()
        });
        let retry_at = now_ms() + HOUR_MS;
        let report = json!({"backtrace": backtrace, "kill": false, "message": message, "retry_at": retry_at});
        for (content_type, body) in encode_in_both_formats(&report) {
            api.enqueue(json!({}));
            let taken = stream.job();
            let mut connection = Connection::tcp(api.server.http_addr());
            connection.write(format!("POST /jobs/{}/failure HTTP/1.1\r\nHost: localhost\r\n", id(&taken)));
            connection.write(format!("Content-Type: {content_type}\r\nTransfer-Encoding: chunked\r\n\r\n"));
            let mut rest = &body[..];
            while !rest.is_empty() {
                let chunk_bytes_max = if rng.bool() { 3 } else { 3000 };
                let chunk = rest.split_off(..rng.usize(1..=chunk_bytes_max).min(rest.len())).unwrap();
                connection.write([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
            }
            connection.write("0\r\n\r\n");
            assert_eq!(connection.line(), "HTTP/1.1 200 OK");

            let record = get_first_error(&api, &taken);
            for (name, text) in [("message", &message), ("backtrace", &backtrace)] {
                assert!(record[name] == text[..text.floor_char_boundary(RECORD_TEXT_BYTES_MAX)], "{name} differs");
            }
            assert_eq!(api.fetch(&taken)["ready_at"], retry_at);
        }
    }
}

#[test]
fn fractional_retry_at_is_rounded_down() {
    let api = Api::start();
    let (mut stream, retry_at) = (api.take(""), now_ms() + HOUR_MS);
    for (content_type, body) in encode_in_both_formats(&json!({"message": "boom", "retry_at": retry_at as f64 + 0.75}))
    {
        api.enqueue(json!({}));
        let request = format!("POST /jobs/{}/failure", id(&stream.job()));
        let failed = api.raw(&request, &[("Content-Type", content_type)], body).json();
        assert_eq!(failed["ready_at"], retry_at);
        assert_eq!(get_first_error(&api, &failed)["message"], "boom");
    }
}

#[test]
fn lease_in_the_body_of_a_report_is_checked() {
    let api = Api::start();
    let mut stream = api.take("prefetch=0");
    for (route, stale_status, success_status) in
        [("ID/success", 404, 204), ("ID/extend", 404, 204), ("ID/failure", 404, 200), ("success", 422, 204)]
    {
        api.enqueue(json!({}));
        let job = stream.job();
        let (request, lease) =
            (format!("POST /jobs/{}", route.replace("ID", id(&job))), job["lease"].as_u64().unwrap());
        let build_body = |lease: Value| match route {
            "ID/failure" => json!({"lease": lease, "message": "boom"}),
            "success" => json!({"lease": lease, "ids": [id(&job)]}),
            _ => json!({"lease": lease}),
        };
        for (content_type, body) in encode_in_both_formats(&build_body(json!(lease + 1))) {
            assert_eq!(api.raw(&request, &[("Content-Type", content_type)], body).status, stale_status, "{route}");
        }
        assert!(api.refused(400, &request, build_body(json!(-1))).contains("lease"));
        api.refused(400, &format!("{request}?lease={lease}"), build_body(json!(lease + 1)));
        assert_eq!(api.fetch(&job)["lease"], lease);
        api.expect(success_status, &request, build_body(json!(lease.to_string())));
    }
}

#[test]
fn field_that_a_route_does_not_read_is_refused_by_name() {
    let api = Api::with(Setup::new().set("http.allow_reset", true));
    api.enqueue(json!({}));
    let mut stream = api.take("");
    let job = stream.job();
    for (request, field) in [
        ("POST /jobs/ID/success", "result"),
        ("POST /jobs/ID/extend", "timeout_ms"),
        ("POST /jobs/ID/retry", "ready_at"),
        ("DELETE /jobs/ID", "lease"),
        ("POST /queues/q/pause", "duration_ms"),
        ("GET /jobs/take", "queue"),
        ("POST /reset", "queue"),
    ] {
        let error = api.refused(400, &request.replace("ID", id(&job)), json!({field: 1}));
        assert!(error.contains(field), "{request}: {error}");
    }
    for empty_body in ["", "{}", "null"] {
        assert_eq!(api.raw(&format!("POST /jobs/{}/extend", id(&job)), &[], empty_body).status, 204);
        assert_eq!(api.raw("POST /queues/q/resume", &[], empty_body).status, 204);
    }
}

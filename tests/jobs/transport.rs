//! Paths, methods, media types and sizes.

use rustix::process::{Resource, Rlimit, prlimit};
use serde_json::{Value, json};

use crate::fixture::{Api, MSGPACK, job};
use crate::support::{Connection, Setup};

#[test]
fn housekeeping_routes_answer() {
    let api = Api::start();
    assert_eq!(api.get("/health?ignored"), json!({"status": "ok"}));
    let version = json!({"version": "0.6.1", "server": "ringpost", "server_version": env!("CARGO_PKG_VERSION")});
    assert_eq!(api.get("/version"), version);
    assert_eq!(api.raw("HEAD /health", &[], "").status, 200);
}

#[test]
fn unknown_paths_get_404_and_wrong_methods_405() {
    let api = Api::start();
    let budgets = ["GET /budgets", "PUT /budgets/b", "DELETE /jobs/budgets", "PUT /jobs/x/budgets/b"];
    for request in ["GET /jobs/", "GET /v1/jobs", "GET /jobs/%FF", "GET /jobs/nonsense"].into_iter().chain(budgets) {
        api.refused(404, request, Value::Null);
    }
    for (request, allowed) in [("DELETE /jobs/take", "GET"), ("HEAD /jobs/take", "GET"), ("GET /jobs/bulk", "POST")] {
        let response = api.raw(request, &[], "");
        assert_eq!((response.status, response.header("allow"), response.text()), (405, Some(allowed), ""));
    }
}

#[test]
fn the_reply_format_is_negotiated() {
    let api = Api::start();
    let cases = [
        ("*/*", "application/json"),
        ("application/*", "application/json"),
        ("Application/MsgPack", MSGPACK),
        ("text/html, */*;q=0.8", "application/json"),
        ("*/*, application/msgpack", MSGPACK),
        ("application/msgpack;q=0.5, application/json", "application/json"),
        ("application/json;q=0, */*", MSGPACK),
    ];
    for (accept, expected) in cases {
        assert_eq!(
            api.raw("GET /queues", &[("Accept", accept)], "").header("content-type"),
            Some(expected),
            "{accept}"
        );
    }
    let refused = api.raw("GET /queues", &[("Accept", "text/html")], "");
    assert_eq!((refused.status, &refused.json()["supported"]), (406, &json!(["application/json", MSGPACK])));
    assert_eq!(api.raw("GET /jobs/take", &[("Accept", "text/html")], "").status, 406);
}

#[test]
fn only_routes_with_a_body_mind_its_type() {
    let api = Api::start();
    let body = job(json!({})).to_string();
    assert_eq!(api.raw("POST /jobs", &[("Content-Type", "application/json; charset=utf-8")], &body).status, 201);
    let refused = api.raw("POST /jobs", &[("Content-Type", "text/plain")], &body);
    assert_eq!((refused.status, &refused.json()["supported"]), (415, &json!(["application/json", MSGPACK])));
    assert_eq!(api.raw("GET /queues", &[("Content-Type", "text/plain")], "ignored").status, 200);
}

#[test]
fn a_request_over_the_limit_is_refused_declared_or_not() {
    let api = Api::with(Setup::new().set("http.max_request_size", "4KiB"));
    let post = |framing: &str, body: &str| {
        let mut connection = Connection::tcp(api.server.http_addr());
        connection.write(format!("POST /jobs HTTP/1.1\r\nHost: localhost\r\n{framing}\r\n\r\n{body}"));
        connection.line()
    };
    assert!(post("Content-Length: 100000000000", "").starts_with("HTTP/1.1 413"));
    assert!(
        post("Transfer-Encoding: chunked", &format!("1001\r\n{}\r\n", " ".repeat(4097))).starts_with("HTTP/1.1 413")
    );
    let body = job(json!({})).to_string();
    let chunks: String = body.chars().map(|letter| format!("1\r\n{letter}\r\n")).collect();
    assert!(post("Transfer-Encoding: chunked", &(chunks + "0\r\n\r\n")).starts_with("HTTP/1.1 201"));
}

#[test]
fn a_connection_serves_requests_in_turn_however_they_are_cut() {
    let api = Api::start();
    let mut connection = Connection::tcp(api.server.http_addr());
    // It starts with the same letter as the preface of HTTP/2.
    let request = "POST /queues/q/pause HTTP/1.1\r\nHost: localhost\r\n\r\n";
    request.bytes().for_each(|byte| connection.write([byte]));
    connection.write(request.repeat(2));
    let lines = std::iter::repeat_with(|| connection.line());
    assert!(lines.filter(|line| line.starts_with("HTTP/")).take(3).all(|line| line == "HTTP/1.1 204 No Content"));
}

#[test]
fn a_stalled_client_is_closed_but_a_quiet_stream_is_not() {
    let api = Api::with(Setup::new().set("http.idle_timeout", "1s"));
    let mut stream = api.take("");
    let half_a_body = "POST /jobs HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{";
    let starts = ["", "PRI * HT", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "GET /health HTTP/1.1\r\nHo", half_a_body];
    let stalled = starts.map(|start| {
        let mut connection = Connection::tcp(api.server.http_addr());
        connection.write(start);
        connection
    });
    let last_words = stalled.map(|mut connection| connection.rest());
    assert!(last_words[4].starts_with("HTTP/1.1 503"), "{}", last_words[4]);
    assert_eq!(api.enqueue(json!({}))["id"], stream.job()["id"]);
}

#[test]
fn a_body_larger_than_the_memory_left_is_not_read() {
    let api = Api::with(Setup::new().flag("--max-memory", "2MiB"));
    let padded = " ".repeat(8 << 20) + &job(json!({})).to_string();
    assert_eq!(api.raw("POST /jobs", &[], padded).status, 503);
    api.enqueue(json!({}));
}

#[test]
fn http_can_be_turned_off() {
    assert!(!Setup::new().switch("--no-http").start().has_http());
}

#[test]
fn half_closed_client_receives_every_reply() {
    let api = Api::start();
    api.enqueue_all((0..8).map(|_| json!({"payload": "x".repeat(1_000_000)})));
    let body = job(json!({})).to_string();
    let enqueue = format!("POST /jobs HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    let mut connection = Connection::tcp(api.server.http_addr());
    connection.write(enqueue.repeat(2) + "GET /jobs HTTP/1.1\r\nHost: localhost\r\n\r\n");
    connection.half_close();
    let replies = connection.rest();
    assert_eq!(replies.matches("HTTP/1.1 201").count(), 2);
    let page: Value = serde_json::from_str(replies.rsplit("\r\n\r\n").next().unwrap()).unwrap();
    assert_eq!(page["jobs"].as_array().unwrap().len(), 10);
}

#[test]
fn end_of_input_ends_a_take_stream() {
    let api = Api::start();
    api.enqueue(json!({}));
    let mut stream = api.take("");
    let taken = stream.job();
    stream.connection.write("GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n");
    stream.connection.half_close();
    assert_eq!(api.take("").job()["id"], taken["id"]);
}

#[test]
fn readiness_reports_failed_storage() {
    let api = Api::start();
    assert_eq!(api.get("/ready"), json!({"status": "ok"}));
    let one_byte = Rlimit { current: Some(1), maximum: None };
    prlimit(Some(api.server.pid()), Resource::Fsize, one_byte).unwrap();
    api.refused(503, "POST /jobs", job(json!({})));
    assert!(api.refused(503, "GET /ready", Value::Null).contains("storage"));
    assert_eq!(api.raw("OPTIONS /ready", &[], "").status, 503);
    assert_eq!(api.get("/health"), json!({"status": "ok"}));
}

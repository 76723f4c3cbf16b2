//! `--max-memory` bounds the server's resident memory, whatever its clients hold or store.

use std::io::Write;
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::fixture::{Api, each, id, job};
use crate::support::{Connection, Setup, bulk, encode_resp, wait_until};

const MIB: usize = 1 << 20;
const LIMIT_BYTES: usize = 64 * MIB;
/// The bound is 1.25 times the limit and 32 MiB, of which an idle release build takes 14.
const GROWTH_BYTES_MAX: usize = LIMIT_BYTES + LIMIT_BYTES / 4 + 18 * MIB;

// HTTP/2 frame types and flags.
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const ACK: u8 = 1;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
/// In HPACK: POST, http, the path and the authority.
const ENQUEUE_HEAD: &[u8] = b"\x83\x86\x04\x05/jobs\x01\x09localhost";

/// Runs `apply_load`, and checks the server's peak resident memory. The clients that it returns stay connected.
fn run_within_limit<T>(core_count: usize, apply_load: impl FnOnce(&Api) -> T) -> (Api, T) {
    let api = Api::with(Setup::new().memory().cores(core_count).flag("--max-memory", LIMIT_BYTES));
    let idle_bytes = api.server.resident_bytes();
    let clients = apply_load(&api);
    api.get("/health");
    let growth_bytes = api.server.peak_resident_bytes() - idle_bytes;
    assert!(growth_bytes <= GROWTH_BYTES_MAX, "resident memory grew by {} MiB", growth_bytes / MIB);
    (api, clients)
}

/// Asserts that producers are served while `clients` hold the buffer pool, and that closing them frees it.
fn assert_pool_is_isolated<T>((api, clients): (Api, T)) {
    let get_buffer_bytes = || api.server.info().number("memory_buffer_bytes") as usize;
    assert!(get_buffer_bytes() > LIMIT_BYTES / 8);
    api.enqueue(json!({"queue": "other"}));
    drop(clients);
    wait_until("the buffer pool is empty", || get_buffer_bytes() == 0);
}

/// Sends a GET request, and reads only the status line.
fn start_get(api: &Api, path: &str) -> (Connection, String) {
    let mut connection = Connection::tcp(api.server.http_addr());
    connection.write(format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n"));
    let status_line = connection.line();
    (connection, status_line)
}

fn encode_http2_frame(kind: u8, flags: u8, stream_id: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream_id.to_be_bytes(), payload].concat()
}

fn read_http2_frame_kind(connection: &mut Connection) -> u8 {
    let header = connection.bytes(9);
    connection.bytes(u32::from_be_bytes([0, header[0], header[1], header[2]]) as usize);
    header[3]
}

fn open_http2(api: &Api) -> Connection {
    let mut connection = Connection::tcp(api.server.http_addr());
    connection.socket().set_tcp_nodelay(true).unwrap();
    connection.write([&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &encode_http2_frame(SETTINGS, 0, 0, b"")].concat());
    // The server's larger windows apply once its settings are acknowledged.
    read_http2_frame_kind(&mut connection);
    connection.write(encode_http2_frame(SETTINGS, ACK, 0, b""));
    connection
}

/// Enqueues bulks of 1,000 jobs until the server is out of memory. `create_fields` gets the bulk's and the job's index.
fn fill_memory(api: &Api, create_fields: impl Fn(usize, usize) -> Value) {
    let enqueue_bulk = |bulk_index| {
        let jobs = Vec::from_iter((0..1000).map(|index| job(create_fields(bulk_index, index))));
        api.raw("POST /jobs/bulk", &[], json!({"jobs": jobs}).to_string()).status
    };
    assert_eq!((0..2000).map(enqueue_bulk).find(|status| *status != 201), Some(503));
}

#[test]
fn unfinished_http2_bodies_stay_within_the_limit() {
    assert_pool_is_isolated(run_within_limit(2, |api| {
        let mut connection = open_http2(api);
        for stream_id in (1..600).step_by(2) {
            connection.write(encode_http2_frame(HEADERS, END_HEADERS, stream_id, ENQUEUE_HEAD));
            (0..31).for_each(|_| connection.write(encode_http2_frame(DATA, 0, stream_id, &[b' '; 16384])));
            // Two round trips keep the bodies within the connection's flow-control window.
            for _ in 0..2 {
                connection.write(encode_http2_frame(PING, 0, 0, &[0; 8]));
                while read_http2_frame_kind(&mut connection) != PING {}
            }
        }
        connection
    }));
}

#[test]
fn unfinished_requests_with_large_heads_stay_within_the_limit() {
    for head_end in ["", "\r\nContent-Length: 100\r\n\r\n{"] {
        assert_pool_is_isolated(run_within_limit(2, |api| {
            let request = format!("POST /jobs HTTP/1.1\r\nPadding: {}{head_end}", "x".repeat(90_000));
            let start_request = |_| {
                let mut socket = TcpStream::connect(api.server.http_addr()).unwrap();
                // The server may close the connection.
                _ = socket.write_all(request.as_bytes());
                api.get("/health");
                socket
            };
            Vec::from_iter((0..900).map(start_request))
        }));
    }
}

#[test]
fn unread_pages_of_jobs_stay_within_the_limit() {
    assert_pool_is_isolated(run_within_limit(2, |api| {
        (0..40).for_each(|_| drop(api.enqueue(json!({"payload": "x".repeat(1_000_000)}))));
        let start_reader = |_| {
            let mut connection = api.server.connect();
            connection.write("job list\n".repeat(10));
            let first_line = connection.line();
            (connection, first_line)
        };
        let readers = Vec::from_iter((0..30).map(start_reader));
        assert!(readers[0].1.starts_with('$'));
        assert_eq!(readers[29].1, "-ERR unavailable: out of memory");
        assert_eq!(start_get(api, "/jobs").1, "HTTP/1.1 503 Service Unavailable");
        readers
    }));
}

#[test]
fn full_buffer_pool_does_not_affect_producers_or_pipelines() {
    run_within_limit(2, |api| {
        (0..5).for_each(|_| drop(api.enqueue(json!({"payload": "x".repeat(1_000_000)}))));
        let start_reader = |_| {
            let mut connection = api.server.connect();
            connection.write("job list\n".repeat(10));
            connection.line();
            connection
        };
        let readers = Vec::from_iter((0..15).map(start_reader));
        assert_eq!(start_get(api, "/jobs").1, "HTTP/1.1 503 Service Unavailable");

        for payload_bytes in [20_000, 300_000, 600_000] {
            api.enqueue(json!({"payload": "x".repeat(payload_bytes)}));
        }
        let (mut connection, text) = (api.server.connect(), "x".repeat(1000));
        connection.write(encode_resp(["PING", &text]).repeat(15_000));
        connection.expect((bulk(&text) + "\r\n").repeat(15_000));

        let mut connection = open_http2(api);
        let body = job(json!({"payload": "x".repeat(12_000)})).to_string();
        let head = encode_http2_frame(HEADERS, END_HEADERS, 1, ENQUEUE_HEAD);
        connection.write([head, encode_http2_frame(DATA, END_STREAM, 1, body.as_bytes())].concat());
        while read_http2_frame_kind(&mut connection) != DATA {}
        assert_eq!(api.count(""), 9);
        readers
    });
}

#[test]
fn large_page_of_errors_ends_early() {
    run_within_limit(2, |api| {
        let (failing, mut stream) = (api.enqueue(json!({})), api.take(""));
        let text = "x".repeat(64_000);
        let report = json!({"message": text, "backtrace": text, "retry_at": 0});
        (0..300).for_each(|_| drop(api.fail(&stream.job(), report.clone())));
        let (mut path, mut attempts) = (Some(format!("/jobs/{}/errors?limit=200", id(&failing))), Vec::new());
        let readers = Vec::from_iter((0..5).map(|_| start_get(api, path.as_ref().unwrap())));
        assert!(readers.iter().all(|(_, status_line)| status_line == "HTTP/1.1 200 OK"));
        while let Some(page) = path.map(|path| api.get(&path)) {
            attempts.extend(page["errors"].as_array().unwrap().iter().map(|error| error["attempt"].clone()));
            path = page["pages"]["next"].as_str().map(String::from);
        }
        assert_eq!(attempts, Vec::from_iter(1..=300));
        readers
    });
}

#[test]
fn idle_takes_from_many_queues_stay_within_the_limit() {
    assert_pool_is_isolated(run_within_limit(16, |api| {
        let list_names = |stream_index| Vec::from_iter((0..4096).map(|index| format!("q{stream_index}.{index}")));
        let mut first_stream = api.take(&format!("queue={}", list_names(0).join(",")));
        let start_stream = |index| start_get(api, &format!("/jobs/take?queue={}", list_names(index).join(",")));
        let streams = Vec::from_iter((1..60).map(start_stream));
        assert_eq!(streams[58].1, "HTTP/1.1 503 Service Unavailable");
        for queue in &list_names(0)[..40] {
            let enqueued = api.enqueue(json!({"queue": queue}));
            assert_eq!(id(&first_stream.job()), id(&enqueued));
            api.ack(&enqueued);
        }
        streams
    }));
}

#[test]
fn priority_indexes_are_counted() {
    run_within_limit(2, |api| {
        fill_memory(api, |bulk_index, index| json!({"queue": format!("q{bulk_index}"), "priority": index}));
    });
}

#[test]
fn bulk_patch_stops_at_the_hard_limit() {
    run_within_limit(2, |api| {
        fill_memory(api, |_, _| json!({}));
        let patch = json!({"retry_limit": 3, "timeout_ms": 1000, "queue": "q".repeat(200)});
        assert!(api.refused(503, "PATCH /jobs", patch).starts_with("out of memory"));
    });
}

#[test]
fn recovery_does_not_load_removed_jobs() {
    let setup = Setup::new().cores(16).flag("--max-memory", LIMIT_BYTES).set("storage.checkpoint_garbage", "1GiB");
    let mut api = Api::with(setup);
    let idle_bytes = api.server.resident_bytes();
    let live_job = api.enqueue(json!({"queue": "live_job"}));
    for round in 0..20 {
        let queue = format!("q{round}");
        api.enqueue_all((0..10).map(|_| json!({"queue": queue, "payload": "x".repeat(1_000_000)})));
        api.expect(200, &format!("DELETE /jobs?queue={queue}"), Value::Null);
    }
    api.server.restart();
    assert_eq!(each(&api.get("/jobs")["jobs"], "id"), json!([id(&live_job)]));
    let growth_bytes = api.server.peak_resident_bytes().saturating_sub(idle_bytes);
    assert!(growth_bytes <= GROWTH_BYTES_MAX, "resident memory grew by {} MiB", growth_bytes / MIB);
}

#[test]
fn cron_entries_are_counted() {
    run_within_limit(2, |api| {
        let create_entry =
            |index: usize| json!({"name": index.to_string(), "expression": "0 0 1 1 *", "job": job(json!({}))});
        let group = json!({"entries": Vec::from_iter((0..1000).map(create_entry))}).to_string();
        let put_group = |index| api.raw(&format!("PUT /crons/g{index}"), &[], &group).status;
        assert_eq!((0..2000).map(put_group).find(|status| *status != 200), Some(503));
    });
}

#[test]
fn large_regexes_are_counted() {
    run_within_limit(2, |api| {
        let mut connection = api.server.connect();
        let subscribe = |index| connection.ask(format!(r"rsub ^topic{index}\.\pL{{5}}$"));
        assert_eq!((0..5000).map(subscribe).find(|reply| !reply.starts_with("+OK")).unwrap(), "-ERR out of memory");
        connection
    });
}

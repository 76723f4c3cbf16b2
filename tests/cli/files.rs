//! Input as people really save it.

use serde_json::{Value, json};

use crate::support::Server;
use crate::{Shell, assert_exit};

fn as_saved(clean: &str) -> [String; 7] {
    [
        clean.into(),
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        clean.trim_end().into(),
        format!("\n{}\r\n \t\n", clean.replace('\n', "\n\n")),
        format!("\u{feff}\n{clean}"),
    ]
}

fn in_other_encodings(text: &str) -> [Vec<u8>; 3] {
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    [utf16(&format!("\u{feff}{text}")), utf16(text), text.chars().map(|latin1| latin1 as u8).collect()]
}

fn take_payloads(server: &Server) -> Vec<Value> {
    let payloads = server.json("jobs list --oldest -n 100000").iter().map(|job| job["payload"].clone()).collect();
    server.text("jobs delete --all --yes");
    payloads
}

#[test]
fn send_reads_the_same_lines_from_each() {
    let server = Server::start();
    for file in as_saved("café\n  two words \n日本\n") {
        server.feed("send q --lines", &file).succeeded().saying("sent 3 messages");
        assert_eq!(server.run("recv q -n 9").stdout, "café\n  two words \n日本\n", "{file:?}");
    }
}

#[test]
fn enqueue_reads_the_same_payloads_from_each() {
    let server = Server::start();
    for file in as_saved("{\"to\": \"Zoë\"}\n[1]\n") {
        server.feed("enqueue q t --lines", &file).succeeded();
        assert_eq!(take_payloads(&server), [json!({ "to": "Zoë" }), json!([1])], "{file:?}");
    }
    for file in as_saved("{\n  \"to\": \"Zoë\"\n}\n") {
        server.feed("enqueue q t", &file).succeeded();
        assert_eq!(take_payloads(&server), [json!({ "to": "Zoë" })], "{file:?}");
    }
}

#[test]
fn other_encodings_are_refused_by_name() {
    let server = Server::start();
    for file in in_other_encodings("\"café\"\n\"thé\"\n") {
        for command in ["send q --lines", "enqueue q t --lines", "enqueue q t"] {
            assert_exit(server.feed(command, &file), 1, "not UTF-8");
        }
    }
    assert_eq!((server.json("queues"), server.json("jobs")), (vec![], vec![]));
}

#[test]
fn send_stores_exactly_the_lines_before_an_invalid_one() {
    let server = Server::start();
    assert_exit(server.feed("send q --lines", b"a\nb\n\xff\nd\n"), 1, "line 3: not UTF-8");
    assert_eq!(server.connect().drain("q"), ["a", "b"]);
}

#[test]
fn one_bad_line_enqueues_nothing() {
    let server = Server::start();
    assert_exit(server.feed("enqueue q t --lines", "1\r\n\r\n{to: 2}\r\n3"), 1, "line 3, column 2: not JSON");
    assert_eq!(server.text("jobs count"), "0");
}

#[test]
fn files_larger_than_a_read_or_a_request_arrive_whole() {
    let server = Server::start();
    let lines: Vec<_> = (0..5000).map(|n| format!("é{}", "x".repeat(if n == 7 { 600_000 } else { n % 300 }))).collect();
    let file: String = lines.iter().map(|line| format!("\"{line}\"\r\n")).collect();

    assert_eq!(server.feed("enqueue q t --lines", &file).succeeded().stdout.lines().count(), 5000);
    assert!(take_payloads(&server) == lines);
    server.feed("send q --lines", &file).succeeded();
    assert!(server.connect().drain("q") == file.lines().collect::<Vec<_>>());
}

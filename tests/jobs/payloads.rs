//! A payload is one value, whichever format writes or reads it.

use serde_json::{Value, json};

use crate::fixture::{Api, MSGPACK, escaped, id, job};

const IN_MSGPACK: [(&str, &str); 2] = [("Content-Type", MSGPACK), ("Accept", MSGPACK)];

fn fetch_msgpack(api: &Api, job: &Value) -> Value {
    rmp_serde::from_slice(&api.raw(&format!("GET /jobs/{}", id(job)), &IN_MSGPACK, "").body).unwrap()
}

#[test]
fn every_kind_of_value_crosses_between_the_formats() {
    let api = Api::start();
    let nested = json!({"a": [1, {"b": null}], "text": "nul \u{0} \"é\" 😀\n"});
    for payload in [Value::Null, json!(false), json!(u64::MAX), json!(i64::MIN), json!(1.0), json!(""), nested] {
        let body = rmp_serde::to_vec(&job(json!({"payload": payload}))).unwrap();
        let response = api.raw("POST /jobs", &IN_MSGPACK, body);
        assert_eq!((response.status, response.header("content-type")), (201, Some(MSGPACK)));
        for created in [rmp_serde::from_slice(&response.body).unwrap(), api.enqueue(json!({"payload": payload}))] {
            assert_eq!(api.fetch(&created).get("payload"), Some(&payload));
            assert_eq!(fetch_msgpack(&api, &created), api.fetch(&created));
        }
    }
}

#[test]
fn a_large_integer_keeps_every_digit_through_fold_restart_filter_and_messagepack() {
    const LARGE: u64 = 3_889_108_265_204_450_030;
    let mut api = Api::start();
    let batch = json!({"key": "k", "when": "true", "fold": "$existing + $new"});
    let created = api.enqueue(json!({"payload": {"a": LARGE}, "batch": batch}));
    let body = rmp_serde::to_vec(&job(json!({"payload": {"b": LARGE + 1}, "batch": batch}))).unwrap();
    assert_eq!(api.raw("POST /jobs", &IN_MSGPACK, body).status, 200);
    api.server.restart();

    let expected = json!({"a": LARGE, "b": LARGE + 1});
    assert_eq!(api.fetch(&created)["payload"], expected);
    assert_eq!(fetch_msgpack(&api, &created)["payload"], expected);
    let matching = |number: u64| api.count(&format!("filter={}", escaped(&format!(".a == {number}"))));
    assert_eq!((matching(LARGE), matching(LARGE + 1)), (1, 0));
}

#[test]
fn a_file_saved_on_windows_is_streamed_as_one_line_with_its_digits() {
    let api = Api::start();
    let file = "\u{feff}{\"queue\":\"q\",\"type\":\"t\",\r\n\"payload\":[\r\n0.10000000000000000000001\r\n]}\r\n";
    assert_eq!(api.raw("POST /jobs", &[], file).status, 201);
    let line = api.take("").line();
    assert!(line.contains("[  0.10000000000000000000001  ]"), "{line}");
}

#[test]
fn what_cannot_be_read_back_is_refused() {
    let api = Api::start();
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    let post = |payload: &[u8]| {
        api.raw("POST /jobs", &[], [br#"{"queue":"q","type":"t","payload":"#, payload, b"}"].concat()).status
    };
    assert_eq!(post(nested(126).as_bytes()), 201);
    for payload in [nested(127).as_bytes(), nested(100_000).as_bytes(), br#""\ud83d""#, b"\"\xff\"", b"1e999", b"1 1"] {
        assert_eq!(post(payload), 400, "{:.40}", String::from_utf8_lossy(payload));
    }
    // bin, a timestamp, an integer key, an array that never comes, and endless nesting.
    for payload in [&b"\xc4\x01a"[..], b"\xd6\xff\0\0\0\0", b"\x81\x01\x01", b"\xdd\xff\xff\xff\xff", &[0x91; 100_000]]
    {
        let body = [b"\x83\xa5queue\xa1q\xa4type\xa1t\xa7payload", payload].concat();
        let response = api.raw("POST /jobs", &IN_MSGPACK, body);
        assert_eq!(response.status, 400);
        assert!(rmp_serde::from_slice::<Value>(&response.body).unwrap()["error"].is_string());
    }
    assert_eq!(api.count(""), 1);
}

#[test]
fn a_messagepack_body_cut_at_any_byte_is_refused() {
    let api = Api::start();
    let fields = json!({"backoff": {"base_ms": 70_000, "exponent": 2, "jitter_ms": 0}, "payload": {"a": [1.5]}});
    let body = rmp_serde::to_vec(&json!({"jobs": [job(fields)]})).unwrap();
    for cut in 0..=body.len() {
        let expected = if cut == body.len() { 201 } else { 400 };
        assert_eq!(api.raw("POST /jobs/bulk", &IN_MSGPACK, &body[..cut]).status, expected, "cut at {cut}");
    }
}

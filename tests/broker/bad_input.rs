//! Input that is too long, malformed or meant for another protocol.

use crate::support::{Server, Setup, Value, encode_resp, seeded_rng};

const MIB: usize = 1 << 20;

/// Sends `input` on a new connection, and gives all that comes back before the server closes it.
fn answer_before_close(server: &Server, input: impl Into<Vec<u8>>) -> String {
    let mut client = server.connect();
    client.write_in_background(input);
    client.rest()
}

#[test]
fn an_over_long_line_gets_one_error_and_no_part_of_it_runs() {
    let server = Server::start();
    for length in [MIB + MIB / 2, 8 * MIB] {
        let input = format!("send before x\r\nsend long {} send inside x\r\nsend after x\r\n", "x".repeat(length));
        assert_eq!(answer_before_close(&server, input), "+OK\r\n-ERR line too long\r\n");
    }
    assert_eq!(server.connect().list("queues"), ["before"]);
}

#[test]
fn a_line_that_never_ends_is_refused_without_waiting_for_its_end() {
    let server = Server::start();
    assert_eq!(answer_before_close(&server, "x".repeat(3 * MIB)), "-ERR line too long\r\n");
}

#[test]
fn malformed_resp_gets_one_error_and_a_close() {
    let server = Server::start();
    let inputs = [
        "*3\r\n$4\r\nsend\r\n$1\r\nq\r\n$100000000000\r\n",
        "*100000000000\r\n",
        "*1\r\n$99999999999999999999999999\r\n",
        "*1\r\n$-1\r\n",
        "*1\r\n$\r\n",
        "*x\r\n",
        "*1\r\n:1\r\n",
        "*1\r\n*1\r\n$4\r\nping\r\n",
        "*1\r\n$4\r\npingXX",
    ];
    for input in inputs {
        let answer = answer_before_close(&server, format!("ping\r\n{input}send q x\r\n"));
        assert!(answer.starts_with("+PONG\r\n-ERR ") && answer.lines().count() == 2, "{input:?} got {answer:?}");
    }
    assert_eq!(server.connect().ask("len q"), "-ERR queue not found");
}

#[test]
fn a_promised_length_is_not_allocated_before_its_bytes_come() {
    let server = Setup::new().memory().start();
    let before = server.resident_bytes();
    let mut clients: Vec<_> = (0..200).map(|_| server.connect()).collect();
    for client in &mut clients {
        assert_eq!(client.ask(format!("ping\r\n*3\r\n$4\r\nsend\r\n$1\r\nq\r\n${MIB}")), "+PONG");
    }
    server.assert_healthy();
    assert!(server.resident_bytes() < before + 50 * MIB);
}

#[test]
fn a_resp_request_is_bounded_as_a_whole() {
    let server = Server::start();
    let word = "x".repeat(MIB / 2);
    let answer = answer_before_close(&server, encode_resp(["ping"].into_iter().chain([word.as_str(); 40])));
    assert!(answer.starts_with("-ERR ") && answer.lines().count() == 1, "{answer:.100}");
}

#[test]
fn an_http_request_closes_the_connection_before_its_body_runs() {
    let server = Server::start();
    let long_path = format!("POST /{} HTTP/1.1", "x".repeat(8000));
    for line in ["POST / HTTP/1.1", "GET /x?y HTTP/1.0", "PUT / HTTP/1.1", "PRI * HTTP/2.0", &long_path] {
        let request = format!("{line}\r\nHost: localhost\r\nContent-Length: 10\r\n\r\nsend q x\r\n");
        let answer = answer_before_close(&server, request);
        assert!(answer.lines().count() <= 2, "{line:.20} got {answer:?}");
        assert_eq!(server.connect().ask("len q"), "-ERR queue not found", "after {line:.20}");
    }
}

#[test]
fn a_body_may_look_like_an_http_request() {
    let server = Server::start();
    server.connect().converse(&[("send log GET / HTTP/1.1", "+OK"), ("recv log", "$14\r\nGET / HTTP/1.1")]);
}

#[test]
fn a_name_is_up_to_255_bytes_of_utf8_without_control_characters_and_a_queue_name_has_no_spaces() {
    let server = Server::start();
    let mut client = server.connect();
    let too_long = "é".repeat(128);
    let bad: [&[u8]; 9] =
        [b"", b"a b", b"a\r\n+b", b"a\tb", b"a\0", b"a\x7f", "a\u{85}".as_bytes(), b"\xff", too_long.as_bytes()];
    for verb in ["send", "recv", "peek", "len", "mq", "poll", "del", "sub", "pub", "PUBLISH", "SUBSCRIBE"] {
        let is_topic = ["sub", "pub", "PUBLISH", "SUBSCRIBE"].contains(&verb);
        let word_count = if ["send", "poll", "pub", "PUBLISH"].contains(&verb) { 3 } else { 2 };
        for name in bad.into_iter().filter(|&name| !(is_topic && name == b"a b")) {
            let reply = client.call(&[verb.as_bytes(), name, b"1"][..word_count]);
            let refused = matches!(&reply, Value::Error(text) if text.starts_with("ERR invalid name"));
            assert!(refused, "{verb} {} got {reply:?}", name.escape_ascii());
        }
    }
    assert_eq!(client.ask_all(["queues", "topics"]), ["+", "+"]);

    let mut good = ["x".repeat(255), "日本語".into(), "a:b/../*".into(), "+OK".into()];
    for name in &good {
        assert_eq!(client.ask(format!("send {name} x")), "+OK");
    }
    good.sort();
    assert_eq!(client.call(["queues"]), Value::list(good));
}

#[test]
fn random_words_and_bytes_never_harm_the_server() {
    let server = Server::start();
    let mut rng = seeded_rng();
    let words = "send recv peek len mq queues poll del sub unsub psub punsub rsub runsub pub topics subs bind unbind \
                 bindings info latency help hello client select subscribe psubscribe unsubscribe punsubscribe publish \
                 multi exec discard reset echo time command pubsub numsub channels qdelete \
                 q t * [ \\ ( 0 1 3 -1 18446744073709551615 é $3 *2 \r \n";
    let words: Vec<_> = words.split(' ').chain([""]).collect();
    for _ in 0..60 {
        let mut input = Vec::new();
        for _ in 0..100 {
            let request: Vec<_> = (0..rng.usize(1..5)).map(|_| *rng.choice(&words).unwrap()).collect();
            input.extend(if rng.bool() { encode_resp(request) } else { (request.join(" ") + "\n").into_bytes() });
        }
        let spoilt = rng.usize(..input.len());
        input[spoilt] = rng.u8(..);
        let mut client = server.connect();
        client.write(input);
        client.half_close();
        client.rest();
    }
    server.assert_healthy();
}

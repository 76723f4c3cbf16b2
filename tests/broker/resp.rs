//! RESP framing, and the part of Redis's own protocol that its clients need.

use crate::support::{Connection, Server, Value, encode_resp};

fn confirmation(kind: &str, name: &str, count: i64) -> Vec<Value> {
    vec![Value::bulk(kind), Value::bulk(name), Value::Integer(count)]
}

fn version_3(server: &Server) -> Connection {
    let mut client = server.connect();
    let Value::Map(fields) = client.call(["HELLO", "3"]) else { panic!("HELLO 3 gives a map") };
    assert!(fields.contains(&(Value::bulk("proto"), Value::Integer(3))), "{fields:?}");
    client
}

#[test]
fn lists_are_arrays_counts_are_integers_and_empty_is_null() {
    let server = Server::start();
    let mut client = server.connect();
    assert_eq!(client.call(["ping"]), Value::Simple("PONG".into()));
    assert_eq!(client.call(["queues"]), Value::Array(vec![]));
    assert_eq!(client.call(["send", "b", "x y"]), Value::ok());
    assert_eq!(client.call(["mq", "a"]), Value::ok());
    assert_eq!(client.call(["queues"]), Value::list(["a", "b"]));
    assert_eq!(client.call(["len", "b"]), Value::Integer(1));
    assert_eq!(client.call(["peek", "b"]), Value::bulk("x y"));
    assert_eq!(client.call(["del", "b"]), Value::Integer(1));
    assert_eq!(client.call(["pub", "t", "x"]), Value::Integer(0));
    assert_eq!(client.call(["recv", "a"]), Value::Null);
    assert_eq!(client.call(["peek", "a"]), Value::Null);
    assert_eq!(client.call(["sub", "t"]), Value::ok());
    assert_eq!(client.call(["subs"]), Value::list(["t"]));
    assert_eq!(client.call(["topics"]), Value::list(["t(1)"]));
}

#[test]
fn errors_read_as_they_do_in_line_framing() {
    let server = Server::start();
    let mut client = server.connect();
    assert_eq!(client.call(["recv", "q"]), Value::error("queue not found"));
    assert_eq!(client.call(["recv"]), Value::error("need queue name"));
    assert_eq!(client.call(["send", "q"]), Value::error("need queue and body"));
    assert_eq!(client.call(["pub", "t"]), Value::error("need topic and message"));
}

#[test]
fn a_body_may_be_empty_or_hold_any_bytes() {
    let server = Server::start();
    let mut client = server.connect();
    let every_byte: Vec<u8> = (0..=255).collect();
    for q in server.name_on_each_core("q") {
        for body in [&b""[..], b"\r\n", b"*1\r\n$4\r\nquit\r\n", &every_byte] {
            assert_eq!(client.call([b"send", q.as_bytes(), body]), Value::ok());
            assert_eq!(client.call(["recv", &q]), Value::bulk(body));
        }
    }
}

#[test]
fn no_other_redis_command_is_offered() {
    let server = Server::start();
    let mut client = server.connect();
    for verb in ["GET", "SET", "LPUSH", "CONFIG", "EVAL", "FLUSHALL", "WATCH", "a\r\n+OK", ""] {
        assert_eq!(client.call([verb, "a", "b"]), Value::error("unknown command"), "{verb}");
    }
}

#[test]
fn the_handshakes_of_redis_clients_succeed() {
    let server = Server::start();
    let mut client = server.connect();
    let Value::Array(fields) = client.call(["HELLO", "2"]) else { panic!("HELLO 2 gives an array") };
    assert!(fields.chunks(2).any(|field| field == [Value::bulk("proto"), Value::Integer(2)]), "{fields:?}");
    assert_eq!(client.call(["CLIENT", "SETINFO", "LIB-NAME", "test"]), Value::ok());
    assert_eq!(client.call(["CLIENT", "SETNAME", "test"]), Value::ok());
    assert_eq!(client.call(["SELECT", "0"]), Value::ok());
    assert!(matches!(client.call(["SELECT", "1"]), Value::Error(_)));
    assert!(matches!(client.call(["HELLO", "4"]), Value::Error(text) if text.starts_with("NOPROTO")));
}

#[test]
fn null_follows_the_version_in_force_when_its_request_came() {
    let server = Server::start();
    for q in server.name_on_each_core("q") {
        let mut client = server.connect();
        let recv = encode_resp(["recv", &q]);
        client.write([&encode_resp(["mq", &q])[..], &recv, &encode_resp(["HELLO", "3"]), &recv].concat());
        client.expect("+OK\r\n$-1\r\n");
        assert!(matches!(client.value(), Value::Map(_)));
        client.expect("_\r\n");
    }
}

#[test]
fn publish_and_subscribe_have_the_shapes_of_redis() {
    let server = Server::start();
    let versions = [(server.connect(), Value::Array as fn(_) -> _), (version_3(&server), Value::Push)];
    let mut publisher = server.connect();
    for (mut client, frame) in versions {
        assert_eq!(client.call(["SUBSCRIBE", "a", "b", "a"]), frame(confirmation("subscribe", "a", 1)));
        assert_eq!(client.value(), frame(confirmation("subscribe", "b", 2)));
        assert_eq!(client.value(), frame(confirmation("subscribe", "a", 2)));
        assert_eq!(client.call(["PSUBSCRIBE", "n:*"]), frame(confirmation("psubscribe", "n:*", 3)));

        assert_eq!(publisher.call(["PUBLISH", "a", "x\r\ny"]), Value::Integer(1));
        assert_eq!(client.value(), frame(["message", "a", "x\r\ny"].map(Value::bulk).into()));
        assert_eq!(publisher.ask("pub n:1 z"), "+OK 1");
        assert_eq!(client.value(), frame(["pmessage", "n:*", "n:1", "z"].map(Value::bulk).into()));

        assert_eq!(client.call(["UNSUBSCRIBE", "never"]), frame(confirmation("unsubscribe", "never", 3)));
        let both = [client.call(["UNSUBSCRIBE"]), client.value()];
        let in_order = |x, y| [frame(confirmation("unsubscribe", x, 2)), frame(confirmation("unsubscribe", y, 1))];
        assert!(both == in_order("a", "b") || both == in_order("b", "a"), "{both:?}");
        assert_eq!(client.call(["PUNSUBSCRIBE"]), frame(confirmation("punsubscribe", "n:*", 0)));
        let nothing_left = vec![Value::bulk("unsubscribe"), Value::Null, Value::Integer(0)];
        assert_eq!(client.call(["UNSUBSCRIBE"]), frame(nothing_left));
    }
}

#[test]
fn ping_answers_as_redis_does_so_that_health_checks_pass() {
    let server = Server::start();
    let mut client = server.connect();
    assert_eq!(client.call(["PING", "token"]), Value::bulk("token"));
    client.call(["SUBSCRIBE", "t"]);
    assert_eq!(client.call(["PING"]), Value::list(["pong", ""]));
    assert_eq!(client.call(["PING", "token"]), Value::list(["pong", "token"]));

    let mut client = version_3(&server);
    client.call(["SUBSCRIBE", "t"]);
    assert_eq!(client.call(["PING"]), Value::Simple("PONG".into()));
}

#[test]
fn one_message_reaches_each_subscriber_in_its_own_framing() {
    let server = Server::start();
    // Three of each, so that connections of different framings share a core.
    let mut subscribers = [(); 3].map(|()| (server.connect(), server.connect(), version_3(&server)));
    for (line, old, new) in &mut subscribers {
        assert_eq!(line.ask("sub t"), "+OK");
        assert_eq!(old.call(["sub", "t"]), Value::ok());
        assert_eq!(new.call(["sub", "t"]), Value::ok());
    }
    assert_eq!(server.connect().ask("pub t x"), "+OK 9");
    for (line, old, new) in &mut subscribers {
        line.expect("+t:x\r\n");
        old.expect("*3\r\n$7\r\nmessage\r\n$1\r\nt\r\n$1\r\nx\r\n");
        new.expect(">3\r\n$7\r\nmessage\r\n$1\r\nt\r\n$1\r\nx\r\n");
    }
}

#[test]
fn a_subscribed_connection_can_still_run_any_command() {
    let server = Server::start();
    let mut client = server.connect();
    client.call(["SUBSCRIBE", "t"]);
    assert_eq!(client.call(["send", "q", "x"]), Value::ok());
    assert_eq!(client.call(["PUBLISH", "t", "own"]), Value::list(["message", "t", "own"]));
    assert_eq!(client.value(), Value::Integer(1));
}

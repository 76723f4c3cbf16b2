//! Redis's commands other than transactions, topics with spaces, and argument counts in RESP framing.

use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use hdrhistogram::serialization::Deserializer;

use crate::support::{Info, Server, Value, encode_resp, wait_until};

#[track_caller]
fn into_items(value: Value) -> Vec<Value> {
    let Value::Array(items) = value else { panic!("expected an array, found {value:?}") };
    items
}

#[test]
fn topic_with_spaces_reaches_resp_and_line_subscribers_and_bound_queues() {
    let server = Server::start();
    let (mut resp, mut line, mut publisher) = (server.connect(), server.connect(), server.connect());
    resp.call(["SUBSCRIBE", "room 7 b"]);
    line.converse(&[("psub room*", "+OK"), ("bind audit room?7*", "+OK")]);

    assert_eq!(publisher.call(["PUBLISH", "room 7 b", "x y"]), Value::Integer(3));
    assert_eq!(resp.value(), Value::list(["message", "room 7 b", "x y"]));
    line.expect("+room 7 b:x y\r\n");
    assert_eq!(publisher.call(["PUBLISH", "room: 12", "x"]), Value::Integer(1));
    line.expect(">room: 12 1\r\nx\r\n");
    line.converse(&[("topics", "+room 7 b(1)"), ("recv audit", "$3\r\nx y")]);
}

#[test]
fn pubsub_reports_channels_subscribers_and_distinct_patterns() {
    let server = Server::start();
    let (topics, mut client) = (server.name_on_each_core("t"), server.connect());
    let mut subscribers = [server.connect(), server.connect()];
    for subscriber in &mut subscribers {
        subscriber.ask_all(topics.iter().map(|topic| format!("sub {topic}")).chain(["psub t*".into()]));
    }
    subscribers[0].ask_all(["sub other", "psub o*", "bind q b*"]);

    let mut sorted_topics = topics.clone();
    sorted_topics.sort();
    assert_eq!(client.call(["PUBSUB", "CHANNELS", "t*"]), Value::list(&sorted_topics));
    assert_eq!(into_items(client.call(["pubsub", "channels"])).len(), topics.len() + 1);
    assert_eq!(client.call(["PUBSUB", "NUMPAT"]), Value::Integer(2));
    assert_eq!(client.call(["PUBSUB", "NUMSUB"]), Value::Array(vec![]));
    let counts: Vec<_> = topics.iter().map(|topic| (&**topic, 2)).chain([("other", 1), ("t", 0), ("\n", 0)]).collect();
    let expected = counts.iter().flat_map(|&(topic, count)| [Value::bulk(topic), Value::Integer(count)]).collect();
    let request = ["PUBSUB", "NUMSUB"].into_iter().chain(counts.iter().map(|&(topic, _)| topic));
    assert_eq!(client.call(request), Value::Array(expected));
}

#[test]
fn reset_restores_the_initial_state_of_the_connection() {
    let server = Server::start();
    let (mut client, mut other) = (server.connect(), server.connect());
    client.call(["HELLO", "3", "SETNAME", "worker"]);
    assert_eq!(client.call(["CLIENT", "GETNAME"]), Value::bulk("worker"));
    client.ask_all(["sub t", "psub t*", r#"enqueue {"queue":"q","type":"t","payload":1}"#, "take q", "mq empty"]);

    assert_eq!(client.call(["RESET"]), Value::Simple("RESET".into()));
    assert_eq!(other.ask("pub t x"), "+OK 0");
    client.write([encode_resp(["recv", "empty"]), encode_resp(["CLIENT", "GETNAME"])].concat());
    client.expect("$-1\r\n$-1\r\n");
    wait_until("the leased job is returned", || server.info().number("jobs_in_flight") == 0);
}

#[test]
fn client_name_survives_migration_to_another_core() {
    let server = Server::start();
    let mut client = server.connect();
    assert_eq!(client.call(["CLIENT", "SETNAME", "worker"]), Value::ok());
    for queue in server.name_on_each_core("q") {
        (0..40).for_each(|_| assert_eq!(client.call(["mq", &queue]), Value::ok()));
    }
    assert!(server.info().number("connections_moved") > 0);
    assert_eq!(client.call(["CLIENT", "GETNAME"]), Value::bulk("worker"));
}

#[test]
fn echo_returns_its_argument_and_time_returns_the_wall_clock() {
    let server = Server::start();
    let mut client = server.connect();
    assert_eq!(client.call([&b"ECHO"[..], b"\xff\r\n"]), Value::bulk(b"\xff\r\n"));
    let get_micros = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_micros();
    let (before, reply, after) = (get_micros(), client.call(["TIME"]), get_micros());
    let numbers: Vec<u128> = into_items(reply).into_iter().map(|item| item.into_text().parse().unwrap()).collect();
    assert!((before..=after).contains(&(numbers[0] * 1_000_000 + numbers[1])), "{numbers:?}");
}

#[test]
fn command_describes_every_verb() {
    let server = Server::start();
    let mut client = server.connect();
    let verb_count = into_items(client.call(["help"])).len();
    assert_eq!(client.call(["COMMAND", "COUNT"]), Value::Integer(verb_count as i64));
    assert_eq!(into_items(client.call(["COMMAND"])).len(), verb_count);
    assert_eq!(into_items(client.call(["COMMAND", "LIST"])).len(), verb_count);
    assert_eq!(into_items(client.call(["COMMAND", "DOCS"])).len(), 2 * verb_count);

    let [del, unknown] = into_items(client.call(["COMMAND", "INFO", "DEL", "GET"])).try_into().unwrap();
    let (integer, flags) = (Value::Integer, Value::Array(vec![]));
    assert_eq!(into_items(del)[..6], [Value::bulk("del"), integer(-2), flags, integer(1), integer(-1), integer(1)]);
    assert_eq!(unknown, Value::Null);
}

#[test]
fn del_counts_the_queues_that_it_deleted_and_is_durable() {
    let mut server = Server::start();
    let mut client = server.connect();
    let queues: Vec<_> = (0..1500).map(|index| format!("q{index}")).collect();
    client.ask_all(queues.iter().map(|queue| format!("mq {queue}")));
    client.ask_all(["send full 1", "send full 2", "bind full t", "send counted 1", "send counted 2", "mq kept"]);

    let requests = [&["DEL", "full", "full", "missing"][..], &["DEL", "kept", "a b"], &["DEL"], &["DEL", "full"]];
    client.write(requests.map(encode_resp).concat());
    assert_eq!(client.value(), Value::Integer(1));
    assert!(matches!(client.value(), Value::Error(text) if text.starts_with("ERR invalid name")));
    assert_eq!([client.value(), client.value()], [Value::error("need queue name"), Value::Integer(0)]);
    assert_eq!(client.call(["qdelete", "counted"]), Value::Integer(2));
    assert_eq!(client.call(["DEL"].into_iter().chain(queues.iter().map(String::as_str))), Value::Integer(1500));

    server.restart();
    server.connect().converse(&[("queues", "+kept"), ("bindings", "+")]);
}

#[test]
fn histograms_are_standard_base64_without_padding() {
    let server = Server::start();
    let mut client = server.connect();
    // Each sample changes the compressed length, so every remainder modulo 3 occurs.
    for sample_count in 1..=30 {
        client.call(["ECHO", "x"]);
        let info = Info::from_lines(client.call(["INFO", "latency"]).into_text().lines());
        let encoded = info.text("histogram_echo_ns");
        assert!(!encoded.contains('='), "{encoded}");
        let bytes = base64::prelude::BASE64_STANDARD.decode(encoded).unwrap();
        assert_eq!(bytes[4..8], (bytes.len() as u32 - 8).to_be_bytes());
        assert_eq!(Deserializer::new().deserialize::<u64, _>(&mut &bytes[..]).unwrap().len(), sample_count);
    }
}

#[test]
fn surplus_resp_arguments_are_refused_for_every_verb() {
    let requests = [
        "send q x",
        "recv q",
        "pub t x",
        "poll q 0",
        "peek q",
        "len q",
        "mq new",
        "qdelete q",
        "queues",
        "sub t",
        "unsub t",
        "psub t",
        "punsub t",
        "rsub t",
        "runsub t",
        "topics",
        "subs",
        "bind q t",
        "unbind q t",
        "bindings",
        "enqueue {}",
        "take q 1 0",
        "fail id why",
        "extend id",
        "job queues",
        "cron list",
        "info latency",
        "backup",
        "ping x",
        "auth user token",
        "help len",
        "strict",
        "quit",
        "publish t x",
        "pubsub numpat",
        "pubsub channels *",
        "multi",
        "exec",
        "discard",
        "reset",
        "echo x",
        "time",
        "command count",
        "command list",
        "hello 3",
        "client id",
        "client getname",
        "client setname x",
        "client setinfo lib-name x",
        "client no-evict on",
        "select 0",
    ];
    let variadic_verbs = ["del", "ack", "subscribe", "unsubscribe", "psubscribe", "punsubscribe"];
    let server = Server::start();
    let mut client = server.connect();
    for verb in into_items(client.call(["COMMAND", "LIST"])).into_iter().map(Value::into_text) {
        let is_covered = |request: &&str| request.split(' ').next() == Some(&verb);
        assert!(requests.iter().chain(&variadic_verbs).any(is_covered), "no case for {verb}");
    }

    assert_eq!(client.ask("send q x"), "+OK");
    for request in requests {
        let reply = client.call(request.split(' ').chain(["10"]));
        assert!(matches!(reply, Value::Error(_)), "{request} 10: {reply:?}");
    }
    assert_eq!(client.call(["peek", "q", "10"]), Value::error("wrong number of arguments for 'peek' command"));
    client.converse(&[("queues", "+q"), ("len q", "+1"), ("subs", "+"), ("bindings", "+"), ("peek q 10", "$1\r\nx")]);

    // Consecutive subscription changes are batched.
    client.write([encode_resp(["sub", "a"]), encode_resp(["sub", "b", "c"])].concat());
    client.expect("+OK\r\n-ERR wrong number of arguments for 'sub' command\r\n");
    assert_eq!(client.list("subs"), ["a"]);
}

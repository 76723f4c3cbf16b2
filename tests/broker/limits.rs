//! Each limit has its own error and its own counter, and lifts when there is room again.

use std::time::Duration;

use crate::support::{Server, Setup, Value, wait_until};

const MIB: usize = 1 << 20;

/// Checks that `counter` stands at `count`, and that no other refusal was counted.
#[track_caller]
fn assert_refusals(server: &Server, counter: &str, count: usize) {
    let mut counted = server.info().fields;
    counted.retain(|(key, value)| key.starts_with("refused_") && value != "0");
    assert_eq!(counted, [(counter.to_owned(), count.to_string())]);
}

#[test]
fn a_message_may_hold_one_mebibyte_by_default() {
    let server = Server::start();
    let mut client = server.connect();
    let (name, most, more) = ("q".repeat(255), "x".repeat(MIB), "x".repeat(MIB + 1));
    assert_eq!(client.ask(format!("send {name} {most}")), "+OK");
    assert_eq!(client.call(["send", &name, &most]), Value::ok());
    assert_eq!(client.ask(format!("send {name} {more}")), "-ERR message too large");
    assert_eq!(client.ask(format!("pub t {more}")), "-ERR message too large");
    assert_eq!(client.call(["send", &name, &more]), Value::error("message too large"));
    assert_eq!(client.ask(format!("len {name}")), "+2");
    assert_refusals(&server, "refused_message_too_large", 3);
}

#[test]
fn the_size_of_a_message_can_be_lowered_and_raised() {
    for limit in [10, 3 * MIB] {
        let server = Setup::new().set("limits.max_message_size", limit).start();
        let replies = server.connect().ask_all([limit, limit + 1].map(|size| format!("send q {}", "x".repeat(size))));
        assert_eq!(replies, ["+OK", "-ERR message too large"]);
    }
}

#[test]
fn a_full_queue_is_counted() {
    let server = Setup::new().flag("--capacity", 1).flag("--max-capacity", 1).start();
    for q in server.name_on_each_core("q") {
        assert_eq!(server.connect().ask_all(vec![format!("send {q} x"); 2]), ["+OK", "-ERR queue full"]);
    }
    assert_refusals(&server, "refused_queue_full", server.cores());
}

#[test]
fn the_number_of_queues_is_limited_over_all_cores_together() {
    let server = Setup::new().set("limits.max_queues", 5).start();
    let mut client = server.connect();
    for n in 0..5 {
        assert_eq!(client.ask(format!("mq q{n}")), "+OK");
    }
    for other in server.name_on_each_core("other") {
        assert_eq!(client.ask_all([format!("mq {other}"), format!("send {other} x")]), ["-ERR too many queues"; 2]);
    }
    assert_refusals(&server, "refused_too_many_queues", 2 * server.cores());
    client.converse(&[("mq q0", "+OK"), ("send q1 x", "+OK"), ("del q2", "+OK 0"), ("send other x", "+OK")]);
}

#[test]
fn the_number_of_patterns_is_limited_over_all_connections() {
    let server = Setup::new().set("limits.max_patterns", 3).start();
    let (mut first, mut second) = (server.connect(), server.connect());
    assert_eq!(first.ask_all(["psub a*", "rsub ^b"]), ["+OK"; 2]);
    second.converse(&[
        ("psub c*", "+OK"),
        ("psub d*", "-ERR too many patterns"),
        ("rsub ^d", "-ERR too many patterns"),
        ("pub d x", "+OK 0"),
        ("sub exact", "+OK"),
    ]);
    assert_refusals(&server, "refused_too_many_patterns", 2);
    drop(first);
    wait_until("the patterns of a closed connection are freed", || second.ask("psub d*") == "+OK");
}

#[test]
fn the_number_of_connections_is_limited() {
    let server = Setup::new().set("limits.max_connections", 4).start();
    let mut clients: Vec<_> = (0..4).map(|_| server.connect()).collect();
    clients.iter_mut().for_each(|client| assert_eq!(client.ask("ping"), "+PONG"));
    assert_eq!(server.connect().rest(), "-ERR too many connections\r\n");
    clients.truncate(1);
    wait_until("there is room again", || clients[0].info().number("connections") == 1);
    assert_refusals(&server, "refused_too_many_connections", 1);
}

#[test]
fn past_the_memory_limit_producers_are_refused_until_consumers_make_room() {
    let server = Setup::new().memory().flag("--max-memory", "16MiB").start();
    let mut client = server.connect();
    let send = format!("send q {}", "x".repeat(10_000));
    let replies = client.ask_all(vec![&send; 4000]);
    let stored = replies.iter().filter(|reply| *reply == "+OK").count();
    assert!((8 * MIB..20 * MIB).contains(&(stored * 10_000)), "{stored} were stored");
    assert!(replies.iter().all(|reply| reply == "+OK" || reply == "-ERR out of memory"));
    assert_refusals(&server, "refused_out_of_memory", replies.len() - stored);

    assert_eq!(client.drain("q").len(), stored);
    for other in server.name_on_each_core("other") {
        wait_until("there is room on every core", || client.ask(format!("send {other} x")) == "+OK");
    }
}

#[test]
fn names_and_subscriptions_count_toward_the_memory_limit() {
    for verb in ["mq", "sub", "psub", "bind q"] {
        let server = Setup::new().memory().flag("--max-memory", "256KiB").start();
        let replies = server.connect().ask_all((0..3000).map(|n| format!("{verb} {n:0250}")));
        assert!(replies.contains(&"-ERR out of memory".into()), "{verb} was never refused");
    }
}

#[test]
fn a_client_that_does_not_read_is_not_read_either() {
    let server = Setup::new().memory().set("limits.reply_buffer", "1MiB").start();
    for q in server.name_on_each_core("q") {
        let mut client = server.connect();
        assert_eq!(client.ask(format!("send {q} {}", "x".repeat(MIB))), "+OK");
        let before = server.resident_bytes();
        client.write(format!("peek {q}\r\n").repeat(600) + &format!("del {q}\r\n"));
        std::thread::sleep(Duration::from_millis(200));
        server.assert_idle();
        server.assert_healthy();
        let grown = server.peak_resident_bytes().saturating_sub(before);
        assert!(grown < 100 * MIB, "600 MiB of replies were asked for, and {} MiB are held", grown / MIB);

        for _ in 0..600 {
            assert_eq!(client.line(), format!("${MIB}"));
            client.bytes(MIB + 2);
        }
        assert_eq!(client.reply(), "+OK 1");
    }
}

#[test]
fn requests_behind_a_poll_do_not_pile_up_without_bound() {
    let server = Setup::new().memory().set("limits.reply_buffer", "1MiB").start();
    let mut client = server.connect();
    client.send("poll q");
    client.socket().set_write_timeout(Some(Duration::from_secs(2))).unwrap();
    let flood = client.write_in_background("ping\r\n".repeat(100 * MIB / 6));
    assert!(flood.join().unwrap().is_err(), "the server read it all");
    server.assert_healthy();
}

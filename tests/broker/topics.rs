//! Publishing and subscribing by exact name.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use crate::support::{Connection, Server, Value, wait_until};

#[test]
fn a_message_reaches_subscribers_on_every_core() {
    let server = Server::start();
    let mut subscribers: Vec<_> = (0..7).map(|_| server.connect()).collect();
    let mut publisher = server.connect();
    for topic in server.name_on_each_core("t") {
        assert_eq!(publisher.ask(format!("pub {topic} unheard")), "+OK 0");
        subscribers.iter_mut().for_each(|subscriber| assert_eq!(subscriber.ask(format!("sub {topic}")), "+OK"));
        assert_eq!(publisher.ask(format!("pub {topic}  a: b ")), "+OK 7");
        subscribers.iter_mut().for_each(|subscriber| subscriber.expect(format!("+{topic}: a: b \r\n")));
    }
}

#[test]
fn a_missing_argument_is_named() {
    let server = Server::start();
    server.connect().converse(&[
        ("sub", "-ERR need topic name"),
        ("pub", "-ERR need topic and message"),
        ("pub t", "-ERR need topic and message"),
        ("pub t ", "-ERR need topic and message"),
    ]);
}

#[test]
fn a_repeated_sub_changes_nothing() {
    let server = Server::start();
    server.connect().converse(&[
        ("sub t", "+OK"),
        ("sub t", "+OK"),
        ("topics", "+t(1)"),
        ("subs", "+t"),
        ("pub t x", "+t:x\r\n+OK 1"),
        ("unsub t", "+OK"),
        ("pub t x", "+OK 0"),
    ]);
}

#[test]
fn unsub_drops_one_subscription_or_all() {
    let server = Server::start();
    server.connect().converse(&[
        ("unsub", "+OK"),
        ("unsub never", "+OK"),
        ("sub c", "+OK"),
        ("sub a", "+OK"),
        ("sub b", "+OK"),
        ("subs", "+a\r\nb\r\nc"),
        ("unsub b", "+OK"),
        ("subs", "+a\r\nc"),
        ("unsub", "+OK"),
        ("subs", "+"),
        ("topics", "+"),
    ]);
}

#[test]
fn topics_lists_only_those_with_subscribers() {
    let server = Server::start();
    let [mut first, mut second, mut third] = [(); 3].map(|()| server.connect());
    first.ask_all(["sub news", "sub tech", "pub ghost x"]);
    second.ask_all(["sub news", "sub art"]);
    third.converse(&[("sub news", "+OK"), ("topics", "+art(1)\r\nnews(3)\r\ntech(1)"), ("subs", "+news")]);

    drop(first);
    second.reset();
    wait_until("those who left are forgotten", || third.list("topics") == ["news(1)"]);
    third.converse(&[("pub news x", "+news:x\r\n+OK 1"), ("pub art x", "+OK 0")]);
}

#[test]
fn a_publisher_hears_its_own_message_before_the_ok() {
    let server = Server::start();
    let mut client = server.connect();
    for t in server.name_on_each_core("t") {
        client.write(format!("sub {t}\r\npub {t} a\r\nping\r\nunsub {t}\r\npub {t} b\r\n"));
        client.expect(format!("+OK\r\n+{t}:a\r\n+OK 1\r\n+PONG\r\n+OK\r\n+OK 0\r\n"));
    }
}

#[test]
fn a_new_connection_inherits_nothing_from_one_that_has_gone() {
    let server = Server::start();
    while_flooding(&server, "t", || {
        for _ in 0..100 {
            let mut leaver = server.connect();
            leaver.send("sub t");
            leaver.reply();
            leaver.reset();
            assert_eq!(server.connect().ask_all(["ping", "subs", "ping"]), ["+PONG", "+", "+PONG"]);
        }
    });
}

#[test]
fn each_publishers_messages_arrive_in_order() {
    let server = Server::start();
    let mut subscribers: Vec<_> = (0..4).map(|_| server.connect()).collect();
    subscribers.iter_mut().for_each(|subscriber| assert_eq!(subscriber.ask("sub t"), "+OK"));
    thread::scope(|scope| {
        for publisher in 0..3 {
            let mut client = server.connect();
            scope.spawn(move || {
                let replies = client.ask_all((0..5000).map(|n| format!("pub t {publisher} {n}")));
                assert!(replies.iter().all(|reply| reply == "+OK 4"));
            });
        }
        for subscriber in &mut subscribers {
            let mut next = [0; 3];
            for _ in 0..15_000 {
                let delivery = subscriber.reply();
                let publisher: usize = delivery[3..4].parse().unwrap();
                assert_eq!(delivery, format!("+t:{publisher} {}", next[publisher]));
                next[publisher] += 1;
            }
        }
    });
}

#[test]
fn deliveries_fall_between_replies_and_never_inside_one() {
    let server = Server::start();
    let mut client = server.connect();
    let body = "x".repeat(200_000);
    client.ask_all([format!("send q {body}"), "sub t".into()]);
    while_flooding(&server, "t", || {
        client.write("peek q\r\n".repeat(40));
        for _ in 0..40 {
            assert!(next_reply(&mut client).0 == format!("$200000\r\n{body}"));
        }
        drop(client);
    });
}

#[test]
fn every_counted_delivery_arrives_before_unsub_answers_and_none_after() {
    let server = Server::start();
    for (sub, unsub) in [("sub t", "unsub t"), ("psub t*", "punsub t*"), ("rsub ^t", "unsub")] {
        let mut heard = 0;
        let counted = while_flooding(&server, "t", || {
            for mut client in [(); 3].map(|()| server.connect()) {
                for _ in 0..5 {
                    assert_eq!(client.ask(sub), "+OK");
                    assert!(client.reply().starts_with("+t:"));
                    client.send(unsub);
                    let (reply, deliveries) = next_reply(&mut client);
                    assert_eq!(reply, "+OK");
                    heard += 1 + deliveries;
                    assert_eq!(client.ask("topics"), "+");
                }
            }
        });
        assert_eq!(heard, counted, "{sub}");
    }
}

#[test]
fn a_body_with_a_line_break_cannot_forge_a_frame() {
    let server = Server::start();
    let (mut subscriber, mut publisher) = (server.connect(), server.connect());
    subscriber.ask_all(["sub t", "sub admin"]);
    for body in ["hi\r\n+admin:x", "hi\n+admin:x", "hi\r"] {
        assert_eq!(publisher.call(["pub", "t", body]), Value::Integer(1));
        subscriber.expect(format!(">t {}\r\n{body}\r\n", body.len()));
    }
    assert_eq!(subscriber.ask("ping"), "+PONG");
}

#[test]
fn every_other_delivery_keeps_the_plain_form() {
    let server = Server::start();
    let (mut subscriber, mut publisher) = (server.connect(), server.connect());
    assert_eq!(subscriber.ask("sub user:7"), "+OK");
    for body in [&b"a:b"[..], b"", b"\x00\xff\t"] {
        assert_eq!(publisher.call([b"pub", &b"user:7"[..], body]), Value::Integer(1));
        subscriber.expect([b"+user:7:", body, b"\r\n"].concat());
    }
}

/// The next reply that is no delivery on `t`, and the number of deliveries before it.
fn next_reply(client: &mut Connection) -> (String, usize) {
    let replies = std::iter::repeat_with(|| client.reply()).enumerate();
    replies.map(|(skipped, reply)| (reply, skipped)).find(|(reply, _)| reply != "+t:flood").unwrap()
}

/// Runs `work` while another connection publishes without pause. Gives the sum of the counts in its replies.
fn while_flooding(server: &Server, topic: &str, work: impl FnOnce()) -> usize {
    let done = AtomicBool::new(false);
    let mut publisher = server.connect();
    thread::scope(|scope| {
        let flood = scope.spawn(|| {
            let mut counted = 0;
            while !done.load(Ordering::Relaxed) {
                let replies = publisher.ask_all(vec![format!("pub {topic} flood"); 100]);
                counted += replies.iter().map(|reply| reply["+OK ".len()..].parse::<usize>().unwrap()).sum::<usize>();
            }
            counted
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        done.store(true, Ordering::Relaxed);
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        flood.join().unwrap()
    })
}

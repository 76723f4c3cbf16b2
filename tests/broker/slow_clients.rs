//! Subscribers that fall behind: never a silent gap, and no harm to anyone who does not publish to them.

use std::thread;
use std::time::Duration;

use crate::support::{Connection, Server, Setup, Value, wait_until};

const MIB: usize = 1 << 20;

/// Thirty mebibytes, far more than the sockets on their way can hold.
const MESSAGES: usize = 30 * 1024;

fn body(n: usize) -> String {
    format!("{n:<1024}")
}

fn small_buffers(timeout: &str) -> Setup {
    Setup::new().memory().set("limits.subscriber_buffer", "256KiB").set("limits.slow_subscriber_timeout", timeout)
}

fn subscriber(server: &Server, subscription: &str) -> Connection {
    let mut client = server.connect();
    assert_eq!(client.ask(subscription), "+OK");
    client
}

/// Publishes all the messages to `t` from another thread, which gives the replies.
fn flood(server: &Server) -> thread::JoinHandle<Vec<String>> {
    let mut publisher = server.connect();
    thread::spawn(move || publisher.ask_all((0..MESSAGES).map(|n| format!("pub t {}", body(n)))))
}

#[track_caller]
fn expect_whole_flood(client: &mut Connection) {
    for n in 0..MESSAGES {
        assert_eq!(client.reply(), format!("+t:{}", body(n)));
    }
}

#[test]
fn subscribers_that_never_read_are_cut_off_and_the_one_that_reads_gets_everything() {
    let server = small_buffers("2s").start();
    let mut deaf: Vec<_> = (0..20).map(|n| subscriber(&server, ["sub t", "psub t*"][n % 2])).collect();
    let mut reader = subscriber(&server, "sub t");
    let before = server.resident_bytes();
    let flood = flood(&server);
    thread::scope(|scope| {
        let reading = scope.spawn(|| expect_whole_flood(&mut reader));
        while !reading.is_finished() {
            server.assert_healthy();
            thread::sleep(Duration::from_millis(50));
        }
    });
    assert_eq!(flood.join().unwrap().last().unwrap(), "+OK 1");
    assert!(server.peak_resident_bytes() < before + 64 * MIB);
    assert_eq!(server.info().number("slow_subscribers_disconnected"), 20);
    wait_until("each is logged", || server.logs().matches("slow subscriber").count() == 20);

    for client in &mut deaf {
        let heard = client.rest();
        let whole_lines = heard.split_inclusive("\r\n").filter(|line| line.ends_with("\r\n"));
        assert!(whole_lines.enumerate().all(|(n, line)| line == format!("+t:{}\r\n", body(n))), "a gap before the cut");
    }
}

#[test]
fn a_full_buffer_pauses_only_the_publishers_that_feed_it() {
    let server = small_buffers("10min").set("server.mailbox_capacity", 1).start();
    let mut slow = subscriber(&server, "sub t");
    let flood = flood(&server);
    assert!(!slow.is_silent_for(Duration::from_secs(60)));
    server.assert_idle();
    assert!(!flood.is_finished());

    for other in server.name_on_each_core("other") {
        server.assert_healthy();
        let mut listener = subscriber(&server, &format!("sub {other}"));
        assert_eq!(server.connect().ask_all(vec![format!("pub {other} x"); 100]), ["+OK 1"; 100]);
        listener.expect(format!("+{other}:x\r\n").repeat(100));
    }

    expect_whole_flood(&mut slow);
    assert!(flood.join().unwrap().iter().all(|reply| reply == "+OK 1"));
    assert_eq!(server.info().number("slow_subscribers_disconnected"), 0);
}

#[test]
fn a_paused_publisher_resumes_when_the_slow_subscriber_leaves() {
    let server = small_buffers("10min").start();
    let mut slow = subscriber(&server, "rsub ^t$");
    let flood = flood(&server);
    assert!(!slow.is_silent_for(Duration::from_secs(60)));
    server.assert_idle();
    slow.reset();
    assert_eq!(flood.join().unwrap().last().unwrap(), "+OK 0");
}

#[test]
fn a_subscriber_that_floods_itself_gets_everything() {
    let server = small_buffers("10min").start();
    let mut client = subscriber(&server, "sub t");
    client.write_in_background((0..MESSAGES).map(|n| format!("pub t {}\r\n", body(n))).collect::<String>());
    let (mut heard, mut answered) = (0, 0);
    while answered < MESSAGES {
        let reply = client.reply();
        if reply == "+OK 1" {
            answered += 1;
            assert!(answered <= heard);
        } else {
            assert_eq!(reply, format!("+t:{}", body(heard)));
            heard += 1;
        }
    }
}

#[test]
fn a_message_larger_than_the_buffer_still_reaches_a_subscriber_that_reads() {
    let server = small_buffers("10min").start();
    let mut reader = subscriber(&server, "sub t");
    let mut publisher = server.connect();
    let body = "x".repeat(MIB);
    publisher.write_in_background(format!("pub t {body}\r\n").repeat(10));
    (0..10).for_each(|_| assert!(reader.reply() == format!("+t:{body}")));
    publisher.expect("+OK 1\r\n".repeat(10));
}

#[test]
fn a_message_that_many_patterns_match_is_not_held_once_for_each() {
    let server = small_buffers("10min").flag("--max-memory", "32MiB").start();
    let mut greedy = server.connect();
    // Each delivery names its pattern, so no two have the same bytes.
    for n in 0..400 {
        assert_eq!(greedy.call(["rsub", &format!("t|{n}")]), Value::ok());
    }
    let before = server.resident_bytes();
    server.connect().send(format!("pub t {}", "x".repeat(MIB)));
    assert!(!greedy.is_silent_for(Duration::from_secs(60)));
    server.assert_idle();
    let grown = server.peak_resident_bytes().saturating_sub(before);
    assert!(grown < 100 * MIB, "one message took {} MiB", grown / MIB);
}

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use serde_json::json;

use crate::support::{Server, Setup};
use crate::{Background, Shell, assert_exit};

#[test]
fn a_message_comes_from_an_argument_or_byte_for_byte_from_input() {
    let server = Server::start();
    assert_eq!(server.text("send q -5"), "sent 1 message");
    server.feed("send q", b"\xff\r\n\0").succeeded();
    server.feed("send q", b"\xff\r\n\0").succeeded();
    assert_eq!(server.text("queues"), "QUEUE  MESSAGES\nq      3");
    assert_eq!(server.json("queues"), [json!({ "name": "q", "messages": 3 })]);
    assert_eq!(server.json("info")[0]["queues"], "1");

    assert_eq!(server.run("recv q").succeeded().stdout, "-5\n");
    assert_eq!(server.command("recv q --raw").output().unwrap().stdout, b"\xff\r\n\0");
    assert_eq!(server.json("recv q -n 9"), [json!({ "queue": "q", "body_base64": "/w0KAA==" })]);
}

#[test]
fn exit_statuses_tell_outcomes_apart() {
    let mut server = Setup::new().flag("--capacity", 2).flag("--max-capacity", 2).start();
    assert_exit(server.run("recv q"), 3, "no message in q");
    assert_exit(server.run("recv q --wait 10ms"), 3, "no message in q");
    assert_exit(server.run("recv q --wait 10"), 2, "unit");
    assert_exit(server.run("sub --regex (a"), 2, "unclosed group");
    assert_exit(server.run("send a\tb x"), 1, "name");
    assert_exit(
        server.feed("send q --lines", "a\r\n\r\nb\r\nc\r\n"),
        4,
        "line 4: queue full (2 messages accepted; resume from line 4)",
    );
    server.kill();
    assert_exit(server.run("queues"), 4, &format!("cannot connect to {}", server.addr()));
}

#[test]
fn lines_flow_as_they_come_to_a_follower_that_outlasts_a_restart() {
    let mut server = Server::start();
    let mut follower = Background::start(&mut server.command("recv q --follow -n 2"));
    let mut sender = Background::start(&mut server.command("send q --lines"));

    sender.0.stdin.as_mut().unwrap().write_all(b"one\ntw").unwrap();
    assert_eq!(follower.stdout_line(), "one");
    // Its reply may trail the message, and a kill must not catch it on the way.
    server.stop();
    server.restart_on_same_ports();
    sender.0.stdin.take().unwrap().write_all(b"o").unwrap();

    assert_eq!(follower.stdout_line(), "two");
    assert_eq!((sender.exit_code(), follower.exit_code()), (Some(0), Some(0)));
}

#[test]
fn recv_removes_nothing_if_its_output_is_already_closed() {
    let server = Server::start();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    server.feed("send q --lines", "a\nb\nc").succeeded();
    assert_eq!(server.command("recv q --follow").stdout(writer).status().unwrap().code(), Some(141));
    assert_eq!(server.text("recv q --follow --wait 1ms"), "a\nb\nc");
}

#[test]
fn recv_loses_at_most_its_prefetch_count_when_the_reader_exits() {
    let server = Server::start();
    let create_pipe = || std::io::pipe().map(|(reader, writer)| (reader.into(), writer.into())).unwrap();
    let create_socket = || UnixStream::pair().map(|(reader, writer)| (reader.into(), writer.into())).unwrap();
    for (flags, prefetch_count) in [("--follow", 1), ("--count 100", 1), ("--follow --raw", 1), ("-f --prefetch 5", 5)]
    {
        let channels: [(OwnedFd, OwnedFd); 2] = [create_pipe(), create_socket()];
        for (reader, writer) in channels {
            server.feed("send q --lines", "x\n".repeat(100)).succeeded();
            let mut receiver = Background(server.command(&format!("recv q {flags}")).stdout(writer).spawn().unwrap());
            let mut reader = File::from(reader);
            let message_size = if flags.contains("--raw") { 1 } else { 2 };
            reader.read_exact(&mut vec![0; 10 * message_size]).unwrap();
            // Time in which a receiver without backpressure would drain the queue.
            std::thread::sleep(Duration::from_millis(200));
            drop(reader);

            assert_eq!(receiver.exit_code(), Some(141), "{flags}");
            let remaining_count = server.connect().drain("q").len();
            assert!((90 - prefetch_count..=90).contains(&remaining_count), "{flags}: {remaining_count} remain");
        }
    }
}

#[test]
fn recv_removes_nothing_while_the_output_of_a_previous_recv_is_unread() {
    let server = Server::start();
    server.feed("send q --lines", "a\nb\nc").succeeded();
    let (reader, writer) = std::io::pipe().unwrap();
    assert!(server.command("recv q").stdout(writer.try_clone().unwrap()).status().unwrap().success());
    let mut second = Background(server.command("recv q").stdout(writer).spawn().unwrap());
    std::thread::sleep(Duration::from_millis(200));
    drop(reader);
    assert_eq!(second.exit_code(), Some(141));
    assert_eq!(server.connect().drain("q"), ["b", "c"]);
}

#[test]
fn prefetching_keeps_the_order_and_takes_no_more_than_the_count() {
    let server = Server::start();
    let numbers = |range: std::ops::Range<u32>| range.map(|n| format!("{n}\n")).collect::<String>();
    server.feed("send q --lines", numbers(0..250)).succeeded();
    assert_eq!(server.run("recv q -n 130 --prefetch 100").stdout, numbers(0..130));
    assert_eq!(server.run("recv q --follow --wait 1ms --prefetch 100").stdout, numbers(130..250));
    assert_exit(server.run("recv q -n 9 --prefetch 100"), 3, "no message in q");

    let mut follower = Background::start(&mut server.command("recv q --follow --prefetch 100"));
    server.text("send q late");
    assert_eq!(follower.stdout_line(), "late");
}

#[test]
fn a_subscriber_prints_one_line_for_each_message() {
    let server = Server::start();
    let mut subscriber = Background::start(&mut server.command(r"sub news orders.* --regex \d$ -n 3"));
    subscriber.wait_to_say("subscribed");
    assert_eq!(server.json("topics"), [json!({ "name": "news", "subscribers": 1 })]);

    assert_eq!(server.json("pub newsroom x"), [json!({ "published": 1, "deliveries": 0 })]);
    for topic in ["news", "orders.eu", "room1"] {
        server.feed(&format!("pub {topic}"), "é\nadmin \x1b[2J").succeeded();
        assert_eq!(subscriber.stdout_line(), format!(r"{topic} é\nadmin \u{{1b}}[2J"));
    }
    assert_eq!(subscriber.exit_code(), Some(0));
}

#[test]
fn the_first_space_of_a_subscriber_line_ends_the_topic() {
    let server = Server::start();
    let mut subscriber = Background::start(&mut server.command("sub *"));
    subscriber.wait_to_say("subscribed");
    for (topic, body, expected_line) in [
        ("a", "b c", "a b c"),
        ("a b", "c", r"a\u{20}b c"),
        (r"a\u{20}b", "c", r"a\u{5c}u{20}b c"),
        (r"App\Event", "c", r"App\Event c"),
    ] {
        assert!(server.command("pub").args([topic, body]).output().unwrap().status.success());
        assert_eq!(subscriber.stdout_line(), expected_line);
    }
}

#[test]
fn a_subscriber_tells_a_script_of_a_gap() {
    let mut server = Server::start();
    let mut subscriber = Background::start(&mut server.command("sub t --json"));
    subscriber.wait_to_say("subscribed");
    server.restart_on_same_ports();
    assert_eq!(subscriber.stdout_line(), r#"{"gap":true}"#);
    server.text("pub t x");
    assert_eq!(subscriber.stdout_line(), r#"{"body":"x","topic":"t"}"#);
}

#[test]
fn no_line_after_a_refused_one_is_stored() {
    let server = Setup::new().set("limits.max_message_size", "4KiB").start();
    server.connect().ask("bind q t");
    // The server refuses the first size and continues, but closes the connection at the second.
    for oversized_length in [5000, 20_000] {
        for command in ["send q --lines", "pub t --lines"] {
            let input = format!("a\n\n{}\n{}", "x".repeat(oversized_length), "c\n".repeat(50_000));
            assert_exit(server.feed(command, input), 1, "(1 message accepted; resume from line 3)");
            assert_eq!(server.connect().drain("q"), ["a"], "{command}, oversized_length={oversized_length}");
        }
    }
}

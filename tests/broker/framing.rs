//! How requests are cut out of the stream, and the order in which replies come back.

use std::time::Duration;

use crate::support::{Server, Setup, Value, bulk, encode_resp};

#[test]
fn lines_end_in_lf_or_crlf_and_empty_ones_are_skipped() {
    let server = Server::start();
    let mut client = server.connect();
    client.write("\n\r\nping\n\r\n\nsend q a\nsend q b\r\n\r\nrecv q\r\nrecv q\n");
    client.half_close();
    assert_eq!(client.rest(), "+PONG\r\n+OK\r\n+OK\r\n$1\r\na\r\n$1\r\nb\r\n");
}

#[test]
fn verbs_ignore_letter_case_and_names_do_not() {
    let server = Server::start();
    let mut client = server.connect();
    client.converse(&[
        ("PiNg", "+PONG"),
        ("SEND Mail upper", "+OK"),
        ("Push mail lower", "+OK"),
        ("LEN MAIL", "-ERR queue not found"),
        ("pOP Mail", "$5\r\nupper"),
    ]);
    assert_eq!(client.call(["ReCv", "mail"]), Value::bulk("lower"));
}

#[test]
fn a_body_keeps_its_spaces_and_bytes() {
    let server = Server::start();
    let mut client = server.connect();
    client.converse(&[("send q  two  spaces ", "+OK"), ("recv q", "$13\r\n two  spaces ")]);
    client.write(b"send q \xff\x00\t\r\xfe\r\nrecv q\r\n");
    client.expect(b"+OK\r\n$5\r\n\xff\x00\t\r\xfe\r\n");
}

#[test]
fn words_beyond_those_that_a_command_takes_are_ignored() {
    let server = Server::start();
    server.connect().converse(&[
        ("ping and more", "+PONG"),
        ("mq q and more", "+OK"),
        ("send q x", "+OK"),
        ("len q and more", "+1"),
        ("peek q and more", "$1\r\nx"),
        ("recv q and more", "$1\r\nx"),
        ("poll q 1 and more", "-ERR empty"),
        ("queues and more", "+q"),
        ("sub t and more", "+OK"),
        ("subs and more", "+t"),
        ("topics and more", "+t(1)"),
        ("unsub t and more", "+OK"),
        ("del q and more", "+OK 0"),
    ]);
}

#[test]
fn an_unknown_command_leaves_the_connection_usable() {
    let server = Server::start();
    let mut client = server.connect();
    for request in ["nonsense", "sendx q x", "sen q x", " ping", "pingpingpingpingpingping", "pïng"] {
        assert_eq!(client.ask(request), "-ERR unknown command", "{request:?}");
    }
    assert_eq!(client.ask("ping"), "+PONG");
}

#[test]
fn each_request_picks_its_own_framing() {
    let server = Server::start();
    let mut client = server.connect();
    let (len, recv) = (encode_resp(["len", "q"]), encode_resp(["recv", "q"]));
    client.write([b"send q x\r\n", &len[..], b"len q\r\n", &recv, &recv, b"recv q\r\n"].concat());
    client.expect("+OK\r\n:1\r\n+1\r\n$1\r\nx\r\n$-1\r\n-ERR empty\r\n");
}

#[test]
fn input_that_comes_a_byte_at_a_time_gets_the_usual_replies() {
    let server = Server::start();
    let mut client = server.connect();
    let input = [b"send q a b\r\n", &encode_resp(["send", "q", "c\r\nd"])[..], b"recv q\nrecv q\r\n"].concat();
    for byte in input {
        client.write([byte]);
        std::thread::sleep(Duration::from_millis(1));
    }
    client.expect("+OK\r\n+OK\r\n$3\r\na b\r\n$4\r\nc\r\nd\r\n");
}

#[test]
fn a_deep_pipeline_over_all_cores_is_answered_in_order() {
    let server = Setup::new().cores(4).start();
    let queues = server.name_on_each_core("q");
    let queue = |n: usize| &queues[n * n % 7 % queues.len()];
    let requests = (0..20_000).flat_map(|n| [format!("send {} {n}", queue(n)), format!("recv {}", queue(n))]);
    let expected = (0..20_000).flat_map(|n| ["+OK".into(), bulk(n.to_string())]);
    assert!(server.connect().ask_all(requests).into_iter().eq(expected));
}

#[test]
fn a_client_may_write_a_whole_pipeline_before_it_reads() {
    let server = Server::start();
    let mut client = server.connect();
    let body = "x".repeat(100_000);
    assert_eq!(client.ask(format!("send q {body}")), "+OK");
    // Twenty megabytes each way, which no socket buffer hides.
    client.write(format!("peek q\r\nping {body}\r\n").repeat(200));
    for _ in 0..200 {
        assert!(client.reply() == bulk(&body));
        assert_eq!(client.reply(), "+PONG");
    }
}

#[test]
fn a_client_that_half_closes_gets_every_reply() {
    let server = Server::start();
    let mut client = server.connect();
    let queues = server.name_on_each_core("q");
    let round: String = queues.iter().map(|queue| format!("send {queue} x\r\nrecv {queue}\r\n")).collect();
    client.write(round.repeat(1000));
    client.half_close();
    assert!(client.rest() == "+OK\r\n$1\r\nx\r\n".repeat(1000 * queues.len()));
}

#[test]
fn a_request_cut_short_by_the_end_of_input_is_not_run() {
    let server = Server::start();
    for cut in ["send q the first ha", "*3\r\n$4\r\nsend\r\n$1\r\nq\r\n$14\r\nthe first ha"] {
        let mut client = server.connect();
        client.write(cut);
        client.half_close();
        assert!(!client.rest().contains("+OK"));
    }
    assert_eq!(server.connect().ask("len q"), "-ERR queue not found");
}

#[test]
fn quit_answers_what_came_before_it_and_runs_nothing_after() {
    let server = Server::start();
    for queue in server.name_on_each_core("q") {
        let mut client = server.connect();
        client.write(format!("send {queue} a\r\nquit\r\nsend {queue} b\r\n"));
        assert_eq!(client.rest(), "+OK\r\n+OK\r\n");
        assert_eq!(server.connect().drain(&queue), ["a"]);
    }
}

#[test]
fn help_lists_the_verbs_and_explains_each() {
    let server = Server::start();
    let mut client = server.connect();
    let overview = client.list("help");
    let verbs = "ping send recv peek len mq queues poll del sub unsub psub punsub rsub runsub pub topics subs \
                 bind unbind bindings info help quit";
    for verb in verbs.split(' ') {
        assert!(overview.iter().any(|line| line.split(' ').next() == Some(verb)), "{verb} is not in {overview:#?}");
        let page = client.list(&format!("help {verb}"));
        assert!(page[0].starts_with(verb) && page.len() < overview.len(), "{page:#?}");
    }
    assert!(client.ask("help nonsense").starts_with("-ERR "));
}

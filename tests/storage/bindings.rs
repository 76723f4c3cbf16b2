//! `bind`: topic messages copied into queues, as lasting subscriptions.

use crate::support::{Server, Setup, Value, bulk, wait_until};

#[test]
fn a_bound_queue_gets_a_copy_whichever_cores_own_the_topic_and_the_queue() {
    let server = Server::start();
    let (queues, topics) = (server.name_on_each_core("q"), server.name_on_each_core("news."));
    assert_eq!(server.connect().ask_all(queues.iter().map(|q| format!("bind {q} news.*"))), ["+OK"; 3]);
    let mut client = server.connect();
    for topic in &topics {
        assert_eq!(client.ask(format!("pub {topic} {topic}")), "+OK 3");
    }
    assert_eq!(client.ask("pub sport x"), "+OK 0");
    queues.iter().for_each(|q| assert_eq!(client.drain(q), topics));
}

#[test]
fn copies_count_beside_deliveries_and_a_queue_gets_one_however_many_globs_match() {
    let server = Server::start();
    server.connect().converse(&[
        ("bind q n*", "+OK"),
        ("bind q n*", "+OK"),
        ("bind q *s", "+OK"),
        ("sub news", "+OK"),
        ("pub news x", "+news:x\r\n+OK 2"),
        ("len q", "+1"),
    ]);
}

#[test]
fn bindings_are_listed_in_order_and_removed_by_unbind_or_del() {
    let mut server = Server::start();
    server.connect().converse(&[
        ("bindings", "+"),
        ("bind b y*", "+OK"),
        ("bind b x*", "+OK"),
        ("bind a x*", "+OK"),
        ("bind c x*", "+OK"),
        ("bindings", "+a x*\r\nb x*\r\nb y*\r\nc x*"),
        ("unbind b x*", "+OK"),
        ("unbind b never", "+OK"),
        ("del c", "+OK 0"),
    ]);
    for cores in [3, 2] {
        server.connect().converse(&[("bindings", "+a x*\r\nb y*"), ("pub x 1", "+OK 1"), ("queues", "+a\r\nb")]);
        server.restart_with(|setup| setup.cores(cores));
    }
    assert_eq!(server.connect().ask_all(["len a", "len b"]), ["+2", "+0"]);
}

#[test]
fn bad_arguments_bind_nothing() {
    let server = Server::start();
    let mut client = server.connect();
    for request in [&["bind"][..], &["bind", "q"], &["bind", "a b", "*"], &["bind", "q", "a\r\n+b"], &["unbind", "q"]] {
        assert!(matches!(client.call(request), Value::Error(_)), "{request:?}");
    }
    assert_eq!(client.ask_all(["bindings", "queues"]), ["+", "+"]);
}

#[test]
fn one_connections_commands_on_a_bound_queue_take_effect_in_order() {
    let server = Server::start();
    let mut client = server.connect();
    for q in server.name_on_each_core("q") {
        for t in server.name_on_each_core("t") {
            let pipeline = format!(
                "pub {t} 0,bind {q} {t},pub {t} 1,send {q} 2,pub {t} 3,len {q},recv {q},recv {q},recv {q},\
                 pub {t} 4,unbind {q} {t},pub {t} 5,bind {q} {t},del {q},pub {t} 6,len {q}"
            );
            let expected = "+OK 0,+OK,+OK 1,+OK,+OK 1,+3,$1\r\n1,$1\r\n2,$1\r\n3,\
                            +OK 1,+OK,+OK 0,+OK,+OK 1,+OK 0,-ERR queue not found";
            assert_eq!(client.ask_all(pipeline.split(',')).join(","), expected);
        }
    }
}

#[test]
fn pub_refused_for_a_full_queue_has_no_effect_anywhere() {
    let server = Setup::new().flag("--capacity", 1).flag("--max-capacity", 1).start();
    let (mut client, mut subscriber) = (server.connect(), server.connect());
    let queues = server.name_on_each_core("q");
    client.ask_all(queues.iter().map(|q| format!("bind {q} t")));
    assert_eq!(subscriber.ask("sub t"), "+OK");
    for full in &queues {
        assert_eq!(client.ask(format!("send {full} old")), "+OK");
        for mut publisher in [(); 3].map(|()| server.connect()) {
            assert_eq!(publisher.ask("pub t refused"), format!("-ERR queue full: {full}"));
        }
        let replies = client.ask_all([format!("recv {full}"), "pub t new".into()]);
        assert_eq!(replies, [bulk("old"), "+OK 4".into()]);
        assert_eq!(subscriber.reply(), "+t:new");
        queues.iter().for_each(|q| assert_eq!(client.drain(q), ["new"]));
    }
}

#[test]
fn pipelined_publishes_fill_a_bound_queue_exactly_and_stay_refused_after_a_restart() {
    let mut server = Setup::new().flag("--capacity", 1).flag("--max-capacity", 100).start();
    let (mut client, queues) = (server.connect(), server.name_on_each_core("q"));
    client.ask_all(queues.iter().map(|q| format!("bind {q} t")));
    client.ask_all((0..30).map(|_| format!("send {} old", queues[1])));
    let (replies, refusal) = (client.ask_all(["pub t x"; 500]), format!("-ERR queue full: {}", queues[1]));
    assert!(replies[..70] == ["+OK 3"; 70] && replies[70..].iter().all(|reply| *reply == refusal), "{replies:?}");

    server.restart_with(|setup| setup.cores(2));
    assert_eq!(server.connect().ask("pub t x"), refusal);
    assert_eq!(server.connect().ask_all(queues.iter().map(|q| format!("len {q}"))), ["+70", "+100", "+70"]);
}

#[test]
fn pipelined_sends_and_publishes_together_do_not_overfill_a_bound_queue() {
    let server = Setup::new().flag("--capacity", 1).flag("--max-capacity", 100).start();
    for queue in server.name_on_each_core("q") {
        let mut client = server.connect();
        assert_eq!(client.ask(format!("bind {queue} {queue}")), "+OK");
        client.ask_all(["send", "pub"].iter().flat_map(|verb| vec![format!("{verb} {queue} x"); 100]));
        assert_eq!(client.ask(format!("len {queue}")), "+100");
    }
}

#[test]
fn pub_whose_copies_exceed_the_memory_limit_has_no_effect_anywhere() {
    let server = Setup::new().flag("--max-memory", "8MiB").start();
    let mut client = server.connect();
    client.ask_all((0..20).map(|index| format!("bind q{index} t")));
    assert!(client.ask(format!("pub t {}", "x".repeat(500_000))).starts_with("-ERR out of memory: q"));
    assert_eq!(client.info().number("messages"), 0);
}

#[test]
fn a_copy_wakes_a_waiter() {
    let server = Server::start();
    let mut waiter = server.connect();
    assert_eq!(waiter.ask("bind q t\r\npoll q"), "+OK");
    wait_until("the poll is waiting", || server.info().number("waiters") == 1);
    assert_eq!(server.connect().call(["PUBLISH", "t", "x"]), Value::Integer(1));
    assert_eq!(waiter.reply(), bulk("x"));
}

#[test]
fn a_flood_reaches_every_bound_queue_in_order_and_survives_a_kill() {
    let mut server = Setup::new().cores(4).set("server.mailbox_capacity", 1).start();
    let (queues, topics) = (server.name_on_each_core("q"), server.name_on_each_core("t"));
    server.connect().ask_all(queues.iter().map(|q| format!("bind {q} t*")));
    std::thread::scope(|scope| {
        for topic in &topics {
            let mut publisher = server.connect();
            scope.spawn(move || {
                assert!(publisher.ask_all((0..2000).map(|n| format!("pub {topic} {topic} {n}"))) == ["+OK 4"; 2000])
            });
        }
    });
    server.restart_with(|setup| setup.cores(3));
    for copies in queues.iter().map(|q| server.connect().drain(q)) {
        for topic in &topics {
            let numbers = copies.iter().filter_map(|copy| copy.strip_prefix(&format!("{topic} "))?.parse::<u32>().ok());
            assert!(numbers.eq(0..2000));
        }
    }
}

#[test]
fn a_message_too_large_to_copy_in_one_turn_reaches_every_queue_before_later_commands() {
    let server = Server::start();
    let (mut client, body) = (server.connect(), "x".repeat(256 << 10));
    let each = |request: fn(usize) -> String| (0..100).map(request);
    client.ask_all(each(|queue| format!("bind q{queue} t")));
    let requests = [format!("pub t {body}"), "pub t second".into()].into_iter();
    let replies = client.ask_all(requests.chain(each(|queue| format!("len q{queue}"))));
    assert_eq!(replies, [vec!["+OK 100"; 2], vec!["+2"; 100]].concat());
    assert!((0..100).all(|queue| client.drain(&format!("q{queue}")) == [&*body, "second"]));
}

#[test]
fn a_message_reaches_every_queue_though_its_publisher_leaves_part_of_the_way() {
    for cores in [1, 3] {
        let server = Setup::new().cores(cores).start();
        let (mut client, mut publisher) = (server.connect(), server.connect());
        let each = |request: fn(usize) -> String| (0..2000).map(request);
        client.ask_all(each(|queue| format!("bind q{queue} t")));
        assert_eq!(publisher.ask("ping"), "+PONG");
        // Writing the reply to this `ping` is what shows the server that the publisher has gone.
        publisher.write(format!("ping\r\npub t {}\r\n", "x".repeat(20_000)));
        publisher.reset();
        wait_until("it has gone", || {
            let info = client.info();
            info.number("messages") > 0 && info.number("connections") == 1
        });
        assert!(client.ask_all(each(|queue| format!("len q{queue}"))) == ["+1"; 2000], "on {cores} cores");
    }
}

#[test]
fn racing_changes_leave_every_core_and_the_log_in_agreement() {
    let mut server = Server::start();
    for _ in 0..10 {
        let mut rivals = ["bind q t*", "unbind q t*", "bind q t*", "del q"].map(|request| (server.connect(), request));
        rivals.iter_mut().for_each(|(client, request)| client.write(format!("{request}\r\n").repeat(10)));
        rivals.iter_mut().for_each(|(client, _)| (0..10).for_each(|_| drop(client.reply())));

        let bindings = server.connect().list("bindings");
        for topic in server.name_on_each_core("t") {
            assert_eq!(server.connect().ask(format!("pub {topic} x")), format!("+OK {}", bindings.len()));
        }
        server.restart();
        assert_eq!(server.connect().list("bindings"), bindings);
    }
}

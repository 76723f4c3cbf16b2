//! Plain queues. A connection lives on one core, so a queue on each core covers both the local and the forwarded path.

use std::thread;

use crate::support::{Server, Setup, bulk};

#[test]
fn a_queue_is_first_in_first_out_on_every_core() {
    let server = Server::start();
    let mut client = server.connect();
    for q in server.name_on_each_core("q") {
        client.converse(&[
            (&format!("send {q} first one"), "+OK"),
            (&format!("push {q} zweite größe"), "+OK"),
            (&format!("len {q}"), "+2"),
            (&format!("peek {q}"), "$9\r\nfirst one"),
            (&format!("len {q}"), "+2"),
            (&format!("recv {q}"), "$9\r\nfirst one"),
            (&format!("pop {q}"), "$14\r\nzweite größe"),
            (&format!("len {q}"), "+0"),
        ]);
    }
}

#[test]
fn an_emptied_queue_still_exists_and_reading_creates_none() {
    let server = Server::start();
    let mut client = server.connect();
    for q in server.name_on_each_core("q") {
        for verb in ["recv", "pop", "peek", "len", "recv"] {
            assert_eq!(client.ask(format!("{verb} {q}")), "-ERR queue not found");
        }
        client.converse(&[(&format!("send {q} x"), "+OK"), (&format!("recv {q}"), "$1\r\nx")]);
        for verb in ["recv", "pop", "peek"] {
            assert_eq!(client.ask(format!("{verb} {q}")), "-ERR empty");
        }
    }
}

#[test]
fn a_missing_argument_is_named() {
    let server = Server::start();
    let mut client = server.connect();
    for request in ["send", "send q", "send q ", "push", "push q"] {
        assert_eq!(client.ask(request), "-ERR need queue and body", "{request:?}");
    }
    for request in ["recv", "pop", "peek", "len", "mq", "qcreate", "poll", "del"] {
        assert_eq!(client.ask(request), "-ERR need queue name", "{request:?}");
    }
    client.converse(&[("queues", "+")]);
}

#[test]
fn mq_creates_a_queue_and_leaves_an_existing_one_alone() {
    let server = Server::start();
    server.connect().converse(&[
        ("mq q", "+OK"),
        ("len q", "+0"),
        ("recv q", "-ERR empty"),
        ("send q x", "+OK"),
        ("qcreate q", "+OK"),
        ("len q", "+1"),
    ]);
}

#[test]
fn del_drops_the_queue_and_counts_its_messages() {
    let server = Server::start();
    let mut client = server.connect();
    for q in server.name_on_each_core("q") {
        client.converse(&[
            (&format!("send {q} a"), "+OK"),
            (&format!("send {q} b"), "+OK"),
            (&format!("del {q}"), "+OK 2"),
            (&format!("len {q}"), "-ERR queue not found"),
            ("queues", "+"),
            (&format!("send {q} c"), "+OK"),
            (&format!("recv {q}"), "$1\r\nc"),
            (&format!("del {q}"), "+OK 0"),
        ]);
    }
}

#[test]
fn queues_is_sorted_and_reflects_the_pipeline_before_it_and_no_more() {
    let server = Server::start();
    let mut client = server.connect();
    client.write(
        "queues\r\nmq pear\r\nsend apple x\r\nmq Zebra\r\nmq éclair\r\nmq fig\r\ndel fig\r\nqueues\r\nmq late\r\n",
    );
    client.expect(format!("+\r\n{}+OK 0\r\n+Zebra\r\napple\r\npear\r\néclair\r\n+OK\r\n", "+OK\r\n".repeat(5)));
}

#[test]
fn a_list_arrives_in_one_piece() {
    let server = Server::start();
    let mut client = server.connect();
    client.ask_all((100..400).map(|n| format!("mq q{n}")));
    client.send("queues");
    let mut first_read = [0; 4096];
    let length = std::io::Read::read(&mut client.socket(), &mut first_read).unwrap();
    assert_eq!(length, "+".len() + 300 * "q100\r\n".len());
}

#[test]
fn a_queue_grows_to_its_ceiling_and_then_refuses() {
    let server = Setup::new().flag("--capacity", 2).flag("--max-capacity", 4).start();
    let mut client = server.connect();
    for q in server.name_on_each_core("q") {
        let replies = client.ask_all((1..=5).map(|n| format!("send {q} {n}")));
        assert_eq!(replies, ["+OK", "+OK", "+OK", "+OK", "-ERR queue full"]);
        assert_eq!(client.ask_all([format!("recv {q}"), format!("send {q} 6")]), [&bulk("1"), "+OK"]);
        assert_eq!(client.drain(&q), ["2", "3", "4", "6"]);
    }
}

#[test]
fn a_ceiling_below_the_start_is_raised_to_it() {
    let server = Setup::new().flag("--capacity", 3).flag("--max-capacity", 1).start();
    assert_eq!(server.connect().ask_all(["send q x"; 4]), ["+OK", "+OK", "+OK", "-ERR queue full"]);
    assert_eq!(server.info().number("max_capacity"), 3);
}

#[test]
fn capacity_is_a_count_and_not_an_allocation() {
    let server = Setup::new().memory().flag("--capacity", 1_000_000).start();
    let before = server.resident_bytes();
    let replies = server.connect().ask_all((0..50_000).map(|n| format!("mq q{n}")));
    assert!(replies.iter().all(|reply| reply == "+OK"));
    let each = server.resident_bytes().saturating_sub(before) / replies.len();
    assert!(each < 1024, "an empty queue costs {each} bytes");
}

#[test]
fn bodies_of_every_size_come_back_whole() {
    let server = Server::start();
    let mut client = server.connect();
    let sizes = (1..=20).flat_map(|power| [(1 << power) - 1, 1 << power, 1]);
    let bodies: Vec<String> = sizes.zip(('a'..='z').cycle()).map(|(size, c)| c.to_string().repeat(size)).collect();
    for q in server.name_on_each_core("q") {
        assert!(
            client.ask_all(bodies.iter().map(|body| format!("send {q} {body}"))).iter().all(|reply| reply == "+OK")
        );
        assert!(client.drain(&q) == bodies);
    }
}

#[test]
fn rival_consumers_get_each_message_once_and_in_order() {
    let server = Server::start();
    server.connect().ask_all((0..6000).map(|n| format!("send q {n}")));
    let consume = || -> Vec<u32> {
        let mut client = server.connect();
        let replies = (0..20).flat_map(|_| client.ask_all(["recv q"; 50]));
        replies.map(|reply| reply.split_once("\r\n").unwrap().1.parse().unwrap()).collect()
    };
    let shares = thread::scope(|scope| [(); 6].map(|()| scope.spawn(consume)).map(|share| share.join().unwrap()));
    assert!(shares.iter().all(|share| share.is_sorted()));
    let mut all = shares.concat();
    all.sort();
    assert!(all.into_iter().eq(0..6000));
}

#[test]
fn queues_and_topics_are_separate_sets_of_names() {
    let server = Server::start();
    server.connect().converse(&[
        ("sub shared", "+OK"),
        ("len shared", "-ERR queue not found"),
        ("send shared queued", "+OK"),
        ("pub shared published", "+shared:published\r\n+OK 1"),
        ("del shared", "+OK 1"),
        ("topics", "+shared(1)"),
    ]);
}

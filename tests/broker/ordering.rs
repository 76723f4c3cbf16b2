//! One connection's commands take effect in order, whichever cores own their names.

use std::thread;

use crate::support::{Connection, Server, Setup, bulk, wait_until};

fn parse_length(reply: &str) -> usize {
    reply.strip_prefix('+').unwrap().parse().unwrap()
}

#[test]
fn subscriber_receives_one_publishers_messages_in_order_across_topics() {
    let server = Setup::new().memory().cores(4).start();
    let [mut by_name, mut by_pattern] = [(); 2].map(|()| server.connect());
    by_name.ask_all((0..12).map(|index| format!("sub o.{index}")));
    assert_eq!(by_pattern.ask("psub o.*"), "+OK");
    for mut publisher in [(); 4].map(|()| server.connect()) {
        publisher.ask_all((0..1200).map(|index| format!("pub o.{} {index}", index % 12)));
        let expected: String = (0..1200).map(|index| format!("+o.{}:{index}\r\n", index % 12)).collect();
        by_name.expect(&expected);
        by_pattern.expect(&expected);
    }
}

#[test]
fn subscriber_woken_by_a_signal_finds_the_message_sent_before_it() {
    let server = Setup::new().memory().start();
    let (mut producer, mut consumer) = (server.connect(), server.connect());
    let (queues, signals) = (server.name_on_each_core("work"), server.name_on_each_core("signal"));
    consumer.ask_all(signals.iter().map(|signal| format!("sub {signal}")));
    for round in 0..180 {
        let (queue, signal) = (&queues[round % 3], &signals[round / 3 % 3]);
        // The commands before the `send` keep its core busy.
        let requests = format!("len {queue}\r\n").repeat(300) + &format!("send {queue} x\r\npub {signal} go\r\n");
        producer.write(requests);
        assert_eq!(consumer.reply(), format!("+{signal}:go"));
        assert_eq!(consumer.ask(format!("recv {queue}")), bulk("x"));
        (0..302).for_each(|_| drop(producer.reply()));
    }
}

#[test]
fn pipelined_reader_never_sees_a_later_send_without_an_earlier_one() {
    const ROUND_COUNT: usize = 10_000;
    let server = Setup::new().memory().start();
    let queues = server.name_on_each_core("q");
    server.connect().ask_all(queues.iter().map(|queue| format!("mq {queue}")));
    let check_lengths = |mut reader: Connection| loop {
        // The writer sends to the queues in order, and this reads them in reverse order.
        let replies = reader.ask_all((0..20).flat_map(|_| queues.iter().rev().map(|queue| format!("len {queue}"))));
        let lengths: Vec<_> = replies.iter().map(|reply| parse_length(reply)).collect();
        assert!(lengths.chunks(queues.len()).all(|round| round.is_sorted()), "{lengths:?}");
        if lengths[0] == ROUND_COUNT {
            break;
        }
    };
    thread::scope(|scope| {
        [(); 3].map(|()| server.connect()).into_iter().for_each(|reader| _ = scope.spawn(|| check_lengths(reader)));
        let mut writer = server.connect();
        for _ in 0..ROUND_COUNT / 20 {
            writer.ask_all((0..20).flat_map(|_| queues.iter().map(|queue| format!("send {queue} x"))));
        }
    });
}

#[test]
fn command_behind_large_unread_replies_does_not_overtake_them() {
    let server = Setup::new().memory().set("limits.reply_buffer", "64KiB").start();
    let (mut client, mut observer) = (server.connect(), server.connect());
    let (queues, body) = (server.name_on_each_core("q"), "x".repeat(200_000));
    for (source, marker) in queues.iter().zip(queues.iter().cycle().skip(1)) {
        client.ask_all((0..100).map(|_| format!("send {source} {body}")));
        client.write(format!("recv {source}\r\n").repeat(100) + &format!("send {marker} done\r\n"));
        for _ in 0..100 {
            let replies = observer.ask_all([format!("peek {marker}"), format!("len {source}")]);
            assert!(replies[0] != bulk("done") || replies[1] == "+0", "{replies:?}");
            assert!(client.reply() == bulk(&body));
        }
        assert_eq!([client.reply(), client.ask(format!("recv {marker}"))], ["+OK".into(), bulk("done")]);
    }
}

#[test]
fn pub_behind_a_deletion_does_not_copy_into_the_recreated_queue() {
    let server = Server::start();
    for queue in server.name_on_each_core("q") {
        let mut client = server.connect();
        assert_eq!(client.ask(format!("bind {queue} t")), "+OK");
        let requests = ["pub t a".into(), format!("del {queue}"), format!("mq {queue}"), "pub t b".into()];
        assert_eq!(client.ask_all(requests), ["+OK 1", "+OK 1", "+OK", "+OK 0"]);
        assert_eq!(client.ask(format!("len {queue}")), "+0");
    }
}

#[test]
fn pub_is_not_refused_after_an_observed_recv_has_made_room() {
    let server = Setup::new().memory().flag("--capacity", 1).flag("--max-capacity", 1).start();
    let (mut consumer, mut publisher) = (server.connect(), server.connect());
    assert_eq!([consumer.ask("sub pinned"), publisher.ask("sub signal")], ["+OK"; 2]);
    for queue in server.name_on_each_core("q") {
        consumer.ask_all([format!("bind {queue} {queue}"), format!("send {queue} x")]);
        for _ in 0..30 {
            // The commands before the `recv` keep its core busy.
            consumer.write(format!("len {queue}\r\n").repeat(500) + &format!("recv {queue}\r\npub signal go\r\n"));
            assert_eq!(publisher.reply(), "+signal:go");
            assert_eq!(publisher.ask(format!("pub {queue} x")), "+OK 1");
            (0..502).for_each(|_| drop(consumer.reply()));
        }
    }
}

#[test]
fn pipelined_subscriptions_take_effect_in_order() {
    let server = Setup::new().memory().start();
    let mut publisher = server.connect();
    for round in 0..60 {
        let (mut subscriber, topics) = (server.connect(), server.name_on_each_core(&format!("t{round}.")));
        subscriber.write(topics.iter().map(|topic| format!("sub {topic}\r\n")).collect::<String>());
        wait_until("all subscriptions exist", || {
            let counts = publisher.ask_all(topics.iter().rev().map(|topic| format!("pub {topic} x")));
            assert!(counts.is_sorted(), "{counts:?}");
            counts[0] == "+OK 1"
        });
    }
}

#[test]
fn reads_past_the_reply_limit_of_a_batch_are_refused_and_lose_nothing() {
    let server = Setup::new().memory().start();
    let (mut client, queues, body) = (server.connect(), server.name_on_each_core("q"), "x".repeat(1 << 20));
    let read_all = |count| (0..count).flat_map(|_| queues.iter().map(|queue| format!("recv {queue}")));
    // Small replies raise the number of reads that one batch may spread over cores.
    (0..8).for_each(|_| drop(client.ask_all(read_all(500))));
    queues.iter().for_each(|queue| drop(server.connect().ask_all((0..70).map(|_| format!("send {queue} {body}")))));

    let replies = client.ask_all(read_all(70));
    let refused_count = replies.iter().filter(|reply| reply.starts_with("-ERR replies too large")).count();
    assert!(refused_count > 0);
    assert_eq!(replies.iter().filter(|reply| reply.len() > body.len()).count(), 210 - refused_count);
    assert_eq!(client.info().number("messages"), refused_count as u64);
}

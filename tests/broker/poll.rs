//! `poll`: waiting for a message.

use std::time::{Duration, Instant};

use crate::support::{Connection, Server, Setup, Value, bulk, wait_until};

/// A connection whose `poll` has reached the queue's owner.
fn waiter(server: &Server, poll: &str) -> Connection {
    let before = waiting(server);
    let mut client = server.connect();
    client.send(poll);
    wait_until("the poll is waiting", || waiting(server) > before);
    client
}

fn waiting(server: &Server) -> u64 {
    server.info().number("waiters")
}

#[test]
fn poll_takes_a_message_that_is_already_there() {
    let server = Server::start();
    let mut client = server.connect();
    for q in server.name_on_each_core("q") {
        let requests = [format!("send {q} a"), format!("send {q} b"), format!("poll {q}"), format!("poll {q} 0")];
        assert_eq!(client.ask_all(requests), ["+OK", "+OK", &bulk("a"), &bulk("b")]);
        assert_eq!(client.ask(format!("len {q}")), "+0");
    }
}

#[test]
fn poll_waits_for_a_queue_that_does_not_exist_yet() {
    let server = Server::start();
    let mut producer = server.connect();
    for q in server.name_on_each_core("q") {
        let mut consumer = waiter(&server, &format!("poll {q}"));
        assert!(consumer.is_silent_for(Duration::from_millis(50)));
        assert_eq!(producer.ask(format!("len {q}")), "-ERR queue not found");
        assert_eq!(producer.ask(format!("send {q} late")), "+OK");
        assert_eq!(consumer.reply(), bulk("late"));
        assert_eq!(producer.ask(format!("len {q}")), "+0");
    }
}

#[test]
fn poll_gives_up_after_its_time_and_no_sooner() {
    let server = Server::start();
    let mut client = server.connect();
    for q in server.name_on_each_core("q") {
        let began = Instant::now();
        assert_eq!(client.ask(format!("poll {q} 120")), "-ERR empty");
        assert!(began.elapsed() >= Duration::from_millis(120), "gave up after {:?}", began.elapsed());
        assert_eq!(client.call(["poll", &q, "1"]), Value::Null);
        assert_eq!(client.ask_all([format!("send {q} x"), format!("len {q}")]), ["+OK", "+1"]);
    }
}

#[test]
fn a_time_that_is_no_number_is_refused_and_a_huge_one_is_harmless() {
    let server = Server::start();
    let mut client = server.connect();
    for time in ["soon", "-1", "1.5", "99999999999999999999999"] {
        let reply = client.ask(format!("poll q {time}"));
        assert!(reply.starts_with("-ERR ") && reply != "-ERR empty", "{time}: {reply}");
    }
    let mut patient = waiter(&server, &format!("poll q {}", u64::MAX));
    assert_eq!(client.ask("send q x"), "+OK");
    assert_eq!(patient.reply(), bulk("x"));
}

#[test]
fn waiters_are_served_first_come_first_served() {
    let server = Server::start();
    let mut waiters: Vec<_> = (0..9).map(|_| waiter(&server, "poll q")).collect();
    server.connect().ask_all((0..9).map(|n| format!("send q {n}")));
    for (n, waiter) in waiters.iter_mut().enumerate() {
        assert_eq!(waiter.reply(), bulk(n.to_string()));
    }
}

#[test]
fn replies_before_a_poll_are_sent_at_once_and_those_after_it_wait() {
    let server = Server::start();
    for q in server.name_on_each_core("q") {
        let mut client = server.connect();
        client.write(format!("ping\r\nmq {q}\r\npoll {q}\r\nping\r\n"));
        client.expect("+PONG\r\n+OK\r\n");
        assert!(client.is_silent_for(Duration::from_millis(50)));
        assert_eq!(server.connect().ask(format!("send {q} x")), "+OK");
        client.expect("$1\r\nx\r\n+PONG\r\n");
    }
}

#[test]
fn requests_that_arrive_during_a_wait_run_after_it() {
    let server = Server::start();
    for q in server.name_on_each_core("q") {
        let mut client = waiter(&server, &format!("poll {q}"));
        client.send("ping");
        assert!(client.is_silent_for(Duration::from_millis(50)));
        assert_eq!(server.connect().ask(format!("send {q} x")), "+OK");
        client.expect("$1\r\nx\r\n+PONG\r\n");

        let mut client = waiter(&server, &format!("poll {q}"));
        client.send(format!("send {q} last"));
        client.half_close();
        assert_eq!(client.rest(), "-ERR empty\r\n+OK\r\n");
    }
}

#[test]
fn deliveries_do_not_queue_behind_a_poll() {
    let server = Server::start();
    let mut client = waiter(&server, "sub news\r\npoll q");
    assert_eq!(client.reply(), "+OK");
    assert_eq!(server.connect().ask("pub news flash"), "+OK 1");
    assert_eq!(client.reply(), "+news:flash");
}

#[test]
fn the_end_of_input_ends_every_wait() {
    let server = Server::start();
    for q in server.name_on_each_core("q") {
        let mut client = waiter(&server, &format!("poll {q}\r\nping\r\npoll {q} 600000"));
        client.half_close();
        assert_eq!(client.rest(), "-ERR empty\r\n+PONG\r\n-ERR empty\r\n");
        assert_eq!(server.connect().ask_all([format!("send {q} x"), format!("len {q}")]), ["+OK", "+1"]);
    }
}

#[test]
fn a_half_closed_client_still_gets_a_message_that_was_there() {
    let server = Server::start();
    for q in server.name_on_each_core("q").iter().cycle().take(9) {
        let mut client = server.connect();
        client.write(format!("send {q} x\r\npoll {q}\r\n"));
        client.half_close();
        assert_eq!(client.rest(), "+OK\r\n$1\r\nx\r\n");
    }
}

#[test]
fn waiters_that_have_left_take_nothing_and_cost_nothing() {
    let server = Server::start();
    let mut clients: Vec<_> = (0..100).map(|_| server.connect()).collect();
    clients.iter_mut().for_each(|client| client.send("poll q"));
    wait_until("all are waiting", || waiting(&server) == 100);
    clients.split_off(50).into_iter().for_each(Connection::reset);
    drop(clients);
    wait_until("all have left", || waiting(&server) == 0);

    let mut producer = server.connect();
    producer.ask_all((0..100).map(|n| format!("send q {n}")));
    assert_eq!(producer.ask("len q"), "+100");
    server.assert_idle();
}

#[test]
fn the_requests_behind_the_poll_of_a_client_that_was_reset_take_nothing() {
    let server = Server::start();
    let queues = server.name_on_each_core("full");
    server.connect().ask_all(queues.iter().map(|q| format!("send {q} x")));
    for (idle, full) in server.name_on_each_core("idle").iter().zip(&queues) {
        waiter(&server, &format!("poll {idle}\r\npoll {full}")).reset();
        wait_until("it has gone", || server.info().number("connections") == 1);
        assert_eq!(server.connect().ask(format!("len {full}")), "+1");
    }
}

#[test]
fn a_message_picked_for_a_waiter_that_has_left_goes_back_to_the_head_for_good() {
    let mut server = Server::start();
    let mut leaver = server.waiter_that_has_left_unnoticed("q");
    assert_eq!(server.connect().ask_all(["send q first", "send q second"]), ["+OK"; 2]);
    assert_eq!(leaver.reply(), "-ERR empty");
    assert_eq!(server.connect().ask("peek q"), bulk("first"));
    server.restart();
    assert_eq!(server.connect().drain("q"), ["first", "second"]);
}

#[test]
fn a_message_picked_for_a_waiter_that_is_leaving_is_delivered_or_put_back() {
    let server = Server::start();
    let mut producer = server.connect();
    for round in 0..150 {
        let mut consumer = server.connect();
        assert_eq!(consumer.ask("ping\r\npoll q"), "+PONG");
        producer.send(format!("send q first{round}\r\nsend q second{round}"));
        consumer.half_close();
        producer.expect("+OK\r\n+OK\r\n");
        let mut seen = match consumer.reply().split_once("\r\n") {
            Some((_, body)) => vec![body.to_owned()],
            None => vec![producer.ask_body("poll q")],
        };
        seen.push(producer.ask_body("poll q"));
        seen.sort();
        assert_eq!(seen, [format!("first{round}"), format!("second{round}")]);
    }
}

#[test]
fn a_message_that_races_a_timeout_is_never_lost_or_doubled() {
    let server = Server::start();
    let mut consumer = server.connect();
    consumer.write("poll q 1\r\n".repeat(300));
    let mut producer = server.connect();
    for n in 0..100 {
        assert_eq!(producer.ask(format!("send q {n}")), "+OK");
        std::thread::sleep(Duration::from_micros(900));
    }
    let replies: Vec<_> = (0..300).map(|_| consumer.reply()).collect();
    let polled = replies.iter().filter_map(|reply| Some(reply.split_once("\r\n")?.1.to_owned()));
    let seen: Vec<_> = polled.chain(producer.drain("q")).collect();
    assert_eq!(seen, (0..100).map(|n| n.to_string()).collect::<Vec<_>>());
}

#[test]
fn waiters_hold_no_room_in_the_mailboxes() {
    let server = Setup::new().set("server.mailbox_capacity", 1).start();
    let queues = server.name_on_each_core("q");
    let mut waiters: Vec<_> = queues.iter().cycle().take(30).map(|q| waiter(&server, &format!("poll {q}"))).collect();
    server.assert_healthy();
    server.connect().ask_all(queues.iter().cycle().take(30).map(|q| format!("send {q} x")));
    waiters.iter_mut().for_each(|waiter| assert_eq!(waiter.reply(), bulk("x")));
}

#[test]
fn a_waiter_outlasts_the_deletion_of_its_queue() {
    let server = Server::start();
    let mut admin = server.connect();
    assert_eq!(admin.ask("mq q"), "+OK");
    let mut consumer = waiter(&server, "poll q");
    assert_eq!(admin.ask_all(["del q", "send q again"]), ["+OK 0", "+OK"]);
    assert_eq!(consumer.reply(), bulk("again"));
}

//! What a reply promised is still true after `kill -9`, on any number of cores.

use std::io::Write;
use std::ops::Range;
use std::thread;
use std::time::Duration;

use crate::sample;
use crate::support::{Connection, Server, Setup, Value, bulk, seeded_rng, wait_until};

#[test]
fn everything_survives_a_kill_a_stop_and_any_change_of_core_count() {
    let mut server = Server::start();
    sample::store(&server);
    for (round, cores) in [3, 1, 8, 2, 5, 5].into_iter().enumerate() {
        if round % 2 == 1 {
            server.stop();
        }
        server.restart_with(|setup| setup.cores(cores));
    }
    sample::assert_stored(&server);
}

#[test]
fn a_queue_keeps_its_order_as_it_moves_from_core_to_core() {
    let mut server = Server::start();
    for (round, cores) in [4, 1, 7, 2, 3].into_iter().enumerate() {
        let sends = |q| [format!("send q{q} {}", 2 * round), format!("send q{q} {}", 2 * round + 1)];
        server.connect().ask_all((0..8).flat_map(sends));
        server.restart_with(|setup| setup.cores(cores));
        assert_eq!(server.connect().ask_all((0..8).map(|q| format!("recv q{q}"))), vec![bulk(round.to_string()); 8]);
    }
    server.restart();
    (0..8).for_each(|q| assert_eq!(server.connect().drain(&format!("q{q}")), ["5", "6", "7", "8", "9"]));
}

#[test]
fn a_queue_that_was_deleted_and_made_again_holds_only_its_new_messages() {
    let mut server = Server::start();
    for (round, cores) in [2, 5, 1, 3].into_iter().enumerate() {
        let remake = |q| [format!("send q{q} old"), format!("del q{q}"), format!("send q{q} new{round}")];
        server.connect().ask_all((0..8).flat_map(remake));
        server.restart_with(|setup| setup.cores(cores));
        let replies = server.connect().ask_all((0..8).flat_map(|q| [format!("len q{q}"), format!("peek q{q}")]));
        assert_eq!(replies, ["+1", &bulk(format!("new{round}"))].repeat(8));
    }
}

#[test]
fn bodies_of_any_bytes_and_size_survive() {
    let mut server = Server::start();
    let bodies = [vec![], (0..=255).collect(), vec![0; 1 << 20], b"\r\n".to_vec()];
    let mut client = server.connect();
    bodies.iter().for_each(|body| assert_eq!(client.call([b"send", "日本語".as_bytes(), body]), Value::ok()));
    server.restart();
    let mut client = server.connect();
    bodies.iter().for_each(|body| assert!(client.call(["recv", "日本語"]) == Value::bulk(body)));
}

#[test]
fn a_body_that_holds_a_copy_of_the_log_is_only_a_body() {
    let mut server = Setup::new().cores(1).start();
    server.connect().ask("send copied x");
    let log = std::fs::read(&crate::files::of_kind(&server.data_dir(), "log")[0]).unwrap();
    let log = &log[..log.len().min(4096)];
    assert_eq!(server.connect().call([b"send", &b"q"[..], log]), Value::ok());
    server.restart();
    assert_eq!(server.connect().ask_all(["len copied", "len q"]), ["+1", "+1"]);
}

#[test]
fn a_message_handed_to_a_waiter_does_not_come_back() {
    let mut server = Server::start();
    let queues = server.name_on_each_core("q");
    for q in &queues {
        let mut waiter = server.connect();
        waiter.send(format!("poll {q}"));
        wait_until("the poll is waiting", || server.info().number("waiters") == 1);
        assert_eq!(server.connect().ask_all([format!("send {q} taken"), format!("send {q} left")]), ["+OK"; 2]);
        assert_eq!(waiter.reply(), bulk("taken"));
    }
    server.restart();
    queues.iter().for_each(|q| assert_eq!(server.connect().drain(q), ["left"]));
}

#[test]
fn lowered_limits_refuse_new_messages_and_lose_no_old_ones() {
    let mut server = Server::start();
    sample::store(&server);
    server.restart_with(|setup| {
        let setup = setup.flag("--capacity", 2).flag("--max-capacity", 2);
        setup.set("limits.max_queues", 1).set("limits.max_message_size", 4)
    });
    assert_eq!(server.connect().ask_all(["send q00 x", "mq more"]), ["-ERR queue full", "-ERR too many queues"]);
    sample::assert_stored(&server);
}

#[test]
fn a_write_is_synced_soon_after_its_reply_or_before_it_if_so_configured() {
    let syncs = |server: &Server| {
        let info = server.info();
        info.get("latency_sync_us").map_or(0.0, |_| info.part("latency_sync_us", "count"))
    };
    let server = Server::start();
    let before = syncs(&server);
    assert_eq!(server.connect().ask("send q x"), "+OK");
    wait_until("an idle server syncs what it wrote", || syncs(&server) > before);
    assert!(server.info().part("latency_sync_us", "max") > 0.0);
    wait_until("the log's size shows", || server.info().number("log_bytes") > 0);

    let server = Setup::new().set("storage.sync", "always").set("storage.sync_interval", "1h").start();
    for q in server.name_on_each_core("q") {
        let before = syncs(&server);
        assert_eq!(server.connect().ask(format!("send {q} x")), "+OK");
        assert!(syncs(&server) > before);
    }
}

const WINDOW: usize = 16;

fn numbered(n: usize) -> String {
    format!("{n:<width$}", width = n % 7 * 100)
}

/// Sends numbered messages until the server dies. Gives the first number that was not acknowledged.
fn produce(mut client: Connection, request: &str, mut next: usize) -> usize {
    loop {
        let window: String = (next..next + WINDOW).map(|n| format!("{request} {}\r\n", numbered(n))).collect();
        client.socket().write_all(window.as_bytes()).ok();
        for _ in 0..WINDOW {
            let Ok(reply) = client.try_reply() else { return next };
            assert!(reply.starts_with("+OK"), "{reply}");
            next += 1;
        }
    }
}

/// Receives numbered messages until the server dies. Gives the first number that did not arrive.
fn consume(mut client: Connection, request: &str, mut next: usize) -> usize {
    loop {
        client.socket().write_all(format!("{request}\r\n").repeat(WINDOW / 2).as_bytes()).ok();
        for _ in 0..WINDOW / 2 {
            match client.try_reply() {
                Ok(reply) if reply == "-ERR empty" => continue,
                Ok(reply) => assert_eq!(reply, bulk(numbered(next))),
                Err(_) => return next,
            }
            next += 1;
        }
    }
}

/// The numbers in a queue, judging by its head and its length. An empty one carries on from `otherwise`.
fn held(server: &Server, queue: &str, otherwise: usize) -> Range<usize> {
    let replies = server.connect().ask_all([format!("len {queue}"), format!("peek {queue}")]);
    let head = replies[1].split_once("\r\n").map_or(otherwise, |(_, body)| body.trim().parse().unwrap());
    head..head + replies[0].parse::<usize>().unwrap()
}

#[test]
fn random_kills_under_load_lose_and_double_nothing() {
    let rounds = std::env::var("TEST_ROUNDS").map_or(20, |rounds| rounds.parse().unwrap());
    let mut rng = seeded_rng();
    let mut server = Setup::new().set("storage.checkpoint_garbage", "32KiB").start();
    server.connect().ask_all(["mq a", "mq b", "mq c", "bind d topic"]);
    let lanes =
        [("a", "send a", "recv a"), ("b", "send b", "recv b"), ("c", "send c", "poll c"), ("d", "pub topic", "recv d")];
    let mut numbers = lanes.map(|_| 0..0);
    for round in 0..rounds {
        let traffic = lanes.iter().zip(numbers.clone()).map(|(&(_, send, recv), held)| {
            let (producer, consumer) = (server.connect(), server.connect());
            let consumer = thread::spawn(move || consume(consumer, recv, held.start));
            (thread::spawn(move || produce(producer, send, held.end)), consumer)
        });
        let traffic: Vec<_> = traffic.collect();
        thread::sleep(Duration::from_millis(rng.u64(..120)));
        server.restart_with(|setup| setup.cores(rng.usize(1..=5)));

        for (((queue, ..), (producer, consumer)), numbers) in lanes.iter().zip(traffic).zip(&mut numbers) {
            let (acknowledged, received) = (producer.join().unwrap(), consumer.join().unwrap());
            *numbers = held(&server, queue, acknowledged.max(received));
            let story =
                format!("round {round}, {queue}: acknowledged {acknowledged}, received {received}, holds {numbers:?}");
            // A request that was under way may or may not have taken effect.
            assert!((received..=received + WINDOW / 2).contains(&numbers.start), "{story}");
            assert!((acknowledged..=acknowledged + WINDOW).contains(&numbers.end), "{story}");
        }
    }
    for ((queue, ..), numbers) in lanes.iter().zip(numbers) {
        assert!(numbers.end > 0);
        assert!(server.connect().drain(queue).into_iter().eq(numbers.map(numbered)));
    }
}

#[test]
fn a_kill_during_start_up_loses_nothing() {
    let mut rng = seeded_rng();
    let mut server = Server::start();
    sample::store(&server);
    server.kill();
    for _ in 0..30 {
        let mut command = server.setup().clone().cores(rng.usize(1..=6)).command();
        let mut child =
            command.stdout(std::process::Stdio::null()).stderr(std::process::Stdio::null()).spawn().unwrap();
        thread::sleep(Duration::from_micros(rng.u64(..40_000)));
        child.kill().unwrap();
        child.wait().unwrap();
    }
    server.restart();
    sample::assert_stored(&server);
}

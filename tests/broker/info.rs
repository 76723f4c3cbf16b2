//! `info`: its fixed opening, its counters and its histograms.

use base64::Engine;
use hdrhistogram::Histogram;
use hdrhistogram::serialization::Deserializer;

use crate::support::{Connection, Info, Server, Setup, wait_until};

fn histogram(client: &mut Connection, verb: &str) -> Histogram<u64> {
    let info = Info::from_lines(client.list("info latency"));
    let bytes = base64::prelude::BASE64_STANDARD.decode(info.text(&format!("histogram_{verb}_ns"))).unwrap();
    Deserializer::new().deserialize(&mut &bytes[..]).unwrap()
}

/// Waits for the count, since a latency is known only once its reply has been handed to the socket.
#[track_caller]
fn wait_for_count(server: &Server, verb: &str, count: usize) -> Info {
    let key = format!("latency_{verb}_us");
    wait_until(&format!("{key} counts {count}"), || {
        let info = server.info();
        info.get(&key).is_some() && info.part(&key, "count") == count as f64
    });
    server.info()
}

#[test]
fn it_opens_as_zigmq_clients_insist_and_reflects_the_pipeline_before_it() {
    let server = Server::start();
    let mut client = server.connect();
    client.write("mq a\r\nsend b x\r\nsub t\r\ninfo\r\n");
    client.expect("+OK\r\n+OK\r\n+OK\r\n+ZigMQ 0.6.0\r\nqueues:2\r\ntopics:1\r\n");
    client.expect("initial_capacity:1024\r\nmax_capacity:1000000\r\nserver:ringpost\r\n");
    let mut rest = std::iter::repeat_with(|| client.line()).take_while(|line| line != "end:info");
    assert!(rest.all(|line| line.contains(':')));
    assert_eq!(client.ask("ping"), "+PONG");
}

#[test]
fn it_describes_the_server() {
    let server = Setup::new().memory().cores(5).flag("--max-memory", "64MiB").start();
    let mut clients = [(); 3].map(|()| server.connect());
    clients.iter_mut().for_each(|client| assert_eq!(client.ask("ping"), "+PONG"));
    let info = clients[0].info();
    assert_eq!(info.text("version"), env!("CARGO_PKG_VERSION"));
    assert_eq!(info.text("storage"), "memory");
    assert_eq!(["cores", "connections", "memory_max_bytes"].map(|key| info.number(key)), [5, 3, 64 << 20]);
    wait_until("the uptime advances", || server.info().number("uptime_seconds") > info.number("uptime_seconds"));
}

#[test]
fn memory_in_use_rises_with_a_queue_and_falls_after_a_drain() {
    let server = Setup::new().memory().start();
    let mut client = server.connect();
    client.ask_all(vec![format!("send q {}", "x".repeat(1000)); 20_000]);
    assert!((20_000_000..22_000_000).contains(&client.info().number("memory_used_bytes")));
    client.drain("q");
    assert!(client.info().number("memory_used_bytes") < 1_000_000);
}

#[test]
fn over_resp_it_is_one_bulk_string() {
    let server = Server::start();
    let text = server.connect().call(["info"]).into_text();
    assert!(text.starts_with("ZigMQ 0.6.0\r\nqueues:0\r\n"), "{text}");
    assert_eq!(text.lines().last(), Some("end:info"));
}

#[test]
fn commands_are_counted_by_core_as_local_or_forwarded() {
    let server = Server::start();
    let mut client = server.connect();
    let queues = server.name_on_each_core("q");
    client.ask_all(queues.iter().cycle().take(300).map(|q| format!("send {q} x")));
    let info = client.info();
    let total = |part| (0..3).map(|core| info.part(&format!("core_{core}"), part)).sum::<f64>();
    assert!(total("local") >= 100.0 && total("local") < 110.0, "{info:?}");
    assert_eq!(total("forwarded"), 200.0);
}

#[test]
fn each_verb_that_was_used_has_a_latency_line_merged_over_the_cores() {
    let server = Server::start();
    assert_eq!(server.info().get("latency_send_us"), None);
    for n in 0..6 {
        server.connect().ask_all((0..50).map(|m| format!("{} q{m} x", ["send", "push"][n % 2])));
    }
    let info = wait_for_count(&server, "send", 300);
    let figures = ["p50", "p90", "p99", "p999", "max"].map(|part| info.part("latency_send_us", part));
    assert!(figures[0] > 0.0 && figures.is_sorted(), "{figures:?}");
    assert_eq!(info.get("latency_recv_us"), None);
}

#[test]
fn latency_leaves_out_the_time_spent_waiting() {
    let server = Server::start();
    let mut clients = [(); 3].map(|()| server.connect());
    clients.iter_mut().for_each(|client| client.send("poll q 2000"));
    clients.iter_mut().for_each(|client| assert_eq!(client.reply(), "-ERR empty"));
    assert!(wait_for_count(&server, "poll", 3).part("latency_poll_us", "max") < 1_900_000.0);
}

#[test]
fn whole_histograms_can_be_decoded_and_subtracted() {
    let server = Server::start();
    let mut client = server.connect();
    client.ask_all(["send q x"; 100]);
    wait_for_count(&server, "send", 100);
    let earlier = histogram(&mut client, "send");
    server.connect().ask_all(["send q x"; 40]);
    let info = wait_for_count(&server, "send", 140);
    let mut later = histogram(&mut client, "send");
    assert!((later.max() as f64 / 1000.0 - info.part("latency_send_us", "max")).abs() <= 0.1);

    later.subtract(&earlier).unwrap();
    assert_eq!((earlier.len(), later.len()), (100, 40));
}

//! The server as a process: signals, the Unix socket, and machines that are short of something.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::time::Duration;

use rustix::process::{Resource, Signal};
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};

use crate::support::{Connection, Server, Setup, Value, bulk, wait_until};

#[test]
fn sigterm_and_sigint_flush_replies_and_exit_with_zero() {
    for signal in [Signal::TERM, Signal::INT] {
        let mut server = Server::start();
        let mut client = server.connect();
        let body = "x".repeat(500_000);
        assert_eq!(client.ask(format!("send big {body}")), "+OK");
        // More than the socket holds, so that most of it is still in the server when the signal comes.
        client.write(format!("{}mq done\r\n", "peek big\r\n".repeat(40)));
        wait_until("the pipeline has run", || server.connect().ask("len done") == "+0");

        server.signal(signal);
        assert!(client.rest() == format!("{}\r\n", bulk(body)).repeat(40) + "+OK\r\n");
        drop(client);
        assert!(server.wait().success());
    }
}

#[test]
fn idle_waiting_and_subscribed_connections_do_not_hold_up_a_stop() {
    let mut server = Setup::new().set("server.shutdown_grace", "10min").start();
    let [mut idle, mut waiter, mut subscriber] = [(); 3].map(|()| server.connect());
    assert_eq!(idle.ask("ping"), "+PONG");
    assert_eq!(waiter.ask("ping\r\npoll q"), "+PONG");
    assert_eq!(subscriber.ask("psub *"), "+OK");
    server.stop();
    assert_eq!([idle.rest(), waiter.rest(), subscriber.rest()], ["", "-ERR empty\r\n", ""]);
}

#[test]
fn a_client_that_never_reads_holds_up_a_stop_only_for_the_grace_period() {
    let mut server = Setup::new().set("server.shutdown_grace", "200ms").start();
    let mut client = server.connect();
    client.write(format!("send big {}\r\n{}mq done\r\n", "x".repeat(500_000), "peek big\r\n".repeat(40)));
    wait_until("the pipeline has run", || server.connect().ask("len done") == "+0");
    server.stop();
}

#[test]
fn a_client_that_leaves_with_replies_pending_harms_nobody() {
    let server = Server::start();
    assert_eq!(server.connect().ask(format!("send big {}", "x".repeat(500_000))), "+OK");
    for _ in 0..10 {
        server.connect().write("peek big\r\n".repeat(40));
    }
    wait_until("their connections are closed", || server.info().number("connections") == 1);
    server.assert_healthy();
}

#[test]
fn the_unix_socket_serves_the_same_broker_to_its_owner_alone() {
    let setup = Setup::new().set("server.unix_socket", "broker.sock");
    let path = setup.dir().join("broker.sock");
    let mut server = setup.start();
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0);
    let mut local = Connection::unix(&path);
    for q in server.name_on_each_core("q") {
        assert_eq!(server.connect().ask(format!("send {q} x")), "+OK");
        assert_eq!(local.call(["recv", &q]), Value::bulk("x"));
    }
    assert_eq!(local.ask("sub t"), "+OK");
    assert_eq!(server.connect().ask("pub t x"), "+OK 1");
    assert_eq!(local.reply(), "+t:x");
    server.stop();
    assert!(!path.exists());
}

#[test]
fn a_dead_servers_socket_is_replaced_but_not_a_live_one_or_a_file() {
    let setup = Setup::new().memory().set("server.unix_socket", "broker.sock");
    let mut server = setup.start();
    server.restart();
    setup.refused().saying("broker.sock");
    assert_eq!(Connection::unix(setup.dir().join("broker.sock")).ask("ping"), "+PONG");

    let file = setup.dir().join("notes.txt");
    std::fs::write(&file, "precious").unwrap();
    setup.clone().set("server.unix_socket", "notes.txt").refused().saying("notes.txt");
    assert_eq!(std::fs::read_to_string(file).unwrap(), "precious");
}

#[test]
fn running_out_of_descriptors_refuses_the_extras_and_then_recovers() {
    let setup = Setup::new().cores(2).set("storage.checkpoint_garbage", "64KiB");
    let mut server = setup.limit(Resource::Nofile, 256, Some(256)).start();
    let mut first = server.connect();
    assert_eq!(first.ask("send kept x"), "+OK");

    let mut crowd: Vec<_> = (0..400).map(|_| server.connect()).collect();
    crowd.iter_mut().for_each(|client| client.send("ping"));
    let served = crowd.iter_mut().filter_map(|client| client.try_reply().ok()).filter(|reply| reply == "+PONG").count();
    assert!((50..256).contains(&served), "{served} were served");
    server.assert_idle();

    // A checkpoint opens new files, so it shows that the log has descriptors to spare.
    first.force_checkpoint();

    drop(crowd);
    wait_until("the crowd has gone", || first.info().number("connections") == 1);
    server.assert_healthy();
    server.restart();
    assert_eq!(server.connect().drain("kept"), ["x"]);
}

#[test]
fn confined_to_one_processor_it_runs_one_core_and_idles() {
    let setup = Setup::new().without("--cores");
    let mut command = setup.command();
    let mut one = CpuSet::new();
    one.set(sched_getcpu());
    // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(move || Ok(sched_setaffinity(None, &one)?)) };
    let server = Server::spawn(&setup, command).unwrap();
    assert_eq!(server.cores(), 1);

    let mut clients: Vec<_> = (0..100).map(|_| server.connect()).collect();
    clients.iter_mut().for_each(|client| assert_eq!(client.ask("send q x"), "+OK"));
    server.assert_idle();
    let before = server.cpu_time();
    std::thread::sleep(Duration::from_secs(3));
    assert!(server.cpu_time() - before <= Duration::from_millis(30));
}

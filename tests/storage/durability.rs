//! What a reply confirms under default settings, on a healthy disk and on a failing one.

use rustix::process::{Resource, Rlimit, prlimit};
use serde_json::{Value, json};

use crate::support::{Connection, Server, Setup, bulk, http, wait_until};

fn limit_file_size(server: &Server, bytes: Option<u64>) {
    prlimit(Some(server.pid()), Resource::Fsize, Rlimit { current: bytes, maximum: None }).unwrap();
}

fn get_status(server: &Server, path: &str) -> u16 {
    http(server.http_addr(), &format!("GET {path}"), &[], "").status
}

fn take_job(client: &mut Connection) -> String {
    let jobs: Value = serde_json::from_str(&client.ask_body("take work")).unwrap();
    jobs[0]["id"].as_str().unwrap().to_owned()
}

fn enqueue_job(client: &mut Connection) {
    client.ask_body(format!("enqueue {}", json!({"queue": "work", "type": "t", "payload": 1})));
}

#[test]
fn reply_that_confirms_a_change_follows_its_fsync_by_default() {
    // With this interval, only a reply that waits for an fsync causes one.
    let server = Setup::new().set("storage.sync_interval", "1h").start();
    let mut client = server.connect();
    enqueue_job(&mut client);
    let acknowledgement = format!("ack {}", take_job(&mut client));
    let count_syncs = || server.info().part("latency_sync_us", "count");
    for request in
        ["mq q", "send q a", "bind q t", "pub t b", "recv q", "poll q", "unbind q t", "del q", &acknowledgement]
    {
        let sync_count = count_syncs();
        assert!(!client.ask(request).starts_with('-'), "{request}");
        assert!(count_syncs() > sync_count, "{request} was confirmed without an fsync");
    }
}

#[test]
fn failed_commit_does_not_fail_the_commands_behind_a_blocked_poll() {
    let server = Setup::new().cores(1).start();
    let (mut client, mut other) = (server.connect(), server.connect());
    assert_eq!(other.ask("send later kept"), "+OK");
    limit_file_size(&server, Some(1));
    assert_eq!(client.ask("send q x\r\npoll awaited\r\nrecv later"), "-ERR disk failed");
    limit_file_size(&server, None);
    wait_until("the failure is cleared", || other.ask("send awaited new") == "+OK");
    assert_eq!([client.reply(), client.reply()], [bulk("new"), bulk("kept")]);
}

#[test]
fn failing_disk_confirms_no_removal_and_fails_the_readiness_check() {
    for sync_mode in ["always", "interval"] {
        let mut server = Setup::new().cores(1).flag("--sync", sync_mode).start();
        let mut client = server.connect();
        client.ask_all(["send q a", "send q b", "send other c", "bind other t"]);
        enqueue_job(&mut client);
        let acknowledgement = format!("ack {}", take_job(&mut client));
        assert_eq!(get_status(&server, "/ready"), 200);

        limit_file_size(&server, Some(1));
        for request in ["recv q", "recv q", "poll q", "del other", "unbind other t", "mq q"] {
            assert_eq!(client.ask(request), "-ERR disk failed", "{request}");
        }
        assert_eq!(client.ask("pub t x"), "-ERR disk failed: other");
        assert!(client.ask(&acknowledgement).starts_with("-ERR"));
        assert_eq!(get_status(&server, "/ready"), 503);

        server.kill();
        let server = server.setup().start();
        let mut client = server.connect();
        assert_eq!([client.drain("q"), client.drain("other")].concat(), ["a", "b", "c"]);
        assert_eq!(format!("ack {}", take_job(&mut client)), acknowledgement);
    }
}

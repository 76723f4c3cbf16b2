use std::fs;
use std::process::Command;

use rustix::process::Signal;

use crate::support::{Server, wait_until};
use crate::{Background, Shell, assert_exit};

/// Prints its payload, and ends once the file `go` exists or its folder is gone.
const HELD: &str = r#"cat; until [ -e go ] || [ ! -d "$PWD" ]; do sleep 0.02; done"#;

fn work(server: &Server, flags: &str, script: &str) -> Background {
    Background::start(server.command(&format!("work {flags} -- sh -c")).arg(script))
}

fn until_count(server: &Server, filter: &str, count: u32) {
    wait_until("the jobs are settled", || server.text(&format!("jobs count {filter}")) == count.to_string());
}

fn release(server: &Server) {
    fs::write(server.setup().dir().join("go"), "").unwrap();
}

#[test]
fn the_program_gets_the_payload_and_the_jobs_names_as_plain_text() {
    let server = Server::start();
    let id = server.text(r#"enqueue b $(false);x {"a":"`é`"}"#);
    let script = r#"read -r payload; echo "$RINGPOST_JOB_ID $RINGPOST_JOB_QUEUE $RINGPOST_JOB_TYPE $RINGPOST_JOB_ATTEMPT $payload""#;
    assert_eq!(work(&server, "a,b", script).stdout_line(), format!(r#"{id} b $(false);x 1 {{"a":"`é`"}}"#));
}

#[test]
fn the_exit_status_is_the_verdict() {
    let server = Server::start();
    let ids = ["0", "3", "65", "9"].map(|status| server.text(&format!("enqueue q t {status}")));
    let _worker =
        work(&server, "q -c 2 --dead-on 65", r#"read n; echo "why $n" >&2; [ $n = 9 ] && kill -9 $$; exit $n"#);
    until_count(&server, "--status ready,in_flight", 0);

    assert_exit(server.run(&format!("jobs show {}", ids[0])), 3, "ringpost: ");
    let outcomes = [("scheduled", "exit status: 3"), ("dead", "exit status: 65"), ("scheduled", "signal: 9 (SIGKILL)")];
    for (id, (status, message)) in ids[1..].iter().zip(outcomes) {
        let job = &server.json(&format!("jobs show {id}"))[0];
        assert_eq!([&job["status"], &job["errors"][0]["message"]], [status, message]);
        assert_eq!(job["errors"][0]["backtrace"], format!("why {}\n", job["payload"]));
    }
}

#[test]
fn a_program_need_not_read_a_large_payload() {
    let server = Server::start();
    server.feed("enqueue q t", format!("\"{}\"", "x".repeat(500_000))).succeeded();
    let _worker = work(&server, "q", "true");
    until_count(&server, "--queue q", 0);
}

#[test]
fn a_signal_lets_the_running_job_finish() {
    let server = Server::start();
    server.feed("enqueue q t --lines", "1\n2").succeeded();
    let mut worker = work(&server, "q", HELD);
    assert_eq!(worker.stdout_line(), "1");

    worker.signal(Signal::TERM);
    worker.wait_to_say("stopping");
    release(&server);

    assert_eq!(worker.exit_code(), Some(0));
    assert_eq!(server.json("jobs list").iter().map(|job| &job["payload"]).collect::<Vec<_>>(), [2]);
}

#[test]
fn a_second_signal_kills_the_program_and_its_children() {
    let server = Server::start();
    server.text("enqueue q t 1");
    let mut worker = work(&server, "q", "sleep 600 & cat; wait");
    worker.stdout_line();

    worker.signal(Signal::INT);
    worker.wait_to_say("stopping");
    worker.signal(Signal::INT);

    assert_eq!(worker.exit_code(), Some(1));
    // The output ends only when no process holds it.
    assert_eq!(std::io::read_to_string(worker.0.stdout.take().unwrap()).unwrap(), "");
    until_count(&server, "--status ready", 1);
}

#[test]
fn the_job_of_a_killed_worker_goes_to_another() {
    let server = Server::start();
    server.text("enqueue q t 1");
    let mut first = work(&server, "q", HELD);
    first.stdout_line();
    let mut second = work(&server, "q", HELD);

    first.signal(Signal::KILL);
    assert_eq!(second.stdout_line(), "1");
    release(&server);
    until_count(&server, "--queue q", 0);
}

#[test]
fn a_program_that_cannot_start_fails_no_job() {
    let server = Server::start();
    // A child makes the files: one that this process had open for writing could be inherited, and so be busy.
    let files = "echo true > plain; cp plain no-interpreter; chmod +x no-interpreter";
    assert!(Command::new("sh").args(["-c", files]).current_dir(server.setup().dir()).status().unwrap().success());
    for program in ["./missing", "./plain", "./no-interpreter", "./plain/inside"] {
        let id = server.text("enqueue q t 1 --retries 0");
        assert_exit(server.run(&format!("work q -- {program}")), 1, &format!("cannot run {program}"));
        until_count(&server, "--status ready", 1);
        server.text(&format!("jobs delete {id}"));
    }
}

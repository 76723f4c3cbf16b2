//! How `work` ends programs and their descendants.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::{Server, Setup, wait_until};
use crate::{Background, Shell};

/// Prints the pids of the program, of a child, and of a daemon in another session.
const PROCESS_TREE: &str = r#"sleep 120 & echo $$ $! $(setsid sh -c 'sleep 120 >/dev/null & echo $!')"#;

fn start_worker(server: &Server, flags: &str, script: &str) -> Background {
    Background::start(server.command(&format!("work q {flags} -- sh -c")).arg(script))
}

fn parse_pids(text: &str) -> Vec<Pid> {
    text.split_whitespace().map(|word| Pid::from_raw(word.parse().unwrap()).unwrap()).collect()
}

/// A zombie exists too.
fn is_existing(pid: &Pid) -> bool {
    Path::new(&format!("/proc/{pid}")).exists()
}

fn wait_until_reaped(pids: &[Pid]) {
    wait_until("the processes are reaped", || !pids.iter().any(is_existing));
}

fn list_children(pid: Pid) -> Vec<Pid> {
    parse_pids(&fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap())
}

fn get_job(server: &Server, id: &str) -> Value {
    server.json(&format!("jobs show {id}")).remove(0)
}

/// Waits until the job is no longer in flight, and returns its status and number of attempts.
fn wait_for_release(server: &Server, id: &str) -> Value {
    wait_until("the job is released", || get_job(server, id)["status"] != "in_flight");
    let job = get_job(server, id);
    json!([job["status"], job["attempts"]])
}

#[test]
fn a_timeout_sends_sigterm_then_sigkill_and_then_frees_the_slot() {
    let server = Server::start();
    let id = server.text("enqueue q hanging 1 --timeout 2s --retries 0");
    server.text("enqueue q quick 1");
    let script = format!(
        "[ $RINGPOST_JOB_TYPE = quick ] && exec echo next; trap 'echo TERM' TERM; {PROCESS_TREE}
         for i in $(seq 120); do sleep 1; done"
    );
    let mut worker = start_worker(&server, "-c 1", &script);
    let pids = parse_pids(&worker.stdout_line());

    assert_eq!([worker.stdout_line(), worker.stdout_line()], ["TERM", "next"]);
    assert!(!pids.iter().any(is_existing), "{pids:?}");
    assert_eq!(wait_for_release(&server, &id), json!(["dead", 1]));
}

#[test]
fn a_program_that_ignores_sigterm_does_not_overlap_its_redelivery() {
    let server = Server::start();
    let backoff = json!({ "base_ms": 0, "exponent": 0, "jitter_ms": 0 });
    let job = json!({ "queue": "q", "type": "t", "payload": 1, "timeout_ms": 500, "backoff": backoff });
    server.connect().ask(format!("enqueue {job}"));
    let script = "trap '' TERM; exec 9>lock; flock -n 9 && echo exclusive || echo concurrent; sleep 120";
    let mut worker = start_worker(&server, "-c 4", script);
    for _ in 0..3 {
        assert_eq!(worker.stdout_line(), "exclusive");
    }
}

#[test]
fn a_program_can_extend_its_lease() {
    let server = Server::start();
    let id = server.text("enqueue q t 1 --timeout 2s --retries 0");
    let script = "echo $RINGPOST_JOB_ID:$RINGPOST_JOB_LEASE; until [ -e exit ]; do sleep 0.02; done; echo done";
    let mut worker = start_worker(&server, "-c 1", script);
    let (held, mut connection) = (worker.stdout_line(), server.connect());
    assert_eq!(held, format!("{id}:{}", get_job(&server, &id)["lease"]));
    for _ in 0..15 {
        assert!(connection.ask(format!("extend {held}")).starts_with("+OK"));
        std::thread::sleep(Duration::from_millis(200));
    }
    fs::write(server.setup().dir().join("exit"), "").unwrap();
    assert_eq!(worker.stdout_line(), "done");
}

#[test]
fn a_shutdown_signal_that_also_reaches_the_program_counts_no_attempt() {
    for (trap, is_program_first) in [("", false), ("", true), ("trap 'exit 1' TERM;", false)] {
        let server = Server::start();
        let id = server.text("enqueue q t 1 --retries 0");
        let mut worker = start_worker(&server, "-c 1", &format!("{trap} sleep 120 & echo $PPID $$; wait"));
        let mut pids = parse_pids(&worker.stdout_line());
        pids.insert(0, Pid::from_child(&worker.0));
        if is_program_first {
            kill_process(pids.pop().unwrap(), Signal::TERM).unwrap();
            pids.truncate(1);
        }
        pids.into_iter().for_each(|pid| kill_process(pid, Signal::TERM).unwrap());

        assert_eq!(worker.exit_code(), Some(0));
        assert_eq!(wait_for_release(&server, &id), json!(["ready", 0]), "trap={trap:?}");
    }
}

#[test]
fn an_interrupted_job_does_not_time_out_while_other_programs_finish() {
    let server = Server::start();
    server.text("enqueue q slow 1");
    let script = "echo $$; until [ -e exit ]; do sleep 0.02; done";
    let mut worker = start_worker(&server, "-c 2", script);
    worker.stdout_line();
    let id = server.text("enqueue q interrupted 1 --timeout 2s --retries 0");
    let program = parse_pids(&worker.stdout_line())[0];

    worker.signal(Signal::TERM);
    kill_process(program, Signal::TERM).unwrap();
    std::thread::sleep(Duration::from_secs(3));
    fs::write(server.setup().dir().join("exit"), "").unwrap();

    assert_eq!(worker.exit_code(), Some(0));
    assert_eq!(wait_for_release(&server, &id), json!(["ready", 0]));
    assert_eq!(server.text("jobs count"), "1");
}

#[test]
fn a_sigterm_to_the_program_alone_counts_an_attempt() {
    let server = Server::start();
    let id = server.text("enqueue q t 1 --retries 0");
    let mut worker = start_worker(&server, "-c 1", &format!("{PROCESS_TREE}; kill $$"));
    let pids = parse_pids(&worker.stdout_line());
    assert_eq!(wait_for_release(&server, &id), json!(["dead", 1]));
    assert!(!pids.iter().any(is_existing), "{pids:?}");
}

#[test]
fn programs_and_their_descendants_end_with_a_killed_worker() {
    for signal in [Signal::HUP, Signal::KILL] {
        let server = Server::start();
        let id = server.text("enqueue q t 1 --retries 0");
        let mut worker = start_worker(&server, "-c 1", &format!("trap '' TERM HUP; {PROCESS_TREE}; wait"));
        let pids = parse_pids(&worker.stdout_line());
        assert!(pids.len() == 3 && pids.iter().all(is_existing));

        worker.signal(signal);
        wait_until_reaped(&pids);
        assert_eq!(wait_for_release(&server, &id), json!(["ready", 0]));
    }
}

#[test]
fn background_processes_of_a_completed_job_run_until_the_worker_exits() {
    let server = Server::start();
    server.text("enqueue q t 1");
    let mut worker = start_worker(&server, "-c 1", PROCESS_TREE);
    let pids = parse_pids(&worker.stdout_line());
    wait_until("the job is completed", || server.text("jobs count") == "0");
    assert!(pids[1..].iter().all(is_existing));

    worker.signal(Signal::TERM);
    assert_eq!(worker.exit_code(), Some(0));
    wait_until_reaped(&pids);
}

#[test]
fn a_worker_that_is_pid_1_reaps_orphans() {
    let server = Server::start();
    server.feed("enqueue q t --lines --retries 0", "0\n0\n9").succeeded();
    // Killing the supervisor reparents the program and its child to PID 1.
    let script = "read -r signal; sleep 0.1 & kill -$signal $PPID";
    let mut unshare = Command::new("unshare");
    unshare.args([
        "--user",
        "--map-root-user",
        "--pid",
        "--mount-proc",
        "--kill-child",
        env!("CARGO_BIN_EXE_ringpost"),
    ]);
    unshare.args(["work", "q", "--server", &server.addr().to_string(), "--", "sh", "-c", script]);
    let mut namespace = Background::start(&mut unshare);
    namespace.wait_to_say("working");

    wait_until("the jobs have run", || server.text("jobs count --status ready,in_flight") == "0");
    let worker = list_children(Pid::from_child(&namespace.0))[0];
    wait_until("the worker has no children", || list_children(worker).is_empty());
}

/// Enqueues a job that is retried with no backoff, and returns its id.
fn enqueue_without_backoff(server: &Server, timeout_ms: Option<u64>) -> String {
    let backoff = json!({ "base_ms": 0, "exponent": 0, "jitter_ms": 0 });
    let job = json!({ "queue": "q", "type": "t", "payload": 1, "timeout_ms": timeout_ms, "backoff": backoff });
    let reply: Value = serde_json::from_str(&server.connect().ask_body(format!("enqueue {job}"))).unwrap();
    reply["id"].as_str().unwrap().into()
}

#[test]
fn a_server_restart_lets_the_program_finish_before_its_redelivery() {
    for timeout_ms in [Some(60_000), None] {
        let mut server = Server::start();
        let id = enqueue_without_backoff(&server, timeout_ms);
        let mut worker = start_worker(&server, "-c 2", "echo start; until [ -e exit ]; do sleep 0.02; done; echo end");
        assert_eq!(worker.stdout_line(), "start");

        server.restart_on_same_ports();
        wait_until("the job is redelivered", || get_job(&server, &id)["status"] == "in_flight");
        std::thread::sleep(Duration::from_millis(500));
        fs::write(server.setup().dir().join("exit"), "").unwrap();
        assert_eq!([worker.stdout_line(), worker.stdout_line()], ["end", "start"], "timeout_ms={timeout_ms:?}");
    }
}

#[test]
fn a_consume_token_suffices_for_an_extended_lease_and_for_its_timeout() {
    let setup = Setup::new().toml(
        r#"access.tokens = [{ file = "consume", roles = ["consume"] }, { file = "produce", roles = ["produce"] }]"#,
    );
    let consume_token = "c".repeat(32);
    fs::write(setup.dir().join("consume"), &consume_token).unwrap();
    fs::write(setup.dir().join("produce"), "p".repeat(32)).unwrap();
    let server = setup.start();
    server.text("enqueue q t 1 --timeout 2s --retries 0 --token-file produce");
    let script = "trap 'echo TERM; exit' TERM; echo $RINGPOST_JOB_ID:$RINGPOST_JOB_LEASE
                  until [ -e print ]; do sleep 0.02; done; echo running; sleep 20; echo end";
    let mut worker = start_worker(&server, "--token-file consume", script);
    let (lease_key, mut connection) = (worker.stdout_line(), server.connect());
    assert_eq!(connection.ask(format!("auth {consume_token}")), "+OK");
    for _ in 0..15 {
        assert_eq!(connection.ask(format!("extend {lease_key}")), "+OK");
        std::thread::sleep(Duration::from_millis(200));
    }
    fs::write(setup.dir().join("print"), "").unwrap();
    assert_eq!([worker.stdout_line(), worker.stdout_line()], ["running", "TERM"]);
}

#[test]
fn a_patched_timeout_terminates_the_program_before_its_redelivery() {
    // Behind a job that is still running, the timeout is a lost delivery and counts no attempt.
    for (has_predecessor, expected_attempt) in [(false, "2"), (true, "1")] {
        let server = Server::start();
        if has_predecessor {
            server.text("enqueue q predecessor 1");
        }
        let id = enqueue_without_backoff(&server, None);
        // The shutdown outlasts the redelivery's timeout, which must not use up an attempt.
        let script = "[ $RINGPOST_JOB_TYPE = predecessor ] && exec sleep 120
                      trap 'sleep 3; echo TERM; exit' TERM; echo $RINGPOST_JOB_ATTEMPT; sleep 120 & wait";
        let mut worker = start_worker(&server, "-c 4", script);
        assert_eq!(worker.stdout_line(), "1");
        server.connect().ask_body(format!(r#"job patch {id} {{"timeout_ms":1500}}"#));
        assert_eq!([worker.stdout_line(), worker.stdout_line()], ["TERM", expected_attempt]);
    }
}

#[test]
fn a_patched_timeout_terminates_a_program_whose_job_is_not_redelivered() {
    let server = Server::start();
    let id = server.text("enqueue q t 1 --retries 0");
    let mut worker =
        start_worker(&server, "-c 1", "trap 'echo TERM; exit' TERM; echo start; sleep 30 & wait; echo end");
    assert_eq!(worker.stdout_line(), "start");
    server.connect().ask_body(format!(r#"job patch {id} {{"timeout_ms":100}}"#));
    assert_eq!(worker.stdout_line(), "TERM");
}

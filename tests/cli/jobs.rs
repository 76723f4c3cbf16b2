use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::FromRawFd;
use std::process::Stdio;
use std::ptr::{null, null_mut};

use serde_json::json;

use crate::support::{Finished, Server};
use crate::{Background, Shell, assert_exit};

fn make_dead(server: &Server, queue: &str) -> String {
    let id = server.text(&format!("enqueue {queue} mail 12345678901234567890123 --retries 0"));
    let mut worker = server.connect();
    worker.ask(format!("take {queue}"));
    worker.ask(format!(r#"fail {id} {{"message":"no\u001b[2J route","backtrace":"one\ntwo"}}"#));
    id
}

/// Returns the master and slave ends of a new pseudoterminal.
fn open_pty() -> (File, File) {
    let (mut master, mut slave) = (0, 0);
    // SAFETY: the pointers are valid or may be null, and on success both descriptors are new and ours alone.
    unsafe {
        assert_eq!(libc::openpty(&mut master, &mut slave, null_mut(), null(), null()), 0);
        (File::from_raw_fd(master), File::from_raw_fd(slave))
    }
}

/// Runs a command at a terminal, at which `answer` is typed.
fn answering(server: &Server, words: &str, answer: &str) -> Finished {
    let (mut master, slave) = open_pty();
    master.write_all(answer.as_bytes()).unwrap();
    server.command(words).stdin(slave).output().unwrap().into()
}

/// Runs a command, and calls `on_prompt` between its prompt and the confirmation. Returns the prompt and the result.
fn confirm_after(server: &Server, words: &str, on_prompt: impl FnOnce()) -> [String; 2] {
    let (mut master, slave) = open_pty();
    let mut command =
        Background(server.command(words).stdin(slave).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
    let prompt = BufReader::new(command.0.stderr.as_mut().unwrap()).split(b'.').next().unwrap().unwrap();
    on_prompt();
    master.write_all(b"y\n").unwrap();
    [String::from_utf8(prompt).unwrap(), command.stdout_line()]
}

#[test]
fn flags_become_the_jobs_options() {
    let server = Server::start();
    let command = "enqueue q t [1] --priority 5 --retries 2 --timeout 1m --keep 1h --unique k --unique-while active";
    let id = server.text(&format!("{command} --at 2100-01-01T01:00:00+01:00"));
    let expected = json!({
        "id": id, "type": "t", "queue": "q", "priority": 5, "status": "scheduled", "attempts": 0, "lost_deliveries": 0,
        "ready_at": 4_102_444_800_000u64, "retry_limit": 2, "timeout_ms": 60_000, "unique_key": "k",
        "unique_while": "active", "retention": { "completed_ms": 3_600_000 }, "payload": [1], "errors": [],
    });
    assert_eq!(server.json(&format!("jobs show {id}")), [expected]);
    server.run(command).succeeded().saying(&id).saying("nothing was added");
    assert_eq!(server.json("enqueue q t 1 --delay 1h")[0]["status"], "scheduled");
    assert_exit(server.run("enqueue q t hello"), 1, "not JSON");
    assert_exit(server.run("enqueue q t 1 --at 2100-01-01T01:00:00"), 2, "offset");
}

#[test]
fn a_dead_job_is_found_read_and_retried() {
    let server = Server::start();
    let id = make_dead(&server, "q");
    server.text("enqueue q other 1 --delay 1h");

    let table = server.text("jobs list --status dead --type mail --payload .>5");
    assert!(table.lines().count() == 2 && table.contains(&format!("{id}  q      mail  dead    1")), "{table}");
    let shown = server.run(&format!("jobs show {id}")).succeeded();
    shown.saying("12345678901234567890123").saying("no\\u{1b}[2J route\n    one\n    two\n");
    server.run(&format!("jobs show {id} --json")).saying(r#""payload":12345678901234567890123"#);

    assert_exit(server.run("jobs retry --queue q"), 1, "this would retry 1 job;");
    assert_eq!(server.text("jobs retry --queue q --yes"), "retried 1 job");
    server.text("jobs pause q");
    let queue = &server.json("jobs")[0];
    assert_eq!([&queue["ready"], &queue["scheduled"], &queue["paused"]], [&json!(1), &json!(1), &json!(true)]);
    server.text("jobs resume q");
    server.run("jobs queues").saying("running");

    assert_eq!(server.json(&format!("jobs delete {id}")), [json!({ "deleted": 1 })]);
    assert_exit(server.run(&format!("jobs retry {id}")), 3, &id);
}

#[test]
fn a_bulk_delete_needs_a_filter_and_a_yes() {
    let server = Server::start();
    server.feed("enqueue a t --lines", "1\n2\n3").succeeded();
    server.text("enqueue b t 4");

    assert_exit(server.run("jobs delete --yes"), 2, "required");
    assert_exit(server.run("jobs delete --yes --queue="), 1, "not a valid name");
    assert_exit(server.run("jobs delete --yes --payload="), 1, "empty");
    assert_exit(server.feed("jobs delete --queue a", "y\n"), 1, "this would delete 3 jobs; add --yes");
    assert_exit(answering(&server, "jobs delete --queue a", "\n"), 1, "This will delete 3 jobs. Go ahead?");
    assert_eq!(server.text("jobs count"), "4");

    answering(&server, "jobs delete --queue a", "Y\n").succeeded().saying("deleted 3 jobs");
    assert_eq!(server.text("jobs delete --queue a"), "deleted 0 jobs");
    assert_eq!(server.text("jobs count"), "1");
}

#[test]
fn a_confirmed_change_affects_only_the_counted_jobs_that_still_match() {
    for (verb, result) in [("delete", "deleted 2 jobs"), ("retry", "retried 2 jobs")] {
        let server = Server::start();
        let older_id = server.text("enqueue other t 1 --delay 1h");
        let counted_ids = server.feed("enqueue q t --lines --delay 1h", "1\n2\n3").succeeded().stdout;
        let moved_id = counted_ids.lines().next().unwrap();

        let output = confirm_after(&server, &format!("jobs {verb} --queue q --status scheduled"), || {
            server.feed("enqueue q t --lines --delay 1h", "4\n".repeat(300)).succeeded();
            server.connect().ask(format!(r#"job patch {older_id} {{"queue":"q"}}"#));
            server.connect().ask(format!(r#"job patch {moved_id} {{"queue":"other"}}"#));
        });

        assert_eq!(output, [&format!("This will {verb} 3 jobs"), result]);
        assert_eq!(server.text("jobs count --queue q --status scheduled"), "301");
        for id in [&older_id, moved_id] {
            assert_eq!(server.json(&format!("jobs show {id}"))[0]["status"], "scheduled");
        }
    }
}

#[test]
fn cron_entries_are_set_paused_and_deleted() {
    let server = Server::start();
    for entry in ["report", "sweep"] {
        let mut set = server.command(&format!("cron set nightly {entry}"));
        let set = set.args(["0 9 1 1 *", "q", "t", "{}", "--timezone", "Asia/Tokyo"]).output().unwrap();
        Finished::from(set).succeeded().saying("-01-01T00:00:00Z");
    }
    server.run("cron pause nightly sweep").succeeded().saying("paused");
    server.run("cron pause nightly").succeeded().saying("group paused");
    server.text("cron resume nightly");
    let group = &server.json("cron")[0];
    assert_eq!(
        [&group["paused"], &group["entries"][0]["paused"], &group["entries"][1]["paused"]],
        [false, false, true]
    );

    assert_eq!(server.text("cron delete nightly sweep"), "deleted sweep");
    assert_exit(server.run("cron delete nightly"), 1, "(entries: 1); add --yes");
    server.text("cron delete nightly --yes");
    assert_exit(server.run("cron list nightly"), 3, "ringpost: ");
}

#[test]
fn enqueue_reports_the_resume_line_when_its_output_fails() {
    let server = Server::start();
    let open_closed_pipe = || Stdio::from(std::io::pipe().unwrap().1);
    let open_full_device = || File::create("/dev/full").unwrap().into();
    let input_path = server.setup().dir().join("input");
    let enqueue_lines = |queue: &str, lines: &[String], stdout: Stdio| {
        std::fs::write(&input_path, lines.concat()).unwrap();
        let mut command = server.command(&format!("enqueue {queue} t --lines"));
        let stdin = File::open(&input_path).unwrap();
        Finished::from(command.stdin(stdin).stdout(stdout).output().unwrap())
    };
    let count_jobs = |queue: &str| server.text(&format!("jobs count --queue {queue}")).parse::<usize>().unwrap();
    // Blank lines make the line numbers differ from the job count.
    let lines: Vec<_> = (0..2500).flat_map(|number| [format!("{number}\n"), "\n".into()]).collect();

    for (queue, stdout, exit_code) in [("closed", open_closed_pipe(), 141), ("full", open_full_device(), 1)] {
        let finished = enqueue_lines(queue, &lines, stdout);
        let job_count = count_jobs(queue);
        let resume_line = 2 * job_count + 1;
        assert_exit(finished, exit_code, &format!("({job_count} jobs enqueued; resume from line {resume_line})"));
        enqueue_lines(queue, &lines[resume_line - 1..], Stdio::null()).succeeded();
        assert_eq!(count_jobs(queue), 2500);
    }
    assert_exit(enqueue_lines("short", &lines[..4], open_closed_pipe()), 141, "(2 jobs enqueued; no line is left)");
}

//! The job verbs of the text port.

use std::time::Duration;

use serde_json::{Value, json};

use crate::fixture::{Api, UNKNOWN_ID, each, id, job};
use crate::support::{Connection, encode_resp, seeded_rng, wait_until};

#[track_caller]
fn body(reply: &str) -> Value {
    serde_json::from_str(reply.split_once("\r\n").unwrap_or_else(|| panic!("{reply}")).1).unwrap()
}

#[track_caller]
fn ask(connection: &mut Connection, request: impl AsRef<str>) -> Value {
    body(&connection.ask(request))
}

fn enqueue(fields: Value) -> String {
    format!("enqueue {}", job(fields))
}

#[test]
fn a_job_goes_through_its_life_by_verbs() {
    let api = Api::start();
    let (mut worker, mut other) = (api.server.connect(), api.server.connect());
    let created = ask(&mut other, r#"ENQUEUE {"queue": "q", "type": "t",  "payload": "two  spaces"}"#);
    assert_eq!((&created["status"], &created["duplicate"]), (&json!("ready"), &json!(false)));
    let id = id(&created);

    let taken = ask(&mut worker, "take q,other");
    assert_eq!(each(&taken, "payload"), json!(["two  spaces"]));
    assert_eq!(other.ask(format!("extend {id}:{}", taken[0]["lease"])), "+OK");
    assert_eq!(ask(&mut other, format!("fail {id} it  broke"))["status"], "scheduled");
    assert_eq!(ask(&mut other, format!("job error {id} 1"))["message"], "it  broke");
    assert_eq!(ask(&mut other, format!("job retry {id}"))["status"], "ready");

    ask(&mut worker, "take *");
    assert_eq!(other.ask(format!("ack {id}:{}", taken[0]["lease"])), "+OK 0");
    assert_eq!(ask(&mut other, format!(r#"fail {id} {{"message": "again", "kill": true}}"#))["status"], "dead");
    assert_eq!(ask(&mut other, "job retry-all status=dead"), json!({"retried": 1}));
    let taken = ask(&mut worker, "take q 5 0");
    assert_eq!(other.ask(format!("ack {id}:{} {UNKNOWN_ID} nonsense {id}", taken[0]["lease"])), "+OK 1");
    assert_eq!(api.count(""), 0);
}

#[test]
fn resp_carries_names_with_spaces_and_bodies_with_line_breaks() {
    let api = Api::start();
    let mut connection = api.server.connect();
    let mut call = |words: &[&str]| {
        connection.write(encode_resp(words));
        if words == ["take", "a b", "1", "0"] || words[0] == "ack" { connection.line() } else { connection.reply() }
    };
    let pretty = serde_json::to_string_pretty(&json!([job(json!({"queue": "a b", "payload": [1]}))])).unwrap();
    let created = body(&call(&["enqueue", &pretty]));
    assert_eq!(call(&["job", "pause", "a b"]), "+OK");
    assert_eq!(call(&["take", "a b", "1", "0"]), "$-1");
    assert_eq!(call(&["JOB", "RESUME", "a b"]), "+OK");
    assert_eq!(each(&body(&call(&["take", "a b"])), "payload"), json!([[1]]));
    assert_eq!(call(&["ack", id(&created[0])]), ":1");
    assert!(call(&["job", "get", "a\r\n+OK"]).starts_with("-ERR missing: "));
    assert_eq!(call(&["ping"]), "+PONG");
}

#[test]
fn reading_subcommands_answer_as_their_routes_do() {
    let api = Api::start();
    let mut connection = api.server.connect();
    let created = api.enqueue_all((0..3).map(|n| json!({"priority": n})));
    let id = id(&created[0]);
    let entry = json!({"name": "e", "expression": "@yearly", "job": job(json!({}))});
    ask(&mut connection, format!("cron put g {}", json!({"entries": [entry]})));
    let pairs = [
        (format!("job get {id}"), format!("/jobs/{id}")),
        (format!("job errors {id} limit=1"), format!("/jobs/{id}/errors?limit=1")),
        ("job list".into(), "/jobs".into()),
        ("job list limit=1&priority=1..".into(), "/jobs?limit=1&priority=1..".into()),
        ("job count *".into(), "/jobs/count".into()),
        ("job queues".into(), "/queues".into()),
        ("cron list".into(), "/crons".into()),
        ("cron get g".into(), "/crons/g".into()),
        ("cron get-entry g e".into(), "/crons/g/entries/e".into()),
    ];
    for (command, path) in pairs {
        assert_eq!(ask(&mut connection, &command), api.get(&path), "{command}");
    }
    assert_eq!(ask(&mut connection, "job stats")["queues"][0]["ready"], 3);
}

#[test]
fn changing_subcommands_change() {
    let api = Api::start();
    let connection = &mut api.server.connect();
    let created = api.enqueue_all((0..3).map(|n| json!({"priority": n})));
    assert_eq!(ask(connection, format!(r#"job patch {} {{"priority": 9}}"#, id(&created[0])))["priority"], 9);
    assert_eq!(ask(connection, r#"job patch-all priority=2.. {"queue": "r"}"#), json!({"patched": 2}));
    assert_eq!(connection.ask(format!("job delete {}", id(&created[1]))), "+OK");
    assert_eq!(ask(connection, "job delete-all queue=r"), json!({"deleted": 2}));

    let entry = json!({"name": "e", "expression": "0 0 1 1 *", "job": job(json!({}))});
    assert_eq!(ask(connection, format!("cron add-entry g {entry}"))["name"], "e");
    assert!(connection.ask(format!("cron add-entry g {entry}")).starts_with("-ERR conflict: "));
    assert_eq!(ask(connection, format!("cron put-entry h e {entry}"))["name"], "e");
    assert_eq!(ask(connection, r#"cron patch-entry g e {"paused": true}"#)["paused"], true);
    assert_eq!(ask(connection, r#"cron patch g {"paused": true}"#)["paused"], true);
    assert_eq!(connection.ask_all(["cron delete-entry g e", "cron delete g"]), ["+OK", "+OK"]);
    assert_eq!(ask(connection, "cron delete-all"), json!({"deleted": 1}));
}

#[test]
fn an_error_starts_with_its_kind() {
    let api = Api::start();
    let mut connection = api.server.connect();
    api.enqueue(json!({}));
    let invalid = ["enqueue", "enqueue {", "take", "take q 0", "take q 1 soon", "take q 1 1 1", "take ,", "ack", "job"];
    let also_invalid = ["job frob", "job delete-all", "job delete-all queue=q status=dead", "cron get", "ack x:y"];
    let others = [
        (format!("fail {UNKNOWN_ID} no"), "missing"),
        (format!("extend {UNKNOWN_ID}"), "missing"),
        (r#"job patch-all * {"payload": 1}"#.into(), "inapplicable"),
    ];
    let invalid = invalid.into_iter().chain(also_invalid).map(|command| (command.to_owned(), "invalid"));
    for (command, kind) in invalid.chain(others) {
        let reply = connection.ask(&command);
        assert!(reply.starts_with(&format!("-ERR {kind}: ")), "{command}: {reply}");
    }
    assert_eq!(api.count("status=ready"), 1);
}

#[test]
fn take_waits_without_holding_back_earlier_replies() {
    let api = Api::start();
    let mut worker = api.server.connect();
    assert_eq!(worker.ask("take q 1 20"), "-ERR empty");
    worker.write(format!("{}\r\ntake q 9\r\ntake q\r\nping\r\n", enqueue(json!({}))));
    assert_eq!(id(&body(&worker.reply())), id(&body(&worker.reply())[0]));
    assert!(worker.is_silent_for(Duration::from_millis(100)));
    let created = api.enqueue(json!({}));
    assert_eq!(each(&body(&worker.reply()), "id"), json!([id(&created)]));
    assert_eq!(worker.reply(), "+PONG");

    worker.send("take q");
    worker.half_close();
    assert_eq!(worker.rest(), "-ERR empty\r\n");
    wait_until("the leases end with the connection", || api.count("status=ready") == 2);
}

#[test]
fn a_take_stops_at_its_limit_on_size_and_leaves_the_rest_unblamed() {
    let api = Api::start();
    let created = api.enqueue_all((0..19).map(|_| json!({"payload": "x".repeat(1_000_000)})));
    let mut worker = api.server.connect();
    assert_eq!(ask(&mut worker, "take q 100").as_array().unwrap().len(), 17);
    let rest = ask(&mut worker, "take q 100");
    assert_eq!(each(&rest, "id"), json!([id(&created[17]), id(&created[18])]));
    assert_eq!(each(&rest, "lost_deliveries"), json!([null, null]));
}

#[test]
fn a_take_that_timed_out_takes_nothing_later() {
    let api = Api::start();
    let mut worker = api.server.connect();
    assert_eq!(worker.ask("take * 5 10"), "-ERR empty");
    let created = api.enqueue(json!({}));
    let taken = api.take("").job();
    assert_eq!((id(&taken), taken.get("lost_deliveries")), (id(&created), None));
}

/// Pipelined commands are run together, which must not show in their replies.
#[test]
fn a_pipeline_answers_as_if_its_commands_had_come_one_by_one() {
    let mut rng = seeded_rng();
    let commands: Vec<String> = (0..60)
        .flat_map(|_| {
            let (kind, queues) = (rng.u8(..5), ["q0", "q1,q2", "*"][rng.usize(..3)]);
            let command = |_| {
                let mut fields = json!({"queue": format!("q{}", rng.u8(..3)), "type": format!("t{}", rng.u32(..))});
                fields["priority"] = json!(rng.u8(..3));
                match (kind, rng.u8(..8)) {
                    (0 | 1, 0) => fields["queue"] = json!("bad,name"),
                    (0 | 1, 1 | 2) => fields["unique_key"] = json!(format!("k{}", rng.u8(..3))),
                    (0 | 1, 3) => return format!("enqueue {}", json!([job(fields), job(json!({"queue": "q1"}))])),
                    (0 | 1, _) => {}
                    (2 | 3, _) => return format!("take {queues} {} 0", rng.u8(1..4)),
                    _ => return "job count status=ready".to_owned(),
                }
                enqueue(fields)
            };
            (0..5).map(command).collect::<Vec<_>>()
        })
        .collect();
    let meaning = |reply: &String| match reply.split_once("\r\n").map(|_| body(reply)) {
        Some(jobs @ Value::Array(_)) => json!([each(&jobs, "type"), each(&jobs, "duplicate")]),
        Some(other) => json!([other["type"], other["duplicate"], other["count"]]),
        None => json!(reply),
    };

    let (together, apart) = (Api::start(), Api::start());
    let mut connection = apart.server.connect();
    for (command, reply) in commands.iter().zip(&together.server.connect().ask_all(&commands)) {
        assert_eq!(meaning(reply), meaning(&connection.ask(command)), "{command}");
    }
}

#[test]
fn pipelined_acks_each_count_their_own_jobs() {
    let api = Api::start();
    let mut worker = api.server.connect();
    api.enqueue_all((0..4).map(|n| json!({"queue": format!("q{n}")})));
    let taken = ask(&mut worker, "take * 4");
    let [a, b, c, d] = [0, 1, 2, 3].map(|n| id(&taken[n]));
    let replies =
        worker.ask_all([format!("ack {a} {b}"), format!("ack {b} {c}"), "ack".into(), format!("ack {d} {d}")]);
    assert_eq!([&replies[0], &replies[1], &replies[2][..12], &replies[3]], ["+OK 2", "+OK 1", "-ERR invalid", "+OK 1"]);
}

#[test]
fn pipelined_commands_on_single_jobs_answer_as_if_they_had_come_one_by_one() {
    let mut rng = seeded_rng();
    let forms = ["fail ID no", "extend ID", "job get ID", "job retry ID", "job errors ID", "job delete ID"];
    let forms = [&forms[..], &[r#"job patch ID {"queue": "moved"}"#, "job count status=ready", "job frob"]].concat();
    let script: Vec<_> = (0..150).map(|_| (forms[rng.usize(..forms.len())], rng.usize(..20))).collect();
    let play = |is_pipelined: bool| {
        let api = Api::start();
        let jobs = api.enqueue_all((0..20).map(|n| json!({"queue": format!("q{n}"), "type": format!("t{n}")})));
        let mut worker = api.server.connect();
        ask(&mut worker, "take * 20");
        let commands = script.iter().map(|(form, job)| form.replace("ID", id(&jobs[job])));
        let replies = if is_pipelined { worker.ask_all(commands) } else { commands.map(|it| worker.ask(it)).collect() };
        let meaning = |reply: &String| match reply.split_once("\r\n").map(|_| body(reply)) {
            Some(it) => {
                json!([it["type"], it["queue"], it["status"], it["count"], it["errors"].as_array().map(Vec::len)])
            }
            None => json!(reply),
        };
        replies.iter().map(meaning).collect::<Vec<_>>()
    };
    assert_eq!(play(true), play(false));
}

#[test]
fn only_a_job_in_an_array_is_blamed_by_its_index() {
    let api = Api::start();
    let mut connection = api.server.connect();
    let bad = job(json!({"timeout_ms": 0}));
    let problem = api.refused(400, "POST /jobs", bad.clone());
    assert_eq!(connection.ask(format!("enqueue {bad}")), format!("-ERR invalid: {problem}"));
    assert_eq!(connection.ask(format!("enqueue [{bad}]")), format!("-ERR invalid: jobs[0]: {problem}"));
}

//! `MULTI`, `EXEC` and `DISCARD`.

use crate::support::{Connection, Server, Setup, Value, encode_resp, seeded_rng, wait_until};

const JOB: &str = r#"{"queue":"q","type":"t","payload":1}"#;

fn build_status(text: &str) -> Value {
    Value::Simple(text.into())
}

fn build_abort_error() -> Value {
    Value::Error("EXECABORT Transaction discarded because of previous errors.".into())
}

/// Sends `MULTI` and `requests`, whose words are separated by spaces, and expects each to be queued.
#[track_caller]
fn queue_requests(client: &mut Connection, requests: &[impl AsRef<str>]) {
    assert_eq!(client.call(["MULTI"]), Value::ok());
    let bytes: Vec<_> = requests.iter().flat_map(|request| encode_resp(request.as_ref().split(' '))).collect();
    let writer = client.write_in_background(bytes);
    requests.iter().for_each(|_| assert_eq!(client.value(), build_status("QUEUED")));
    writer.join().unwrap().unwrap();
}

#[track_caller]
fn run_transaction(client: &mut Connection, requests: &[impl AsRef<str>]) -> Vec<Value> {
    queue_requests(client, requests);
    match client.call(["EXEC"]) {
        Value::Array(replies) => replies,
        other => panic!("expected an array, found {other:?}"),
    }
}

#[test]
fn exec_returns_the_replies_of_a_plain_pipeline() {
    let (server, reference_server) = (Server::start(), Server::start());
    let (mut client, mut reference) = (server.connect(), reference_server.connect());
    let (queues, mut rng) = (server.name_on_each_core("q"), seeded_rng());
    let templates = [
        "send Q BODY",
        "send Q BODY",
        "send Q BODY",
        "recv Q",
        "peek Q",
        "len Q",
        "poll Q 0",
        "del Q q0",
        "qdelete Q",
        "queues",
        "ping",
        "echo BODY",
        "bind Q t",
        "pub t BODY",
        "job count",
        "ack x",
        "pubsub numsub t",
    ];
    for _ in 0..20 {
        let request_count = rng.usize(..30);
        let build_request = |_| {
            let body = rng.u8(..).to_string().repeat([1, 20_000][rng.usize(..2)]);
            rng.choice(templates).unwrap().replace('Q', rng.choice(&queues).unwrap()).replace("BODY", &body)
        };
        let requests: Vec<_> = (0..request_count).map(build_request).collect();
        let expected: Vec<_> = requests.iter().map(|request| reference.call(request.split(' '))).collect();
        assert!(run_transaction(&mut client, &requests) == expected);
    }
}

#[test]
fn nothing_runs_without_exec() {
    let server = Server::start();
    let mut observer = server.connect();
    assert_eq!(observer.ask("send q kept"), "+OK");
    for (ending, expected) in [("DISCARD", "OK"), ("RESET", "RESET"), ("QUIT", "OK")] {
        let mut client = server.connect();
        queue_requests(&mut client, &["recv q", "send other x"]);
        assert_eq!(client.call([ending]), build_status(expected));
        if ending != "QUIT" {
            assert_eq!(client.call(["EXEC"]), Value::error("EXEC without MULTI"));
        }
    }
    let mut client = server.connect();
    queue_requests(&mut client, &["recv q"]);
    client.half_close();
    assert_eq!(client.rest(), "");
    observer.converse(&[("queues", "+q"), ("len q", "+1")]);
}

#[test]
fn misplaced_control_commands_get_the_errors_of_redis() {
    let server = Server::start();
    let mut client = server.connect();
    assert_eq!(client.call(["DISCARD"]), Value::error("DISCARD without MULTI"));
    queue_requests(&mut client, &["ping"]);
    assert_eq!(client.call(["MULTI"]), Value::error("MULTI calls can not be nested"));
    assert_eq!(client.call(["EXEC"]), Value::Array(vec![build_status("PONG")]));
    assert_eq!(client.ask("multi"), "-ERR unknown command");
}

#[test]
fn request_refused_while_queueing_aborts_the_transaction() {
    let server = Setup::new().set("limits.max_message_size", 8).start();
    let mut client = server.connect();
    let malformed = ["nonsense", "recv", "peek q 10", "bind q", "poll q soon", "send q 123456789", "exec now"];
    let not_allowed = ["subscribe a b", "sub a", "unsub", "hello 3", "auth token", "backup"];
    let requests = malformed.iter().chain(&not_allowed).map(|request| encode_resp(request.split(' ')));
    for request in requests.chain([b"queues\r\n".to_vec()]) {
        queue_requests(&mut client, &["send q before"]);
        client.write(&request);
        assert!(matches!(client.value(), Value::Error(_)), "{}", request.escape_ascii());
        assert_eq!(client.call(["send", "q", "after"]), build_status("QUEUED"));
        assert_eq!(client.call(["EXEC"]), build_abort_error());
        assert_eq!(client.call(["queues"]), Value::Array(vec![]));
    }
}

#[test]
fn blocking_verbs_do_not_wait_inside_exec() {
    let server = Server::start();
    let mut client = server.connect();
    let mut requests: Vec<_> = server.name_on_each_core("q").iter().map(|queue| format!("poll {queue}")).collect();
    requests.push("take q".into());
    assert_eq!(run_transaction(&mut client, &requests), vec![Value::Null; requests.len()]);

    let replies = run_transaction(&mut client, &[&format!("enqueue {JOB}"), "take q", "send m x", "poll m"]);
    assert!(replies[1].clone().into_text().contains("in_flight"), "{replies:?}");
    assert_eq!(replies[3], Value::bulk("x"));

    client.write(encode_resp(["poll", "m"]));
    wait_until("poll waits again after EXEC", || server.info().number("waiters") == 1);
}

#[test]
fn requests_pipelined_after_exec_are_not_part_of_the_transaction() {
    let server = Server::start();
    let mut client = server.connect();
    let requests = ["MULTI", "ack x", "EXEC", "ack x", "MULTI", "EXEC", "MULTI", "del a", "EXEC", "del a"];
    client.write(requests.map(|request| encode_resp(request.split(' '))).concat());
    client.half_close();
    let transaction = "+OK\r\n+QUEUED\r\n*1\r\n:0\r\n:0\r\n";
    assert_eq!(client.rest(), format!("{transaction}+OK\r\n*0\r\n{transaction}"));
}

#[test]
fn deliveries_follow_the_exec_array_even_past_the_subscriber_buffer() {
    let setup = Setup::new().set("limits.subscriber_buffer", "64KiB").set("limits.slow_subscriber_timeout", "10m");
    let server = setup.start();
    let (mut client, body) = (server.connect(), "x".repeat(10_000));
    assert_eq!(client.call(["sub", "t"]), Value::ok());
    let requests: Vec<_> = (0..100).map(|index| format!("pub t {index}{body}")).collect();
    assert!(run_transaction(&mut client, &requests) == vec![Value::Integer(1); 100]);
    for index in 0..100 {
        assert!(client.value() == Value::list(["message", "t", &format!("{index}{body}")]), "delivery {index}");
    }
    assert_eq!(client.call(["unsub"]), Value::ok());
}

#[test]
fn queued_requests_count_as_memory_up_to_the_size_limit() {
    let server = Setup::new().memory().flag("--max-memory", "16MiB").start();
    let get_used_bytes = || server.info().number("memory_used_bytes");
    let (mut client, body) = (server.connect(), "x".repeat(1_000_000));
    queue_requests(&mut client, &vec![format!("send q {body}"); 4]);
    wait_until("the queued requests are counted", || get_used_bytes() > 3_500_000);

    assert_eq!(client.call(["send", "q", &body]), Value::error("transaction too large: the limit is 4194304 bytes"));
    wait_until("the aborted transaction is freed", || get_used_bytes() < 1_000_000);
    assert_eq!(client.call(["EXEC"]), build_abort_error());
    assert_eq!(client.ask("queues"), "+");
}

#[test]
fn transaction_drains_a_server_whose_memory_is_full() {
    let server = Setup::new().memory().cores(1).flag("--max-memory", "1MiB").start();
    let (mut client, body) = (server.connect(), "x".repeat(1000));
    let replies = client.ask_all(vec![format!("send q {body}"); 2000]);
    assert!(replies.iter().any(|reply| reply == "-ERR out of memory"));
    assert!(run_transaction(&mut client, &["recv q"; 100]) == vec![Value::bulk(&body); 100]);
}

#[test]
fn connection_does_not_migrate_during_a_transaction() {
    let server = Server::start();
    let mut client = server.connect();
    for queue in server.name_on_each_core("q") {
        for _ in 0..40 {
            let replies = run_transaction(&mut client, &[format!("send {queue} x"), format!("recv {queue}")]);
            assert_eq!(replies, [Value::ok(), Value::bulk("x")]);
        }
        // Enough chunks for one core to trigger a migration between two of them.
        let requests = vec![format!("send {queue} {}", "x".repeat(140_000)); 40];
        assert_eq!(run_transaction(&mut client, &requests), vec![Value::ok(); 40]);
    }
    assert!(server.info().number("connections_moved") > 0);
}

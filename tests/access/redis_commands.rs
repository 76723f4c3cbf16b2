//! Roles inside a transaction, and after `RESET`.

use crate::fixtures::{patient, signed_in, token, with_tokens};
use crate::support::Value;

#[track_caller]
fn assert_error_code(reply: Value, code: &str) {
    assert!(matches!(&reply, Value::Error(text) if text.starts_with(code)), "expected {code}, found {reply:?}");
}

#[test]
fn denied_command_aborts_the_transaction() {
    let server = with_tokens(patient()).start();
    let mut producer = signed_in(server.addr(), "produce");
    assert_eq!(producer.call(["MULTI"]), Value::ok());
    assert_eq!(producer.call(["send", "q", "x"]), Value::Simple("QUEUED".into()));
    assert_error_code(producer.call(["recv", "q"]), "NOPERM");
    assert_error_code(producer.call(["EXEC"]), "EXECABORT");
    assert_eq!(producer.call(["len", "q"]), Value::error("queue not found"));
}

#[test]
fn subcommand_role_is_checked_when_exec_runs_it() {
    let server = with_tokens(patient()).start();
    let mut producer = signed_in(server.addr(), "produce");
    for request in [&["MULTI"][..], &["job", "delete-all", "*"], &["PUBSUB", "CHANNELS"]] {
        assert!(matches!(producer.call(request), Value::Simple(_)));
    }
    let Value::Array(replies) = producer.call(["EXEC"]) else { panic!("expected an array") };
    assert_eq!(replies.len(), 2);
    replies.into_iter().for_each(|reply| assert_error_code(reply, "NOPERM"));
}

#[test]
fn reset_removes_the_roles_of_the_token() {
    let server = with_tokens(patient()).start();
    let mut client = signed_in(server.addr(), "admin");
    assert_eq!(client.call(["RESET"]), Value::Simple("RESET".into()));
    assert_error_code(client.call(["send", "q", "x"]), "NOAUTH");
    assert_eq!(client.call(["AUTH", &token("produce")]), Value::ok());
    assert_eq!(client.call(["send", "q", "x"]), Value::ok());
}

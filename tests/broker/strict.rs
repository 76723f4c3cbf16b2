//! `strict`: nothing is stored or published after the first refused message.

use crate::support::Setup;

const HALTED: &str = "-ERR an earlier message was refused";

#[test]
fn refusal_halts_later_messages_on_every_core() {
    let server =
        Setup::new().set("limits.max_message_size", "8B").flag("--capacity", 1).flag("--max-capacity", 2).start();
    let queues = server.name_on_each_core("q");
    let mut subscriber = server.connect();
    assert_eq!(subscriber.ask("sub t"), "+OK");
    for (first, second) in queues.iter().flat_map(|first| queues.iter().map(move |second| (first, second))) {
        for (refused, error) in [("far too long", "-ERR message too large"), ("c", "-ERR queue full")] {
            let mut client = server.connect();
            let sends = ["a", "b", refused].map(|body| format!("send {first} {body}"));
            let later = [format!("recv {first}"), format!("send {second} d"), "pub t e".into(), "ping".into()];
            let replies = client.ask_all(["strict".into()].into_iter().chain(sends).chain(later));
            assert_eq!(replies, ["+OK", "+OK", "+OK", error, "$1\r\na", HALTED, HALTED, "+PONG"]);
            assert_eq!(client.ask(format!("send {second} f")), HALTED);
            assert_eq!((client.info().number("messages"), client.drain(first)), (1, vec!["b".into()]));
        }
    }
    assert_eq!(subscriber.ask("ping"), "+PONG");
}

#[test]
fn repeating_strict_accepts_messages_again() {
    let server = Setup::new().memory().start();
    let replies = server.connect().ask_all(["strict", "send q", "send q a", "strict", "send q b", "len q"]);
    assert_eq!(replies, ["+OK", "-ERR need queue and body", HALTED, "+OK", "+OK", "+1"]);
}

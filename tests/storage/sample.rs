//! A small, known state to store and then look for.

use crate::support::Server;

const QUEUES: usize = 12;
const MESSAGES: usize = 20;

fn body(queue: usize, n: usize) -> String {
    format!("message {n:02} of queue {queue:02}")
}

/// Leaves queues on every core with their first message taken, an empty queue, a deleted one and a binding.
pub fn store(server: &Server) {
    let mut client = server.connect();
    for n in 0..MESSAGES {
        assert_eq!(client.ask_all((0..QUEUES).map(|q| format!("send q{q:02} {}", body(q, n)))), ["+OK"; QUEUES]);
    }
    client.ask_all((0..QUEUES).map(|q| format!("recv q{q:02}")));
    let replies = client.ask_all(["mq empty", "send deleted x", "del deleted", "bind bound news.*"]);
    assert_eq!(replies, ["+OK", "+OK", "+OK 1", "+OK"]);
}

/// Checks for all that [`store`] left, and uses it up.
#[track_caller]
pub fn assert_stored(server: &Server) {
    let mut client = server.connect();
    for q in 0..QUEUES {
        assert_eq!(client.drain(&format!("q{q:02}")), (1..MESSAGES).map(|n| body(q, n)).collect::<Vec<_>>());
    }
    let replies = client.ask_all(["len empty", "len deleted", "pub news.x y", "len bound"]);
    assert_eq!(replies, ["+0", "-ERR queue not found", "+OK 1", "+1"]);
}

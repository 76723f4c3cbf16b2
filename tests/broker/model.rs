//! Random pipelines from many connections at once, checked against a simple model.
//!
//! A connection's private names have exactly predictable replies. On the shared names, where connections race, every
//! message must turn up once and in its sender's order.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Barrier;
use std::thread;

use fastrand::Rng;

use crate::support::{Connection, Server, Setup, Value, encode_resp, seeded_rng};

const CONNECTIONS: usize = 8;
const CAPACITY: usize = 5;

/// What a reply should be.
#[derive(Debug)]
enum Expected {
    Exactly(Value),
    /// A list, of which only this connection's own names are predictable.
    OwnNames(Vec<String>),
    /// The count of a `pub`, by which time the connection must have heard the message that many times.
    Heard(String, usize),
    SharedSend(String),
    SharedRecv(String),
}

/// One connection's view of the server.
#[derive(Default)]
struct Model {
    prefix: String,
    queues: BTreeMap<String, VecDeque<String>>,
    topics: BTreeSet<String>,
    has_pattern: bool,
    messages: usize,
}

impl Model {
    fn random_request(&mut self, rng: &mut Rng, in_resp: bool) -> (String, Expected) {
        let own = format!("{}{}", self.prefix, rng.u8(..5));
        let shared = format!("shared{}", rng.u8(..3));
        self.messages += 1;
        let padding = if rng.u8(..50) == 0 { rng.usize(..40_000) } else { rng.usize(..20) };
        let body = format!("{}{:06}{}", self.prefix, self.messages, "x".repeat(padding));
        let exactly = |request: String, reply: Value| (request, Expected::Exactly(reply));
        let not_found = Value::error("queue not found");
        let queue = self.queues.get_mut(&own);
        match rng.u8(..24) {
            0..5 => exactly(format!("send {own} {body}"), self.send(own, body)),
            5..8 => exactly(format!("recv {own}"), queue.map_or(not_found, |queue| message(queue.pop_front()))),
            8 => exactly(format!("peek {own}"), queue.map_or(not_found, |queue| message(queue.front().cloned()))),
            9 => exactly(format!("len {own}"), queue.map_or(not_found, |queue| count(queue.len()))),
            10 if queue.as_ref().is_some_and(|queue| !queue.is_empty()) => {
                exactly(format!("poll {own}"), message(queue.unwrap().pop_front()))
            }
            11 if queue.is_some() => {
                let verb = if in_resp { "qdelete" } else { "del" };
                exactly(format!("{verb} {own}"), count(self.queues.remove(&own).unwrap().len()))
            }
            12 if in_resp => ("queues".into(), Expected::OwnNames(self.queues.keys().cloned().collect())),
            13 if self.topics.insert(own.clone()) => exactly(format!("sub {own}"), Value::ok()),
            13 => {
                self.topics.remove(&own);
                exactly(format!("unsub {own}"), Value::ok())
            }
            14 => {
                self.has_pattern ^= true;
                let verb = if self.has_pattern { "psub" } else { "punsub" };
                exactly(format!("{verb} {}*", self.prefix), Value::ok())
            }
            15..18 => {
                let times = usize::from(self.topics.contains(&own)) + usize::from(self.has_pattern);
                (format!("pub {own} {body}"), Expected::Heard(body, times))
            }
            18..20 => (format!("send {shared} {body}"), Expected::SharedSend(body)),
            20..22 => (format!("recv {shared}"), Expected::SharedRecv(shared)),
            22 => exactly(format!("pub {shared} {body}"), count(CONNECTIONS)),
            _ => exactly("nonsense".into(), Value::error("unknown command")),
        }
    }

    fn send(&mut self, queue: String, body: String) -> Value {
        let queue = self.queues.entry(queue).or_default();
        if queue.len() == CAPACITY {
            return Value::error("queue full");
        }
        queue.push_back(body);
        Value::ok()
    }
}

fn message(body: Option<String>) -> Value {
    body.map_or(Value::Null, Value::bulk)
}

fn count(count: usize) -> Value {
    Value::Integer(count as i64)
}

/// Bodies by name, in the order in which one connection saw them.
type Seen = BTreeMap<String, Vec<String>>;

/// What one connection did and saw.
#[derive(Default)]
struct Witness {
    sent: Vec<String>,
    received: Seen,
    /// The bodies that should have reached this connection from its own topics.
    echoes: Vec<String>,
    published: Vec<String>,
    heard: Seen,
}

impl Witness {
    /// The next reply in its RESP form, whichever framing it came in. Deliveries on the way are noted.
    fn next_reply(&mut self, client: &mut Connection) -> Value {
        loop {
            let (topic, body) = match client.value() {
                Value::Simple(line) => match (line.split_once(':'), line.trim_start_matches("OK ").parse()) {
                    (Some((topic, body)), _) => (topic.to_owned(), body.to_owned()),
                    (None, Ok(count)) => return Value::Integer(count),
                    _ => return Value::Simple(line),
                },
                Value::Array(mut words)
                    if ["message", "pmessage"].iter().any(|k| words.first() == Some(&Value::bulk(k))) =>
                {
                    let body = words.pop().unwrap().into_text();
                    (words.pop().unwrap().into_text(), body)
                }
                reply if reply == Value::error("empty") => return Value::Null,
                reply => return reply,
            };
            self.heard.entry(topic).or_default().push(body);
        }
    }

    fn check(&mut self, request: &str, reply: Value, expected: Expected, prefix: &str) {
        match (expected, reply) {
            (Expected::Exactly(expected), reply) => assert_eq!(reply, expected, "{request:.40}"),
            (Expected::OwnNames(expected), Value::Array(names)) => {
                let own: Vec<_> = names.into_iter().map(Value::into_text).filter(|it| it.starts_with(prefix)).collect();
                assert_eq!(own, expected);
            }
            (Expected::Heard(body, times), reply) => {
                assert_eq!(reply, count(times), "{request:.40}");
                assert_eq!(
                    self.heard.values().flatten().filter(|heard| **heard == body).count(),
                    times,
                    "{request:.40}"
                );
                self.echoes.extend(vec![body; times]);
            }
            (Expected::SharedSend(body), reply) if reply == Value::ok() => self.sent.push(body),
            (Expected::SharedSend(_), reply) => assert_eq!(reply, Value::error("queue full")),
            (Expected::SharedRecv(_), Value::Null) => {}
            (Expected::SharedRecv(queue), reply) => self.received.entry(queue).or_default().push(reply.into_text()),
            (expected, reply) => panic!("{request:.40}: expected {expected:?}, got {reply:?}"),
        }
    }
}

fn drive(mut client: Connection, id: usize, mut rng: Rng) -> (Connection, Witness) {
    let mut model = Model { prefix: format!("c{id}."), ..Model::default() };
    let mut witness = Witness::default();
    for _ in 0..12 {
        let (mut pipeline, mut bytes) = (Vec::new(), Vec::new());
        for _ in 0..1 << rng.u8(..9) {
            let in_resp = rng.bool();
            let (request, expected) = model.random_request(&mut rng, in_resp);
            bytes.extend(if in_resp { encode_resp(request.split(' ')) } else { format!("{request}\n").into_bytes() });
            witness.published.extend(request.strip_prefix("pub shared").map(|rest| rest[2..].to_owned()));
            pipeline.push((request, expected));
        }
        let (front, back) = bytes.split_at(rng.usize(..=bytes.len()));
        client.write(front);
        client.write(back);
        for (request, expected) in pipeline {
            let reply = witness.next_reply(&mut client);
            witness.check(&request, reply, expected, &model.prefix);
        }
    }
    (client, witness)
}

/// Checks that each sender's bodies ascend. They start with the sender's prefix and a counter.
fn assert_in_senders_order(seen: &Seen) {
    for (name, bodies) in seen {
        for sender in (0..CONNECTIONS).map(|id| format!("c{id}.")) {
            assert!(bodies.iter().filter(|body| body.starts_with(&sender)).is_sorted(), "{name}, from {sender}");
        }
    }
}

fn sorted<'a>(bodies: impl IntoIterator<Item = &'a String>) -> Vec<&'a str> {
    let mut heads: Vec<_> = bodies.into_iter().map(|body| body.trim_end_matches('x')).collect();
    heads.sort();
    heads
}

fn run(server: &Server, rng: &mut Rng) {
    let shared = ["shared0", "shared1", "shared2"];
    let ready = Barrier::new(CONNECTIONS);
    let mut ends: Vec<_> = thread::scope(|scope| {
        let start = |id| {
            let (mut client, rng, ready) = (server.connect(), rng.fork(), &ready);
            client.ask_all(shared.map(|name| format!("mq {name}")));
            client.ask_all(if id % 2 == 0 {
                shared.map(|name| format!("sub {name}")).into()
            } else {
                vec!["rsub ^sh".into()]
            });
            scope.spawn(move || {
                ready.wait();
                drive(client, id, rng)
            })
        };
        let drivers: Vec<_> = (0..CONNECTIONS).map(start).collect();
        drivers.into_iter().map(|driver| driver.join().unwrap()).collect()
    });

    let published: Vec<_> = ends.iter().flat_map(|(_, witness)| witness.published.clone()).collect();
    for (client, witness) in &mut ends {
        client.send("unsub");
        assert_eq!(witness.next_reply(client), Value::ok());
        assert_eq!(sorted(witness.heard.values().flatten()), sorted(published.iter().chain(&witness.echoes)));
        assert_in_senders_order(&witness.heard);
        assert_in_senders_order(&witness.received);
    }
    let left = shared.map(|name| server.connect().drain(name)).concat();
    let received = ends.iter().flat_map(|(_, witness)| witness.received.values().flatten());
    assert_eq!(sorted(received.chain(&left)), sorted(ends.iter().flat_map(|(_, witness)| &witness.sent)));
}

fn run_on_one_to_eight_cores(setup: impl Fn() -> Setup) {
    let mut rng = seeded_rng();
    for cores in 1..=8 {
        println!("on {cores} cores");
        run(&setup().cores(cores).flag("--capacity", CAPACITY).flag("--max-capacity", CAPACITY).start(), &mut rng);
    }
}

#[test]
fn random_pipelines_match_the_model_in_memory() {
    run_on_one_to_eight_cores(|| Setup::new().memory());
}

#[test]
fn random_pipelines_match_the_model_with_mailboxes_of_capacity_one() {
    run_on_one_to_eight_cores(|| Setup::new().set("server.mailbox_capacity", 1));
}

#[test]
fn random_pipelines_match_the_model_when_each_write_waits_for_its_sync() {
    run_on_one_to_eight_cores(|| Setup::new().set("storage.sync", "always").set("storage.checkpoint_garbage", "16KiB"));
}

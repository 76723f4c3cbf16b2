//! Plain queues. A `send` and a `recv` each count as one operation.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::topics;
use crate::contender::{Contender, REDIS, REDIS_SYNCING, RINGPOST, RINGPOST_IN_MEMORY, ZIGMQ, ZIGMQ_SHALLOW};
use crate::dialect::{Dialect, Exchange, body};
use crate::load::{Load, script};
use crate::options::Options;
use crate::report::{Goal, Rival, Unit};
use crate::sample::{Figure, Sample};
use crate::scenario::{Group, Measure, Scenario};
use crate::server::Server;

const IN_MEMORY: [Contender; 3] = [RINGPOST_IN_MEMORY, ZIGMQ, REDIS];

/// Connections that each send to queues of their own, and receive the same messages back.
#[derive(Clone, Copy)]
pub struct Shape {
    pub connections: usize,
    pub in_flight: usize,
    pub queues_each: usize,
    pub body_bytes: usize,
    /// How many messages a connection sends before it receives them.
    pub backlog: usize,
}

impl Shape {
    pub const fn new(connections: usize, in_flight: usize) -> Self {
        Self { connections, in_flight, queues_each: 1, body_bytes: 16, backlog: 1 }
    }

    /// Plays every script once first, so that making the queues is not timed.
    pub fn load(self, server: &Server) -> Result<Load> {
        let scripts: Vec<_> = (0..self.connections).map(|connection| self.script(server, connection)).collect();
        let operations = scripts.iter().flatten().map(|exchange| exchange.operations).sum();
        script::load(server, scripts.clone())?.complete(server, operations)?;
        script::load(server, scripts.into_iter().map(|script| script.into_iter().cycle()))
    }

    pub fn rate(self, server: &Server, options: &Options) -> Result<Sample> {
        self.load(server)?.steady_rate(server, options.duration())
    }

    /// Sends a batch on each connection in turn, so many operations a second. A late batch is followed at once.
    pub fn hold_rate(self, server: &Server, options: &Options, per_second: u32) -> Result<()> {
        let open = |connection| Ok((server.connect()?, self.script(server, connection).into_iter().cycle()));
        let mut links = (0..self.connections).map(open).collect::<Result<Vec<_>>>()?;
        let (started, interval) = (Instant::now(), Duration::from_secs(self.in_flight as u64) / per_second);
        for batch in 0..options.duration().div_duration_f64(interval) as usize {
            sleep((interval * batch as u32).saturating_sub(started.elapsed()));
            let (connection, script) = &mut links[batch % self.connections];
            connection.exchange(&script.next().expect("a script never ends"))?;
        }
        ensure!(started.elapsed() < options.duration().mul_f64(1.25), "the server did not keep up with the load");
        Ok(())
    }

    fn script(self, server: &Server, connection: usize) -> Vec<Exchange> {
        let dialect = server.contender.dialect;
        let name = |queue| server.name_on_core(&format!("q{connection}.{queue}."), connection + queue);
        let queues: Vec<_> = (0..self.queues_each).map(name).collect();
        let queue_of = |message: usize| &queues[message % queues.len()];
        let body_of = |message: usize| body(message % self.in_flight, self.body_bytes);

        let messages = self.backlog.max(self.queues_each).next_multiple_of(self.in_flight.div_ceil(2));
        let operations = (0..messages).step_by(self.backlog).flat_map(|first| {
            let run = first..first + self.backlog;
            let length_after = move |message| Some((message - first) / self.queues_each + 1);
            let sends = run.clone().map(move |each| dialect.send(queue_of(each), &body_of(each), length_after(each)));
            sends.chain(run.map(move |each| dialect.recv(queue_of(each), &body_of(each))))
        });
        script::pipelines(operations, self.in_flight)
    }

    pub fn scenario(self, measure: Measure, contenders: &[Contender]) -> Scenario {
        Scenario::new([measure]).on(contenders, move |server, options| self.rate(server, options))
    }
}

pub const PIPELINED: [(&str, Shape); 4] = [
    ("1 connection, 4,096 in flight", Shape::new(1, 4096)),
    ("8 connections, 256 each", Shape::new(8, 256)),
    ("4 connections, 1,024 each, 1,000 queues", Shape { queues_each: 250, ..Shape::new(4, 1024) }),
    ("4 connections, 256 each, 1 KiB", Shape { body_bytes: 1024, ..Shape::new(4, 256) }),
];

const BACKLOG: [(&str, Shape); 3] = [
    ("1 connection, 4,096 in flight, 131,072 deep", Shape { backlog: 131_072, ..Shape::new(1, 4096) }),
    ("4 connections, 1,024 each, 1,000 queues 128 deep", Shape { backlog: 32_000, ..PIPELINED[2].1 }),
    ("4 connections, 256 each, 1 KiB, 4,096 deep", Shape { backlog: 4096, ..PIPELINED[3].1 }),
];

fn scenarios(shapes: &[(&str, Shape)], contenders: &[Contender], goal: Option<Goal>) -> Vec<Scenario> {
    shapes.iter().map(|(name, shape)| shape.scenario(Measure::rate(*name).aiming(goal), contenders)).collect()
}

pub fn pipelined() -> Group {
    let scenarios = scenarios(&PIPELINED, &[RINGPOST_IN_MEMORY, ZIGMQ_SHALLOW, REDIS], Some(Goal::times(1.3)));
    Group::new("pipelined", "Pipelined send and recv, in memory", scenarios).aiming_on_average(Rival::Named(ZIGMQ), 3.0)
}

pub fn pipelined_with_log() -> Group {
    let scenarios = scenarios(&PIPELINED, &[RINGPOST, ZIGMQ_SHALLOW, REDIS_SYNCING], None);
    Group::new("log-pipelined", "Pipelined send and recv, with the log", scenarios)
        .aiming_on_average(Rival::Named(REDIS_SYNCING), 8.0)
}

pub fn backlog() -> Group {
    Group::new("backlog", "Fill, then drain, in memory", scenarios(&BACKLOG, &IN_MEMORY, Some(Goal::times(1.3))))
        .aiming_on_average(Rival::Named(ZIGMQ), 3.0)
}

pub fn backlog_with_log() -> Group {
    Group::new(
        "log-backlog",
        "Fill, then drain, with the log",
        scenarios(&BACKLOG, &[RINGPOST, ZIGMQ, REDIS_SYNCING], None),
    )
    .aiming_on_average(Rival::Named(REDIS_SYNCING), 12.0)
    .aiming_on_average(Rival::Named(ZIGMQ), 1.0)
}

pub fn unpipelined() -> Group {
    Group::new("unpipelined", "One request at a time, in memory", round_trips(&[RINGPOST_IN_MEMORY, REDIS]))
}

pub fn unpipelined_with_log() -> Group {
    Group::new("log-unpipelined", "One request at a time, with the log", round_trips(&[RINGPOST, REDIS_SYNCING]))
}

/// The server's CPU time at a low, fixed rate of single requests, in percent of one CPU.
pub fn create_light_traffic_group() -> Group {
    let cases = [
        ("100 requests a second", 100, 1),
        ("1,000 requests a second", 1000, 1),
        ("1,000 a second, alternating cores", 1000, 2),
    ];
    let scenarios = cases.map(|(name, requests_per_second, queues_each)| {
        let measure = Measure::new(name, Unit::Percent).aiming([Goal::times(0.5)]);
        Scenario::new([measure]).on(&[RINGPOST_IN_MEMORY, REDIS], move |server, options| {
            let shape = Shape { queues_each, backlog: queues_each, ..Shape::new(1, 1) };
            let (initial_cpu_time, started_at) = (server.cpu_time()?, Instant::now());
            shape.hold_rate(server, options, requests_per_second)?;
            Ok(Sample::of(100.0 * (server.cpu_time()? - initial_cpu_time).div_duration_f64(started_at.elapsed())))
        })
    });
    Group::new("light", "CPU use under light traffic, in memory", scenarios)
}

/// Ringpost moves a connection to the core that owns what it keeps using; one that alternates cannot be helped so.
fn round_trips(contenders: &[Contender]) -> [Scenario; 6] {
    let level = |name| Measure::rate(name).aiming([Goal::times(0.9), Goal::Ratio(Figure::P99, Rival::Best, 0.9)]);
    let alternating = |connections| Shape { queues_each: 2, backlog: 2, ..Shape::new(connections, 1) };
    let on_core = |name, connections: usize, core| {
        Scenario::new([level(name)]).on(contenders, move |server, options| {
            let queues = (0..connections).map(|connection| server.name_on_core(&format!("q{connection}."), core));
            taking_turns(server, queues)?.steady_rate(server, options.duration())
        })
    };
    [
        on_core("1 connection, queue on the first core", 1, 0),
        on_core("1 connection, queue on the second core", 1, 1),
        alternating(1).scenario(level("1 connection, alternating cores"), contenders),
        Shape::new(50, 1).scenario(level("50 connections, a queue each"), contenders),
        on_core("50 connections, all queues on one core", 50, 1),
        alternating(50).scenario(level("50 connections, alternating cores"), contenders),
    ]
}

/// A connection for each name, which sends and receives by turns. Names may repeat, since every body is the same.
fn taking_turns(server: &Server, queues: impl Iterator<Item = String>) -> Result<Load> {
    let (dialect, body) = (server.contender.dialect, body(0, 16));
    let turns = |queue: String| [dialect.send(&queue, &body, None), dialect.recv(&queue, &body)].into_iter().cycle();
    script::load(server, queues.map(turns))
}

/// Puts the same number of messages in each of some queues, or takes them out again, over a connection for each.
#[derive(Clone, Copy)]
pub struct Stock {
    pub queues: usize,
    pub messages: usize,
    pub body_bytes: usize,
}

impl Stock {
    const IN_FLIGHT: usize = 1000;

    pub fn fill(self, server: &Server) -> Result<Sample> {
        self.pass(server, |dialect, queue, body| dialect.send(queue, body, None))
    }

    pub fn drain(self, server: &Server) -> Result<Sample> {
        self.pass(server, Dialect::recv)
    }

    pub fn check_full(self, server: &Server) -> Result<()> {
        let length = |queue: String| server.contender.dialect.length(&queue, self.messages / self.queues);
        server.connect()?.exchange(&self.names(server).map(length).collect())
    }

    fn names(self, server: &Server) -> impl Iterator<Item = String> {
        (0..self.queues).map(|queue| server.name_on_core(&format!("stock{queue}."), queue))
    }

    fn pass(self, server: &Server, operation: fn(Dialect, &str, &str) -> Exchange) -> Result<Sample> {
        assert!(self.messages.is_multiple_of(self.queues * Self::IN_FLIGHT));
        let scripts = self.names(server).map(|queue| {
            let one = |number| operation(server.contender.dialect, &queue, &body(number, self.body_bytes));
            std::iter::repeat_n((0..Self::IN_FLIGHT).map(one).collect(), self.messages / self.queues / Self::IN_FLIGHT)
        });
        script::load(server, scripts)?.complete(server, self.messages)
    }
}

pub fn published() -> Group {
    let contended =
        Scenario::new([Measure::rate("contended queue, 8 connections")]).on(&IN_MEMORY, |server, options| {
            taking_turns(server, std::iter::repeat_n("shared".into(), 8))?.steady_rate(server, options.duration())
        });
    let one_way =
        Scenario::new(["pipelined send", "pipelined recv"].map(Measure::rate)).on(&IN_MEMORY, |server, options| {
            let stock = Stock { queues: 1, messages: options.scaled(1_000_000), body_bytes: 16 };
            Ok([stock.fill(server)?, stock.drain(server)?])
        });
    let independent = Shape::new(8, 1).scenario(Measure::rate("independent round trips, 8 connections"), &IN_MEMORY);
    let scenarios = [contended, independent, topics::one_at_a_time(&IN_MEMORY), one_way];
    Group::new("published", "The scenarios that ZigMQ publishes", scenarios)
}

pub fn extremes() -> Group {
    let shapes = [
        ("RESP, 8 connections, 256 each", Shape::new(8, 256)),
        ("64 KiB bodies, 4 connections, 16 each", Shape { body_bytes: 64 << 10, backlog: 16, ..Shape::new(4, 16) }),
        ("1 MiB bodies, 4 connections, 2 each", Shape { body_bytes: 1 << 20, backlog: 2, ..Shape::new(4, 2) }),
        ("a million queues, 4 connections, 1,000 each", Shape { queues_each: 250_000, ..Shape::new(4, 1000) }),
        ("10,000 connections, 16 each", Shape::new(10_000, 16)),
    ];
    let contenders = [RINGPOST_IN_MEMORY.speaking(Dialect::Resp), REDIS];
    Group::new("extremes", "Unusual sizes, through RESP", scenarios(&shapes, &contenders, Some(Goal::times(1.0))))
}

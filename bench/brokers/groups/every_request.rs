//! Every verb and route on a server that holds next to nothing, by each way in.

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::contender::{BEANSTALKD, Contender, NATS, Program, REDIS_SYNCING, RINGPOST, ZIGMQ_SHALLOW, ZIZQ};
use crate::dialect::Dialect;
use crate::options::Options;
use crate::report::{Goal, Rival, Unit};
use crate::sample::Figure;
use crate::scenario::{Group, Measure, Scenario};
use crate::server::Server;
use crate::tour::{self, Http, Step, Timings, Visitor, Way};

pub const MESSAGING: [&str; 6] = ["listings", "queues", "topics", "bindings", "redis", "server"];
const JOB_VERBS: [&str; 3] = ["job listings", "jobs", "cron"];
/// These cannot be pipelined.
const LONE_VERBS: [&str; 4] = ["transactions", "connecting", "backup", "wiping"];
pub const JOB_ROUTES: [&str; 3] = ["job searches", "job routes", "cron routes"];
pub const SERVER_ROUTES: [&str; 1] = ["server routes"];

pub const RESP: Contender = RINGPOST.with("RESP", "--set http.allow_reset=true").speaking(Dialect::Resp);
const LINE: Contender = RINGPOST.labelled("Line");
const REDIS: Contender = REDIS_SYNCING.labelled("Redis");
/// Ringpost syncs an enqueue or a change before it replies, and by default these peers do not.
const BEANSTALKD_SYNCING: Contender = BEANSTALKD.with("beanstalkd, syncing", "-b . -z 2000000 -f 0");
const ZIZQ_SYNCING: Contender = ZIZQ.with("Zizq, syncing", "--default-commit-mode fsync");

type Column = (Contender, Way);

const TEXT: [Column; 8] = [
    (RESP, Way::Text),
    (LINE, Way::Text),
    (RESP.over_tls("TLS"), Way::Text),
    (ZIGMQ_SHALLOW, Way::Text),
    (REDIS, Way::Text),
    (NATS, Way::Text),
    (BEANSTALKD.with("beanstalkd", "-b . -z 2000000"), Way::Text),
    (BEANSTALKD_SYNCING, Way::Text),
];
const HTTP: [Column; 6] = [
    (RESP.labelled("HTTP/1.1"), Way::Http(Http::One)),
    (RESP.labelled("HTTP/2"), Way::Http(Http::Two)),
    (RESP.over_tls("HTTP/2, TLS"), Way::Http(Http::Two)),
    (RESP.labelled("HTTP/2, MessagePack"), Way::Http(Http::TwoWithMessagePack)),
    // Over HTTP/2, Zizq often waits 40 ms for an acknowledgement.
    (ZIZQ, Way::Http(Http::One)),
    (ZIZQ_SYNCING, Way::Http(Http::One)),
];

pub fn verbs() -> Group {
    let tours = [&MESSAGING[..], &JOB_VERBS, &LONE_VERBS].concat();
    let grid = grid(tours.clone(), &TEXT, |_| true, |_| ()).without_goals();
    let coverage = Scenario::new([]).on(&[RESP], move |server, _| check_coverage(server, &tours).map(|()| []));
    Group::new("verbs", "Every verb, one at a time", [coverage.once(), grid]).in_columns()
}

fn check_coverage(server: &Server, tours: &[&str]) -> Result<()> {
    let timed: Vec<_> = tours.iter().flat_map(|tour| tour::steps(tour)).filter(|step| step.row.is_some()).collect();
    let is_timed = |verb: &String| {
        let uses_it = |step: &Step| step.request.split(' ').next().is_some_and(|word| word.eq_ignore_ascii_case(verb));
        timed.iter().any(|step| step.is_for("resp") && uses_it(step))
    };
    let mut missing = tour::verbs_served(server)?;
    missing.retain(|verb| !is_timed(verb));
    ensure!(missing.is_empty(), "`help` lists verbs that no tour times: {missing:?}");
    Ok(())
}

pub fn pipelined_verbs() -> Group {
    let grid = grid([&MESSAGING[..], &JOB_VERBS].concat(), &TEXT, |_| true, |visitor| visitor.depth = 100);
    Group::new("verbs-pipelined", "Every verb, 100 at a time: the time for each", [grid]).in_columns()
}

pub fn routes() -> Group {
    let grid = grid([&JOB_ROUTES[..], &SERVER_ROUTES, &["wiping routes"]].concat(), &HTTP, |_| true, |_| ());
    Group::new("routes", "Every route, one at a time", [grid]).in_columns()
}

pub fn concurrent_routes() -> Group {
    let grid = grid(vec!["job routes", "cron routes"], &HTTP, |_| true, |visitor| visitor.depth = 64);
    Group::new("routes-concurrent", "The job routes, 64 at a time: the time for each", [grid]).in_columns()
}

pub fn large_bodies() -> Group {
    let enlarge = |visitor: &mut Visitor| visitor.body_bytes = 1_000_000;
    let text = TEXT.into_iter().filter(|(contender, _)| contender.program != Program::ZigMq).collect::<Vec<_>>();
    let grids = [
        grid(vec!["queues", "topics", "bindings", "jobs"], &text, Step::carries_body, enlarge),
        grid(vec!["job routes"], &HTTP, Step::carries_body, enlarge),
    ];
    Group::new("bodies", "Bodies and payloads of a million bytes", grids).in_columns()
}

pub fn tools() -> Group {
    let columns = [
        (RINGPOST.labelled("`ringpost`"), Way::CommandLine),
        (REDIS.labelled("`redis-cli`"), Way::CommandLine),
        (RINGPOST.labelled("`Client`"), Way::Client),
    ];
    let grid = grid(vec!["tools"], &columns, |_| true, |_| ());
    Group::new("tools", "Each subcommand from start to exit, and the client's calls", [grid]).in_columns()
}

pub fn core_counts() -> Group {
    let tours = [&MESSAGING[..], &JOB_VERBS, &["connecting"], &SERVER_ROUTES].concat();
    let counts = [("1 core", 1), ("2 cores", 2), ("8 cores", 8), ("64 cores", 64)];
    let columns = counts.map(|(label, cores)| {
        let tours = tours.clone();
        let visit = move |server: &mut Server, options: &Options, timings: &mut Timings| {
            server.launch_on(cores)?;
            let mut ways = [Way::Text, Way::Http(Http::Two)].into_iter();
            ways.try_for_each(|way| Visitor::new(server, way)?.tour(&tours, tour_time(options), timings))
        };
        (RESP.labelled(label), visit)
    });
    Group::new("cores", "Every verb on few and many cores", [table(rows(&tours, |_| true), &[], columns)]).in_columns()
}

/// Each column plays the same tours. The first is to be no slower than any peer.
fn grid(
    tours: Vec<&'static str>,
    columns: &[Column],
    is_shown: fn(&Step) -> bool,
    adjust: fn(&mut Visitor),
) -> Scenario {
    let peers = columns.iter().filter(|(contender, _)| contender.program != Program::Ringpost);
    let goals: Vec<_> = peers.map(|&(peer, _)| level_with(peer)).collect();
    let columns = columns.iter().map(|&(contender, way)| {
        let tours = tours.clone();
        let visit = move |server: &mut Server, options: &Options, timings: &mut Timings| {
            let mut visitor = Visitor::new(server, way)?;
            adjust(&mut visitor);
            visitor.tour(&tours, tour_time(options), timings)
        };
        (contender, visit)
    });
    table(rows(&tours, is_shown), &goals, columns)
}

/// Within a tenth, which is about the spread of these times.
pub const fn level_with(peer: Contender) -> Goal {
    Goal::Ratio(Figure::Result, Rival::Named(peer), 0.9)
}

pub fn tour_time(options: &Options) -> Duration {
    options.duration() / 10
}

pub fn rows(tours: &[&str], is_shown: fn(&Step) -> bool) -> Vec<&'static str> {
    let steps = tours.iter().flat_map(|tour| tour::steps(tour));
    let mut rows: Vec<_> = steps.filter(is_shown).filter_map(|step| step.row).collect();
    rows.dedup();
    rows
}

/// A scenario in which each contender times whichever of the rows it can.
pub fn table<Visit>(
    rows: Vec<&'static str>,
    goals: &[Goal],
    columns: impl IntoIterator<Item = (Contender, Visit)>,
) -> Scenario
where
    Visit: Fn(&mut Server, &Options, &mut Timings) -> Result<()> + 'static,
{
    let measures = rows.iter().map(|&row| Measure::new(row, Unit::Seconds).aiming(goals.iter().copied()));
    columns.into_iter().fold(Scenario::new(measures), |scenario, (contender, visit)| {
        let rows = rows.clone();
        scenario.on(&[contender], move |server, options| {
            let mut timings = Timings::default();
            visit(server, options, &mut timings)?;
            Ok(rows.iter().map(|row| timings.get(row)).collect::<Vec<_>>())
        })
    })
}

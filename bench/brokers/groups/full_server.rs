//! The same verbs and routes on a full server, to show whatever grows faster than its work, or holds a core.

use anyhow::{Result, ensure};
use rustix::process::Signal;

use super::HEALTHY;
use super::every_request::{JOB_ROUTES, MESSAGING, RESP, SERVER_ROUTES, level_with, rows, table, tour_time};
use crate::connection::Connection;
use crate::contender::{Contender, Program, REDIS_SYNCING, ZIGMQ_SHALLOW, ZIZQ};
use crate::job::{self, SMALL_PAYLOAD};
use crate::load::producer;
use crate::options::Options;
use crate::sample::Sample;
use crate::scenario::Group;
use crate::server::Server;
use crate::tour::{Http, Timings, Visitor, Way};
use crate::wait;

const ROOMY: Contender = RESP.with("", "--set limits.max_queues=2000000 --set limits.max_patterns=400000");
const CONNECT: &str = "open the connections";
const DISCONNECT: &str = "close the connections";
const LEAVE: &str = "the subscriber leaves";
const RESTART: &str = "start again";

type Visit = fn(&mut Server, &Options, usize, &mut Timings) -> Result<()>;

/// Each contender is filled to so many thousandths of the full size.
fn columns(
    sizes: &[(Contender, usize)],
    visit: Visit,
) -> impl Iterator<Item = (Contender, impl Fn(&mut Server, &Options, &mut Timings) -> Result<()> + use<>)> {
    sizes.iter().map(move |&(contender, thousandths)| {
        (contender, move |server: &mut Server, options: &Options, timings: &mut Timings| {
            visit(server, options, options.scaled(thousandths), timings)
        })
    })
}

fn visitor(server: &Server, way: Way) -> Result<Visitor<'_>> {
    let mut visitor = Visitor::new(server, way)?;
    visitor.is_probed = server.contender.program != Program::Zizq;
    Ok(visitor)
}

pub fn messaging() -> Group {
    let redis = REDIS_SYNCING.labelled("Redis, full");
    let zigmq = ZIGMQ_SHALLOW.labelled("ZigMQ, a tenth");
    let sizes = [
        (ROOMY.labelled("Full"), 1000),
        (ROOMY.labelled("A tenth"), 100),
        (ROOMY.labelled("Empty"), 0),
        (redis, 1000),
        (zigmq, 100),
    ];
    let tours = [
        &["many queues", "many topics", "the subscriber"][..],
        &MESSAGING,
        &["connecting"],
        &SERVER_ROUTES,
        &["dropping queues"],
    ];
    let rows = [rows(&tours.concat(), |_| true), vec![CONNECT, DISCONNECT, LEAVE, RESTART]].concat();
    let scenario = table(rows, &[HEALTHY, level_with(redis)], columns(&sizes, visit_messaging));
    let title = "A million queues, 100,000 each of topics, globs, regexes and bindings, and 10,000 connections";
    Group::new("full-queues", title, [scenario.once()]).in_columns()
}

fn visit_messaging(server: &mut Server, options: &Options, thousandths: usize, timings: &mut Timings) -> Result<()> {
    let is_ringpost = server.contender.program == Program::Ringpost;
    let (mut subscriber, mut idle) = (visitor(server, Way::Text)?, Vec::new());
    if thousandths > 0 {
        visitor(server, Way::Text)?.fill("many queues", 1000 * thousandths, timings)?;
        subscriber.fill("many topics", 100 * thousandths, timings)?;
        subscriber.fill("the subscriber", 1, timings)?;
        idle = connect(server, 10 * thousandths, |_| String::new(), timings)?;
    }
    visitor(server, Way::Text)?.tour(&[&MESSAGING[..], &["connecting"]].concat(), tour_time(options), timings)?;
    if is_ringpost {
        visitor(server, Way::Http(Http::Two))?.tour(&SERVER_ROUTES, tour_time(options), timings)?;
    }
    if thousandths == 0 {
        return Ok(());
    }

    visitor(server, Way::Text)?.fill("dropping queues", 1, timings)?;
    disconnect(server, idle, timings)?;
    let unheard = server.contender.dialect.publish("many1", "x", None);
    timings.time(LEAVE, server, || {
        drop(subscriber);
        let mut publisher = server.connect()?;
        wait::until("the subscriptions are gone", || {
            publisher.send(&unheard.request)?;
            Ok(publisher.line()?.ends_with('0'))
        })
        .map(drop)
    })?;
    if server.contender.program != Program::ZigMq {
        restart(server, timings)?;
        server.connect()?.exchange(&server.contender.dialect.length("many1", 1))?;
    }
    Ok(())
}

pub fn jobs() -> Group {
    let zizq = ZIZQ.labelled("Zizq, a tenth");
    let sizes =
        [(RESP.labelled("Full"), 1000), (RESP.labelled("A tenth"), 100), (RESP.labelled("Empty"), 0), (zizq, 100)];
    let filling = rows(&["many job queues", "many cron entries", "every job queue"], |_| true);
    let touring = rows(&[&JOB_ROUTES[..], &SERVER_ROUTES].concat(), |_| true);
    let rows = [filling, touring, vec![CONNECT, DISCONNECT, RESTART], rows(&["dropping jobs"], |_| true)].concat();
    let scenario = table(rows, &[HEALTHY], columns(&sizes, visit_jobs));
    let title = "10 million jobs, 100,000 job queues, 20,000 cron entries and 10,000 waiting workers";
    Group::new("full-jobs", title, [scenario.once()]).in_columns()
}

fn visit_jobs(server: &mut Server, options: &Options, thousandths: usize, timings: &mut Timings) -> Result<()> {
    let (http, mut workers) = (Way::Http(Http::One), Vec::new());
    if thousandths > 0 {
        producer::fill(server, 10_000 * thousandths, SMALL_PAYLOAD, "")?;
    }
    if thousandths > 0 && server.contender.program == Program::Ringpost {
        visitor(server, Way::Text)?.fill("many job queues", 100 * thousandths, timings)?;
        visitor(server, Way::Text)?.fill("many cron entries", 10 * thousandths, timings)?;
        workers = connect(server, 10 * thousandths, |number| format!("take idle{number}\r\n"), timings)?;
    }
    visitor(server, http)?.tour(&[&JOB_ROUTES[..], &SERVER_ROUTES].concat(), tour_time(options), timings)?;
    if server.contender.program == Program::Ringpost {
        visitor(server, Way::Text)?.tour(&["every job queue"], tour_time(options), timings)?;
    }
    if !workers.is_empty() {
        disconnect(server, workers, timings)?;
    }
    if thousandths == 0 {
        return Ok(());
    }

    let held = job::count(server, "")?;
    restart(server, timings)?;
    ensure!(job::count(server, "")? == held, "the restart changed the count of jobs");
    visitor(server, http)?.fill("dropping jobs", 1, timings)
}

/// Each connection has had a `ping` answered, and is left waiting in whatever it sent after that.
fn connect(
    server: &Server,
    count: usize,
    waiting: fn(usize) -> String,
    timings: &mut Timings,
) -> Result<Vec<Connection>> {
    let mut connections = Vec::new();
    let open = |number| {
        let connection = connections.push_mut(server.connect()?);
        connection.exchange(&server.contender.dialect.ping())?;
        connection.send(waiting(number).as_bytes())
    };
    timings.time(CONNECT, server, || (0..count).try_for_each(open))?;
    Ok(connections)
}

fn disconnect(server: &Server, connections: Vec<Connection>, timings: &mut Timings) -> Result<()> {
    timings.time(DISCONNECT, server, || {
        drop(connections);
        wait::until("the connections are closed", || Ok(server.descriptors()? < 100)).map(drop)
    })
}

fn restart(server: &mut Server, timings: &mut Timings) -> Result<()> {
    server.stop(Signal::TERM)?;
    timings.insert(RESTART, Sample::of(server.launch()?.as_secs_f64()));
    Ok(())
}

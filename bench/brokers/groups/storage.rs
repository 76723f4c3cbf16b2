//! Starting up on stored messages, and serving during a checkpoint.

use anyhow::{Result, ensure};
use rustix::process::Signal;

use super::queues::Stock;
use crate::contender::{Contender, Program, REDIS_SYNCING, RINGPOST};
use crate::load::probe;
use crate::options::Options;
use crate::report::{Goal, Unit};
use crate::sample::{Figure, Sample, median};
use crate::scenario::{Group, Measure, Scenario};
use crate::server::Server;
use crate::wait;

pub const BACKUP_FILE: &str = "backup";
const DURABLE: [Contender; 2] = [RINGPOST, REDIS_SYNCING];

pub fn group() -> Group {
    let starts = ["start-up with 10 million 16-byte messages", "the same, after a checkpoint"]
        .map(|name| Measure::new(name, Unit::Seconds).aiming([Goal::times(1.0)]));
    let checkpoint = Measure::new("a checkpoint of 1 GiB", Unit::Seconds).aiming([Goal::Bound(Figure::P999, 0.01)]);
    let scenarios = [
        Scenario::new(starts).on(&DURABLE, start_up).once(),
        Scenario::new([checkpoint]).on(&DURABLE, serve_during_checkpoint).once(),
    ];
    Group::new("storage", "Start-up and checkpoints", scenarios)
}

fn start_up(server: &mut Server, options: &Options) -> Result<[Sample; 2]> {
    let stock = Stock { queues: 20, messages: options.scaled(10_000_000), body_bytes: 16 };
    let typical_start = |server: &mut Server| {
        let restart = |_| {
            server.stop(Signal::TERM)?;
            let took = server.launch()?;
            stock.check_full(server).map(|()| took.as_secs_f64())
        };
        (0..options.rounds.get()).map(restart).collect::<Result<_>>().map(median).map(Sample::of)
    };
    stock.fill(server)?;
    let as_left = typical_start(server)?;
    checkpoint(server)?;
    Ok([as_left, typical_start(server)?])
}

fn serve_during_checkpoint(server: &mut Server, options: &Options) -> Result<Sample> {
    Stock { queues: 2, messages: options.scaled(1_060_000), body_bytes: 1024 }.fill(server)?;
    if server.contender.program == Program::Redis {
        await_redis_rewrite(server)?;
    }
    probe::beside(server, || wait::seconds_for(|| checkpoint(server)))
}

/// Has the server write out its live data afresh. Ringpost does that for a backup, which it also sends.
pub fn checkpoint(server: &Server) -> Result<()> {
    if server.contender.program == Program::Ringpost {
        return server.run_tool(&["backup", BACKUP_FILE]);
    }
    await_redis_rewrite(server)?;
    let reply = server.connect()?.call("BGREWRITEAOF")?;
    ensure!(reply.starts_with("+Background"), "Redis refused to rewrite its log: {reply}");
    await_redis_rewrite(server)
}

fn await_redis_rewrite(server: &Server) -> Result<()> {
    let mut connection = server.connect()?;
    let is_idle = |info: String| info.contains("aof_rewrite_in_progress:0") && info.contains("aof_rewrite_scheduled:0");
    wait::until("Redis has rewritten its log", || connection.call("INFO persistence").map(is_idle)).map(drop)
}

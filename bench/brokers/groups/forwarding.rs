//! What it costs to forward a command to another core, and what that suggests for larger machines.

use anyhow::{Context, Result};

use super::queues::Shape;
use crate::contender::{Contender, RINGPOST};
use crate::options::Options;
use crate::report::Unit;
use crate::sample::{Figure, Sample};
use crate::scenario::{Group, Measure, Scenario};
use crate::server::Server;

/// Spinning is off, so that the difference in CPU time is the work of forwarding alone.
const NOT_SPINNING: Contender = RINGPOST.with("Ringpost", "--memory --set server.spin=0us");
/// Commands in a window: in a long one a lane's cost is spread thin, and in a short one it stands out.
const WINDOWS: [usize; 2] = [1024, 32];
/// Enough that a core seldom sleeps between windows.
const CONNECTIONS: usize = 128;
const LARGER_MACHINES: [usize; 2] = [16, 64];

pub fn group() -> Group {
    let scenarios = [("16-byte bodies", 16), ("1 KiB bodies", 1024)].map(|(name, body_bytes)| {
        let local = Shape { body_bytes, ..Shape::new(2, 1024) };
        local
            .scenario(Measure::rate(name), &[NOT_SPINNING.labelled("Ringpost, all local")])
            .on(&[NOT_SPINNING.labelled("Ringpost, over all cores")], move |server, options| {
                Shape { queues_each: server.cores, ..local }.rate(server, options)
            })
    });
    Group::new("forwarding", "The cost of forwarding between cores", scenarios)
}

pub fn estimate() -> Group {
    let locals = WINDOWS.map(|window| format!("measured: a local command, {window} in flight"));
    let extras = ["measured: forwarding one command", "measured: one lane, there and back"].map(String::from);
    let mut measures: Vec<_> = locals.into_iter().chain(extras).map(|name| Measure::new(name, Unit::Seconds)).collect();
    for (cores, index) in cases() {
        let name = |keys| format!("estimate: {cores} cores, {} in flight, {keys}", WINDOWS[index]);
        measures.extend(["a queue each", "over all cores"].map(name).map(Measure::rate));
    }
    let scenario = Scenario::new(measures).on(&[NOT_SPINNING], |server, options| {
        let costs = Costs::measure(server, options)?;
        let measured = costs.local.into_iter().chain([costs.forwarding, costs.lane]);
        let rates = |(cores, index)| [costs.local[index], costs.spread(cores, index)].map(|cost| cores as f64 / cost);
        Ok(measured.chain(cases().flat_map(rates)).map(Sample::of).collect::<Vec<_>>())
    });
    Group::new("estimate", "An estimate for 16 and 64 cores", [scenario])
}

/// Each core count, with each index into `WINDOWS`.
fn cases() -> impl Iterator<Item = (usize, usize)> {
    LARGER_MACHINES.into_iter().flat_map(|cores| (0..WINDOWS.len()).map(move |index| (cores, index)))
}

/// Seconds of the server's CPU.
struct Costs {
    /// For a command that stays on its core, with its share of the socket calls, in each of `WINDOWS`.
    local: [f64; 2],
    forwarding: f64,
    lane: f64,
}

impl Costs {
    /// On two cores, a long window forwards half of its commands in one lane, which then counts for nothing. On 16, a short
    /// one has a lane for each pair of commands.
    fn measure(server: &mut Server, options: &Options) -> Result<Self> {
        let mut cost = |cores, queues_each, window| {
            server.cores = cores;
            server.launch()?;
            let sample = Shape { queues_each, ..Shape::new(CONNECTIONS, window) }.rate(server, options)?;
            sample.get(Figure::ServerCpu).context("a rate comes with its CPU time")
        };
        let [long, short] = WINDOWS;
        let local = [cost(2, 1, long)?, cost(2, 1, short)?];
        let forwarding = 2.0 * (cost(2, 2, long)? - local[0]);
        let extra_for_each_forwarded = (cost(16, 16, short)? - local[1]) * 16.0 / 15.0;
        Ok(Self { local, forwarding, lane: 2.0 * (extra_for_each_forwarded - forwarding) })
    }

    /// For a command in a window whose names fall on the cores at random.
    fn spread(&self, cores: usize, index: usize) -> f64 {
        let (others, window) = ((cores - 1) as f64, WINDOWS[index] as f64);
        let forwarded = others / cores as f64;
        let lanes = others * (1.0 - forwarded.powf(window));
        self.local[index] + forwarded * self.forwarding + lanes * self.lane / window
    }
}

//! Times each step of the tours in `tours.txt`, through any of the ways in to a server.

mod http;
mod step;
mod text;
mod tools;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;

pub use self::http::Http;
use self::step::Lap;
pub use self::step::{Step, steps};
pub use self::tools::CommandLine;
use crate::contender::Program;
use crate::dialect::{Dialect, body};
use crate::load::probe;
use crate::sample::{Latencies, Sample, median};
use crate::server::Server;

/// A step that is quicker than this cannot have held another client up for long.
const WORTH_PROBING: Duration = Duration::from_millis(10);
/// A server that writes each reply before it reads on could deadlock with a longer pipeline.
const FILLING_DEPTH: usize = 1000;

#[derive(Clone, Copy)]
pub enum Way {
    /// The contender's own dialect.
    Text,
    Http(Http),
    Client,
    CommandLine,
}

trait Caller {
    /// Makes all the requests at once. Gives their replies, and the time taken less that of encoding and decoding.
    fn call(&mut self, requests: &[String]) -> Result<(Vec<Vec<u8>>, Duration)>;
}

/// A sample for each row that has been timed.
#[derive(Default)]
pub struct Timings(HashMap<&'static str, Sample>);

impl Timings {
    /// Times some work once, with the probe beside it.
    pub fn time(&mut self, row: &'static str, server: &Server, work: impl FnOnce() -> Result<()>) -> Result<()> {
        self.insert(row, probe::beside(server, || crate::wait::seconds_for(work))?);
        Ok(())
    }

    pub fn insert(&mut self, row: &'static str, sample: Sample) {
        self.0.insert(row, sample);
    }

    pub fn get(&self, row: &str) -> Sample {
        self.0.get(row).cloned().unwrap_or_default()
    }
}

pub struct Visitor<'a> {
    server: &'a Server,
    caller: Box<dyn Caller + 'a>,
    /// Which of the file's lines are for this server, asked in this way.
    speaker: &'static str,
    laps_begun: usize,
    pub body_bytes: usize,
    /// How many laps go side by side, with their requests pipelined. A step's time is then divided among them.
    pub depth: usize,
    /// Whether slow steps have the probe beside them.
    pub is_probed: bool,
}

#[derive(Default)]
struct Times {
    seconds: Vec<f64>,
    latest: Option<Duration>,
    stalls: Option<Latencies>,
}

impl<'a> Visitor<'a> {
    pub fn new(server: &'a Server, way: Way) -> Result<Self> {
        let speaker = match (way, server.contender.program) {
            (Way::CommandLine, Program::Redis) => "redis-cli",
            (Way::CommandLine, _) => "cli",
            (Way::Client, _) => "client",
            (_, Program::ZigMq) => "zigmq",
            (_, Program::Redis) => "redis",
            (_, Program::Nats) => "nats",
            (_, Program::Beanstalkd) => "beanstalkd",
            (_, Program::Zizq) => "zizq",
            (Way::Http(_), _) => "http",
            (Way::Text, _) if server.contender.dialect == Dialect::Line => "line",
            (Way::Text, _) => "resp",
        };
        let caller: Box<dyn Caller> = match way {
            Way::Text => Box::new(text::Text::open(server)?),
            Way::Http(http) => Box::new(http.open(server)?),
            Way::Client => Box::new(tools::Library::open(server)?),
            Way::CommandLine => Box::new(CommandLine(server)),
        };
        Ok(Self { server, caller, speaker, laps_begun: 0, body_bytes: 16, depth: 1, is_probed: false })
    }

    /// Plays each tour for `duration`, and at least once.
    pub fn tour(&mut self, tours: &[&str], duration: Duration, timings: &mut Timings) -> Result<()> {
        tours.iter().try_for_each(|tour| {
            let started = Instant::now();
            self.play(tour, |laps| laps == 0 || started.elapsed() < duration, timings)
        })
    }

    /// Plays so many laps of a tour that leaves something behind, in long pipelines.
    pub fn fill(&mut self, tour: &str, count: usize, timings: &mut Timings) -> Result<()> {
        self.depth = count.min(FILLING_DEPTH);
        self.play(tour, |laps| laps < count, timings)
    }

    fn play(&mut self, tour: &str, goes_on: impl Fn(usize) -> bool, timings: &mut Timings) -> Result<()> {
        let mine = steps(tour).filter(|step| step.is_for(self.speaker));
        let mut steps: Vec<_> = mine.map(|step| (step, Times::default())).collect();
        let (body, first) = (body(0, self.body_bytes), self.laps_begun);
        while !steps.is_empty() && goes_on(self.laps_begun - first) {
            let numbers = self.laps_begun..self.laps_begun + self.depth;
            self.laps_begun = numbers.end;
            let mut laps: Vec<_> = numbers.map(|number| Lap { number, body: &body, id: String::new() }).collect();
            steps.iter_mut().try_for_each(|(step, times)| self.take(step, &mut laps, times))?;
        }
        for (step, Times { seconds, stalls, .. }) in steps {
            let (Some(row), typical) = (step.row, Sample::of(median(seconds))) else { continue };
            timings.insert(row, stalls.iter().fold(typical, Sample::with_stalls));
        }
        Ok(())
    }

    fn take(&mut self, step: &Step, laps: &mut [Lap], times: &mut Times) -> Result<()> {
        let requests: Vec<_> = laps.iter().map(|lap| lap.fill_in(step.request)).collect();
        let (replies, took) = if self.is_probed && times.latest.is_none_or(|latest| latest > WORTH_PROBING) {
            let ((replies, took), stalls) = probe::during(self.server, || self.caller.call(&requests))?;
            if took > WORTH_PROBING {
                times.stalls.get_or_insert_default().merge(&stalls);
            }
            (replies, took)
        } else {
            self.caller.call(&requests)?
        };
        times.latest = Some(took);
        times.seconds.push(took.as_secs_f64() / laps.len() as f64);
        laps.iter_mut().zip(replies).try_for_each(|(lap, reply)| lap.check(step, &reply))
    }
}

/// The verbs that Ringpost's `help` lists.
pub fn verbs_served(server: &Server) -> Result<Vec<String>> {
    let help = text::Text::open(server)?.items("help")?;
    Ok(help.iter().filter_map(|line| line.split(' ').next()).map(String::from).collect())
}

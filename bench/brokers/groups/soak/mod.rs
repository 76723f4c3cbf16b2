//! Mixed traffic for a long time, and through crashes. Each kind of traffic keeps a ledger of what it was promised,
//! and fails the run if anything is lost, doubled or stuck.

mod jobs;
mod queue;
mod topic;

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fastrand::Rng;
use rustix::process::Signal;

use super::faults::LoopDisk;
use crate::connection::Connection;
use crate::contender::{Contender, RINGPOST};
use crate::options::Options;
use crate::report::{Goal, Unit};
use crate::sample::Sample;
use crate::scenario::{Group, Measure, Scenario};
use crate::server::Server;

/// Checkpoints come every second or so, which puts some of the crashes inside one.
const CHECKPOINTING: Contender = RINGPOST.with(RINGPOST.label, "--set storage.checkpoint_garbage=4MiB");
const GROWTH_PERCENT_MAX: f64 = 25.0;
const LIFE_MAX: Duration = Duration::from_millis(400);
const GAUGE_INTERVAL: Duration = Duration::from_millis(50);

trait Traffic: Send {
    /// Checks what a restarted server holds against the ledger, then works until the server dies.
    fn run(&mut self, port: u16, rng: &mut Rng) -> Result<()>;

    /// Learns that removals since the last start may have been undone.
    fn note_power_cut(&mut self) {}

    /// Takes out all that is left, checks that it is all that should be, and returns how many messages or jobs passed.
    fn finish(&mut self, connection: &mut Connection) -> Result<usize>;
}

pub fn soak() -> Group {
    let levelling = ["memory", "descriptors", "disk"].map(|gauge| {
        Measure::new(format!("growth of peak {gauge} in the last third"), Unit::Percent)
            .aiming([Goal::result(GROWTH_PERCENT_MAX)])
    });
    let measures = levelling.into_iter().chain([Measure::rate("messages and jobs checked")]);
    let scenario = Scenario::new(measures).on(&[CHECKPOINTING], |server, options| {
        let mut mix = Mix::new(options);
        let growth = mix.run_and_kill(server, |server| watch_growth(server, options.soak / 2))?;
        while mix.started.elapsed() < options.soak {
            mix.restart_and_kill(server, Duration::from_secs(5))?;
        }
        Ok([growth.to_vec(), vec![mix.finish(server)?]].concat())
    });
    Group::new("soak", "Soak: half of the time in one process, and half with crashes", [scenario.once()])
}

pub fn crashes() -> Group {
    let scenario =
        Scenario::new([Measure::rate("messages and jobs checked")]).on(&[CHECKPOINTING], |server, options| {
            let mut mix = Mix::new(options);
            (0..options.scaled(100)).try_for_each(|_| mix.restart_and_kill(server, LIFE_MAX))?;
            mix.finish(server)
        });
    let with_power_cuts = Scenario::new([Measure::rate("the same, losing all unsynced bytes each time")])
        .on(&[CHECKPOINTING], power_cuts);
    let scenarios = [scenario].into_iter().chain(LoopDisk::is_possible().then_some(with_power_cuts));
    Group::new("crashes", "100 rounds of kill -9, on 1 to 4 cores", scenarios.map(Scenario::once))
}

fn power_cuts(server: &mut Server, options: &Options) -> Result<Sample> {
    let (disk, mut mix) = (LoopDisk::under(server, 512)?, Mix::new(options));
    for _ in 0..options.scaled(100) {
        mix.restart_and_kill(server, LIFE_MAX)?;
        disk.cut_power()?;
        mix.traffic.iter_mut().for_each(|traffic| traffic.note_power_cut());
    }
    mix.finish(server)
}

/// How far each gauge's peak in the last third of `period` exceeds its peak in the middle third.
fn watch_growth(server: &Server, period: Duration) -> Result<[Sample; 3]> {
    let peaks = || {
        let (started, mut peaks) = (Instant::now(), [0.0_f64; 3]);
        while started.elapsed() < period / 3 {
            sleep(GAUGE_INTERVAL);
            let gauges = [server.resident_bytes()?, server.descriptors()? as f64, server.disk_bytes()?];
            peaks = std::array::from_fn(|gauge| peaks[gauge].max(gauges[gauge]));
        }
        anyhow::Ok(peaks)
    };
    let [_, middle, last] = [peaks()?, peaks()?, peaks()?];
    Ok(std::array::from_fn(|gauge| Sample::of(100.0 * (last[gauge] / middle[gauge] - 1.0))))
}

struct Mix {
    traffic: Vec<Box<dyn Traffic>>,
    rng: Rng,
    started: Instant,
}

impl Mix {
    fn new(options: &Options) -> Self {
        let mut traffic: Vec<Box<dyn Traffic>> = vec![Box::new(topic::Topic::default())];
        for index in 0..2 {
            traffic.push(Box::new(queue::Queue::new(index)));
            traffic.push(Box::new(jobs::Jobs::new(index)));
        }
        Self { traffic, rng: Rng::with_seed(options.seed), started: Instant::now() }
    }

    fn restart_and_kill(&mut self, server: &mut Server, life_max: Duration) -> Result<()> {
        server.launch_on(self.rng.usize(1..=4))?;
        let life = life_max.mul_f64(self.rng.f64());
        self.run_and_kill(server, |_| {
            sleep(life);
            Ok(())
        })
    }

    fn run_and_kill<T>(&mut self, server: &mut Server, meanwhile: impl FnOnce(&Server) -> Result<T>) -> Result<T> {
        let (port, is_killed) = (server.port, &AtomicBool::new(false));
        thread::scope(|scope| {
            let threads = self.traffic.iter_mut().map(|traffic| {
                let mut rng = self.rng.fork();
                scope.spawn(move || match traffic.run(port, &mut rng) {
                    Err(error) if error.is::<std::io::Error>() && is_killed.load(Ordering::SeqCst) => Ok(()),
                    outcome => outcome,
                })
            });
            let threads: Vec<_> = threads.collect();
            let result = meanwhile(server);
            is_killed.store(true, Ordering::SeqCst);
            server.stop(Signal::KILL)?;
            threads.into_iter().try_for_each(|thread| thread.join().expect("the traffic does not panic"))?;
            result
        })
    }

    fn finish(mut self, server: &mut Server) -> Result<Sample> {
        server.launch()?;
        let passed = self.traffic.iter_mut().map(|traffic| traffic.finish(&mut server.connect()?));
        let passed = passed.sum::<Result<usize>>().context("at the end")?;
        Ok(Sample::of(passed as f64 / self.started.elapsed().as_secs_f64()))
    }
}

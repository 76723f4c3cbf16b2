//! Latency at a fixed rate, as another client would see it while something else goes on.
//!
//! A request goes out when it is due, whether or not the earlier ones have been answered, and its latency runs from
//! then. So a stall counts against every request that it held up: there is no coordinated omission.

use std::io::{Read, Write};
use std::num::NonZero;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, poll};

use crate::dialect::{Exchange, Matcher, body};
use crate::sample::{Latencies, Sample};
use crate::server::Server;
use crate::stream::Stream;

const INTERVAL: Duration = Duration::from_micros(500);

/// While `work` runs, sends to and receives from a queue on each core in turn, 2,000 times a second.
pub fn during<T>(server: &Server, work: impl FnOnce() -> Result<T>) -> Result<(T, Latencies)> {
    let (dialect, body) = (server.contender.dialect, body(0, 16));
    let queues: Vec<_> = (0..server.cores).map(|core| server.name_on_core("probe", core)).collect();
    let sends = queues.iter().map(|queue| dialect.send(queue, &body, None));
    let mut probe = Probe {
        stream: server.connect()?.into_stream(),
        script: sends.chain(queues.iter().map(|queue| dialect.recv(queue, &body))).collect(),
        started: Instant::now(),
        sent: 0,
        answered: 0,
        matcher: Matcher::default(),
        latencies: Latencies::default(),
    };
    // By default the kernel may add 50 µs to a wait, which would be charged to the server. New threads inherit this.
    rustix::thread::set_current_timer_slack(NonZero::new(1))?;
    let result = alongside(work, || probe.step().context("the probe"))?;
    while probe.answered < probe.sent {
        probe.read()?;
    }
    Ok((result, probe.latencies))
}

struct Probe {
    stream: Box<dyn Stream>,
    script: Vec<Exchange>,
    started: Instant,
    sent: usize,
    answered: usize,
    matcher: Matcher,
    latencies: Latencies,
}

impl Probe {
    fn due(&self, request: usize) -> Instant {
        self.started + INTERVAL * request as u32
    }

    fn step(&mut self) -> Result<()> {
        let wait = self.due(self.sent).saturating_duration_since(Instant::now());
        if poll(&mut [PollFd::new(self.stream.socket(), PollFlags::IN)], Some(&wait.try_into()?))? > 0 {
            return self.read();
        }
        self.stream.write_all(&self.script[self.sent % self.script.len()].request)?;
        self.sent += 1;
        Ok(())
    }

    fn read(&mut self) -> Result<()> {
        let mut buffer = [0; 4096];
        let length = self.stream.read(&mut buffer)?;
        ensure!(length > 0, "the server closed the connection");
        let mut received = &buffer[..length];
        while !received.is_empty() {
            if self.matcher.advance(&self.script[self.answered % self.script.len()].reply, &mut received)? {
                self.latencies.record(self.due(self.answered).elapsed());
                self.answered += 1;
            }
        }
        Ok(())
    }
}

/// The figure that `work` yields, with the latencies that the probe saw meanwhile.
pub fn beside(server: &Server, work: impl FnOnce() -> Result<f64>) -> Result<Sample> {
    during(server, work).map(|(result, latencies)| Sample::of(result).with_stalls(&latencies))
}

/// Repeats `step` on another thread for as long as `work` runs, and at least once.
pub fn alongside<T>(work: impl FnOnce() -> Result<T>, mut step: impl FnMut() -> Result<()> + Send) -> Result<T> {
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        let repeater = scope.spawn(|| {
            loop {
                step()?;
                if is_over.load(Ordering::Relaxed) {
                    return anyhow::Ok(());
                }
            }
        });
        let result = work();
        is_over.store(true, Ordering::Relaxed);
        repeater.join().expect("the step does not panic")?;
        result
    })
}

//! What one run of one server yields.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use hdrhistogram::Histogram;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::server::Server;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Figure {
    /// What the measure is about, in the measure's unit.
    Result,
    P50,
    P99,
    P999,
    Worst,
    ServerCpu,
    ClientCpu,
    Memory,
}

/// Times are in seconds, and sizes in bytes. The default has no figures, for work that a server cannot do.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Sample(BTreeMap<Figure, f64>);

impl Sample {
    pub fn of(result: f64) -> Self {
        Self(BTreeMap::from([(Figure::Result, result)]))
    }

    pub fn with_latencies(mut self, latencies: &Latencies) -> Self {
        for (figure, quantile) in [(Figure::P50, 0.5), (Figure::P99, 0.99), (Figure::P999, 0.999)] {
            self.0.insert(figure, latencies.seconds_at(quantile));
        }
        self
    }

    /// As `with_latencies`, and the worst one too.
    pub fn with_stalls(mut self, latencies: &Latencies) -> Self {
        self.0.insert(Figure::Worst, latencies.seconds_at(1.0));
        self.with_latencies(latencies)
    }

    pub fn get(&self, figure: Figure) -> Option<f64> {
        self.0.get(&figure).copied()
    }

    pub fn result(&self) -> f64 {
        self.0[&Figure::Result]
    }

    /// The median of each figure, taken on its own. There must be at least one sample.
    pub fn median(samples: &[Self]) -> Self {
        let median_of = |figure| median(samples.iter().filter_map(|sample| sample.get(figure)).collect());
        Self(samples[0].0.keys().map(|&figure| (figure, median_of(figure))).collect())
    }
}

impl From<Sample> for Vec<Sample> {
    fn from(sample: Sample) -> Self {
        vec![sample]
    }
}

/// Times some work, and the CPU that the server and this process spend on it.
pub struct Stopwatch {
    started: Instant,
    server_cpu: Duration,
    client_cpu: Duration,
}

impl Stopwatch {
    pub fn start(server: &Server) -> Result<Self> {
        let client_cpu = clock_gettime(ClockId::ProcessCPUTime).try_into()?;
        Ok(Self { server_cpu: server.cpu_time()?, client_cpu, started: Instant::now() })
    }

    /// The rate of the work, the CPU time for each operation, and the server's memory now.
    pub fn rate(self, server: &Server, operations: usize) -> Result<Sample> {
        let (end, operations) = (Self::start(server)?, operations as f64);
        Ok(Sample(BTreeMap::from([
            (Figure::Result, operations / (end.started - self.started).as_secs_f64()),
            (Figure::ServerCpu, (end.server_cpu - self.server_cpu).as_secs_f64() / operations),
            (Figure::ClientCpu, (end.client_cpu - self.client_cpu).as_secs_f64() / operations),
            (Figure::Memory, server.resident_bytes()?),
        ])))
    }
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

pub struct Latencies(Histogram<u64>);

impl Default for Latencies {
    fn default() -> Self {
        Self(Histogram::new(3).expect("three significant figures are supported"))
    }
}

impl Latencies {
    pub fn record(&mut self, latency: Duration) {
        self.0 += latency.as_nanos() as u64;
    }

    pub fn merge(&mut self, other: &Self) {
        self.0 += &other.0;
    }

    pub fn seconds_at(&self, quantile: f64) -> f64 {
        self.0.value_at_quantile(quantile) as f64 / 1e9
    }
}

//! The command line.

use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;

/// Measures Ringpost beside each peer that is installed, and prints Markdown tables.
///
/// Servers inherit the environment, so RINGPOST_* variables change Ringpost's settings.
#[derive(Parser)]
pub struct Options {
    /// Names of groups, or parts of the names that --list prints [default: every group]
    pub filters: Vec<String>,
    /// Print the names of the measurements and stop
    #[arg(long)]
    pub list: bool,
    /// Short runs on a tenth of the data: for tuning, not for quoting
    #[arg(long)]
    pub quick: bool,
    /// Runs of each server in each scenario
    #[arg(long, default_value = "3")]
    pub rounds: NonZero<usize>,
    /// Length of a timed run [default: 1s, or 250ms with --quick]
    #[arg(long, value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
    /// Length of the soak
    #[arg(long, default_value = "1m", value_parser = humantime::parse_duration)]
    pub soak: Duration,
    /// Seed of the choices that the soak and the crash rounds make
    #[arg(long, default_value = "1")]
    pub seed: u64,
    /// Leave the peers out
    #[arg(long)]
    pub alone: bool,
    /// Ringpost's core count [default: all]
    #[arg(long)]
    cores: Option<NonZero<usize>>,
    /// Where the servers keep their data; it should be on a real disk
    #[arg(long, default_value = option_env!("CARGO_TARGET_TMPDIR").unwrap_or("/var/tmp"))]
    pub scratch: PathBuf,

    /// Save the results
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub json: Option<PathBuf>,
    /// Draw the headline results as SVG
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub chart: Option<PathBuf>,
    /// Replace each group's table in a Markdown page
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub update: Option<PathBuf>,
    /// Read saved results instead of measuring
    #[arg(long, value_name = "FILE", num_args = 1.., help_heading = "Output")]
    pub replay: Vec<PathBuf>,

    #[command(flatten, next_help_heading = "Programs (a path, or a name on PATH)")]
    pub programs: Programs,

    /// Passed by `cargo bench`.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

#[derive(clap::Args)]
pub struct Programs {
    #[arg(long, default_value = option_env!("CARGO_BIN_EXE_ringpost").unwrap_or("ringpost"))]
    pub ringpost: PathBuf,
    /// Another build of Ringpost, to run beside the first server of each scenario
    #[arg(long)]
    pub baseline: Option<PathBuf>,
    #[arg(long, default_value = "zigmq")]
    pub zigmq: PathBuf,
    #[arg(long, default_value = "redis-server")]
    pub redis: PathBuf,
    #[arg(long, default_value = "nats-server")]
    pub nats: PathBuf,
    #[arg(long, default_value = "beanstalkd")]
    pub beanstalkd: PathBuf,
    #[arg(long, default_value = "zizq")]
    pub zizq: PathBuf,
    /// GoMQ's compiled tests, which hold its benchmarks
    #[arg(long, default_value = "gomq.test")]
    pub gomq: PathBuf,
}

impl Options {
    pub fn duration(&self) -> Duration {
        self.duration.unwrap_or(Duration::from_millis(if self.quick { 250 } else { 1000 }))
    }

    /// How many messages or jobs to use where a full run uses `count`.
    pub fn scaled(&self, count: usize) -> usize {
        if self.quick { count / 10 } else { count }
    }

    /// How long to let a server settle where a full run gives it `seconds`.
    pub fn pause(&self, seconds: u64) -> Duration {
        Duration::from_secs(seconds) / if self.quick { 4 } else { 1 }
    }

    pub fn cores(&self) -> usize {
        self.cores.or_else(|| std::thread::available_parallelism().ok()).map_or(1, NonZero::get)
    }
}

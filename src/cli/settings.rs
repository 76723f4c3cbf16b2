//! The flags that choose a server's settings, and `ringpost check-config`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use super::Outcome;
use crate::access::Policy;
use crate::config::{Config, ConfigError, Override, Sources};
use crate::zone;

const QUIET_VARIABLE: &str = "RINGPOST_QUIET";

/// Values stay text here, so that a flag, a variable and the file share one parser and one set of messages.
#[derive(clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "Server settings")]
pub(super) struct SettingFlags {
    /// Read settings from this TOML file; flags and variables, such as RINGPOST_DATA_DIR for --data-dir, override it
    #[arg(long, short, value_name = "FILE", env = "RINGPOST_CONFIG")]
    config: Option<PathBuf>,
    /// The address to listen on [default: 127.0.0.1]
    #[arg(long, value_name = "ADDRESS")]
    host: Option<String>,
    /// The text protocol's port; 0 picks a free one [default: 8388]
    #[arg(long)]
    port: Option<String>,
    /// The HTTP port; 0 picks a free one [default: 7890]
    #[arg(long, value_name = "PORT")]
    http_port: Option<String>,
    /// Do not serve HTTP
    #[arg(long)]
    no_http: bool,
    /// Serve the text protocol on this Unix socket too
    #[arg(long, value_name = "PATH")]
    unix_socket: Option<String>,
    /// Threads that serve clients [default: one for each CPU]
    #[arg(long, value_name = "COUNT")]
    cores: Option<String>,
    /// The folder that holds the data [default: ringpost-data]
    #[arg(long, value_name = "FOLDER")]
    data_dir: Option<String>,
    /// Keep everything in memory, and touch no disk
    #[arg(long)]
    memory: bool,
    /// When a change is synced: always before its reply, or at an interval [default: always]
    #[arg(long, value_name = "MODE")]
    sync: Option<String>,
    /// The capacity that a queue starts with [default: 1024]
    #[arg(long, value_name = "COUNT")]
    capacity: Option<String>,
    /// The length at which a queue refuses messages; raised to --capacity if lower [default: 1000000]
    #[arg(long, value_name = "COUNT")]
    max_capacity: Option<String>,
    /// The memory past which producers are refused, such as 2GiB [default: half of what is available]
    #[arg(long, value_name = "SIZE")]
    max_memory: Option<String>,
    /// One of error, warn, info, debug and trace [default: info]
    #[arg(long, value_name = "LEVEL")]
    log_level: Option<String>,
    /// Any other setting, such as limits.max_message_size=4MiB; can be repeated
    #[arg(long, value_name = "SECTION.KEY=VALUE", value_parser = parse_assignment)]
    set: Vec<Override>,
}

impl SettingFlags {
    /// Reads the file, the environment and these flags.
    pub(super) fn load(&self) -> Result<Config, ConfigError> {
        let mut overrides = Override::from_environment(std::env::vars_os())?;
        overrides.extend(self.get_flag_overrides()?.into_iter().chain(self.set.iter().cloned()));
        Sources { file: self.config.clone(), overrides }.load()
    }

    fn get_flag_overrides(&self) -> Result<Vec<Override>, ConfigError> {
        let flags = [
            ("host", self.host.as_deref()),
            ("port", self.port.as_deref()),
            ("http_port", self.http_port.as_deref()),
            ("no_http", self.no_http.then_some("true")),
            ("unix_socket", self.unix_socket.as_deref()),
            ("cores", self.cores.as_deref()),
            ("data_dir", self.data_dir.as_deref()),
            ("memory", self.memory.then_some("true")),
            ("sync", self.sync.as_deref()),
            ("capacity", self.capacity.as_deref()),
            ("max_capacity", self.max_capacity.as_deref()),
            ("max_memory", self.max_memory.as_deref()),
            ("log_level", self.log_level.as_deref()),
        ];
        let overrides = flags.into_iter().filter_map(|(flag, value)| {
            Some(Override::from_flag(&format!("--{}", flag.replace('_', "-")), flag, value?))
        });
        overrides.collect()
    }
}

fn parse_assignment(assignment: &str) -> Result<Override, &'static str> {
    Override::from_assignment("--set", assignment)
}

pub(super) fn check(settings: &SettingFlags, quiet: bool) -> Outcome {
    let config = settings.load()?;
    Policy::load(&config)?;
    zone::check_local_zone()?;
    let quiet_variable = std::env::var(QUIET_VARIABLE).ok();
    if !quiet && !quiet_variable.map_or(Ok(false), |value| Override::parse_boolean(QUIET_VARIABLE, &value))? {
        io::stdout().write_all(config.to_toml()?.as_bytes())?;
    }
    Ok(ExitCode::SUCCESS)
}

//! The command line. With no subcommand, `ringpost` serves.

mod logging;
mod progress;
mod remote;
mod serve;
mod settings;
mod signals;
mod storage;
mod supervisor;
mod systemd;

use std::error::Error;
use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use settings::SettingFlags;

/// How a subcommand ended. An error is printed, and exits with status 1.
type Outcome = Result<ExitCode, Box<dyn Error + Send + Sync>>;

/// Queues, publish/subscribe and durable background jobs. With no command, runs the server.
#[derive(Parser)]
#[command(name = "ringpost", version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    settings: SettingFlags,
}

#[derive(Subcommand)]
enum Command {
    /// Run the server
    Serve(SettingFlags),
    /// Check the server's settings, and print those that it would run with
    CheckConfig {
        #[arg(long, short, help = "Print nothing unless there is a fault")]
        quiet: bool,
        #[command(flatten)]
        settings: SettingFlags,
    },
    /// Check a data folder that no server is using, and change nothing
    Verify(SettingFlags),
    /// Save all that can be read from a damaged data folder, keeping its files as they were
    Repair(SettingFlags),
    /// Fill an empty data folder from a backup
    Restore {
        /// What `ringpost backup` wrote
        file: std::path::PathBuf,
        #[command(flatten)]
        settings: SettingFlags,
    },
    #[command(flatten)]
    Remote(remote::Command),
    /// Print the script that completes commands in a shell
    Completions { shell: clap_complete::Shell },
}

/// Runs the command that the process's arguments name.
pub fn run() -> ExitCode {
    let is_supervisor = std::env::args_os().next().is_some_and(|name| name == supervisor::PROCESS_NAME);
    let outcome = if is_supervisor { supervisor::run_supervisor() } else { run_command(Cli::parse()) };
    outcome.unwrap_or_else(|error| {
        logging::report_failure(&error);
        ExitCode::FAILURE
    })
}

fn run_command(cli: Cli) -> Outcome {
    match cli.command.unwrap_or(Command::Serve(cli.settings)) {
        Command::Serve(settings) => serve::run(&settings),
        Command::CheckConfig { quiet, settings } => settings::check(&settings, quiet),
        Command::Verify(settings) => storage::verify(&settings),
        Command::Repair(settings) => storage::repair(&settings),
        Command::Restore { file, settings } => storage::restore(&file, &settings),
        Command::Remote(command) => Ok(command.run()),
        Command::Completions { shell } => print_completions(shell),
    }
}

fn print_completions(shell: clap_complete::Shell) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "ringpost", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

/// As in "1 job" and "2 jobs".
fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

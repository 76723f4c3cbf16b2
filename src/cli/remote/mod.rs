//! The subcommands that talk to a running server, through [`Client`].

mod backpressure;
mod backup;
mod cron;
mod enqueue;
mod input;
mod jobs;
mod output;
mod overview;
mod receive;
mod send;
mod target;
mod work;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Args, Subcommand};

use self::output::{Output, printable};
use self::target::Target;
use crate::client::{self, Client};

#[derive(Subcommand)]
pub enum Command {
    /// Add messages to a queue
    Send(Remote<send::Send>),
    /// Remove messages from a queue, and print them
    Recv(Remote<receive::Recv>),
    /// Publish messages to a topic
    Pub(Remote<send::Publish>),
    /// Print what is published to some topics
    Sub(Remote<receive::Subscribe>),
    /// List the queues and their lengths
    Queues(Remote<overview::Queues>),
    /// List the topics that have subscribers
    Topics(Remote<overview::Topics>),
    /// Print the server's counters and latencies
    Info(Remote<overview::Info>),
    /// Add jobs to a job queue
    Enqueue(Remote<enqueue::Enqueue>),
    /// Find, retry and delete jobs
    Jobs(Remote<jobs::Jobs>),
    /// Show and change recurring jobs
    Cron(Remote<cron::Cron>),
    /// Run a program for each job
    Work(Remote<work::Work>),
    /// Copy all that a running server has stored to a file
    Backup(Remote<backup::Backup>),
}

impl Command {
    pub fn run(self) -> ExitCode {
        match self {
            Self::Send(command) => command.run(),
            Self::Recv(command) => command.run(),
            Self::Pub(command) => command.run(),
            Self::Sub(command) => command.run(),
            Self::Queues(command) => command.run(),
            Self::Topics(command) => command.run(),
            Self::Info(command) => command.run(),
            Self::Enqueue(command) => command.run(),
            Self::Jobs(command) => command.run(),
            Self::Cron(command) => command.run(),
            Self::Work(command) => command.run(),
            Self::Backup(command) => command.run(),
        }
    }
}

/// One subcommand's own arguments, and what it does with them.
pub trait Action: Args {
    async fn run(self, client: &Client, output: &mut Output) -> Result<(), Stop>;
}

#[derive(Args)]
pub struct Remote<A: Action> {
    #[command(flatten)]
    action: A,
    /// Print JSON, one value a line
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

impl<A: Action> Remote<A> {
    fn run(self) -> ExitCode {
        let mut output = Output::new(self.json);
        let outcome = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Stop::from).and_then(
            |runtime| runtime.block_on(async { self.action.run(&self.target.connect().await?, &mut output).await }),
        );
        // The error of the action takes precedence, because it may say where to resume.
        match outcome.and(output.flush().map_err(Stop::from)) {
            Ok(()) => ExitCode::SUCCESS,
            Err(Stop { exit, why }) => {
                if !why.is_empty() {
                    // `eprintln!` would panic if standard error is the same closed pipe.
                    _ = writeln!(io::stderr(), "ringpost: {}", printable(&why));
                }
                ExitCode::from(exit as u8)
            }
        }
    }
}

/// Why a subcommand ended early.
pub struct Stop {
    exit: Exit,
    why: String,
}

/// Exit statuses.
#[derive(Clone, Copy)]
enum Exit {
    Failed = 1,
    /// What clap exits with too.
    Usage = 2,
    NothingThere = 3,
    TryLater = 4,
    Denied = 5,
    /// What a shell shows for a program ended by SIGPIPE.
    OutputClosed = 141,
}

impl Stop {
    fn failed(why: impl ToString) -> Self {
        Self { exit: Exit::Failed, why: why.to_string() }
    }

    fn usage(why: impl ToString) -> Self {
        Self { exit: Exit::Usage, why: why.to_string() }
    }

    fn explained(self, explain: impl FnOnce(String) -> String) -> Self {
        Self { why: explain(self.why), ..self }
    }
}

impl From<client::Error> for Stop {
    fn from(error: client::Error) -> Self {
        let exit = match error {
            client::Error::NotFound(_) => Exit::NothingThere,
            client::Error::Denied(_) | client::Error::Tls(_) => Exit::Denied,
            _ if error.is_transient() => Exit::TryLater,
            _ => Exit::Failed,
        };
        Self { exit, why: error.to_string() }
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self { exit: Exit::OutputClosed, why: String::new() },
            _ => Self::failed(error),
        }
    }
}

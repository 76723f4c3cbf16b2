//! `work`: runs a program for each job, with the payload on its standard input and its exit status as the result.

use std::ffi::OsString;
use std::future::pending;
use std::io;
use std::num::NonZero;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use clap::Args;
use futures_lite::future::or;
use rustix::io::Errno;
use signal_hook::consts::{SIGINT, SIGTERM};
use tokio::io::AsyncReadExt;
use tokio::process::ChildStderr;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{RwLock, mpsc, watch};
use tokio::time::sleep;
use tracing::info;

use super::output::Output;
use super::{Action, Stop};
use crate::cli::logging::Logging;
use crate::cli::supervisor::{SupervisorHandle, reap_children};
use crate::client::{Client, Failure, Handler, Job, Worker};
use crate::config::LogLevel;

/// How much of the end of a failed program's standard error is kept with the job.
const STDERR_BYTES_KEPT: usize = 4096;
/// A program may leave behind a process that holds its standard error open.
const STDERR_WAIT: Duration = Duration::from_millis(250);
const SHUTDOWN_SIGNALS: [i32; 2] = [SIGINT, SIGTERM];
/// How much later than its program the worker may receive a shutdown signal that was sent to both.
const SHUTDOWN_SIGNAL_SKEW: Duration = Duration::from_millis(500);

#[derive(Args)]
pub struct Work {
    /// The job queues to take from
    #[arg(value_name = "QUEUE", required = true, value_delimiter = ',')]
    queues: Vec<String>,
    /// How many programs may run at once
    #[arg(long, short, value_name = "COUNT", default_value = "1")]
    concurrency: NonZero<usize>,
    /// Exit statuses that make the job dead at once, with no retry
    #[arg(long, value_name = "STATUS", value_delimiter = ',', value_parser = clap::value_parser!(i32).range(1..256))]
    dead_on: Vec<i32>,
    /// The program and its arguments; no shell is involved
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Action for Work {
    async fn run(self, client: &Client, _: &mut Output) -> Result<(), Stop> {
        Logging::start(LogLevel::Info);
        let (unrunnable, mut why_unrunnable) = mpsc::channel(1);
        let is_stopping = Arc::new(AtomicBool::new(false));
        let program = Program {
            command: self.command,
            dead_on: self.dead_on,
            unrunnable,
            client: client.clone(),
            is_stopping: Arc::clone(&is_stopping),
            running_programs: RwLock::new(()),
        };
        let worker = Worker::new(client, program).queues(&self.queues).concurrency(self.concurrency.get());
        let handle = worker.handle();

        let (mut interrupts, mut terminations) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        for number in SHUTDOWN_SIGNALS {
            signal_hook::flag::register(number, Arc::clone(&is_stopping))?;
        }
        // The children are the supervisors and, for PID 1, every orphan in the namespace.
        let mut child_exits = signal(SignalKind::child())?;
        tokio::spawn(async move {
            loop {
                reap_children(|_, _| {});
                child_exits.recv().await;
            }
        });
        let mut next_signal = async || or(interrupts.recv(), terminations.recv()).await;
        let second_signal = async {
            next_signal().await;
            info!("stopping once the running jobs end; signal again to kill them");
            handle.stop();
            next_signal().await;
        };
        info!(queues = self.queues.join(","), "working");
        // Dropping the worker kills it, and so returns its jobs without counting a failure against them.
        tokio::select! {
            outcome = worker.run() => Ok(outcome?),
            () = second_signal => Err(Stop::failed("killed; the jobs that were running will be delivered again")),
            Some(why) = why_unrunnable.recv() => Err(Stop::failed(why)),
        }
    }
}

struct Program {
    command: Vec<OsString>,
    dead_on: Vec<i32>,
    /// Ends the worker: a mistyped command must not use up the retries of every job in the queue.
    unrunnable: mpsc::Sender<String>,
    client: Client,
    /// Set in the signal handler, so it is visible before the exit of a program that received the same signal.
    is_stopping: Arc<AtomicBool>,
    /// Each running program holds a read lock.
    running_programs: RwLock<()>,
}

impl Handler for Program {
    async fn handle(&self, job: Job) -> Result<(), Failure> {
        self.handle_with_timeout(job, pending()).await
    }

    async fn handle_with_timeout(&self, job: Job, expiry: impl Future<Output = ()> + Send) -> Result<(), Failure> {
        let running_guard = self.running_programs.read().await;
        let (mut supervisor, stderr) = match self.spawn_program(&job).await {
            Err(error) if !is_shortage(&error) => {
                let _ = self.unrunnable.try_send(format!("cannot run {}: {error}", self.command[0].display()));
                return pending().await;
            }
            spawned => spawned?,
        };
        let (tail_writer, tail) = watch::channel(Vec::new());
        let relaying = tokio::spawn(relay(stderr, tail_writer));

        let status = tokio::select! {
            biased;
            status = supervisor.wait_for_program() => status,
            () = expiry => {
                supervisor.terminate_descendants().await;
                return Err(Failure::new("the program was terminated at the job's timeout").error_type("Timeout"));
            }
        };
        if status.is_some_and(|status| status.success()) {
            // Its background processes may run until the worker exits.
            tokio::spawn(async move { supervisor.wait_for_descendants().await });
            let _ = tokio::time::timeout(STDERR_WAIT, relaying).await;
            return Ok(());
        }

        let cleanup = async {
            // Its background processes must not run concurrently with the retry.
            supervisor.terminate_descendants().await;
            let _ = tokio::time::timeout(STDERR_WAIT, relaying).await;
            drop(running_guard);
            let is_permanent = status.and_then(|status| status.code()).is_some_and(|code| self.dead_on.contains(&code));
            if !is_permanent && self.is_interrupted_by_shutdown(status).await {
                // The job returns to its queue when the worker disconnects, after the other programs have exited.
                drop(self.running_programs.write().await);
                return Failure::unreported("the program failed during shutdown, so no attempt is counted");
            }
            let message =
                status.map_or_else(|| "the program's supervisor was killed".into(), |status| status.to_string());
            let mut failure = Failure::new(message).error_type("program");
            if !tail.borrow().is_empty() {
                failure = failure.backtrace(String::from_utf8_lossy(&tail.borrow()));
            }
            if is_permanent { failure.permanent() } else { failure }
        };
        Err(or(cleanup, self.keep_extending_lease(&job)).await)
    }
}

impl Program {
    async fn spawn_program(&self, job: &Job) -> io::Result<(SupervisorHandle, ChildStderr)> {
        let (attempt, lease) = ((u64::from(job.attempts) + 1).to_string(), job.lease().unwrap_or(0).to_string());
        let environment = [
            ("RINGPOST_JOB_ID", job.id.as_str()),
            ("RINGPOST_JOB_TYPE", &job.kind),
            ("RINGPOST_JOB_QUEUE", &job.queue),
            ("RINGPOST_JOB_ATTEMPT", &attempt),
            ("RINGPOST_JOB_LEASE", &lease),
        ];
        let stdin = format!("{}\n", job.payload_json().unwrap_or("null"));
        SupervisorHandle::spawn_program(&self.command, &environment, stdin).await
    }

    /// A program may catch the shutdown signal and exit with any status, so every failure during shutdown qualifies.
    async fn is_interrupted_by_shutdown(&self, status: Option<ExitStatus>) -> bool {
        // A shell exits with 128 plus the number of the signal that ended its child.
        let signal_number = status.and_then(|status| status.signal().or(status.code().map(|code| code - 128)));
        let is_signalled = signal_number.is_none_or(|number| SHUTDOWN_SIGNALS.contains(&number));
        if is_signalled && !self.is_stopping.load(Ordering::Relaxed) {
            sleep(SHUTDOWN_SIGNAL_SKEW).await;
        }
        self.is_stopping.load(Ordering::Relaxed)
    }

    /// Keeps the job of a program that has exited from timing out. It never returns.
    async fn keep_extending_lease<T>(&self, job: &Job) -> T {
        while let Some(timeout) = job.timeout
            && self.client.extend(job).await.err().is_none_or(|error| error.is_transient())
        {
            sleep(timeout / 4).await;
        }
        pending().await
    }
}

/// Whether the machine lacked something just now. Any other failure to start would meet every job alike.
fn is_shortage(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::AGAIN | Errno::NOMEM | Errno::MFILE | Errno::NFILE | Errno::TXTBSY)
    )
}

/// Passes a program's standard error on to ours, and keeps its end.
async fn relay(mut stderr: ChildStderr, tail: watch::Sender<Vec<u8>>) {
    let mut chunk = vec![0; STDERR_BYTES_KEPT];
    while let Ok(count @ 1..) = stderr.read(&mut chunk).await {
        tail.send_modify(|tail| {
            tail.extend_from_slice(&chunk[..count]);
            tail.drain(..tail.len().saturating_sub(STDERR_BYTES_KEPT));
        });
        let _ = io::Write::write_all(&mut io::stderr(), &chunk[..count]);
    }
}

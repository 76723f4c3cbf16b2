//! The process between `ringpost work` and each program that it runs.
//!
//! ```text
//! ringpost work ── Unix socket ── job-supervisor ── program ── descendants
//! ```
//!
//! A worker that receives SIGKILL cannot clean up, but its socket closes, and the supervisor then kills the program.
//! The supervisor is a child subreaper, so descendants that leave the program's process group are reparented to it.
//! It exits once it has no children.

mod handle;
mod process_tree;

use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, getpid, set_child_subreaper, setsid};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::process::ChildStdin;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep_until};

pub use self::handle::SupervisorHandle;
use self::process_tree::ProcessTree;
pub use self::process_tree::reap_children;

/// The `argv[0]` that selects this mode. It omits "ringpost", so that a kill by name does not match the supervisor.
pub const PROCESS_NAME: &str = "job-supervisor";
/// The time between SIGTERM and SIGKILL.
const GRACE_PERIOD: Duration = Duration::from_secs(5);

/// From the worker. The end of its input means: send SIGKILL now.
#[derive(Serialize, Deserialize)]
enum Request {
    Start { stdin: String },
    Terminate,
}

/// To the worker.
#[derive(Serialize, Deserialize)]
enum Event {
    Started { pid: i32 },
    SpawnFailed { errno: i32 },
    Exited { wait_status: i32 },
}

/// One end of the socket, which carries one JSON value a line.
struct Channel(Lines<BufReader<UnixStream>>);

impl Channel {
    fn new(socket: std::os::unix::net::UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self(BufReader::new(UnixStream::from_std(socket)?).lines()))
    }

    /// Errors are ignored, because `receive_message` reports a peer that has exited.
    async fn send_message(&mut self, message: &impl Serialize) {
        let line = serde_json::to_string(message).expect("messages are plain data") + "\n";
        _ = self.0.get_mut().write_all(line.as_bytes()).await;
    }

    /// `None` once the peer has closed its end. Cancelling this loses nothing.
    async fn receive_message<T: DeserializeOwned>(&mut self) -> Option<T> {
        serde_json::from_str(&self.0.next_line().await.ok()??).ok()
    }
}

/// Supervises the program named by this process's arguments. Standard input is the socket to the worker.
pub fn run_supervisor() -> super::Outcome {
    // In its own session, the program does not receive the SIGINT from Ctrl-C, and no descendant can join a
    // process group that holds unrelated processes.
    setsid()?;
    set_child_subreaper(Some(getpid()))?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(supervise_program())?;
    Ok(ExitCode::SUCCESS)
}

async fn supervise_program() -> io::Result<()> {
    // A service manager signals every process. These are caught, because the program would inherit `SIG_IGN`.
    for kind in [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()] {
        drop(signal(kind)?);
    }
    let mut child_exits = signal(SignalKind::child())?;
    let mut channel = Channel::new(io::stdin().as_fd().try_clone_to_owned()?.into())?;
    let Some(Request::Start { stdin }) = channel.receive_message().await else { return Ok(()) };
    let pid = match spawn_program(stdin) {
        Ok(pid) => pid,
        Err(error) => {
            let errno = Errno::from_io_error(&error).unwrap_or(Errno::INVAL).raw_os_error();
            channel.send_message(&Event::SpawnFailed { errno }).await;
            return Ok(());
        }
    };
    channel.send_message(&Event::Started { pid: pid.as_raw_pid() }).await;

    let (mut tree, mut kill_deadline, mut is_killing) = (ProcessTree::new(pid), None, false);
    loop {
        tokio::select! {
            _ = child_exits.recv() => {}
            request = channel.receive_message(), if !is_killing => match request {
                Some(Request::Terminate) => _ = kill_deadline.get_or_insert(Instant::now() + GRACE_PERIOD),
                _ => is_killing = true,
            },
            () = sleep_until(kill_deadline.unwrap_or_else(Instant::now)), if kill_deadline.is_some() && !is_killing => {
                is_killing = true;
            }
        }
        let (program_status, has_children) = tree.reap_exited();
        if let Some(status) = program_status {
            channel.send_message(&Event::Exited { wait_status: status.as_raw() }).await;
        }
        // Each exit may reparent more descendants to this process, so they are signalled after every SIGCHLD.
        if !has_children {
            return Ok(());
        } else if is_killing {
            tree.kill_groups();
        } else if kill_deadline.is_some() {
            tree.terminate_groups();
        }
    }
}

fn spawn_program(input: String) -> io::Result<Pid> {
    let mut arguments = std::env::args_os().skip(1);
    let program = arguments.next().ok_or(Errno::INVAL)?;
    let mut child = Command::new(program).args(arguments).stdin(Stdio::piped()).process_group(0).spawn()?;
    let stdin = child.stdin.take().expect("stdin is piped");
    // A program need not read its input.
    tokio::spawn(async move { ChildStdin::from_std(stdin)?.write_all(input.as_bytes()).await });
    Ok(Pid::from_child(&child))
}

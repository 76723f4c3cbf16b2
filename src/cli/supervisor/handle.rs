//! The worker's end of a supervisor.

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::net::{Shutdown, shutdown};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::ChildStderr;

use super::{Channel, Event, PROCESS_NAME, Request};

/// Limits the wait for a process that SIGKILL does not end, such as one in uninterruptible sleep.
const KILL_TIMEOUT: Timespec = Timespec { tv_sec: 2, tv_nsec: 0 };

/// A supervised program. Dropping this kills the program and its descendants, and blocks until they have exited.
///
/// The caller must reap the supervisor, with [`reap_children`](super::reap_children).
pub struct SupervisorHandle {
    channel: Channel,
    /// The program's process group, while the program runs.
    program_group: Option<Pid>,
}

impl SupervisorHandle {
    /// Starts `command` with `stdin` as its input, and returns its standard error too.
    pub async fn spawn_program(
        command: &[OsString],
        environment: &[(&str, &str)],
        stdin: String,
    ) -> io::Result<(Self, ChildStderr)> {
        let (worker_socket, supervisor_socket) = UnixStream::pair()?;
        let mut handle = Self { channel: Channel::new(worker_socket)?, program_group: None };
        // This path stays valid when an upgrade replaces the executable.
        let mut supervisor = Command::new("/proc/self/exe")
            .arg0(PROCESS_NAME)
            .args(command)
            .envs(environment.iter().copied())
            .stdin(OwnedFd::from(supervisor_socket))
            .stderr(Stdio::piped())
            .spawn()
            .map_err(|error| match error.kind() {
                io::ErrorKind::NotFound => io::Error::other("/proc is not mounted"),
                _ => error,
            })?;
        let stderr = ChildStderr::from_std(supervisor.stderr.take().expect("stderr is piped"))?;
        handle.channel.send_message(&Request::Start { stdin }).await;
        match handle.channel.receive_message().await {
            Some(Event::Started { pid }) => handle.program_group = Pid::from_raw(pid),
            Some(Event::SpawnFailed { errno }) => return Err(io::Error::from_raw_os_error(errno)),
            // `wait_for_program` reports a supervisor that was killed.
            _ => {}
        }
        Ok((handle, stderr))
    }

    /// The program's exit status, or `None` if the supervisor was killed. Cancelling this loses nothing.
    pub async fn wait_for_program(&mut self) -> Option<ExitStatus> {
        let event = self.channel.receive_message().await;
        let program_group = self.program_group.take();
        if let Some(Event::Exited { wait_status }) = event {
            return Some(ExitStatus::from_raw(wait_status));
        }
        if let Some(group) = program_group {
            _ = kill_process_group(group, Signal::KILL);
        }
        None
    }

    /// Sends SIGTERM to the program and its descendants, then SIGKILL after the grace period, and waits for them.
    pub async fn terminate_descendants(&mut self) {
        self.channel.send_message(&Request::Terminate).await;
        self.wait_for_descendants().await;
    }

    /// Waits until the program and all its descendants have exited.
    pub async fn wait_for_descendants(&mut self) {
        while self.wait_for_program().await.is_some() {}
    }
}

impl Drop for SupervisorHandle {
    fn drop(&mut self) {
        let socket = self.channel.0.get_ref().get_ref();
        _ = shutdown(socket, Shutdown::Write);
        // The job's redelivery may start as soon as this returns. `POLLHUP` means that the supervisor has exited.
        _ = retry_on_intr(|| poll(&mut [PollFd::new(socket, PollFlags::empty())], Some(&KILL_TIMEOUT)));
    }
}

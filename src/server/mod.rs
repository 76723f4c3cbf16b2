//! The handle to a whole server, through which its cores are ordered to take each step together.

mod core_thread;
mod reload;
mod start;
mod threads;

use std::net::SocketAddr;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use std::{fmt, io};

use self::core_thread::{ControlCommand, ControlRequest};
pub use self::reload::{ReloadError, Reloaded};
pub use self::start::StartError;
#[cfg(test)]
pub(crate) use self::start::Surroundings;
use crate::access::Gate;
use crate::config::Config;

/// A running server. Dropping it stops it, as [`Server::stop`] does.
///
/// A panic on one of its threads ends the process, since the other cores cannot go on without that one.
///
/// ```
/// use std::io::{BufRead, BufReader, Write};
///
/// let server = ringpost::Server::start(ringpost::config::Config::ephemeral())?;
///
/// let mut socket = std::net::TcpStream::connect(server.addr())?;
/// socket.write_all(b"send greetings hello\n")?;
/// assert_eq!(BufReader::new(socket).lines().next().unwrap()?, "+OK");
/// server.stop()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Server {
    addr: SocketAddr,
    http_addr: Option<SocketAddr>,
    config: Config,
    gate: Gate,
    cores: Vec<flume::Sender<ControlRequest>>,
    /// Owns the rings, and ends when every core has.
    supervisor: Option<JoinHandle<io::Result<()>>>,
}

impl Server {
    /// Where the text protocol is served.
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// Where HTTP is served, if it is on.
    pub fn http_addr(&self) -> Option<SocketAddr> {
        self.http_addr
    }

    /// Whether every core answers within `timeout`.
    pub fn responds(&self, timeout: Duration) -> bool {
        self.run_command(ControlCommand::Ping, Some(timeout))
    }

    /// Answers the requests that have been read, closes the connections, and syncs the log.
    ///
    /// # Errors
    ///
    /// If the log could not be synced.
    pub fn stop(mut self) -> io::Result<()> {
        self.shut_down()
    }

    fn shut_down(&mut self) -> io::Result<()> {
        let Some(supervisor) = self.supervisor.take() else { return Ok(()) };
        // Each step needs the other cores still at work, so all finish one before any begins the next.
        for command in [ControlCommand::FinishWork, ControlCommand::CloseConnections, ControlCommand::SyncLog] {
            self.run_command(command, None);
        }
        self.cores.clear();
        supervisor.join().expect("a panic ends the process")
    }

    /// Has every core take a step, and says whether all did so in time.
    fn run_command(&self, command: ControlCommand, timeout: Option<Duration>) -> bool {
        let (done, all_done) = flume::bounded::<()>(0);
        self.cores
            .iter()
            .for_each(|core| _ = core.send(ControlRequest { command: command.clone(), _completion: done.clone() }));
        drop(done);
        match timeout {
            Some(timeout) => {
                all_done.recv_deadline(Instant::now() + timeout) == Err(flume::RecvTimeoutError::Disconnected)
            }
            None => all_done.recv().is_err(),
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Err(error) = self.shut_down() {
            tracing::error!(%error, "the log could not be synced");
        }
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Server").field("addr", &self.addr).field("http_addr", &self.http_addr).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_on_one_core_ends_the_process() {
        const IS_CHILD: &str = "PANIC_TEST_CHILD";
        if std::env::var_os(IS_CHILD).is_some() {
            let server = Server::start(Config::ephemeral()).unwrap();
            server.run_command(ControlCommand::Panic, None);
            std::thread::sleep(Duration::from_secs(30));
            std::process::exit(0);
        }
        let mut child = std::process::Command::new(std::env::current_exe().unwrap());
        let output = child.arg("a_panic_on_one_core_ends_the_process").env(IS_CHILD, "1").output().unwrap();
        assert_eq!(output.status.code(), Some(70));
    }
}

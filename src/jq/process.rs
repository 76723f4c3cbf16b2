//! The server's side of one jq child process. Every call here blocks.

use std::io::{self, BufReader, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};

use serde::de::DeserializeOwned;

use super::wire::{self, Request};
use super::{JqError, Limits, sandbox};

/// The child's own limit counts processor time, so that a busy machine does not condemn a good program. The deadline
/// on the clock is this many times longer, and catches a child that has stopped without using any.
const CLOCK_TIME_FACTOR: u32 = 100;

/// A brief try gets one part in this many of the time limit, and more for large payloads.
const BRIEF_DIVISOR: u32 = 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Try {
    Brief,
    Full,
}

/// A child that starts when first needed, and again after it has died.
pub(super) struct Process {
    limits: Limits,
    running: Option<Running>,
    this_try: Try,
    is_out_of_time: bool,
}

struct Running {
    child: Child,
    socket: BufReader<UnixStream>,
}

impl Process {
    pub fn new(limits: Limits) -> Self {
        Self { limits, running: None, this_try: Try::Full, is_out_of_time: false }
    }

    pub fn begin(&mut self, this_try: Try) {
        (self.this_try, self.is_out_of_time) = (this_try, false);
    }

    pub fn needs_full_try(&self) -> bool {
        self.this_try == Try::Brief && self.is_out_of_time
    }

    pub fn is_started(&self) -> bool {
        self.running.is_some()
    }

    /// Sends a request and waits for its reply.
    pub fn exchange<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T, JqError> {
        self.running.take_if(|running| !matches!(running.child.try_wait(), Ok(None)));
        let mut running = match self.running.take() {
            Some(running) => running,
            None => Running::start(self.limits).map_err(|error| {
                tracing::error!(%error, "cannot start a jq process");
                JqError::Unavailable(format!("cannot start a process: {error}"))
            })?,
        };
        let deadline = sandbox::batch_time(self.limits.time, request) * CLOCK_TIME_FACTOR;
        let time = match self.this_try {
            Try::Brief => self.limits.time.min(self.limits.time / BRIEF_DIVISOR + sandbox::largest_share(request)),
            Try::Full => self.limits.time,
        };
        let socket = &mut running.socket;
        let reply = (socket.get_ref().set_read_timeout(Some(deadline)))
            .and_then(|()| wire::send(socket.get_ref(), &(time, request)))
            .and_then(|()| wire::receive(socket, &mut Vec::new()));
        match reply {
            Ok(reply) => {
                self.running = Some(running);
                Ok(reply)
            }
            Err(error) => {
                let cause = running.cause_of_death(&error);
                self.is_out_of_time = cause == JqError::TooSlow;
                Err(cause)
            }
        }
    }
}

impl Running {
    fn start(limits: Limits) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_write_timeout(Some(limits.time * CLOCK_TIME_FACTOR))?;
        let child = Command::new(sandbox::executable()?)
            .arg0("ringpost-jq")
            .env_clear()
            .envs(sandbox::environment(limits.memory_bytes))
            .current_dir("/")
            // Ctrl-C is for the server, which may need jq while it winds down.
            .process_group(0)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self { child, socket: BufReader::new(ours) })
    }

    fn cause_of_death(mut self, error: &io::Error) -> JqError {
        // A child that has closed its socket is already dying, and keeps the status that it died with.
        self.child.kill().ok();
        match self.child.wait().ok().and_then(|status| status.signal()) {
            Some(libc::SIGPROF) => JqError::TooSlow,
            Some(libc::SIGABRT | libc::SIGSEGV) => JqError::TooLarge,
            _ if error.kind() == ErrorKind::WouldBlock => JqError::Unavailable("its process stopped answering".into()),
            _ => JqError::Unavailable(format!("its process ended unexpectedly: {error}")),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

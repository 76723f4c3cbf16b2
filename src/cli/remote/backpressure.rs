//! Waiting for the reader of standard output, so that removed messages do not accumulate in a kernel buffer.

use std::io;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, fstat};
use rustix::io::{Errno, ioctl_fionread, retry_on_intr};
use rustix::ioctl::{Getter, Opcode, ioctl};
use rustix::net::AddressFamily;
use rustix::net::sockopt::socket_domain;

/// No event signals an empty buffer, so its length is polled, with exponential backoff between these intervals.
const MIN_POLL_INTERVAL: Duration = Duration::from_micros(10);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// A kind of standard output whose unread bytes are discarded when its reader exits.
#[derive(Clone, Copy)]
pub enum StdoutBuffer {
    Pipe,
    /// What Node.js and ksh give their children instead of a pipe.
    UnixSocket,
}

impl StdoutBuffer {
    /// `None` for a file, a terminal or any other output.
    pub fn detect_kind() -> io::Result<Option<Self>> {
        Ok(match FileType::from_raw_mode(fstat(io::stdout())?.st_mode) {
            FileType::Fifo => Some(Self::Pipe),
            FileType::Socket if socket_domain(io::stdout())? == AddressFamily::UNIX => Some(Self::UnixSocket),
            _ => None,
        })
    }

    /// Waits until the reader has read every byte. Fails with `BrokenPipe` once the reader has closed its end.
    pub async fn wait_until_empty(self) -> io::Result<()> {
        if self.poll_empty(Duration::ZERO)? {
            return Ok(());
        }
        // Tokio's timers have a resolution of 1 ms, which would limit the rate to 1,000 messages a second.
        let waiting = tokio::task::spawn_blocking(move || {
            let mut interval = MIN_POLL_INTERVAL;
            while !self.poll_empty(interval)? {
                interval = (interval * 2).min(MAX_POLL_INTERVAL);
            }
            Ok(())
        });
        waiting.await?
    }

    /// Whether the buffer is empty. If it is not, this first sleeps for `interval`.
    fn poll_empty(self, interval: Duration) -> io::Result<bool> {
        // The length is read first, because closing a socket also empties its buffer.
        let is_empty = self.is_empty()?;
        let timeout = Timespec::try_from(if is_empty { Duration::ZERO } else { interval }).map_err(io::Error::other)?;
        // With no events requested, `poll` reports only `POLLERR` and `POLLHUP`.
        match retry_on_intr(|| poll(&mut [PollFd::new(&io::stdout(), PollFlags::empty())], Some(&timeout)))? {
            0 => Ok(is_empty),
            _ => Err(Errno::PIPE.into()),
        }
    }

    fn is_empty(self) -> io::Result<bool> {
        const SIOCOUTQ: Opcode = libc::TIOCOUTQ as Opcode;
        Ok(match self {
            Self::Pipe => ioctl_fionread(io::stdout())? == 0,
            // SAFETY: on a socket, `SIOCOUTQ` writes one `int`. Neither std nor rustix has a safe wrapper for it.
            Self::UnixSocket => (unsafe { ioctl(io::stdout(), Getter::<SIOCOUTQ, libc::c_int>::new()) })? == 0,
        })
    }
}

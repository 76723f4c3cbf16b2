//! A non-blocking socket that belongs to one core.

use std::cell::Cell;
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::task::{Context, Poll, ready};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendFlags};

use super::reactor::Registration;

pub struct Socket {
    /// `None` only after `into_fd`.
    fd: Option<OwnedFd>,
    registration: Registration,
    is_send_buffer_full: Cell<bool>,
}

impl Socket {
    /// Registers a non-blocking socket with the calling core's reactor.
    pub fn new(fd: OwnedFd) -> Socket {
        Socket { registration: Registration::new(fd.as_fd()), fd: Some(fd), is_send_buffer_full: Cell::new(false) }
    }

    /// Deregisters the socket, so that it can migrate to another core.
    pub fn into_fd(mut self) -> OwnedFd {
        self.registration.deregister(self.as_fd());
        self.fd.take().expect("only into_fd takes the descriptor")
    }

    /// Calls `read` when the socket is readable, and at most once an iteration, so that a busy socket cannot starve others.
    pub fn poll_read_with<T>(
        &self,
        context: &mut Context<'_>,
        mut read: impl FnMut(BorrowedFd<'_>) -> rustix::io::Result<T>,
    ) -> Poll<io::Result<T>> {
        self.poll_read(context, |fd| Ok((read(fd)?, true)))
    }

    /// `read` also returns whether unread data may remain.
    fn poll_read<T>(
        &self,
        context: &mut Context<'_>,
        mut read: impl FnMut(BorrowedFd<'_>) -> rustix::io::Result<(T, bool)>,
    ) -> Poll<io::Result<T>> {
        self.registration.status?;
        loop {
            ready!(self.registration.readiness.readable.poll_take(context));
            let result = rustix::io::retry_on_intr(|| read(self.as_fd()));
            match &result {
                Err(Errno::AGAIN) => continue,
                Ok((_, false)) if !self.registration.readiness.is_read_closed.get() => {}
                _ => self.registration.rearm(self.as_fd())?,
            }
            return Poll::Ready(Ok(result?.0));
        }
    }

    /// Reads into the spare capacity of `buffer`. Calls `reserve_capacity` only then, so an idle socket needs no buffer.
    pub fn poll_receive(
        &self,
        context: &mut Context<'_>,
        buffer: &mut Vec<u8>,
        mut reserve_capacity: impl FnMut(&mut Vec<u8>),
    ) -> Poll<io::Result<usize>> {
        self.poll_read(context, |fd| {
            reserve_capacity(buffer);
            let (length, _) = rustix::net::recv(fd, rustix::buffer::spare_capacity(buffer), RecvFlags::empty())?;
            // A short read has drained the receive buffer, so the next read would return EAGAIN.
            Ok((length, length == 0 || buffer.len() == buffer.capacity()))
        })
    }

    pub fn poll_send(&self, context: &mut Context<'_>, slices: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        let length = slices.iter().map(|slice| slice.len()).sum();
        loop {
            if self.is_send_buffer_full.get() {
                self.registration.status?;
                ready!(self.registration.readiness.writable.poll_take(context));
                self.is_send_buffer_full.set(false);
            }
            ready!(self.registration.poll_write_budget(context, length));
            let sent = match slices {
                [bytes] => rustix::net::send(self, bytes, SendFlags::NOSIGNAL),
                _ => rustix::net::sendmsg(self, slices, &mut SendAncillaryBuffer::default(), SendFlags::NOSIGNAL),
            };
            self.registration.record_write(sent.unwrap_or(0));
            // A short write has filled the send buffer, so the next write would return EAGAIN.
            self.is_send_buffer_full.set(sent.map_or_else(|errno| errno == Errno::AGAIN, |sent| sent < length));
            if !matches!(sent, Err(Errno::AGAIN | Errno::INTR)) {
                return Poll::Ready(Ok(sent?));
            }
        }
    }

    /// Whether the peer has shut down its write side or disconnected, even if unread data remains.
    pub fn has_peer_left(&self) -> bool {
        let mut poll_fds = [PollFd::new(self, PollFlags::RDHUP)];
        rustix::event::poll(&mut poll_fds, Some(&Timespec::default())).is_ok_and(|ready_count| ready_count > 0)
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_ref().expect("only into_fd takes the descriptor").as_fd()
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.fd.iter().for_each(|fd| self.registration.deregister(fd.as_fd()));
    }
}

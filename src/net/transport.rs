//! The byte stream under a connection to either port: its socket, any encryption, and the pass that it holds.

use std::cell::RefCell;
use std::future::{pending, poll_fn};
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_lite::FutureExt;
use rustix::net::sockopt::socket_domain;
use rustix::net::{AddressFamily, Shutdown};

use super::Service;
use crate::access::Pass;
use crate::runtime::Socket;
use crate::shard::Core;
use crate::tls::Session;

const DRAIN_BYTES: usize = 128 * 1024;
/// How long a client has to read why its handshake failed.
const ALERT_LINGER: Duration = Duration::from_millis(500);

/// A transport that is tied to no core.
pub struct Link {
    fd: OwnedFd,
    pass: Pass,
    tls: Option<Box<RefCell<Session>>>,
}

pub struct Transport {
    socket: Socket,
    pub pass: Pass,
    tls: Option<Box<RefCell<Session>>>,
}

impl Link {
    pub fn new(fd: OwnedFd, pass: Pass) -> Link {
        Link { fd, pass, tls: None }
    }
}

impl Transport {
    /// Ties a link to this core, and shakes hands if that is due.
    pub async fn open(core: &Core, link: Link, service: Service) -> Option<Transport> {
        let mut transport = Transport { socket: Socket::new(link.fd), pass: link.pass, tls: link.tls };
        let config = transport.pass.tls(|tls| if service == Service::Text { &tls.text } else { &tls.http }.clone());
        let is_due = |_: &_| transport.tls.is_none() && socket_domain(&transport.socket) != Ok(AddressFamily::UNIX);
        let Some(config) = config.filter(is_due) else { return Some(transport) };

        let shake_hands = async {
            let mut session = Session::new(config)?;
            poll_fn(|context| session.poll_handshake(context, &transport.socket)).await?;
            transport.pass.show_certificates(session.client_certificates());
            Ok(Box::new(RefCell::new(session)))
        };
        let give_up = async {
            core.sleep(transport.pass.auth_timeout()).await;
            Err(io::Error::from(io::ErrorKind::TimedOut))
        };
        match shake_hands.or(give_up).boxed_local().await {
            Ok(session) => transport.tls = Some(session),
            Err(error) => {
                tracing::debug!(peer = transport.peer(), %error, "a TLS handshake failed");
                transport.end_output();
                transport.drain().or(core.sleep(ALERT_LINGER)).await;
                return None;
            }
        }
        Some(transport)
    }

    pub fn into_link(self) -> Link {
        Link { fd: self.socket.into_fd(), pass: self.pass, tls: self.tls }
    }

    /// Appends what has arrived to `buffer`, calling `make_room` first. Gives 0 at the end of the input.
    #[inline]
    pub fn poll_receive(
        &self,
        context: &mut Context<'_>,
        buffer: &mut Vec<u8>,
        make_room: impl FnMut(&mut Vec<u8>),
    ) -> Poll<io::Result<usize>> {
        match &self.tls {
            None => self.socket.poll_receive(context, buffer, make_room),
            Some(tls) => tls.borrow_mut().poll_receive(context, &self.socket, buffer, make_room),
        }
    }

    /// After `Pending`, the next call must start with the same bytes.
    #[inline]
    pub fn poll_send(&self, context: &mut Context<'_>, slices: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        match &self.tls {
            None => self.socket.poll_send(context, slices),
            Some(tls) => tls.borrow_mut().poll_send(context, &self.socket, slices),
        }
    }

    pub fn has_peer_left(&self) -> bool {
        self.socket.has_peer_left()
    }

    pub fn end_output(&self) {
        self.tls.iter().for_each(|tls| tls.borrow_mut().end_output(&self.socket));
        _ = rustix::net::shutdown(&self.socket, Shutdown::Write);
    }

    /// Reads and discards until the client closes. Closing with its bytes unread would send it a reset, which can
    /// destroy the reply that says why they were not wanted.
    pub async fn drain(&self) {
        let make_room = |buffer: &mut Vec<u8>| buffer.reserve(DRAIN_BYTES);
        while let Ok(1..) = poll_fn(|context| self.poll_receive(context, &mut Vec::new(), make_room)).await {}
    }

    /// Ends when the connection must be cut: it has shown no credential in time, or a reload has withdrawn its access.
    pub async fn until_dismissed(&self, core: &Core) {
        let overstayed = async {
            if self.pass.is_unauthenticated() {
                core.sleep(self.pass.auth_timeout()).await;
            }
            if !self.pass.is_unauthenticated() {
                pending::<()>().await;
            }
        };
        poll_fn(|context| self.pass.poll_withdrawn(context)).or(overstayed).await;
        tracing::debug!(peer = self.peer(), "closed a connection that has no access");
        _ = rustix::net::shutdown(&self.socket, Shutdown::Both);
    }

    /// The client's address, for the log.
    pub fn peer(&self) -> String {
        let address = socket2::SockRef::from(&self.socket).peer_addr().ok().and_then(|address| address.as_socket());
        address.map_or_else(|| "unknown".into(), |address| address.to_string())
    }
}

impl AsFd for Transport {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

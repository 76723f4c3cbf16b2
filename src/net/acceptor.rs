//! Accepts connections, up to a limit that leaves the server descriptors for its own files.

use std::future::poll_fn;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{SendFlags, SocketFlags, accept_with};
use rustix::process::{Resource, getrlimit};

use super::{ConnectionBalancer, Listener, Service};
use crate::metrics::Counter;
use crate::protocol::{Dialect, Refusal, Reply};
use crate::runtime::Socket;
use crate::shard::Core;

/// Kept back for listeners, the data folder and child processes, and on each core for rings and logs.
const SPARE_DESCRIPTORS: usize = 40;
const SPARE_DESCRIPTORS_PER_CORE: usize = 10;
const ACCEPTS_PER_TURN: usize = 64;

/// Runs until it is dropped, which closes the listener.
pub async fn accept(core: Core, listener: Listener, balancer: Arc<ConnectionBalancer>) {
    let Listener { socket, service, file: _file } = listener;
    let socket = Socket::new(socket.into());
    let accept_one = |fd: std::os::fd::BorrowedFd<'_>| accept_with(fd, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC);
    loop {
        let first = match poll_fn(|context| socket.poll_read_with(context, accept_one)).await {
            Ok(fd) => fd,
            Err(error) if Errno::from_io_error(&error) == Some(Errno::CONNABORTED) => continue,
            Err(error) => {
                // The connection stays in the backlog, so trying again at once would spin.
                tracing::warn!(%error, "cannot accept a connection");
                core.sleep(Duration::from_millis(250)).await;
                continue;
            }
        };
        let limit = connection_limit(&core);
        let more = std::iter::from_fn(|| accept_one(socket.as_fd()).ok()).take(ACCEPTS_PER_TURN);
        for fd in [first].into_iter().chain(more) {
            if balancer.count_connections() < limit {
                core.with_stats(|stats| stats.add_count(Counter::ConnectionsAccepted, 1));
                balancer.assign_connection(fd, service);
            } else {
                core.with_stats(|stats| stats.count_refusal(&Refusal::TooManyConnections));
                turn_away(fd, service);
            }
        }
    }
}

fn connection_limit(core: &Core) -> usize {
    let descriptors = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
    let spare = SPARE_DESCRIPTORS + SPARE_DESCRIPTORS_PER_CORE * core.get_layout().core_count();
    descriptors.saturating_sub(spare).max(1).min(core.get_config().limits.max_connections)
}

fn turn_away(fd: OwnedFd, service: Service) {
    let mut farewell = Vec::new();
    match service {
        Service::Text => Reply::Error(&Refusal::TooManyConnections).encode(Dialect::Line, &mut farewell),
        Service::Http => farewell.extend(b"HTTP/1.1 503 Service Unavailable\r\ncontent-length: 0\r\n\r\n"),
    }
    _ = rustix::net::send(fd, &farewell, SendFlags::NOSIGNAL);
}

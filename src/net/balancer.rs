//! Assigns connections to shards: new ones to the least loaded, and migrating ones to their destination.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use event_listener::Event;

use super::migration::MigrationState;
use super::transport::Link;
use crate::access::Gate;
use crate::layout::{CoreId, Layout};

/// The protocol of a listener's connections.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Service {
    Text,
    Http,
}

/// A connection on its way to a shard.
pub struct IncomingConnection {
    pub link: Link,
    pub service: Service,
    pub guard: ConnectionGuard,
    pub(super) state: MigrationState,
}

pub struct ConnectionBalancer {
    senders: Vec<flume::Sender<IncomingConnection>>,
    connection_counts: Vec<AtomicUsize>,
    /// Notified when a shard's count falls to 0.
    shard_drained: Event,
    gate: Gate,
}

/// Counts as one connection on a shard until it is dropped.
pub struct ConnectionGuard {
    balancer: Arc<ConnectionBalancer>,
    shard: CoreId,
}

impl Drop for ConnectionGuard {
    fn drop(&mut self) {
        if self.balancer.connection_counts[self.shard.index()].fetch_sub(1, Ordering::SeqCst) == 1 {
            self.balancer.shard_drained.notify(usize::MAX);
        }
    }
}

impl ConnectionGuard {
    pub(super) fn migrate_connection(self, destination: CoreId, link: Link, state: MigrationState) {
        self.balancer.send_connection(destination, link, Service::Text, state);
    }
}

impl ConnectionBalancer {
    /// Also returns each shard's incoming connections.
    pub fn new(layout: Layout, gate: Gate) -> (Arc<Self>, Vec<flume::Receiver<IncomingConnection>>) {
        let (senders, receivers) = layout.cores().map(|_| flume::unbounded()).unzip();
        let connection_counts = layout.cores().map(|_| 0.into()).collect();
        (Arc::new(Self { senders, connection_counts, shard_drained: Event::new(), gate }), receivers)
    }

    pub fn count_connections(&self) -> usize {
        self.connection_counts.iter().map(|count| count.load(Ordering::SeqCst)).sum()
    }

    pub async fn wait_until_drained(&self) {
        loop {
            let listener = self.shard_drained.listen();
            if self.count_connections() == 0 {
                return;
            }
            listener.await;
        }
    }

    pub(super) fn assign_connection(self: &Arc<Self>, fd: OwnedFd, service: Service) {
        let counts = &self.connection_counts;
        let least_loaded = (0..counts.len()).min_by_key(|&index| counts[index].load(Ordering::Relaxed));
        let link = Link::new(fd, self.gate.admit());
        self.send_connection(CoreId(least_loaded.unwrap_or(0) as u16), link, service, MigrationState::default());
    }

    fn send_connection(self: &Arc<Self>, shard: CoreId, link: Link, service: Service, state: MigrationState) {
        self.connection_counts[shard.index()].fetch_add(1, Ordering::SeqCst);
        let guard = ConnectionGuard { balancer: self.clone(), shard };
        // If the shard has stopped, this drops the connection, which closes its socket.
        _ = self.senders[shard.index()].send(IncomingConnection { link, service, guard, state });
    }
}

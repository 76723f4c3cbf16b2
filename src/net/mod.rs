//! Listeners, and the connections of the text protocol.
//!
//! A connection is one task. It reads, runs what it has read as a [`RequestBatch`](crate::batch::RequestBatch), and
//! writes. A request about the connection itself, or about many names, runs alone between two batches.

mod acceptor;
mod authentication;
mod backup;
mod balancer;
mod binding;
mod connection;
mod deletion;
mod info;
mod input;
mod job_verbs;
mod listener;
mod listings;
mod liveness;
mod migration;
mod pipeline;
mod polling;
mod pubsub;
mod reader;
mod redis;
mod responder;
mod subscriptions;
mod transaction;
mod transport;
mod writer;

pub use acceptor::accept;
pub use balancer::{ConnectionBalancer, IncomingConnection, Service};
pub use connection::serve_connection;
pub use input::release_spare_buffer;
pub use listener::{ListenError, Listener};
pub use liveness::cut_off_if_vanished;
pub use transport::Transport;

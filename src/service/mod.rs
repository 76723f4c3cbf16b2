//! The services that run on each shard. Each owns its state, and borrows the [`ShardContext`] to log, send and count.
//!
//! A service is synchronous: it handles a message or a command to completion, and never waits.

mod context;
pub mod job;
mod message;
pub mod queue;
pub mod session;
mod shared;
mod signal;
pub mod topic;

pub use context::ShardContext;
pub use message::{AdminRequest, ListPage, PendingOutput, ShardMessage};
pub use shared::{Shared, try_increment};
pub use signal::{Latch, LatchGuard, Signal};

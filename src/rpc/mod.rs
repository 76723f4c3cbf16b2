//! Message passing between shards: SPSC channels, a total order for the messages that need one, and typed calls.
//!
//! Messages between any two shards, or from a shard to itself, arrive in the order sent. Neither end ever blocks.

mod call;
mod mailbox;
mod outbox;
mod sequencer;

pub use call::{PendingCalls, ReplyHandle, Response, ResponseFuture};
pub use mailbox::{Channels, Interconnect, Mailbox};
pub use outbox::Outbox;

//! The messages that a shard has yet to put in its channels.

use crate::layout::{CoreId, Layout};
use crate::mutation::Mutation;

pub struct Outbox<M> {
    /// By destination, including the shard itself.
    pub(super) queues: Box<[Vec<M>]>,
    pub(super) is_ordered: bool,
    pub(super) has_new_messages: bool,
    ordered_request_count: u64,
}

impl<M> Outbox<M> {
    pub fn new(layout: Layout) -> Self {
        let queues = layout.cores().map(|_| Vec::new()).collect();
        Self { queues, is_ordered: false, has_new_messages: false, ordered_request_count: 0 }
    }

    #[inline]
    pub fn push_message(&mut self, destination: CoreId, message: M) {
        self.queues[destination.index()].push(message);
        self.has_new_messages = true;
    }

    /// The newest unsent message for `destination`, so that the caller can extend it.
    #[inline]
    pub fn get_last_message(&mut self, destination: CoreId) -> Option<&mut M> {
        self.queues[destination.index()].last_mut()
    }

    #[inline]
    pub fn has_messages_for(&self, destination: CoreId) -> bool {
        !self.queues[destination.index()].is_empty()
    }

    /// Makes the messages now in the outbox one step of the total order: once any shard has handled its part of them,
    /// every other shard handles its own part before any message that is sent later.
    #[inline]
    pub fn require_total_order(&mut self) {
        self.is_ordered = !Mutation::SkipTotalOrder.is_active();
        self.ordered_request_count += 1;
    }

    /// How often [`Outbox::require_total_order`] has been called.
    #[inline]
    pub fn get_ordered_request_count(&self) -> u64 {
        self.ordered_request_count
    }

    /// Whether a message was added since the last attempt to send.
    #[inline]
    pub fn has_new_messages(&self) -> bool {
        self.has_new_messages
    }
}

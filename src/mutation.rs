//! Lets the simulation disable one mechanism at a time, to show that its checks notice. Other builds disable none.

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Mutation {
    /// Steps that span shards get no sequence number.
    SkipTotalOrder,
    /// A shard batch may be suspended before a command that precedes one on another shard.
    SuspendAnywhere,
    /// Commands execute at once, even if ordered messages are waiting.
    IgnoreOrderedMessages,
}

#[cfg(test)]
thread_local! {
    pub static ACTIVE_MUTATION: std::cell::Cell<Option<Mutation>> = const { std::cell::Cell::new(None) };
}

impl Mutation {
    #[inline(always)]
    pub fn is_active(self) -> bool {
        cfg_select! {
            test => ACTIVE_MUTATION.get() == Some(self),
            _ => false,
        }
    }
}

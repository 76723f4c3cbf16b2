//! The reading end.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, TryRecvError};

use super::Poller;
use super::channel::{Receiver, channel, receive};
use super::routes::{Interest, SharedRoutes, SubscriptionId};

/// Why a poll that does not wait for ever gave no message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PollError {
    /// None has arrived yet.
    #[error("no message is waiting")]
    Empty,
    /// None ever will.
    #[error("the broker is closed")]
    Closed,
}

/// The messages for one subscriber, in the order of their publishing. As an iterator, it blocks as [`poll`](Self::poll)
/// does.
///
/// Messages wait here without limit, so a slow reader costs memory and never holds up a publisher. Clones share the
/// messages out among themselves. Dropping the last one unsubscribes.
pub struct Subscription<T>(Arc<Inbox<T>>);

pub struct Inbox<T> {
    pub receiver: Receiver<T>,
    id: SubscriptionId,
    interest: Interest,
    routes: Weak<SharedRoutes<T>>,
}

impl<T> Subscription<T> {
    pub(super) fn open(shared: &Arc<SharedRoutes<T>>, interest: Interest) -> Self {
        let (sender, receiver) = channel();
        let mut routes = shared.write();
        let id = routes.next_id;
        routes.next_id += 1;
        if !routes.is_closed {
            routes.table.insert(id, interest.clone(), sender);
        }
        let inbox = Arc::new(Inbox { receiver, id, interest, routes: Arc::downgrade(shared) });
        routes.inboxes.insert(id, Arc::downgrade(&inbox));
        Self(inbox)
    }

    /// Waits for the next message. `None` means that the broker is closed or dropped, and all has been read.
    pub fn poll(&self) -> Option<T> {
        receive(&self.0.receiver.messages)
    }

    /// Waits up to `timeout` for the next message.
    pub fn poll_timeout(&self, timeout: Duration) -> Result<T, PollError> {
        self.0.receiver.messages.recv_timeout(timeout).map_err(|error| match error {
            RecvTimeoutError::Timeout => PollError::Empty,
            RecvTimeoutError::Disconnected => PollError::Closed,
        })
    }

    /// The next message, if one is waiting.
    pub fn try_poll(&self) -> Result<T, PollError> {
        self.0.receiver.messages.try_recv().map_err(|error| match error {
            TryRecvError::Empty => PollError::Empty,
            TryRecvError::Disconnected => PollError::Closed,
        })
    }

    /// [`poll`](Self::poll) for any async runtime. Cancelling it loses no message.
    pub async fn poll_async(&self) -> Option<T> {
        self.0.receiver.recv_async().await
    }

    /// How many messages are waiting.
    pub fn backlog(&self) -> usize {
        self.0.receiver.messages.len()
    }
}

impl<T> Drop for Inbox<T> {
    fn drop(&mut self) {
        if let Some(shared) = self.routes.upgrade() {
            let mut routes = shared.write();
            routes.table.remove(self.id, &self.interest);
            routes.inboxes.remove(&self.id);
        }
    }
}

impl<T: Send> Poller<T> for Subscription<T> {
    fn poll(&self) -> Option<T> {
        self.poll()
    }

    fn poll_timeout(&self, timeout: Duration) -> Result<T, PollError> {
        self.poll_timeout(timeout)
    }

    fn try_poll(&self) -> Result<T, PollError> {
        self.try_poll()
    }

    fn poll_async(&self) -> impl Future<Output = Option<T>> + Send {
        self.poll_async()
    }
}

impl<T> Iterator for Subscription<T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        Self::poll(self)
    }
}

impl<T> Clone for Subscription<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> fmt::Debug for Subscription<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Subscription").field("backlog", &self.backlog()).finish_non_exhaustive()
    }
}

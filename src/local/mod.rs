//! Publish/subscribe between the threads and tasks of one program, with no sockets, runtime or serialisation.
//!
//! ```
//! use ringpost::Pattern;
//! use ringpost::local::Broker;
//!
//! let broker = Broker::new();
//! let orders = broker.subscribe_pattern(Pattern::glob("orders.*")?);
//! let total = std::thread::spawn(move || orders.sum::<u32>());
//!
//! assert_eq!(broker.publish("orders.eu", 40), 1);
//! assert_eq!(broker.publish("refunds.eu", 5), 0);
//! broker.publish_deferred("orders.us", 2);
//! broker.close();
//!
//! assert_eq!(total.join().unwrap(), 42);
//! # Ok::<(), ringpost::PatternError>(())
//! ```

mod broker;
mod channel;
mod routes;
mod subscription;

use std::time::Duration;

pub use broker::Broker;
pub use subscription::{PollError, Subscription};

use crate::Pattern;

/// Something to publish to. Take this in place of a [`Broker`], and a test can pass a fake.
pub trait Publisher<T> {
    /// See [`Broker::publish`].
    fn publish(&self, topic: &str, message: T) -> usize;

    /// See [`Broker::publish_deferred`]. Unless overridden, it publishes at once.
    fn publish_deferred(&self, topic: &str, message: T) -> bool {
        self.publish(topic, message);
        true
    }
}

/// Something to read messages from. Take this in place of a [`Subscription`], and a test can pass a fake.
pub trait Poller<T> {
    /// See [`Subscription::poll`].
    fn poll(&self) -> Option<T>;

    /// See [`Subscription::poll_timeout`]. Unless overridden, it is `poll`, which suits a fake that never waits.
    fn poll_timeout(&self, _timeout: Duration) -> Result<T, PollError> {
        self.poll().ok_or(PollError::Closed)
    }

    /// See [`Subscription::try_poll`].
    fn try_poll(&self) -> Result<T, PollError> {
        self.poll_timeout(Duration::ZERO)
    }

    /// See [`Subscription::poll_async`]. Unless overridden, it is `poll`, which suits a fake that never waits.
    fn poll_async(&self) -> impl Future<Output = Option<T>> + Send
    where
        Self: Sized + Sync,
    {
        async { self.poll() }
    }
}

/// A rule for which topics a subscription wants. Patterns and closures are matchers.
pub trait Matcher: Send + Sync + 'static {
    /// Whether messages on `topic` are wanted. This runs inside each publish, so it must not use the broker.
    fn matches(&self, topic: &str) -> bool;
}

impl Matcher for Pattern {
    fn matches(&self, topic: &str) -> bool {
        self.matches(topic)
    }
}

impl<F: Fn(&str) -> bool + Send + Sync + 'static> Matcher for F {
    fn matches(&self, topic: &str) -> bool {
        self(topic)
    }
}

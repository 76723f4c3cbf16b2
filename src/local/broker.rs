//! The publishing end, and closing.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock, PoisonError, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fmt, mem};

use crossbeam_channel::{Receiver, Sender};
use crossbeam_utils::sync::ShardedLock;

use super::channel::receive;
use super::routes::{Interest, SharedRoutes};
use super::subscription::Subscription;
use super::{Matcher, Publisher};
use crate::Pattern;

/// Closing looks at the queues this often, which spares every poll from signalling.
const DRAIN_CHECK_INTERVAL: Duration = Duration::from_millis(1);

/// Delivers values of one type to every subscription that wants their topic.
///
/// Clones are handles to the same broker. When the last is dropped, subscriptions end after the messages already
/// published. Each subscriber gets a clone of the message, so wrap a large one in an [`Arc`].
pub struct Broker<T> {
    routes: Arc<SharedRoutes<T>>,
    deferred: Arc<Deferred<T>>,
}

/// A message with its topic.
type Addressed<T> = (Box<str>, T);

/// Messages on their way to the thread that routes them, which starts with the first.
struct Deferred<T> {
    /// Taken away on closing.
    sender: ShardedLock<Option<Sender<Addressed<T>>>>,
    receiver: Receiver<Addressed<T>>,
    thread: OnceLock<JoinHandle<()>>,
}

impl<T: Clone + Send + 'static> Broker<T> {
    /// A broker with no subscriptions.
    pub fn new() -> Self {
        let (sender, receiver) = crossbeam_channel::unbounded();
        let deferred = Deferred { sender: ShardedLock::new(Some(sender)), receiver, thread: OnceLock::new() };
        Self { routes: Arc::new(SharedRoutes::new()), deferred: Arc::new(deferred) }
    }

    /// Subscribes to exactly this topic.
    pub fn subscribe(&self, topic: &str) -> Subscription<T> {
        Subscription::open(&self.routes, Interest::Topic(topic.into()))
    }

    /// Subscribes to the topics that match a glob or a regular expression.
    pub fn subscribe_pattern(&self, pattern: Pattern) -> Subscription<T> {
        Subscription::open(&self.routes, Interest::Pattern(pattern))
    }

    /// Subscribes by a rule of your own. Unlike names and patterns, which are indexed, it is asked at every publish.
    pub fn subscribe_matching(&self, matcher: impl Matcher) -> Subscription<T> {
        Subscription::open(&self.routes, Interest::Matcher(Arc::new(matcher)))
    }

    /// Hands the message to every subscription that wants `topic`, and returns how many do: 0 once closed.
    pub fn publish(&self, topic: &str, message: T) -> usize {
        let mut message = Some(message);
        let routes = self.routes.read();
        if routes.is_closed { 0 } else { routes.table.route(topic, &mut message) }
    }

    /// Leaves the message for a background thread to publish, at a cost that does not depend on the subscriptions.
    /// Returns `false`, and drops the message, once closed.
    ///
    /// Deferred messages keep their order, but a later [`publish`](Self::publish) may overtake them.
    pub fn publish_deferred(&self, topic: &str, message: T) -> bool {
        let sender = self.deferred.sender.read().unwrap_or_else(PoisonError::into_inner);
        let Some(sender) = &*sender else { return false };
        self.deferred.thread.get_or_init(|| self.start_routing_thread());
        sender.send((topic.into(), message)).is_ok()
    }

    fn start_routing_thread(&self) -> JoinHandle<()> {
        let (routes, deferred) = (Arc::clone(&self.routes), self.deferred.receiver.clone());
        let route_all = move || {
            while let Some((topic, message)) = receive(&deferred) {
                let mut message = Some(message);
                // A panic in a matcher or a clone is reported by the panic hook, and must not strand later messages.
                let _ = catch_unwind(AssertUnwindSafe(|| routes.read().table.route(&topic, &mut message)));
            }
        };
        thread::Builder::new().name("ringpost-local".into()).spawn(route_all).expect("a thread can be started")
    }

    /// Refuses further messages, and blocks until each subscription has been read to its end or dropped.
    pub fn close(&self) {
        self.close_by(None);
    }

    /// Like [`close`](Self::close), but after `timeout` discards the unread messages, and returns how many there were.
    pub fn close_timeout(&self, timeout: Duration) -> usize {
        self.close_by(Instant::now().checked_add(timeout))
    }

    fn close_by(&self, deadline: Option<Instant>) -> usize {
        self.routes.write().is_closed = true;
        self.deferred.sender.write().unwrap_or_else(PoisonError::into_inner).take();

        let all_routed = || self.deferred.thread.get().is_none_or(JoinHandle::is_finished);
        wait_until(deadline, all_routed);
        let mut discarded = self.deferred.receiver.try_iter().count();
        wait_until(None, all_routed);

        let (table, inboxes) = {
            let mut routes = self.routes.write();
            (mem::take(&mut routes.table), routes.inboxes.values().cloned().collect::<Vec<Weak<_>>>())
        };
        drop(table);
        for inbox in inboxes {
            wait_until(deadline, || inbox.upgrade().is_none_or(|inbox| inbox.receiver.messages.is_empty()));
            discarded += inbox.upgrade().map_or(0, |inbox| inbox.receiver.messages.try_iter().count());
        }
        discarded
    }
}

fn wait_until(deadline: Option<Instant>, is_done: impl Fn() -> bool) {
    while !is_done() && deadline.is_none_or(|deadline| Instant::now() < deadline) {
        thread::sleep(DRAIN_CHECK_INTERVAL);
    }
}

impl<T: Clone + Send + 'static> Publisher<T> for Broker<T> {
    fn publish(&self, topic: &str, message: T) -> usize {
        self.publish(topic, message)
    }

    fn publish_deferred(&self, topic: &str, message: T) -> bool {
        self.publish_deferred(topic, message)
    }
}

impl<T: Clone + Send + 'static> Default for Broker<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Clone for Broker<T> {
    fn clone(&self) -> Self {
        Self { routes: Arc::clone(&self.routes), deferred: Arc::clone(&self.deferred) }
    }
}

impl<T> fmt::Debug for Broker<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subscriptions = self.routes.read().inboxes.len();
        formatter.debug_struct("Broker").field("subscriptions", &subscriptions).finish_non_exhaustive()
    }
}

//! Which subscriptions want which topics.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, Weak};

use crossbeam_utils::sync::{ShardedLock, ShardedLockReadGuard, ShardedLockWriteGuard};
use hashbrown::HashMap;

use super::Matcher;
use super::channel::Sender;
use super::subscription::Inbox;
use crate::pattern::{Pattern, PatternMap};

pub type SubscriptionId = u64;
type Senders<T> = BTreeMap<SubscriptionId, Sender<T>>;

#[derive(Clone)]
pub enum Interest {
    Topic(Box<str>),
    Pattern(Pattern),
    Matcher(Arc<dyn Matcher>),
}

/// The routes, behind a lock whose readers do not fight over one cache line. No message is dropped while it is held, as
/// a message may own a subscription, whose own drop takes the lock.
pub struct SharedRoutes<T>(ShardedLock<Routes<T>>);

pub struct Routes<T> {
    /// Set when closing begins. Messages deferred before then are still routed.
    pub is_closed: bool,
    /// Outlives the table, so that a close can wait for what has been routed.
    pub inboxes: HashMap<SubscriptionId, Weak<Inbox<T>>>,
    pub next_id: SubscriptionId,
    pub table: Table<T>,
}

/// Dropping it tells each subscription that nothing more will come.
pub struct Table<T> {
    topics: HashMap<Box<str>, Senders<T>>,
    patterns: PatternMap<Senders<T>>,
    matchers: BTreeMap<SubscriptionId, (Arc<dyn Matcher>, Sender<T>)>,
}

impl<T> SharedRoutes<T> {
    pub fn new() -> Self {
        Self(ShardedLock::new(Routes {
            is_closed: false,
            inboxes: HashMap::new(),
            next_id: 0,
            table: Table::default(),
        }))
    }

    pub fn read(&self) -> ShardedLockReadGuard<'_, Routes<T>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn write(&self) -> ShardedLockWriteGuard<'_, Routes<T>> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { topics: HashMap::new(), patterns: PatternMap::default(), matchers: BTreeMap::new() }
    }
}

impl<T> Table<T> {
    pub fn insert(&mut self, id: SubscriptionId, interest: Interest, sender: Sender<T>) {
        match interest {
            Interest::Topic(topic) => drop(self.topics.entry(topic).or_default().insert(id, sender)),
            Interest::Pattern(pattern) => {
                drop(self.patterns.get_or_insert_with(pattern, Senders::new).insert(id, sender))
            }
            Interest::Matcher(matcher) => drop(self.matchers.insert(id, (matcher, sender))),
        }
    }

    pub fn remove(&mut self, id: SubscriptionId, interest: &Interest) {
        let was_last = |senders: &mut Senders<T>| senders.remove(&id).is_some() && senders.is_empty();
        match interest {
            Interest::Topic(topic) => {
                if self.topics.get_mut(topic).is_some_and(was_last) {
                    self.topics.remove(topic);
                }
            }
            Interest::Pattern(pattern) => {
                if self.patterns.get_mut(pattern).is_some_and(was_last) {
                    self.patterns.remove(pattern);
                }
            }
            Interest::Matcher(_) => drop(self.matchers.remove(&id)),
        }
    }

    /// Sends the message to all who want `topic`, and counts them. The last gets the original, so one subscriber costs
    /// no clone; with none, it stays where it is.
    pub fn route(&self, topic: &str, message: &mut Option<T>) -> usize
    where
        T: Clone,
    {
        let (mut reached, mut latest) = (0, None);
        self.for_each_interested(topic, |sender| {
            reached += 1;
            if let (Some(earlier), Some(message)) = (latest.replace(sender), &*message) {
                earlier.send(message.clone());
            }
        });
        if let Some(last) = latest
            && let Some(message) = message.take()
        {
            last.send(message);
        }
        reached
    }

    fn for_each_interested<'table>(&'table self, topic: &str, mut visit: impl FnMut(&'table Sender<T>)) {
        self.topics.get(topic).into_iter().flat_map(Senders::values).for_each(&mut visit);
        self.patterns.for_each_match(topic, |_, senders| senders.values().for_each(&mut visit));
        self.matchers.values().filter(|(matcher, _)| matcher.matches(topic)).for_each(|(_, sender)| visit(sender));
    }
}

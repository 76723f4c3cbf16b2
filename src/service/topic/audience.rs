//! Caches who receives each topic that this shard's connections have published to.

use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use slab::Slab;

use super::{Subscriber, SubscriptionChange};
use crate::layout::CoreId;
use crate::name::{Name, NameTable, Row};
use crate::pattern::Pattern;
use crate::protocol::Framing;
use crate::topic::Interest;

/// Each of the two caches is emptied when it holds this many topics and subscriptions.
const ENTRY_COUNT_MAX: usize = 1 << 18;

/// A subscriber, and the pattern by which it matches, if any.
pub type Subscription = (Subscriber, Option<Pattern>);

/// The subscriptions on one shard that match one topic.
pub struct Recipients {
    pub shard: CoreId,
    pub topic: Name,
    /// Those that are their session's only match.
    pub unique: Vec<Subscription>,
    pub overlapping: Vec<Subscription>,
}

impl Recipients {
    fn new(topic: &Name, subscriptions: &[Subscription]) -> Self {
        let mut match_counts = HashMap::<_, usize>::new();
        subscriptions.iter().for_each(|(subscriber, _)| *match_counts.entry(subscriber.session).or_default() += 1);
        let (unique, overlapping) = subscriptions.iter().cloned().partition(|(it, _)| match_counts[&it.session] == 1);
        Self { shard: subscriptions[0].0.session.core, topic: topic.clone(), unique, overlapping }
    }
}

#[derive(Default)]
pub struct SubscriberCache {
    /// Subscribers by name of topics that other shards own. Every change reaches this shard, and is applied to them.
    borrowed: HashMap<Name, HashSet<Subscriber>>,
    borrowed_entry_count: usize,
    /// For each borrow in flight, the changes since its request. The owner may have copied its lists before them.
    missed_changes: Slab<Vec<SubscriptionChange>>,
    /// All recipients of a topic, by shard. A change of subscriptions drops what it affects.
    audiences: NameTable<Box<[Arc<Recipients>]>>,
    audience_entry_count: usize,
}

impl SubscriberCache {
    pub fn has_borrowed(&self, topic: &[u8]) -> bool {
        self.borrowed.contains_key(topic)
    }

    pub fn iter_borrowed(&self, topic: &[u8]) -> impl Iterator<Item = &Subscriber> {
        self.borrowed.get(topic).into_iter().flatten()
    }

    /// Returns the id to pass to [`SubscriberCache::finish_borrow`].
    pub fn start_borrow(&mut self) -> usize {
        self.missed_changes.insert(Vec::new())
    }

    pub fn finish_borrow(&mut self, id: usize, lists: Vec<(Name, Vec<Subscriber>)>) {
        for (topic, subscribers) in lists {
            self.borrowed_entry_count += 1 + subscribers.len();
            self.borrowed.insert(topic, HashSet::from_iter(subscribers));
        }
        self.missed_changes.remove(id).iter().for_each(|change| self.update_borrowed(change));
    }

    pub fn evict_borrowed_if_full(&mut self) {
        if self.borrowed_entry_count > ENTRY_COUNT_MAX {
            (self.borrowed, self.borrowed_entry_count) = Default::default();
        }
    }

    pub fn apply_change(&mut self, change: &SubscriptionChange) {
        let Interest::Topic(topic) = &change.interest else { return self.clear_audiences() };
        if let Some(row) = self.audiences.find(topic.as_bytes()) {
            self.audiences.remove(row);
        }
        self.missed_changes.iter_mut().for_each(|(_, changes)| changes.push(change.clone()));
        self.update_borrowed(change);
    }

    fn update_borrowed(&mut self, change: &SubscriptionChange) {
        if let Interest::Topic(topic) = &change.interest
            && let Some(subscribers) = self.borrowed.get_mut(topic)
        {
            if change.is_subscribed {
                self.borrowed_entry_count += usize::from(subscribers.insert(change.subscriber));
            } else {
                self.borrowed_entry_count -= usize::from(subscribers.remove(&change.subscriber));
            }
        }
    }

    #[inline]
    pub fn find_audience(&self, topic: &[u8]) -> Option<Row> {
        self.audiences.find(topic)
    }

    #[inline]
    pub fn get_audience(&self, row: Row) -> &[Arc<Recipients>] {
        &self.audiences[row]
    }

    /// `subscriptions` must not be empty.
    pub fn insert_audience(&mut self, topic: Name, mut subscriptions: Vec<Subscription>) -> Row {
        if self.audience_entry_count > ENTRY_COUNT_MAX {
            self.clear_audiences();
        }
        self.audience_entry_count += 1 + subscriptions.len();
        // The sort is stable, so subscriptions that share an encoding stay adjacent.
        subscriptions.sort_by_key(|(subscriber, _)| (subscriber.session.core, subscriber.framing == Framing::Resp));
        let by_shard = subscriptions.chunk_by(|(a, _), (b, _)| a.session.core == b.session.core);
        let audience = by_shard.map(|subscriptions| Arc::new(Recipients::new(&topic, subscriptions))).collect();
        self.audiences.insert(topic, audience)
    }

    fn clear_audiences(&mut self) {
        (self.audiences, self.audience_entry_count) = Default::default();
    }
}

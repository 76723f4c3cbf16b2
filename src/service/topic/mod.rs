//! The topic service: subscriptions, and the publishing of this shard's connections.
//!
//! A topic's owner holds its subscribers by name, and every shard holds every pattern subscription. A `pub` runs on the
//! shard that read it, with a subscriber list borrowed from the owner. So one FIFO channel carries all of a publisher's
//! messages to a subscriber, whatever their topics.

mod audience;
mod delivery;
mod publish;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use hashbrown::HashSet;

use self::audience::SubscriberCache;
pub use self::delivery::get_subscriber_buffer_limit;
use self::delivery::{DeliveryBatch, deliver_messages};
use self::publish::PublishRun;
use super::session::{SessionId, SessionTable};
use super::{ListPage, ShardContext};
use crate::layout::{CoreId, slot_of};
use crate::name::{Name, Row};
use crate::protocol::{Framing, Refusal};
use crate::rpc::ReplyHandle;
use crate::topic::{Interest, Topics};

/// An owner stops lending after this many subscribers, so that one request cannot block its event loop for long.
const LENT_SUBSCRIBERS_MAX: usize = 1 << 15;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Subscriber {
    pub session: SessionId,
    /// That of the request that subscribed, which the deliveries use.
    pub framing: Framing,
}

#[derive(Clone)]
pub struct SubscriptionChange {
    pub interest: Interest,
    pub subscriber: Subscriber,
    pub is_subscribed: bool,
}

pub enum TopicMessage {
    /// From the subscriber's shard to every other, in the total order.
    ChangeSubscription(SubscriptionChange),
    /// Answered after a [`TopicMessage::LendSubscribers`].
    BorrowSubscribers(BorrowRequest, ReplyHandle<()>),
    /// The subscribers of some or all of the topics in the request with this id.
    LendSubscribers(usize, Vec<(Name, Vec<Subscriber>)>),
    Deliver(DeliveryBatch),
    CountSubscribers(Name, ReplyHandle<usize>),
    ListTopics {
        first_row: Row,
        includes_counts: bool,
        reply: ReplyHandle<ListPage>,
    },
}

pub struct BorrowRequest {
    borrower: CoreId,
    id: usize,
    topics: Vec<Name>,
}

#[derive(Default)]
pub struct TopicService {
    subscriptions: Topics<Subscriber>,
    cache: SubscriberCache,
    run: PublishRun,
}

impl TopicService {
    pub fn get_subscriptions(&self) -> &Topics<Subscriber> {
        &self.subscriptions
    }

    pub fn handle_message(&mut self, context: &mut ShardContext, sessions: &SessionTable, message: TopicMessage) {
        match message {
            TopicMessage::ChangeSubscription(change) => self.apply_change(context, change),
            TopicMessage::BorrowSubscribers(BorrowRequest { borrower, id, topics }, reply) => {
                context.send_message(borrower, TopicMessage::LendSubscribers(id, self.copy_subscribers(topics)));
                context.send_response(reply, ());
            }
            TopicMessage::LendSubscribers(id, lists) => self.cache.finish_borrow(id, lists),
            TopicMessage::Deliver(batch) => deliver_messages(context, sessions, &batch),
            TopicMessage::CountSubscribers(topic, reply) => {
                context.send_response(reply, self.subscriptions.count_subscribers(&topic));
            }
            TopicMessage::ListTopics { first_row, includes_counts, reply } => {
                let mut items = Vec::new();
                let next_row = self.subscriptions.table().walk(first_row, |topic, subscribers| {
                    items.push(if includes_counts {
                        format!("{topic}({})", subscribers.len())
                    } else {
                        topic.to_string()
                    });
                });
                context.send_response(reply, ListPage { items, next_row });
            }
        }
    }

    /// Checks that a subscription to `interest` would keep every search of the patterns within its cost limit.
    pub fn check_search_cost(&mut self, interest: &Interest) -> Result<(), Refusal> {
        match interest {
            Interest::Pattern(pattern) if !self.subscriptions.has_capacity_for(pattern) => {
                Err(Refusal::PatternCostExceeded)
            }
            _ => Ok(()),
        }
    }

    /// Applies the `change` of a session on this shard, and sends it to all others.
    pub fn change_subscription(&mut self, context: &mut ShardContext, change: SubscriptionChange) {
        if let Interest::Topic(topic) = &change.interest {
            let count = &context.shared.subscription_counts[usize::from(slot_of(topic.as_bytes()))];
            count.fetch_add(if change.is_subscribed { 1 } else { -1 }, Ordering::SeqCst);
        }
        context.broadcast_message(|| TopicMessage::ChangeSubscription(change.clone()));
        context.outbox.require_total_order();
        self.apply_change(context, change);
    }

    fn apply_change(&mut self, context: &ShardContext, change: SubscriptionChange) {
        self.cache.apply_change(&change);
        match change.interest {
            Interest::Topic(topic) if context.layout.owner_of(topic.as_bytes()) != context.id => {}
            interest if change.is_subscribed => self.subscriptions.subscribe(interest, change.subscriber),
            interest => self.subscriptions.unsubscribe(&interest, &change.subscriber),
        }
    }

    fn copy_subscribers(&self, topics: Vec<Name>) -> Vec<(Name, Vec<Subscriber>)> {
        let mut subscriber_count = 0;
        let copy_list = |topic: Name| {
            (subscriber_count < LENT_SUBSCRIBERS_MAX).then(|| {
                let subscribers: Vec<_> = self.subscriptions.iter_subscribers(topic.as_bytes()).copied().collect();
                subscriber_count += subscribers.len();
                (topic, subscribers)
            })
        };
        topics.into_iter().map_while(copy_list).collect()
    }

    /// Whether a `pub` to `topic` must first borrow its subscribers from its owner.
    fn needs_subscribers(&self, context: &ShardContext, topic: &[u8]) -> bool {
        let slot = slot_of(topic);
        context.layout.owner_of_slot(slot) != context.id
            && context.shared.subscription_counts[usize::from(slot)].load(Ordering::SeqCst) > 0
            && !self.cache.has_borrowed(topic)
            && Name::check_topic(topic).is_ok()
    }

    /// Returns a request to each owner for those of `topics` whose subscribers must be borrowed. Each must be sent.
    pub fn start_borrowing<'a>(
        &mut self,
        context: &ShardContext,
        topics: impl Iterator<Item = &'a [u8]>,
    ) -> Vec<(CoreId, BorrowRequest)> {
        // Evicting only here means that a borrower always makes progress.
        self.cache.evict_borrowed_if_full();
        let (mut seen, mut missing) = (HashSet::new(), BTreeMap::<_, Vec<_>>::new());
        for topic in topics.filter(|&topic| self.needs_subscribers(context, topic) && seen.insert(topic)) {
            missing.entry(context.layout.owner_of(topic)).or_default().extend(Name::new_topic(topic));
        }
        let create_request =
            |(owner, topics)| (owner, BorrowRequest { borrower: context.id, id: self.cache.start_borrow(), topics });
        missing.into_iter().map(create_request).collect()
    }

    pub fn shrink_buffers(&mut self) {
        self.run = PublishRun::default();
    }
}

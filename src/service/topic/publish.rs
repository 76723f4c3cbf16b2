//! The publisher's side: consecutive messages to one topic form a run, which is copied once for each recipient shard.

use super::audience::Subscription;
use super::delivery::DeliveryBatch;
use super::{TopicMessage, TopicService};
use crate::metrics::Counter;
use crate::name::{InvalidName, Name, Row};
use crate::service::queue::BatchResults;
use crate::service::session::SessionId;
use crate::service::{ShardContext, ShardMessage};

/// The messages of the current run, which are not yet in the outbox.
#[derive(Default)]
pub struct PublishRun {
    /// `None` if the topic has no subscribers.
    audience: Option<Row>,
    publisher: SessionId,
    /// Packed as a queue's messages are.
    bodies: Vec<u8>,
    message_count: usize,
}

impl TopicService {
    /// Ends the current run, and starts one for `topic`. Returns the number of its subscriptions, or `None` if its
    /// subscribers must first be borrowed.
    pub fn start_run(
        &mut self,
        context: &mut ShardContext,
        topic: &[u8],
        results: &mut BatchResults,
    ) -> Result<Option<u32>, InvalidName> {
        self.finish_run(context);
        let audience = match self.cache.find_audience(topic) {
            None if self.needs_subscribers(context, topic) => return Ok(None),
            None => self.build_audience(topic, results)?,
            cached => cached,
        };
        (self.run.audience, self.run.publisher) = (audience, results.session);
        let by_shard = audience.iter().flat_map(|&row| self.cache.get_audience(row));
        Ok(Some(by_shard.map(|recipients| (recipients.unique.len() + recipients.overlapping.len()) as u32).sum()))
    }

    /// An empty audience is not cached, so that a stream of distinct topics evicts nothing.
    #[inline(never)]
    fn build_audience(&mut self, topic: &[u8], results: &mut BatchResults) -> Result<Option<Row>, InvalidName> {
        let mut subscriptions: Vec<Subscription> = self.cache.iter_borrowed(topic).map(|&it| (it, None)).collect();
        let search_cost = self.subscriptions.for_each_listener(Name::check_topic(topic)?, |&subscriber, pattern| {
            subscriptions.push((subscriber, pattern.cloned()));
        });
        results.add_pattern_work(search_cost);
        if subscriptions.is_empty() {
            return Ok(None);
        }
        Ok(Some(self.cache.insert_audience(Name::new_topic(topic)?, subscriptions)))
    }

    /// Adds a message to the current run.
    #[inline(always)]
    pub fn publish_message(&mut self, context: &mut ShardContext, body: &[u8]) {
        context.stats.add_count(Counter::MessagesPublished, 1);
        if self.run.audience.is_some() {
            self.run.bodies.extend_from_slice(&(body.len() as u32).to_le_bytes());
            self.run.bodies.extend_from_slice(body);
            self.run.message_count += 1;
        }
    }

    /// Moves the current run to the outbox. It must be called before anything else uses the service.
    #[inline]
    pub fn finish_run(&mut self, context: &mut ShardContext) {
        let PublishRun { audience, publisher, bodies, message_count } = &mut self.run;
        let Some(row) = audience.take().filter(|_| *message_count > 0) else { return };
        let audience = self.cache.get_audience(row);
        for (index, recipients) in audience.iter().enumerate() {
            let may_take_bodies = index + 1 == audience.len();
            let mut add_run = |batch: &mut DeliveryBatch| {
                batch.push_run(recipients, *publisher, bodies, *message_count, may_take_bodies);
            };
            if let Some(ShardMessage::Topic(TopicMessage::Deliver(batch))) =
                context.outbox.get_last_message(recipients.shard)
            {
                add_run(batch);
            } else {
                let mut batch = DeliveryBatch::default();
                add_run(&mut batch);
                context.send_message(recipients.shard, TopicMessage::Deliver(batch));
            }
        }
        bodies.clear();
        *message_count = 0;
        context.outbox.require_total_order();
    }
}

//! The subscriber's side: a run of messages is encoded once, for all sessions on the shard that need the same bytes.

use std::rc::Rc;
use std::sync::Arc;

use super::audience::{Recipients, Subscription};
use crate::metrics::Counter;
use crate::pattern::Pattern;
use crate::protocol::Envelope;
use crate::queue::{LENGTH_BYTES, unpack, unpack_all};
use crate::service::ShardContext;
use crate::service::session::{SHARED_BYTES_MIN, SessionId, SessionTable, SharedBlock};

/// What a subscriber may leave unread while memory is exhausted.
const LOW_MEMORY_BUFFER_BYTES: usize = 64 * 1024;

/// Messages for the subscribers on one shard.
#[derive(Default)]
pub struct DeliveryBatch {
    runs: Vec<DeliveryRun>,
    /// The bodies of all runs, packed as a queue's messages are.
    bodies: Vec<u8>,
}

/// Consecutive messages from one publisher to one topic.
struct DeliveryRun {
    recipients: Arc<Recipients>,
    publisher: SessionId,
    /// The offset in [`DeliveryBatch::bodies`] at which its bodies end.
    end_offset: usize,
    message_count: usize,
}

impl DeliveryBatch {
    /// If `may_take_bodies`, `bodies` may be replaced with an empty buffer instead of being copied.
    pub(super) fn push_run(
        &mut self,
        recipients: &Arc<Recipients>,
        publisher: SessionId,
        bodies: &mut Vec<u8>,
        message_count: usize,
        may_take_bodies: bool,
    ) {
        if may_take_bodies && self.bodies.is_empty() && bodies.len() >= bodies.capacity() / 2 {
            self.bodies = std::mem::replace(bodies, Vec::with_capacity(bodies.len()));
        } else {
            self.bodies.extend_from_slice(bodies);
        }
        let end_offset = self.bodies.len();
        match self.runs.last_mut() {
            Some(run) if Arc::ptr_eq(&run.recipients, recipients) && run.publisher == publisher => {
                (run.end_offset, run.message_count) = (end_offset, run.message_count + message_count);
            }
            _ => self.runs.push(DeliveryRun { recipients: recipients.clone(), publisher, end_offset, message_count }),
        }
    }
}

/// How much a subscriber may leave unread before its publishers are paused.
pub fn get_subscriber_buffer_limit(context: &ShardContext) -> usize {
    let configured = context.config.limits.subscriber_buffer;
    if context.memory.is_exhausted() { configured.min(LOW_MEMORY_BUFFER_BYTES) } else { configured }
}

/// Adds the messages of `batch` to the outputs of their subscribers.
pub(super) fn deliver_messages(context: &mut ShardContext, sessions: &SessionTable, batch: &DeliveryBatch) {
    let mut start_offset = 0;
    for run in &batch.runs {
        let mut packed = &batch.bodies[std::mem::replace(&mut start_offset, run.end_offset)..run.end_offset];
        let Recipients { unique, overlapping, .. } = &*run.recipients;
        deliver_packed(context, sessions, run, packed, run.message_count, unique);
        // One message at a time, or a session would receive the whole run once for each of its subscriptions.
        while !overlapping.is_empty()
            && let Some(message) = unpack(packed).and_then(|(body, _)| packed.split_off(..LENGTH_BYTES + body.len()))
        {
            deliver_packed(context, sessions, run, message, 1, overlapping);
        }
    }
}

#[inline]
fn deliver_packed(
    context: &mut ShardContext,
    sessions: &SessionTable,
    run: &DeliveryRun,
    packed: &[u8],
    message_count: usize,
    subscriptions: &[Subscription],
) {
    let encode_messages = |envelope: Envelope<'_>, out: &mut Vec<u8>| {
        out.reserve(packed.len() + message_count * envelope.overhead_bytes() + 32);
        envelope.encode(unpack_all(packed), envelope.is_plain(packed), out);
    };
    let buffer_limit = get_subscriber_buffer_limit(context);
    let mut encoded: Option<(Envelope<'_>, Rc<SharedBlock>)> = None;
    for (subscriber, pattern) in subscriptions {
        let Some(session) = sessions.get_session(subscriber.session) else { continue };
        let state = &mut *session.borrow_state();
        if state.is_broken {
            continue;
        }
        state.wake_task();
        // Pausing publishers comes too late when many patterns multiply what is already in flight.
        if state.count_unwritten_bytes() > context.config.limits.subscriber_buffer
            && context.memory.exceeds_hard_limit()
        {
            state.disconnect_slow_subscriber(&mut context.stats);
            continue;
        }
        let dialect = state.dialect.for_framing(subscriber.framing);
        let envelope = Envelope::new(dialect, run.recipients.topic.as_str(), pattern.as_ref().map(Pattern::source));
        let buffer = state.get_delivery_buffer();
        if subscriptions.len() == 1 {
            buffer.append_with(|out| encode_messages(envelope, out));
        } else {
            encoded.take_if(|(encoded_envelope, _)| *encoded_envelope != envelope);
            let (_, block) = encoded.get_or_insert_with(|| {
                let mut bytes = Vec::new();
                encode_messages(envelope, &mut bytes);
                (envelope, SharedBlock::new(bytes, &context.memory))
            });
            if block.bytes.len() < SHARED_BYTES_MIN {
                buffer.append_with(|out| out.extend_from_slice(&block.bytes));
            } else {
                buffer.push_block(block.clone());
            }
        }
        if state.congested_since.is_some() || state.count_unwritten_bytes() > buffer_limit {
            state.pause_publisher(context, run.publisher);
        }
    }
    context.stats.add_count(Counter::Deliveries, (message_count * subscriptions.len()) as u64);
}

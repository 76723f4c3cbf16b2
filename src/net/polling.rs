//! A `poll` that found no message, and whose session the queue's owner has registered as a waiter.

use super::reader::RequestReader;
use super::responder::Responder;
use crate::batch::{BlockedPoll, RequestBatch};
use crate::protocol::{Refusal, Reply};
use crate::service::queue::QueueMessage;

/// Waits for a message, the timeout or the client's departure, and gives `poll` its reply.
pub async fn resolve_poll(batch: &mut RequestBatch, reader: &mut RequestReader<'_>, poll: BlockedPoll) {
    let (BlockedPoll { owner, queue, timeout }, Responder { core, session, transport }) = (poll, reader.responder);
    let wait_for_result = || session.wait_until(|state| state.poll_result.take());
    let result = match reader.wait_unless_cancelled(wait_for_result(), timeout).await {
        Some(result) => result,
        None => {
            core.send_oneway(owner, QueueMessage::CancelPoll(session.id));
            wait_for_result().await
        }
    };
    let has_closed = reader.input.has_ended && !reader.input.is_replay;
    match result {
        Ok(Some(message)) if has_closed || reader.responder.is_broken() || transport.has_peer_left() => {
            core.call_shard(owner, |reply| QueueMessage::RequeueMessage(queue, message, reply)).await;
            batch.complete_poll(owner, Reply::Empty);
        }
        Ok(message) => batch.complete_poll(owner, message.as_ref().map_or(Reply::Empty, |it| Reply::Body(&it.body))),
        Err(error) => batch.complete_poll(owner, Reply::Error(&Refusal::from(error))),
    }
}

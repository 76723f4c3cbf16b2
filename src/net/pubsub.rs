//! Redis's `PUBSUB`.

use super::listings::write_listing;
use super::responder::Responder;
use super::subscriptions::parse_glob;
use crate::access::Need;
use crate::name::Name;
use crate::protocol::{Arguments, Dialect, Framing, OwnedRequest, Refusal, Reply, Verb, put_bulk, put_header};
use crate::service::topic::TopicMessage;
use crate::shard::Core;

/// The most subscriber counts that are requested from other shards at once.
const BATCH_SIZE_MAX: usize = 1024;

pub async fn run_pubsub(responder: Responder<'_>, request: &OwnedRequest) -> Result<(), Refusal> {
    let mut arguments = request.arguments();
    let subcommand = arguments.next().unwrap_or_default().to_ascii_lowercase();
    match (&*subcommand, arguments.clone().count()) {
        (b"channels", 0 | 1) => {
            let filter = arguments.next().map(parse_glob).transpose()?;
            let request_page = |first_row, reply| TopicMessage::ListTopics { first_row, includes_counts: false, reply };
            match responder.transport.pass.roles().permit(Need::of_verb(Verb::Topics)) {
                Ok(()) => write_listing(responder, request_page, filter, Framing::Resp).await?,
                Err(denied) => responder.write_denial(denied, Dialect::Resp2),
            }
        }
        (b"numsub", _) => responder.write_bytes(&mut encode_subscriber_counts(responder.core, arguments).await),
        (b"numpat", 0) => {
            let pattern_count = responder.core.with_topics(|topics, _| topics.get_subscriptions().count_patterns());
            responder.write_reply(Reply::Count(pattern_count as u64), Framing::Resp);
        }
        _ => return Err(Refusal::InvalidSubcommand(Verb::Pubsub.name())),
    }
    Ok(())
}

/// Returns the reply to `PUBSUB NUMSUB`: each of `topics`, followed by its number of subscribers by name.
async fn encode_subscriber_counts(core: &Core, topics: Arguments<'_>) -> Vec<u8> {
    let (topics, mut reply) = (topics.collect::<Vec<_>>(), Vec::new());
    put_header(&mut reply, b'*', 2 * topics.len() as u64);
    for batch in topics.chunks(BATCH_SIZE_MAX) {
        // An invalid name has no subscribers.
        let call_owner = |topic: &&[u8]| {
            let (owner, topic) = (core.get_layout().owner_of(topic), Name::new_topic(topic).ok()?);
            Some(core.call_shard(owner, |reply| TopicMessage::CountSubscribers(topic, reply)))
        };
        for (topic, response) in batch.iter().zip(batch.iter().map(call_owner).collect::<Vec<_>>()) {
            let subscriber_count = if let Some(response) = response { response.await } else { 0 };
            put_bulk(&mut reply, topic);
            put_header(&mut reply, b':', subscriber_count as u64);
        }
        core.yield_now().await;
    }
    reply
}

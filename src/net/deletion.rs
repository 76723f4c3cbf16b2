//! RESP `DEL`, which accepts several names and counts the queues that it deleted, as Redis counts keys.

use super::reader::RequestReader;
use crate::name::Name;
use crate::protocol::{Framing, OwnedRequest, Refusal, Reply, Verb};
use crate::service::queue::QueueMessage;

/// The most deletions that are in flight at once. They share a group commit.
const BATCH_SIZE_MAX: usize = 1024;

/// Runs `first` and the RESP `DEL`s that directly follow it.
pub async fn delete_queues(reader: &mut RequestReader<'_>, first: OwnedRequest) {
    let (responder, core) = (reader.responder, reader.responder.core);
    let following = std::iter::from_fn(|| {
        reader.take_request_if(|request| request.verb == Verb::Del && request.arguments.framing == Framing::Resp)
    });
    let requests: Vec<_> = std::iter::once(first).chain(following).take(BATCH_SIZE_MAX).collect();
    let mut results: Vec<_> = requests.iter().map(|request| check_names(request).map(|()| 0)).collect();
    let valid_indexes: Vec<_> = (0..requests.len()).filter(|&index| results[index].is_ok()).collect();

    let mut calls = valid_indexes.into_iter().flat_map(|index| {
        requests[index].arguments().flat_map(Name::new).map(move |queue| {
            let owner = core.get_layout().owner_of(queue.as_bytes());
            (index, core.call_shard(owner, |reply| QueueMessage::DeleteQueue(queue, reply)))
        })
    });
    while let batch = Vec::from_iter(calls.by_ref().take(BATCH_SIZE_MAX))
        && !batch.is_empty()
    {
        core.with_context(|context| context.outbox.require_total_order());
        for (index, response) in batch {
            match (response.await, &mut results[index]) {
                (Ok(has_existed), Ok(deleted_count)) => *deleted_count += u64::from(has_existed),
                (Err(refusal), result) => *result = Err(refusal),
                (Ok(_), Err(_)) => {}
            }
        }
    }
    for result in results {
        match result {
            Ok(deleted_count) => responder.write_reply(Reply::Count(deleted_count), Framing::Resp),
            Err(refusal) => responder.write_refusal(&refusal),
        }
    }
}

/// A request with an invalid name deletes nothing.
fn check_names(request: &OwnedRequest) -> Result<(), Refusal> {
    if request.arguments().is_empty() {
        return Err(Refusal::Need("queue name"));
    }
    Ok(request.arguments().try_for_each(|name| Name::check(name).map(drop))?)
}

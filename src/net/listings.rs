//! The verbs that reply with a list: `queues`, `topics`, `bindings` and `help`.

use std::collections::BTreeSet;

use super::responder::Responder;
use crate::memory::MemoryReservation;
use crate::name::Row;
use crate::pattern::Pattern;
use crate::protocol::{Framing, OwnedRequest, Refusal, Reply, Verb};
use crate::rpc::ReplyHandle;
use crate::service::{ListPage, ShardMessage};

/// A smaller listing is served even over the hard memory limit.
const SMALL_LISTING_BYTES: usize = 1 << 20;

/// Collects the pages that `request_page` asks each shard for, and writes the items that match `filter`, sorted.
pub async fn write_listing<M: Into<ShardMessage>>(
    responder: Responder<'_>,
    request_page: impl Fn(Row, ReplyHandle<ListPage>) -> M,
    filter: Option<Pattern>,
    framing: Framing,
) -> Result<(), Refusal> {
    let (core, mut sorted_items, mut held_bytes) = (responder.core, BTreeSet::new(), 0);
    let mut reservation = MemoryReservation::new(core.get_memory(), 0);
    for shard in core.get_layout().cores() {
        let mut next_row = Some(Row::default());
        while let Some(first_row) = next_row {
            let mut page = core.call_shard(shard, |reply| request_page(first_row, reply)).await;
            page.items.retain(|item| filter.as_ref().is_none_or(|filter| filter.matches(item)));
            held_bytes += page.items.iter().map(|item| item.len() + 2 * size_of::<String>()).sum::<usize>();
            reservation.set_bytes(held_bytes);
            if held_bytes > SMALL_LISTING_BYTES && reservation.budget.exceeds_hard_limit() {
                return Err(Refusal::OutOfMemory);
            }
            sorted_items.extend(page.items);
            next_row = page.next_row;
        }
    }
    responder.write_list(sorted_items.into_iter(), framing).await;
    Ok(())
}

pub fn write_help(responder: Responder<'_>, request: &OwnedRequest) -> Result<(), Refusal> {
    let requested_verb = request.arguments().next().map(Verb::from_word);
    let is_listed = |verb: &Verb| {
        (request.framing == Framing::Resp || !verb.is_for_redis_clients())
            && requested_verb.is_none_or(|it| it == *verb)
    };
    let lines: Vec<_> = Verb::ALL.iter().copied().filter(is_listed).filter_map(Verb::help).map(String::from).collect();
    if lines.is_empty() {
        return Err(Refusal::UnknownCommand);
    }
    responder.write_reply(Reply::List(&lines), request.framing);
    Ok(())
}

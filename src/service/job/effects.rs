//! Turns the effects of a store's changes into notifications, at most one of each kind for each shard.

use std::mem::take;

use super::JobMessage;
use crate::job::{Claim, Effects};
use crate::layout::CoreId;
use crate::service::{LatchGuard, ShardContext};

pub(super) fn send_notifications(effects: &mut Effects, context: &mut ShardContext, write_guard: &LatchGuard) {
    let (owner, layout) = (context.id, context.layout);
    let get_key_owner = |claim: Claim| layout.owner_of_slot(claim.hash.slot());
    let claims = take(&mut effects.claims).into_iter().map(|change| (get_key_owner(change.0), change));
    send_grouped(context, claims, JobMessage::UpdateClaims);

    let events = take(&mut effects.lease_events).into_iter();
    let events = events.map(|(consumer, lease, event)| (CoreId(consumer.core), (consumer.number, lease, event)));
    send_grouped(context, events, JobMessage::LeaseEvents);

    let woken = take(&mut effects.woken).into_iter().map(|consumer| (CoreId(consumer.core), consumer.number));
    send_grouped(context, woken, |consumer_numbers| JobMessage::WakeConsumers { owner, consumer_numbers });

    let transfers = take(&mut effects.transfers).into_iter().map(|(slot, it)| (layout.owner_of_slot(slot), it));
    send_grouped(context, transfers, |transfers| JobMessage::Transfer(transfers, write_guard.clone()));

    let ids = take(&mut effects.obsolete_forwards);
    if !ids.is_empty() {
        layout.cores().for_each(|shard| context.send_message(shard, JobMessage::RemoveForwards(ids.clone())));
    }
}

fn send_grouped<T>(
    context: &mut ShardContext,
    items: impl Iterator<Item = (CoreId, T)>,
    create_message: impl Fn(Vec<T>) -> JobMessage,
) {
    group_by_shard(items).into_iter().for_each(|(shard, items)| context.send_message(shard, create_message(items)));
}

/// Returns the groups in shard order, each with its items in their original order.
pub fn group_by_shard<T>(items: impl IntoIterator<Item = (CoreId, T)>) -> Vec<(CoreId, Vec<T>)> {
    let mut groups: Vec<(CoreId, Vec<T>)> = Vec::new();
    for (shard, item) in items {
        match groups.binary_search_by_key(&shard, |(shard, _)| *shard) {
            Ok(index) => groups[index].1.push(item),
            Err(index) => groups.insert(index, (shard, vec![item])),
        }
    }
    groups
}

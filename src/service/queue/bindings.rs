//! Every shard's replica of all bindings, with the room left in each bound queue.
//!
//! A `pub` is admitted or refused from this replica, on the shard that reads it. So a refused one has no effect anywhere,
//! and an admitted one reaches every bound queue, even one that other publishers have filled meanwhile.

use hashbrown::HashMap;

use super::QueueMessage;
use crate::config::Config;
use crate::layout::{CoreId, Layout};
use crate::name::Name;
use crate::pattern::Pattern;
use crate::protocol::Refusal;
use crate::service::ShardContext;
use crate::topic::PatternSets;

/// More messages than one request batch can publish, so that a queue with ample room causes no updates.
const ALLOWANCE_MAX: u32 = 1 << 16;

#[derive(Clone)]
pub enum BindingUpdate {
    Bound { queue: Name, glob: Pattern, allowance: u32 },
    Unbound(Name, Pattern),
    Allowance(Name, u32),
}

impl BindingUpdate {
    /// For a new or recovered binding of a queue that holds `message_count` messages.
    pub fn create_bound(queue: Name, glob: Pattern, message_count: u64, config: &Config) -> Self {
        Self::Bound { queue, glob, allowance: compute_allowance(compute_room(message_count, config)) }
    }
}

/// A target of a `pub`.
pub struct BoundQueue {
    pub owner: CoreId,
    pub name: Name,
    /// How many messages one request batch may publish to it. It is 0 only if the queue is full.
    pub allowance: u32,
}

#[derive(Default)]
pub struct BindingTable {
    queues_by_glob: PatternSets<Name>,
    queue_states: HashMap<Name, QueueState>,
}

#[derive(Default)]
struct QueueState {
    binding_count: usize,
    allowance: u32,
}

impl BindingTable {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queue_states.is_empty()
    }

    /// Returns the queues that are bound to `topic`, each once and sorted by owner, and the cost of the search.
    pub fn find_queues(&self, topic: &str, layout: Layout) -> (Vec<BoundQueue>, usize) {
        let mut queues = Vec::new();
        let search_cost = self.queues_by_glob.for_each_match(topic, |_, name| {
            let (owner, allowance) = (layout.owner_of(name.as_bytes()), self.queue_states[name].allowance);
            queues.push(BoundQueue { owner, name: name.clone(), allowance });
        });
        queues.sort_unstable_by(|a, b| (a.owner, a.name.as_str()).cmp(&(b.owner, b.name.as_str())));
        queues.dedup_by(|a, b| a.name == b.name);
        (queues, search_cost)
    }

    pub(super) fn check_search_cost(&mut self, glob: &Pattern) -> Result<(), Refusal> {
        self.queues_by_glob.has_capacity_for(glob).then_some(()).ok_or(Refusal::PatternCostExceeded)
    }

    /// Replaces the allowance of a queue that this shard owns, if it exceeds the room or is far below it.
    pub(super) fn advertise_room(&mut self, context: &mut ShardContext, queue: &Name, message_count: u64) {
        let (room, allowance) = (compute_room(message_count, &context.config), self.queue_states[queue].allowance);
        let new_allowance = compute_allowance(room);
        if u64::from(allowance) > room || new_allowance > 2 * allowance {
            self.replicate_update(context, BindingUpdate::Allowance(queue.clone(), new_allowance));
        }
    }

    /// Applies `update` on every shard.
    pub(super) fn replicate_update(&mut self, context: &mut ShardContext, update: BindingUpdate) {
        context.broadcast_message(|| QueueMessage::UpdateBindings(update.clone()));
        context.outbox.require_total_order();
        self.apply_update(context, update);
    }

    pub(super) fn apply_update(&mut self, context: &ShardContext, update: BindingUpdate) {
        // One shard's entries, and its share of the glob.
        let estimate_bytes = |glob: &Pattern| 256 + glob.heap_bytes() / context.layout.core_count();
        match update {
            BindingUpdate::Bound { queue, glob, allowance } => {
                context.memory.update_usage(0, estimate_bytes(&glob));
                let state = self.queue_states.entry(queue.clone()).or_default();
                *state = QueueState { binding_count: state.binding_count + 1, allowance };
                self.queues_by_glob.insert(glob, queue);
            }
            BindingUpdate::Unbound(queue, glob) => {
                context.memory.update_usage(estimate_bytes(&glob), 0);
                self.queues_by_glob.remove(&glob, &queue);
                self.queue_states.entry(queue).and_replace_entry_with(|_, state| {
                    (state.binding_count > 1).then_some(QueueState { binding_count: state.binding_count - 1, ..state })
                });
            }
            BindingUpdate::Allowance(queue, allowance) => {
                self.queue_states.entry(queue).and_modify(|state| state.allowance = allowance);
            }
        }
    }
}

fn compute_room(message_count: u64, config: &Config) -> u64 {
    config.queues.max_capacity.saturating_sub(message_count)
}

/// Half of the room, so that a queue whose length fluctuates causes few updates.
fn compute_allowance(room: u64) -> u32 {
    room.div_ceil(2).min(ALLOWANCE_MAX.into()) as u32
}

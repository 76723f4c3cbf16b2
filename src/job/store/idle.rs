//! The consumers that found no job here, in the order in which they will be woken.
//!
//! Only as many are woken as the new jobs need. One that is woken always sends another request, and if that leaves jobs
//! behind, the next is woken instead.

use std::sync::Arc;

use hashbrown::HashMap;

use super::ConsumerId;
use crate::job::{Name, Queues};
use crate::queue::WaitLists;

#[derive(Default)]
pub(super) struct IdleConsumers {
    consumers: HashMap<ConsumerId, IdleConsumer>,
    /// By queue. `None` is for those that take from all queues.
    lists: WaitLists<Option<Name>, ConsumerId>,
    /// The queue that each woken consumer was woken for.
    woken: HashMap<ConsumerId, Name>,
}

struct IdleConsumer {
    queues: Arc<Queues>,
    arrival: u64,
    free_count: usize,
}

impl IdleConsumers {
    pub fn add_consumer(&mut self, id: ConsumerId, queues: Arc<Queues>, free_count: usize) {
        let arrival = self.lists.push_waiter(list_keys(&queues), id);
        self.consumers.insert(id, IdleConsumer { queues, arrival, free_count });
    }

    /// Returns the queue that it had been woken for, if any.
    pub fn remove_consumer(&mut self, id: ConsumerId) -> Option<Name> {
        self.remove_from_lists(id);
        self.woken.remove(&id)
    }

    /// Wakes the consumers that have waited longest for `queue`, until together they can take `job_count` jobs.
    pub fn wake_consumers(&mut self, queue: &Name, mut job_count: usize, woken: &mut Vec<ConsumerId>) {
        while job_count > 0 && !self.consumers.is_empty() {
            let first_waiters = [Some(queue.clone()), None].into_iter().filter_map(|key| self.lists.get_first(&key));
            let Some((_, id)) = first_waiters.min() else { return };
            job_count = job_count.saturating_sub(self.remove_from_lists(id));
            self.woken.insert(id, queue.clone());
            woken.push(id);
        }
    }

    /// Returns how many jobs it could take.
    fn remove_from_lists(&mut self, id: ConsumerId) -> usize {
        let Some(consumer) = self.consumers.remove(&id) else { return 0 };
        self.lists.remove_waiter(list_keys(&consumer.queues), consumer.arrival);
        consumer.free_count
    }
}

fn list_keys(queues: &Queues) -> impl Iterator<Item = Option<Name>> {
    let (names, wildcard) = match queues {
        Queues::All => (&[][..], Some(None)),
        Queues::Named(names) => (&names[..], None),
    };
    names.iter().cloned().map(Some).chain(wildcard)
}

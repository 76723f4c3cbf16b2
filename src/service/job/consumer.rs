//! The consumers whose connections this shard serves. Each is shared by its connection and by a task that fetches jobs.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use hashbrown::HashMap;

use super::deliveries::Deliveries;
use crate::job::{ConsumerId, Held, JobView, LeaseEvent, Queues};
use crate::layout::CoreId;
use crate::service::Signal;

pub struct Consumer {
    pub id: ConsumerId,
    pub state: RefCell<ConsumerState>,
    pub fetcher_signal: Signal,
    pub connection_signal: Signal,
}

#[derive(Default)]
pub struct ConsumerState {
    pub demand: Option<Rc<Demand>>,
    pub deliveries: Deliveries,
    /// Leased, and not yet handed to the connection.
    pub buffer: VecDeque<JobView>,
    /// Leased for a demand that was withdrawn, and to be released.
    pub surplus: Vec<Held>,
    /// The shards that have this consumer in their wait lists.
    pub waiting_at: Vec<CoreId>,
    /// The shards that have woken it, and wake no other in its place until it sends them a message.
    pub woken_by: Vec<CoreId>,
    pub is_closed: bool,
}

/// The jobs that a connection is asking for.
pub struct Demand {
    pub queues: Arc<Queues>,
    /// The most jobs to hold, counting those held already.
    pub held_max: usize,
    /// `None` for a stream.
    pub one_shot: Option<OneShot>,
}

/// Limits a demand that ends with its first jobs.
#[derive(Clone, Copy)]
pub struct OneShot {
    pub job_count: usize,
    pub deadline: Option<Instant>,
}

impl Consumer {
    pub fn set_demand(&self, demand: Option<Demand>) {
        self.state.borrow_mut().demand = demand.map(Rc::new);
        self.fetcher_signal.raise_flag();
    }

    pub fn get_next_deadline(&self) -> Option<Instant> {
        self.state.borrow().deliveries.get_next_deadline()
    }
}

impl ConsumerState {
    /// Marks as sent, and returns, the next job whose lease has not ended in the buffer.
    pub fn pop_job(&mut self, get_now: impl Fn() -> Instant) -> Option<JobView> {
        std::iter::from_fn(|| self.buffer.pop_front()).find(|job| self.deliveries.mark_sent(job, &get_now))
    }

    pub fn discard_buffer(&mut self) {
        self.surplus.extend(self.buffer.drain(..).map(|job| Held { id: job.id, lease: job.lease }));
    }
}

#[derive(Default)]
pub struct ConsumerRegistry {
    consumers: HashMap<u64, Rc<Consumer>>,
    last_number: u64,
}

impl ConsumerRegistry {
    pub fn add_consumer(&mut self, shard: CoreId) -> Rc<Consumer> {
        self.last_number += 1;
        let id = ConsumerId { core: shard.0, number: self.last_number };
        let (state, fetcher_signal, connection_signal) = Default::default();
        let consumer = Rc::new(Consumer { id, state, fetcher_signal, connection_signal });
        self.consumers.insert(id.number, consumer.clone());
        consumer
    }

    pub fn remove_consumer(&mut self, id: ConsumerId) {
        self.consumers.remove(&id.number);
    }

    /// A consumer that is gone has sent `StopWaiting` to `owner`, which then wakes another.
    pub(super) fn wake_consumers(&self, owner: CoreId, numbers: &[u64]) {
        for consumer in numbers.iter().filter_map(|number| self.consumers.get(number)) {
            let mut state = consumer.state.borrow_mut();
            state.waiting_at.retain(|shard| *shard != owner);
            state.woken_by.push(owner);
            consumer.fetcher_signal.raise_flag();
        }
    }

    pub(super) fn apply_events(&self, events: &[(u64, u64, LeaseEvent)], now: Instant) {
        for consumer_events in events.chunk_by(|a, b| a.0 == b.0) {
            if let Some(consumer) = self.consumers.get(&consumer_events[0].0) {
                let deliveries = &mut consumer.state.borrow_mut().deliveries;
                consumer_events.iter().for_each(|&(_, lease, event)| deliveries.apply_event(lease, event, now));
                consumer.fetcher_signal.raise_flag();
            }
        }
    }

    pub(super) fn wake_all_fetchers(&self) {
        self.consumers.values().for_each(|consumer| consumer.fetcher_signal.raise_flag());
    }
}

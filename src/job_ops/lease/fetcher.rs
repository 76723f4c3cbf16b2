//! The task that leases jobs for one consumer.
//!
//! It asks only those owners of its queues where it is not in a wait list. If that is more than one, it first compares
//! their best ranks in one atomic step, so that a backlog comes out in exact order. An owner whose [`InsertEpoch`] has
//! changed has it compare all owners, since the wake-up for an earlier job of the same step may still be on its way.

use std::mem::take;
use std::rc::Rc;
use std::sync::Arc;

use super::UNCOUNTED_QUEUE_COUNT_MAX;
use super::expiry::{expire_leases, release_leases};
use crate::job::{LeaseRequest, Queues, SLICE};
use crate::job_ops::JobContext;
use crate::layout::CoreId;
use crate::service::job::{Consumer, Demand, InsertEpoch, JobMessage};

pub(super) struct Fetcher {
    context: JobContext,
    consumer: Rc<Consumer>,
    /// By shard, as of the last comparison of all owners.
    epochs: Vec<InsertEpoch>,
    must_compare_all: bool,
    /// By shard, its part of the current demand's queues. It is empty if they are few.
    queues_by_shard: Vec<Arc<Queues>>,
}

impl Fetcher {
    pub fn new(context: JobContext, consumer: Rc<Consumer>) -> Self {
        let epochs = vec![InsertEpoch::default(); context.core.get_layout().core_count()];
        Self { context, consumer, epochs, must_compare_all: false, queues_by_shard: Vec::new() }
    }

    pub async fn run_until_closed(mut self) {
        let (context, consumer) = (self.context.clone(), self.consumer.clone());
        loop {
            let surplus = take(&mut consumer.state.borrow_mut().surplus);
            release_leases(&context, surplus, false).await;
            expire_leases(&context, &consumer).await;
            if consumer.state.borrow().is_closed {
                break;
            }
            let demand = consumer.state.borrow().demand.clone();
            if let Some(demand) = demand {
                self.serve_demand(&demand).await;
            } else {
                // A stream that the server's stop has ended waits for its last lease to end.
                consumer.connection_signal.raise_flag();
                context.wait_for_signal(&consumer.fetcher_signal, consumer.get_next_deadline()).await;
            }
        }
        let deliveries = take(&mut consumer.state.borrow_mut().deliveries);
        context.core.with_jobs(|service, _| service.consumers.remove_consumer(consumer.id));
        let is_running = context.check_running().is_ok();
        for is_sent in [false, true] {
            release_leases(&context, deliveries.list_held(is_sent), is_sent && is_running).await;
        }
    }

    /// Fetches until `demand` is met, withdrawn or timed out, or the server stops.
    async fn serve_demand(&mut self, demand: &Rc<Demand>) {
        let consumer = self.consumer.clone();
        let is_current = || consumer.state.borrow().demand.as_ref().is_some_and(|current| Rc::ptr_eq(current, demand));
        let owners = self.context.list_owners(match &*demand.queues {
            Queues::All => None,
            Queues::Named(names) => Some(names),
        });
        self.queues_by_shard = self.partition_queues(&demand.queues);
        while is_current() {
            if self.context.check_running().is_err() {
                consumer.state.borrow_mut().discard_buffer();
                break;
            }
            if expire_leases(&self.context, &consumer).await {
                continue;
            }
            let (free_count, shards) = (self.count_free_slots(demand), self.select_shards(&owners));
            if free_count > 0 && !shards.is_empty() {
                let fetched_count = self.fetch_jobs(demand, &shards, shards.len() == owners.len(), free_count).await;
                if !is_current() {
                    consumer.state.borrow_mut().discard_buffer();
                } else if fetched_count > 0 && demand.one_shot.is_some() {
                    break;
                }
                continue;
            }
            self.stop_waiting(take(&mut consumer.state.borrow_mut().woken_by));
            let deadline = demand.one_shot.and_then(|one_shot| one_shot.deadline);
            if deadline.is_some_and(|deadline| deadline <= self.context.core.get_now()) {
                break;
            }
            let deadline = deadline.into_iter().chain(consumer.get_next_deadline()).min();
            self.context.wait_for_signal(&consumer.fetcher_signal, deadline).await;
        }

        self.queues_by_shard = Vec::new();
        let has_ended_here = is_current();
        let mut state = consumer.state.borrow_mut();
        state.demand.take_if(|_| has_ended_here);
        self.stop_waiting(take(&mut state.waiting_at));
        self.stop_waiting(take(&mut state.woken_by));
        consumer.connection_signal.raise_flag();
    }

    /// Without this, every owner would keep a wait list for every queue.
    fn partition_queues(&self, queues: &Queues) -> Vec<Arc<Queues>> {
        let names = match queues {
            Queues::Named(names) if names.len() > UNCOUNTED_QUEUE_COUNT_MAX => names,
            _ => return Vec::new(),
        };
        let mut partitions = vec![Vec::new(); self.epochs.len()];
        names.iter().for_each(|name| partitions[self.context.get_owner(name).index()].push(name.clone()));
        partitions.into_iter().map(|names| Arc::new(Queues::Named(names))).collect()
    }

    fn select_queues(&self, demand: &Demand, shard: CoreId) -> Arc<Queues> {
        self.queues_by_shard.get(shard.index()).unwrap_or(&demand.queues).clone()
    }

    fn count_free_slots(&self, demand: &Demand) -> usize {
        let state = self.consumer.state.borrow();
        let free_count =
            if state.buffer.len() >= SLICE { 0 } else { state.deliveries.count_free_slots(demand.held_max) };
        demand.one_shot.map_or(free_count, |one_shot| free_count.min(one_shot.job_count))
    }

    fn select_shards(&self, owners: &[CoreId]) -> Vec<CoreId> {
        let waiting_at = &self.consumer.state.borrow().waiting_at;
        owners.iter().copied().filter(|shard| self.must_compare_all || !waiting_at.contains(shard)).collect()
    }

    fn stop_waiting(&self, shards: Vec<CoreId>) {
        let (core, id) = (&self.context.core, self.consumer.id);
        shards.into_iter().for_each(|shard| core.send_oneway(shard, JobMessage::StopWaiting(id)));
    }

    /// One round of leasing from `shards`. Returns how many jobs it added to the buffer.
    async fn fetch_jobs(
        &mut self,
        demand: &Demand,
        shards: &[CoreId],
        has_all_owners: bool,
        free_count: usize,
    ) -> usize {
        self.must_compare_all = false;
        let job_count = if demand.one_shot.is_some() { free_count } else { free_count.min(SLICE) };
        let Some(quotas) = self.compute_quotas(demand, shards, has_all_owners, job_count).await else {
            self.must_compare_all = true;
            return 0;
        };
        let spare = free_count - quotas.iter().sum::<usize>();

        let mut calls = Vec::new();
        for (&shard, count) in shards.iter().zip(quotas) {
            let mut state = self.consumer.state.borrow_mut();
            let was_woken = state.woken_by.extract_if(.., |it| *it == shard).count() > 0;
            let is_waiting = state.waiting_at.contains(&shard);
            if count > 0 || was_woken || spare > 0 && !is_waiting {
                // Set before the call, since a wake-up may be handled before this task sees the response.
                state.waiting_at.extend((!is_waiting).then_some(shard));
                let (queues, may_resume) = (self.select_queues(demand, shard), state.deliveries.may_resume());
                let request = LeaseRequest { consumer: self.consumer.id, queues, count, spare, may_resume };
                let expected_epoch = (shards.len() == 1 && !has_all_owners).then(|| self.epochs[shard.index()]);
                let create_message = |reply| JobMessage::Lease { request, expected_epoch, reply };
                calls.push((shard, self.context.core.call_shard(shard, create_message)));
            }
        }
        let mut jobs = Vec::new();
        for (shard, call) in calls {
            let response = call.await;
            let mut state = self.consumer.state.borrow_mut();
            if !response.as_ref().is_some_and(|leased| leased.waiting) {
                state.waiting_at.retain(|it| *it != shard);
            }
            match response {
                Some(leased) if jobs.is_empty() => jobs = leased.jobs,
                Some(leased) => jobs.extend(leased.jobs),
                None => {
                    state.woken_by.push(shard);
                    self.must_compare_all = true;
                }
            }
        }
        if shards.len() > 1 {
            jobs.sort_by_key(|job| (job.priority, job.id));
        }

        let state = &mut *self.consumer.state.borrow_mut();
        let initial_count = state.buffer.len();
        state.buffer.extend(jobs.into_iter().filter(|job| state.deliveries.add_lease(job)));
        if demand.one_shot.is_none() {
            self.consumer.connection_signal.raise_flag();
        }
        state.buffer.len() - initial_count
    }

    /// Returns how many of the best `count` jobs each of `shards` has, or `None` if all owners must be compared.
    async fn compute_quotas(
        &mut self,
        demand: &Demand,
        shards: &[CoreId],
        has_all_owners: bool,
        count: usize,
    ) -> Option<Vec<usize>> {
        if shards.len() == 1 {
            return Some(vec![count]);
        }
        let peek_ranks = |&shard| {
            let queues = self.select_queues(demand, shard);
            self.context.call_in_order(shard, |reply| JobMessage::PeekRanks { queues, count, reply })
        };
        let calls: Vec<_> = shards.iter().map(peek_ranks).collect();
        let mut best_ranks = Vec::new();
        for (index, call) in calls.into_iter().enumerate() {
            let ((ranks, epoch), known_epoch) = (call.await, &mut self.epochs[shards[index].index()]);
            if !has_all_owners && epoch != *known_epoch {
                return None;
            }
            *known_epoch = epoch;
            best_ranks.extend(ranks.into_iter().map(|rank| (rank, index)));
        }
        if best_ranks.len() > count {
            best_ranks.select_nth_unstable(count);
        }
        let mut quotas = vec![0; shards.len()];
        best_ranks.iter().take(count).for_each(|(_, index)| quotas[*index] += 1);
        Some(quotas)
    }
}

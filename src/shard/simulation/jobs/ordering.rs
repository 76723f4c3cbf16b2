//! One connection's pipelined job verbs take effect in order, and overlap their fsyncs.
//!
//! A writer runs a script in which each command adds or removes one job. A queue's job count then proves how far the
//! script has got, and every later count is checked against that.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use futures_util::future::join_all;

use super::super::{Cluster, World, seeds};
use super::{QUEUES, items, job, queue};
use crate::config::SyncMode;
use crate::job::{Acted, Filter, Held, NewJob, Patch, Queues};
use crate::job_ops::{EnqueueOrder, Jobs, Leases, TakeStream};
use crate::mutation::{ACTIVE_MUTATION, Mutation};
use crate::service::job::JobMessage;
use crate::shard::Core;

const SCRIPT_LENGTH: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verb {
    Enqueue,
    Ack,
    /// Half of the jobs are in another queue than the one that their ids name.
    AckMoved,
}

struct Scenario {
    verb: Verb,
    /// The queue of each command's job.
    queue_indexes: Vec<usize>,
    /// How many of the first commands some reader has proof of.
    observed_count: Cell<usize>,
    violations: RefCell<Vec<String>>,
}

impl Scenario {
    fn create_job(&self, index: usize) -> NewJob {
        job(queue(self.queue_indexes[index]), index as u32, None)
    }

    /// Returns the jobs to acknowledge, in script order.
    async fn lease_jobs(&self, jobs: &Jobs) -> (Vec<Held>, Leases) {
        let mut leases = Leases::new(&jobs.context);
        if self.verb == Verb::Enqueue {
            return (Vec::new(), leases);
        }
        for index in 0..SCRIPT_LENGTH {
            let mut job = self.create_job(index);
            let patch = Patch { queue: Some(job.queue.clone()), ..Patch::default() };
            if self.verb == Verb::AckMoved && index % 2 == 0 {
                job.queue = queue(QUEUES + index);
            }
            jobs.actions.patch_job(jobs.enqueuer.enqueue_job(job).await.unwrap().job.id, patch).await.unwrap();
        }
        let leased = leases.take_jobs(Queues::All, SCRIPT_LENGTH, None).await.unwrap();
        (leased.iter().map(|job| job.id.into()).collect(), leases)
    }

    /// Runs the script in groups of `group_size`, all of which stay in flight.
    async fn run_writer(&self, jobs: Jobs, held: Vec<Held>, group_size: usize) {
        if self.verb == Verb::Enqueue {
            let (mut order, mut groups) = (EnqueueOrder::default(), Vec::new());
            for indexes in Vec::from_iter(0..SCRIPT_LENGTH).chunks(group_size) {
                let requests = indexes.iter().map(|&index| vec![self.create_job(index)]).collect();
                groups.push(jobs.enqueuer.start_requests(requests, &mut order).await);
            }
            // The order must not depend on which group is polled first.
            let delayed_groups = groups.into_iter().rev().enumerate().map(async |(index, group)| {
                yield_repeatedly(&jobs.context.core, 3 * index).await;
                group.await
            });
            let results = join_all(delayed_groups).await;
            assert!(results.iter().flatten().all(Result::is_ok));
        } else {
            let mut groups = Vec::new();
            for held in held.chunks(group_size) {
                groups.push(jobs.actions.start_acks(held.to_vec()).await);
            }
            assert!(join_all(groups).await.iter().flatten().all(|result| *result == Acted::Done));
        }
    }

    async fn run_reader(self: Rc<Self>, jobs: Jobs, mut random: fastrand::Rng) {
        for _ in 0..150 {
            let (queue_index, observed_count) = (random.usize(..QUEUES), self.observed_count.get());
            let commands: Vec<_> = (0..SCRIPT_LENGTH).filter(|&it| self.queue_indexes[it] == queue_index).collect();
            let filter = Filter { queues: Some(vec![queue(queue_index)]), ..Filter::default() };
            let job_count = jobs.queries.count_jobs(filter).await.unwrap() as usize;
            let applied_count = if self.verb == Verb::Enqueue { job_count } else { commands.len() - job_count };
            if let Some(missing) = commands.get(applied_count).filter(|&&index| index < observed_count) {
                self.violations
                    .borrow_mut()
                    .push(format!("command {missing} is missing, with {observed_count} observed"));
            }
            self.observed_count.update(|count| count.max(commands[..applied_count].last().map_or(0, |it| it + 1)));
        }
    }
}

async fn yield_repeatedly(core: &Core, iteration_count: usize) {
    for _ in 0..iteration_count {
        core.yield_now().await;
    }
}

/// Keeps the channels from `core` full, so that the parts of an unordered step leave at different times.
async fn fill_channels(core: Core) {
    for _ in 0..200 {
        core.with_context(|context| context.broadcast_message(|| JobMessage::RemoveForwards(Vec::new())));
        core.yield_now().await;
    }
}

fn create_world(seed: u64) -> World {
    let mut world = World::new(seed);
    (world.config.server.cores, world.config.server.mailbox_capacity) =
        (world.random.usize(2..=4), world.random.usize(1..=2));
    world.config.storage.sync = if world.random.bool() { SyncMode::Always } else { SyncMode::Interval };
    world.config.storage.checkpoint_garbage = 1 << 30;
    world
}

/// Deschedules one shard at a time, which delays its messages, and calls `inspect` after each step.
fn run_with_delays(cluster: &mut Cluster<'_>, mut inspect: impl FnMut()) {
    for _ in 0..60 {
        cluster.descheduled = Some(cluster.random.usize(..=cluster.cores.len()));
        for _ in 0..cluster.random.usize(..150) {
            cluster.step();
            inspect();
        }
    }
    cluster.descheduled = None;
    cluster.settle();
    inspect();
}

fn find_violations(seed: u64, verb: Verb) -> Vec<String> {
    let run_scenario = |cluster: &mut Cluster<'_>| {
        let queue_indexes = (0..SCRIPT_LENGTH).map(|_| cluster.random.usize(..QUEUES)).collect();
        let scenario =
            Rc::new(Scenario { verb, queue_indexes, observed_count: 0.into(), violations: RefCell::default() });
        let (preparer, writer) = (scenario.clone(), scenario.clone());
        let (held, _leases) = cluster.with_jobs(async move |jobs| preparer.lease_jobs(&jobs).await);
        let (jobs, group_size) = (cluster.any_jobs(), cluster.random.usize(1..=12));
        let traffic = fill_channels(jobs.context.core.clone());
        cluster.spawn(traffic);
        let delay_iterations = cluster.random.usize(..20);
        let mut tasks = vec![cluster.spawn(async move {
            yield_repeatedly(&jobs.context.core, delay_iterations).await;
            writer.run_writer(jobs, held, group_size).await;
        })];
        for _ in 0..4 {
            let reader = scenario.clone().run_reader(cluster.any_jobs(), cluster.random.fork());
            tasks.push(cluster.spawn(reader));
        }
        run_with_delays(cluster, || ());
        assert!(tasks.iter().all(|task| task.borrow().is_some()), "seed {seed}: a task never finished");
        scenario.violations.take()
    };
    create_world(seed).run_server(run_scenario).unwrap()
}

#[test]
fn pipelined_enqueues_take_effect_in_order() {
    seeds().for_each(|seed| assert_eq!(find_violations(seed, Verb::Enqueue), [""; 0], "seed {seed}"));
}

#[test]
fn pipelined_acks_take_effect_in_order() {
    seeds().for_each(|seed| assert_eq!(find_violations(seed, Verb::Ack), [""; 0], "seed {seed}"));
}

#[test]
fn pipelined_acks_of_moved_jobs_take_effect_in_order() {
    seeds().for_each(|seed| assert_eq!(find_violations(seed, Verb::AckMoved), [""; 0], "seed {seed}"));
}

#[test]
fn ordering_check_fails_without_the_total_order() {
    ACTIVE_MUTATION.set(Some(Mutation::SkipTotalOrder));
    for verb in [Verb::Enqueue, Verb::Ack, Verb::AckMoved] {
        assert!((0..60).any(|seed| !find_violations(seed, verb).is_empty()), "{verb:?}");
    }
    ACTIVE_MUTATION.set(None);
}

#[test]
fn waiting_consumer_receives_a_group_of_enqueues_in_order_across_shards() {
    for seed in seeds() {
        let run_test = |cluster: &mut Cluster<'_>| {
            let mut stream = TakeStream::new(&cluster.any_jobs().context, Queues::All, 0).unwrap();
            cluster.settle();
            let requests = (0..10).map(|item| vec![job(queue(cluster.random.usize(..QUEUES)), item, None)]).collect();
            let (enqueue, mut received) = (cluster.any_jobs().enqueuer.enqueue_requests(requests), Vec::new());
            cluster.spawn(enqueue);
            run_with_delays(cluster, || {
                while let Poll::Ready(Some(job)) = stream.poll_next(&mut Context::from_waker(Waker::noop())) {
                    received.extend(items(&job));
                }
            });
            assert_eq!(received, Vec::from_iter(0..10), "seed {seed}");
        };
        create_world(seed).run_server(run_test).unwrap();
    }
}

#[test]
fn groups_start_while_earlier_ones_wait_for_an_fsync() {
    let run_test = |cluster: &mut Cluster<'_>| {
        let create_requests = || (0..QUEUES).map(|index| vec![job(queue(index), 0, None)]).collect();
        cluster.with_jobs(async move |jobs| jobs.enqueuer.enqueue_requests(create_requests()).await);
        cluster.is_disk_stalled = true;
        let (acks, enqueues, _leases) = cluster.with_jobs(async move |jobs| {
            let (mut leases, mut order) = (Leases::new(&jobs.context), EnqueueOrder::default());
            let (mut acks, mut enqueues) = (Vec::new(), Vec::new());
            for _ in 0..QUEUES {
                let id = leases.take_jobs(Queues::All, 1, None).await.unwrap()[0].id;
                acks.push(jobs.actions.start_acks(vec![id.into()]).await);
                enqueues.push(jobs.enqueuer.start_requests(create_requests(), &mut order).await);
            }
            (acks, enqueues, leases)
        });
        let (acks, enqueues) = (cluster.spawn(join_all(acks)), cluster.spawn(join_all(enqueues)));
        cluster.settle();
        assert!(acks.borrow().is_none() && enqueues.borrow().is_none() && cluster.all_jobs().is_empty());
        cluster.is_disk_stalled = false;
        cluster.settle();
        assert!(acks.borrow().is_some() && enqueues.borrow().is_some());
        assert_eq!(cluster.all_jobs().len(), QUEUES * QUEUES);
    };
    World::new(1).run_server(run_test).unwrap();
}

//! One operation at a time, each from any core, checked against a model that knows nothing of cores or disks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::super::{Cluster, Crash, World, seeds};
use super::{BATCH_MAX, QUEUES, batch, items, job, queue};
use crate::clock::Clock;
use crate::job::{
    Enqueued, Failure, Filter, Held, JobError, JobId, JobView, Key, Millis, Name, NewJob, Options, Outcome, Patch,
    Queues, Status, UniqueScope,
};
use crate::job_ops::Leases;
use crate::service::AdminRequest;
use crate::shard::CheckpointCoordinator;

/// All that is scheduled is due this long ahead, so it stays so until the clock is moved on purpose.
const LATER: Duration = Duration::from_hours(1);
/// It too passes only when the clock is moved on purpose.
const TIMEOUT_MS: u64 = 600_000;

#[derive(Clone, Debug, PartialEq)]
struct Seen {
    queue: Name,
    priority: u16,
    status: Status,
    attempts: u32,
    items: Vec<u32>,
    key: Option<Key>,
    has_timeout: bool,
}

impl Seen {
    fn of(job: &JobView) -> Self {
        let (queue, key) = (job.queue.clone(), job.options().key.clone());
        Self {
            queue,
            priority: job.priority,
            status: job.status,
            attempts: job.progress.attempts,
            items: items(job),
            has_timeout: job.options().timeout_ms.is_some(),
            key,
        }
    }

    fn holds(&self, wanted: &str) -> bool {
        let Some(Key::Unique { key, scope }) = &self.key else { return false };
        key == wanted
            && match scope {
                UniqueScope::Queued => self.status.is_waiting(),
                UniqueScope::Active => !self.status.is_terminal(),
                UniqueScope::Exists => true,
            }
    }
}

/// What one worker has been sent, and which of it has started. Deliveries are named by their index in `sent`.
#[derive(Default)]
struct DeliveryModel {
    sent: Vec<Held>,
    started_through: usize,
    /// The deliveries that timed out and are not reported, oldest first.
    unreported: Vec<usize>,
    /// The deliveries whose last timeout came before they started.
    unstarted_timeouts: BTreeSet<usize>,
    has_overrun: bool,
}

impl DeliveryModel {
    fn record_delivery(&mut self, job: &JobView) {
        if self.sent.last().is_some_and(|last| last.id == job.id) && self.started_through + 1 == self.sent.len() {
            self.started_through += 1;
        }
        self.sent.push(Held { id: job.id, lease: job.lease });
    }

    fn find_latest(&self, id: JobId) -> Option<usize> {
        self.sent.iter().rposition(|held| held.id == id)
    }

    fn list_unreported(&self, id: JobId) -> Vec<usize> {
        self.unreported.iter().copied().filter(|index| self.sent[*index].id == id).collect()
    }

    fn may_resume(&self, is_in_flight: impl Fn(JobId) -> bool) -> bool {
        let index = self.started_through;
        let is_live =
            self.sent.get(index).is_some_and(|it| self.find_latest(it.id) == Some(index) && is_in_flight(it.id));
        let is_all_started = self.unreported.iter().all(|other| *other <= index);
        !self.has_overrun && (is_all_started || is_live || self.unreported.contains(&index))
    }

    /// Returns whether taking the job resumes its latest delivery.
    fn try_resume(&mut self, id: JobId) -> bool {
        let index = self.find_latest(id).filter(|index| self.unstarted_timeouts.contains(index));
        self.unreported.extract_if(.., |other| Some(*other) == index).count() > 0
    }

    fn revoke_unreported(&mut self, id: JobId) {
        self.unreported.retain(|index| self.sent[*index].id != id);
    }

    /// Follows a report on a job that has `status`, and returns whether it changes the job.
    fn apply_report(&mut self, report: Held, is_success: bool, status: Option<Status>) -> bool {
        let unreported = self.list_unreported(report.id);
        let current = self.find_latest(report.id).filter(|_| status == Some(Status::InFlight));
        let candidates = unreported.iter().copied().chain(current);
        let candidates: Vec<_> =
            candidates.filter(|index| report.lease.is_none() || self.sent[*index] == report).collect();
        let index = match candidates[..] {
            [] => return false,
            [index] => {
                self.started_through = self.started_through.max(index + 1);
                self.has_overrun = false;
                index
            }
            _ => current.filter(|_| is_success).or(unreported.last().copied()).unwrap(),
        };
        self.unreported.retain(|other| *other != index);
        Some(index) == current || is_success && report.lease.is_none() && status.is_some_and(Status::is_waiting)
    }
}

#[derive(Default)]
struct Model {
    jobs: BTreeMap<JobId, Seen>,
    /// The job that each batch key last opened, until it closes.
    open: BTreeMap<String, JobId>,
    paused: BTreeSet<Name>,
    newest: Option<JobId>,
    items_made: u32,
}

impl Model {
    /// Checks the answer to one item of an enqueue, and follows it.
    fn enqueue(&mut self, new: &NewJob, item: u32, answer: &Enqueued) {
        let (id, is_ready) = (answer.job.id, new.ready_at.is_none());
        match new.key() {
            Some(Key::Unique { key, .. }) if self.jobs.values().any(|job| job.holds(key)) => {
                return assert!(answer.outcome == Outcome::Duplicate && self.jobs[&id].holds(key), "{answer:?}");
            }
            Some(Key::Batch(batch)) if is_ready => {
                let open = self.open.insert(batch.key.clone(), id);
                if let Some(open) =
                    open.filter(|open| self.jobs.get(open).is_some_and(|job| job.items.len() < BATCH_MAX))
                {
                    assert_eq!((answer.outcome, id), (Outcome::Folded, open));
                    return self.jobs.get_mut(&id).unwrap().items.push(item);
                }
            }
            _ => {}
        }
        assert!(answer.outcome == Outcome::Created && Some(id) > self.newest.replace(id), "{answer:?}");
        let status = if is_ready { Status::Ready } else { Status::Scheduled };
        let (queue, key) = (new.queue.clone(), new.key().cloned());
        let (priority, has_timeout) = (new.priority, Options::or_none(&new.options).timeout_ms.is_some());
        self.jobs.insert(id, Seen { queue, priority, status, attempts: 0, items: vec![item], key, has_timeout });
    }

    fn set_status(&mut self, id: JobId, status: Status) {
        self.jobs.get_mut(&id).unwrap().status = status;
        if status != Status::Ready {
            self.open.retain(|_, open| *open != id);
        }
    }

    fn make_ready(&mut self, status: Status) {
        self.jobs.values_mut().filter(|job| job.status == status).for_each(|job| job.status = Status::Ready);
    }

    fn matching(&self, wanted: impl Fn(&Seen) -> bool) -> Vec<JobId> {
        self.jobs.iter().filter(|(_, job)| wanted(job)).map(|(id, _)| *id).collect()
    }
}

/// One life of a server.
struct Run<'a, 'rings> {
    cluster: &'a mut Cluster<'rings>,
    model: &'a mut Model,
    worker: Option<Leases>,
    deliveries: DeliveryModel,
    /// Whether a worker has done something that only a later sync makes sure of.
    has_unsynced: bool,
}

impl Run<'_, '_> {
    fn step(&mut self) {
        match self.cluster.random.usize(..20) {
            0..6 => self.enqueue(),
            6..9 => self.take(),
            9..12 => self.report(),
            12..14 => self.patch(),
            14 => self.delete_or_retry(),
            15 => self.change_many(),
            16 => self.pause(),
            17 => drop(self.cluster.cores[0].call_shard(CheckpointCoordinator::SHARD, AdminRequest::CreateBackup)),
            18 if self.cluster.random.bool() => {
                (self.worker, self.deliveries) = Default::default();
                self.cluster.settle();
                self.model.make_ready(Status::InFlight);
            }
            _ => {
                self.cluster.advance(LATER + Duration::from_secs(1));
                self.cluster.settle();
                self.model.make_ready(Status::Scheduled);
                self.expire_leases();
            }
        }
    }

    fn expire_leases(&mut self) {
        for id in self.model.matching(|job| job.status == Status::InFlight && job.has_timeout) {
            let index = self.deliveries.find_latest(id).unwrap();
            let has_started = index <= self.deliveries.started_through;
            self.deliveries.unreported.push(index);
            self.deliveries.has_overrun |= has_started;
            self.deliveries.unstarted_timeouts.remove(&index);
            self.deliveries.unstarted_timeouts.extend((!has_started).then_some(index));
            self.model.set_status(id, if has_started { Status::Scheduled } else { Status::Ready });
            self.model.jobs.get_mut(&id).unwrap().attempts += u32::from(has_started);
        }
    }

    fn check(&mut self) {
        let found: BTreeMap<_, _> = self.cluster.all_jobs().iter().map(|job| (job.id, Seen::of(job))).collect();
        assert_eq!(found, self.model.jobs);
        let queues = self.cluster.with_jobs(async |jobs| {
            let mut queues = Vec::new();
            jobs.queues.visit_queues(|queue| queues.push(queue)).await;
            queues
        });
        for stats in queues {
            let count =
                |status| self.model.matching(|job| job.queue == stats.name && job.status == status).len() as u64;
            assert_eq!((stats.counts, stats.paused), (Status::ALL.map(count), self.model.paused.contains(&stats.name)));
        }
    }

    fn any_queue(&mut self) -> Name {
        queue(self.cluster.random.usize(..QUEUES))
    }

    /// Mostly one that is `wanted`.
    fn any_job(&mut self, wanted: impl Fn(&Seen) -> bool) -> Option<(JobId, Status)> {
        let any = self.cluster.random.usize(..6) == 0;
        let id = self.cluster.random.choice(self.model.matching(|job| any || wanted(job)))?;
        Some((id, self.model.jobs[&id].status))
    }

    fn later(&self) -> Millis {
        (self.cluster.clock.wall() + LATER).as_millis() as Millis
    }

    fn enqueue(&mut self) {
        let items = self.model.items_made..self.model.items_made + self.cluster.random.u32(1..6);
        self.model.items_made = items.end;
        let make = |item| {
            let (queue, later, random) = (self.any_queue(), self.later(), &mut self.cluster.random);
            let unique = Key::Unique { key: random.u8(..4).to_string(), scope: UniqueScope::ALL[random.usize(..3)] };
            let key = random.choice([None, Some(unique), Some(batch(random.clone().usize(..2)))]).flatten();
            let timeout_ms = random.bool().then_some(TIMEOUT_MS);
            NewJob {
                options: Options { key, timeout_ms, ..Options::default() }.shared(),
                priority: random.u16(..3),
                ready_at: (random.u8(..8) == 0).then_some(later),
                ..job(queue, item, None)
            }
        };
        let new: Vec<_> = items.clone().map(make).collect();
        let sent = new.clone();
        let answers = self.cluster.with_jobs(async |jobs| jobs.enqueuer.enqueue_bulk(sent).await.unwrap());
        assert_eq!(answers.len(), new.len());
        items.zip(new).zip(answers).for_each(|((item, new), answer)| self.model.enqueue(&new, item, &answer));
    }

    fn take(&mut self) {
        let names = self.cluster.random.bool().then(|| vec![self.any_queue(), self.any_queue(), self.any_queue()]);
        let is_taken =
            |queue| names.as_ref().is_none_or(|names| names.contains(&queue)) && !self.model.paused.contains(&queue);
        let mut ready = self.model.matching(|job| job.status == Status::Ready && is_taken(job.queue.clone()));
        ready.sort_by_key(|id| self.model.jobs[id].priority);
        let count = self.cluster.random.usize(1..5);
        // A take ends with the first round of jobs that are not all resumed.
        let mut expected = Vec::<JobId>::new();
        for round in ready.chunks(count) {
            let is_in_flight = |id| self.model.jobs.get(&id).is_some_and(|job| job.status == Status::InFlight);
            let may_resume = self.deliveries.may_resume(is_in_flight);
            round.iter().for_each(|id| self.model.set_status(*id, Status::InFlight));
            expected.extend(round.iter().filter(|id| !(may_resume && self.deliveries.try_resume(**id))));
            if !expected.is_empty() {
                break;
            }
        }

        let (worker, queues) = (self.worker.take(), names.map_or(Queues::All, Queues::Named));
        let (taken, worker) = self.cluster.with_jobs(async move |jobs| {
            let mut worker = worker.unwrap_or_else(|| Leases::new(&jobs.context));
            (worker.take_jobs(queues, count, Some(Duration::ZERO)).await.unwrap(), worker)
        });
        (self.worker, self.has_unsynced) = (Some(worker), true);
        taken.iter().for_each(|job| self.deliveries.record_delivery(job));
        let expected = expected.iter().map(|id| (*id, self.model.jobs[id].clone()));
        assert_eq!(Vec::from_iter(taken.iter().map(|job| (job.id, Seen::of(job)))), Vec::from_iter(expected));
    }

    fn report(&mut self) {
        let late_index = self.cluster.random.choice(&self.deliveries.unreported).filter(|_| self.cluster.random.bool());
        let delivery = match late_index.copied() {
            Some(index) => self.deliveries.sent[index],
            None => {
                let Some((id, _)) = self.any_job(|job| job.status == Status::InFlight) else { return };
                self.deliveries.find_latest(id).map_or(id.into(), |index| self.deliveries.sent[index])
            }
        };
        let (id, held) = (delivery.id, if self.cluster.random.bool() { delivery } else { delivery.id.into() });
        let (verdict, retry_at) = (self.cluster.random.u8(..4), Some(self.later()));
        let accepted = self.cluster.with_jobs(async move |jobs| match verdict {
            0 | 1 => {
                let failed =
                    jobs.actions.fail_job(held, Failure { kill: verdict == 0, retry_at, ..Failure::default() }).await;
                failed.is_ok_and(|job| job.status != Status::InFlight)
            }
            _ => jobs.actions.ack_jobs(vec![held]).await.unwrap()[0],
        });
        // The consumer, and the owner of the job's key, may hear of it after the reply.
        self.cluster.settle();
        self.has_unsynced = true;
        let status = self.model.jobs.get(&id).map(|job| job.status);
        assert_eq!(accepted, self.deliveries.apply_report(held, verdict >= 2, status));
        if accepted && verdict < 2 {
            self.model.set_status(id, if verdict == 0 { Status::Dead } else { Status::Scheduled });
            self.model.jobs.get_mut(&id).unwrap().attempts += 1;
        } else if accepted {
            self.model.jobs.remove(&id);
        }
    }

    fn patch(&mut self) {
        let Some((id, status)) = self.any_job(|job| !job.status.is_terminal()) else { return };
        let (queue, priority) = (self.any_queue(), self.cluster.random.u16(..3));
        let times = [None, None, Some(None), Some(Some(self.later()))];
        let ready_at = self.cluster.random.choice(times).flatten().filter(|_| status.is_waiting());
        let patch = Patch { queue: Some(queue.clone()), priority: Some(priority), ready_at, ..Patch::default() };
        let patched = self.cluster.with_jobs(async move |jobs| jobs.actions.patch_job(id, patch).await);
        if status.is_terminal() {
            return assert!(matches!(patched, Err(JobError::Inapplicable(_))));
        }
        if let Some(ready_at) = ready_at {
            self.model.set_status(id, if ready_at.is_some() { Status::Scheduled } else { Status::Ready });
        }
        let job = self.model.jobs.get_mut(&id).unwrap();
        (job.queue, job.priority) = (queue, priority);
        assert_eq!(Seen::of(&patched.unwrap()), *job);
    }

    fn delete_or_retry(&mut self) {
        let Some((id, status)) = self.any_job(|job| job.status != Status::Ready) else { return };
        if self.cluster.random.bool() {
            self.cluster.with_jobs(async move |jobs| jobs.actions.delete_job(id).await.unwrap());
            self.model.jobs.remove(&id);
            self.deliveries.revoke_unreported(id);
            return assert!(self.cluster.with_jobs(async move |jobs| jobs.actions.get_job(id).await).is_err());
        }
        let retried = self.cluster.with_jobs(async move |jobs| jobs.actions.retry_job(id).await.is_ok());
        assert_eq!(retried, matches!(status, Status::Dead | Status::Scheduled));
        if retried {
            self.model.set_status(id, Status::Ready);
        }
    }

    fn change_many(&mut self) {
        let (queues, to) = (vec![self.any_queue(), self.any_queue()], self.any_queue());
        let (by_jq, change) = (self.cluster.random.bool(), self.cluster.random.u8(..3));
        let expected = self.model.matching(|job| {
            let can_change = [true, !job.status.is_terminal(), matches!(job.status, Status::Dead | Status::Scheduled)];
            queues.contains(&job.queue) && (!by_jq || job.items[0] % 2 == 0) && can_change[usize::from(change)]
        });
        let filter =
            Filter { queues: Some(queues), program: by_jq.then(|| ".[0] % 2 == 0".into()), ..Filter::default() };
        let patch = Patch { queue: Some(to.clone()), ..Patch::default() };
        let changed = self.cluster.with_jobs(async move |jobs| match change {
            0 => jobs.queries.delete_jobs(filter).await,
            1 => jobs.queries.patch_jobs(filter, patch).await,
            _ => jobs.queries.retry_jobs(filter).await,
        });
        assert_eq!(changed, Ok(expected.len() as u64));
        for id in expected {
            match change {
                0 => {
                    self.model.jobs.remove(&id);
                    self.deliveries.revoke_unreported(id);
                }
                1 => self.model.jobs.get_mut(&id).unwrap().queue = to.clone(),
                _ => self.model.set_status(id, Status::Ready),
            }
        }
    }

    fn pause(&mut self) {
        let queue = self.any_queue();
        let paused = !self.model.paused.remove(&queue) && self.model.paused.insert(queue.clone());
        self.cluster.with_jobs(async move |jobs| jobs.queues.set_paused(queue, paused).await.unwrap());
    }
}

#[test]
fn a_mix_of_all_operations_and_crashes_matches_the_model() {
    for seed in seeds().step_by(3) {
        println!("seed {seed}");
        let (mut world, mut model) = (World::new(seed), Model::default());
        world.config.jobs.lost_delivery_delay = Duration::ZERO;
        (world.config.jobs.backoff_base, world.config.jobs.backoff_exponent) = (LATER / 2, 0.0);
        for lives_left in (0..5).rev() {
            world.config.server.cores = world.random.usize(1..=4);
            let crash = if world.random.bool() { Crash::Kill } else { Crash::PowerCut };
            let live = |cluster: &mut Cluster<'_>| {
                cluster.settle();
                let mut run = Run {
                    cluster,
                    model: &mut model,
                    worker: None,
                    deliveries: DeliveryModel::default(),
                    has_unsynced: false,
                };
                for _ in 0..4 {
                    run.check();
                    (0..run.cluster.random.usize(..20)).for_each(|_| run.step());
                }
                if lives_left == 0 {
                    run.worker = None;
                    run.cluster.settle();
                    run.cluster.assert_no_leaks();
                } else if crash == Crash::PowerCut && run.has_unsynced {
                    run.cluster.sync_all();
                }
            };
            world.run_server(live).unwrap();
            world.crash(crash);
            model.make_ready(Status::InFlight);
        }
    }
}

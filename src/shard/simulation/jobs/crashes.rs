//! Producers, workers, an operator, cron and checkpoints all at once, and a crash at any step of the disk.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::super::{Cluster, Crash, SimulatedDisk, World, seeds};
use super::{QUEUES, batch, items, job, list, queue};
use crate::job::cron::{EntrySpec, GroupSpec};
use crate::job::{Failure, Filter, Held, JobId, JobView, Key, Millis, Name, Outcome, Patch, Queues, UniqueScope};
use crate::job_ops::{Jobs, TakeStream};
use crate::service::AdminRequest;
use crate::shard::CheckpointCoordinator;

/// What clients have been told, and have asked for, since the jobs were last looked at.
#[derive(Default)]
struct Ledger {
    items_made: u32,
    bulks: Vec<Vec<u32>>,
    promised: BTreeSet<u32>,
    /// An acknowledgement or a delete was at least sent.
    may_be_gone: BTreeSet<u32>,
    /// These must stay gone after a kill, and those after a power cut.
    gone_written: BTreeSet<u32>,
    gone_synced: BTreeSet<u32>,
    /// Each patch gives a job a higher priority than any before.
    patches_made: u16,
    patched: BTreeMap<JobId, u16>,
    /// The cron entry's last run, and the number of its jobs.
    ticks: (Option<Millis>, u64),
}

#[derive(Clone)]
struct Client {
    jobs: Jobs,
    disk: Arc<SimulatedDisk>,
    ledger: Rc<RefCell<Ledger>>,
    random: fastrand::Rng,
    folds: bool,
}

fn work_queues() -> Vec<Name> {
    (0..QUEUES).map(queue).collect()
}

/// Paused, so that its jobs stay to be counted.
fn tick_queue() -> Name {
    queue(QUEUES)
}

impl Client {
    /// Nothing that is said or heard after the crash counts.
    fn note(&self, note: impl FnOnce(&mut Ledger)) {
        if !self.disk.has_crashed() {
            note(&mut self.ledger.borrow_mut());
        }
    }

    async fn produce(mut self) {
        for _ in 0..self.random.usize(..10) {
            let (mut bulk, mut certain) = (Vec::new(), Vec::new());
            for _ in 0..self.random.usize(1..6) {
                self.ledger.borrow_mut().items_made += 1;
                let item = self.ledger.borrow().items_made;
                let key = match self.random.usize(..5) {
                    0 => Some(Key::Unique { key: self.random.u8(..3).to_string(), scope: UniqueScope::Active }),
                    1 if self.folds => Some(batch(self.random.usize(..2))),
                    _ => None,
                };
                certain.extend((!matches!(key, Some(Key::Unique { .. }))).then_some(item));
                bulk.push((item, job(queue(self.random.usize(..QUEUES)), item, key)));
            }
            self.note(|ledger| ledger.bulks.push(certain));
            let (items, bulk): (Vec<_>, Vec<_>) = bulk.into_iter().unzip();
            let answers = items.into_iter().zip(self.jobs.enqueuer.enqueue_bulk(bulk).await.unwrap());
            let stored = answers.filter(|(_, answer)| answer.outcome != Outcome::Duplicate).map(|(item, _)| item);
            self.note(|ledger| ledger.promised.extend(stored));
        }
    }

    /// Works for ever, on one stream after another, each of which it drops with jobs unfinished.
    async fn work(mut self) {
        loop {
            let queues = if self.random.bool() { Queues::All } else { Queues::Named(work_queues()) };
            let mut stream = TakeStream::new(&self.jobs.context, queues, self.random.usize(..4)).unwrap();
            for _ in 0..self.random.usize(1..12) {
                let job = poll_fn(|context| stream.poll_next(context)).await.unwrap();
                let held = Held { id: job.id, lease: job.lease };
                if self.random.usize(..4) == 0 {
                    _ = self.jobs.actions.fail_job(held, Failure { retry_at: Some(0), ..Failure::default() }).await;
                    continue;
                }
                self.note(|ledger| ledger.may_be_gone.extend(items(&job)));
                if self.jobs.actions.ack_jobs(vec![held]).await.unwrap()[0] {
                    self.note(|ledger| ledger.gone_written.extend(items(&job)));
                }
            }
        }
    }

    async fn operate(mut self) {
        for _ in 0..self.random.usize(..25) {
            let listed = list(&self.jobs, Filter { queues: Some(work_queues()), ..Filter::default() }).await;
            let Some(job) = self.random.choice(listed) else { continue };
            // More may be folded into a batch before it goes, and the ledger would not know.
            if self.random.usize(..4) == 0 && !matches!(job.options().key, Some(Key::Batch(_))) {
                self.note(|ledger| ledger.may_be_gone.extend(items(&job)));
                if self.jobs.actions.delete_job(job.id).await.is_ok() {
                    self.note(|ledger| ledger.gone_synced.extend(items(&job)));
                }
                continue;
            }
            self.ledger.borrow_mut().patches_made += 1;
            let priority = self.ledger.borrow().patches_made;
            let patch = Patch {
                queue: Some(queue(usize::from(priority) % QUEUES)),
                priority: Some(priority),
                ..Patch::default()
            };
            if self.jobs.actions.patch_job(job.id, patch).await.is_ok() {
                self.note(|ledger| _ = ledger.patched.insert(job.id, priority));
            }
        }
    }
}

macro_rules! ensure {
    ($holds:expr, $($message:tt)*) => {
        if !$holds {
            return Err(format!($($message)*));
        }
    };
}

/// Checks what was recovered against the ledger, and starts that afresh.
fn check_recovery(cluster: &mut Cluster<'_>, ledger: &mut Ledger, crash: Crash) -> Result<(), String> {
    let (ticks, jobs): (Vec<_>, Vec<JobView>) =
        cluster.all_jobs().into_iter().partition(|job| job.queue == tick_queue());
    let (mut present, mut keys) = (BTreeSet::new(), BTreeSet::new());
    for job in &jobs {
        ensure!(job.status.is_waiting(), "{job:?} is stuck");
        ensure!(items(job).into_iter().all(|item| present.insert(item)), "an item of {job:?} is there twice");
        ensure!(ledger.patched.get(&job.id).is_none_or(|priority| job.priority >= *priority), "{job:?} lost a patch");
        ensure!(
            job.priority == 0 || job.queue == queue(usize::from(job.priority) % QUEUES),
            "{job:?} has half a patch"
        );
        if let Some(Key::Unique { key, .. }) = &job.options().key {
            ensure!(ledger.may_be_gone.contains(&items(job)[0]) || keys.insert(key), "two jobs hold key {key}");
        }
    }
    let was_stored = |item: &u32| present.contains(item) || ledger.may_be_gone.contains(item);
    ensure!(
        ledger.promised.iter().all(was_stored),
        "lost: {:?}",
        ledger.promised.iter().find(|item| !was_stored(item))
    );
    for bulk in &ledger.bulks {
        ensure!(bulk.iter().all(was_stored) || !bulk.iter().any(was_stored), "only part of {bulk:?} is there");
    }
    ensure!(present.is_disjoint(&ledger.gone_synced), "a job that was surely gone is back");
    ensure!(crash == Crash::PowerCut || present.is_disjoint(&ledger.gone_written), "an acknowledged job is back");

    ensure!(ticks.is_sorted_by(|a, b| a.ready_at / 1000 < b.ready_at / 1000), "a tick fired twice");
    ledger.gone_synced.extend(ledger.gone_written.difference(&present));
    ledger.may_be_gone.retain(|item| present.contains(item));
    (ledger.promised, ledger.bulks, ledger.gone_written) = (present, Vec::new(), BTreeSet::new());
    Ok(())
}

/// A tick's job and its entry's progress are stored together or not at all. No task has run yet when this looks.
fn check_ticks(cluster: &Cluster<'_>, ledger: &mut Ledger) -> Result<(), String> {
    let owner = |name: &str| &cluster.cores[cluster.cores[0].get_layout().owner_of(name.as_bytes()).index()];
    let last = owner("g").with_jobs(|jobs, _| jobs.cron.table.get_group("g").ok()?.entries.first()?.last_enqueue_at);
    let count = owner(&tick_queue()).with_jobs(|jobs, _| {
        let queue = jobs.get_store().queues_after(None).find(|queue| queue.name == tick_queue());
        queue.map_or(0, |queue| queue.counts.iter().sum())
    });
    let before = std::mem::replace(&mut ledger.ticks, (last, count));
    ensure!(last.cmp(&before.0) == count.cmp(&before.1), "cron went from {before:?} to {:?}", ledger.ticks);
    Ok(())
}

fn serve_clients(cluster: &mut Cluster<'_>, client: &Client, is_last_life: bool) {
    let next_client = |cluster: &mut Cluster<'_>| Client {
        jobs: cluster.any_jobs(),
        random: cluster.random.fork(),
        ..client.clone()
    };
    cluster.with_jobs(async |jobs| {
        jobs.queues.set_paused(tick_queue(), true).await.unwrap();
        let job = job(tick_queue(), 0, None);
        let entry = EntrySpec { name: "e".into(), expression: "* * * * * *".into(), timezone: None, paused: None, job };
        jobs.cron.put_group("g", GroupSpec { entries: vec![entry], ..GroupSpec::default() }).await.unwrap();
    });
    for _ in 0..cluster.random.usize(usize::from(is_last_life)..4) {
        let worker = next_client(cluster).work();
        cluster.spawn(worker);
    }
    for _ in 0..3 {
        let [first, second, operator] = [(); 3].map(|()| next_client(cluster));
        let ends = [cluster.spawn(first.produce()), cluster.spawn(second.produce()), cluster.spawn(operator.operate())];
        while ends.iter().any(|end| end.borrow().is_none()) && !client.disk.has_crashed() {
            let mut steps = 0..cluster.random.usize(..150);
            cluster.run_until(|| steps.next().is_none());
            match cluster.random.usize(..6) {
                0 => cluster.advance(Duration::from_millis(400)),
                _ if cluster.random.bool() => {
                    drop(cluster.cores[0].call_shard(CheckpointCoordinator::SHARD, AdminRequest::CreateBackup))
                }
                _ => {}
            }
        }
    }
    if is_last_life {
        // No wake-up may be lost, so the workers get through everything.
        let filter = Filter { queues: Some(work_queues()), ..Filter::default() };
        let drained = (0..1000).any(|_| {
            let filter = filter.clone();
            cluster.settle();
            cluster.advance(Duration::from_millis(1));
            cluster.with_jobs(async |jobs| jobs.queries.count_jobs(filter).await) == Ok(0)
        });
        assert!(drained, "left: {:?}", cluster.all_jobs());
        assert!(client.ledger.borrow().promised.is_subset(&client.ledger.borrow().may_be_gone));
        cluster.assert_no_leaks();
    }
}

fn simulate(seed: u64, sabotage: Option<&'static str>) -> Result<(), String> {
    let mut world = World::new(seed);
    sabotage.into_iter().for_each(|ending| world.disk.ignore_syncs_of(ending));
    (world.config.jobs.lost_delivery_delay, world.config.jobs.max_lost_deliveries) = (Duration::ZERO, u32::MAX);
    let ledger = Rc::new(RefCell::new(Ledger::default()));
    // The worst crash since the jobs were last looked at.
    let mut worst = Crash::Kill;
    for lives_left in (0..5).rev() {
        world.config.server.cores = world.random.usize(1..=4);
        if lives_left > 0 {
            world.disk.crash_after(world.random.usize(..600));
        }
        let disk = world.disk.clone();
        let live = |cluster: &mut Cluster<'_>| {
            if !disk.has_crashed() {
                check_ticks(cluster, &mut ledger.borrow_mut())?;
                check_recovery(cluster, &mut ledger.borrow_mut(), std::mem::replace(&mut worst, Crash::Kill))?;
                let (jobs, random, folds) = (cluster.any_jobs(), cluster.random.fork(), seed.is_multiple_of(4));
                serve_clients(cluster, &Client { jobs, disk, ledger: ledger.clone(), random, folds }, lives_left == 0);
            }
            Ok::<(), String>(())
        };
        world.run_server(live).map_err(|error| error.to_string())??;
        let crash = if world.random.bool() { Crash::Kill } else { Crash::PowerCut };
        worst = if crash == Crash::PowerCut { crash } else { worst };
        world.crash(crash);
    }
    Ok(())
}

#[test]
fn no_job_is_lost_stuck_or_revived_and_no_bulk_is_halved() {
    for seed in seeds() {
        println!("seed {seed}");
        assert_eq!(simulate(seed, None), Ok(()), "seed {seed}");
    }
}

#[test]
fn it_fails_when_logs_or_checkpoints_are_not_synced() {
    for ending in [".log", ".checkpoint"] {
        assert!((1..60).any(|seed| simulate(seed, Some(ending)).is_err()), "nothing needs syncs of {ending}");
    }
}

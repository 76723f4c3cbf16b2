//! The jobs that one core owns.
//!
//! Time comes in as an argument, and all that others must learn goes out through [`Effects`]. Every change to a job
//! passes through `place`, `update` or `unplace`, which keep the indexes, the weight and the claims true. The caller
//! ends each batch of operations with [`JobStore::settle`].

mod action;
mod change;
mod delivery;
mod idle;
mod outcome;
mod queue;
mod queues;
mod scan;
mod snapshot;
mod summary;
mod unreported;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use hashbrown::HashMap;

pub use action::{Acted, Action, Guard, Target};
pub use change::{FoldEnd, JobTransfer};
use delivery::Lease;
pub use delivery::{ConsumerId, LeaseEvent, LeaseRequest, Leased};
use idle::IdleConsumers;
pub use queue::{JobQueue, Rank};
use queues::QueueSet;
pub use scan::Slice;
pub use snapshot::SnapshotCursor;
use summary::Summary;
use unreported::UnreportedDeliveries;

use super::name::Interner;
use super::{Claim, ErrorRecord, IdMap, Job, JobId, JobView, Name, Now, Record, Status, TimeBase, Totals};
use crate::config::JobsConfig;

/// The most jobs that one step handles, so that no turn of a core grows with the size of a request.
pub const SLICE: usize = 1024;

/// What a job costs in memory beyond its weight: its struct, its payload's header and its place in the indexes.
pub const JOB_OVERHEAD: usize = 130;
const QUEUE_OVERHEAD: usize = 1024;
/// A job that has moved costs this on its first core, and again on its current one.
const FORWARD_OVERHEAD: usize = 24;
const RECORD_OVERHEAD: usize = 48;

/// The counters that all cores share.
#[derive(Debug, Default)]
pub struct Counters {
    /// Ids, and the versions of pauses and cron definitions.
    pub ids: TimeBase,
    pub leases: TimeBase,
    forward_count: AtomicUsize,
}

impl Counters {
    /// Whether any job is on another core than the one that its id names.
    pub fn has_forwards(&self) -> bool {
        self.forward_count.load(Ordering::Relaxed) > 0
    }
}

/// What the owner of a store must pass on.
#[derive(Default)]
pub struct Effects {
    /// Records, to be appended as one.
    pub log: Vec<u8>,
    /// Idle consumers that should come and look.
    pub woken: Vec<ConsumerId>,
    /// What has happened to leases, by consumer and lease number, in order.
    pub lease_events: Vec<(ConsumerId, u64, LeaseEvent)>,
    /// Claims to enter (`true`) or strike out.
    pub claims: Vec<(Claim, bool)>,
    /// Jobs for another core, with the slot of their new queue.
    pub transfers: Vec<(u16, JobTransfer)>,
    /// Jobs that are gone, for which other cores keep forwarding addresses.
    pub obsolete_forwards: Vec<JobId>,
}

pub struct JobStore {
    config: JobsConfig,
    counters: Arc<Counters>,
    random: fastrand::Rng,
    jobs: IdMap<Box<Job>, Summary>,
    errors: BTreeMap<JobId, Vec<Arc<ErrorRecord>>>,
    queues: QueueSet,
    kinds: Interner,
    leases: HashMap<JobId, Lease>,
    lease_deadlines: BTreeSet<(Instant, JobId)>,
    unreported: UnreportedDeliveries,
    /// How far the purge time was behind the wall time when timers last ran.
    purge_lag_ms: u64,
    /// The log says that leases below this may be in use.
    lease_floor: u64,
    idle: IdleConsumers,
    /// Open batches that a fold is working on, and whether anyone else has wanted them meanwhile.
    folding: HashMap<JobId, bool>,
    /// The slot that each job went to when it left this core.
    forwards: BTreeMap<JobId, u16>,
    /// The jobs here that other cores have forwarding addresses for.
    transferred_job_ids: BTreeSet<JobId>,
    /// The sum of the weights of the jobs and their error records.
    weight: usize,
    /// While this is set, a failure is recorded briefly, and in place of the job's oldest.
    pub is_short_of_memory: bool,
    /// While this is set, no job is leased.
    is_delivery_suspended: bool,
    pub effects: Effects,
    /// How many jobs and indexes operations have visited, for tests of their complexity.
    #[cfg(test)]
    pub visit_count: std::cell::Cell<usize>,
}

impl JobStore {
    pub fn new(config: JobsConfig, counters: Arc<Counters>, seed: u64) -> Self {
        Self {
            config,
            counters,
            random: fastrand::Rng::with_seed(seed),
            jobs: IdMap::default(),
            errors: BTreeMap::new(),
            queues: QueueSet::default(),
            kinds: Interner::default(),
            leases: HashMap::new(),
            lease_deadlines: BTreeSet::new(),
            unreported: UnreportedDeliveries::default(),
            purge_lag_ms: 0,
            lease_floor: 0,
            idle: IdleConsumers::default(),
            folding: HashMap::new(),
            forwards: BTreeMap::new(),
            transferred_job_ids: BTreeSet::new(),
            weight: 0,
            is_short_of_memory: false,
            is_delivery_suspended: false,
            effects: Effects::default(),
            #[cfg(test)]
            visit_count: Default::default(),
        }
    }

    /// Takes in new jobs. Their records are in a log already, and their claims are entered.
    pub fn insert_all(&mut self, jobs: Vec<Job>) {
        for job in jobs {
            let queue = job.state.queue.clone();
            self.place(Box::new(job));
            self.queues.count(&queue, |events| &mut events.enqueued);
        }
    }

    /// Takes in a job from the log.
    pub fn restore(&mut self, job: Box<Job>, errors: Vec<Arc<ErrorRecord>>, born_elsewhere: bool) {
        if born_elsewhere {
            self.transferred_job_ids.insert(job.id);
        }
        if !errors.is_empty() {
            self.weight += errors.iter().map(|error| error.weight()).sum::<usize>();
            self.errors.insert(job.id, errors);
        }
        self.place(job);
    }

    /// Notes where a job that is looked for here can be found.
    pub fn add_forward(&mut self, id: JobId, slot: u16) {
        if self.forwards.insert(id, slot).is_none() {
            self.counters.forward_count.fetch_add(1, Ordering::Relaxed);
        }
    }

    pub fn remove_forward(&mut self, id: JobId) {
        if self.forwards.remove(&id).is_some() {
            self.counters.forward_count.fetch_sub(1, Ordering::Relaxed);
        }
    }

    pub fn set_paused(&mut self, queue: &Name, paused: bool, now: Now) {
        let version = self.counters.ids.advance(now.wall, 1);
        Record::Paused { queue: queue.clone(), version, paused }.write(&mut self.effects.log);
        self.queues.set_pause(queue, paused.then_some(version));
    }

    pub fn restore_pause(&mut self, queue: &Name, version: u64) {
        self.queues.set_pause(queue, Some(version));
    }

    /// Ends a batch of operations: brings the indexes across queues up to date, and wakes consumers for new jobs.
    pub fn settle(&mut self) {
        self.queues.settle(|queue, jobs| self.idle.wake_consumers(queue, jobs, &mut self.effects.woken));
    }

    pub fn totals(&self) -> Totals {
        Totals { counts: self.queues.counts, events: self.queues.events, ..Totals::default() }
    }

    pub fn memory_bytes(&self) -> usize {
        self.weight
            + self.jobs.len() * JOB_OVERHEAD
            + self.queues.len() * QUEUE_OVERHEAD
            + self.queues.count_index_bytes()
            + (self.forwards.len() + self.transferred_job_ids.len()) * FORWARD_OVERHEAD
            + self.unreported.get_memory_bytes()
    }

    /// About how much a snapshot would write.
    pub fn stored_bytes(&self) -> usize {
        self.weight + self.jobs.len() * RECORD_OVERHEAD
    }

    /// About the most that a snapshot would write for pauses, were every queue paused and its name long.
    pub fn pause_bytes(&self) -> usize {
        self.queues.len() * (RECORD_OVERHEAD + 255)
    }

    /// Zero once every job is gone.
    #[cfg(test)]
    pub fn measure_state_size(&self) -> usize {
        let by_id = self.errors.len() + self.leases.len() + self.lease_deadlines.len() + self.folding.len();
        self.stored_bytes()
            + by_id
            + self.forwards.len()
            + self.transferred_job_ids.len()
            + self.unreported.get_memory_bytes()
    }

    fn count_visits(&self, _count: usize) {
        #[cfg(test)]
        self.visit_count.update(|total| total + _count);
    }

    fn job(&self, id: JobId) -> &Job {
        self.jobs.get(id).expect("only a job that is here is looked at")
    }

    fn place(&mut self, mut job: Box<Job>) {
        self.kinds.intern(&mut job.kind);
        self.queues.add(&mut job);
        self.weight += job.weight();
        self.jobs.insert(job.id, job);
    }

    fn update(&mut self, id: JobId, change: impl FnOnce(&mut Job)) -> &Job {
        let job = self.jobs.get_mut(id).expect("only a job that is here is changed");
        let claimed = job.claimed_key().is_some();
        self.queues.remove(job);
        self.weight -= job.weight();
        change(job);
        self.weight += job.weight();
        self.queues.add(job);
        if claimed != job.claimed_key().is_some() {
            self.effects.claims.extend(job.key_hash().map(|hash| (Claim { hash, id }, !claimed)));
        }
        job
    }

    /// Changes a job, and logs its new state.
    fn revise(&mut self, id: JobId, change: impl FnOnce(&mut Job)) {
        self.update(id, |job| {
            change(job);
            job.state.version += 1;
        });
        let job = at_rest(self.jobs.get(id).expect("it was just changed"), &self.leases);
        Record::State(id, Cow::Borrowed(&job.state)).write(&mut self.effects.log);
    }

    fn unplace(&mut self, id: JobId) -> (Box<Job>, Vec<Arc<ErrorRecord>>) {
        let job = self.jobs.remove(id).expect("only a job that is here is removed");
        let errors = self.errors.remove(&id).unwrap_or_default();
        self.queues.remove(&job);
        self.weight -= job.weight() + errors.iter().map(|error| error.weight()).sum::<usize>();
        (job, errors)
    }

    /// Removes a job for good, and logs that.
    fn discard(&mut self, id: JobId) -> Box<Job> {
        let (job, _) = self.unplace(id);
        Record::Gone(id).write(&mut self.effects.log);
        if job.claimed_key().is_some() {
            self.effects.claims.extend(job.key_hash().map(|hash| (Claim { hash, id }, false)));
        }
        self.release_forwards(id);
        job
    }

    fn view(&self, job: &Job) -> JobView {
        let mut view = job.view();
        if job.state.status == Status::InFlight {
            self.leases[&job.id].show_in(&mut view);
        }
        view
    }
}

/// A job as it is logged. Leases do not outlive the server, so one in flight is logged as it would come back.
fn at_rest<'a>(job: &'a Job, leases: &HashMap<JobId, Lease>) -> Cow<'a, Job> {
    let mut job = Cow::Borrowed(job);
    if job.state.status == Status::InFlight {
        leases[&job.id].put_back(job.to_mut());
    }
    job
}

#[cfg(test)]
mod tests;

//! A core's job queues, and what is known across them: which has the best job, and which has work falling due.
//!
//! A change only marks its queue. [`QueueSet::settle`] then brings the indexes up to date once for a whole batch.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound;

use super::queue::{JobQueue, Rank, TIME_ENTRY_BYTES};
use crate::job::{Events, Job, JobId, Millis, Name, Now, Queues, Status};

/// While a core has no more queues than this, an emptied one is kept, and its counters with it.
const IDLE_QUEUES_MAX: usize = 1024;

#[derive(Default)]
pub(super) struct QueueSet {
    queues: BTreeMap<Name, Box<Listed>>,
    /// Each queue's best deliverable job.
    heads: BTreeSet<(Rank, Name)>,
    /// When each queue next has a job to promote.
    due: BTreeSet<(Millis, Name)>,
    /// Finished jobs by `purge_at`.
    purge_times: BTreeSet<(Millis, JobId)>,
    /// Queues whose time has come. They take turns, so that a flood in one does not hold up the others.
    overdue: VecDeque<Name>,
    changed: Vec<Name>,
    /// The sum of [`JobQueue::count_index_bytes`].
    queue_index_bytes: usize,
    pub counts: [u64; 5],
    pub events: Events,
}

/// A queue, and how the indexes list it.
struct Listed {
    queue: JobQueue,
    head: Option<Rank>,
    due: Option<Millis>,
    overdue: bool,
    changed: bool,
    /// Ready jobs that no idle worker has been told of.
    unannounced: usize,
}

impl QueueSet {
    pub fn len(&self) -> usize {
        self.queues.len()
    }

    pub fn count_index_bytes(&self) -> usize {
        self.queue_index_bytes + self.purge_times.len() * TIME_ENTRY_BYTES
    }

    pub fn get(&self, name: &Name) -> Option<&JobQueue> {
        self.queues.get(name).map(|listed| &listed.queue)
    }

    /// In order of name.
    pub fn after(&self, name: Option<&Name>) -> impl Iterator<Item = &JobQueue> + use<'_> {
        let start = name.map_or(Bound::Unbounded, Bound::Excluded);
        self.queues.range::<Name, _>((start, Bound::Unbounded)).map(|(_, listed)| &listed.queue)
    }

    /// Indexes a job, and makes it share the queue's copy of the name.
    pub fn add(&mut self, job: &mut Job) {
        self.counts[job.state.status as usize] += 1;
        self.purge_times.extend(job.get_purge_at().map(|purge_at| (purge_at, job.id)));
        self.change(&job.state.queue.clone(), |listed| {
            job.state.queue.share(&listed.queue.name);
            listed.unannounced += usize::from(job.state.status == Status::Ready);
            listed.queue.add(job);
        });
    }

    pub fn remove(&mut self, job: &Job) {
        self.counts[job.state.status as usize] -= 1;
        if let Some(purge_at) = job.get_purge_at() {
            self.purge_times.remove(&(purge_at, job.id));
        }
        self.change(&job.state.queue, |listed| listed.queue.remove(job));
    }

    /// Counts an event, for its queue and for the core.
    pub fn count(&mut self, queue: &Name, counter: impl Fn(&mut Events) -> &mut u64) {
        *counter(&mut self.events) += 1;
        if let Some(listed) = self.queues.get_mut(queue) {
            *counter(&mut listed.queue.events) += 1;
        }
    }

    pub fn set_pause(&mut self, name: &Name, pause: Option<u64>) {
        self.change(name, |listed| {
            listed.queue.pause = pause;
            listed.unannounced = usize::MAX / 2;
        });
    }

    /// Has one more idle worker told of this queue, if it has a job to give.
    pub fn announce(&mut self, name: &Name) {
        self.change(name, |listed| listed.unannounced += 1);
    }

    fn change(&mut self, name: &Name, change: impl FnOnce(&mut Listed)) {
        let listed = match self.queues.get_mut(name) {
            Some(listed) => listed,
            None => self.queues.entry(name.clone()).or_insert_with(|| {
                let queue = JobQueue::new(name.clone());
                Box::new(Listed { queue, head: None, due: None, overdue: false, changed: false, unannounced: 0 })
            }),
        };
        if !listed.changed {
            listed.changed = true;
            self.changed.push(listed.queue.name.clone());
        }
        let initial_bytes = listed.queue.count_index_bytes();
        change(listed);
        self.queue_index_bytes = self.queue_index_bytes + listed.queue.count_index_bytes() - initial_bytes;
    }

    /// Relists every queue that changed, and tells `announce` of each one's newly deliverable jobs.
    pub fn settle(&mut self, mut announce: impl FnMut(&Name, usize)) {
        for name in self.changed.drain(..) {
            let listed = self.queues.get_mut(&name).expect("a queue is dropped only here");
            listed.changed = false;
            relist(&mut self.heads, &name, &mut listed.head, listed.queue.deliverable().next());
            let due = listed.queue.next_due().filter(|_| !listed.overdue);
            relist(&mut self.due, &name, &mut listed.due, due);
            match std::mem::take(&mut listed.unannounced).min(listed.queue.deliverable_count()) {
                0 => {}
                jobs => announce(&name, jobs),
            }
            let is_idle = listed.queue.is_empty() && listed.queue.pause.is_none() && !listed.overdue;
            if is_idle && self.queues.len() > IDLE_QUEUES_MAX {
                self.queues.remove(&name);
            }
        }
    }

    /// The deliverable jobs of `queues` taken together, best first. The order is exact for the first `count`.
    pub fn deliverable(&self, queues: &Queues, count: usize) -> impl Iterator<Item = Rank> {
        let line = |name| self.get(name).map(JobQueue::deliverable);
        itertools::kmerge(match queues {
            Queues::Named(names) => names.iter().filter_map(line).collect::<Vec<_>>(),
            Queues::All => self.heads.iter().take(count).filter_map(|(_, name)| line(name)).collect(),
        })
    }

    pub fn get_next_purge(&self) -> Option<(Millis, JobId)> {
        self.purge_times.first().copied()
    }

    /// A job whose retention has ended by `now`.
    pub fn find_purgeable(&self, now: Now) -> Option<JobId> {
        self.get_next_purge().filter(|(purge_at, _)| *purge_at <= now.get_purge_time()).map(|(_, id)| id)
    }

    /// The earliest time at which [`QueueSet::next_overdue`] has something to give.
    pub fn next_due(&self) -> Option<Millis> {
        if self.overdue.is_empty() { self.due.first().map(|(at, _)| *at) } else { Some(0) }
    }

    /// Up to `count` jobs whose time has come, from the queue whose turn it is. The caller must change them all.
    pub fn next_overdue(&mut self, now: Millis, count: usize) -> Option<Vec<JobId>> {
        for _ in 0..count {
            let Some((_, name)) = self.due.first().filter(|(at, _)| *at <= now).cloned() else { break };
            self.due.pop_first();
            self.change(&name, |listed| (listed.due, listed.overdue) = (None, true));
            self.overdue.push_back(name);
        }
        let name = self.overdue.pop_front()?;
        let mut ids = Vec::new();
        self.change(&name, |listed| {
            ids.extend(listed.queue.due_by(now).take(count));
            listed.overdue = ids.len() == count;
        });
        if ids.len() == count {
            self.overdue.push_back(name);
        }
        Some(ids)
    }
}

fn relist<K: Ord + Copy>(index: &mut BTreeSet<(K, Name)>, name: &Name, listed: &mut Option<K>, key: Option<K>) {
    if *listed != key {
        if let Some(stale) = std::mem::replace(listed, key) {
            index.remove(&(stale, name.clone()));
        }
        index.extend(key.map(|key| (key, name.clone())));
    }
}

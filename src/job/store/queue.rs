//! One job queue: indexes over the jobs that are in it. The jobs themselves are in the store.

use std::collections::{BTreeMap, BTreeSet, btree_map};

use crate::job::{Events, IdSet, Job, JobId, Millis, Name, QueueStats, Status};

/// The set of one priority's ready jobs, with its first chunk.
const PRIORITY_BYTES: usize = 400;
/// An entry of a B-tree by time, whose nodes are half full.
pub const TIME_ENTRY_BYTES: usize = 40;

/// A ready job's position in the delivery order. The lowest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub priority: u16,
    pub id: JobId,
}

pub struct JobQueue {
    pub name: Name,
    /// The version of the pause, while paused.
    pub pause: Option<u64>,
    pub counts: [u64; 5],
    pub events: Events,
    /// Ready jobs by priority. This one index gives both the order of delivery and, merged, the order of ids.
    ready: BTreeMap<u16, IdSet>,
    /// The jobs of every other status.
    by_status: [IdSet; 5],
    /// How many of the ready jobs have each result of [`get_ready_seconds`].
    ready_since: BTreeMap<(u64, u64), u64>,
    /// Scheduled jobs by `ready_at`.
    due: BTreeSet<(Millis, JobId)>,
}

impl JobQueue {
    pub fn new(name: Name) -> Self {
        Self {
            name,
            pause: None,
            counts: [0; 5],
            events: Events::default(),
            ready: BTreeMap::new(),
            by_status: Default::default(),
            ready_since: BTreeMap::new(),
            due: BTreeSet::new(),
        }
    }

    pub fn add(&mut self, job: &Job) {
        let status = job.state.status;
        self.counts[status as usize] += 1;
        if status == Status::Ready {
            self.ready.entry(job.state.priority).or_default().insert(job.id, ());
            *self.ready_since.entry(get_ready_seconds(job)).or_default() += 1;
        } else {
            self.by_status[status as usize].insert(job.id, ());
            self.due.extend((status == Status::Scheduled).then_some((job.state.ready_at, job.id)));
        }
    }

    /// `job` must be as it was when it was added.
    pub fn remove(&mut self, job: &Job) {
        let status = job.state.status;
        self.counts[status as usize] -= 1;
        if status == Status::Ready {
            shrink(&mut self.ready, job.state.priority, |ids| ids.remove(job.id).is_some() && ids.is_empty());
            shrink(&mut self.ready_since, get_ready_seconds(job), |count| {
                *count -= 1;
                *count == 0
            });
        } else {
            self.by_status[status as usize].remove(job.id);
            if status == Status::Scheduled {
                self.due.remove(&(job.state.ready_at, job.id));
            }
        }
    }

    /// The memory of the index entries that not every job needs.
    pub fn count_index_bytes(&self) -> usize {
        self.ready.len() * PRIORITY_BYTES + (self.ready_since.len() + self.due.len()) * TIME_ENTRY_BYTES
    }

    pub fn is_empty(&self) -> bool {
        self.counts == [0; 5]
    }

    pub fn deliverable_count(&self) -> usize {
        if self.pause.is_some() { 0 } else { self.counts[Status::Ready as usize] as usize }
    }

    /// The jobs that a worker could be given, best first.
    pub fn deliverable(&self) -> impl Iterator<Item = Rank> {
        let by_priority = self.ready.iter().take_while(|_| self.pause.is_none());
        by_priority.flat_map(|(&priority, ids)| ids.iter().map(move |&(id, ())| Rank { priority, id }))
    }

    /// Sets that between them hold the jobs of `status`.
    pub fn sets(&self, status: Status) -> impl Iterator<Item = &IdSet> {
        self.ready.values().take_while(move |_| status == Status::Ready).chain([&self.by_status[status as usize]])
    }

    /// How many sets [`JobQueue::sets`] has for `status`, leaving out an empty one.
    pub fn count_sets(&self, status: Status) -> usize {
        self.ready.len() * usize::from(status == Status::Ready)
            + usize::from(!self.by_status[status as usize].is_empty())
    }

    pub fn next_due(&self) -> Option<Millis> {
        self.due.first().map(|(at, _)| *at)
    }

    pub fn due_by(&self, now: Millis) -> impl Iterator<Item = JobId> {
        self.due.iter().take_while(move |(at, _)| *at <= now).map(|(_, id)| *id)
    }

    pub fn oldest_ready_age_ms(&self, now: Millis) -> Option<u64> {
        let find_first_from = |second: u64| self.ready_since.range((second, 0)..).next().map(|(key, _)| *key);
        // Ids stay ahead of a clock that has gone back, and then only `ready_at` says how long their jobs have waited.
        let ahead = std::iter::successors(find_first_from(now / 1000 + 1), |(second, _)| find_first_from(second + 1));
        let oldest_second = ahead.map(|(_, ready_at)| ready_at).fold(find_first_from(0)?.0, u64::min);
        Some(now.saturating_sub(oldest_second * 1000))
    }

    pub fn stats(&self, now: Millis) -> QueueStats {
        QueueStats {
            name: self.name.clone(),
            paused: self.pause.is_some(),
            counts: self.counts,
            oldest_ready_age_ms: self.oldest_ready_age_ms(now),
            events: self.events,
        }
    }
}

/// The second since which `job` has waited, and that of its `ready_at`, which a caller may set before its creation.
fn get_ready_seconds(job: &Job) -> (u64, u64) {
    (job.state.ready_at.max(job.id.created_at()) / 1000, job.state.ready_at / 1000)
}

/// Changes a value that is known to be there, and drops it if `change` says that it is now empty.
fn shrink<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, change: impl FnOnce(&mut V) -> bool) {
    let btree_map::Entry::Occupied(mut entry) = map.entry(key) else {
        unreachable!("a job is removed as it was added")
    };
    if change(entry.get_mut()) {
        entry.remove();
    }
}

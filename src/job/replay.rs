//! Rebuilding jobs from records met in any order, any number of times, in any number of files.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::cron::{GroupHead, RecoveredGroup, StoredEntry};
use super::name::Interner;
use super::record::{BadRecord, Record};
use super::stored::{Job, State};
use super::{ErrorRecord, IdMap, IdSet, JobId, Name};

/// What some part of the log says. Reading and merging both keep, for each thing, only its newest version.
#[derive(Default)]
pub struct Replay {
    jobs: IdMap<Box<Job>>,
    /// Kept apart from `jobs`, as the newest payload and the newest state need not come from one record.
    states: BTreeMap<JobId, State>,
    errors: BTreeMap<JobId, BTreeMap<u32, Arc<ErrorRecord>>>,
    gone: IdSet,
    /// The sorted ids that any part of the log removes, if they were collected beforehand.
    known_tombstones: Arc<[JobId]>,
    pauses: BTreeMap<Name, (u64, bool)>,
    groups: BTreeMap<String, (u64, Option<GroupHead>)>,
    entries: BTreeMap<(String, String), (u64, Option<StoredEntry>)>,
    id_floor: u64,
    lease_floor: u64,
    names: Interner,
}

/// What the whole log says.
pub struct Recovered {
    /// In order of id.
    pub jobs: IdMap<Box<Job>>,
    pub errors: BTreeMap<JobId, Vec<Arc<ErrorRecord>>>,
    /// Each with the version of its pause.
    pub paused: Vec<(Name, u64)>,
    pub groups: Vec<RecoveredGroup>,
    pub id_floor: u64,
    pub lease_floor: u64,
}

impl Recovered {
    /// Hands `store` records that say all of this again, a few at a time.
    pub fn rewrite<E>(&self, mut store: impl FnMut(&[u8]) -> Result<(), E>) -> Result<(), E> {
        let mut log = Vec::new();
        Record::Floor { ids: self.id_floor, leases: self.lease_floor }.write(&mut log);
        for (queue, version) in &self.paused {
            Record::Paused { queue: queue.clone(), version: *version, paused: true }.write(&mut log);
        }
        self.groups.iter().for_each(|group| group.write(&mut log));
        for (id, job) in self.jobs.iter() {
            job.write_whole(self.errors.get(id).map_or(&[], Vec::as_slice), &mut log);
            if log.len() >= 1 << 20 {
                store(&log)?;
                log.clear();
            }
        }
        store(&log)
    }
}

impl Replay {
    pub fn with_tombstones(known_tombstones: Arc<[JobId]>) -> Self {
        Self { known_tombstones, ..Self::default() }
    }

    pub fn read(&mut self, log: &[u8]) -> Result<(), BadRecord> {
        Record::read_all(log, |record| match record {
            Record::Job(job) => {
                let mut job = Box::new(job.into_owned());
                self.names.intern(&mut job.kind);
                self.names.intern(&mut job.state.queue);
                self.add_job(job);
            }
            Record::State(id, state) => self.add_state(id, state.into_owned()),
            Record::Error(id, error) => self.add_error(id, Arc::new(error.into_owned())),
            Record::Gone(id) => self.add_gone(id),
            Record::Floor { ids, leases } => self.raise(ids, leases),
            Record::Paused { queue, version, paused } => keep_newest(&mut self.pauses, queue, (version, paused)),
            Record::Group { name, version, head } => {
                keep_newest(&mut self.groups, name.into_owned(), (version, head.map(Cow::into_owned)));
            }
            Record::Entry { group, name, version, entry } => {
                let key = (group.into_owned(), name.into_owned());
                keep_newest(&mut self.entries, key, (version, entry.map(Cow::into_owned)));
            }
        })
    }

    pub fn merge(&mut self, mut other: Self) {
        if other.jobs.len() > self.jobs.len() {
            std::mem::swap(self, &mut other);
        }
        other.gone.iter().for_each(|(id, ())| self.add_gone(*id));
        other.jobs.into_values().for_each(|job| self.add_job(job));
        other.states.into_iter().for_each(|(id, state)| self.add_state(id, state));
        for (id, errors) in other.errors {
            errors.into_values().for_each(|error| self.add_error(id, error));
        }
        other.pauses.into_iter().for_each(|(queue, pause)| keep_newest(&mut self.pauses, queue, pause));
        other.groups.into_iter().for_each(|(name, group)| keep_newest(&mut self.groups, name, group));
        other.entries.into_iter().for_each(|(key, entry)| keep_newest(&mut self.entries, key, entry));
        self.raise(other.id_floor, other.lease_floor);
    }

    pub fn finish(mut self) -> Result<Recovered, BadRecord> {
        for (id, state) in self.states {
            if let Some(job) = self.jobs.get_mut(id).filter(|job| job.state.version < state.version) {
                job.state = state;
            }
        }
        let errors = self.errors.into_iter().filter(|(id, _)| self.jobs.get(*id).is_some());
        let errors = errors.map(|(id, errors)| (id, errors.into_values().collect())).collect();

        let ids = self.jobs.last_id().into_iter().chain(self.gone.last_id()).map(|id| id.tick());
        let pauses = self.pauses.values().map(|(version, _)| *version);
        let groups = self.groups.values().map(|(version, _)| *version);
        let entries = self.entries.values().map(|(version, _)| *version);
        let ticks = ids.chain(pauses).chain(groups).chain(entries);
        let id_floor = ticks.fold(self.id_floor, |floor, tick| floor.max(tick.saturating_add(1)));

        let paused =
            self.pauses.into_iter().filter_map(|(queue, (version, paused))| paused.then_some((queue, version)));
        Ok(Recovered {
            jobs: self.jobs,
            errors,
            paused: paused.collect(),
            groups: gather_groups(self.groups, self.entries)?,
            id_floor,
            lease_floor: self.lease_floor,
        })
    }

    fn is_gone(&self, id: JobId) -> bool {
        self.gone.get(id).is_some() || self.known_tombstones.binary_search(&id).is_ok()
    }

    fn add_job(&mut self, job: Box<Job>) {
        let is_newest = self.jobs.get(job.id).is_none_or(|known| known.state.version < job.state.version);
        if is_newest && !self.is_gone(job.id) {
            self.jobs.insert(job.id, job);
        }
    }

    fn add_state(&mut self, id: JobId, state: State) {
        if !self.is_gone(id) && self.states.get(&id).is_none_or(|known| known.version < state.version) {
            self.states.insert(id, state);
        }
    }

    fn add_error(&mut self, id: JobId, error: Arc<ErrorRecord>) {
        if !self.is_gone(id) {
            let errors = self.errors.entry(id).or_default();
            errors.insert(error.attempt, error);
            if errors.len() > ErrorRecord::KEPT_MAX {
                errors.pop_first();
            }
        }
    }

    /// Frees the job at once, so that memory follows the live jobs and not the length of the log.
    fn add_gone(&mut self, id: JobId) {
        self.gone.insert(id, ());
        self.jobs.remove(id);
        self.states.remove(&id);
        self.errors.remove(&id);
    }

    fn raise(&mut self, ids: u64, leases: u64) {
        self.id_floor = self.id_floor.max(ids);
        self.lease_floor = self.lease_floor.max(leases);
    }
}

fn keep_newest<K: Ord, V>(map: &mut BTreeMap<K, (u64, V)>, key: K, versioned: (u64, V)) {
    if map.get(&key).is_none_or(|(known, _)| *known < versioned.0) {
        map.insert(key, versioned);
    }
}

fn gather_groups(
    heads: BTreeMap<String, (u64, Option<GroupHead>)>,
    entries: BTreeMap<(String, String), (u64, Option<StoredEntry>)>,
) -> Result<Vec<RecoveredGroup>, BadRecord> {
    let mut groups = BTreeMap::new();
    for (name, (version, head)) in heads {
        if let Some(head) = head {
            let group = RecoveredGroup::new(&name, version, head).map_err(|error| BadRecord(error.to_string()))?;
            groups.insert(name, group);
        }
    }
    for ((group, _), (version, entry)) in entries {
        if let (Some(group), Some(entry)) = (groups.get_mut(&group), entry) {
            group.add(version, entry).map_err(|error| BadRecord(error.to_string()))?;
        }
    }
    Ok(groups.into_values().collect())
}

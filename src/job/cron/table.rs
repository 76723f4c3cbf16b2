//! The cron groups that one core owns, and when each entry is next due.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use super::next_run::{MIN_CLOCK_JUMP_MS, TickHistory};
use super::stored::{Definition, GroupHead, Planned, RecoveredGroup, StoredEntry, StoredGroup, group_zone};
use super::{Entry, EntrySpec, Forecasts, Group, GroupPatch, Pause};
use crate::job::{Counters, JobError, Millis, Record, SLICE};
use crate::zone::Zone;

/// What a group or an entry takes in the indexes, with its parsed schedule.
const NODE_BYTES: usize = 1024;
/// A group is replaced and read in one step, which this keeps short.
pub const ENTRIES_MAX: usize = 20_000;
/// Entries that come one at a time may not make a group larger than the largest request could.
const GROUP_BYTES_MAX: usize = 512 << 20;
/// Ticks that are fired together share one record, which stops growing at this.
const TICKS_BYTES_MAX: usize = 4 << 20;

#[derive(Debug)]
pub enum GroupChange {
    Put { timezone: Option<String>, paused: Option<bool>, entries: Vec<Definition>, forecasts: Forecasts },
    Patch(GroupPatch, Forecasts),
}

#[derive(Debug)]
pub enum EntryChange {
    Put { entry: Definition, may_replace: bool },
    Pause(String, bool),
}

/// One due run of an entry.
#[derive(Clone, Debug)]
pub struct Tick {
    pub group: Arc<str>,
    pub spec: Arc<EntrySpec>,
    pub due_at: Millis,
    /// A paused entry moves on without a job.
    pub paused: bool,
}

/// What [`CronTable::revert_advance`] needs to make a tick due again.
pub struct TickRollback {
    group: Arc<str>,
    previous: Planned,
    next_enqueue_at: Option<Millis>,
}

#[derive(Debug, Default)]
pub struct SnapshotCursor(Option<(Arc<str>, Option<Arc<str>>)>);

pub struct CronTable {
    groups: BTreeMap<Arc<str>, StoredGroup>,
    index: TableIndex,
    /// Set while the next runs are being reconciled: after recovery, and after the clock has jumped back.
    reconciliation: Option<Reconciliation>,
}

#[derive(Default)]
struct Reconciliation {
    /// The names of the group and the entry that were reconciled last. Names are never empty.
    cursor: (Arc<str>, Arc<str>),
    forecasts: Forecasts,
}

/// What is kept across groups, apart from them so that both can be borrowed at once.
struct TableIndex {
    counters: Arc<Counters>,
    /// Time, group and entry.
    due: BTreeSet<(Millis, Arc<str>, Arc<str>)>,
    entries: u64,
    weight: usize,
    /// The latest wall time at which an entry was stored since the last reconciliation began.
    latest_store_time: Millis,
}

impl CronTable {
    pub fn new(counters: Arc<Counters>) -> Self {
        let index = TableIndex { counters, due: BTreeSet::new(), entries: 0, weight: 0, latest_store_time: 0 };
        Self { groups: BTreeMap::new(), index, reconciliation: None }
    }

    pub fn restore(&mut self, RecoveredGroup(group): RecoveredGroup) {
        group.entries.values().for_each(|planned| self.index.list(&group.name, planned));
        self.groups.insert(group.name.clone(), group);
        self.reconciliation.get_or_insert_default();
    }

    pub fn names(&self) -> Vec<String> {
        self.groups.keys().map(|name| name.to_string()).collect()
    }

    pub fn entries(&self) -> u64 {
        self.index.entries
    }

    pub fn memory_bytes(&self) -> usize {
        self.get_stored_bytes() + self.index.entries as usize * NODE_BYTES
    }

    /// About how much a snapshot would write.
    pub fn get_stored_bytes(&self) -> usize {
        self.index.weight + self.groups.len() * NODE_BYTES
    }

    pub fn next_due(&self) -> Option<Millis> {
        self.index.due.first().map(|(at, ..)| *at)
    }

    pub fn get_group(&self, name: &str) -> Result<Group, JobError> {
        self.groups.get(name).map(StoredGroup::view).ok_or_else(|| create_missing_group_error(name))
    }

    pub fn get_entry(&self, group: &str, entry: &str) -> Result<Entry, JobError> {
        let group = self.groups.get(group).ok_or_else(|| create_missing_group_error(group))?;
        Ok(find_entry(group, entry)?.stored.entry.clone())
    }

    /// Applies `change` whole, or refuses it and changes nothing.
    pub fn change_group(
        &mut self,
        name: &str,
        change: GroupChange,
        now: Millis,
        log: &mut Vec<u8>,
    ) -> Result<Group, JobError> {
        if let GroupChange::Put { timezone, .. } | GroupChange::Patch(GroupPatch { timezone: Some(timezone), .. }, _) =
            &change
        {
            group_zone(timezone.as_deref())?;
        }
        let mut edit = self.start_edit(name, matches!(change, GroupChange::Put { .. }), now, log)?;
        match change {
            GroupChange::Put { timezone, paused, entries, forecasts } => {
                edit.forecasts = forecasts;
                edit.replace(timezone, paused, entries)?;
            }
            GroupChange::Patch(patch, forecasts) => {
                edit.forecasts = forecasts;
                edit.patch(patch)?;
            }
        }
        Ok(edit.group.view())
    }

    pub fn change_entry(
        &mut self,
        group: &str,
        change: EntryChange,
        now: Millis,
        log: &mut Vec<u8>,
    ) -> Result<Entry, JobError> {
        let mut edit = self.start_edit(group, matches!(change, EntryChange::Put { .. }), now, log)?;
        match change {
            EntryChange::Put { entry, may_replace } => edit.put_entry(entry, may_replace),
            EntryChange::Pause(entry, is_paused) => {
                let mut planned = find_entry(edit.group, &entry)?.clone();
                planned.stored.entry.pause.set(Some(is_paused), now);
                Ok(edit.store(planned))
            }
        }
    }

    pub fn delete_group(&mut self, name: &str, now: Millis, log: &mut Vec<u8>) -> Result<(), JobError> {
        let group = self.groups.remove(name).ok_or_else(|| create_missing_group_error(name))?;
        group.entries.values().for_each(|planned| self.index.unlist(&group.name, planned));
        Record::Group { name: name.into(), version: self.index.version(now), head: None }.write(log);
        Ok(())
    }

    pub fn delete_entry(&mut self, group: &str, entry: &str, now: Millis, log: &mut Vec<u8>) -> Result<(), JobError> {
        let mut edit = self.start_edit(group, false, now, log)?;
        find_entry(edit.group, entry)?;
        edit.remove(entry);
        Ok(())
    }

    fn start_edit<'a>(
        &'a mut self,
        name: &str,
        may_create: bool,
        now: Millis,
        log: &'a mut Vec<u8>,
    ) -> Result<Edit<'a>, JobError> {
        if may_create && !self.groups.contains_key(name) {
            let created = self.index.version(now);
            let head = GroupHead { timezone: None, pause: Pause::default(), created };
            let group = StoredGroup::new(name, created, head)?;
            group.write_head(log);
            self.groups.insert(group.name.clone(), group);
        }
        let group = self.groups.get_mut(name).ok_or_else(|| create_missing_group_error(name))?;
        Ok(Edit { group, index: &mut self.index, now, log, forecasts: Forecasts::default() })
    }

    /// Corrects the next runs of up to `count` entries, if recovery or a backward jump of the clock requires it.
    /// Returns whether it must be called again.
    pub fn reconcile_next_runs(&mut self, now: Millis, count: usize, log: &mut Vec<u8>) -> bool {
        if now + MIN_CLOCK_JUMP_MS <= self.index.latest_store_time {
            self.reconciliation = Some(Reconciliation::default());
            self.index.latest_store_time = now;
        }
        let Some(Reconciliation { cursor, mut forecasts }) = self.reconciliation.take() else { return false };
        self.index.latest_store_time = self.index.latest_store_time.max(now);
        let mut remaining_count = count;
        for (name, group) in self.groups.range_mut(cursor.0.clone()..) {
            let start = if *name == cursor.0 { Bound::Excluded(cursor.1.clone()) } else { Bound::Unbounded };
            let entries = group.entries.range((start, Bound::Unbounded)).take(remaining_count);
            let entries: Vec<_> = entries.map(|(_, planned)| planned.clone()).collect();
            let mut edit = Edit { group, index: &mut self.index, now, log, forecasts: Forecasts::default() };
            for mut planned in entries {
                let entry_name = planned.name.clone();
                planned.reconcile_next_run(edit.group.zone, now, &mut forecasts);
                edit.store(planned);
                remaining_count -= 1;
                if remaining_count == 0 {
                    self.reconciliation = Some(Reconciliation { cursor: (name.clone(), entry_name), forecasts });
                    return true;
                }
            }
        }
        false
    }

    /// The first runs that are due, up to `count`, or none until [`CronTable::reconcile_next_runs`] has finished. They
    /// stay due until they are passed to [`CronTable::advance`].
    pub fn due(&self, now: Millis, count: usize) -> Vec<Tick> {
        if self.reconciliation.is_some() {
            return Vec::new();
        }
        let due = self.index.due.iter().take_while(|(at, ..)| *at <= now).take(count);
        let ticks = due.map(|(due_at, group, name)| {
            let group = &self.groups[group];
            let entry = &group.entries[name].stored.entry;
            let paused = group.head.pause.paused || entry.pause.paused;
            Tick { group: group.name.clone(), spec: entry.spec.clone(), due_at: *due_at, paused }
        });
        let mut bytes = 0;
        let fits = |tick: &Tick| {
            let has_room = bytes < TICKS_BYTES_MAX;
            bytes += tick.spec.weight();
            has_room
        };
        ticks.take_while(fits).collect()
    }

    /// Moves an entry on to its first run after `now`, however many it missed, unless it was rescheduled meanwhile.
    pub fn advance(&mut self, tick: &Tick, fired: bool, now: Millis, log: &mut Vec<u8>) -> Option<TickRollback> {
        let (group, name) = (self.groups.get_mut(&tick.group)?, tick.spec.name.as_str());
        let previous =
            group.entries.get(name).filter(|it| it.stored.entry.next_enqueue_at == Some(tick.due_at))?.clone();
        let mut planned = previous.clone();
        let now = now.max(tick.due_at);
        planned.history.record_tick(tick.due_at, now);
        if fired {
            // It never decreases here, because after a restart it alone keeps a tick from firing twice.
            let last_run = &mut planned.stored.entry.last_enqueue_at;
            *last_run = (*last_run).max(Some(now));
        }
        Edit { group, index: &mut self.index, now, log, forecasts: Forecasts::default() }.reschedule_entry(planned);
        let next_enqueue_at = group.entries[name].stored.entry.next_enqueue_at;
        Some(TickRollback { group: tick.group.clone(), previous, next_enqueue_at })
    }

    /// Makes a tick whose commit failed due again, unless its entry was rescheduled meanwhile.
    ///
    /// This is not logged. The failed frame may be on disk, and then its job and its advance must be recovered together.
    pub fn revert_advance(&mut self, TickRollback { group, previous, next_enqueue_at }: TickRollback, now: Millis) {
        let Some(group) = self.groups.get_mut(&group) else { return };
        let current = group.entries.get(&previous.name).filter(|it| it.stored.entry.next_enqueue_at == next_enqueue_at);
        let Some(mut planned) = current.cloned() else { return };
        planned.stored.entry.next_enqueue_at = previous.stored.entry.next_enqueue_at;
        planned.stored.entry.last_enqueue_at = previous.stored.entry.last_enqueue_at;
        planned.history = previous.history;
        Edit { group, index: &mut self.index, now, log: &mut Vec::new(), forecasts: Forecasts::default() }
            .store(planned);
    }

    /// Appends the next slice of a snapshot, and says whether there is more.
    pub fn snapshot(&self, cursor: &mut SnapshotCursor, bytes_max: usize, log: &mut Vec<u8>) -> bool {
        let (start, mut after) = match cursor.0.take() {
            None => (Bound::Unbounded, None),
            Some((group, None)) => (Bound::Excluded(group), None),
            Some((group, Some(entry))) => (Bound::Included(group.clone()), Some((group, entry))),
        };
        let end = log.len() + bytes_max.min(SLICE * 256);
        for (name, group) in self.groups.range::<Arc<str>, _>((start, Bound::Unbounded)) {
            group.write_head(log);
            let after = after
                .take()
                .filter(|(group, _)| group == name)
                .map_or(Bound::Unbounded, |(_, entry)| Bound::Excluded(entry));
            for (entry, planned) in group.entries.range::<Arc<str>, _>((after, Bound::Unbounded)) {
                planned.write(name, log);
                if log.len() >= end {
                    cursor.0 = Some((name.clone(), Some(entry.clone())));
                    return true;
                }
            }
            if log.len() >= end {
                cursor.0 = Some((name.clone(), None));
                return true;
            }
        }
        false
    }
}

fn create_missing_group_error(name: &str) -> JobError {
    JobError::Missing(format!("no cron group {name:?}"))
}

fn find_entry<'a>(group: &'a StoredGroup, name: &str) -> Result<&'a Planned, JobError> {
    let create_error = || JobError::Missing(format!("no entry {name:?} in cron group {:?}", group.name));
    group.entries.get(name).ok_or_else(create_error)
}

impl TableIndex {
    fn version(&self, now: Millis) -> u64 {
        self.counters.ids.advance(now, 1)
    }

    fn list(&mut self, group: &Arc<str>, planned: &Planned) {
        self.due.extend(planned.stored.entry.next_enqueue_at.map(|at| (at, group.clone(), planned.name.clone())));
        self.entries += 1;
        self.weight += planned.weight();
    }

    fn unlist(&mut self, group: &Arc<str>, planned: &Planned) {
        if let Some(at) = planned.stored.entry.next_enqueue_at {
            self.due.remove(&(at, group.clone(), planned.name.clone()));
        }
        self.entries -= 1;
        self.weight -= planned.weight();
    }
}

/// One command's hold on its group.
struct Edit<'a> {
    group: &'a mut StoredGroup,
    index: &'a mut TableIndex,
    now: Millis,
    log: &'a mut Vec<u8>,
    forecasts: Forecasts,
}

impl Edit<'_> {
    fn replace(
        &mut self,
        timezone: Option<String>,
        paused: Option<bool>,
        entries: Vec<Definition>,
    ) -> Result<(), JobError> {
        let old_zone = self.set_head(GroupPatch { paused, timezone: Some(timezone) })?;
        let listed: BTreeSet<&str> = entries.iter().map(|entry| entry.spec.name.as_str()).collect();
        let unlisted: Vec<_> = self.group.entries.keys().filter(|name| !listed.contains(&***name)).cloned().collect();
        unlisted.iter().for_each(|name| self.remove(name));
        for (position, entry) in (0..).zip(entries) {
            self.define(entry, position, old_zone);
        }
        Ok(())
    }

    fn patch(&mut self, patch: GroupPatch) -> Result<(), JobError> {
        if self.set_head(patch)? != self.group.zone {
            let inheriting: Vec<_> =
                self.group.entries.values().filter(|planned| planned.zone.is_none()).cloned().collect();
            inheriting.into_iter().for_each(|planned| self.reschedule_entry(planned));
        }
        Ok(())
    }

    fn reschedule_entry(&mut self, mut planned: Planned) {
        planned.reschedule(self.group.zone, self.now, &mut self.forecasts);
        self.store(planned);
    }

    /// Returns the zone that the group had before.
    fn set_head(&mut self, patch: GroupPatch) -> Result<Zone, JobError> {
        let mut head = self.group.head.clone();
        head.timezone = patch.timezone.unwrap_or(head.timezone);
        head.pause.set(patch.paused, self.now);
        let old_zone = std::mem::replace(&mut self.group.zone, head.zone()?);
        if head != self.group.head {
            (self.group.head, self.group.version) = (head, self.index.version(self.now));
            self.group.write_head(self.log);
        }
        Ok(old_zone)
    }

    fn put_entry(&mut self, entry: Definition, may_replace: bool) -> Result<Entry, JobError> {
        let name = entry.spec.name.as_str();
        let old = self.group.entries.get(name);
        let growth = entry.spec.weight().saturating_sub(old.map_or(0, Planned::weight));
        if growth > 0 && self.group.weight + growth > GROUP_BYTES_MAX {
            return Err(JobError::Inapplicable(format!("a cron group holds at most {} MiB", GROUP_BYTES_MAX >> 20)));
        }
        let position = match old {
            Some(planned) if may_replace => planned.stored.position,
            Some(_) => {
                return Err(JobError::Conflict(format!(
                    "cron group {:?} has an entry {name:?} already",
                    self.group.name
                )));
            }
            None if self.group.entries.len() >= ENTRIES_MAX => {
                return Err(JobError::Inapplicable(format!("a cron group holds at most {ENTRIES_MAX} entries")));
            }
            // A version is above every position so far.
            None => self.index.version(self.now).max(ENTRIES_MAX as u64),
        };
        Ok(self.define(entry, position, self.group.zone))
    }

    /// An entry that still has its expression and its zone keeps its next run.
    fn define(
        &mut self,
        Definition { spec, schedule, zone }: Definition,
        position: u64,
        old_group_zone: Zone,
    ) -> Entry {
        let old = self.group.entries.get(spec.name.as_str());
        let same_times = old.is_some_and(|old| {
            old.schedule == schedule && old.zone.unwrap_or(old_group_zone) == zone.unwrap_or(self.group.zone)
        });
        let blank =
            || Entry { spec: spec.clone(), pause: Pause::default(), next_enqueue_at: None, last_enqueue_at: None };
        let mut entry = Entry { spec: spec.clone(), ..old.map_or_else(blank, |old| old.stored.entry.clone()) };
        entry.pause.set(spec.paused, self.now);
        let mut planned = Planned {
            name: spec.name.as_str().into(),
            version: 0,
            stored: StoredEntry { entry, position },
            schedule,
            zone,
            history: old.map_or_else(TickHistory::default, |old| old.history.clone()),
        };
        if !same_times {
            planned.reschedule(self.group.zone, self.now, &mut self.forecasts);
        }
        self.store(planned)
    }

    /// Logs only a real change, so that every instance of an application can send the same schedule at start-up.
    fn store(&mut self, mut planned: Planned) -> Entry {
        let entry = planned.stored.entry.clone();
        match self.group.entries.get(&planned.name) {
            Some(old) if old.stored == planned.stored => return entry,
            Some(old) => self.index.unlist(&self.group.name, old),
            None => {}
        }
        self.index.latest_store_time = self.index.latest_store_time.max(self.now);
        planned.version = self.index.version(self.now);
        planned.write(&self.group.name, self.log);
        self.index.list(&self.group.name, &planned);
        self.group.insert(planned);
        entry
    }

    fn remove(&mut self, name: &str) {
        if let Some(planned) = self.group.remove(name) {
            self.index.unlist(&self.group.name, &planned);
            let (group, version) = (Cow::Borrowed(&*self.group.name), self.index.version(self.now));
            Record::Entry { group, name: name.into(), version, entry: None }.write(self.log);
        }
    }
}

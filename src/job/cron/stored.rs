//! Cron groups and entries as their owner keeps them, with expressions and zones parsed.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::next_run::TickHistory;
use super::{Entry, EntrySpec, Forecasts, Group, Pause};
use crate::job::schedule::{Schedule, ScheduleError};
use crate::job::{JobError, Millis, Record};
use crate::zone::Zone;

/// An entry whose expression and zone are known to be good.
#[derive(Clone, Debug)]
pub struct Definition {
    pub(super) spec: Arc<EntrySpec>,
    pub(super) schedule: Schedule,
    pub(super) zone: Option<Zone>,
}

impl Definition {
    pub fn new(spec: Arc<EntrySpec>) -> Result<Self, JobError> {
        if spec.job.ready_at.is_some() {
            return Err(JobError::Invalid(
                "a cron entry's job cannot have ready_at: the expression says when it runs".into(),
            ));
        }
        Self::with_parser(spec, Schedule::parse)
    }

    /// For a `spec` that is already stored, to which the checks on new entries do not apply.
    pub fn from_stored(spec: Arc<EntrySpec>) -> Result<Self, JobError> {
        Self::with_parser(spec, Schedule::parse_stored)
    }

    fn with_parser(spec: Arc<EntrySpec>, parse: fn(&str) -> Result<Schedule, ScheduleError>) -> Result<Self, JobError> {
        let schedule = parse(&spec.expression).map_err(|error| JobError::Invalid(error.to_string()))?;
        let zone = spec.timezone.as_deref().map(parse_zone).transpose()?;
        Ok(Self { spec, schedule, zone })
    }

    /// Works out the next run that the entry would have in a group of that zone.
    pub fn forecast(&self, group_zone: Zone, now: Millis, forecasts: &mut Forecasts) {
        forecasts.next_after(&self.schedule, self.zone.unwrap_or(group_zone), now);
    }
}

/// The zone of a group that has this setting.
pub fn group_zone(timezone: Option<&str>) -> Result<Zone, JobError> {
    timezone.map_or(Ok(Zone::Local), parse_zone)
}

fn parse_zone(name: &str) -> Result<Zone, JobError> {
    Zone::find_by_name(name).ok_or_else(|| {
        let name: String = name.chars().take(64).collect();
        JobError::Invalid(format!("unknown time zone {name:?}; expected an IANA name such as \"Europe/Paris\""))
    })
}

/// What the log holds of a group, apart from its entries.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupHead {
    pub(in crate::job) timezone: Option<String>,
    pub(in crate::job) pause: Pause,
    /// Entries of an older version belonged to an earlier group of the same name.
    pub(in crate::job) created: u64,
}

impl GroupHead {
    pub(super) fn zone(&self) -> Result<Zone, JobError> {
        group_zone(self.timezone.as_deref())
    }
}

/// What the log holds of an entry.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredEntry {
    pub(in crate::job) entry: Entry,
    pub(in crate::job) position: u64,
}

pub(super) struct StoredGroup {
    pub name: Arc<str>,
    pub version: u64,
    pub head: GroupHead,
    pub zone: Zone,
    pub entries: BTreeMap<Arc<str>, Planned>,
    /// The sum of the entries' weights.
    pub weight: usize,
}

impl StoredGroup {
    pub fn new(name: &str, version: u64, head: GroupHead) -> Result<Self, JobError> {
        Ok(Self { name: name.into(), version, zone: head.zone()?, head, entries: BTreeMap::new(), weight: 0 })
    }

    /// Gives the entry that it replaces.
    pub fn insert(&mut self, planned: Planned) -> Option<Planned> {
        self.weight += planned.weight();
        self.entries.insert(planned.name.clone(), planned).inspect(|old| self.weight -= old.weight())
    }

    pub fn remove(&mut self, name: &str) -> Option<Planned> {
        self.entries.remove(name).inspect(|old| self.weight -= old.weight())
    }

    pub fn view(&self) -> Group {
        let mut entries: Vec<_> = self.entries.values().map(|planned| &planned.stored).collect();
        entries.sort_unstable_by_key(|stored| stored.position);
        Group {
            name: self.name.to_string(),
            timezone: self.head.timezone.clone(),
            pause: self.head.pause,
            entries: entries.into_iter().map(|stored| stored.entry.clone()).collect(),
        }
    }

    pub fn write_head(&self, log: &mut Vec<u8>) {
        let head = Some(Cow::Borrowed(&self.head));
        Record::Group { name: Cow::Borrowed(&self.name), version: self.version, head }.write(log);
    }
}

/// An entry in its group.
#[derive(Clone)]
pub(super) struct Planned {
    pub name: Arc<str>,
    pub version: u64,
    pub stored: StoredEntry,
    pub schedule: Schedule,
    /// Its own zone, if it does not take the group's.
    pub zone: Option<Zone>,
    pub history: TickHistory,
}

impl Planned {
    pub fn weight(&self) -> usize {
        self.stored.entry.spec.weight()
    }

    pub fn write(&self, group: &str, log: &mut Vec<u8>) {
        let (name, entry) = (Cow::Borrowed(&*self.name), Some(Cow::Borrowed(&self.stored)));
        Record::Entry { group: group.into(), name, version: self.version, entry }.write(log);
    }
}

/// A group read back from the log.
pub struct RecoveredGroup(pub(super) StoredGroup);

impl RecoveredGroup {
    pub fn new(name: &str, version: u64, head: GroupHead) -> Result<Self, JobError> {
        StoredGroup::new(name, version, head).map(Self)
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn write(&self, log: &mut Vec<u8>) {
        self.0.write_head(log);
        self.0.entries.values().for_each(|planned| planned.write(&self.0.name, log));
    }

    pub fn add(&mut self, version: u64, stored: StoredEntry) -> Result<(), JobError> {
        if version > self.0.head.created {
            let Definition { spec, schedule, zone } = Definition::from_stored(stored.entry.spec.clone())?;
            let history = TickHistory::default();
            self.0.insert(Planned { name: spec.name.as_str().into(), version, stored, schedule, zone, history });
        }
        Ok(())
    }
}

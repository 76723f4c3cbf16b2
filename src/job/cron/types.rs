//! Cron groups and entries, as callers define and see them.

use std::sync::Arc;

use crate::job::{Millis, NewJob};

/// What an entry does, and when.
#[derive(Clone, Debug, PartialEq)]
pub struct EntrySpec {
    pub name: String,
    pub expression: String,
    pub timezone: Option<String>,
    /// `None` keeps the entry as it is. In an [`Entry`], read `pause` instead.
    pub paused: Option<bool>,
    pub job: NewJob,
}

impl EntrySpec {
    /// About what the entry takes on disk, and in memory apart from the indexes.
    pub fn weight(&self) -> usize {
        const OVERHEAD: usize = 512;
        OVERHEAD + self.name.len() + self.expression.len() + self.job.weight()
    }
}

/// A group's whole schedule.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GroupSpec {
    pub timezone: Option<String>,
    /// `None` keeps the group as it is.
    pub paused: Option<bool>,
    pub entries: Vec<EntrySpec>,
}

/// The outer `None` leaves a field alone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupPatch {
    pub paused: Option<bool>,
    pub timezone: Option<Option<String>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pause {
    pub paused: bool,
    pub paused_at: Option<Millis>,
    pub resumed_at: Option<Millis>,
}

impl Pause {
    pub(super) fn set(&mut self, paused: Option<bool>, now: Millis) {
        match paused {
            Some(true) if !self.paused => (self.paused, self.paused_at) = (true, Some(now)),
            Some(false) if self.paused => (self.paused, self.resumed_at) = (false, Some(now)),
            _ => {}
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub spec: Arc<EntrySpec>,
    pub pause: Pause,
    pub next_enqueue_at: Option<Millis>,
    pub last_enqueue_at: Option<Millis>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub name: String,
    pub timezone: Option<String>,
    pub pause: Pause,
    /// In the order they were defined.
    pub entries: Vec<Entry>,
}

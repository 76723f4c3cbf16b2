//! Recurring jobs: named groups of entries, each of which enqueues a job whenever its expression is due.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::jobs::{field, json};
use super::resp::Reply;
use super::{Client, NewJob, Result, millis};

const PAUSE: &[u8] = br#"{"paused":true}"#;
const RESUME: &[u8] = br#"{"paused":false}"#;

/// All the entries that a group should have.
#[derive(Clone, Debug, Default, Serialize)]
#[must_use]
pub struct Schedule {
    entries: Vec<Entry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timezone: Option<String>,
}

impl Schedule {
    /// A schedule with no entries, in the server's time zone.
    pub fn new() -> Self {
        Self::default()
    }

    /// The IANA time zone, such as `Europe/London`, of the entries that name none.
    pub fn timezone(self, zone: impl Into<String>) -> Self {
        Self { timezone: Some(zone.into()), ..self }
    }

    /// Adds an entry.
    pub fn entry(mut self, entry: Entry) -> Self {
        self.entries.push(entry);
        self
    }
}

/// One recurring job.
#[derive(Clone, Debug, Serialize)]
#[must_use]
pub struct Entry {
    name: String,
    expression: String,
    job: NewJob,
    #[serde(skip_serializing_if = "Option::is_none")]
    timezone: Option<String>,
}

impl Entry {
    /// Enqueues `job` whenever `expression` is due. That has five fields, or six with the seconds first.
    pub fn new(name: impl Into<String>, expression: impl Into<String>, job: NewJob) -> Self {
        Self { name: name.into(), expression: expression.into(), job, timezone: None }
    }

    /// Its own IANA time zone.
    pub fn timezone(self, zone: impl Into<String>) -> Self {
        Self { timezone: Some(zone.into()), ..self }
    }
}

/// A group as the server has it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ScheduleState {
    /// The group's name.
    pub name: String,
    /// The time zone of the entries that name none.
    pub timezone: Option<String>,
    /// While it is paused, none of its entries fires.
    pub paused: bool,
    /// In the order of their definition.
    pub entries: Vec<EntryState>,
}

/// An entry as the server has it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct EntryState {
    /// The entry's name.
    pub name: String,
    /// When it is due.
    pub expression: String,
    /// Its own time zone.
    pub timezone: Option<String>,
    /// Whether it is paused itself, apart from its group.
    pub paused: bool,
    /// What it enqueues.
    pub job: NewJob,
    /// When it is next due.
    #[serde(default, with = "millis")]
    pub next_enqueue_at: Option<SystemTime>,
    /// When it last fired.
    #[serde(default, with = "millis")]
    pub last_enqueue_at: Option<SystemTime>,
}

/// Cron.
impl Client {
    /// A handle to the cron group with this name, which need not exist yet.
    pub fn cron(&self, group: impl Into<String>) -> Cron {
        Cron { client: self.clone(), group: group.into() }
    }

    /// The names of all cron groups, sorted.
    pub async fn cron_groups(&self) -> Result<Vec<String>> {
        field(self.call(&[b"cron", b"list"]).await?, "crons")
    }

    /// Deletes every cron group, and returns how many there were.
    pub async fn delete_cron_groups(&self) -> Result<u64> {
        field(self.call(&[b"cron", b"delete-all"]).await?, "deleted")
    }
}

/// One cron group, from [`Client::cron`].
#[derive(Clone, Debug)]
pub struct Cron {
    client: Client,
    group: String,
}

impl Cron {
    /// Makes the group hold exactly this schedule. Every instance of a program may do so as it starts: entries that are
    /// unchanged keep their timing, and pauses stay.
    pub async fn register(&self, schedule: &Schedule) -> Result<ScheduleState> {
        self.client.call_for(&[b"cron", b"put", self.group.as_bytes(), &json(schedule)]).await
    }

    /// Adds or replaces one entry, and leaves the others.
    pub async fn register_entry(&self, entry: &Entry) -> Result<EntryState> {
        self.client.call_for(&[b"cron", b"put-entry", self.group.as_bytes(), entry.name.as_bytes(), &json(entry)]).await
    }

    /// The group and its entries.
    pub async fn get(&self) -> Result<ScheduleState> {
        self.client.call_for(&[b"cron", b"get", self.group.as_bytes()]).await
    }

    /// Stops all its entries. The ticks that pass meanwhile are not made up.
    pub async fn pause(&self) -> Result<ScheduleState> {
        self.client.call_for(&[b"cron", b"patch", self.group.as_bytes(), PAUSE]).await
    }

    /// Undoes [`pause`](Self::pause). Entries that were paused singly stay so.
    pub async fn resume(&self) -> Result<ScheduleState> {
        self.client.call_for(&[b"cron", b"patch", self.group.as_bytes(), RESUME]).await
    }

    /// Deletes the group. The jobs that it enqueued stay.
    pub async fn delete(&self) -> Result<()> {
        self.client.call(&[b"cron", b"delete", self.group.as_bytes()]).await.map(drop)
    }

    /// A handle to one of its entries.
    pub fn entry(&self, name: impl Into<String>) -> CronEntry {
        CronEntry { cron: self.clone(), name: name.into() }
    }
}

/// One entry of a cron group, from [`Cron::entry`].
#[derive(Clone, Debug)]
pub struct CronEntry {
    cron: Cron,
    name: String,
}

impl CronEntry {
    /// The entry.
    pub async fn get(&self) -> Result<EntryState> {
        self.call(b"get-entry", None).await?.into_json()
    }

    /// Stops this entry alone.
    pub async fn pause(&self) -> Result<EntryState> {
        self.call(b"patch-entry", Some(PAUSE)).await?.into_json()
    }

    /// Undoes [`pause`](Self::pause).
    pub async fn resume(&self) -> Result<EntryState> {
        self.call(b"patch-entry", Some(RESUME)).await?.into_json()
    }

    /// Deletes the entry.
    pub async fn delete(&self) -> Result<()> {
        self.call(b"delete-entry", None).await.map(drop)
    }

    async fn call(&self, action: &[u8], body: Option<&[u8]>) -> Result<Reply> {
        let mut words = vec![b"cron", action, self.cron.group.as_bytes(), self.name.as_bytes()];
        words.extend(body);
        self.cron.client.call(&words).await
    }
}

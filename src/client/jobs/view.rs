//! What the server says about jobs.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use tokio::sync::Notify;

use super::{Backoff, Batch, Retention, UniqueWhile};
use crate::client::{Error, Result, millis};
pub use crate::lifecycle::Status;

/// A job as the server last described it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Job {
    /// Ids sort in the order of creation.
    pub id: String,
    /// Its type, which is the application's name for the work.
    #[serde(rename = "type")]
    pub kind: String,
    /// The job queue that holds it.
    pub queue: String,
    /// Lower runs first.
    pub priority: u16,
    /// Where it is in its life.
    pub status: Status,
    /// How many times it has failed.
    pub attempts: u32,
    /// How many deliveries ended in a disconnection, or timed out before the job had started.
    #[serde(default)]
    pub lost_deliveries: u32,
    /// When it became, or will become, ready.
    #[serde(with = "millis")]
    pub ready_at: SystemTime,
    /// When a worker last took it.
    #[serde(default, with = "millis", skip_serializing_if = "Option::is_none")]
    pub dequeued_at: Option<SystemTime>,
    /// When it last failed.
    #[serde(default, with = "millis", skip_serializing_if = "Option::is_none")]
    pub failed_at: Option<SystemTime>,
    /// When it completed.
    #[serde(default, with = "millis", skip_serializing_if = "Option::is_none")]
    pub completed_at: Option<SystemTime>,
    /// When it will be forgotten, if it has finished.
    #[serde(default, with = "millis", skip_serializing_if = "Option::is_none")]
    pub purge_at: Option<SystemTime>,
    /// Its own limit on retries.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_limit: Option<u32>,
    /// Its own waits between retries.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backoff: Option<Backoff>,
    /// Its own periods of retention.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retention: Option<Retention>,
    /// Its limit on one run.
    #[serde(default, rename = "timeout_ms", with = "millis", skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Duration>,
    /// Its unique key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unique_key: Option<String>,
    /// How long it holds that key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unique_while: Option<UniqueWhile>,
    /// The batch that it belongs to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Option<Batch>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lease: Option<u64>,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    payload: Option<Box<RawValue>>,
    /// Tells the worker that runs this job of each `Client::extend`.
    #[serde(skip)]
    pub(in crate::client) extensions: Option<Arc<Notify>>,
}

impl Job {
    /// The payload, as any type that serde can read.
    pub fn payload<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        let json =
            self.payload_json().ok_or_else(|| Error::Payload("this reply leaves it out; fetch the job".into()))?;
        serde_json::from_str(json).map_err(|error| Error::Payload(error.to_string()))
    }

    /// The payload's JSON, with every digit kept. The reply to a change or a failure has none.
    pub fn payload_json(&self) -> Option<&str> {
        self.payload.as_deref().map(RawValue::get)
    }

    /// The number of its current delivery, if it is in flight.
    pub fn lease(&self) -> Option<u64> {
        self.lease
    }

    /// `ID:LEASE`, which identifies this delivery, so that a late report cannot settle a later one. No delivery has the lease 0.
    pub(in crate::client) fn format_lease_key(&self) -> String {
        [&self.id, ":", itoa::Buffer::new().format(self.lease.unwrap_or(0))].concat()
    }
}

/// Keeps a payload of `null` apart from an absent one.
fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Box<RawValue>>, D::Error> {
    Deserialize::deserialize(deserializer).map(Some)
}

/// What came of an enqueue.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Enqueued {
    /// The new job, or the one that stands for it.
    pub id: String,
    /// That job's status.
    pub status: Status,
    /// Another job held the unique key, so nothing was stored.
    pub duplicate: bool,
    /// The payload was merged into a waiting job of its batch.
    pub folded: bool,
}

/// One failure of a job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ErrorRecord {
    /// Which failure this was, from 1.
    pub attempt: u32,
    /// What the worker said.
    pub message: String,
    /// The kind of error, if the worker named one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_type: Option<String>,
    /// A backtrace or other detail.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backtrace: Option<String>,
    /// When the run began.
    #[serde(with = "millis")]
    pub dequeued_at: SystemTime,
    /// When it failed.
    #[serde(with = "millis")]
    pub failed_at: SystemTime,
}

/// A job queue's figures.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct QueueStats {
    /// The queue's name.
    pub name: String,
    /// Whether deliveries are stopped.
    pub paused: bool,
    /// Jobs waiting for their time.
    pub scheduled: u64,
    /// Jobs waiting for a worker.
    pub ready: u64,
    /// Jobs with a worker.
    pub in_flight: u64,
    /// Completed jobs that are still kept.
    pub completed: u64,
    /// Dead jobs that are still kept.
    pub dead: u64,
    /// How long the oldest ready job has waited.
    #[serde(default, rename = "oldest_ready_age_ms", with = "millis", skip_serializing_if = "Option::is_none")]
    pub oldest_ready_age: Option<Duration>,
}

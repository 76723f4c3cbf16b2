//! What a program says about jobs: new ones, and changes to them.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::client::millis::{self, Millis};
use crate::client::{Error, Result};
pub use crate::lifecycle::UniqueWhile;

/// A job to enqueue, or for cron to enqueue. What is left unset takes the server's default.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[must_use]
pub struct NewJob {
    pub(crate) queue: String,
    #[serde(rename = "type")]
    pub(crate) kind: String,
    payload: Box<RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    priority: Option<u16>,
    #[serde(with = "millis", skip_serializing_if = "Option::is_none")]
    ready_at: Option<SystemTime>,
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_limit: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    backoff: Option<Backoff>,
    #[serde(skip_serializing_if = "Option::is_none")]
    retention: Option<Retention>,
    #[serde(rename = "timeout_ms", with = "millis", skip_serializing_if = "Option::is_none")]
    timeout: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unique_key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unique_while: Option<UniqueWhile>,
    #[serde(skip_serializing_if = "Option::is_none")]
    batch: Option<Batch>,
}

impl NewJob {
    /// A job of the type `kind`, by which a [`Router`](crate::Router) picks its handler. It fails only if the payload
    /// cannot be written as JSON.
    pub fn new(queue: impl Into<String>, kind: impl Into<String>, payload: impl Serialize) -> Result<Self> {
        let payload = serde_json::value::to_raw_value(&payload).map_err(|error| Error::Payload(error.to_string()))?;
        Ok(Self { queue: queue.into(), kind: kind.into(), payload, ..Self::default() })
    }

    /// Lower runs first. The default is 32,768.
    pub fn priority(self, priority: u16) -> Self {
        Self { priority: Some(priority), ..self }
    }

    /// Holds the job back until this time.
    pub fn ready_at(self, time: SystemTime) -> Self {
        Self { ready_at: Some(time), ..self }
    }

    /// Holds the job back for this long, counted from now by this machine's clock.
    pub fn delay(self, delay: Duration) -> Self {
        self.ready_at(millis::from_now(delay))
    }

    /// How many times the job is run again after failing. With 0, its first failure is final.
    pub fn retry_limit(self, retries: u32) -> Self {
        Self { retry_limit: Some(retries), ..self }
    }

    /// How long it waits before each retry.
    pub fn backoff(self, backoff: Backoff) -> Self {
        Self { backoff: Some(backoff), ..self }
    }

    /// How long it is kept after it has finished.
    pub fn retention(self, retention: Retention) -> Self {
        Self { retention: Some(retention), ..self }
    }

    /// Counts a run as failed once it has lasted this long without [`extend`](crate::Client::extend).
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Stores nothing while another job, in any queue, holds this key.
    pub fn unique(self, key: impl Into<String>, scope: UniqueWhile) -> Self {
        Self { unique_key: Some(key.into()), unique_while: Some(scope), ..self }
    }

    /// Merges the payload into a waiting job of the same batch, if there is one.
    pub fn batch(self, batch: Batch) -> Self {
        Self { batch: Some(batch), ..self }
    }
}

/// After failure number `n`, a job waits `base`, plus `n` to the power `exponent` seconds, plus up to `n` times `jitter`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Backoff {
    /// The fixed part.
    #[serde(rename = "base_ms", with = "millis")]
    pub base: Duration,
    /// How fast the wait grows.
    pub exponent: f32,
    /// The random part.
    #[serde(rename = "jitter_ms", with = "millis")]
    pub jitter: Duration,
}

/// How long a finished job is kept. `None` is the server's default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Retention {
    /// After it has completed.
    #[serde(rename = "completed_ms", with = "millis", skip_serializing_if = "Option::is_none")]
    pub completed: Option<Duration>,
    /// After it has died.
    #[serde(rename = "dead_ms", with = "millis", skip_serializing_if = "Option::is_none")]
    pub dead: Option<Duration>,
}

/// How enqueues merge. The jq programs see the waiting job's payload as `$existing`, and the incoming one as `$new`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    /// Jobs with the same key merge, whatever their queues.
    pub key: String,
    /// A jq program that says whether to merge. If not, a new job is begun.
    pub when: String,
    /// A jq program that gives the merged payload.
    pub fold: String,
}

/// Changes to jobs. What is not mentioned stays, and `None` restores the server's default.
#[derive(Clone, Debug, Default, Serialize)]
#[must_use]
pub struct Patch(Map<String, Value>);

impl Patch {
    /// No changes yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Moves the job to another queue.
    pub fn queue(self, queue: &str) -> Self {
        self.with("queue", queue)
    }

    /// See [`NewJob::priority`].
    pub fn priority(self, priority: u16) -> Self {
        self.with("priority", priority)
    }

    /// See [`NewJob::ready_at`]. `None` makes a scheduled job ready now.
    pub fn ready_at(self, time: impl Into<Option<SystemTime>>) -> Self {
        self.with("ready_at", time.into().to_millis())
    }

    /// See [`NewJob::retry_limit`].
    pub fn retry_limit(self, retries: impl Into<Option<u32>>) -> Self {
        self.with("retry_limit", retries.into())
    }

    /// See [`NewJob::backoff`].
    pub fn backoff(self, backoff: impl Into<Option<Backoff>>) -> Self {
        self.with("backoff", backoff.into())
    }

    /// See [`NewJob::retention`]. It replaces both periods.
    pub fn retention(self, retention: impl Into<Option<Retention>>) -> Self {
        // The server merges this member by member, so a period is cleared only by an outright null.
        let whole = |Retention { completed, dead }| json!({ "completed_ms": completed.to_millis(), "dead_ms": dead.to_millis() });
        self.with("retention", retention.into().map(whole))
    }

    fn with(mut self, field: &str, value: impl Serialize) -> Self {
        self.0.insert(field.into(), json!(value));
        self
    }
}

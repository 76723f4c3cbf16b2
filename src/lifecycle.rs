//! The stages of a job's lifecycle, which the client and the server share. Their serde names are those of the API.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A job's stage in its lifecycle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum), value(rename_all = "snake_case"))]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// Waiting for its time, or for a retry.
    Scheduled,
    /// Waiting for a worker.
    Ready,
    /// With a worker.
    InFlight,
    /// Done.
    Completed,
    /// Failed for the last time.
    Dead,
}

impl Status {
    pub(crate) fn as_str(self) -> &'static str {
        ["scheduled", "ready", "in_flight", "completed", "dead"][self as usize]
    }
}

impl fmt::Display for Status {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.as_str())
    }
}

/// How long a job holds its unique key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "snake_case")]
pub enum UniqueWhile {
    /// Until a worker takes it.
    #[default]
    Queued,
    /// Until it has completed or died.
    Active,
    /// Until it is purged or deleted.
    Exists,
}

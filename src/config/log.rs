//! The `[log]` section.

use serde::{Deserialize, Serialize};

/// What the server reports on standard error.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LogConfig {
    /// The least severe events that are reported.
    pub level: LogLevel,
}

/// How severe an event is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    /// Something failed, and needs an operator.
    Error,
    /// Something was refused or cut off.
    Warn,
    /// Starts, stops, reloads and checkpoints.
    #[default]
    Info,
    /// Single connections.
    Debug,
    /// Everything.
    Trace,
}

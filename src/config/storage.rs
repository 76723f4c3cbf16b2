//! The `[storage]` section.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::units::{self, MIB};
use super::{Invalid, within};

/// What is kept on disk, and when it is synced.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StorageConfig {
    /// Keeps everything in memory, and touches no disk.
    pub memory: bool,
    /// The folder that holds the log.
    pub data_dir: PathBuf,
    /// When a queued message is synced.
    pub sync: SyncMode,
    /// The longest that written data waits for its sync.
    #[serde(with = "units::duration")]
    pub sync_interval: Duration,
    /// Bytes of garbage a core below which no checkpoint starts.
    #[serde(with = "units::size")]
    pub checkpoint_garbage: usize,
}

/// When a queued message is synced. In either mode it is written before its reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SyncMode {
    /// Within `sync_interval` of its reply.
    Interval,
    /// Before its reply.
    Always,
}

impl StorageConfig {
    pub(super) fn check(&self) -> Result<(), Invalid> {
        if self.data_dir.as_os_str().is_empty() {
            return Err(Invalid::new("storage.data_dir", "is empty; name a folder, or set storage.memory"));
        }
        within("storage.sync_interval", self.sync_interval, Duration::from_millis(1)..=units::DAY)
    }
}

impl Default for StorageConfig {
    fn default() -> Self {
        Self {
            memory: false,
            data_dir: "ringpost-data".into(),
            sync: SyncMode::Always,
            sync_interval: Duration::from_millis(100),
            checkpoint_garbage: 32 * MIB,
        }
    }
}

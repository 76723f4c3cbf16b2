//! The `[queues]` section.

use serde::{Deserialize, Serialize};

use super::{Invalid, within};

/// How many messages a queue holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct QueuesConfig {
    /// The capacity that a queue starts with. It is a count, not an allocation.
    pub capacity: u64,
    /// The length at which a queue refuses messages. Loading raises it to `capacity`.
    pub max_capacity: u64,
}

impl QueuesConfig {
    pub(super) fn check(&self) -> Result<(), Invalid> {
        within("queues.capacity", self.capacity, 1..)
    }
}

impl Default for QueuesConfig {
    fn default() -> Self {
        Self { capacity: 1024, max_capacity: 1_000_000 }
    }
}

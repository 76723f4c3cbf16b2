//! Moves a connection to the shard that its commands keep going to.

use super::redis::RedisSession;
use crate::layout::CoreId;
use crate::protocol::Dialect;
use crate::service::queue::SendMode;

/// How many consecutive batches must go wholly to one other shard before the connection follows them. It doubles with
/// each migration, so that a connection that alternates between shards settles.
const BATCHES_BEFORE_MIGRATION: u32 = 4;

/// All that a connection takes to another shard.
#[derive(Default)]
pub struct MigrationState {
    pub unread: Vec<u8>,
    pub dialect: Dialect,
    pub send_mode: SendMode,
    pub redis: RedisSession,
    pub migration_count: u32,
}

pub struct MigrationPolicy {
    /// The other shard that the last `batch_count` batches all went to.
    owner: Option<CoreId>,
    batch_count: u32,
    pub migration_count: u32,
}

impl MigrationPolicy {
    pub fn new(migration_count: u32) -> Self {
        Self { owner: None, batch_count: 0, migration_count }
    }

    pub fn record_batch(&mut self, sole_owner: Option<CoreId>) {
        self.batch_count = if sole_owner == self.owner { self.batch_count.saturating_add(1) } else { 1 };
        self.owner = sole_owner;
    }

    pub fn get_destination(&self) -> Option<CoreId> {
        self.owner.filter(|_| self.batch_count >= BATCHES_BEFORE_MIGRATION << self.migration_count.min(10))
    }
}

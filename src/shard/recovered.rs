//! Partitions what recovery read from the data directory among the shards.

use crate::config::Config;
use crate::layout::Layout;
use crate::log::{Recovered, WriteAheadLog};
use crate::queue::Queues;
use crate::service::job::RecoveredJobs;
use crate::service::queue::BindingUpdate;

/// What one shard starts with.
#[derive(Default)]
pub struct RecoveredState {
    pub(super) queues: Queues,
    /// Every binding in the server.
    pub(super) bindings: Vec<BindingUpdate>,
    pub(super) jobs: RecoveredJobs,
    /// `None` when storage is off.
    pub wal: Option<WriteAheadLog>,
}

impl RecoveredState {
    /// Returns one state for each of `logs`.
    pub fn partition_by_shard(recovered: Recovered, logs: Vec<WriteAheadLog>, config: &Config) -> Vec<Self> {
        let mut bindings = Vec::new();
        for (name, queue) in recovered.queues.iter().flat_map(|queues| queues.table().iter()) {
            let globs = queue.bindings().iter().cloned();
            bindings.extend(globs.map(|glob| BindingUpdate::create_bound(name.clone(), glob, queue.len(), config)));
        }
        let jobs = RecoveredJobs::partition_by_shard(recovered.jobs, Layout::new(logs.len()));
        let create_state = |((queues, jobs), wal)| Self { queues, bindings: bindings.clone(), jobs, wal: Some(wal) };
        recovered.queues.into_iter().zip(jobs).zip(logs).map(create_state).collect()
    }
}

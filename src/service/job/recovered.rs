//! Partitions recovered jobs, claims, pauses and cron groups among the shards.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::CronState;
use super::keys::KeyIndex;
use crate::job::cron::RecoveredGroup;
use crate::job::{Claim, ErrorRecord, IdMap, Job, JobId, JobStore, KeyHash, Name, Recovered};
use crate::layout::{Layout, slot_of};
use crate::service::ShardContext;

/// One shard's partition.
#[derive(Default)]
pub struct RecoveredJobs {
    jobs: IdMap<Box<Job>>,
    errors: BTreeMap<JobId, Vec<Arc<ErrorRecord>>>,
    forwards: Vec<(JobId, u16)>,
    claims: Vec<Claim>,
    paused: Vec<(Name, u64)>,
    groups: Vec<RecoveredGroup>,
    id_floor: u64,
    lease_floor: u64,
}

impl RecoveredJobs {
    /// Returns one partition for each shard of `layout`, which need not be the layout that wrote the log.
    pub fn partition_by_shard(recovered: Recovered, layout: Layout) -> Vec<Self> {
        let Recovered { jobs, mut errors, paused, groups, id_floor, lease_floor } = recovered;
        let mut partitions: Vec<_> =
            layout.cores().map(|_| Self { id_floor, lease_floor, ..Self::default() }).collect();
        let get_owner = |slot| layout.owner_of_slot(slot).index();
        for job in jobs.into_values() {
            let (id, slot) = (job.id, slot_of(job.state.queue.as_bytes()));
            if get_owner(slot) != get_owner(id.birth_slot()) {
                partitions[get_owner(id.birth_slot())].forwards.push((id, slot));
            }
            if let Some(hash) = job.claimed_key().map(KeyHash::of) {
                partitions[get_owner(hash.slot())].claims.push(Claim { hash, id });
            }
            partitions[get_owner(slot)].errors.extend(errors.remove_entry(&id));
            partitions[get_owner(slot)].jobs.insert(id, job);
        }
        for pause in paused {
            partitions[get_owner(slot_of(pause.0.as_bytes()))].paused.push(pause);
        }
        for group in groups {
            partitions[get_owner(slot_of(group.name().as_bytes()))].groups.push(group);
        }
        partitions
    }

    pub(super) fn restore_into(
        mut self,
        store: &mut JobStore,
        keys: &mut KeyIndex,
        cron: &mut CronState,
        context: &ShardContext,
    ) {
        context.shared.job_counters.ids.raise(self.id_floor);
        context.shared.job_counters.leases.raise(self.lease_floor);
        for job in self.jobs.into_values() {
            let errors = self.errors.remove(&job.id).unwrap_or_default();
            let is_forwarded = context.layout.owner_of_slot(job.id.birth_slot()) != context.id;
            store.restore(job, errors, is_forwarded);
        }
        self.forwards.into_iter().for_each(|(id, slot)| store.add_forward(id, slot));
        self.paused.iter().for_each(|(queue, version)| store.restore_pause(queue, *version));
        keys.update_claims(self.claims.into_iter().map(|claim| (claim, true)));
        self.groups.into_iter().for_each(|group| cron.table.restore(group));
    }
}

//! Enqueues the jobs of one shard's due cron entries.

use std::time::Duration;

use super::EXPRESSIONS_PER_ITERATION;
use crate::job::cron::Tick;
use crate::job::{JobError, Key};
use crate::job_ops::{Enqueuer, JobContext};

/// The most ticks that share one frame and one fsync.
const TICKS_PER_WRITE_MAX: usize = 512;
/// A refused write above this size is split, since memory may have room for a part of it.
const SPLIT_BYTES_MIN: usize = 1 << 20;
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// A shard has only one, so no tick is processed twice.
pub struct TickRunner {
    context: JobContext,
    enqueuer: Enqueuer,
}

impl TickRunner {
    pub fn new(context: &JobContext) -> Self {
        Self { context: context.clone(), enqueuer: Enqueuer::new(context) }
    }

    /// Must be called at startup and once a second even if nothing is due, since it also corrects the entries' next
    /// runs after recovery or a backward step of the clock.
    pub async fn fire_due_ticks(&self) {
        let (core, now) = (&self.context.core, self.context.get_now().wall);
        let ticks = core.with_jobs(|service, _| service.cron.table.due(now, TICKS_PER_WRITE_MAX));
        while core.with_jobs(|service, context| service.reconcile_cron_entries(context, EXPRESSIONS_PER_ITERATION)) {
            core.yield_now().await;
        }
        let (paused_ticks, active_ticks): (Vec<_>, Vec<_>) = ticks.into_iter().partition(|tick| tick.paused);
        self.skip_ticks(&paused_ticks);
        // Those that need no jq are popped first, so that it can neither delay them nor keep them due.
        let needs_jq = |tick: &Tick| matches!(tick.spec.job.key(), Some(Key::Batch(_)));
        let (folding_ticks, plain_ticks) = active_ticks.into_iter().partition(needs_jq);
        let mut writes: Vec<Vec<_>> = vec![folding_ticks, plain_ticks];
        writes.retain(|ticks| !ticks.is_empty());
        while let Some(ticks) = writes.pop() {
            let Err(error) = self.enqueuer.enqueue_ticks(ticks.clone()).await else { continue };
            let is_large = ticks.iter().map(|tick| tick.spec.job.weight()).sum::<usize>() > SPLIT_BYTES_MIN;
            match (error, &ticks[..]) {
                // They stay due, and fire late.
                (JobError::Unavailable(_), _) if ticks.len() == 1 || !is_large => return core.sleep(RETRY_DELAY).await,
                (error, [tick]) => {
                    tracing::warn!(group = &*tick.group, entry = tick.spec.name, %error, "a cron entry missed its run");
                    self.skip_ticks(&ticks);
                }
                (_, ticks) => writes.extend(ticks.chunks(ticks.len().div_ceil(2)).rev().map(<[_]>::to_vec)),
            }
        }
    }

    fn skip_ticks(&self, ticks: &[Tick]) {
        self.context.core.with_jobs(|service, context| service.cron.advance_entries(context, ticks, false));
    }
}

//! One atomic write of new jobs: from their ids, through the log, to their owners.

use super::keyed::store_keyed_jobs;
use super::{ItemError, await_predecessor};
use crate::commit::Durability;
use crate::job::cron::Tick;
use crate::job::{Enqueued, FoldEnd, JOB_OVERHEAD, Job, JobError, JobId, NewJob, Outcome, SLICE};
use crate::job_ops::JobContext;
use crate::layout::slot_of;
use crate::log::Frame;
use crate::rpc::ResponseFuture;
use crate::service::job::{JobMessage, group_by_shard};
use crate::service::{Latch, LatchGuard};

/// About how much of a bulk is encoded in one event loop iteration. Tests use little, to interleave other work.
const SLICE_BYTES: usize = if cfg!(test) { 512 } else { 4 << 20 };

pub(super) struct Write<'a> {
    pub context: &'a JobContext,
    /// The cron ticks that the jobs belong to.
    pub ticks: &'a [Tick],
    /// Nothing takes effect before this opens.
    pub predecessor: Option<&'a Latch>,
    /// Cleared when the records are in the log.
    pub append_guard: Option<&'a mut Option<LatchGuard>>,
}

pub(super) fn count_job_bytes(jobs: &[NewJob]) -> usize {
    jobs.iter().map(|job| job.weight() + JOB_OVERHEAD).sum()
}

impl<'a> Write<'a> {
    pub fn new(context: &'a JobContext, predecessor: Option<&'a Latch>) -> Self {
        Self { context, ticks: &[], predecessor, append_guard: None }
    }

    /// `new_jobs` must be valid. The future must be polled to completion.
    pub async fn store_jobs(self, new_jobs: Vec<NewJob>) -> Result<Vec<Enqueued>, ItemError> {
        let _reservation = self.context.reserve_memory(count_job_bytes(&new_jobs))?;
        let has_keys = new_jobs.iter().any(|job| job.key().is_some());
        let jobs = self.assign_ids(new_jobs).await;
        if has_keys {
            return store_keyed_jobs(self, jobs).await;
        }
        let results = jobs.iter().map(|job| Enqueued { job: job.view(), outcome: Outcome::Created }).collect();
        self.commit_jobs(jobs, Vec::new()).await?;
        Ok(results)
    }

    async fn assign_ids(&self, new_jobs: Vec<NewJob>) -> Vec<Job> {
        let (core, now) = (&self.context.core, self.context.get_now().wall);
        let id_ticks = core.get_shared().job_counters.ids.advance(now, new_jobs.len())..;
        let mut jobs = Vec::with_capacity(new_jobs.len());
        for (id_tick, job) in id_ticks.zip(new_jobs) {
            jobs.push(Job::new(JobId::new(id_tick, slot_of(job.queue.as_bytes())), job, now));
            if jobs.len().is_multiple_of(SLICE) {
                core.yield_now().await;
            }
        }
        jobs
    }

    /// Stores `created`, and the next versions of the open batches in `folded`. If it fails, none of them is applied.
    pub async fn commit_jobs(mut self, created: Vec<Job>, folded: Vec<Job>) -> Result<(), JobError> {
        if created.is_empty() && folded.is_empty() && self.ticks.is_empty() {
            return Ok(());
        }
        let core = &self.context.core;
        let (prefix, remaining) = self.encode_prefix(created.iter().chain(&folded)).await;
        let append_jobs = |frame: &mut Frame| {
            prefix.into_iter().for_each(|prefix| frame.put_first(prefix));
            frame.put_jobs(|log| remaining.for_each(|job| job.write_whole(&[], log)));
        };
        let appended = core.with_jobs(|service, context| service.append_write(context, append_jobs, self.ticks))?;
        self.append_guard.take().into_iter().for_each(|guard| *guard = None);
        let durability =
            if self.context.get_config().sync_enqueues { Durability::Synced } else { Durability::Configured };
        if let Err(error) = core.await_commit(durability).await {
            core.with_jobs(|service, context| service.abort_write(context, appended));
            return Err(error.into());
        }
        await_predecessor(self.predecessor).await;
        self.apply_jobs(created, folded).await;
        Ok(())
    }

    /// Encodes all but the last slice of many or large `jobs`, one in each event loop iteration, and returns the rest.
    async fn encode_prefix<'j, I: Iterator<Item = &'j Job> + Clone>(&self, mut jobs: I) -> (Option<Frame>, I) {
        let count_bytes = |job: &Job| job.weight() + JOB_OVERHEAD;
        let (mut prefix, mut remaining_bytes) = (None::<Frame>, jobs.clone().map(count_bytes).sum::<usize>());
        while remaining_bytes > SLICE_BYTES && self.context.core.with_context(|context| context.log.is_enabled()) {
            let frame = prefix.get_or_insert_default();
            frame.reserve(remaining_bytes);
            let target_bytes = remaining_bytes - SLICE_BYTES;
            frame.put_jobs(|log| {
                while remaining_bytes > target_bytes
                    && let Some(job) = jobs.next()
                {
                    job.write_whole(&[], log);
                    remaining_bytes -= count_bytes(job);
                }
            });
            self.context.core.yield_now().await;
        }
        (prefix, jobs)
    }

    /// Sends `created` to their owners in request order, each slice as one atomic step.
    async fn apply_jobs(&self, created: Vec<Job>, folded: Vec<Job>) {
        let (core, layout) = (&self.context.core, self.context.core.get_layout());
        let mut created = created.into_iter().map(|job| (layout.owner_of_slot(job.id.birth_slot()), job)).peekable();
        let mut folded = Some(folded);
        while folded.is_some() {
            let groups = group_by_shard(created.by_ref().take(SLICE));
            // A fold may come from any request, so it takes effect with the last slice.
            let mut calls =
                folded.take_if(|_| created.peek().is_none()).map_or_default(|it| end_folds(self.context, it));
            let spans_shards = groups.len() + calls.len() > 1;
            let insert =
                |(shard, jobs)| core.call_shard(shard, |reply| JobMessage::Insert { jobs, spans_shards, reply });
            calls.extend(groups.into_iter().map(insert));
            if spans_shards {
                self.context.require_total_order();
            }
            for call in calls {
                call.await;
            }
        }
    }
}

/// Unlocks the open `batches` on their owners, with the payloads that they now have.
pub(super) fn end_folds(context: &JobContext, batches: Vec<Job>) -> Vec<ResponseFuture<()>> {
    let ends = batches.into_iter().map(|job| {
        (context.get_owner(&job.state.queue), FoldEnd { id: job.id, payload: job.payload, open: job.state.open })
    });
    let call_owner = |(shard, ends)| context.core.call_shard(shard, |reply| JobMessage::EndFolds(ends, reply));
    group_by_shard(ends).into_iter().map(call_owner).collect()
}

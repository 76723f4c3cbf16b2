//! Operations on jobs named by id.

use std::sync::Arc;

use super::page::truncate_page;
use super::redirects::{Execution, execute_in_memory, execute_instruction, get_birth_shard, route_slices};
use super::{JobContext, limits};
use crate::commit::Durability;
use crate::job::{
    Acted, Action, ErrorRecord, Failure, Held, JobError, JobId, JobView, Order, Page, Paging, Patch, Target,
};
use crate::layout::slot_of;
use crate::service::job::Instruction;

#[derive(Clone)]
pub struct JobActions {
    context: JobContext,
}

impl JobActions {
    pub(super) fn new(context: &JobContext) -> Self {
        Self { context: context.clone() }
    }

    /// Reports success for each of `jobs`, and returns whether that completed it.
    pub async fn ack_jobs(&self, jobs: Vec<Held>) -> Result<Vec<bool>, JobError> {
        let targets: Vec<_> = jobs.into_iter().map(Target::from).collect();
        let instruction = Instruction::new(Action::Ack, Some(Durability::Configured));
        let results = execute_instruction(&self.context, &instruction, &targets).await?;
        Ok(results.iter().map(|result| matches!(result, Acted::Done)).collect())
    }

    /// Acknowledges `jobs` in order, and returns once that has taken effect. The future waits for the commits, and has
    /// [`Acted::Done`] for each job that was completed, or [`Acted::Refused`] if its shard's log has failed.
    pub async fn start_acks(&self, jobs: Vec<Held>) -> impl Future<Output = Vec<Acted>> + use<> {
        let (context, targets) = (&self.context, Vec::from_iter(jobs.into_iter().map(Target::from)));
        let instruction = Instruction::new(Action::Ack, Some(Durability::Configured));
        let commits = context.syncs_reports().then(Vec::new);
        let mut execution = Execution { is_ordered: true, commits, ..Execution::new(context, &instruction, &targets) };
        let mut results = Vec::from_iter(targets.iter().map(|_| Acted::Missing));
        for mut slice in route_slices(context, &targets) {
            // A redirected ack would be overtaken by the later ones of its step.
            if slice.len() > 1 && context.core.get_shared().job_counters.has_forwards() {
                let (first_index, find) = (slice[0].1, Instruction::new(Action::Find, None));
                let mut search = Execution::new(context, &find, &targets);
                search
                    .execute_with_redirects(slice.clone(), |index, shard, _| slice[index - first_index].0 = shard)
                    .await;
            }
            execution.execute_with_redirects(slice, |index, _, result| results[index] = result).await;
        }
        let commits = execution.commits.unwrap_or_default();
        async move {
            for (indexes, commit) in commits {
                if let Err(error) = commit.await {
                    indexes.into_iter().for_each(|index| results[index] = Acted::Refused(error.clone().into()));
                }
            }
            results
        }
    }

    /// Returns for each of `ids` whether an action on it takes effect in the step that first sends it. It does not if
    /// the job has moved to another shard, or is an open batch, which a fold may lock.
    pub async fn check_direct(&self, ids: &[JobId]) -> Vec<bool> {
        let (context, targets) = (&self.context, Vec::from_iter(ids.iter().copied().map(Target::from)));
        let (find, mut is_direct) = (Instruction::new(Action::Find, None), vec![false; ids.len()]);
        for slice in route_slices(context, &targets) {
            let check_result = |index: usize, shard, result| {
                is_direct[index] = result != Acted::Passed && shard == get_birth_shard(context, &targets[index]);
            };
            Execution::new(context, &find, &targets).execute_with_redirects(slice, check_result).await;
        }
        is_direct
    }

    pub async fn fail_job(&self, job: Held, failure: Failure) -> Result<JobView, JobError> {
        extract_view(self.execute_action(job.into(), Action::Fail(failure), Some(Durability::Configured)).await?)
    }

    /// Restarts the job's `timeout_ms`.
    pub async fn extend_lease(&self, job: Held) -> Result<(), JobError> {
        extract_done(self.execute_action(job.into(), Action::Extend, None).await?)
    }

    /// With a lease in `job`, it finds the job only while that lease is current.
    pub async fn get_job(&self, job: impl Into<Target>) -> Result<JobView, JobError> {
        extract_view(self.execute_action(job.into(), Action::Get, None).await?)
    }

    pub async fn list_errors(&self, id: JobId, paging: Paging<u32>) -> Result<Page<Arc<ErrorRecord>>, JobError> {
        let mut errors = self.fetch_errors(id).await?;
        match paging.order {
            Order::Ascending => errors.retain(|error| paging.from.is_none_or(|from| error.attempt > from)),
            Order::Descending => {
                errors.retain(|error| paging.from.is_none_or(|from| error.attempt < from));
                errors.reverse();
            }
        }
        truncate_page(&self.context, errors, paging.limit, |error| error.weight())
    }

    pub async fn get_error(&self, id: JobId, attempt: u32) -> Result<ErrorRecord, JobError> {
        let error = self.fetch_errors(id).await?.into_iter().find(|error| error.attempt == attempt);
        let create_error = || JobError::Missing(format!("the job has no error record for attempt {attempt}"));
        error.map(Arc::unwrap_or_clone).ok_or_else(create_error)
    }

    pub async fn patch_job(&self, id: JobId, patch: Patch) -> Result<JobView, JobError> {
        let (is_move, action) = (patch.queue.is_some(), create_patch_action(&self.context, patch)?);
        let view = extract_view(self.execute_action(id.into(), action, Some(Durability::Synced)).await?)?;
        if is_move {
            await_transfers(&self.context, &[id.into()]).await;
        }
        Ok(view)
    }

    pub async fn delete_job(&self, id: JobId) -> Result<(), JobError> {
        extract_done(self.execute_action(id.into(), Action::Delete, Some(Durability::Synced)).await?)
    }

    /// Makes a dead or scheduled job ready.
    pub async fn retry_job(&self, id: JobId) -> Result<JobView, JobError> {
        extract_view(self.execute_action(id.into(), Action::Retry, Some(Durability::Synced)).await?)
    }

    async fn fetch_errors(&self, id: JobId) -> Result<Vec<Arc<ErrorRecord>>, JobError> {
        match self.execute_action(id.into(), Action::GetErrors, None).await? {
            Acted::Errors(errors) => Ok(errors),
            refusal => Err(convert_refusal(refusal)),
        }
    }

    async fn execute_action(
        &self,
        target: Target,
        action: Action,
        durability: Option<Durability>,
    ) -> Result<Acted, JobError> {
        Ok(execute_instruction(&self.context, &Instruction::new(action, durability), &[target]).await?.swap_remove(0))
    }
}

pub(super) fn create_patch_action(context: &JobContext, patch: Patch) -> Result<Action, JobError> {
    limits::check_patch(context.get_config(), &patch)?;
    context.core.with_context(|it| it.check_disk_space()).map_err(|refusal| context.record_refusal(refusal))?;
    Ok(Action::Patch { slot: patch.queue.as_ref().map(|queue| slot_of(queue.as_bytes())), patch })
}

/// Waits until `targets`, which were just moved, are in their new queue.
pub(super) async fn await_transfers(context: &JobContext, targets: &[Target]) {
    execute_in_memory(context, Action::Find, targets).await;
}

fn extract_view(result: Acted) -> Result<JobView, JobError> {
    if let Acted::View(view) = result { Ok(*view) } else { Err(convert_refusal(result)) }
}

fn extract_done(result: Acted) -> Result<(), JobError> {
    if let Acted::Done = result { Ok(()) } else { Err(convert_refusal(result)) }
}

fn convert_refusal(result: Acted) -> JobError {
    match result {
        Acted::Refused(error) => *error,
        Acted::Passed => JobError::Missing("the job is not in flight, or is under another lease".into()),
        _ => JobError::Missing("no such job".into()),
    }
}

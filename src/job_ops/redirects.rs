//! Executes an instruction on jobs named by id, wherever they are now.
//!
//! An id names the slot where its job was created. A shard that a job has left keeps a forward until the job is gone,
//! so only the shard of its creation can say that there is no such job.

use std::sync::Arc;

use futures_util::future::join_all;

use super::JobContext;
use crate::job::{Acted, Action, JobError, SLICE, Target};
use crate::layout::CoreId;
use crate::rpc::ResponseFuture;
use crate::service::job::{Instruction, JobMessage, group_by_shard};

/// The indexes of the targets that one shard has acted on, and the result of its commit.
pub(super) type PendingCommit = (Vec<usize>, ResponseFuture<Result<(), JobError>>);

/// One instruction's progress over its targets.
pub(super) struct Execution<'a> {
    pub context: &'a JobContext,
    pub instruction: &'a Arc<Instruction>,
    pub targets: &'a [Target],
    /// Whether the requests of each round are one atomic step.
    pub is_ordered: bool,
    /// If set, results do not wait for their commits, which are collected here.
    pub commits: Option<Vec<PendingCommit>>,
}

impl<'a> Execution<'a> {
    pub fn new(context: &'a JobContext, instruction: &'a Arc<Instruction>, targets: &'a [Target]) -> Self {
        Self { context, instruction, targets, is_ordered: false, commits: None }
    }

    /// Sends each of `pending` target indexes to its shard, and passes its final shard and result to `handle_result`.
    /// No result is `Moved`, `Gone` or `Busy`. A shard whose log has failed refuses only its own targets.
    pub async fn execute_with_redirects(
        &mut self,
        mut pending: Vec<(CoreId, usize)>,
        mut handle_result: impl FnMut(usize, CoreId, Acted),
    ) {
        let (core, targets) = (&self.context.core, self.targets);
        while !pending.is_empty() {
            let groups = group_by_shard(pending.drain(..));
            let calls: Vec<_> = groups.iter().map(|(shard, indexes)| self.send_request(*shard, indexes)).collect();
            if self.is_ordered && calls.len() > 1 {
                self.context.require_total_order();
            }
            let mut folds = Vec::new();
            for ((shard, indexes), call) in groups.into_iter().zip(calls) {
                let refuse_all =
                    |error: JobError| indexes.iter().map(|_| Acted::Refused(error.clone().into())).collect();
                for (&index, result) in indexes.iter().zip(call.await.unwrap_or_else(refuse_all)) {
                    let get_birth_shard = || get_birth_shard(self.context, &targets[index]);
                    match result {
                        Acted::Moved(slot) => pending.push((core.get_layout().owner_of_slot(slot), index)),
                        // The job's transfer, or the removal of its forward, is still in a channel.
                        Acted::Missing if shard != get_birth_shard() => pending.push((get_birth_shard(), index)),
                        Acted::Tombstone => handle_result(index, shard, Acted::Missing),
                        Acted::Busy => {
                            folds.push(core.call_shard(shard, |it| JobMessage::AwaitFold(targets[index].id, it)));
                            pending.push((shard, index));
                        }
                        result => handle_result(index, shard, result),
                    }
                }
            }
            join_all(folds).await;
        }
    }

    fn send_request(&mut self, shard: CoreId, indexes: &[usize]) -> ResponseFuture<Result<Vec<Acted>, JobError>> {
        let core = &self.context.core;
        let commit_reply = self.commits.as_mut().map(|commits| {
            let (reply, response) = core.open_call();
            commits.push((indexes.to_vec(), response));
            reply
        });
        let (instruction, targets) = (self.instruction.clone(), indexes.iter().map(|&it| self.targets[it]).collect());
        core.call_shard(shard, |reply| JobMessage::Act { instruction, targets, reply, commit_reply })
    }
}

pub(super) fn get_birth_shard(context: &JobContext, target: &Target) -> CoreId {
    context.core.get_layout().owner_of_slot(target.id.birth_slot())
}

/// Returns the indexes of each slice of `targets`, with the shards where their jobs were created.
pub(super) fn route_slices(context: &JobContext, targets: &[Target]) -> impl Iterator<Item = Vec<(CoreId, usize)>> {
    targets.chunks(SLICE).enumerate().map(|(slice_index, slice)| {
        slice.iter().map(|target| get_birth_shard(context, target)).zip(slice_index * SLICE..).collect()
    })
}

/// Returns one result for each of `targets`, or an error if a log has failed.
pub(super) async fn execute_instruction(
    context: &JobContext,
    instruction: &Arc<Instruction>,
    targets: &[Target],
) -> Result<Vec<Acted>, JobError> {
    let mut execution = Execution::new(context, instruction, targets);
    let (mut results, mut storage_error) = (Vec::from_iter(targets.iter().map(|_| Acted::Missing)), None);
    for slice in route_slices(context, targets) {
        let store_result = |index: usize, _, result| match result {
            Acted::Refused(error) if matches!(*error, JobError::Unavailable(_)) => storage_error = Some(*error),
            result => results[index] = result,
        };
        execution.execute_with_redirects(slice, store_result).await;
        storage_error.take().map_or(Ok(()), Err)?;
    }
    Ok(results)
}

/// Executes an action that waits for no commit, and so cannot fail.
pub(super) async fn execute_in_memory(context: &JobContext, action: Action, targets: &[Target]) -> Vec<Acted> {
    if targets.is_empty() {
        return Vec::new();
    }
    let results = execute_instruction(context, &Instruction::new(action, None), targets).await;
    results.expect("only a commit can fail")
}

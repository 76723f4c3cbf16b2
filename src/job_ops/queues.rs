//! Operations on job queues as a whole.

use futures_util::future::join_all;

use super::{CronGroups, JobContext, JobQueries, limits};
use crate::job::{Filter, JobError, Name, QueueStats, SLICE, Totals};
use crate::protocol::Refusal;
use crate::service::job::JobMessage;

#[derive(Clone)]
pub struct QueueAdmin {
    context: JobContext,
}

impl QueueAdmin {
    pub(super) fn new(context: &JobContext) -> Self {
        Self { context: context.clone() }
    }

    /// Stops or resumes deliveries from `queue`, which need not hold a job. Only the hard memory limit refuses a pause.
    pub async fn set_paused(&self, queue: Name, is_paused: bool) -> Result<(), JobError> {
        let context = &self.context;
        limits::check_name(context.get_config(), "queue", &queue)?;
        if is_paused && context.core.get_memory().exceeds_hard_limit() {
            return Err(context.record_refusal(Refusal::OutOfMemory));
        }
        context
            .core
            .call_shard(context.get_owner(&queue), |reply| JobMessage::SetPaused { queue, is_paused, reply })
            .await
    }

    /// Passes the queues that hold a job or are paused to `visit`, in order of name, in bounded slices.
    pub async fn visit_queues(&self, mut visit: impl FnMut(QueueStats)) {
        let (context, mut after) = (&self.context, None);
        loop {
            let create_request = |reply| JobMessage::ListQueueStats { after: after.clone(), reply };
            let shards = context.core.get_layout().cores();
            let slices = join_all(shards.map(|shard| context.call_in_order(shard, create_request))).await;
            // Beyond the end of a full slice, its shard may have names that precede those of the other slices.
            after = slices.iter().filter_map(|slice| Some(&slice.get(SLICE - 1)?.name)).min().cloned();
            let is_in_range = |queue: &QueueStats| after.as_ref().is_none_or(|end| queue.name <= *end);
            let mut queues: Vec<_> = slices.into_iter().flatten().filter(is_in_range).collect();
            queues.sort_by(|a, b| a.name.cmp(&b.name));
            queues.into_iter().filter(|queue| queue.paused || queue.counts != [0; 5]).for_each(&mut visit);
            if after.is_none() {
                return;
            }
            context.core.yield_now().await;
        }
    }

    pub async fn get_totals(&self) -> Totals {
        let mut sum = Totals::default();
        self.context.core.call_all_shards(JobMessage::GetTotals).await.into_iter().for_each(|it| sum.merge(it));
        sum
    }

    /// Removes every cron group, job and pause. Consumers stay open.
    pub async fn reset_all(&self) -> Result<(), JobError> {
        let admin = self.clone();
        let reset = async move {
            CronGroups::new(&admin.context).delete_all_groups().await?;
            JobQueries::new(&admin.context).delete_jobs(Filter::default()).await?;
            let mut paused_queues = Vec::new();
            admin.visit_queues(|queue| paused_queues.extend(queue.paused.then_some(queue.name))).await;
            for queue in paused_queues {
                admin.set_paused(queue, false).await?;
            }
            Ok(())
        };
        self.context.run_to_completion(reset).await
    }
}

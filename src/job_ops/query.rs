//! Operations on all the jobs that match a filter. Each shard is read a slice at a time, and all shards at once.

use std::sync::Arc;

use futures_util::future::try_join_all;

use super::JobContext;
use super::actions::{await_transfers, create_patch_action};
use super::page::truncate_page;
use super::redirects::{execute_in_memory, execute_instruction};
use crate::commit::Durability;
use crate::job::{
    Acted, Action, Filter, Guard, JobError, JobId, JobView, Order, Page, Paging, Patch, SLICE, Slice, Status, Target,
};
use crate::jq::JqError;
use crate::layout::CoreId;
use crate::service::job::{Instruction, JobMessage};

/// How many of a shard's slices are in jq at once, so that reading and several processes overlap.
const CONCURRENT_JQ_SLICES: usize = 6;

/// A checked filter.
struct Query {
    filter: Arc<Filter>,
    program: Option<Arc<str>>,
    shards: Vec<CoreId>,
    /// Jobs created after the query began are left out, or fast producers could keep it from ever ending.
    tick_end: u64,
}

#[derive(Clone)]
pub struct JobQueries {
    context: JobContext,
}

impl JobQueries {
    pub(super) fn new(context: &JobContext) -> Self {
        Self { context: context.clone() }
    }

    pub async fn list_jobs(&self, filter: Filter, paging: Paging<JobId>) -> Result<Page<JobView>, JobError> {
        let query = self.prepare_query(filter).await?;
        let pages = try_join_all(query.shards.iter().map(|shard| self.list_on_shard(*shard, &query, paging))).await?;
        let mut items: Vec<_> = pages.into_iter().flatten().collect();
        items.sort_unstable_by_key(|job| job.id);
        // A job that moves while the shards are read can be seen twice.
        items.dedup_by_key(|job| job.id);
        if paging.order == Order::Descending {
            items.reverse();
        }
        truncate_page(&self.context, items, paging.limit, JobView::count_bytes)
    }

    /// At least one job more than the page has room for, if the shard has that many.
    async fn list_on_shard(
        &self,
        shard: CoreId,
        query: &Query,
        paging: Paging<JobId>,
    ) -> Result<Vec<JobView>, JobError> {
        let limit = if query.program.is_some() { SLICE } else { paging.limit + 1 };
        let (mut cursor, mut jobs) = (Some(Paging { limit, ..paging }), Vec::new());
        while jobs.len() <= paging.limit
            && let Some(matches) = self.fetch_matches(shard, query, &mut cursor).await?
        {
            jobs.extend(matches);
        }
        Ok(jobs)
    }

    pub async fn count_jobs(&self, filter: Filter) -> Result<u64, JobError> {
        let query = &self.prepare_query(filter).await?;
        let count_on_shard = async |shard| {
            while query.filter.is_by_queue_and_status() {
                match self.context.call_in_order(shard, |reply| JobMessage::Count(query.filter.clone(), reply)).await {
                    Some(count) => return Ok(count),
                    // Each request purges a slice of the expired jobs.
                    None => self.context.core.yield_now().await,
                }
            }
            let (mut cursor, mut count) = (Some(FIRST_SLICE), 0);
            while let Some(matches) = self.fetch_matches(shard, query, &mut cursor).await? {
                count += matches.len() as u64;
            }
            Ok::<_, JobError>(count)
        };
        Ok(try_join_all(query.shards.iter().copied().map(count_on_shard)).await?.iter().sum())
    }

    pub async fn patch_jobs(&self, filter: Filter, patch: Patch) -> Result<u64, JobError> {
        if filter.statuses.iter().flatten().any(|status| status.is_terminal()) {
            return Err(JobError::Inapplicable("a job that is completed or dead cannot be patched".into()));
        }
        let unfinished = filter.narrowed_to(&[Status::Scheduled, Status::Ready, Status::InFlight]);
        self.change_jobs(unfinished, create_patch_action(&self.context, patch)?).await
    }

    pub async fn delete_jobs(&self, filter: Filter) -> Result<u64, JobError> {
        self.change_jobs(filter, Action::Delete).await
    }

    /// Makes the dead and scheduled matches ready.
    pub async fn retry_jobs(&self, filter: Filter) -> Result<u64, JobError> {
        self.change_jobs(filter.narrowed_to(&[Status::Scheduled, Status::Dead]), Action::Retry).await
    }

    async fn change_jobs(&self, filter: Filter, action: Action) -> Result<u64, JobError> {
        let (queries, query) = (self.clone(), self.prepare_query(filter).await?);
        self.context
            .run_to_completion(async move {
                let destination = match action {
                    Action::Patch { slot: Some(slot), .. } => {
                        Some(queries.context.core.get_layout().owner_of_slot(slot))
                    }
                    _ => None,
                };
                let change = Arc::new(Instruction {
                    action,
                    filter: Some(query.filter.clone()),
                    durability: Some(Durability::Configured),
                });
                // The shard that jobs move to is done first, or it would scan them again.
                let (first, rest): (Vec<_>, Vec<_>) =
                    query.shards.iter().partition(|shard| Some(**shard) == destination);
                let mut changed = 0;
                for shards in [first, rest] {
                    let counts =
                        try_join_all(shards.into_iter().map(|shard| queries.change_on_shard(shard, &query, &change)))
                            .await?;
                    changed += counts.iter().sum::<u64>();
                }
                queries.context.core.call_all_shards(JobMessage::Sync).await.into_iter().collect::<Result<(), _>>()?;
                Ok(changed)
            })
            .await
    }

    async fn change_on_shard(&self, shard: CoreId, query: &Query, change: &Arc<Instruction>) -> Result<u64, JobError> {
        let (mut cursor, mut count) = (Some(FIRST_SLICE), 0);
        while let Some(mut matches) = self.fetch_matches(shard, query, &mut cursor).await? {
            while !matches.is_empty() {
                // Options and forwarding addresses make a patched job larger.
                if matches!(change.action, Action::Patch { .. }) && self.context.core.get_memory().exceeds_hard_limit()
                {
                    return Err(JobError::Unavailable("out of memory; some of the jobs may have been patched".into()));
                }
                let slice: Vec<_> = matches.drain(..matches.len().min(SLICE)).collect();
                // The owner checks the rest of the filter again, but jq saw one version of the payload.
                let guard =
                    |job: &JobView| if query.program.is_some() { Guard::Version(job.version) } else { Guard::None };
                let targets: Vec<_> = slice.iter().map(|job| Target { id: job.id, guard: guard(job) }).collect();
                let mut stale = Vec::new();
                for (target, acted) in targets.iter().zip(execute_instruction(&self.context, change, &targets).await?) {
                    match acted {
                        Acted::Done | Acted::View(_) => count += 1,
                        Acted::Changed => stale.push(Target::from(target.id)),
                        _ => {}
                    }
                }
                if matches!(change.action, Action::Patch { slot: Some(_), .. }) {
                    await_transfers(&self.context, &targets).await;
                }
                let fresh = execute_in_memory(&self.context, Action::Get, &stale).await.into_iter();
                let fresh = fresh.filter_map(|acted| if let Acted::View(job) = acted { Some(*job) } else { None });
                matches.extend(self.apply_program(query, fresh.collect()).await?);
            }
        }
        Ok(count)
    }

    async fn prepare_query(&self, filter: Filter) -> Result<Query, JobError> {
        let program = filter.program.as_deref().map(Arc::<str>::from);
        if let Some(program) = &program {
            self.context.core.get_shared().jq.check_filter(program.clone()).await.map_err(convert_filter_error)?;
        }
        let (shards, tick_end) = (
            self.context.list_owners(filter.queues.as_deref()),
            self.context.core.get_shared().job_counters.ids.peek(),
        );
        Ok(Query { filter: Arc::new(filter.sorted()), program, shards, tick_end })
    }

    /// The matches in the shard's next few slices, which may be none. `None` when the shard has been read to its end.
    async fn fetch_matches(
        &self,
        shard: CoreId,
        query: &Query,
        cursor: &mut Option<Paging<JobId>>,
    ) -> Result<Option<Vec<JobView>>, JobError> {
        let slices_max = if query.program.is_some() { CONCURRENT_JQ_SLICES } else { 1 };
        let mut pending_slices = Vec::new();
        while pending_slices.len() < slices_max
            && let Some(paging) = *cursor
        {
            let Slice { mut jobs, resume } =
                self.context.call_in_order(shard, |reply| JobMessage::Scan(query.filter.clone(), paging, reply)).await;
            jobs.retain(|job| job.id.tick() < query.tick_end);
            let resume = resume.filter(|id| id.tick() < query.tick_end || paging.order == Order::Descending);
            *cursor = resume.map(|from| Paging { from: Some(from), ..paging });
            pending_slices.push(self.apply_program(query, jobs));
        }
        Ok(try_join_all(pending_slices).await?.into_iter().reduce(|mut all, more| {
            all.extend(more);
            all
        }))
    }

    /// Keeps the jobs that the query's jq program matches. jq starts on them at once.
    fn apply_program(
        &self,
        query: &Query,
        mut jobs: Vec<JobView>,
    ) -> impl Future<Output = Result<Vec<JobView>, JobError>> {
        let program = query.program.clone().filter(|_| !jobs.is_empty());
        let payloads = || jobs.iter().map(|job| job.payload.clone()).collect();
        let matches = program.map(|program| self.context.core.get_shared().jq.matches(program, payloads()));
        async move {
            if let Some(matches) = matches {
                let mut matched = matches.await.map_err(convert_filter_error)?.into_iter();
                jobs.retain(|_| matched.next() == Some(true));
            }
            Ok(jobs)
        }
    }
}

const FIRST_SLICE: Paging<JobId> = Paging { from: None, order: Order::Ascending, limit: SLICE };

fn convert_filter_error(error: JqError) -> JobError {
    match error {
        JqError::Unavailable(_) => JobError::Unavailable(error.to_string()),
        _ => JobError::Invalid(format!("filter: {error}")),
    }
}

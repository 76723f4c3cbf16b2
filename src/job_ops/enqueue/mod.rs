//! Creates jobs: validate, reserve memory and keys, append one frame to this shard's log, commit, insert on the owners.
//!
//! One frame is atomic however many queues and shards it touches. No job is inserted before its commit, so no worker
//! runs part of a bulk that a power cut could still undo, and no duplicate refers to such a job.

mod keyed;
mod write;

use futures_lite::FutureExt;
use futures_util::future::Either;

pub(super) use self::keyed::{convert_batch_error, create_fold_input};
use self::write::{Write, count_job_bytes};
use super::{JobContext, limits};
use crate::job::cron::Tick;
use crate::job::{Enqueued, JobError, Key, NewJob, SLICE};
use crate::service::{Latch, LatchGuard};

/// The result of one request of a pipeline.
type RequestResult = Result<Vec<Enqueued>, JobError>;

#[derive(Clone)]
pub struct Enqueuer {
    context: JobContext,
}

/// Keeps the overlapping enqueues of one connection in order.
#[derive(Default)]
pub struct EnqueueOrder {
    /// Opens when all enqueues so far have been inserted or refused.
    last_completion: Option<Latch>,
}

/// Why a write was refused, and the index of the job that caused it, if that is known.
struct ItemError {
    item_index: Option<usize>,
    error: JobError,
}

impl From<JobError> for ItemError {
    fn from(error: JobError) -> Self {
        Self { item_index: None, error }
    }
}

impl ItemError {
    fn into_bulk_error(self) -> JobError {
        match self.item_index {
            Some(index) => self.error.within(format_args!("jobs[{index}]")),
            None => self.error,
        }
    }
}

impl Enqueuer {
    pub(super) fn new(context: &JobContext) -> Self {
        Self { context: context.clone() }
    }

    pub async fn enqueue_job(&self, job: NewJob) -> Result<Enqueued, JobError> {
        limits::check_job(self.context.get_config(), &job)?;
        Ok(self.run_write(vec![job], Vec::new()).await.map_err(|it| it.error)?.swap_remove(0))
    }

    /// Stores all of `jobs`, or none.
    pub async fn enqueue_bulk(&self, jobs: Vec<NewJob>) -> Result<Vec<Enqueued>, JobError> {
        limits::check_bulk(self.context.get_config(), &jobs)?;
        self.run_write(jobs, Vec::new()).await.map_err(ItemError::into_bulk_error)
    }

    /// Enqueues the jobs of `ticks`, and advances their entries in the same frame.
    pub(super) async fn enqueue_ticks(&self, ticks: Vec<Tick>) -> Result<(), JobError> {
        let jobs = ticks.iter().map(|tick| tick.spec.job.clone()).collect();
        self.run_write(jobs, ticks).await.map(drop).map_err(|it| it.error)
    }

    fn run_write(&self, jobs: Vec<NewJob>, ticks: Vec<Tick>) -> impl Future<Output = Result<Vec<Enqueued>, ItemError>> {
        let context = self.context.clone();
        self.context.run_to_completion(async move {
            Write { ticks: &ticks, ..Write::new(&context, None) }.store_jobs(jobs).await
        })
    }

    /// Gives each of `requests` the result that [`Enqueuer::enqueue_bulk`] would, in order, and shares their commits.
    pub fn enqueue_requests(&self, requests: Vec<Vec<NewJob>>) -> impl Future<Output = Vec<RequestResult>> + use<> {
        let context = self.context.clone();
        self.context.run_to_completion(async move { store_requests(&context, requests, None, None).await })
    }

    /// Starts [`Enqueuer::enqueue_requests`], and returns once the jobs are in the log, so that the next call can share
    /// their fsync. The futures of earlier calls with the same `order` must be polled meanwhile.
    pub async fn start_requests(
        &self,
        requests: Vec<Vec<NewJob>>,
        order: &mut EnqueueOrder,
    ) -> impl Future<Output = Vec<RequestResult>> + use<> {
        let ((completion, completion_guard), (appended, append_guard)) = (Latch::new(), Latch::new());
        let (context, predecessor) = (self.context.clone(), order.last_completion.replace(completion));
        let mut work = self.context.run_to_completion(async move {
            let results = store_requests(&context, requests, predecessor.as_ref(), Some(append_guard)).await;
            await_predecessor(predecessor.as_ref()).await;
            drop(completion_guard);
            results
        });
        let wait_for_append = async {
            appended.wait_until_open().await;
            None
        };
        match async { Some((&mut work).await) }.or(wait_for_append).await {
            Some(results) => Either::Left(std::future::ready(results)),
            None => Either::Right(work),
        }
    }
}

async fn await_predecessor(predecessor: Option<&Latch>) {
    if let Some(predecessor) = predecessor {
        predecessor.wait_until_open().await;
    }
}

fn has_batch_key(job: &NewJob) -> bool {
    matches!(job.key(), Some(Key::Batch(_)))
}

/// Stores `requests` in as few writes as fit in memory. `append_guard` is dropped when the last is in the log.
async fn store_requests(
    context: &JobContext,
    requests: Vec<Vec<NewJob>>,
    predecessor: Option<&Latch>,
    mut append_guard: Option<LatchGuard>,
) -> Vec<RequestResult> {
    let (memory, mut results) = (context.core.get_memory(), Vec::with_capacity(requests.len()));
    let validate = |jobs: Vec<_>| limits::check_bulk(context.get_config(), &jobs).map(|()| jobs);
    let count_bytes = |request: &Result<Vec<NewJob>, _>| request.as_deref().map_or(0, count_job_bytes);
    let mut remaining = requests.into_iter().map(validate).peekable();
    while let Some(first) = remaining.next() {
        // Duplicates return their reservation, so a request is refused only once those before it have completed.
        let (mut write_bytes, mut requests) = (count_bytes(&first), vec![first]);
        if !memory.has_room(write_bytes) {
            await_predecessor(predecessor).await;
        }
        let mut can_fold = requests.iter().flatten().flatten().any(has_batch_key);
        let mut job_count = requests.iter().flatten().map(Vec::len).sum::<usize>();
        requests.extend(std::iter::from_fn(|| {
            remaining.next_if(|request| {
                write_bytes += count_bytes(request);
                can_fold |= request.iter().flatten().any(has_batch_key);
                job_count += request.as_ref().map_or(0, Vec::len);
                // A write's folds take effect together, so they keep their order only in a write of one slice.
                memory.has_room(write_bytes) && !(can_fold && job_count > SLICE)
            })
        }));
        let append_guard = remaining.peek().is_none().then_some(&mut append_guard);
        store_together(Write { append_guard, ..Write::new(context, predecessor) }, requests, &mut results).await;
    }
    results
}

/// Stores the valid `requests` with one write, and appends the result of each to `results`.
async fn store_together(
    write: Write<'_>,
    requests: Vec<Result<Vec<NewJob>, JobError>>,
    results: &mut Vec<RequestResult>,
) {
    let (context, predecessor) = (write.context, write.predecessor);
    // Only a fold can refuse one request and not the rest.
    let can_fold = requests.iter().flatten().flatten().any(has_batch_key);
    let copies = can_fold.then(|| requests.clone());
    let mut jobs = Vec::with_capacity(requests.len());
    let mut move_jobs = |mut request: Vec<NewJob>| {
        let job_count = request.len();
        jobs.append(&mut request);
        job_count
    };
    let job_counts: Vec<_> = requests.into_iter().map(|request| request.map(&mut move_jobs)).collect();
    match (write.store_jobs(jobs).await.map_err(|it| it.error), copies) {
        (Ok(enqueued), _) => {
            let mut enqueued = enqueued.into_iter();
            results.extend(job_counts.into_iter().map(|count| Ok(enqueued.by_ref().take(count?).collect())));
        }
        (Err(error @ JobError::Unavailable(_)), _) | (Err(error), None) => {
            results.extend(job_counts.into_iter().map(|count| count.and(Err(error.clone()))));
        }
        (Err(_), Some(requests)) => {
            for request in requests {
                results.push(match request {
                    Ok(jobs) => {
                        Write::new(context, predecessor).store_jobs(jobs).await.map_err(ItemError::into_bulk_error)
                    }
                    Err(error) => Err(error),
                });
            }
        }
    }
}

//! The job API, as HTTP and the text verbs share it: a [`Call`] is decoded, run and encoded here, on its own core.
//!
//! The rules are in `job_ops` and below. This module only knows what things are called on the wire.

mod codec;
mod cron;
mod enqueue;
mod failure;
mod operation;
mod patch;
mod query;
mod replies;
mod report;
mod success;
mod suggestion;

use std::fmt::Display;

use bytes::Bytes;
pub use codec::{Body, Encode, LossyText, array, encode, object, parse_integer};
pub use enqueue::{Recent, decode_job, decode_jobs};
pub use failure::create_failure_truncator;
pub use operation::{CronOperation, Operation};
pub use query::{TakeQuery, check_no_parameters};
pub use replies::WithPayload;
pub use report::check_no_fields;
pub use success::{SUCCESS_BODY_BYTES_MAX, split_lease};
pub use suggestion::describe_unknown_name;

use crate::job::payload::Format;
use crate::job::{Enqueued, Held, JobError, JobId, Name, Outcome, QueueStats};
use crate::job_ops::Jobs;
use codec::Items;
use failure::FailureBody;
use query::Query;
use report::LeaseNumber;

/// The slowest JSON takes about 7 ms a MiB to decode, so a larger body is not decoded on a core.
const INLINE_BODY_BYTES_MAX: usize = 4 << 20;

/// One request.
pub struct Call<'a> {
    pub operation: &'a Operation,
    /// Form-encoded, without the `?`.
    pub query: &'a str,
    pub body: &'a Bytes,
    pub body_format: Format,
    pub reply_format: Format,
}

/// The reply to a call that was not refused, with its encoded body.
pub enum Answer {
    Done,
    Ok(Vec<u8>),
    Created(Vec<u8>),
    /// Some of the call could not be done, and the body says which part.
    Partial(Vec<u8>),
}

impl Call<'_> {
    pub async fn run(&self, jobs: &Jobs) -> Result<Answer, JobError> {
        if self.operation.refuses_body() && !self.body.is_empty() {
            return Err(invalid("this request takes no body; filters go in the query string"));
        }
        if !self.body.is_empty() && !self.operation.reads_body() && !self.operation.reads_optional_lease() {
            self.decode(jobs, check_no_fields).await?;
        }
        if !self.operation.reads_query() {
            check_no_parameters(self.query)?;
        }
        let build_target = |id, lease| self.resolve_lease(lease).and_then(|lease| Ok(Held { id: job_id(id)?, lease }));
        let filter = || Query::parse(self.query).only_filter();
        Ok(match self.operation {
            Operation::Enqueue => {
                let job = self.decode(jobs, |body| decode_job(body, &mut Recent::default())).await?;
                let enqueued = jobs.enqueuer.enqueue_job(job).await?;
                self.enqueued(std::slice::from_ref(&enqueued), &enqueued)
            }
            Operation::EnqueueBulk => {
                let enqueued = jobs.enqueuer.enqueue_bulk(self.decode(jobs, enqueue::decode_bulk).await?).await?;
                self.enqueued(&enqueued, object(|reply| reply.field("jobs", array(&enqueued))))
            }
            Operation::Ack { id } => {
                let target = build_target(id, self.decode(jobs, report::decode_lease).await?)?;
                match jobs.actions.ack_jobs(vec![target]).await?[..] {
                    [true] => Answer::Done,
                    _ => return Err(JobError::Missing("no such job is in flight".into())),
                }
            }
            Operation::AckBulk => success::ack_bulk(self, jobs).await?,
            Operation::Fail { id } => {
                let FailureBody { failure, lease } = self.decode(jobs, failure::decode_failure).await?;
                self.ok(&jobs.actions.fail_job(build_target(id, lease)?, failure).await?)
            }
            Operation::Extend { id } => {
                let target = build_target(id, self.decode(jobs, report::decode_lease).await?)?;
                jobs.actions.extend_lease(target).await.map(done)?
            }
            Operation::ListJobs => {
                let mut query = Query::parse(self.query);
                let pages = query.pages(query::job_cursor)?;
                let page = jobs.queries.list_jobs(query.only_filter()?, pages.paging).await?;
                let links = pages.links("/jobs", &page, |job| job.id);
                let listed = array(page.items.iter().map(WithPayload));
                self.ok(object(|reply| reply.field("jobs", listed).field("pages", links)))
            }
            Operation::CountJobs => self.encode_count("count", jobs.queries.count_jobs(filter()?).await?),
            Operation::GetJob { id, lease } => {
                let parse_lease = |text| parse_integer(text).ok_or_else(|| invalid("the lease must be a whole number"));
                let lease = lease.as_deref().map(parse_lease).transpose()?;
                self.ok(WithPayload(&jobs.actions.get_job(Held { id: job_id(id)?, lease }).await?))
            }
            Operation::ListErrors { id } => {
                let mut query = Query::parse(self.query);
                let pages = query.pages(parse_integer)?;
                query.finish()?;
                let page = jobs.actions.list_errors(job_id(id)?, pages.paging).await?;
                let links = pages.links(&format!("/jobs/{id}/errors"), &page, |record| record.attempt);
                let errors = array(page.items.iter().map(|error| &**error));
                self.ok(object(|reply| reply.field("errors", errors).field("pages", links)))
            }
            Operation::GetError { id, attempt } => {
                let attempt = parse_integer(attempt).ok_or_else(|| invalid("the attempt must be a whole number"))?;
                self.ok(&jobs.actions.get_error(job_id(id)?, attempt).await?)
            }
            Operation::PatchJob { id } => {
                let patch = self.decode(jobs, patch::decode).await?;
                self.ok(&jobs.actions.patch_job(job_id(id)?, patch).await?)
            }
            Operation::PatchJobs => self.encode_count(
                "patched",
                jobs.queries.patch_jobs(filter()?, self.decode(jobs, patch::decode).await?).await?,
            ),
            Operation::DeleteJob { id } => jobs.actions.delete_job(job_id(id)?).await.map(done)?,
            Operation::DeleteJobs => self.encode_count("deleted", jobs.queries.delete_jobs(filter()?).await?),
            Operation::RetryJob { id } => self.ok(&jobs.actions.retry_job(job_id(id)?).await?),
            Operation::RetryJobs => self.encode_count("retried", jobs.queries.retry_jobs(filter()?).await?),
            Operation::ListQueues | Operation::QueueStats => {
                let mut queues = Items::new(self.reply_format);
                let add = |queue: QueueStats| match self.operation {
                    Operation::QueueStats => queues.push(&queue),
                    _ if queue.counts != [0; 5] => queues.push(queue.name.as_str()),
                    _ => {}
                };
                jobs.queues.visit_queues(add).await;
                self.ok(object(|reply| reply.field("queues", queues)))
            }
            Operation::PauseQueue { queue } => jobs.queues.set_paused(Name::new(queue)?, true).await.map(done)?,
            Operation::ResumeQueue { queue } => jobs.queues.set_paused(Name::new(queue)?, false).await.map(done)?,
            // Boxed, so that the future of every other call is not the size of these.
            Operation::Cron(operation) => Box::pin(cron::run(self, operation, jobs)).await?,
        })
    }

    /// Whether a call on one job takes effect through one request, which its first poll sends.
    pub fn is_single_step(&self) -> bool {
        let is_move =
            || patch::decode(Body { format: self.body_format, bytes: self.body }).is_ok_and(|it| it.queue.is_some());
        self.body.len() <= INLINE_BODY_BYTES_MAX && !(matches!(self.operation, Operation::PatchJob { .. }) && is_move())
    }

    /// The lease that the query or `body_lease` names. If both name one, they must agree.
    fn resolve_lease(&self, body_lease: Option<LeaseNumber>) -> Result<Option<u64>, JobError> {
        match (Query::parse(self.query).lease()?, body_lease.map(|LeaseNumber(lease)| lease)) {
            (Some(query_lease), Some(body_lease)) if query_lease != body_lease => {
                Err(invalid(format_args!("lease is {query_lease} in the query, but {body_lease} in the body")))
            }
            (query_lease, body_lease) => Ok(query_lease.or(body_lease)),
        }
    }

    async fn decode<T: Send + 'static>(
        &self,
        jobs: &Jobs,
        decode: fn(Body<'_>) -> Result<T, JobError>,
    ) -> Result<T, JobError> {
        let format = self.body_format;
        if self.body.len() <= INLINE_BODY_BYTES_MAX {
            return decode(Body { format, bytes: self.body });
        }
        let bytes = self.body.clone();
        // Boxed, so that the future of every call is not the size of this.
        Box::pin(jobs.context.core.get_shared().decoder.run_task(move || decode(Body { format, bytes: &bytes }))).await
    }

    fn encoded(&self, value: impl Encode, jobs: usize) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(jobs * replies::JOB_BYTES_TYPICAL);
        encode(self.reply_format, value, &mut bytes);
        bytes
    }

    fn ok(&self, value: impl Encode) -> Answer {
        Answer::Ok(self.encoded(value, 1))
    }

    fn encode_count(&self, name: &'static str, count: u64) -> Answer {
        self.ok(object(|reply| reply.field(name, count)))
    }

    fn enqueued(&self, all: &[Enqueued], reply: impl Encode) -> Answer {
        let created = all.is_empty() || all.iter().any(|enqueued| enqueued.outcome == Outcome::Created);
        let bytes = self.encoded(reply, all.len());
        if created { Answer::Created(bytes) } else { Answer::Ok(bytes) }
    }
}

fn done((): ()) -> Answer {
    Answer::Done
}

/// Ids are opaque to clients, so one that is malformed is merely unknown.
fn job_id(text: &str) -> Result<JobId, JobError> {
    JobId::parse(text).ok_or_else(|| JobError::Missing("no such job".into()))
}

/// The error for a request that is wrong in itself. A decoder's message may quote the request, so it is cut short.
pub fn invalid(problem: impl Display) -> JobError {
    JobError::Invalid(format!("{:.500}", problem.to_string()))
}

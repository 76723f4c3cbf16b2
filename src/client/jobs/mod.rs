//! Durable jobs: enqueuing, settling, reading and repairing them.

mod consumer;
mod failure;
mod query;
mod snapshot;
mod spec;
mod view;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::consumer::Consumer;
pub use self::failure::Failure;
pub use self::query::JobQuery;
pub use self::snapshot::JobSnapshot;
pub use self::spec::{Backoff, Batch, NewJob, Patch, Retention, UniqueWhile};
pub use self::view::{Enqueued, ErrorRecord, Job, QueueStats, Status};
use super::resp::{Reply, expected};
use super::{Client, Error, Result, Sent};

/// Keeps an `ack` command well inside the server's limit on a request.
const ACKS_PER_COMMAND: usize = 1000;

/// Jobs. To run them, see [`Worker`](super::Worker).
impl Client {
    /// Stores a job.
    pub fn enqueue(&self, job: &NewJob) -> Sent<Enqueued> {
        self.start(&[b"enqueue", &json(job)], |reply| reply?.into_json())
    }

    /// Stores all of the jobs or none, whatever their queues. Together they must fit the server's limit on a message.
    pub fn enqueue_all(&self, jobs: &[NewJob]) -> Sent<Vec<Enqueued>> {
        self.start(&[b"enqueue", &json(&jobs)], |reply| reply?.into_json())
    }

    /// Completes jobs taken with a [`Consumer`], and returns how many of them were still held under their lease.
    pub async fn ack<'a>(&self, jobs: impl IntoIterator<Item = &'a Job>) -> Result<u64> {
        self.ack_leases(&jobs.into_iter().map(Job::format_lease_key).collect::<Vec<_>>()).await
    }

    pub(super) async fn ack_leases(&self, lease_keys: &[String]) -> Result<u64> {
        let mut completed = 0;
        for chunk in lease_keys.chunks(ACKS_PER_COMMAND) {
            let words: Vec<_> = ["ack".as_bytes()].into_iter().chain(chunk.iter().map(String::as_bytes)).collect();
            completed += self.call(&words).await?.into_count()?;
        }
        Ok(completed)
    }

    /// Records that a job taken with a [`Consumer`] failed, and returns it as it now is: scheduled or dead.
    pub async fn fail(&self, job: &Job, failure: impl Into<Failure>) -> Result<Job> {
        self.fail_lease(&job.format_lease_key(), &failure.into()).await?.into_json()
    }

    pub(super) fn fail_lease(&self, lease_key: &str, failure: &Failure) -> Sent<Reply> {
        self.call(&[b"fail", lease_key.as_bytes(), &json(failure)])
    }

    /// Restarts the clock of a running job's [`timeout`](NewJob::timeout).
    pub async fn extend(&self, job: &Job) -> Result<()> {
        self.extend_lease(&job.format_lease_key()).await?;
        if let Some(extensions) = &job.extensions {
            extensions.notify_one();
        }
        Ok(())
    }

    pub(super) fn extend_lease(&self, lease_key: &str) -> Sent<Reply> {
        self.call(&[b"extend", lease_key.as_bytes()])
    }

    /// Fails with `NotFound` unless the lease in `lease_key` is current.
    pub(super) async fn check_lease(&self, lease_key: &str) -> Result<()> {
        self.call(&[b"job", b"get", lease_key.as_bytes()]).await.map(drop)
    }

    /// One job, with its payload.
    pub async fn job(&self, id: &str) -> Result<Job> {
        self.call_for(&[b"job", b"get", id.as_bytes()]).await
    }

    /// Every failure of a job, oldest first.
    pub async fn job_errors(&self, id: &str) -> Result<Vec<ErrorRecord>> {
        #[derive(serde::Deserialize)]
        struct Page {
            errors: Vec<ErrorRecord>,
            pages: query::Links,
        }
        let (mut records, mut query) = (Vec::new(), Some("*".to_owned()));
        while let Some(this) = query {
            let page: Page = self.call_for(&[b"job", b"errors", id.as_bytes(), this.as_bytes()]).await?;
            records.extend(page.errors);
            query = page.pages.next_query();
        }
        Ok(records)
    }

    /// Changes a job that has not finished.
    pub async fn patch_job(&self, id: &str, patch: &Patch) -> Result<Job> {
        self.call_for(&[b"job", b"patch", id.as_bytes(), &json(patch)]).await
    }

    /// Makes a dead or scheduled job ready now.
    pub async fn retry_job(&self, id: &str) -> Result<Job> {
        self.call_for(&[b"job", b"retry", id.as_bytes()]).await
    }

    /// Deletes a job, whatever its status.
    pub async fn delete_job(&self, id: &str) -> Result<()> {
        self.call(&[b"job", b"delete", id.as_bytes()]).await.map(drop)
    }

    /// Each job queue that holds a job or is paused, sorted by name.
    pub async fn job_queues(&self) -> Result<Vec<QueueStats>> {
        field(self.call(&[b"job", b"stats"]).await?, "queues")
    }

    /// Stops deliveries from a job queue. It still accepts jobs.
    pub async fn pause_job_queue(&self, queue: &str) -> Result<()> {
        self.call(&[b"job", b"pause", queue.as_bytes()]).await.map(drop)
    }

    /// Undoes [`pause_job_queue`](Self::pause_job_queue).
    pub async fn resume_job_queue(&self, queue: &str) -> Result<()> {
        self.call(&[b"job", b"resume", queue.as_bytes()]).await.map(drop)
    }
}

pub fn json(request: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(request).expect("requests are plain data")
}

/// One member of a reply that is a JSON object.
pub fn field<T: DeserializeOwned>(reply: Reply, name: &str) -> Result<T> {
    let mut object: serde_json::Map<_, _> = reply.into_json()?;
    object.remove(name).and_then(|value| serde_json::from_value(value).ok()).ok_or_else(|| expected(name))
}

/// Joins names with commas. One that the server would read as several, or as all, is refused.
fn list_of(names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<String> {
    let checked = names.into_iter().map(|name| match name.as_ref() {
        name if name.is_empty() || name.contains([',', '*']) => {
            Err(Error::Invalid(format!("{name:?} is not a valid name")))
        }
        name => Ok(name.to_owned()),
    });
    Ok(checked.collect::<Result<Vec<_>>>()?.join(","))
}

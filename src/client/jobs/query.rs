//! Choosing jobs by a filter, to read or change them.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::SystemTime;

use futures_lite::{Stream, StreamExt, stream};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{Job, JobSnapshot, Patch, Status, field, json, list_of};
use crate::client::millis::Millis;
use crate::client::{Client, Error, Result};

const PAGE_JOBS_MAX: usize = 1000;

/// A selection of jobs, from [`Client::jobs`]. It starts as all of them, and each filter narrows it.
///
/// An empty list in a filter is an error, never a way to select everything. A query may scan many jobs, so it runs on a
/// connection of its own.
#[derive(Clone, Debug)]
#[must_use]
pub struct JobQuery {
    client: Client,
    filters: BTreeMap<&'static str, Result<String>>,
}

#[derive(Deserialize)]
pub struct Links {
    next: Option<String>,
}

impl Links {
    pub fn next_query(&self) -> Option<String> {
        Some(self.next.as_ref()?.split_once('?')?.1.to_owned())
    }
}

#[derive(Deserialize)]
struct Page<T> {
    jobs: Vec<T>,
    pages: Links,
}

#[derive(Deserialize)]
struct IdOnly {
    id: Box<str>,
}

impl Client {
    /// Selects jobs, to count, list, patch, retry or delete.
    pub fn jobs(&self) -> JobQuery {
        JobQuery { client: self.clone(), filters: BTreeMap::new() }
    }
}

impl JobQuery {
    /// Only jobs with one of these ids.
    pub fn ids(self, ids: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.with("id", list_of(ids))
    }

    /// Only jobs in one of these queues.
    pub fn queues(self, queues: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.with("queue", list_of(queues))
    }

    /// Only jobs of one of these types.
    pub fn kinds(self, kinds: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.with("type", list_of(kinds))
    }

    /// Only jobs with one of these statuses.
    pub fn statuses(self, statuses: impl IntoIterator<Item = Status>) -> Self {
        self.with("status", list_of(statuses.into_iter().map(|status| status.to_string())))
    }

    /// Only jobs whose priority is in this range.
    pub fn priority(self, range: RangeInclusive<u16>) -> Self {
        self.with("priority", Ok(format!("{}..{}", range.start(), range.end())))
    }

    /// Only jobs whose number of failures is in this range.
    pub fn attempts(self, range: RangeInclusive<u32>) -> Self {
        self.with("attempts", Ok(format!("{}..{}", range.start(), range.end())))
    }

    /// Only jobs that became, or will become, ready in this period.
    pub fn ready_at(self, range: RangeInclusive<SystemTime>) -> Self {
        self.with("ready_at", Ok(format!("{}..{}", range.start().to_millis(), range.end().to_millis())))
    }

    /// Only jobs for whose payload this jq program is true, such as `.user == 42`.
    pub fn payload(self, jq: impl Into<String>) -> Self {
        self.with("filter", Ok(jq.into()))
    }

    /// How many jobs are selected.
    pub async fn count(&self) -> Result<u64> {
        field(self.client.call_alone(&[b"job", b"count", self.encode()?.as_bytes()]).await?, "count")
    }

    /// Up to `limit` of the jobs, with their payloads, oldest first. Pages are fetched as the stream is read.
    pub fn oldest(&self, limit: usize) -> impl Stream<Item = Result<Job>> + Send + Unpin + use<> {
        self.list("asc", limit)
    }

    /// Like [`oldest`](Self::oldest), from the other end.
    pub fn newest(&self, limit: usize) -> impl Stream<Item = Result<Job>> + Send + Unpin + use<> {
        self.list("desc", limit)
    }

    /// Records which jobs match now, so that a change that follows a confirmation affects no others.
    pub async fn snapshot(&self) -> Result<JobSnapshot> {
        let mut ids = self.list_ids(PAGE_JOBS_MAX).await?;
        if ids.len() == PAGE_JOBS_MAX {
            // Each page scans every shard until that shard has a page of matches, so paging across shards takes
            // quadratic time if one has few. A queue is on a single shard.
            let queues: Vec<String> = match self.filters.get("queue") {
                Some(names) => names.clone()?.split(',').map(String::from).collect(),
                None => field(self.client.call(&[b"job", b"queues"]).await?, "queues")?,
            };
            for queue in queues {
                ids.extend(self.clone().queues([queue]).list_ids(usize::MAX).await?);
            }
        }
        Ok(JobSnapshot::new(self.clone(), ids))
    }

    /// Changes those that have not finished, and returns how many they are.
    pub async fn patch(&self, patch: &Patch) -> Result<u64> {
        field(
            self.client.call_alone(&[b"job", b"patch-all", self.encode()?.as_bytes(), &json(patch)]).await?,
            "patched",
        )
    }

    /// Makes the dead and scheduled ones ready now, and returns how many they are.
    pub async fn retry(&self) -> Result<u64> {
        field(self.client.call_alone(&[b"job", b"retry-all", self.encode()?.as_bytes()]).await?, "retried")
    }

    /// Deletes the jobs, and returns how many they were.
    pub async fn delete(&self) -> Result<u64> {
        field(self.client.call_alone(&[b"job", b"delete-all", self.encode()?.as_bytes()]).await?, "deleted")
    }

    /// Newest first, so that producers cannot keep the listing from ending.
    async fn list_ids(&self, limit: usize) -> Result<Vec<Box<str>>> {
        self.list("desc", limit).map(|job| job.map(|IdOnly { id }| id)).try_collect().await
    }

    fn list<T: DeserializeOwned + Send + 'static>(&self, order: &str, limit: usize) -> stream::Boxed<Result<T>> {
        let paged =
            self.clone().with("order", Ok(order.into())).with("limit", Ok(limit.min(PAGE_JOBS_MAX).to_string()));
        let pages = stream::unfold((self.client.clone(), Some(paged.encode())), |(client, query)| async move {
            let query = query?;
            let page = async { client.call_alone(&[b"job", b"list", query?.as_bytes()]).await?.into_json() };
            let (jobs, next) = match page.await {
                Ok(Page { jobs, pages }) => (jobs.into_iter().map(Ok).collect(), pages.next_query().map(Ok)),
                Err(error) => (vec![Err(error)], None),
            };
            Some((stream::iter(jobs), (client, next)))
        });
        pages.flatten().take(limit).boxed()
    }

    fn with(mut self, parameter: &'static str, value: Result<String>) -> Self {
        self.filters.insert(parameter, value);
        self
    }

    fn encode(&self) -> Result<String> {
        let mut query = form_urlencoded::Serializer::new(String::new());
        for (parameter, value) in &self.filters {
            match value.as_deref().map_err(Error::clone)? {
                "" => return Err(Error::Invalid(format!("the filter by {parameter} is empty"))),
                value => query.append_pair(parameter, value),
            };
        }
        Ok(if self.filters.is_empty() { "*".into() } else { query.finish() })
    }
}

//! Bulk changes that are limited to the jobs that a query matched earlier.

use super::{JobQuery, Patch};
use crate::client::Result;

/// About 28 KB a request, which is well inside the server's `limits.max_message_size`.
const IDS_PER_REQUEST: usize = 1000;

/// The ids of the jobs that a query matched, from [`JobQuery::snapshot`].
///
/// A change applies to those of them that still match the query, oldest first, and to no other job. It is not atomic:
/// after an error, some of the jobs may have been changed.
#[derive(Clone, Debug)]
#[must_use]
pub struct JobSnapshot {
    query: JobQuery,
    ids: Vec<Box<str>>,
}

impl JobSnapshot {
    pub(super) fn new(query: JobQuery, mut ids: Vec<Box<str>>) -> Self {
        ids.sort_unstable();
        // A job that moves between queues during the listing can be listed twice.
        ids.dedup();
        Self { query, ids }
    }

    /// How many jobs the query matched.
    pub fn len(&self) -> usize {
        self.ids.len()
    }

    /// Whether the query matched no job.
    pub fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }

    /// Like [`JobQuery::patch`].
    pub async fn patch(&self, patch: &Patch) -> Result<u64> {
        self.apply_in_chunks(|query| async move { query.patch(patch).await }).await
    }

    /// Like [`JobQuery::retry`].
    pub async fn retry(&self) -> Result<u64> {
        self.apply_in_chunks(|query| async move { query.retry().await }).await
    }

    /// Like [`JobQuery::delete`].
    pub async fn delete(&self) -> Result<u64> {
        self.apply_in_chunks(|query| async move { query.delete().await }).await
    }

    async fn apply_in_chunks<F: Future<Output = Result<u64>>>(&self, change: impl Fn(JobQuery) -> F) -> Result<u64> {
        let mut changed_count = 0;
        for ids in self.ids.chunks(IDS_PER_REQUEST) {
            changed_count += change(self.query.clone().ids(ids)).await?;
        }
        Ok(changed_count)
    }
}

//! Selecting jobs, and paging through them.

use std::ops::RangeInclusive;

use super::{Job, JobId, Name, Status};

/// Conditions that must all hold. `None` is no condition, and an empty list matches nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    pub ids: Option<Vec<JobId>>,
    pub queues: Option<Vec<Name>>,
    pub kinds: Option<Vec<Name>>,
    pub statuses: Option<Vec<Status>>,
    pub priority: Option<RangeInclusive<u16>>,
    pub ready_at: Option<RangeInclusive<u64>>,
    pub attempts: Option<RangeInclusive<u32>>,
    /// A jq program over the payload.
    pub program: Option<String>,
}

impl Filter {
    /// Sorts the lists and drops their repeats, as [`Filter::matches`] needs.
    pub fn sorted(self) -> Self {
        fn sorted<T: Ord>(mut list: Vec<T>) -> Vec<T> {
            list.sort_unstable();
            list.dedup();
            list
        }
        let (ids, statuses) = (self.ids.map(sorted), self.statuses.map(sorted));
        Self { ids, queues: self.queues.map(sorted), kinds: self.kinds.map(sorted), statuses, ..self }
    }

    /// Keeps only the jobs with one of `statuses`.
    pub fn narrowed_to(mut self, statuses: &[Status]) -> Self {
        self.statuses.get_or_insert_with(|| statuses.to_vec()).retain(|status| statuses.contains(status));
        self
    }

    /// Whether the queues' counters can say how many jobs match.
    pub fn is_by_queue_and_status(&self) -> bool {
        *self == Self { queues: self.queues.clone(), statuses: self.statuses.clone(), ..Self::default() }
    }

    /// Checks all but the jq program.
    pub fn matches(&self, job: &Job) -> bool {
        fn listed<T: Ord>(list: &Option<Vec<T>>, value: &T) -> bool {
            list.as_ref().is_none_or(|list| list.binary_search(value).is_ok())
        }
        listed(&self.statuses, &job.state.status)
            && listed(&self.ids, &job.id)
            && listed(&self.queues, &job.state.queue)
            && listed(&self.kinds, &job.kind)
            && self.priority.as_ref().is_none_or(|range| range.contains(&job.state.priority))
            && self.ready_at.as_ref().is_none_or(|range| range.contains(&job.state.ready_at))
            && self.attempts.as_ref().is_none_or(|range| range.contains(&job.progress().attempts))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    #[default]
    Ascending,
    Descending,
}

/// Asks for up to `limit` items beyond the cursor `from`, which need not exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Paging<Cursor> {
    pub from: Option<Cursor>,
    pub order: Order,
    pub limit: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Whether anything beyond the last item matches.
    pub more: bool,
}

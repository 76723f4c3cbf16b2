//! Reading a core's jobs in slices, and counting them without reading.

use std::ops::Bound;

use super::queue::JobQueue;
use super::summary::Summary;
use super::{JobStore, Now, SLICE};
use crate::job::{Filter, IdRange, Job, JobId, JobView, Millis, Name, Order, Paging, QueueStats, Status};

/// How many jobs one slice looks at. Passing over a job costs far less than copying it.
const LOOKS_MAX: usize = 4 * SLICE;
/// Error records count too, since a job that is moved to another core is logged with them.
const BYTES_MAX: usize = 4 << 20;
/// Each slice opens every index that it merges. With more queues or indexes than this, it walks all jobs instead.
const MERGED_INDEXES_MAX: usize = 4096;

#[derive(Debug)]
pub struct Slice {
    pub jobs: Vec<JobView>,
    /// The cursor to go on from, unless the end was reached.
    pub resume: Option<JobId>,
}

/// A step of a search: the cursor after it, and the job to look at, unless it passed over jobs that cannot match.
type Look<'a> = (&'a JobId, Option<&'a Job>);

impl JobStore {
    /// The next jobs that match all of `filter` but its jq program. The filter's lists must be sorted.
    pub fn scan(&self, filter: &Filter, paging: Paging<JobId>, now: Now) -> Slice {
        let (mut jobs, mut bytes) = (Vec::new(), 0);
        for (looks, (cursor, job)) in (1..).zip(self.candidates(filter, paging)) {
            self.count_visits(1);
            if let Some(job) = job.filter(|job| filter.matches(job) && !job.has_expired(now)) {
                let errors = job.state.progress.as_ref().and_then(|_| self.errors.get(&job.id)).into_iter().flatten();
                bytes += job.weight() + errors.map(|error| error.weight()).sum::<usize>();
                jobs.push(self.view(job));
            }
            if jobs.len() >= paging.limit.min(SLICE) || looks >= LOOKS_MAX || bytes >= BYTES_MAX {
                return Slice { jobs, resume: Some(*cursor) };
            }
        }
        Slice { jobs, resume: None }
    }

    /// Counts by queue and status alone. `None` while some of the jobs counted may be overdue for purging.
    pub fn count(&self, filter: &Filter, now: Now) -> Option<u64> {
        let sum = |counts: &[u64; 5]| statuses(filter).iter().map(|status| counts[*status as usize]).sum::<u64>();
        let kept = |status: &Status| status.is_terminal() && self.queues.counts[*status as usize] > 0;
        if self.queues.find_purgeable(now).is_some() && statuses(filter).iter().any(kept) {
            return None;
        }
        Some(match &filter.queues {
            Some(names) => names.iter().filter_map(|name| self.queues.get(name)).map(|queue| sum(&queue.counts)).sum(),
            None => sum(&self.queues.counts),
        })
    }

    /// The figures of the next [`SLICE`] queues, in order of name.
    pub fn queue_stats(&self, after: Option<&Name>, now: Millis) -> Vec<QueueStats> {
        self.queues_after(after).take(SLICE).map(|queue| queue.stats(now)).collect()
    }

    /// In order of name.
    pub fn queues_after(&self, name: Option<&Name>) -> impl Iterator<Item = &JobQueue> + use<'_> {
        self.queues.after(name)
    }

    /// The jobs beyond the cursor, in order, from the narrowest index that covers the filter.
    fn candidates<'a>(&'a self, filter: &'a Filter, paging: Paging<JobId>) -> Box<dyn Iterator<Item = Look<'a>> + 'a> {
        let from = paging.from.map_or(Bound::Unbounded, Bound::Excluded);
        let range = match paging.order {
            Order::Ascending => (from, Bound::Unbounded),
            Order::Descending => (Bound::Unbounded, from),
        };
        let here = |id: JobId| self.jobs.get(id).map(|job| (&job.id, Some(&**job)));

        if let Some(ids) = &filter.ids {
            let beyond = match (paging.from, paging.order) {
                (None, _) => &ids[..],
                (Some(from), Order::Ascending) => &ids[ids.partition_point(|id| *id <= from)..],
                (Some(from), Order::Descending) => &ids[..ids.partition_point(|id| *id < from)],
            };
            return Box::new(directed(beyond.iter(), paging.order).copied().filter_map(here));
        }
        let Some(queues) = self.select_queues_to_merge(filter) else {
            return Box::new(self.walk(range, paging.order, Summary::wanted_by(filter)));
        };
        // Inverting its bits turns a descending sequence into an ascending one, and back.
        let flip = if paging.order == Order::Descending { u64::MAX } else { 0 };
        let sets = queues.iter().flat_map(|queue| statuses(filter).iter().flat_map(|status| queue.sets(*status)));
        let sets = sets.filter(|set| !set.is_empty()).inspect(|_| self.count_visits(1));
        let runs = sets.map(|set| directed(set.range(range), paging.order).map(move |(id, ())| id.to_bits() ^ flip));
        Box::new(itertools::kmerge(runs).map(move |bits| JobId::from_bits(bits ^ flip)).filter_map(here))
    }

    /// The queues whose indexes cover `filter`, or `None` if walking all jobs is cheaper than merging those.
    fn select_queues_to_merge(&self, filter: &Filter) -> Option<Vec<&JobQueue>> {
        let queues: Vec<_> = match &filter.queues {
            Some(names) if names.len() <= MERGED_INDEXES_MAX => {
                names.iter().filter_map(|name| self.queues.get(name)).collect()
            }
            None if filter.statuses.is_some() && self.queues.len() <= MERGED_INDEXES_MAX => {
                self.queues.after(None).collect()
            }
            _ => return None,
        };
        self.count_visits(queues.len());
        let set_counts =
            queues.iter().flat_map(|queue| statuses(filter).iter().map(|status| queue.count_sets(*status)));
        (set_counts.sum::<usize>() <= MERGED_INDEXES_MAX).then_some(queues)
    }

    /// Every job in `range`, but with one step over each chunk that is known to hold nothing `wanted`.
    fn walk(&self, range: IdRange, order: Order, wanted: Option<Summary>) -> impl Iterator<Item = Look<'_>> {
        directed(self.jobs.runs(range), order).flat_map(move |mut run| {
            let is_ruled_out = wanted.is_some_and(|wanted| run.note.get().rules_out(wanted));
            if is_ruled_out && let Some(before_last) = run.entries.len().checked_sub(2) {
                match order {
                    Order::Ascending => run.entries.nth(before_last),
                    Order::Descending => run.entries.nth_back(before_last),
                };
            } else if wanted.is_some() && !run.note.get().is_known() {
                run.note.set(Summary::of(run.whole_chunk.map(|(_, job)| &**job)));
            }
            directed(run.entries, order).map(move |(id, job)| (id, (!is_ruled_out).then_some(&**job)))
        })
    }
}

fn statuses(filter: &Filter) -> &[Status] {
    filter.statuses.as_deref().unwrap_or(&Status::ALL)
}

fn directed<T>(mut items: impl DoubleEndedIterator<Item = T>, order: Order) -> impl Iterator<Item = T> {
    std::iter::from_fn(move || match order {
        Order::Ascending => items.next(),
        Order::Descending => items.next_back(),
    })
}

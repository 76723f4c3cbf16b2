//! Finds the largest queues, topics or job queues, for `/metrics` and the dashboard.
//!
//! A scan is sent from shard to shard, and reads one bounded slice on each call. It keeps only its largest entries, so
//! a million names cost one pass and almost no memory.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::Hash;

use crate::job::{self, JobQueue, Millis, QueueStats, SLICE, Status};
use crate::name::Row;
use crate::queue::Queues;
use crate::topic::Topics;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TopKSubject {
    Queues,
    Topics,
    JobQueues,
}

pub enum EntryMetrics {
    Queue(QueueMetrics),
    Topic { subscribers: usize },
    JobQueue(QueueStats),
}

pub struct QueueMetrics {
    pub messages: u64,
    pub bytes: usize,
    pub sent: u64,
    pub received: u64,
}

pub struct TopKScan {
    pub subject: TopKSubject,
    search: Box<str>,
    limit: usize,
    largest: BTreeMap<(Reverse<u64>, Box<str>), EntryMetrics>,
    /// The size needed to enter `largest`. A tie goes to the earlier entry, so that equal queues do not alternate.
    size_min: u64,
    /// How many names contained `search`.
    pub match_count: usize,
    /// Over every job queue that is not paused, whether or not it is among the largest.
    pub oldest_ready_age_ms: u64,
    /// Where the next slice starts on the current shard, or `None` once that shard is finished.
    cursor: Option<ScanCursor>,
}

#[derive(Default)]
struct ScanCursor {
    row: Row,
    last_job_queue: Option<job::Name>,
}

impl TopKScan {
    pub fn new(subject: TopKSubject, search: &str, limit: usize) -> Self {
        let (search, largest) = (search.into(), BTreeMap::new());
        Self { subject, search, limit, largest, size_min: 0, match_count: 0, oldest_ready_age_ms: 0, cursor: None }
    }

    /// Largest first: queues by messages, topics by subscribers, and job queues by jobs that have not completed.
    pub fn iter_largest(&self) -> impl Iterator<Item = (&str, &EntryMetrics)> + Clone {
        self.largest.iter().map(|((_, name), metrics)| (&**name, metrics))
    }

    pub fn start_shard(&mut self) {
        self.cursor = Some(ScanCursor::default());
    }

    pub fn has_finished_shard(&self) -> bool {
        self.cursor.is_none()
    }

    pub fn scan_queues(&mut self, queues: &Queues) {
        let next_row = queues.table().walk(self.cursor.take().unwrap_or_default().row, |name, queue| {
            self.offer_entry(name.as_str(), queue.len(), || {
                let (sent, received) = queue.traffic();
                EntryMetrics::Queue(QueueMetrics { messages: queue.len(), bytes: queue.packed_bytes(), sent, received })
            });
        });
        self.cursor = next_row.map(|row| ScanCursor { row, last_job_queue: None });
    }

    pub fn scan_topics<S: Eq + Hash>(&mut self, topics: &Topics<S>) {
        let next_row = topics.table().walk(self.cursor.take().unwrap_or_default().row, |name, subscribers| {
            let subscribers = subscribers.len();
            self.offer_entry(name.as_str(), subscribers as u64, || EntryMetrics::Topic { subscribers });
        });
        self.cursor = next_row.map(|row| ScanCursor { row, last_job_queue: None });
    }

    /// `iter_after` returns the shard's job queues that follow a name, in order.
    pub fn scan_job_queues<'a, I: Iterator<Item = &'a JobQueue>>(
        &mut self,
        iter_after: impl FnOnce(Option<&job::Name>) -> I,
        now: Millis,
    ) {
        let mut queues = iter_after(self.cursor.take().unwrap_or_default().last_job_queue.as_ref()).peekable();
        let mut last_name = None;
        for queue in queues.by_ref().take(SLICE) {
            last_name = Some(&queue.name);
            let size = queue.counts.iter().sum::<u64>() - queue.counts[Status::Completed as usize];
            if self.offer_entry(&queue.name, size, || EntryMetrics::JobQueue(queue.stats(now))) {
                let age_ms = queue.oldest_ready_age_ms(now).filter(|_| queue.pause.is_none()).unwrap_or(0);
                self.oldest_ready_age_ms = age_ms.max(self.oldest_ready_age_ms);
            }
        }
        self.cursor = queues.peek().map(|_| ScanCursor { row: Row::default(), last_job_queue: last_name.cloned() });
    }

    /// Returns whether `name` matches the search.
    #[inline]
    fn offer_entry(&mut self, name: &str, size: u64, get_metrics: impl FnOnce() -> EntryMetrics) -> bool {
        let is_match = self.search.is_empty() || name.contains(&*self.search);
        self.match_count += usize::from(is_match);
        if is_match && size >= self.size_min {
            self.largest.insert((Reverse(size), name.into()), get_metrics());
            if self.largest.len() > self.limit {
                self.largest.pop_last();
            }
            if self.largest.len() == self.limit {
                self.size_min = self.largest.last_key_value().map_or(u64::MAX, |((Reverse(size), _), _)| size + 1);
            }
        }
        is_match
    }
}

//! A job as its owner keeps it. There may be millions, so whatever most jobs lack is behind a pointer.

use std::sync::Arc;

use super::payload::Payload;
use super::{JobId, JobView, Key, KeyHash, Millis, Name, NewJob, Now, Options, Progress, Status, UniqueScope};

#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub id: JobId,
    pub kind: Name,
    pub payload: Payload,
    pub state: State,
}

// The promise of 200 bytes for a waiting job starts here.
const _: () = assert!(size_of::<Job>() <= 80);

/// All that can change without a new payload. It is logged whole, so that only the newest copy matters.
#[derive(Clone, Debug, PartialEq)]
pub struct State {
    pub version: u32,
    pub queue: Name,
    pub priority: u16,
    pub status: Status,
    /// Whether enqueues with the job's batch key fold into it.
    pub open: bool,
    pub ready_at: Millis,
    pub options: Option<Arc<Options>>,
    pub progress: Option<Box<Progress>>,
}

impl Job {
    pub fn new(id: JobId, new: NewJob, now: Millis) -> Self {
        let NewJob { queue, kind, payload, priority, ready_at, options } = new;
        let ready_at = ready_at.unwrap_or(now);
        let status = Status::waiting_for(ready_at, now);
        let open = status == Status::Ready && matches!(Options::or_none(&options).key, Some(Key::Batch(_)));
        let state = State { version: 0, queue, priority, status, open, ready_at, options, progress: None };
        Self { id, kind, payload, state }
    }

    pub fn options(&self) -> &Options {
        Options::or_none(&self.state.options)
    }

    pub fn progress(&self) -> Progress {
        self.state.progress.as_deref().copied().unwrap_or_default()
    }

    pub fn progress_mut(&mut self) -> &mut Progress {
        self.state.progress.get_or_insert_default()
    }

    /// The job as it would look if it were not in flight.
    pub fn view(&self) -> JobView {
        JobView {
            id: self.id,
            queue: self.state.queue.clone(),
            kind: self.kind.clone(),
            payload: self.payload.clone(),
            priority: self.state.priority,
            status: self.state.status,
            ready_at: self.state.ready_at,
            options: self.state.options.clone(),
            progress: self.progress(),
            lease: None,
            version: self.state.version,
        }
    }

    pub fn get_purge_at(&self) -> Option<Millis> {
        self.state.status.is_terminal().then(|| self.progress().purge_at).flatten()
    }

    pub fn has_expired(&self, now: Now) -> bool {
        self.get_purge_at().is_some_and(|purge_at| purge_at <= now.get_purge_time())
    }

    /// The key under which later enqueues must find this job. A `queued` job in flight keeps its claim until an enqueue
    /// finds it, since it holds the key again if it comes back.
    pub fn claimed_key(&self) -> Option<&Key> {
        self.options().key.as_ref().filter(|key| match key {
            Key::Unique { scope, .. } => *scope == UniqueScope::Exists || !self.state.status.is_terminal(),
            Key::Batch(_) => self.state.open,
        })
    }

    pub fn key_hash(&self) -> Option<KeyHash> {
        self.options().key.as_ref().map(KeyHash::of)
    }

    /// The bytes that differ from job to job, in memory and on disk alike.
    pub fn weight(&self) -> usize {
        let progress = self.state.progress.as_deref().map_or(0, size_of_val);
        progress + weight_of(&self.state.queue, &self.kind, &self.payload, &self.state.options)
    }
}

pub(super) fn weight_of(queue: &Name, kind: &Name, payload: &Payload, options: &Option<Arc<Options>>) -> usize {
    let options = options.as_ref().map_or(0, |options| match &options.key {
        None => size_of::<Options>(),
        Some(Key::Unique { key, .. }) => size_of::<Options>() + key.len(),
        Some(Key::Batch(batch)) => size_of::<Options>() + batch.key.len() + batch.when.len() + batch.fold.len(),
    });
    queue.len() + kind.len() + payload.as_bytes().len() + options
}

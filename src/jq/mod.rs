//! Runs users' jq programs where they can do no harm.
//!
//! jaq puts no bound on steps, stack or memory, so programs run in child processes that the kernel limits. Work goes to
//! them in batches, from a few threads of our own; a core only posts a request and awaits the answer.
//!
//! ```text
//! in the server   pool      whose turn it is, and the threads that wait on the children
//!                 process   one child: start it, talk to it, learn why it died
//! between them    wire      requests and replies
//! in the child    sandbox   takes the process over before `main`, limits it, serves requests
//!                 program   compiles and runs jq
//!                 batch     trial runs, and `when` and `fold` over a run of items
//!                 append    the clients' usual batch programs, without copying the array
//!                 json      jaq's values back to JSON
//! ```

mod append;
mod batch;
mod json;
mod pool;
mod process;
mod program;
mod sandbox;
#[cfg(test)]
mod tests;
mod wire;

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::pool::Pool;
use self::wire::Request;
use crate::config::JobsConfig;
use crate::job::payload::{Format, Payload};

/// What jq programs may use.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// Child processes at work at once. One program gets at most half of them, and so do all slow ones together.
    pub processes: usize,
    /// Processor time for one payload. A batch gets this, and a little more for each payload in it.
    pub time: Duration,
    /// Memory of each process.
    pub memory_bytes: usize,
}

impl From<&JobsConfig> for Limits {
    fn from(config: &JobsConfig) -> Self {
        Self { processes: config.jq_processes, time: config.jq_time, memory_bytes: config.jq_memory }
    }
}

/// Why a program gave no result. Only `Unavailable` is worth another try.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum JqError {
    #[error("invalid jq program: {0}")]
    Invalid(String),
    #[error("jq program failed: {0}")]
    Failed(String),
    #[error("jq program ran past its time allowance")]
    TooSlow,
    #[error("jq program ran past its memory allowance, or recursed too deeply")]
    TooLarge,
    #[error("jq is unavailable: {0}")]
    Unavailable(String),
}

/// A payload with its batch programs.
#[derive(Debug, Clone)]
pub struct Batched {
    pub when: Arc<str>,
    pub fold: Arc<str>,
    pub payload: Payload,
}

/// The items that arrive under one batch key, in order, and the job that is open under it.
#[derive(Debug, Clone)]
pub struct Run {
    pub open: Option<Batched>,
    pub incoming: Vec<Batched>,
}

/// One job that comes out of a [`Run`]. The last one is left open.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Merged<P = Payload> {
    /// Whether this is the job that was already open. If not, the first of `items` creates it.
    pub into_open: bool,
    /// The incoming items that it holds; never empty.
    pub items: Range<usize>,
    pub payload: P,
}

/// Why a call to [`Jq::fold`] gave no result.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{error}")]
pub struct FoldError {
    /// The run, and the incoming item in it, that is to blame. Unknown when the process had to be ended.
    pub item: Option<(usize, usize)>,
    pub error: JqError,
}

impl From<JqError> for FoldError {
    fn from(error: JqError) -> Self {
        Self { item: None, error }
    }
}

/// The server's one pool of jq processes. Calls are posted at once and never block.
#[derive(Clone)]
pub struct Jq(Arc<Pool>);

impl Jq {
    /// Starts the pool's threads; processes start when they are needed. Both inherit the calling thread's CPU
    /// affinity, so do not call this from a pinned core.
    pub fn start(limits: Limits) -> io::Result<Self> {
        Ok(Self(Arc::new(Pool::start(limits)?)))
    }

    /// Checks that a filter compiles.
    pub fn check_filter(&self, filter: Arc<str>) -> impl Future<Output = Result<(), JqError>> + use<> {
        let matches = self.matches(filter, Vec::new());
        async { matches.await.map(drop) }
    }

    /// Says of each payload whether the filter has an output, before any error, that is neither `false` nor `null`.
    pub fn matches(
        &self,
        filter: Arc<str>,
        payloads: Vec<Payload>,
    ) -> impl Future<Output = Result<Vec<bool>, JqError>> + use<> {
        self.0.submit(pool::program_key([&*filter]), move |process| {
            let texts: Vec<_> = payloads.iter().map(Payload::to_json).collect();
            let payloads = texts.iter().map(|text| wire::Json(text.as_ref())).collect();
            process.exchange(&Request::Match { filter: &filter, payloads })?
        })
    }

    /// Gives every incoming item its trial run, then folds each run's items in order.
    pub fn fold(
        &self,
        runs: Vec<Run>,
        payload_bytes_max: usize,
    ) -> impl Future<Output = Result<Vec<Vec<Merged>>, FoldError>> + use<> {
        let first = runs.first().and_then(|run| run.open.as_ref().or(run.incoming.first()));
        let key = pool::program_key(first.into_iter().flat_map(|item| [&*item.when, &*item.fold]));
        self.0.submit(key, move |process| {
            let items = || runs.iter().flat_map(|run| run.open.iter().chain(&run.incoming));
            let texts: Vec<_> = items().map(|item| item.payload.to_json()).collect();
            let mut items = items().zip(&texts).map(|(item, text)| wire::Item {
                when: &item.when,
                fold: &item.fold,
                payload: wire::Json(text.as_ref()),
            });
            let request = runs.iter().map(|run| wire::Run {
                open: run.open.as_ref().and_then(|_| items.next()),
                incoming: items.by_ref().take(run.incoming.len()).collect(),
            });
            let reply: wire::FoldReply =
                process.exchange(&Request::Fold { runs: request.collect(), payload_bytes_max })?;
            let finish = |(index, (run, jobs)): (usize, (&Run, Vec<_>))| {
                jobs.into_iter().map(|job| with_payload(job, run, index)).collect()
            };
            runs.iter().zip(reply?).enumerate().map(finish).collect()
        })
    }
}

/// A job that nothing was folded into keeps its payload just as it was received.
fn with_payload(job: Merged<Option<String>>, run: &Run, run_index: usize) -> Result<Merged, FoldError> {
    let payload = match job.payload {
        None => run.incoming[job.items.start].payload.clone(),
        Some(json) => Payload::parse(Format::Json, json.as_bytes()).map_err(|error| FoldError {
            item: Some((run_index, job.items.end - 1)),
            error: JqError::Failed(format!("`fold` made an unusable payload: {error}")),
        })?,
    };
    Ok(Merged { into_open: job.into_open, items: job.items, payload })
}

//! `fail`, `extend`, `job` and `cron`, which are calls of the job API.
//!
//! Consecutive calls that name different jobs are sent as one atomic step. A call that may need a second step is the
//! last of its own, so that no later one overtakes it.

use std::collections::VecDeque;

use foldhash::HashSet;
use futures_lite::future::poll_once;

use super::arguments::{self, Decoded, OwnedCall, decode_group};
use super::replies::Replies;
use crate::access::Need;
use crate::job::JobId;
use crate::job_ops::Jobs;
use crate::net::reader::RequestReader;
use crate::net::responder::Responder;
use crate::protocol::Verb;

const CALLS_PER_GROUP_MAX: usize = 256;

pub async fn run_calls(jobs: &Jobs, reader: &mut RequestReader<'_>, verb: Verb) {
    let decode_call = match verb {
        Verb::Fail => arguments::fail,
        Verb::Extend => arguments::extend,
        Verb::Job => arguments::job,
        _ => arguments::cron,
    };
    let mut requests = VecDeque::from(decode_group(reader, verb, CALLS_PER_GROUP_MAX, decode_call));
    'requests: while !requests.is_empty() {
        let ids = list_distinct_ids(&requests);
        let is_direct = if ids.len() > 1 { jobs.actions.check_direct(&ids).await } else { vec![false] };
        for step in is_direct.split_inclusive(|is_direct| !is_direct) {
            if !run_step(jobs, reader.responder, requests.drain(..step.len())).await {
                break 'requests;
            }
        }
    }
    reader.record_latencies();
}

/// Returns the jobs that the first `requests` name, up to a repeat, or through a call that takes several steps.
fn list_distinct_ids(requests: &VecDeque<Decoded<OwnedCall>>) -> Vec<JobId> {
    let (mut ids, mut seen) = (Vec::new(), HashSet::default());
    for call in requests.iter().map_while(|(_, call)| call.as_ref().ok()) {
        let Some(id) = call.operation.job().and_then(JobId::parse).filter(|id| seen.insert(*id)) else { break };
        ids.push(id);
        if !call.as_call().is_single_step() {
            break;
        }
    }
    ids
}

/// Returns `false` if the connection is broken.
async fn run_step(jobs: &Jobs, responder: Responder<'_>, requests: impl Iterator<Item = Decoded<OwnedCall>>) -> bool {
    let mut started = Vec::new();
    for (dialect, call) in requests {
        let need = call.as_ref().map_or(Need::AnyRole, |call| Need::of_operation(&call.operation));
        started.push(match responder.transport.pass.roles().permit(need) {
            Ok(()) => (dialect, Ok(start_future(async { call?.as_call().run(jobs).await }).await)),
            Err(denied) => (dialect, Err(denied)),
        });
    }
    if started.len() > 1 {
        jobs.context.require_total_order();
    }
    // A reply is encoded only when its call is awaited, so those that the client has no space for take no memory.
    let mut replies = Replies::default();
    for (dialect, call) in started {
        match call {
            Ok(call) => replies.add_answer(dialect, call.await),
            Err(denied) => responder.write_denial(denied, dialect),
        }
        responder.write_pooled_bytes(&mut replies.bytes).await;
        if !responder.wait_for_space().await {
            return false;
        }
    }
    true
}

/// Polls `work` once without yielding, and returns the rest of it.
async fn start_future<T>(work: impl Future<Output = T>) -> impl Future<Output = T> {
    let mut work = Box::pin(work);
    let output = poll_once(&mut work).await;
    async { if let Some(output) = output { output } else { work.await } }
}

//! `take`, and what a connection keeps once it has used it.

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use futures_lite::FutureExt;

use super::arguments::{self, Take, decode_group};
use super::in_flight::InFlightGroups;
use super::replies::Replies;
use crate::api::{self, WithPayload};
use crate::job::{JobError, JobView};
use crate::job_ops::{JobContext, Leases, PauseMonitor};
use crate::net::cut_off_if_vanished;
use crate::net::reader::RequestReader;
use crate::net::responder::Responder;
use crate::protocol::{Reply, Verb};

/// Bounds the lookahead, which is repeated for each take that finds nothing.
const MERGED_TAKES_MAX: usize = 1024;

#[derive(Default)]
pub struct Worker {
    leases: Option<Leases>,
    /// Set at the first take.
    pause_monitor: Rc<OnceCell<PauseMonitor>>,
}

impl Worker {
    pub fn has_taken(&self) -> bool {
        self.pause_monitor.get().is_some()
    }

    pub fn release_jobs(&mut self) {
        self.leases = None;
    }

    /// Tracks pauses, and detects an unreachable host, from the first take on. Other connections need no timer.
    ///
    /// Nothing wakes it at that take, so it must be polled in the connection's task, after the part that runs requests.
    pub fn monitor_connection<'a, T>(&self, responder: Responder<'a>) -> impl Future<Output = T> + use<'a, T> {
        let pause_monitor = self.pause_monitor.clone();
        async move {
            let monitor = poll_fn(|_| pause_monitor.get().map_or(Poll::Pending, Poll::Ready)).await;
            let track_pauses = poll_fn(|_| {
                monitor.update_timers();
                Poll::Pending
            });
            track_pauses.or(Box::pin(cut_off_if_vanished(responder.core, responder.transport.as_fd()))).await
        }
    }

    pub async fn run_takes(
        &mut self,
        context: &JobContext,
        reader: &mut RequestReader<'_>,
        in_flight: &mut InFlightGroups<'_>,
    ) {
        let mut requests = VecDeque::from(decode_group(reader, Verb::Take, usize::MAX, arguments::take));
        // Counted when the last reply is written.
        let commands = std::mem::take(&mut reader.timing.commands);
        // What was leased for the consecutive takes on the same queues that are at the front of `requests`.
        let (mut leased, mut replies) = (VecDeque::new(), Replies::default());
        while let Some((dialect, take)) = requests.pop_front() {
            let job_count = match &take {
                Ok(take) if leased.is_empty() => {
                    let following = requests.iter().map_while(|(_, next)| next.as_ref().ok());
                    let merged = following.take_while(|next| next.queues == take.queues).take(MERGED_TAKES_MAX);
                    let total_count = merged.fold(take.count, |count, next| count.saturating_add(next.count));
                    if !replies.bytes.is_empty() {
                        in_flight.push_replies(reader, std::mem::take(&mut replies));
                    }
                    in_flight.wait_for_capacity().await;
                    let result = in_flight.release_during(self.lease_jobs(context, reader, take, total_count)).await;
                    result.map(|jobs| leased = jobs.into()).map(|()| take.count)
                }
                Ok(take) => Ok(take.count),
                Err(error) => Err(error.clone()),
            };
            match job_count.map(|count| count.min(leased.len())) {
                Ok(0) => replies.add_plain(dialect, Reply::Empty),
                Ok(count) => {
                    replies.add_json(dialect, api::array(leased.range(..count).map(WithPayload)));
                    leased.drain(..count);
                }
                Err(error) => replies.add_error(dialect, &error),
            }
        }
        reader.timing.commands = commands;
        in_flight.push_replies(reader, replies);
    }

    /// Leases up to `job_count` jobs that are ready now, or else waits as `take` asks.
    async fn lease_jobs(
        &mut self,
        context: &JobContext,
        reader: &mut RequestReader<'_>,
        take: &Take,
        job_count: usize,
    ) -> Result<Vec<JobView>, JobError> {
        if !reader.responder.wait_for_space().await {
            return Ok(Vec::new());
        }
        let leases = self.leases.get_or_insert_with(|| Leases::new(context));
        self.pause_monitor.get_or_init(|| leases.create_pause_monitor(reader.responder.session.id));
        let jobs = leases.take_jobs(take.queues.clone(), job_count, Some(Duration::ZERO)).await?;
        if !jobs.is_empty() || take.wait == Some(Duration::ZERO) || reader.is_leaving() {
            return Ok(jobs);
        }
        let blocking_take = leases.take_jobs(take.queues.clone(), job_count, take.wait);
        reader.wait_unless_cancelled(blocking_take, None).await.unwrap_or(Ok(jobs))
    }
}

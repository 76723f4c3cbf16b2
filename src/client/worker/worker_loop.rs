//! One run of a worker. A single loop owns all its state: jobs go from `waiting` to `running` to `ended`.

use std::collections::{HashMap, VecDeque};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep_until};
use tracing::warn;

use super::execution::{JobOutcome, WaitingLeases, get_job_id, run_job};
use super::report::Report;
use super::{Handler, Order, Worker};
use crate::client::backoff::pause_after;
use crate::client::{Consumer, Error, Job, Result};

/// A take cannot be cancelled without releasing every lease, so it is kept short: a stopping worker is soon sent no
/// more jobs. The replies also show that the server is alive.
const TAKE_WAIT: Duration = Duration::from_secs(1);

pub struct WorkerLoop<'a, H> {
    worker: &'a Worker<H>,
    consumer: Consumer,
    /// Each with the time at which it was received.
    waiting: VecDeque<(Job, Instant)>,
    running: JoinSet<JobOutcome>,
    /// One entry for each task in `running`, by job id.
    runs: HashMap<String, Run>,
    /// Gathers while the report before it is on its way, which is what batches acknowledgements.
    ended: Report,
    reporting: JoinSet<Result<()>>,
    consecutive_failure_count: u32,
    paused_until: Option<Instant>,
    fatal: Option<Error>,
}

/// One delivery whose handler is running.
struct Run {
    /// The job's `attempts` at delivery.
    attempts: u32,
    /// Whether the connection that held its lease has closed.
    is_disconnected: bool,
    /// Ends the run. `None` once it has been used.
    supersede_sender: Option<oneshot::Sender<WaitingLeases>>,
}

impl<'a, H: Handler> WorkerLoop<'a, H> {
    pub fn new(worker: &'a Worker<H>) -> Result<Self> {
        Ok(Self {
            worker,
            consumer: worker.client.consumer(&worker.queues)?,
            waiting: VecDeque::new(),
            running: JoinSet::new(),
            runs: HashMap::new(),
            ended: Report::default(),
            reporting: JoinSet::new(),
            consecutive_failure_count: 0,
            paused_until: None,
            fatal: None,
        })
    }

    pub async fn run(mut self) -> Result<()> {
        let mut orders = self.worker.orders.subscribe();
        loop {
            let order = *orders.borrow_and_update();
            if order == Order::Kill {
                return Ok(());
            }
            let is_stopping = order == Order::Stop || self.fatal.is_some();
            if !is_stopping {
                self.start_waiting_jobs();
            }
            if self.reporting.is_empty() && self.ended.len() > 0 {
                self.reporting.spawn(mem::take(&mut self.ended).deliver(self.worker.client.clone()));
            }
            // Without the connection there are no leases left to report on.
            let all_is_reported = self.reporting.is_empty() || !self.consumer.is_connected();
            if is_stopping && self.running.is_empty() && all_is_reported {
                return self.fatal.map_or(Ok(()), Err);
            }

            let free_slot_count = if is_stopping { 0 } else { self.count_free_slots() };
            // Connecting starts afresh if it is cut short, so nothing but an order may interrupt it.
            let is_connecting = free_slot_count > 0 && !self.consumer.is_connected();
            tokio::select! {
                biased;
                _ = orders.changed() => {}
                taken = take_jobs(&mut self.consumer, free_slot_count, self.paused_until) => self.on_taken(taken),
                Some(Ok(reported)) = self.reporting.join_next(), if !is_connecting => self.on_reported(reported),
                Some(ended) = self.running.join_next(), if !is_connecting => self.on_ended(ended),
            }
        }
    }

    /// A redelivered job waits until the task of its previous delivery has ended.
    fn start_waiting_jobs(&mut self) {
        while self.running.len() < self.worker.concurrency
            && let Some(index) = self.waiting.iter().position(|(job, _)| !self.runs.contains_key(&job.id))
            && let Some((job, received_at)) = self.waiting.remove(index)
        {
            let (supersede_sender, superseded) = oneshot::channel();
            let run = Run { attempts: job.attempts, is_disconnected: false, supersede_sender: Some(supersede_sender) };
            self.runs.insert(job.id.clone(), run);
            let (handler, client) = (Arc::clone(&self.worker.handler), self.worker.client.clone());
            self.running.spawn(run_job(handler, client, job, received_at, superseded));
        }
    }

    /// How many jobs to ask for now.
    fn count_free_slots(&self) -> usize {
        let prefetch = self.worker.prefetch.max(self.worker.concurrency);
        let free_slot_count = prefetch - self.waiting.len() - self.running.len();
        let can_wait_for_a_larger_take = free_slot_count < self.waiting.len();
        let reports_are_behind = self.ended.len() > prefetch;
        if can_wait_for_a_larger_take || reports_are_behind { 0 } else { free_slot_count }
    }

    fn on_taken(&mut self, taken: Result<Vec<Job>>) {
        match taken {
            Ok(jobs) => {
                (self.consecutive_failure_count, self.paused_until) = (0, None);
                let received_at = Instant::now();
                jobs.into_iter().for_each(|job| self.add_delivery(job, received_at));
            }
            Err(error) => self.on_error(error),
        }
    }

    /// Queues `job`, and ends its earlier run if that has timed out.
    fn add_delivery(&mut self, job: Job, received_at: Instant) {
        let Some(run) = self.runs.get_mut(&job.id) else { return self.waiting.push_back((job, received_at)) };
        // A disconnection ends a lease without a timeout, and counts no attempt. On an open connection, the timeout of a
        // job that the server does not know to have started counts none either.
        let has_timed_out = job.attempts > run.attempts || !run.is_disconnected;
        self.waiting.retain(|(earlier, _)| earlier.id != job.id);
        self.waiting.push_back((job, received_at));
        if let Some(sender) = run.supersede_sender.take_if(|_| has_timed_out) {
            // Extending the redelivery marks every earlier delivery as started, so those are extended too.
            let leases = self.waiting.iter().filter_map(|(job, _)| Some((job.format_lease_key(), job.timeout?)));
            _ = sender.send(leases.collect());
        }
    }

    fn on_ended(&mut self, first: Result<JobOutcome, JoinError>) {
        let others = std::iter::from_fn(|| self.running.try_join_next());
        // A handler's panic is caught inside its task, so a join fails only when the runtime shuts down.
        for (lease_key, result) in [first].into_iter().chain(others).flatten() {
            self.runs.remove(get_job_id(&lease_key));
            if let Some(result) = result {
                self.ended.add(lease_key, result);
            }
        }
    }

    fn on_reported(&mut self, reported: Result<()>) {
        if let Err(error) = reported {
            // The jobs would otherwise stay leased for as long as the worker lives.
            self.consumer.release();
            self.on_error(error);
        }
    }

    fn on_error(&mut self, error: Error) {
        if !self.consumer.is_connected() {
            self.waiting.clear();
            self.runs.values_mut().for_each(|run| run.is_disconnected = true);
        }
        if error.is_transient() {
            self.consecutive_failure_count += 1;
            let pause = pause_after(self.consecutive_failure_count);
            warn!(%error, ?pause, "cannot take jobs, and will try again");
            self.paused_until = Some(Instant::now() + pause);
        } else {
            self.fatal.get_or_insert(error);
        }
    }
}

/// Asks for `free_slot_count` jobs, or if that is 0, only watches the connection. Cancelling this loses nothing.
async fn take_jobs(consumer: &mut Consumer, free_slot_count: usize, paused_until: Option<Instant>) -> Result<Vec<Job>> {
    if !consumer.is_taking() {
        if free_slot_count == 0 {
            return Err(consumer.lost().await);
        }
        if let Some(time) = paused_until {
            sleep_until(time).await;
        }
    }
    consumer.take(free_slot_count, TAKE_WAIT).await
}

//! A connection's side of its leases: [`TakeStream`] and [`Leases`].
//!
//! Each is a handle to a [`Consumer`], whose [`Fetcher`] runs as a task of its own. So a connection that is slow,
//! blocked or dropped never leaves another shard waiting, or a job in flight with no one to release it.

mod expiry;
mod fetcher;

use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

pub use self::expiry::PauseMonitor;
use self::fetcher::Fetcher;
use super::{JobContext, limits};
use crate::job::{JobError, JobView, Queues};
use crate::memory::BufferReservation;
use crate::service::job::{Consumer, Demand, OneShot};
use crate::service::session::SessionId;

/// One take stops after this much payload, since its reply is built whole. The jobs beyond it are released.
const TAKE_BYTES_MAX: usize = 16 << 20;
/// A take from this many queues is not counted, and each owner is sent all of their names.
const UNCOUNTED_QUEUE_COUNT_MAX: usize = 16;

/// The most that one queue of a waiting take costs: its name, and a wait list of its own.
const WAITED_QUEUE_BYTES: usize = 512;

/// Reserves the memory for waiting on `queues`, if they are many.
fn reserve_wait_lists(context: &JobContext, queues: &Queues) -> Result<Option<BufferReservation>, JobError> {
    let queue_count = match queues {
        Queues::Named(names) if names.len() > UNCOUNTED_QUEUE_COUNT_MAX => names.len(),
        _ => return Ok(None),
    };
    // An idle take holds its reservation indefinitely, so takes may not fill the pool.
    let memory = context.core.get_memory();
    if memory.get_buffer_bytes() > memory.get_buffer_limit() / 2 {
        return Err(JobError::Unavailable(format!("out of memory for a take from {queue_count} queues")));
    }
    Ok(Some(memory.reserve_buffer(queue_count * WAITED_QUEUE_BYTES)))
}

/// Releases all that the consumer holds when it is dropped.
struct ConsumerHandle {
    context: JobContext,
    consumer: Rc<Consumer>,
}

impl ConsumerHandle {
    fn new(context: &JobContext) -> Self {
        let consumer = context.core.with_jobs(|service, shard| service.consumers.add_consumer(shard.id));
        context.core.spawn_task(Fetcher::new(context.clone(), consumer.clone()).run_until_closed());
        Self { context: context.clone(), consumer }
    }
}

impl Drop for ConsumerHandle {
    fn drop(&mut self) {
        self.consumer.state.borrow_mut().is_closed = true;
        self.consumer.set_demand(None);
    }
}

/// Jobs for one worker, as fast as it reports on them.
pub struct TakeStream {
    handle: ConsumerHandle,
    _reservation: Option<BufferReservation>,
}

impl TakeStream {
    /// A `prefetch` of 0 asks for `jobs.max_prefetch`.
    pub fn new(context: &JobContext, queues: Queues, prefetch: usize) -> Result<Self, JobError> {
        let queues = Arc::new(limits::check_queues(context.get_config(), queues)?);
        context.check_running()?;
        let _reservation = reserve_wait_lists(context, &queues)?;
        let (prefetch_max, handle) = (context.get_config().max_prefetch, ConsumerHandle::new(context));
        let held_max = if prefetch == 0 { prefetch_max } else { prefetch.min(prefetch_max) };
        handle.consumer.set_demand(Some(Demand { queues, held_max, one_shot: None }));
        Ok(Self { handle, _reservation })
    }

    /// A job counts as sent once this returns it. `None` means that the server is stopping, and no lease is left.
    pub fn poll_next(&mut self, task: &mut Context<'_>) -> Poll<Option<JobView>> {
        let ConsumerHandle { context, consumer } = &self.handle;
        loop {
            let mut state = consumer.state.borrow_mut();
            if !state.buffer.is_empty() {
                let job = state.pop_job(|| context.core.get_now());
                // Even without a job, since a buffer full of ended leases has stopped the fetcher too.
                if state.buffer.is_empty() {
                    consumer.fetcher_signal.raise_flag();
                }
                if job.is_some() {
                    return Poll::Ready(job);
                }
            }
            if state.demand.is_none() && !state.deliveries.has_live_leases() {
                return Poll::Ready(None);
            }
            ready!(consumer.connection_signal.poll_raised(task));
        }
    }
}

/// The jobs that one connection has taken.
pub struct Leases(ConsumerHandle);

/// Ends a one-shot demand, and releases the jobs that it has not returned.
struct DemandGuard<'a>(&'a Consumer);

impl Drop for DemandGuard<'_> {
    fn drop(&mut self) {
        self.0.state.borrow_mut().discard_buffer();
        self.0.set_demand(None);
    }
}

impl Leases {
    pub fn new(context: &JobContext) -> Self {
        Self(ConsumerHandle::new(context))
    }

    /// `session` is the open connection that holds these leases.
    pub fn create_pause_monitor(&self, session: SessionId) -> PauseMonitor {
        let ConsumerHandle { context, consumer } = &self.0;
        let session = context.core.find_session(session).expect("the session is open");
        PauseMonitor { core: context.core.clone(), session, consumer: consumer.clone() }
    }

    /// Leases up to `job_count` jobs as soon as there is one, or none after `timeout`. If the future is dropped,
    /// nothing is taken.
    pub async fn take_jobs(
        &mut self,
        queues: Queues,
        job_count: usize,
        timeout: Option<Duration>,
    ) -> Result<Vec<JobView>, JobError> {
        let ConsumerHandle { context, consumer } = &self.0;
        let queues = Arc::new(limits::check_queues(context.get_config(), queues)?);
        let _reservation = reserve_wait_lists(context, &queues)?;
        let deadline = timeout.and_then(|timeout| context.core.get_now().checked_add(timeout));
        let (held_max, one_shot) = (context.get_config().max_prefetch, Some(OneShot { job_count, deadline }));
        let _guard = DemandGuard(consumer);
        loop {
            consumer.set_demand(Some(Demand { queues: queues.clone(), held_max, one_shot }));
            while consumer.state.borrow().demand.is_some() {
                consumer.connection_signal.wait_until_raised().await;
            }
            let (mut jobs, mut payload_bytes) = (Vec::new(), 0);
            while payload_bytes < TAKE_BYTES_MAX
                && let Some(job) = consumer.state.borrow_mut().pop_job(|| context.core.get_now())
            {
                payload_bytes += job.payload.as_bytes().len();
                jobs.push(job);
            }
            if !jobs.is_empty() {
                return Ok(jobs);
            }
            context.check_running()?;
            // Before the deadline, the result is empty only if the fetched jobs were deleted meanwhile.
            if deadline.is_some_and(|deadline| deadline <= context.core.get_now()) {
                return Ok(jobs);
            }
        }
    }
}

//! The caller's side of jobs: the operations that HTTP and the text verbs share.
//!
//! They run on the caller's shard, and do whatever spans shards or has to wait, by calling the job services of the
//! owners. Every future here may be dropped at any point: a write of several steps then continues in a task of its own.

mod actions;
mod context;
mod cron;
mod enqueue;
mod lease;
mod limits;
mod page;
mod query;
mod queues;
mod redirects;
mod timers;

pub use self::actions::JobActions;
pub use self::context::JobContext;
pub use self::cron::CronGroups;
pub use self::enqueue::{EnqueueOrder, Enqueuer};
pub use self::lease::{Leases, PauseMonitor, TakeStream};
pub use self::limits::check_job;
pub use self::query::JobQueries;
pub use self::queues::QueueAdmin;
pub use self::timers::{drain_jobs, spawn_job_timers};
use crate::shard::Core;

/// One handle for each kind of operation. Creating it allocates nothing.
#[derive(Clone)]
pub struct Jobs {
    pub context: JobContext,
    pub enqueuer: Enqueuer,
    pub actions: JobActions,
    pub queries: JobQueries,
    pub cron: CronGroups,
    pub queues: QueueAdmin,
}

impl Jobs {
    pub fn new(core: Core) -> Self {
        let context = JobContext::new(core);
        Self {
            enqueuer: Enqueuer::new(&context),
            actions: JobActions::new(&context),
            queries: JobQueries::new(&context),
            cron: CronGroups::new(&context),
            queues: QueueAdmin::new(&context),
            context,
        }
    }
}

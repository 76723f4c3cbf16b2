//! The two tasks on each shard that act when time passes, one for its jobs and one for its cron entries.

use std::time::Duration;

use super::JobContext;
use super::cron::TickRunner;
use crate::job::Millis;
use crate::service::job::{Alarm, JobService};
use crate::shard::Core;

/// Sleeps follow the monotonic clock, so this is how soon a step of the wall clock is noticed.
const WALL_SLEEP_MS_MAX: u64 = 1000;

pub fn spawn_job_timers(core: &Core) {
    let context = JobContext::new(core.clone());
    core.spawn_task(run_store_timers(context.clone()));
    core.spawn_task(run_cron(context));
}

/// The first step of a stop. This shard's consumers get no more jobs, and those that they hold no longer count as lost.
/// Returns when none of this shard's jobs is in flight, or after `server.shutdown_grace`.
pub async fn drain_jobs(core: &Core) {
    let deadline = core.get_now() + core.get_config().server.shutdown_grace;
    JobContext::new(core.clone()).wait_for_signal(&core.with_jobs(JobService::begin_stop), Some(deadline)).await;
}

async fn run_store_timers(context: JobContext) {
    loop {
        let mut alarm = context.core.with_jobs(JobService::run_timers);
        // An idle shard reads its clock too, or the first request after a step would wait for it to be accepted.
        alarm.wall_deadline.get_or_insert(Millis::MAX);
        wait_for_alarm(&context, alarm).await;
    }
}

async fn run_cron(context: JobContext) {
    let runner = TickRunner::new(&context);
    while context.check_running().is_ok() {
        runner.fire_due_ticks().await;
        let alarm = context.core.with_jobs(|service, _| service.cron.arm_alarm());
        wait_for_alarm(&context, alarm).await;
    }
}

/// Even a deadline that has passed waits for the next event loop iteration, in which others are served.
async fn wait_for_alarm(context: &JobContext, alarm: Alarm) {
    let now = context.get_now();
    let get_delay = |deadline: Millis| Duration::from_millis(deadline.saturating_sub(now.wall).min(WALL_SLEEP_MS_MAX));
    let wall_deadline = alarm.wall_deadline.map(|deadline| now.instant + get_delay(deadline));
    context.wait_for_signal(&alarm.signal, wall_deadline.into_iter().chain(alarm.monotonic_deadline).min()).await;
}

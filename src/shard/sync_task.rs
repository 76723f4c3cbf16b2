//! The task that syncs a shard's log: at once when an output waits for it, and otherwise within the sync interval.

use std::future::{pending, poll_fn};
use std::task::Poll;

use futures_lite::FutureExt;

use super::Core;
use crate::commit::SyncTrigger;
use crate::runtime::BlockingWorker;

/// Runs until the shard stops. Outputs that arrive during one fsync share the next.
pub async fn run_sync_task(core: Core, worker: BlockingWorker) {
    loop {
        // Half of the interval is left for the fsync itself.
        let delay = core.get_config().storage.sync_interval / 2;
        let write_marker_when_idle = async {
            core.sleep(delay).await;
            core.with_context(|context| context.log.write_sync_marker());
            pending().await
        };
        wait_for_trigger(&core, SyncTrigger::UnsyncedFrame).or(write_marker_when_idle).await;
        wait_for_trigger(&core, SyncTrigger::WaitingOutput).or(async { core.sleep(delay).await }).await;

        let Some(request) = core.with_context(|context| context.log.start_sync()) else { continue };
        let started_at = core.get_now();
        let (result, request) = worker.run_task(move || (request.run_sync(), request)).await;
        core.with_context(|context| {
            context.stats.record_sync(context.get_now() - started_at);
            context.log.finish_sync(&request, &result);
        });
    }
}

async fn wait_for_trigger(core: &Core, trigger: SyncTrigger) {
    poll_fn(|task| match core.with_context(|context| context.log.poll_sync_trigger(trigger, task.waker())) {
        true => Poll::Ready(()),
        false => Poll::Pending,
    })
    .await;
}

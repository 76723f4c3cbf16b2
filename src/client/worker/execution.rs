//! Running the handler for one job, within the job's timeout.

use std::any::Any;
use std::future::pending;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::FutureExt;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::Handler;
use crate::client::backoff::pause_after;
use crate::client::{Client, Error, Failure, Job};

/// How often a lease is checked once it has outlasted the worker's own deadline for it.
const MAX_LEASE_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// How often a running job is checked for a patch that added or shortened its timeout.
const PATCH_POLL_INTERVAL: Duration = Duration::from_secs(5);
/// How long a superseded handler has to shut down. It exceeds the time from SIGTERM to SIGKILL in `ringpost work`.
const CANCELLATION_DELAY: Duration = Duration::from_secs(6);
const MIN_EXTENSION_INTERVAL: Duration = Duration::from_millis(10);

/// A job's `ID:LEASE`, and its handler's result. `None` means that the lease ended before the handler could start.
pub type JobOutcome = (String, Option<Result<(), Failure>>);

/// The `ID:LEASE` and timeout of each delivery that must not time out while a superseded handler shuts down.
pub type WaitingLeases = Vec<(String, Duration)>;

/// Runs `handler` until it returns, or until [`CANCELLATION_DELAY`] after `superseded` receives a value.
pub async fn run_job(
    handler: Arc<impl Handler>,
    client: Client,
    mut job: Job,
    received_at: Instant,
    superseded: oneshot::Receiver<WaitingLeases>,
) -> JobOutcome {
    let lease_key = job.format_lease_key();
    if let Some(timeout) = job.timeout {
        // This tells the server that the job has started, and restarts its timer. The reply is awaited only if the job
        // has waited long enough to have lost its lease.
        let extension = client.extend_lease(&lease_key);
        if received_at.elapsed() > timeout / 10 && matches!(extension.await, Err(Error::NotFound(_))) {
            return (lease_key, None);
        }
        job.extensions = Some(Arc::default());
    }
    let monitor = LeaseMonitor { client: &client, lease_key: &lease_key, attempts: job.attempts, timeout: job.timeout };
    let (extensions, superseded_signal) = (job.extensions.clone(), Notify::new());
    let expiry =
        superseded_signal.notified().or(monitor.wait_for_timeout(extensions)).or(monitor.wait_for_patched_timeout());
    let cancellation = async {
        let Ok(waiting_leases) = superseded.await else { return pending().await };
        superseded_signal.notify_one();
        sleep(CANCELLATION_DELAY).or(keep_extending_leases(&client, &waiting_leases)).await;
        Err(Failure::new("the handler was cancelled because its job was redelivered").error_type("Timeout"))
    };
    let handling = AssertUnwindSafe(async { handler.handle_with_timeout(job, expiry).or(cancellation).await });
    let result = handling.catch_unwind().await.unwrap_or_else(|panic| Err(convert_panic(&*panic)));
    if let Err(failure) = &result {
        warn!(job = get_job_id(&lease_key), why = failure.message(), "job failed");
    }
    (lease_key, Some(result))
}

/// Detects that a running job has timed out. A check that fails or is refused never counts as a timeout.
struct LeaseMonitor<'a> {
    client: &'a Client,
    lease_key: &'a str,
    /// The job's `attempts` and `timeout` at delivery.
    attempts: u32,
    timeout: Option<Duration>,
}

impl LeaseMonitor<'_> {
    /// Returns once `timeout` has passed with no signal on `extensions`, and the lease has ended.
    async fn wait_for_timeout(&self, extensions: Option<Arc<Notify>>) {
        let (Some(timeout), Some(extensions)) = (self.timeout, extensions) else { return pending().await };
        loop {
            let lease_end = async {
                sleep(timeout).await;
                // Another process or a patch may have extended the lease.
                self.wait_for_lease_end(|poll_count| pause_after(poll_count).min(MAX_LEASE_POLL_INTERVAL)).await;
            };
            tokio::select! {
                biased;
                () = extensions.notified() => {}
                () = lease_end => return,
            }
        }
    }

    /// Returns once the lease has ended, and the job has failed under a timeout other than `self.timeout`.
    async fn wait_for_patched_timeout(&self) {
        sleep(PATCH_POLL_INTERVAL).await;
        self.wait_for_lease_end(|_| PATCH_POLL_INTERVAL).await;
        loop {
            match self.client.job(get_job_id(self.lease_key)).await {
                Ok(job) if job.attempts > self.attempts && job.timeout.is_some() && job.timeout != self.timeout => {
                    return;
                }
                Err(error) if !error.is_transient() => return pending().await,
                _ => sleep(PATCH_POLL_INTERVAL).await,
            }
        }
    }

    /// Never returns if the check is denied. Only a redelivery then ends the run.
    async fn wait_for_lease_end(&self, compute_interval: fn(u32) -> Duration) {
        for poll_count in 1.. {
            match self.client.check_lease(self.lease_key).await {
                Err(Error::NotFound(_)) => return,
                Err(Error::Denied(_)) => return pending().await,
                _ => sleep(compute_interval(poll_count)).await,
            }
        }
    }
}

/// Never returns.
async fn keep_extending_leases(client: &Client, leases: &WaitingLeases) {
    let Some(min_timeout) = leases.iter().map(|(_, timeout)| *timeout).min() else { return pending().await };
    loop {
        let replies: Vec<_> = leases.iter().map(|(lease_key, _)| client.extend_lease(lease_key)).collect();
        for reply in replies {
            // A lease that has ended is detected when its job starts.
            _ = reply.await;
        }
        sleep((min_timeout / 4).max(MIN_EXTENSION_INTERVAL)).await;
    }
}

/// The `ID` of `ID:LEASE`.
pub fn get_job_id(lease_key: &str) -> &str {
    lease_key.split_once(':').map_or(lease_key, |(id, _)| id)
}

fn convert_panic(panic: &(dyn Any + Send)) -> Failure {
    let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref().copied());
    Failure::new(text.unwrap_or("the handler panicked")).error_type("panic")
}

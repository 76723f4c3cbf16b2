//! Telling the server how jobs ended.

use tracing::warn;

use crate::client::backoff::pause_after;
use crate::client::{Client, Error, Failure, Result};

/// Between 3 and 7 seconds of pauses in all.
const ATTEMPTS: u32 = 8;

/// Jobs that have ended, each named with its lease. That makes a report safe to repeat.
#[derive(Default)]
pub struct Report {
    completed: Vec<String>,
    failed: Vec<(String, Failure)>,
}

impl Report {
    pub fn add(&mut self, lease_key: String, outcome: Result<(), Failure>) {
        match outcome {
            Ok(()) => self.completed.push(lease_key),
            Err(failure) if failure.is_unreported => {}
            Err(failure) => self.failed.push((lease_key, failure)),
        }
    }

    pub fn len(&self) -> usize {
        self.completed.len() + self.failed.len()
    }

    pub async fn deliver(mut self, client: Client) -> Result<()> {
        for failures in 1..ATTEMPTS {
            match self.attempt(&client).await {
                Err(error) if error.is_transient() => warn!(%error, jobs = self.len(), "cannot report on jobs yet"),
                outcome => return outcome,
            }
            tokio::time::sleep(pause_after(failures)).await;
        }
        self.attempt(&client).await
    }

    async fn attempt(&mut self, client: &Client) -> Result<()> {
        let replies: Vec<_> =
            self.failed.iter().map(|(lease_key, failure)| client.fail_lease(lease_key, failure)).collect();
        let mut stale = (self.completed.len() as u64).saturating_sub(client.ack_leases(&self.completed).await?);
        self.completed.clear();
        for reply in replies {
            match reply.await {
                Err(Error::NotFound(_)) => stale += 1,
                reply => drop(reply?),
            }
        }
        if stale > 0 {
            warn!(jobs = stale, "jobs ended after their leases had, and may run again");
        }
        Ok(())
    }
}

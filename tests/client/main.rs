//! `Client`, `Subscriber`, `Worker` and `Router` against the real binary.

#![cfg(feature = "cli")]

#[path = "../support/mod.rs"]
pub mod support;

mod access;
mod connection;
mod cron;
mod jobs;
mod queues;
mod relay;
mod timeouts;
mod topics;
mod worker;

use std::time::Duration;

use ringpost::Client;
use ringpost::client::{Job, NewJob};

use crate::support::{Server, WAIT_TIMEOUT};

async fn start() -> (Server, Client) {
    let server = Server::start();
    let client = Client::connect(server.addr()).await.unwrap();
    (server, client)
}

/// Fails the test, instead of hanging it, if `future` never ends.
async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(WAIT_TIMEOUT, future).await.expect("gave up waiting")
}

async fn until(mut condition: impl AsyncFnMut() -> bool) {
    soon(async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}

fn numbered(n: u32) -> NewJob {
    NewJob::new("q", "number", n).unwrap()
}

fn number(job: &Job) -> u32 {
    job.payload().unwrap()
}

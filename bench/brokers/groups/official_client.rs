//! Jobs from end to end through the official `zizq` crate, with its default transports and MessagePack.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use zizq::{Client, JobKind, Router, Worker};

use super::jobs::{JOB_SERVERS, JOBS_IN_FLIGHT};
use crate::dialect::body;
use crate::job;
use crate::load::producer::BULK_JOBS;
use crate::options::Options;
use crate::report::Goal;
use crate::sample::{Sample, Stopwatch};
use crate::scenario::{Group, Measure, Scenario};
use crate::server::Server;
use crate::wait;

const PRODUCERS: usize = 10;

#[derive(Serialize, Deserialize, JobKind)]
#[zizq(name = "email", queue = "mail")]
pub struct Email {
    n: usize,
    to: String,
    text: String,
}

pub fn group() -> Group {
    let measures = [
        Measure::rate("bulk enqueue, 10 requests of 500 at once"),
        Measure::rate("a worker with empty handlers"),
        Measure::rate("both, from end to end").aiming([Goal::times(20.0)]),
    ];
    let scenario = Scenario::new(measures).on(&JOB_SERVERS, run);
    Group::new("official-client", "Through the official Rust client, on one queue", [scenario])
}

fn run(server: &mut Server, options: &Options) -> Result<[Sample; 3]> {
    let jobs = options.scaled(100_000);
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let client = Client::builder().url(format!("http://127.0.0.1:{}", server.http_port)).build()?;
        let (whole, first_half) = (Stopwatch::start(server)?, Stopwatch::start(server)?);
        enqueue(&client, jobs).await?;
        let enqueued = first_half.rate(server, jobs)?;

        let second_half = Stopwatch::start(server)?;
        tokio::time::timeout(wait::LIMIT, work(client, jobs)).await??;
        let samples = [enqueued, second_half.rate(server, jobs)?, whole.rate(server, jobs)?];
        ensure!(job::count(server, "")? == 0, "some jobs were not acknowledged");
        Ok(samples)
    })
}

/// Zizq holds the end of a large HTTP/2 response back for 40 ms. Concurrent requests keep that from setting its rate.
pub async fn enqueue(client: &Client, jobs: usize) -> Result<()> {
    let producer = |client: Client| async move {
        for _ in 0..jobs / BULK_JOBS / PRODUCERS {
            let emails = (0..BULK_JOBS).map(|n| Email { n, to: "ada@example.com".into(), text: body(n, 38) });
            emails.fold(client.enqueue_bulk(), |bulk, email| bulk.add(client.enqueue(email))).await?;
        }
        Ok(())
    };
    let producers: JoinSet<_> = std::iter::repeat_n(client.clone(), PRODUCERS).map(producer).collect();
    producers.join_all().await.into_iter().collect()
}

/// Returns once the worker has handled that many jobs and shut down, which waits for its acknowledgements.
pub async fn work(client: Client, jobs: usize) -> Result<()> {
    let progress = Arc::new((AtomicUsize::new(0), Notify::new()));
    let all_handled = progress.clone();
    let router = Router::new().route(move |_: Email| {
        let (handled, finish) = &*progress;
        if handled.fetch_add(1, Ordering::Relaxed) + 1 == jobs {
            finish.notify_one();
        }
        std::future::ready(Ok::<(), Infallible>(()))
    });
    let worker = Worker::builder().client(client).concurrency(JOBS_IN_FLIGHT).handler(router).build()?;
    Ok(worker.run(all_handled.1.notified()).await?)
}

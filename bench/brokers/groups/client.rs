//! Ringpost's own client and worker.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, ensure};
use ringpost::{Client, Router, Worker};
use tokio::runtime::Builder;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::jobs::JOBS_IN_FLIGHT;
use super::official_client::{self, Email};
use crate::contender::{RINGPOST, ZIZQ};
use crate::dialect::body;
use crate::job;
use crate::options::Options;
use crate::report::Goal;
use crate::sample::{Sample, Stopwatch};
use crate::scenario::{Group, Measure, Scenario};
use crate::server::Server;

const MESSAGES: usize = 1_000_000;
const BODY_BYTES: usize = 16;

pub fn group() -> Group {
    let a_million = |name: &str| Measure::rate(name).aiming([Goal::result(1e6)]);
    let tasks = |tasks: usize, threads: usize| {
        let measures =
            ["send", "recv"].map(|verb| a_million(&format!("`{verb}` from {tasks} tasks, threads: {threads}")));
        Scenario::new(measures).on(&[RINGPOST], move |server, options| from_tasks(server, options, tasks, threads))
    };
    let worker = Scenario::new([Measure::rate("a worker with empty handlers").aiming([Goal::times(10.0)])])
        .on(&[RINGPOST], |server, options| {
            drain(server, 5 * options.scaled(100_000), async |server, _, jobs| work(server, jobs).await)
        })
        .on(&[ZIZQ.labelled("Zizq, its own client")], |server, options| {
            drain(server, options.scaled(100_000), async |_, client, jobs| official_client::work(client, jobs).await)
        });
    Group::new("client", "Ringpost's own client", [tasks(250, 1), tasks(1000, 1), tasks(1000, 2), worker])
}

async fn connect(server: &Server) -> Result<Client> {
    Ok(Client::connect(format!("127.0.0.1:{}", server.port)).await?)
}

/// Each task awaits every reply before its next call, so all the pipelining is the client's doing.
fn from_tasks(server: &Server, options: &Options, tasks: usize, threads: usize) -> Result<[Sample; 2]> {
    let each = options.scaled(MESSAGES) / tasks;
    Builder::new_multi_thread().worker_threads(threads).enable_all().build()?.block_on(async {
        let client = connect(server).await?;
        let send = |client: Client| async move {
            let body = body(0, BODY_BYTES);
            for _ in 0..each {
                client.send("q", &body).await?;
            }
            Ok(())
        };
        let recv = |client: Client| async move {
            let body = Some(body(0, BODY_BYTES).into_bytes());
            for _ in 0..each {
                ensure!(client.recv("q").await? == body, "a wrong message came");
            }
            Ok(())
        };
        let clients = || std::iter::repeat_n(client.clone(), tasks);
        Ok([
            time_all(server, clients().map(send), each * tasks).await?,
            time_all(server, clients().map(recv), each * tasks).await?,
        ])
    })
}

async fn time_all<Task>(server: &Server, tasks: impl Iterator<Item = Task>, calls: usize) -> Result<Sample>
where
    Task: Future<Output = Result<()>> + Send + 'static,
{
    let stopwatch = Stopwatch::start(server)?;
    tasks.collect::<JoinSet<_>>().join_all().await.into_iter().collect::<Result<()>>()?;
    stopwatch.rate(server, calls)
}

/// Fills a queue, the same way for either server, and times a worker on one thread emptying it.
fn drain(
    server: &Server,
    jobs: usize,
    work: impl AsyncFn(&Server, zizq::Client, usize) -> Result<()>,
) -> Result<Sample> {
    Builder::new_current_thread().enable_all().build()?.block_on(async {
        let client = zizq::Client::builder().url(format!("http://127.0.0.1:{}", server.http_port)).build()?;
        official_client::enqueue(&client, jobs).await?;
        let stopwatch = Stopwatch::start(server)?;
        tokio::time::timeout(crate::wait::LIMIT, work(server, client, jobs)).await??;
        let sample = stopwatch.rate(server, jobs)?;
        ensure!(job::count(server, "")? == 0, "some jobs were not acknowledged");
        Ok(sample)
    })
}

async fn work(server: &Server, jobs: usize) -> Result<()> {
    let (handled, all_handled) = (AtomicUsize::new(0), Arc::new(Notify::new()));
    let finish = Arc::clone(&all_handled);
    let router = Router::new().route("email", move |_: Email, _| {
        if handled.fetch_add(1, Ordering::Relaxed) + 1 == jobs {
            finish.notify_one();
        }
        std::future::ready(Ok(()))
    });
    let worker = Worker::new(&connect(server).await?, router).queues(["mail"]).concurrency(JOBS_IN_FLIGHT);
    let handle = worker.handle();
    tokio::spawn(async move {
        all_handled.notified().await;
        handle.stop();
    });
    Ok(worker.run().await?)
}

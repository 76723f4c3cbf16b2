use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use ringpost::client::{Error, Failure, Handler, Job, NewJob, Result, Status, WorkerHandle};
use ringpost::{Client, Router, Worker};
use rustix::process::Signal;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinHandle;

use crate::relay::Relay;
use crate::support::Setup;
use crate::{number, numbered, soon, start, until};

/// A running worker whose handlers say that they have started, and then each wait for a permit.
struct Gated {
    started: mpsc::UnboundedReceiver<u32>,
    gate: Arc<Semaphore>,
    handle: WorkerHandle,
    running: JoinHandle<Result<()>>,
}

impl Gated {
    fn start(client: &Client, concurrency: usize, prefetch: usize) -> Self {
        let ((starts, started), gate) = (mpsc::unbounded_channel(), Arc::new(Semaphore::new(0)));
        let permits = Arc::clone(&gate);
        let handler = move |job: Job| {
            let (starts, permits) = (starts.clone(), Arc::clone(&permits));
            async move {
                starts.send(number(&job))?;
                permits.acquire().await?.forget();
                Ok(())
            }
        };
        let worker = Worker::new(client, handler).queues(["q"]).concurrency(concurrency).prefetch(prefetch);
        Self { started, gate, handle: worker.handle(), running: tokio::spawn(worker.run()) }
    }

    async fn next_started(&mut self, count: usize) -> Vec<u32> {
        let mut numbers = Vec::new();
        while numbers.len() < count {
            numbers.push(soon(self.started.recv()).await.unwrap());
        }
        numbers
    }

    async fn ended(&mut self) -> Result<()> {
        soon(&mut self.running).await.unwrap()
    }
}

async fn enqueue(client: &Client, count: u32) {
    client.enqueue_all(&(0..count).map(numbered).collect::<Vec<_>>()).await.unwrap();
}

async fn until_count(client: &Client, statuses: &[Status], count: u64) {
    until(async || client.jobs().statuses(statuses.iter().copied()).count().await == Ok(count)).await;
}

async fn until_all_done(client: &Client) {
    until(async || client.jobs().count().await == Ok(0)).await;
}

/// Runs one job with no retries, and returns the type and message of its failure, if it failed.
async fn failure_of(client: &Client, handler: impl Handler, kind: &str, payload: &str) -> Option<(String, String)> {
    let id = client.enqueue(&NewJob::new("q", kind, payload).unwrap().retry_limit(0)).await.unwrap().id;
    let worker = Worker::new(client, handler);
    let (handle, running) = (worker.handle(), tokio::spawn(worker.run()));
    until_count(client, &[Status::Ready, Status::InFlight], 0).await;
    handle.stop();
    soon(running).await.unwrap().unwrap();
    let error = client.job_errors(&id).await.ok()?.remove(0);
    Some((error.error_type.unwrap_or_default(), error.message))
}

#[tokio::test]
async fn no_more_run_than_the_concurrency_and_no_more_are_held_than_the_prefetch() {
    let (_server, client) = start().await;
    enqueue(&client, 20).await;
    let mut worker = Gated::start(&client, 3, 5);

    assert_eq!(worker.next_started(3).await, [0, 1, 2]);
    assert_eq!(client.jobs().statuses([Status::InFlight]).count().await, Ok(5));
    assert!(worker.started.is_empty());

    worker.gate.add_permits(20);
    assert_eq!(worker.next_started(17).await, (3..20).collect::<Vec<_>>());
    until_all_done(&client).await;
}

#[tokio::test]
async fn stop_waits_for_the_running_jobs_and_returns_the_rest() {
    let (_server, client) = start().await;
    enqueue(&client, 10).await;
    let mut worker = Gated::start(&client, 2, 4);
    worker.next_started(2).await;

    worker.handle.stop();
    client.ping().await.unwrap();
    assert!(!worker.running.is_finished());
    worker.gate.add_permits(10);

    assert_eq!(worker.ended().await, Ok(()));
    assert_eq!(client.jobs().count().await, Ok(8), "both acknowledgements were through before it returned");
    assert_eq!(worker.started.recv().await, None);
    until_count(&client, &[Status::Ready], 8).await;
}

#[tokio::test]
async fn kill_hands_the_running_jobs_to_another_worker() {
    let (_server, client) = start().await;
    enqueue(&client, 3).await;
    let mut first = Gated::start(&client, 3, 3);
    first.next_started(3).await;
    let mut second = Gated::start(&client, 3, 3);

    first.handle.kill();
    first.handle.stop();
    assert_eq!(first.ended().await, Ok(()));
    assert_eq!(soon(first.started.recv()).await, None, "its handlers were dropped");

    assert_eq!(second.next_started(3).await, [0, 1, 2]);
    assert_eq!(client.jobs().attempts(0..=0).count().await, Ok(3));
    second.gate.add_permits(3);
    until_all_done(&client).await;
}

#[tokio::test]
async fn a_worker_cut_off_mid_job_cannot_settle_anothers_run_and_carries_on() {
    let (server, client) = start().await;
    let relay = Relay::to(server.addr()).await;
    enqueue(&client, 1).await;
    let mut cut_off = Gated::start(&Client::connect(relay.addr).await.unwrap(), 1, 1);
    cut_off.next_started(1).await;
    let mut other = Gated::start(&client, 1, 1);

    relay.cut();
    assert_eq!(other.next_started(1).await, [0]);
    cut_off.gate.add_permits(2);
    client.enqueue(&numbered(1)).await.unwrap();
    assert_eq!(cut_off.next_started(1).await, [1]);
    cut_off.handle.stop();
    assert_eq!(cut_off.ended().await, Ok(()));

    assert_eq!(client.jobs().payload(". == 0").statuses([Status::InFlight]).count().await, Ok(1));
    other.gate.add_permits(1);
    until_all_done(&client).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn no_job_is_lost_through_restarts_under_busy_workers() {
    let (mut server, client) = start().await;
    enqueue(&client, 1000).await;
    let mut workers = [Gated::start(&client, 8, 32), Gated::start(&client, 1, 1)];
    let mut seen = HashSet::new();
    for _ in 0..3 {
        for worker in &mut workers {
            worker.gate.add_permits(100);
            seen.extend(worker.next_started(50).await);
        }
        server.restart_on_same_ports();
    }
    workers.iter().for_each(|worker| worker.gate.add_permits(10_000));
    until_all_done(&client).await;

    for worker in &mut workers {
        worker.handle.stop();
        assert_eq!(worker.ended().await, Ok(()));
        seen.extend(std::iter::from_fn(|| worker.started.try_recv().ok()));
    }
    assert_eq!(seen, (0..1000).collect());
}

#[tokio::test]
async fn a_worker_stops_while_the_server_is_down_and_when_told_before_it_runs() {
    let (mut server, client) = start().await;
    enqueue(&client, 1).await;
    let mut early = Gated::start(&client, 1, 1);
    early.handle.stop();
    assert_eq!((early.ended().await, early.started.recv().await), (Ok(()), None));

    let mut worker = Gated::start(&client, 2, 2);
    worker.next_started(1).await;
    server.kill();
    worker.handle.stop();
    worker.gate.add_permits(1);
    assert_eq!(worker.ended().await, Ok(()));
}

#[tokio::test]
async fn a_job_that_ends_while_the_server_is_stopping_is_not_run_again() {
    let mut server = Setup::new().set("server.shutdown_grace", "60s").start();
    let client = Client::connect(server.addr()).await.unwrap();
    enqueue(&client, 1).await;
    let mut worker = Gated::start(&client, 2, 2);
    worker.next_started(1).await;

    server.signal(Signal::TERM);
    let mut probe = client.consumer(["other"]).unwrap();
    until(async || matches!(probe.take(1, Duration::ZERO).await, Err(Error::Unavailable(_)))).await;
    worker.gate.add_permits(1);
    until(async || !server.is_running()).await;

    server.restart_on_same_ports();
    assert_eq!(client.jobs().count().await, Ok(0));
    assert!(worker.started.is_empty());
}

#[tokio::test]
async fn a_prefetch_beyond_the_servers_limit_is_no_error() {
    let server = Setup::new().set("jobs.max_prefetch", 2).start();
    let client = Client::connect(server.addr()).await.unwrap();
    enqueue(&client, 10).await;
    let mut worker = Gated::start(&client, usize::MAX, usize::MAX);
    assert_eq!(worker.next_started(2).await, [0, 1]);
    worker.gate.add_permits(10);
    until_all_done(&client).await;
}

#[tokio::test]
async fn a_bad_queue_name_ends_the_worker() {
    let (_server, client) = start().await;
    let worker = Worker::new(&client, Router::new()).queues(["what?"]);
    assert!(matches!(soon(worker.run()).await, Err(Error::Invalid(_))));
}

#[tokio::test]
async fn errors_and_panics_fail_the_job() {
    let (_server, client) = start().await;
    async fn handler(job: Job) -> Result<(), Failure> {
        match job.payload()? {
            "panic" => panic!("at {}", job.kind),
            "huge" => Err("é".repeat(1 << 20).into()),
            text => Ok(text.parse::<u8>().map(drop)?),
        }
    }
    let run = async |payload| failure_of(&client, handler, "t", payload).await;

    assert_eq!(run("7").await, None);
    assert_eq!(run("panic").await, Some(("panic".into(), "at t".into())));
    let (error_type, message) = run("x").await.unwrap();
    assert!(error_type.ends_with("ParseIntError") && message == "invalid digit found in string");
    assert!(run("huge").await.unwrap().1.starts_with("éé"));
}

#[tokio::test]
async fn a_failure_can_say_when_to_retry() {
    let (_server, client) = start().await;
    let id = client.enqueue(&numbered(0).retry_limit(0)).await.unwrap().id;
    let handler = async |job: Job| match job.attempts {
        0 | 1 => Err(Failure::new("not yet").retry_in(Duration::from_millis(1))),
        _ => Err(Failure::new("never").permanent()),
    };
    tokio::spawn(Worker::new(&client, handler).run());
    until_count(&client, &[Status::Dead], 1).await;
    assert_eq!(client.job(&id).await.unwrap().attempts, 3);
}

#[tokio::test]
async fn the_router_picks_by_type() {
    let (_server, client) = start().await;
    let router = Router::new()
        .route("greet", async |_: String, _| Err("replaced".into()))
        .route("greet", async |name: String, job| Err(format!("{} {name}", job.kind).into()))
        .route("count", async |_: u32, _| Ok(()));
    let message = async |router: &Router, kind| Some(failure_of(&client, router.clone(), kind, "Ada").await?.1);

    assert_eq!(message(&router, "greet").await.unwrap(), "greet Ada");
    assert!(message(&router, "count").await.unwrap().starts_with("bad payload: invalid type"));
    assert_eq!(message(&router, "other").await.unwrap(), r#"no route for the job type "other""#);

    let outer = Router::new().fallback(router.fallback(async |_: Job| Ok(())));
    assert_eq!(message(&outer, "greet").await.unwrap(), "greet Ada");
    assert_eq!(message(&outer, "other").await, None);
}

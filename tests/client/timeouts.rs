//! What a `Worker` does with a job's timeout.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use ringpost::client::{Backoff, Failure, Handler, Job, Status};
use ringpost::{Client, Worker};
use tokio::sync::{Mutex, Semaphore, mpsc};
use tokio::time::sleep;

use crate::relay::Relay;
use crate::{number, numbered, soon, start, until};

const TIMEOUT: Duration = Duration::from_millis(500);
const NO_BACKOFF: Backoff = Backoff { base: Duration::ZERO, exponent: 0.0, jitter: Duration::ZERO };

#[tokio::test]
async fn a_handler_that_outlasts_its_timeout_frees_its_slot() {
    let (_server, client) = start().await;
    let hanging_id = client.enqueue(&numbered(0).timeout(TIMEOUT).retry_limit(0)).await.unwrap().id;
    client.enqueue(&numbered(1)).await.unwrap();
    let handler = async |job: Job| if number(&job) == 0 { pending().await } else { Ok(()) };
    tokio::spawn(Worker::new(&client, handler).run());

    until(async || client.jobs().count().await == Ok(1)).await;
    let job = client.job(&hanging_id).await.unwrap();
    assert_eq!((job.status, job.attempts), (Status::Dead, 1));
}

/// Ignores the timeout, never returns, and sends whether it was the only handler running.
struct HangingHandler {
    lock: Mutex<()>,
    exclusive_starts: mpsc::UnboundedSender<bool>,
}

impl Handler for HangingHandler {
    async fn handle(&self, _: Job) -> Result<(), Failure> {
        let guard = self.lock.try_lock();
        self.exclusive_starts.send(guard.is_ok())?;
        pending().await
    }

    async fn handle_with_timeout(&self, job: Job, _: impl Future<Output = ()> + Send) -> Result<(), Failure> {
        self.handle(job).await
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_redelivery_starts_only_after_the_previous_handler_is_cancelled() {
    let (_server, client) = start().await;
    client.enqueue(&numbered(0).timeout(TIMEOUT).backoff(NO_BACKOFF)).await.unwrap();
    let (exclusive_starts, mut starts) = mpsc::unbounded_channel();
    let handler = HangingHandler { lock: Mutex::new(()), exclusive_starts };
    tokio::spawn(Worker::new(&client, handler).concurrency(4).run());
    for _ in 0..3 {
        assert_eq!(soon(starts.recv()).await, Some(true));
    }
}

#[tokio::test]
async fn an_extended_job_is_not_cancelled() {
    let (_server, client) = start().await;
    let timeout = 4 * TIMEOUT;
    client.enqueue_all(&[0, 1].map(|number| numbered(number).timeout(timeout).retry_limit(0))).await.unwrap();
    let handler_client = client.clone();
    let handler = move |job: Job| {
        let client = handler_client.clone();
        async move {
            // A copy fetched from the server stands for an extension by another process.
            let job = if number(&job) == 0 { job } else { client.job(&job.id).await? };
            for _ in 0..15 {
                sleep(timeout / 10).await;
                client.extend(&job).await?;
            }
            Ok(())
        }
    };
    tokio::spawn(Worker::new(&client, handler).concurrency(2).run());
    until(async || client.jobs().statuses([Status::Ready, Status::InFlight]).count().await == Ok(0)).await;
    assert_eq!(client.jobs().count().await, Ok(0));
}

#[tokio::test]
async fn a_prefetched_job_whose_lease_has_ended_is_not_started() {
    let (_server, client) = start().await;
    let jobs = client.enqueue_all(&[numbered(0), numbered(1).timeout(TIMEOUT), numbered(2)]).await.unwrap();
    let ((start_sender, mut starts), permits) = (mpsc::unbounded_channel(), Arc::new(Semaphore::new(0)));
    let handler_permits = Arc::clone(&permits);
    let handler = move |job: Job| {
        let (start_sender, permits) = (start_sender.clone(), Arc::clone(&handler_permits));
        async move {
            start_sender.send(number(&job))?;
            Ok(permits.acquire().await.map(drop)?)
        }
    };
    tokio::spawn(Worker::new(&client, handler).prefetch(3).run());
    assert_eq!(soon(starts.recv()).await, Some(0));

    client.delete_job(&jobs[1].id).await.unwrap();
    sleep(TIMEOUT).await;
    permits.add_permits(1);
    assert_eq!(soon(starts.recv()).await, Some(2));
}

#[tokio::test]
async fn a_failed_lease_check_does_not_cancel_an_extended_job() {
    let (server, client) = start().await;
    let timeout = 4 * TIMEOUT;
    let id = client.enqueue(&numbered(0).timeout(timeout).retry_limit(0)).await.unwrap().id;
    let relay = Relay::to(server.addr()).await;
    let worker_client = Client::connect(relay.addr).await.unwrap();
    let permits = Arc::new(Semaphore::new(0));
    let handler_permits = Arc::clone(&permits);
    let handler = move |_: Job| {
        let permits = Arc::clone(&handler_permits);
        async move { Ok(permits.acquire().await.map(drop)?) }
    };
    tokio::spawn(Worker::new(&worker_client, handler).run());
    until(async || client.job(&id).await.unwrap().status == Status::InFlight).await;

    let job = client.job(&id).await.unwrap();
    relay.cut_at_next("\r\nget\r\n");
    for _ in 0..15 {
        sleep(timeout / 10).await;
        client.extend(&job).await.unwrap();
    }
    permits.add_permits(1);
    until(async || client.jobs().statuses([Status::InFlight]).count().await == Ok(0)).await;
    assert_eq!(client.jobs().count().await, Ok(0));
}

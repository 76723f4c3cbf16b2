//! `Worker` and `Router`.

use std::convert::Infallible;
use std::io;
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;
use zizq::{Client, Job, JobStatus, Router, State, Worker};

use super::{Email, Outcome, Push, email, next, until};

in_both_formats![
    a_router_runs_every_job_once,
    errors_and_unknown_types_become_failures,
    a_stopping_worker_finishes_its_job_and_gives_back_the_rest,
];

async fn a_router_runs_every_job_once(client: &Client) -> Outcome {
    let mut bulk = client.enqueue_bulk();
    for n in 0..300 {
        bulk.push(client.enqueue(email(2 * n)));
        bulk.push(client.enqueue(Push { ids: vec![2 * n + 1] }));
    }
    bulk.await?;

    type Seen = Arc<Mutex<Vec<u64>>>;
    let seen = Seen::default();
    let router = Router::with_state(seen.clone())
        .route(async |State(seen): State<Seen>, job: Email| job.to.parse().map(|n| seen.lock().unwrap().push(n)))
        .route(async |State(seen): State<Seen>, job: Push| {
            seen.lock().unwrap().extend(job.ids);
            Ok::<(), Infallible>(())
        });
    let worker = Worker::builder().client(client.clone()).concurrency(16).queues(["mail", "pushes"]).handler(router);
    let watcher = client.clone();
    worker.build()?.run(until(async move || watcher.count_jobs().await.unwrap() == 0)).await?;

    let mut seen = seen.lock().unwrap().clone();
    seen.sort_unstable();
    assert_eq!(seen, (0..600).collect::<Vec<_>>());
    Ok(())
}

async fn errors_and_unknown_types_become_failures(client: &Client) -> Outcome {
    let bounced = client.enqueue(email("nobody")).retry_limit(0).await?;
    let unrouted = client.enqueue(Push { ids: vec![] }).retry_limit(0).await?;
    let router = Router::new().route(async |job: Email| Err(io::Error::other(format!("{} is unknown", job.to))));
    let watcher = client.clone();
    let both_dead = until(async move || watcher.count_jobs().status([JobStatus::Dead]).await.unwrap() == 2);
    Worker::builder().client(client.clone()).handler(router).build()?.run(both_dead).await?;

    assert_eq!(client.get_error(&bounced.id, 1).await?.message, "nobody is unknown");
    assert!(client.get_error(&unrouted.id, 1).await?.message.contains("push"));
    Ok(())
}

async fn a_stopping_worker_finishes_its_job_and_gives_back_the_rest(client: &Client) -> Outcome {
    let first = client.enqueue(email(1)).await?;
    let second = client.enqueue(email(2)).await?;
    let started = Arc::new(Notify::new());
    let stop = started.clone();
    let handler = move |_: Job| {
        started.notify_one();
        async {
            tokio::time::sleep(std::time::Duration::from_millis(200)).await;
            Ok::<(), Infallible>(())
        }
    };
    let worker = Worker::builder().client(client.clone()).concurrency(1).handler(handler).build()?;
    worker.run(async move { stop.notified().await }).await?;

    assert!(client.get_job(&first.id).await.unwrap_err().is_not_found());
    let returned = next(&mut client.take().await?).await;
    assert_eq!((returned.id, returned.attempts), (second.id, 0));
    Ok(())
}

use std::time::{Duration, SystemTime};

use futures_lite::StreamExt;
use ringpost::client::{Backoff, Batch, Error, Failure, Job, JobQuery, NewJob, Patch, Retention, Status, UniqueWhile};
use serde_json::json;

use crate::support::WAIT_TIMEOUT;
use crate::{number, numbered, start, until};

const HOUR: Duration = Duration::from_secs(3600);

async fn numbers(query: JobQuery) -> Vec<u32> {
    query.oldest(usize::MAX).map(|job| number(&job.unwrap())).collect().await
}

#[tokio::test]
async fn every_option_reaches_the_server_and_can_be_patched() {
    let (_server, client) = start().await;
    let time = SystemTime::UNIX_EPOCH + Duration::from_millis(4_000_000_000_123);
    let backoff = Backoff { base: HOUR, exponent: 1.5, jitter: Duration::from_millis(7) };
    let retention = Retention { completed: Some(HOUR), dead: None };
    let job = NewJob::new("a queue", "é\n", u128::MAX).unwrap().priority(3).ready_at(time).retry_limit(2);
    let job = job.backoff(backoff).retention(retention).timeout(HOUR).unique("key", UniqueWhile::Active);

    let id = client.enqueue(&job).await.unwrap().id;
    let stored = client.job(&id).await.unwrap();
    assert_eq!((&*stored.queue, &*stored.kind, stored.payload()), ("a queue", "é\n", Ok(u128::MAX)));
    assert_eq!((stored.priority, stored.status, stored.ready_at), (3, Status::Scheduled, time));
    assert_eq!((stored.retry_limit, stored.backoff, stored.retention), (Some(2), Some(backoff), Some(retention)));
    assert_eq!((stored.timeout, stored.unique_while), (Some(HOUR), Some(UniqueWhile::Active)));
    let again = client.enqueue(&job).await.unwrap();
    assert_eq!((again.duplicate, &again.id), (true, &id));

    let patch = Patch::new().queue("moved").priority(9).ready_at(None).retry_limit(0).backoff(None).retention(None);
    let patched = client.patch_job(&id, &patch).await.unwrap();
    assert_eq!((&*patched.queue, patched.priority, patched.status), ("moved", 9, Status::Ready));
    assert_eq!((patched.retry_limit, patched.backoff, patched.retention), (Some(0), None, None));
    assert!(matches!(patched.payload::<Option<u8>>(), Err(Error::Payload(_))));

    client.delete_job(&id).await.unwrap();
    assert!(matches!(client.job(&id).await, Err(Error::NotFound(_))));
}

#[tokio::test]
async fn a_bulk_is_atomic_and_a_batch_folds() {
    let (_server, client) = start().await;
    let bad = NewJob::new("no,commas", "t", ()).unwrap();
    assert!(matches!(client.enqueue_all(&[numbered(1), bad]).await, Err(Error::Invalid(_))));
    assert_eq!(client.jobs().count().await, Ok(0));

    let batch = Batch { key: "k".into(), when: "true".into(), fold: "$existing + $new".into() };
    let parts = [1, 2].map(|n| NewJob::new("q", "t", [n]).unwrap().batch(batch.clone()));
    let enqueued = client.enqueue_all(&parts).await.unwrap();
    assert_eq!([enqueued[0].folded, enqueued[1].folded], [false, true]);
    assert_eq!(client.job(&enqueued[0].id).await.unwrap().payload(), Ok([1, 2]));
}

#[tokio::test]
async fn a_consumer_settles_jobs_and_gives_back_the_rest() {
    let (_server, client) = start().await;
    client.enqueue_all(&[0, 1, 2].map(numbered)).await.unwrap();
    let mut consumer = client.consumer(["q", "other"]).unwrap();
    let [done, failed, kept]: [Job; 3] = consumer.take(10, WAIT_TIMEOUT).await.unwrap().try_into().unwrap();
    assert!(consumer.take(10, Duration::ZERO).await.unwrap().is_empty());

    assert_eq!(client.ack([&done]).await, Ok(1));
    let dead = client.fail(&failed, Failure::new("{not json").permanent()).await.unwrap();
    assert_eq!(dead.status, Status::Dead);
    assert!(matches!(client.patch_job(&dead.id, &Patch::new().priority(1)).await, Err(Error::Conflict(_))));
    client.extend(&kept).await.unwrap();
    drop(consumer);

    let mut second = client.consumer(["q"]).unwrap();
    assert_eq!(second.take(10, WAIT_TIMEOUT).await.unwrap()[0].id, kept.id);
    assert_eq!(client.ack([&kept]).await, Ok(0), "the first lease is stale");
    assert_eq!(client.retry_job(&dead.id).await.unwrap().status, Status::Ready);
    assert_eq!(client.job_errors(&dead.id).await.unwrap()[0].message, "{not json");
}

#[tokio::test]
async fn a_cancelled_take_loses_no_job() {
    let (_server, client) = start().await;
    let mut consumer = client.consumer(["q"]).unwrap();
    consumer.take(1, Duration::ZERO).await.unwrap();
    assert!(tokio::time::timeout(Duration::from_millis(20), consumer.take(1, WAIT_TIMEOUT)).await.is_err());

    client.enqueue(&numbered(7)).await.unwrap();
    until(async || client.jobs().statuses([Status::InFlight]).count().await == Ok(1)).await;
    assert_eq!(number(&consumer.take(1, WAIT_TIMEOUT).await.unwrap()[0]), 7);
}

#[tokio::test]
async fn queries_filter_page_and_change() {
    let (_server, client) = start().await;
    let odd_queue = "a b&c=d%";
    let job = |n: u32| NewJob::new(if n % 2 == 1 { odd_queue } else { "even" }, "t", n).unwrap().priority(n as u16);
    let enqueued = client.enqueue_all(&(0..2200).map(job).collect::<Vec<_>>()).await.unwrap();
    let jobs = || client.jobs();

    assert_eq!(numbers(jobs().queues([odd_queue])).await, (1..2200).step_by(2).collect::<Vec<_>>());
    assert_eq!(numbers(jobs().priority(5..=9).payload(". % 2 == 0").kinds(["t"])).await, [6, 8]);
    assert_eq!(numbers(jobs().ids([&enqueued[3].id]).attempts(0..=0)).await, [3]);
    assert_eq!(jobs().newest(2).map(|job| number(&job.unwrap())).collect::<Vec<_>>().await, [2199, 2198]);

    let now = SystemTime::now();
    assert_eq!(jobs().priority(0..=9).patch(&Patch::new().ready_at(now + HOUR)).await, Ok(10));
    assert_eq!(jobs().ready_at(now + HOUR / 2..=now + 2 * HOUR).count().await, Ok(10));
    assert_eq!(jobs().statuses([Status::Scheduled]).retry().await, Ok(10));
    assert_eq!(jobs().queues(["even"]).delete().await, Ok(1100));

    client.pause_job_queue(odd_queue).await.unwrap();
    let stats = client.job_queues().await.unwrap();
    assert_eq!((stats.len(), &*stats[0].name, stats[0].ready, stats[0].paused), (1, odd_queue, 1100, true));
    client.resume_job_queue(odd_queue).await.unwrap();
    assert!(!client.job_queues().await.unwrap()[0].paused);
}

#[tokio::test]
async fn a_filter_is_never_read_as_wider_than_it_was_meant() {
    let (_server, client) = start().await;
    client.enqueue(&NewJob::new("q", "t", json!(null)).unwrap()).await.unwrap();
    let jobs = || client.jobs();
    for query in
        [jobs().ids([""; 0]), jobs().queues(["x,q"]), jobs().queues([""]), jobs().statuses([]), jobs().payload("")]
    {
        assert!(matches!(query.delete().await, Err(Error::Invalid(_))), "{query:?}");
    }
    assert!(client.consumer(["*"]).is_err());
    assert_eq!(jobs().oldest(1).next().await.unwrap().unwrap().payload_json(), Some("null"));
}

#[tokio::test]
async fn a_long_error_history_is_read_whole() {
    let (_server, client) = start().await;
    let id = client.enqueue(&numbered(0)).await.unwrap().id;
    let mut consumer = client.consumer(["q"]).unwrap();
    for attempt in 1..=60 {
        let job = consumer.take(1, WAIT_TIMEOUT).await.unwrap().remove(0);
        client.fail(&job, Failure::new(attempt).retry_in(Duration::ZERO)).await.unwrap();
    }
    let messages: Vec<_> = client.job_errors(&id).await.unwrap().into_iter().map(|error| error.message).collect();
    assert_eq!(messages, (1..=60).map(|attempt| attempt.to_string()).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_snapshot_of_many_pages_and_queues_changes_only_its_own_jobs() {
    let (_server, client) = start().await;
    let create_job = |index: u32| NewJob::new(format!("q{}", index % 2), "t", index).unwrap().priority(5);
    let older_id = client.enqueue(&create_job(0).priority(6)).await.unwrap().id;
    client.enqueue_all(&(0..2500).map(create_job).collect::<Vec<_>>()).await.unwrap();

    let query = client.jobs().priority(0..=5);
    assert_eq!(query.clone().queues(["q1", "absent"]).snapshot().await.unwrap().len(), 1250);
    let snapshot = query.snapshot().await.unwrap();
    assert_eq!(snapshot.len(), 2500);
    client.patch_job(&older_id, &Patch::new().priority(5)).await.unwrap();
    client.enqueue(&create_job(1)).await.unwrap();

    assert_eq!(snapshot.patch(&Patch::new().priority(1)).await, Ok(2500));
    assert_eq!(snapshot.delete().await, Ok(2500));
    assert_eq!(client.jobs().priority(5..=5).count().await, Ok(2));
}

#[tokio::test]
async fn a_report_on_a_job_without_a_lease_does_not_settle_another_delivery() {
    let (_server, client) = start().await;
    let id = client.enqueue(&numbered(0)).await.unwrap().id;
    let unleased = client.job(&id).await.unwrap();
    let mut consumer = client.consumer(["q"]).unwrap();
    let leased = consumer.take(1, WAIT_TIMEOUT).await.unwrap();

    assert_eq!(client.ack([&unleased]).await, Ok(0));
    assert!(matches!(client.fail(&unleased, "stale").await, Err(Error::NotFound(_))));
    assert!(matches!(client.extend(&unleased).await, Err(Error::NotFound(_))));
    assert_eq!(client.ack(&leased).await, Ok(1));
}

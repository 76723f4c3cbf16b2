//! The life cycle, queries and changes, through `Client`.

use std::time::Duration;

use futures_lite::StreamExt;
use serde_json::json;
use zizq::{BackoffConfig, Client, Job, JobPatch, JobStatus, Order, RetentionConfig, RetentionPatch};

use super::{Outcome, Push, email, next};

in_both_formats![
    housekeeping,
    a_job_is_enqueued_taken_and_completed,
    failures_are_retried_and_recorded,
    queries_filter_and_page,
    a_page_of_two_thousand_ids_fits_in_a_request,
    jobs_are_patched_moved_and_deleted,
    many_calls_share_one_connection,
];

async fn housekeeping(client: &Client) -> Outcome {
    client.health().await?;
    assert_eq!(client.server_version().await?, "0.6.1");
    client.enqueue(email("a")).await?;
    assert_eq!(client.list_queues().await?, ["mail"]);
    assert!(client.enqueue(email("a")).queue("a,b").await.unwrap_err().is_invalid_request());
    client.reset().await?;
    assert!(client.list_queues().await?.is_empty());
    Ok(())
}

async fn a_job_is_enqueued_taken_and_completed(client: &Client) -> Outcome {
    let backoff = BackoffConfig { base_ms: 1, exponent: 1.1, jitter_ms: 2 };
    let retention = RetentionConfig { completed_ms: Some(3_600_000), dead_ms: None };
    let created = client.enqueue(email("é@example.com")).retry_limit(2).backoff(backoff).retention(retention).await?;
    let later = client.enqueue(Push { ids: vec![u64::MAX] }).delay(Duration::from_millis(200)).await?;
    assert_eq!((created.status, created.duplicate, &created.payload), (JobStatus::Ready, Some(false), &None));

    let mut stream = client.take().queues(["mail"]).await?;
    let taken = next(&mut stream).await;
    assert_eq!((&taken.id, taken.payload), (&created.id, Some(json!({"to": "é@example.com"}))));
    assert_eq!((taken.retry_limit, taken.backoff.unwrap().exponent), (Some(2), 1.1));
    client.report_success(&taken.id).await?;
    assert!(client.report_success(&taken.id).await.unwrap_err().is_not_found());
    let done = client.get_job(&taken.id).await?;
    assert_eq!((done.status, done.purge_at), (JobStatus::Completed, done.completed_at.map(|at| at + 3_600_000)));

    let mut stream = client.take().queues(["pushes"]).await?;
    assert_eq!(next(&mut stream).await.payload, Some(json!({"ids": [u64::MAX]})));
    client.report_success_bulk([&*later.id, &*taken.id]).await?;
    assert!(client.get_job(&later.id).await.unwrap_err().is_not_found());
    Ok(())
}

async fn failures_are_retried_and_recorded(client: &Client) -> Outcome {
    let id = client.enqueue(email("a")).await?.id;
    let mut stream = client.take().await?;
    for attempt in 1..=3 {
        assert_eq!(next(&mut stream).await.attempts, attempt - 1);
        let report = client.report_failure(&id, format!("try {attempt}")).error_type("Bounce").backtrace("here");
        let failed = if attempt < 3 { report.retry_in(Duration::ZERO) } else { report.kill() }.await?;
        assert_eq!(failed.status, if attempt < 3 { JobStatus::Scheduled } else { JobStatus::Dead });
    }
    let history: Vec<_> = client.list_errors(&id).order(Order::Desc).limit(2).stream().try_collect().await?;
    assert_eq!(history.iter().map(|record| &*record.message).collect::<Vec<_>>(), ["try 3", "try 2", "try 1"]);
    assert_eq!(client.get_error(&id, 2).await?.error_type.as_deref(), Some("Bounce"));
    assert_eq!(client.count_jobs().status([JobStatus::Dead]).attempts(3..).await?, 1);
    Ok(())
}

async fn enqueue_numbered(client: &Client, count: u16) -> Result<Vec<Job>, zizq::ZizqError> {
    let mut bulk = client.enqueue_bulk();
    for n in 0..count {
        bulk.push(client.enqueue(Push { ids: vec![n.into(), 7] }).queue(format!("q &{}", n % 4)).priority(n));
    }
    bulk.await
}

async fn queries_filter_and_page(client: &Client) -> Outcome {
    enqueue_numbered(client, 40).await?;
    let listing = client.list_jobs().queue(["q &1", "q &2"]).priority(10..=22).order(Order::Desc).limit(2);
    let found: Vec<Job> = listing.stream().try_collect().await?;
    assert_eq!(found.iter().map(|job| job.priority).collect::<Vec<_>>(), [22, 21, 18, 17, 14, 13, 10]);

    assert_eq!(client.count_jobs().job_type(["push"]).status([JobStatus::Ready]).priority(..).await?, 40);
    assert_eq!(client.count_jobs().filter(zizq::jq_eq(&Push { ids: vec![3, 7] })?).await?, 1);
    assert_eq!(client.count_jobs().filter(zizq::jq_contains(&json!({"ids": [7]}))?).await?, 40);
    assert_eq!(client.count_jobs().filter(".ids[0] < 10").queue(["q &0"]).await?, 3);
    assert!(client.count_jobs().filter("def f: 1 + f; f").await.unwrap_err().is_invalid_request());
    Ok(())
}

async fn a_page_of_two_thousand_ids_fits_in_a_request(client: &Client) -> Outcome {
    let ids = enqueue_numbered(client, 2001).await?.into_iter().map(|job| job.id);
    assert_eq!(client.delete_all_jobs().id(ids.take(2000)).await?, 2000);
    Ok(())
}

async fn jobs_are_patched_moved_and_deleted(client: &Client) -> Outcome {
    let jobs = enqueue_numbered(client, 12).await?;
    let patch = JobPatch::new().ready_at(u64::MAX).retry_limit(1).retention(RetentionPatch::new().dead_ms(9));
    let patched = client.patch_job(&jobs[0].id, patch).await?;
    assert_eq!((patched.status, patched.retention.unwrap().dead_ms), (JobStatus::Scheduled, Some(9)));
    let patched = client.patch_job(&jobs[0].id, JobPatch::new().ready_now().clear_retry_limit()).await?;
    assert_eq!((patched.status, patched.retry_limit), (JobStatus::Ready, None));

    assert_eq!(client.patch_all_jobs().priority(..=5).patch(JobPatch::new().move_to_queue("moved")).await?, 6);
    client.delete_job(&jobs[0].id).await?;
    assert!(client.delete_job(&jobs[0].id).await.unwrap_err().is_not_found());
    assert_eq!(client.delete_all_jobs().filter(".ids[0] % 2 == 1").await?, 6);
    let mut stream = client.take().queues(["moved"]).prefetch(9).await?;
    assert_eq!([next(&mut stream).await.id, next(&mut stream).await.id], [&*jobs[2].id, &*jobs[4].id]);
    Ok(())
}

async fn many_calls_share_one_connection(client: &Client) -> Outcome {
    let mut calls = tokio::task::JoinSet::new();
    for n in 0..1500 {
        let client = client.clone();
        calls.spawn(async move { client.enqueue(email(n)).await.unwrap() });
    }
    calls.join_all().await;
    assert_eq!(client.count_jobs().await?, 1500);
    Ok(())
}

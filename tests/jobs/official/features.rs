//! Unique jobs, batches and cron, none of which needs a licence here.

use serde_json::json;
use zizq::{BatchConfig, Client, CronEntry, RetentionConfig, UniqueKey, UniqueScope};

use super::{Outcome, Push, email, next};

in_both_formats![
    each_scope_holds_its_key_for_its_own_time,
    racing_enqueues_make_one_job,
    pushes_fold_until_the_batch_is_full_or_taken,
    a_cron_entry_fires,
    cron_groups_and_entries_are_managed,
];

async fn each_scope_holds_its_key_for_its_own_time(client: &Client) -> Outcome {
    // Whether the key is held while the job is ready, in flight and completed.
    let scopes = [
        (UniqueScope::Queued, [true, false, false]),
        (UniqueScope::Active, [true, true, false]),
        (UniqueScope::Exists, [true, true, true]),
    ];
    let mut stream = client.take().queues(["taken"]).await?;
    for (scope, held) in scopes {
        let key = UniqueKey::tagged_hash_of("email", format!("{scope:?}")).scope(scope);
        let is_held = async || {
            let rival = client.enqueue(email("rival")).queue("other").unique_key(key.clone()).await.unwrap();
            client.delete_all_jobs().queue(["other"]).await.unwrap();
            rival.duplicate.unwrap()
        };
        let kept = RetentionConfig { completed_ms: Some(3_600_000), dead_ms: None };
        let holder = client.enqueue(email("holder")).unique_key(key.clone()).retention(kept).await?;
        assert_eq!(holder.unique_key.as_ref(), Some(&key));
        let while_ready = is_held().await;
        client.patch_job(&holder.id, zizq::JobPatch::new().queue("taken")).await?;
        assert_eq!(next(&mut stream).await.id, holder.id);
        let while_in_flight = is_held().await;
        client.report_success(&holder.id).await?;
        assert_eq!([while_ready, while_in_flight, is_held().await], held, "{scope:?}");
        client.delete_job(&holder.id).await?;
        assert!(!is_held().await);
    }
    Ok(())
}

async fn racing_enqueues_make_one_job(client: &Client) -> Outcome {
    let mut racers = tokio::task::JoinSet::new();
    for n in 0..60 {
        let client = client.clone();
        racers.spawn(async move {
            let job = client.enqueue(email(n)).queue(format!("q{n}")).unique_key(UniqueKey::raw("once"));
            if n % 2 == 0 { job.await.unwrap() } else { client.enqueue_bulk().add(job).await.unwrap().remove(0) }
        });
    }
    let jobs = racers.join_all().await;
    assert!(jobs.iter().all(|job| job.id == jobs[0].id));
    assert_eq!(jobs.iter().filter(|job| job.duplicate == Some(false)).count(), 1);
    Ok(())
}

async fn pushes_fold_until_the_batch_is_full_or_taken(client: &Client) -> Outcome {
    let push = |ids: &[u64]| {
        client.enqueue(Push { ids: ids.into() }).batch(BatchConfig::at(".ids", 4).dedup().keyed_by("pushes"))
    };
    let first = push(&[3]).await?;
    let bulk = client.enqueue_bulk().add(push(&[1, 3])).add(push(&[7, 8, 9])).add(push(&[6])).await?;
    assert_eq!(bulk.iter().map(|job| job.folded.unwrap()).collect::<Vec<_>>(), [true, false, true]);
    assert_eq!((&bulk[0].id, &bulk[2].id), (&first.id, &bulk[1].id));

    let mut stream = client.take().prefetch(9).await?;
    assert_eq!(next(&mut stream).await.payload, Some(json!({"ids": [1, 3]})));
    assert_eq!(next(&mut stream).await.payload, Some(json!({"ids": [6, 7, 8, 9]})));
    assert_eq!(push(&[]).await?.folded, Some(false));
    Ok(())
}

async fn a_cron_entry_fires(client: &Client) -> Outcome {
    let entry = CronEntry::new("tick", "* * * * * *", client.enqueue(email("clock")).priority(9));
    client.replace_cron("clock").entry(entry).await?;
    let job = next(&mut client.take().await?).await;
    assert_eq!((job.payload, job.priority), (Some(json!({"to": "clock"})), 9));
    assert!(client.get_cron_entry("clock", "tick").await?.last_enqueue_at.is_some());
    Ok(())
}

async fn cron_groups_and_entries_are_managed(client: &Client) -> Outcome {
    let entry = |name: &str| CronEntry::new(name, "0 9 1 JAN *", client.enqueue(email(name)));
    let register = || client.replace_cron("a/b c").timezone("Asia/Tokyo").entry(entry("x")).entry(entry("y"));
    let group = register().await?;
    assert_eq!(group.entries[0].next_enqueue_at.unwrap() % 86_400_000, 0, "nine in Tokyo is midnight in UTC");
    assert_eq!(group.entries[1].job.payload, Some(json!({"to": "y"})));

    client.pause_cron("a/b c").await?;
    client.pause_cron_entry("a/b c", "y").await?;
    let again = register().await?;
    assert_eq!([again.paused, again.entries[0].paused, again.entries[1].paused], [true, false, true]);
    client.resume_cron("a/b c").await?;
    client.resume_cron_entry("a/b c", "y").await?;
    let resumed = client.get_cron("a/b c").await?;
    assert!(!resumed.paused && resumed.paused_at.is_some() && resumed.entries[1].resumed_at.is_some());

    assert!(client.add_cron_entry("a/b c", entry("x")).await.unwrap_err().is_conflict());
    assert_eq!(client.put_cron_entry("other", entry("z").timezone("UTC")).await?.timezone.as_deref(), Some("UTC"));
    client.delete_cron_entry("other", "z").await?;
    assert!(client.get_cron_entry("other", "z").await.unwrap_err().is_not_found());
    assert_eq!(client.list_crons().await?, ["a/b c", "other"]);
    client.delete_cron("other").await?;
    assert_eq!(client.delete_all_crons().await?, 1);
    Ok(())
}

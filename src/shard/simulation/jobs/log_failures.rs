//! Cron ticks, deliveries and pipelined requests while a log has failed or memory is exhausted.

use std::collections::BTreeSet;
use std::time::Duration;

use super::super::{Cluster, Crash, World, seeds};
use super::{job, queue, read_stream};
use crate::job::cron::{EntrySpec, GroupSpec};
use crate::job::payload::{Format, Payload};
use crate::job::{Acted, JOB_OVERHEAD, JobId, Key, NewJob, Queues, UniqueScope};
use crate::job_ops::{Jobs, Leases, TakeStream};

fn take_ready_ids(cluster: &mut Cluster<'_>) -> Vec<JobId> {
    let jobs = cluster.with_jobs(async |jobs| {
        Leases::new(&jobs.context).take_jobs(Queues::All, 10, Some(Duration::ZERO)).await.unwrap()
    });
    jobs.iter().map(|job| job.id).collect()
}

#[test]
fn cron_tick_whose_write_fails_fires_once_wherever_the_server_is_killed() {
    for seed in seeds() {
        let mut world = World::new(seed);
        let disk = world.disk.clone();
        let run_until_kill = |cluster: &mut Cluster<'_>| {
            let job = job(queue(cluster.random.usize(..8)), 0, None);
            let entry =
                EntrySpec { name: "e".into(), expression: "0 * * * *".into(), timezone: None, paused: None, job };
            let group = GroupSpec { entries: vec![entry], ..GroupSpec::default() };
            cluster.with_jobs(async |jobs| jobs.cron.put_group("g", group).await.unwrap());
            cluster.advance(Duration::from_mins(59));
            cluster.settle();
            cluster.advance(Duration::from_mins(1));
            // Either the write or its fsync fails.
            (0..cluster.random.usize(..12)).for_each(|_| _ = cluster.step());
            disk.set_failing(true);
            cluster.settle();
            let mut ids = take_ready_ids(cluster);
            disk.set_failing(false);
            for _ in 0..cluster.random.usize(..4) {
                cluster.advance(Duration::from_secs(10));
                (0..cluster.random.usize(..150)).for_each(|_| _ = cluster.step());
            }
            ids.extend(take_ready_ids(cluster));
            ids
        };
        let mut ids = BTreeSet::from_iter(world.run_server(run_until_kill).unwrap());
        world.crash(Crash::Kill);
        // Ids come from the clock, so a second job would otherwise get the id of the first.
        world.clock.advance(Duration::from_secs(1));
        let list_jobs = |cluster: &mut Cluster<'_>| {
            cluster.settle();
            cluster.all_jobs()
        };
        let stored_jobs = world.run_server(list_jobs).unwrap();
        ids.extend(stored_jobs.iter().map(|job| job.id));
        assert_eq!((ids.len(), stored_jobs.len()), (1, 1), "seed {seed}");
    }
}

#[test]
fn failed_log_delivers_no_job_until_a_checkpoint_clears_the_failure() {
    let mut world = World::new(1);
    let disk = world.disk.clone();
    let run_test = |cluster: &mut Cluster<'_>| {
        cluster.with_jobs(async |jobs| jobs.enqueuer.enqueue_bulk(vec![job(queue(0), 0, None); 3]).await.unwrap());
        disk.set_failing(true);
        cluster.with_jobs(async |jobs| jobs.queues.set_paused(queue(0), false).await.unwrap_err());
        let mut stream = TakeStream::new(&cluster.any_jobs().context, Queues::All, 10).unwrap();
        assert_eq!(read_stream(cluster, &mut stream, 1000), []);
        disk.set_failing(false);
        assert_eq!(read_stream(cluster, &mut stream, 10_000).len(), 3);
    };
    world.run_server(run_test).unwrap();
}

#[test]
fn pipelined_enqueues_are_admitted_as_if_sent_one_at_a_time() {
    let payload = Payload::from_stored(Format::Json, format!("\"{}\"", "x".repeat(100_000)).as_bytes());
    let create_job = |key| NewJob { payload: payload.clone(), ..job(queue(0), 0, key) };
    let unique_key = Key::Unique { key: "k".into(), scope: UniqueScope::Queued };
    // A duplicate takes no memory.
    for (job, expected_count) in [(create_job(None), 10), (create_job(Some(unique_key)), 100)] {
        let mut world = World::new(1);
        (world.config.server.cores, world.config.limits.max_memory) = (1, (job.weight() + JOB_OVERHEAD) * 21 / 2);
        let enqueue = async |jobs: Jobs| jobs.enqueuer.enqueue_requests(vec![vec![job]; 100]).await;
        let results = world.run_server(|cluster| cluster.with_jobs(enqueue)).unwrap();
        assert_eq!(results.iter().take_while(|result| result.is_ok()).count(), expected_count);
        assert!(results[expected_count..].iter().all(Result::is_err));
    }
}

#[test]
fn failed_log_refuses_only_the_pipelined_acks_of_its_own_shard() {
    let mut world = World::new(1);
    let disk = world.disk.clone();
    let run_test = |cluster: &mut Cluster<'_>| {
        let layout = cluster.cores[0].get_layout();
        let find_queue = |shard| (0..).map(queue).find(|queue| layout.owner_of(queue.as_bytes()) == shard).unwrap();
        let new_jobs: Vec<_> = layout.cores().map(|shard| job(find_queue(shard), 0, None)).collect();
        let results = cluster.with_jobs(async move |jobs| {
            jobs.enqueuer.enqueue_bulk(new_jobs).await.unwrap();
            let mut leases = Leases::new(&jobs.context);
            let leased = leases.take_jobs(Queues::All, 2, None).await.unwrap();
            disk.set_failing(true);
            jobs.queues.set_paused(leased[0].queue.clone(), false).await.unwrap_err();
            disk.set_failing(false);
            jobs.actions.start_acks(leased.iter().map(|job| job.id.into()).collect()).await.await
        });
        assert!(matches!(results[..], [Acted::Refused(_), Acted::Done]), "{results:?}");
    };
    world.run_server(run_test).unwrap();
}

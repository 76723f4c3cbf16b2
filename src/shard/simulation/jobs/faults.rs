//! Single faults that need the clock or the disk in hand.

use std::time::Duration;

use futures_lite::future::poll_once;

use super::super::{Cluster, Crash, World};
use super::{QUEUES, batch, job, queue, read_stream};
use crate::clock::Clock;
use crate::config::SyncMode;
use crate::job::cron::{EntrySpec, GroupSpec};
use crate::job::{Failure, Filter, JobError, Key, NewJob, Options, Queues, SLICE, Status, UniqueScope};
use crate::job_ops::{Jobs, Leases, TakeStream};
use crate::jq::{self, Jq};
use crate::layout::CoreId;
use crate::service::AdminRequest;
use crate::service::job::JobMessage;
use crate::shard::CheckpointCoordinator;

fn one_in_each_queue() -> Vec<NewJob> {
    (0..QUEUES).map(|number| job(queue(number), 0, None)).collect()
}

fn unique() -> NewJob {
    job(queue(0), 0, Some(Key::Unique { key: "k".into(), scope: UniqueScope::Queued }))
}

#[test]
fn a_clock_that_jumps_reorders_no_id_repeats_no_tick_or_lease_and_expires_no_lease() {
    let mut world = World::new(1);
    let clock = world.clock.clone();
    let ticks = |cluster: &mut Cluster<'_>| cluster.all_jobs().iter().filter(|job| job.queue == queue(1)).count();
    let take_timed = async |jobs: Jobs| {
        let options = Options { timeout_ms: Some(60_000), ..Options::default() }.shared();
        jobs.enqueuer.enqueue_job(NewJob { options, ..job(queue(0), 0, None) }).await.unwrap();
        let mut worker = Leases::new(&jobs.context);
        (worker.take_jobs(Queues::Named(vec![queue(0)]), 1, None).await.unwrap().remove(0), worker)
    };
    let first_life = |cluster: &mut Cluster<'_>| {
        let job = job(queue(1), 0, None);
        let entry =
            EntrySpec { name: "e".into(), expression: "*/30 * * * *".into(), timezone: None, paused: None, job };
        cluster.with_jobs(async |jobs| {
            jobs.cron.put_group("g", GroupSpec { entries: vec![entry], ..GroupSpec::default() }).await.unwrap()
        });
        cluster.advance(Duration::from_mins(31));
        cluster.settle();
        assert_eq!(ticks(cluster), 1);
        let (last, _worker) = cluster.with_jobs(take_timed);
        // It is gone, and a checkpoint has dropped its records, so nothing but a floor remembers its id.
        cluster.with_jobs(async move |jobs| jobs.actions.delete_job(last.id).await.unwrap());
        cluster.finish(cluster.cores[0].call_shard(CheckpointCoordinator::SHARD, AdminRequest::CreateBackup)).unwrap();
        last
    };
    let before = world.run_server(first_life).unwrap();
    world.crash(Crash::PowerCut);
    clock.set_wall(clock.wall() - Duration::from_hours(1));

    let second_life = |cluster: &mut Cluster<'_>| {
        for _ in 0..59 {
            cluster.advance(Duration::from_mins(1));
            cluster.settle();
        }
        let (after, _worker) = cluster.with_jobs(take_timed);
        assert!(after.id > before.id && after.lease > before.lease);
        assert_eq!(ticks(cluster), 1);

        clock.set_wall(clock.wall() + Duration::from_hours(24));
        // A step is followed once it has lasted 10 s.
        for delay_seconds in [1, 10] {
            cluster.advance(Duration::from_secs(delay_seconds));
            cluster.settle();
        }
        assert_eq!(ticks(cluster), 2);
        assert_eq!(
            cluster.with_jobs(async move |jobs| jobs.actions.get_job(after.id).await).unwrap().status,
            Status::InFlight
        );
    };
    world.run_server(second_life).unwrap();
}

#[test]
fn a_stalled_disk_shows_no_job_early_and_holds_up_no_worker_in_interval_mode() {
    let mut world = World::new(1);
    world.config.storage.sync = SyncMode::Interval;
    let live = |cluster: &mut Cluster<'_>| {
        cluster.with_jobs(async |jobs| jobs.enqueuer.enqueue_bulk(one_in_each_queue()).await.unwrap());
        cluster.is_disk_stalled = true;
        let jobs = cluster.any_jobs();
        let waiting = cluster.spawn(async move { jobs.enqueuer.enqueue_bulk(one_in_each_queue()).await });
        cluster.settle();
        let acknowledged = cluster.with_jobs(async |jobs| {
            let mut worker = Leases::new(&jobs.context);
            let taken = worker.take_jobs(Queues::All, 100, None).await.unwrap();
            jobs.actions.ack_jobs(taken.iter().map(|job| job.id.into()).collect()).await
        });
        assert_eq!((acknowledged, waiting.borrow().is_some()), (Ok(vec![true; QUEUES]), false));
        cluster.is_disk_stalled = false;
        cluster.settle();
        assert_eq!(cluster.all_jobs().len(), QUEUES);
    };
    world.run_server(live).unwrap();
}

#[test]
fn a_failing_disk_accepts_no_job_and_frees_its_keys() {
    let mut world = World::new(1);
    let disk = world.disk.clone();
    let live = |cluster: &mut Cluster<'_>| {
        cluster.with_jobs(async |jobs| jobs.enqueuer.enqueue_bulk(one_in_each_queue()).await.unwrap());
        disk.set_failing(true);
        for _ in 0..8 {
            assert!(matches!(
                cluster.with_jobs(async |jobs| jobs.enqueuer.enqueue_job(unique()).await),
                Err(JobError::Unavailable(_))
            ));
        }
        disk.set_failing(false);
        cluster.advance(Duration::from_secs(10));
        cluster.settle();
        cluster.with_jobs(async |jobs| jobs.enqueuer.enqueue_job(unique()).await.unwrap());
    };
    world.run_server(live).unwrap();
    world.crash(Crash::PowerCut);
    assert_eq!(world.run_server(|cluster| cluster.all_jobs()).unwrap().len(), QUEUES + 1);
}

#[test]
fn failed_log_refuses_every_change_before_applying_it() {
    let mut world = World::new(1);
    world.config.server.cores = 1;
    let disk = world.disk.clone();
    let run_test = |cluster: &mut Cluster<'_>| {
        let (id, _worker) = cluster.with_jobs(async |jobs| {
            jobs.enqueuer.enqueue_bulk(one_in_each_queue()).await.unwrap();
            jobs.cron.put_group("g", GroupSpec::default()).await.unwrap();
            let mut worker = Leases::new(&jobs.context);
            (worker.take_jobs(Queues::All, 1, None).await.unwrap()[0].id, worker)
        });
        let before = cluster.all_jobs();
        disk.set_failing(true);
        cluster.with_jobs(async move |jobs| {
            jobs.enqueuer.enqueue_job(unique()).await.unwrap_err();
            let errors = [
                jobs.actions.ack_jobs(vec![id.into()]).await.unwrap_err(),
                jobs.actions.fail_job(id.into(), Failure::default()).await.unwrap_err(),
                jobs.actions.delete_job(id).await.unwrap_err(),
                jobs.queries.delete_jobs(Filter::default()).await.unwrap_err(),
                jobs.queues.set_paused(queue(0), true).await.unwrap_err(),
                jobs.cron.delete_group("g").await.unwrap_err(),
            ];
            assert!(errors.iter().all(|error| matches!(error, JobError::Unavailable(_))), "{errors:?}");
            assert_eq!(jobs.cron.list_groups().await, ["g"]);
            jobs.queues.visit_queues(|queue| assert!(!queue.paused)).await;
        });
        assert_eq!(cluster.all_jobs(), before);
        disk.set_failing(false);
        cluster.advance(Duration::from_secs(10));
        cluster.settle();
        assert_eq!(cluster.with_jobs(async move |jobs| jobs.actions.ack_jobs(vec![id.into()]).await), Ok(vec![true]));
    };
    world.run_server(run_test).unwrap();
}

#[test]
fn nothing_is_confirmed_from_a_failure_until_the_checkpoint_that_mends_it_has_ended() {
    for steps in 0..100 {
        let mut world = World::new(steps);
        world.config.server.cores = 1;
        let disk = world.disk.clone();
        let live = |cluster: &mut Cluster<'_>| {
            let id = cluster.with_jobs(async |jobs| jobs.enqueuer.enqueue_job(unique()).await.unwrap()).job.id;
            disk.set_failing(true);
            cluster.with_jobs(async |jobs| jobs.queues.set_paused(queue(1), true).await.unwrap_err());
            disk.set_failing(false);
            cluster.advance(Duration::from_secs(10));
            (0..steps).for_each(|_| _ = cluster.step());
            cluster.with_jobs(async move |jobs| jobs.actions.delete_job(id).await.is_ok())
        };
        let is_confirmed = world.run_server(live).unwrap();
        world.crash(Crash::Kill);
        let is_gone = world.run_server(|cluster| cluster.all_jobs().is_empty()).unwrap();
        assert!(is_gone || !is_confirmed, "after {steps} steps");
    }
}

#[test]
fn a_caller_that_leaves_at_any_step_strands_no_key_and_no_job() {
    for steps in 0..60 {
        let live = |cluster: &mut Cluster<'_>| {
            let jobs = cluster.any_jobs();
            let mut worker = Leases::new(&jobs.context);
            let mut both = Box::pin(async {
                jobs.enqueuer.enqueue_job(unique()).await.unwrap();
                worker.take_jobs(Queues::All, 1, None).await.unwrap().len()
            });
            let mut taken = None;
            for _ in 0..steps {
                taken = taken.or_else(|| futures_lite::future::block_on(poll_once(&mut both)));
                cluster.step();
            }
            drop(both);
            cluster.settle();
            let statuses: Vec<_> = cluster.all_jobs().iter().map(|job| job.status).collect();
            let expected = if taken.is_some() { Status::InFlight } else { Status::Ready };
            assert_eq!(statuses, vec![expected; usize::from(steps > 0)], "after {steps} steps");
            cluster.with_jobs(async |jobs| jobs.enqueuer.enqueue_job(unique()).await.unwrap());
            cluster.assert_no_leaks();
        };
        World::new(steps).run_server(live).unwrap();
    }
}

/// Core 1 is in its new file when it logs a job, and core 2 still in its old one when it logs the job's end.
#[test]
fn a_job_that_ends_while_the_cores_change_files_stays_gone() {
    for steps in 0..80 {
        let mut world = World::new(steps);
        world.config.server.cores = 3;
        let live = |cluster: &mut Cluster<'_>| {
            let [coordinator, producer, owner] = [0, 1, 2].map(|core| cluster.cores[core].clone());
            let queue =
                (0..).map(queue).find(|queue| owner.get_layout().owner_of(queue.as_bytes()) == owner.get_id()).unwrap();
            cluster.settle();
            let checkpoint =
                cluster.spawn(coordinator.call_shard(CheckpointCoordinator::SHARD, AdminRequest::CreateBackup));
            (0..steps).for_each(|_| _ = cluster.step());

            // This fills the ring, so the order to change files may have to wait with the core that gives it.
            coordinator.send_oneway(CoreId(2), JobMessage::RemoveForwards(Vec::new()));
            cluster.descheduled = Some(2);
            cluster.settle();
            cluster.descheduled = Some(0);
            cluster.finish(async move {
                let id = Jobs::new(producer).enqueuer.enqueue_job(job(queue, 0, None)).await.unwrap().job.id;
                Jobs::new(owner).actions.delete_job(id).await.unwrap();
            });
            cluster.descheduled = None;
            cluster.run_until(|| checkpoint.borrow().is_some());
        };
        world.run_server(live).unwrap();
        world.crash(Crash::Kill);
        assert_eq!(world.run_server(|cluster| cluster.all_jobs()).unwrap(), [], "after {steps} steps");
    }
}

#[test]
fn a_cron_entry_that_cannot_get_jq_holds_up_no_other() {
    let mut world = World::new(1);
    let entry = |name: &str, key| {
        let job = job(queue(0), 0, key);
        EntrySpec { name: name.into(), expression: "* * * * * *".into(), timezone: None, paused: None, job }
    };
    let group =
        GroupSpec { entries: vec![entry("folds", Some(batch(0))), entry("plain", None)], ..GroupSpec::default() };
    let put =
        |cluster: &mut Cluster<'_>| cluster.with_jobs(async |jobs| jobs.cron.put_group("g", group).await.unwrap());
    world.run_server(put).unwrap();
    world.crash(Crash::Kill);

    world.jq = Jq::start(jq::Limits { processes: 0, ..(&world.config.jobs).into() }).unwrap();
    let live = |cluster: &mut Cluster<'_>| {
        cluster.advance(Duration::from_secs(1));
        cluster.settle();
        assert!(cluster.all_jobs().iter().any(|job| job.options().key.is_none()));
    };
    world.run_server(live).unwrap();
}

#[test]
fn a_stream_whose_unsent_jobs_have_all_gone_is_filled_again() {
    let live = |cluster: &mut Cluster<'_>| {
        let backlog = (0..SLICE as u32).map(|item| job(queue(0), item, None)).collect();
        cluster.with_jobs(async |jobs| jobs.enqueuer.enqueue_bulk(backlog).await.unwrap());
        let mut stream = TakeStream::new(&cluster.any_jobs().context, Queues::All, 0).unwrap();
        cluster.settle();
        cluster.with_jobs(async |jobs| jobs.queries.delete_jobs(Filter::default()).await.unwrap());
        cluster.with_jobs(async |jobs| jobs.enqueuer.enqueue_job(job(queue(0), 0, None)).await.unwrap());
        assert_eq!(read_stream(cluster, &mut stream, 1000).len(), 1);
    };
    World::new(1).run_server(live).unwrap();
}

//! Timeouts, with workers that hang, queue their jobs, or report late.

use std::time::Duration;

use super::super::{Cluster, World};
use super::{job, queue, read_stream};
use crate::job::{Failure, Held, JobError, JobId, JobView, NewJob, Options, Patch, Queues, Status};
use crate::job_ops::TakeStream;

fn make_timed_job(item: u32) -> NewJob {
    let options = Options { timeout_ms: Some(1000), retry_limit: Some(0), ..Options::default() }.shared();
    NewJob { options, ..job(queue(0), item, None) }
}

fn make_untimed_job() -> NewJob {
    job(queue(0), 0, None)
}

fn run_with_backlog(backlog: impl IntoIterator<Item = NewJob>, test: impl FnOnce(&mut Cluster<'_>)) {
    let backlog = Vec::from_iter(backlog);
    let mut world = World::new(1);
    (world.config.jobs.backoff_base, world.config.jobs.backoff_jitter) = (Duration::ZERO, Duration::ZERO);
    let run_test = |cluster: &mut Cluster<'_>| {
        cluster.with_jobs(async |jobs| jobs.enqueuer.enqueue_bulk(backlog).await.unwrap());
        test(cluster);
        cluster.assert_no_leaks();
    };
    world.run_server(run_test).unwrap();
}

impl Cluster<'_> {
    fn open_stream(&mut self, prefetch: usize) -> TakeStream {
        TakeStream::new(&self.any_jobs().context, Queues::All, prefetch).unwrap()
    }

    fn ack_job(&mut self, id: JobId) -> bool {
        self.with_jobs(async move |jobs| jobs.actions.ack_jobs(vec![id.into()]).await).unwrap()[0]
    }

    fn fail_job(&mut self, id: JobId) -> Result<Status, JobError> {
        self.with_jobs(async move |jobs| jobs.actions.fail_job(id.into(), Failure::default()).await)
            .map(|job| job.status)
    }

    /// The job's status, `attempts` and `lost_deliveries`.
    fn get_outcome(&mut self, id: JobId) -> (Status, u32, u32) {
        let JobView { status, progress, .. } =
            self.with_jobs(async move |jobs| jobs.actions.get_job(id).await).unwrap();
        (status, progress.attempts, progress.lost_deliveries)
    }
}

#[test]
fn hung_worker_costs_one_attempt_and_is_then_sent_one_job_a_minute() {
    for prefetch in [1, 10] {
        run_with_backlog((0..30).map(make_timed_job), |cluster| {
            let mut stream = cluster.open_stream(prefetch);
            assert_eq!(read_stream(cluster, &mut stream, 60_000).len(), prefetch + 1);
            assert_eq!(read_stream(cluster, &mut stream, 60_000).len(), 1);
            let outcomes: Vec<_> = cluster.all_jobs().iter().map(|job| (job.status, job.progress.attempts)).collect();
            assert_eq!(outcomes, [vec![(Status::Dead, 1)], vec![(Status::Ready, 0); 29]].concat());
        });
    }
}

#[test]
fn timeout_after_a_report_is_a_failure() {
    run_with_backlog((0..6).map(make_timed_job), |cluster| {
        let mut stream = cluster.open_stream(1);
        for _ in 0..3 {
            let sent = read_stream(cluster, &mut stream, 1500);
            assert_eq!(cluster.get_outcome(sent[0].id), (Status::Dead, 1, 0));
            assert!(cluster.ack_job(sent[1].id));
        }
    });
}

#[test]
fn timeout_before_sending_costs_nothing() {
    run_with_backlog([make_timed_job(0)], |cluster| {
        let _unread = cluster.open_stream(1);
        for _ in 0..30 {
            cluster.settle();
            cluster.advance(Duration::from_secs(2));
        }
        let progress = cluster.all_jobs()[0].progress;
        assert_eq!((progress.attempts, progress.lost_deliveries), (0, 0));
    });
}

#[test]
fn job_behind_a_long_one_is_sent_to_its_worker_once_and_loses_no_attempt() {
    for prefetch in [2, 10, 100] {
        run_with_backlog([make_untimed_job(), make_timed_job(1)], |cluster| {
            let mut stream = cluster.open_stream(prefetch);
            let sent = read_stream(cluster, &mut stream, 200_000);
            assert_eq!((sent.len(), cluster.get_outcome(sent[1].id).1), (2, 0));
            assert!(cluster.ack_job(sent[0].id));
            assert_eq!(read_stream(cluster, &mut stream, 900), []);
            let held = Held { id: sent[1].id, lease: sent[1].lease };
            assert_eq!(cluster.with_jobs(async move |jobs| jobs.actions.ack_jobs(vec![held]).await), Ok(vec![true]));
            assert_eq!(cluster.all_jobs(), []);
        });
    }
}

#[test]
fn job_behind_a_long_one_goes_to_an_idle_worker() {
    for prefetch in [2, 10] {
        run_with_backlog([make_untimed_job(), make_timed_job(1)], |cluster| {
            let mut busy_stream = cluster.open_stream(prefetch);
            let id = read_stream(cluster, &mut busy_stream, 100)[1].id;
            let mut idle_stream = cluster.open_stream(1);
            assert!(read_stream(cluster, &mut idle_stream, 3000).iter().any(|job| job.id == id));
        });
    }
}

#[test]
fn resumed_job_fails_at_its_timeout_once_it_has_started() {
    run_with_backlog([make_untimed_job(), make_timed_job(1)], |cluster| {
        let mut stream = cluster.open_stream(2);
        let sent = read_stream(cluster, &mut stream, 5000);
        assert!(cluster.ack_job(sent[0].id));
        assert_eq!(read_stream(cluster, &mut stream, 1200), []);
        assert_eq!(cluster.get_outcome(sent[1].id), (Status::Dead, 1, 0));
    });
}

#[test]
fn serial_worker_has_the_full_timeout_for_each_prefetched_job() {
    run_with_backlog((0..10).map(make_timed_job), |cluster| {
        let mut stream = cluster.open_stream(10);
        let sent = read_stream(cluster, &mut stream, 900);
        for job in &sent[..9] {
            assert_eq!(cluster.get_outcome(job.id), (Status::InFlight, 0, 0));
            assert!(cluster.ack_job(job.id));
            assert_eq!(read_stream(cluster, &mut stream, 900), []);
        }
        assert_eq!(cluster.get_outcome(sent[9].id), (Status::InFlight, 0, 0));
        read_stream(cluster, &mut stream, 200);
        assert_eq!(cluster.get_outcome(sent[9].id), (Status::Dead, 1, 0));
    });
}

#[test]
fn extension_or_report_on_a_later_job_makes_a_timeout_a_failure() {
    for is_extended in [true, false] {
        run_with_backlog([make_untimed_job(), make_timed_job(1), make_untimed_job()], |cluster| {
            let mut stream = cluster.open_stream(3);
            let ids: Vec<_> = read_stream(cluster, &mut stream, 500).iter().map(|job| job.id).collect();
            let timed_id = ids[1];
            match is_extended {
                true => cluster.with_jobs(async move |jobs| jobs.actions.extend_lease(timed_id.into()).await).unwrap(),
                false => assert!(cluster.ack_job(ids[2])),
            }
            read_stream(cluster, &mut stream, 1100);
            assert_eq!(cluster.get_outcome(timed_id), (Status::Dead, 1, 0));
        });
    }
}

#[test]
fn deleting_the_job_ahead_does_not_start_the_next() {
    run_with_backlog([make_untimed_job(), make_timed_job(1)], |cluster| {
        let mut stream = cluster.open_stream(1);
        let id = read_stream(cluster, &mut stream, 100)[0].id;
        cluster.with_jobs(async move |jobs| jobs.actions.delete_job(id).await).unwrap();
        let id = read_stream(cluster, &mut stream, 5000)[0].id;
        assert_eq!(cluster.get_outcome(id), (Status::Ready, 0, 1));
    });
}

#[test]
fn job_behind_a_deleted_one_does_not_resume() {
    run_with_backlog([make_untimed_job(), make_timed_job(1)], |cluster| {
        let mut stream = cluster.open_stream(1);
        let id = read_stream(cluster, &mut stream, 100)[0].id;
        cluster.with_jobs(async move |jobs| jobs.actions.delete_job(id).await).unwrap();
        let sent = read_stream(cluster, &mut stream, 70_000);
        assert_eq!((sent.len(), cluster.get_outcome(sent[0].id)), (2, (Status::Ready, 0, 2)));
    });
}

#[test]
fn job_whose_extension_was_refused_is_sent_again() {
    run_with_backlog([make_untimed_job(), make_timed_job(1)], |cluster| {
        let mut stream = cluster.open_stream(2);
        let sent = read_stream(cluster, &mut stream, 1500);
        let stale = Held { id: sent[1].id, lease: sent[1].lease };
        cluster.with_jobs(async move |jobs| jobs.actions.extend_lease(stale).await).unwrap_err();
        assert!(cluster.ack_job(sent[0].id));
        assert_eq!(Vec::from_iter(read_stream(cluster, &mut stream, 500).iter().map(|job| job.id)), [stale.id]);
    });
}

/// Has a job with one retry time out and be delivered again to the same stream, with 900 ms of its timeout left.
fn run_after_redelivery(test: impl FnOnce(&mut Cluster<'_>, &mut TakeStream, Held)) {
    let options = Options { timeout_ms: Some(1000), retry_limit: Some(1), ..Options::default() }.shared();
    run_with_backlog([NewJob { options, ..make_untimed_job() }], |cluster| {
        let mut stream = cluster.open_stream(1);
        let sent = read_stream(cluster, &mut stream, 2100);
        assert_eq!(sent.len(), 2);
        test(cluster, &mut stream, Held { id: sent[0].id, lease: sent[0].lease });
    });
}

#[test]
fn last_failure_without_a_lease_decides() {
    run_after_redelivery(|cluster, _, Held { id, .. }| {
        assert_eq!([cluster.fail_job(id), cluster.fail_job(id)], [Ok(Status::InFlight), Ok(Status::Dead)]);
    });
}

#[test]
fn timeout_of_the_holder_decides_after_an_ignored_failure() {
    run_after_redelivery(|cluster, stream, Held { id, .. }| {
        assert_eq!(cluster.fail_job(id), Ok(Status::InFlight));
        read_stream(cluster, stream, 1000);
        assert_eq!(cluster.get_outcome(id), (Status::Dead, 2, 0));
    });
}

#[test]
fn refused_report_with_a_lease_accounts_for_its_delivery() {
    run_after_redelivery(|cluster, _, stale| {
        assert_eq!(cluster.with_jobs(async move |jobs| jobs.actions.ack_jobs(vec![stale]).await), Ok(vec![false]));
        assert_eq!(cluster.fail_job(stale.id), Ok(Status::Dead));
    });
}

#[test]
fn unreported_delivery_moves_between_cores_and_outlives_its_job() {
    run_after_redelivery(|cluster, _, Held { id, .. }| {
        let layout = cluster.cores[0].get_layout();
        let birth_core = layout.owner_of_slot(id.birth_slot());
        let queue = (0..).map(queue).find(|queue| layout.owner_of(queue.as_bytes()) != birth_core);
        cluster
            .with_jobs(async move |jobs| jobs.actions.patch_job(id, Patch { queue, ..Patch::default() }).await)
            .unwrap();
        assert!(cluster.ack_job(id));
        assert!(cluster.with_jobs(async move |jobs| jobs.actions.get_job(id).await).is_err());
        assert!(cluster.fail_job(id).is_err());
        cluster.assert_no_leaks();
    });
}

#[test]
fn lease_does_not_expire_while_the_log_refuses_reports() {
    let mut world = World::new(1);
    world.config.server.cores = 1;
    let disk = world.disk.clone();
    let run_test = |cluster: &mut Cluster<'_>| {
        cluster.with_jobs(async |jobs| jobs.enqueuer.enqueue_job(make_timed_job(0)).await.unwrap());
        let mut stream = cluster.open_stream(1);
        let id = read_stream(cluster, &mut stream, 100)[0].id;
        disk.set_failing(true);
        cluster.with_jobs(async |jobs| jobs.queues.set_paused(queue(1), true).await.unwrap_err());
        read_stream(cluster, &mut stream, 5000);
        assert_eq!(cluster.get_outcome(id), (Status::InFlight, 0, 0));
        disk.set_failing(false);
        read_stream(cluster, &mut stream, 60_000);
        assert_eq!(cluster.get_outcome(id), (Status::Dead, 1, 0));
    };
    world.run_server(run_test).unwrap();
}

#[test]
fn unreported_deliveries_of_one_worker_are_bounded() {
    let mut world = World::new(1);
    world.config.jobs.max_prefetch = 3;
    let run_test = |cluster: &mut Cluster<'_>| {
        let mut stream = cluster.open_stream(2);
        let mut memory_samples = Vec::new();
        for _ in 0..10 {
            let retention = Some(crate::job::Retention { dead_ms: Some(0), completed_ms: None });
            let options = Options { retention, ..Options::or_none(&make_timed_job(0).options).clone() }.shared();
            let backlog = vec![NewJob { options, ..make_untimed_job() }, make_untimed_job()];
            cluster.with_jobs(async |jobs| jobs.enqueuer.enqueue_bulk(backlog).await.unwrap());
            let sent = read_stream(cluster, &mut stream, 100);
            assert!(cluster.ack_job(sent[1].id));
            read_stream(cluster, &mut stream, 1200);
            let sizes = cluster.cores.iter().map(|core| core.with_jobs(|jobs, _| jobs.measure_state_size()));
            memory_samples.push(sizes.sum::<usize>());
        }
        assert!(memory_samples[1] < memory_samples[2] && memory_samples[2] == memory_samples[9], "{memory_samples:?}");
    };
    world.run_server(run_test).unwrap();
}

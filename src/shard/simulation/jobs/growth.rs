//! Work grows in proportion to the input. It is measured in jobs and indexes visited.

use std::time::Duration;

use super::super::{Cluster, World};
use super::{job, queue};
use crate::job::{Filter, Key, NewJob, Outcome, Queues, Status, UniqueScope};
use crate::job_ops::Leases;

/// Runs `operate` at `size` and at ten times `size`.
fn assert_linear_growth(size: usize, operate: impl Fn(&mut Cluster<'_>, usize)) {
    let [small_count, large_count] = [size, 10 * size].map(|size| {
        let mut world = World::new(1);
        (world.config.server.cores, world.config.storage.checkpoint_garbage) = (1, 1 << 30);
        let count_visits = |cluster: &mut Cluster<'_>| {
            operate(cluster, size);
            cluster.cores[0].with_jobs(|jobs, _| jobs.get_store().visit_count.get())
        };
        world.run_server(count_visits).unwrap()
    });
    assert!(small_count >= size && large_count <= 15 * small_count, "{small_count} visits, then {large_count}");
}

fn make_unique_job() -> NewJob {
    job(queue(0), 0, Some(Key::Unique { key: "k".into(), scope: UniqueScope::Queued }))
}

#[test]
fn delete_by_status_is_linear_in_the_number_of_priorities() {
    const QUEUE_COUNT: usize = 500;
    for queues in [None, Some(Vec::from_iter((0..QUEUE_COUNT).map(queue)))] {
        assert_linear_growth(10, |cluster, priority_count| {
            let job_count = QUEUE_COUNT * priority_count;
            let make_job =
                |index| NewJob { priority: (index / QUEUE_COUNT) as u16, ..job(queue(index % QUEUE_COUNT), 0, None) };
            let backlog = (0..job_count).map(make_job).collect();
            let filter = Filter { queues: queues.clone(), statuses: Some(vec![Status::Ready]), ..Filter::default() };
            cluster.with_jobs(async |jobs| jobs.enqueuer.enqueue_bulk(backlog).await.unwrap());
            assert_eq!(cluster.with_jobs(async |jobs| jobs.queries.delete_jobs(filter).await), Ok(job_count as u64));
        });
    }
}

#[test]
fn enqueues_are_linear_with_many_jobs_under_one_key_in_flight_or_returned() {
    assert_linear_growth(30, |cluster, job_count| {
        let worker = cluster.with_jobs(async move |jobs| {
            let mut worker = Leases::new(&jobs.context);
            for _ in 0..job_count {
                assert_eq!(jobs.enqueuer.enqueue_job(make_unique_job()).await.unwrap().outcome, Outcome::Created);
                worker.take_jobs(Queues::All, 1, Some(Duration::ZERO)).await.unwrap();
            }
            worker
        });
        drop(worker);
        cluster.settle();
        cluster.with_jobs(async move |jobs| {
            for _ in 0..job_count {
                assert_eq!(jobs.enqueuer.enqueue_job(make_unique_job()).await.unwrap().outcome, Outcome::Duplicate);
            }
        });
    });
}

#[test]
fn holder_of_a_key_is_found_behind_many_newer_jobs_in_flight() {
    let run_test = |cluster: &mut Cluster<'_>| {
        let (ids, worker) = cluster.with_jobs(async |jobs| {
            let (mut ids, mut worker) = (Vec::new(), Leases::new(&jobs.context));
            for priority in (0..40).rev() {
                ids.push(jobs.enqueuer.enqueue_job(NewJob { priority, ..make_unique_job() }).await.unwrap().job.id);
                worker.take_jobs(Queues::All, 1, None).await.unwrap();
            }
            (ids, worker)
        });
        drop(worker);
        cluster.settle();
        let enqueued = cluster.with_jobs(async |jobs| {
            let mut worker = Leases::new(&jobs.context);
            assert_eq!(worker.take_jobs(Queues::All, 39, None).await.unwrap().len(), 39);
            jobs.enqueuer.enqueue_job(make_unique_job()).await.unwrap()
        });
        assert_eq!((enqueued.outcome, enqueued.job.id), (Outcome::Duplicate, ids[0]));
        cluster.settle();
        cluster.assert_no_leaks();
    };
    World::new(1).run_server(run_test).unwrap();
}

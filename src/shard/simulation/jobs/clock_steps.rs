//! Jobs while the wall clock steps away and back.

use std::time::Duration;

use super::super::{Cluster, Crash, World};
use super::{job, queue};
use crate::clock::Clock;
use crate::job::cron::{EntrySpec, GroupSpec};
use crate::job::{Failure, JobView, Millis, NewJob, Queues, Status};
use crate::job_ops::Leases;

const YEAR: Duration = Duration::from_hours(365 * 24);
const DAY_MS: Millis = 86_400_000;

impl Cluster<'_> {
    fn run_for_seconds(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.advance(Duration::from_secs(1));
            self.settle();
        }
    }

    fn get_wall_ms(&self) -> Millis {
        self.clock.wall().as_millis() as Millis
    }

    /// Enqueues a job in queue 1, takes it and reports a failure.
    fn fail_new_job(&mut self, kill: bool) -> JobView {
        self.with_jobs(async move |jobs| {
            let id = jobs.enqueuer.enqueue_job(job(queue(1), 0, None)).await.unwrap().job.id;
            let mut worker = Leases::new(&jobs.context);
            worker.take_jobs(Queues::Named(vec![queue(1)]), 1, None).await.unwrap();
            jobs.actions.fail_job(id.into(), Failure { kill, ..Failure::default() }).await.unwrap()
        })
    }

    fn enqueue_at(&mut self, ready_at: Option<Millis>) {
        self.with_jobs(async move |jobs| {
            jobs.enqueuer.enqueue_job(NewJob { ready_at, ..job(queue(0), 0, None) }).await.unwrap()
        });
    }

    /// It is first due half an hour after the simulation's start.
    fn add_hourly_entry(&mut self) {
        let (name, expression, job) = ("e".into(), "30 * * * *".into(), job(queue(0), 0, None));
        let entries = vec![EntrySpec { name, expression, timezone: Some("UTC".into()), paused: None, job }];
        let spec = GroupSpec { entries, ..GroupSpec::default() };
        self.with_jobs(async |jobs| jobs.cron.put_group("g", spec).await.unwrap());
    }

    fn list_statuses(&mut self) -> Vec<Status> {
        self.all_jobs().iter().map(|job| job.status).collect()
    }

    /// The age of the oldest ready job in queue 0.
    fn get_age_seconds(&mut self) -> u64 {
        self.with_jobs(async |jobs| {
            let mut ages = Vec::new();
            jobs.queues.visit_queues(|stats| ages.push(stats.oldest_ready_age_ms)).await;
            ages[0].unwrap() / 1000
        })
    }
}

#[test]
fn brief_step_purges_nothing_delivers_nothing_early_and_is_stored_nowhere() {
    for is_forward in [true, false] {
        let run_test = |cluster: &mut Cluster<'_>| {
            let start_ms = cluster.get_wall_ms();
            cluster.fail_new_job(true);
            cluster.enqueue_at(Some(start_ms + DAY_MS));
            cluster.run_for_seconds(1);
            let wall = cluster.clock.wall();
            cluster.clock.set_wall(if is_forward { wall + YEAR } else { wall - YEAR });
            cluster.run_for_seconds(2);
            let (dead, retried) = (cluster.fail_new_job(true), cluster.fail_new_job(false));
            cluster.enqueue_at(None);
            cluster.clock.set_wall(wall + Duration::from_secs(2));
            cluster.run_for_seconds(5);

            let expected = [Status::Dead, Status::Scheduled, Status::Dead, Status::Scheduled, Status::Ready];
            assert_eq!(cluster.list_statuses(), expected);
            assert_eq!(cluster.get_age_seconds(), 5);
            for time in [dead.id.created_at(), dead.progress.purge_at.unwrap() - 7 * DAY_MS, retried.ready_at] {
                assert!((start_ms..start_ms + 60_000).contains(&time), "{time} is not soon after {start_ms}");
            }
        };
        World::new(1).run_server(run_test).unwrap();
    }
}

#[test]
fn brief_step_fires_no_cron_entry_and_moves_no_run() {
    for step in [Duration::from_hours(2), YEAR] {
        let run_test = |cluster: &mut Cluster<'_>| {
            cluster.add_hourly_entry();
            cluster.clock.set_wall(cluster.clock.wall() + step);
            cluster.run_for_seconds(2);
            cluster.clock.set_wall(cluster.clock.wall() - step);
            cluster.run_for_seconds(15);
            assert_eq!(cluster.list_statuses(), []);

            cluster.advance(Duration::from_mins(30));
            cluster.settle();
            assert_eq!(cluster.list_statuses(), [Status::Ready]);
        };
        World::new(1).run_server(run_test).unwrap();
    }
}

#[test]
fn cron_resumes_when_the_clock_returns_from_a_year_ahead() {
    for restarts in [false, true] {
        let check_next_tick = |cluster: &mut Cluster<'_>| {
            cluster.run_for_seconds(15);
            assert_eq!(cluster.list_statuses().len(), 1);
            cluster.advance(Duration::from_mins(30));
            cluster.settle();
            assert_eq!(cluster.list_statuses().len(), 2);
        };
        let mut world = World::new(1);
        let step_and_return = |cluster: &mut Cluster<'_>| {
            cluster.add_hourly_entry();
            cluster.clock.set_wall(cluster.clock.wall() + YEAR);
            cluster.run_for_seconds(15);
            cluster.clock.set_wall(cluster.clock.wall() - YEAR);
            if !restarts {
                check_next_tick(cluster);
            }
        };
        world.run_server(step_and_return).unwrap();
        if restarts {
            world.crash(Crash::Kill);
            world.run_server(check_next_tick).unwrap();
        }
    }
}

#[test]
fn lasting_step_is_followed_by_schedules_first_and_by_purges_later() {
    let run_test = |cluster: &mut Cluster<'_>| {
        cluster.fail_new_job(true);
        cluster.enqueue_at(Some(cluster.get_wall_ms() + DAY_MS));
        cluster.run_for_seconds(1);
        cluster.clock.set_wall(cluster.clock.wall() + YEAR);
        cluster.run_for_seconds(12);
        assert_eq!(cluster.list_statuses(), [Status::Dead, Status::Ready]);
        cluster.run_for_seconds(300);
        assert_eq!(cluster.list_statuses(), [Status::Ready]);
    };
    World::new(1).run_server(run_test).unwrap();
}

#[test]
fn ages_are_right_while_ids_are_ahead_of_the_clock() {
    let run_test = |cluster: &mut Cluster<'_>| {
        cluster.run_for_seconds(1);
        cluster.clock.set_wall(cluster.clock.wall() + YEAR);
        cluster.run_for_seconds(60);
        cluster.enqueue_at(None);
        cluster.clock.set_wall(cluster.clock.wall() - YEAR);
        cluster.run_for_seconds(12);
        cluster.enqueue_at(None);
        cluster.run_for_seconds(30);
        assert!(cluster.all_jobs()[1].id.created_at() > cluster.get_wall_ms() + DAY_MS);
        assert_eq!(cluster.get_age_seconds(), 30);
    };
    World::new(1).run_server(run_test).unwrap();
}

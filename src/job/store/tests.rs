//! The rules, with the clock moved by hand.

use std::time::Duration;

use super::*;
use crate::job::payload::{Format, Payload};
use crate::job::*;

const START: Millis = 1_800_000_000_000;
const WORKER: ConsumerId = consumer(0);

const fn consumer(number: u64) -> ConsumerId {
    ConsumerId { core: 0, number }
}

fn name(text: &str) -> Name {
    Name::new(text).unwrap()
}

fn named(queues: &[&str]) -> Queues {
    Queues::Named(queues.iter().map(|queue| name(queue)).collect())
}

fn job_in(queue: &str) -> NewJob {
    let payload = Payload::from_stored(Format::Json, b"{}");
    NewJob { queue: name(queue), kind: name("work"), payload, priority: 5, ready_at: None, options: None }
}

fn job_with(options: Options) -> NewJob {
    NewJob { options: options.shared(), ..job_in("q") }
}

fn batch_job() -> NewJob {
    let batch = Batch { key: "k".into(), when: "true".into(), fold: "$new".into() };
    job_with(Options { key: Some(Key::Batch(batch)), ..Options::default() })
}

struct JobFixture {
    store: JobStore,
    now: Now,
}

impl JobFixture {
    fn new() -> Self {
        let now = Now::new(START, Instant::now());
        Self { store: JobStore::new(JobsConfig::default(), Arc::default(), 1), now }
    }

    fn enqueue(&mut self, new: NewJob) -> JobId {
        let job = Job::new(JobId::new(self.store.counters.ids.advance(self.now.wall, 1), 0), new, self.now.wall);
        job.write_whole(&[], &mut self.store.effects.log);
        let id = job.id;
        self.store.insert_all(vec![job]);
        self.store.settle();
        id
    }

    fn lease_jobs(&mut self, consumer: ConsumerId, queues: Queues, count: usize) -> Vec<JobView> {
        let request = LeaseRequest { consumer, queues: Arc::new(queues), count, spare: 0, may_resume: false };
        let leased = self.store.lease_jobs(request, self.now);
        self.store.settle();
        leased.jobs
    }

    fn take(&mut self) -> Option<JobView> {
        self.lease_jobs(WORKER, Queues::All, 1).pop()
    }

    fn act(&mut self, target: impl Into<Target>, action: Action) -> Acted {
        let acted = self.store.act(target.into(), &action, None, |slot| slot == 0, self.now);
        self.store.settle();
        acted
    }

    fn view(&mut self, id: JobId, action: Action) -> JobView {
        match self.act(id, action) {
            Acted::View(view) => *view,
            other => panic!("{other:?}"),
        }
    }

    fn get(&mut self, id: JobId) -> JobView {
        self.view(id, Action::Get)
    }

    fn patch(&mut self, id: JobId, patch: Patch) -> JobView {
        self.view(id, Action::Patch { patch, slot: None })
    }

    fn take_and_fail(&mut self, failure: Failure) -> JobView {
        let id = self.take().unwrap().id;
        self.view(id, Action::Fail(failure))
    }

    fn advance(&mut self, ms: u64) {
        self.now = Now::new(self.now.wall + ms, self.now.instant + Duration::from_millis(ms));
        self.store.run_timers(self.now);
        self.store.settle();
    }

    fn woken(&mut self) -> Vec<u64> {
        self.store.effects.woken.drain(..).map(|consumer| consumer.number).collect()
    }
}

#[test]
fn jobs_leave_by_priority_then_id_across_queues() {
    for queues in [Queues::All, named(&["b", "a", "absent"])] {
        let mut fixture = JobFixture::new();
        let ids = [("a", 9), ("b", 1), ("a", 1), ("b", 9), ("b", 0)]
            .map(|(queue, priority)| fixture.enqueue(NewJob { priority, ..job_in(queue) }));
        let taken: Vec<_> =
            [2, 10].iter().flat_map(|&count| fixture.lease_jobs(WORKER, queues.clone(), count)).collect();
        assert_eq!(taken.iter().map(|job| job.id).collect::<Vec<_>>(), [4, 1, 2, 0, 3].map(|index| ids[index]));
    }
}

#[test]
fn a_scheduled_job_is_never_early() {
    let mut fixture = JobFixture::new();
    let id = fixture.enqueue(NewJob { ready_at: Some(START + 100), ..job_in("q") });
    fixture.advance(99);
    assert_eq!(fixture.take(), None);
    fixture.advance(1);
    assert_eq!(fixture.woken(), [0]);
    assert_eq!(fixture.take().unwrap().id, id);
}

#[test]
fn a_flood_of_due_jobs_does_not_hold_up_another_queue() {
    let mut fixture = JobFixture::new();
    for _ in 0..10 * SLICE {
        fixture.enqueue(NewJob { ready_at: Some(START + 1), ..job_in("flood") });
    }
    let lone = fixture.enqueue(NewJob { ready_at: Some(START + 2), ..job_in("lone") });
    fixture.advance(1);
    fixture.advance(1);
    assert_eq!(fixture.get(lone).status, Status::Ready);
    assert!(fixture.store.totals().counts[Status::Ready as usize] <= 3 * SLICE as u64);
}

#[test]
fn failures_back_off_until_the_limit_and_the_dead_job_is_purged() {
    let mut fixture = JobFixture::new();
    let backoff = Some(Backoff { base_ms: 100, exponent: 3.0, jitter_ms: 0 });
    let retention = Some(Retention { dead_ms: Some(50), completed_ms: None });
    let id = fixture.enqueue(job_with(Options { retry_limit: Some(2), backoff, retention, ..Options::default() }));
    for delay in [1100, 8100] {
        let failed = fixture.take_and_fail(Failure::default());
        assert_eq!((failed.status, failed.ready_at), (Status::Scheduled, fixture.now.wall + delay));
        fixture.advance(delay);
    }
    let dead = fixture.take_and_fail(Failure::default());
    assert_eq!((dead.status, dead.progress.attempts), (Status::Dead, 3));
    assert!(matches!(fixture.act(id, Action::GetErrors), Acted::Errors(errors) if errors.len() == 3));

    fixture.now = Now::new(fixture.now.wall + 50, fixture.now.instant);
    assert_eq!(fixture.act(id, Action::Get), Acted::Missing, "hidden before it is swept");
    assert_eq!(fixture.store.count(&Filter::default(), fixture.now), None);
    fixture.advance(0);
    assert_eq!(fixture.store.count(&Filter::default(), fixture.now), Some(0));
    assert_eq!(fixture.store.stored_bytes(), 0);
}

#[test]
fn kill_beats_retry_at_which_beats_the_limit() {
    let mut fixture = JobFixture::new();
    fixture.enqueue(job_with(Options { retry_limit: Some(0), ..Options::default() }));
    assert_eq!(fixture.take_and_fail(Failure { retry_at: Some(1), ..Failure::default() }).status, Status::Scheduled);
    fixture.advance(0);
    assert_eq!(
        fixture.take_and_fail(Failure { retry_at: Some(1), kill: true, ..Failure::default() }).status,
        Status::Dead
    );
}

#[test]
fn failures_stop_taking_memory_once_it_is_short() {
    let mut fixture = JobFixture::new();
    let id = fixture.enqueue(job_in("q"));
    fixture.store.is_short_of_memory = true;
    let sizes = [(); 3].map(|()| {
        fixture.take_and_fail(Failure { message: "é".repeat(50_000), retry_at: Some(0), ..Failure::default() });
        fixture.advance(0);
        fixture.store.stored_bytes()
    });
    assert!(sizes[0] < 1000 && sizes[2] == sizes[0], "{sizes:?}");
    assert!(matches!(fixture.act(id, Action::GetErrors), Acted::Errors(errors) if errors[0].attempt == 3));
}

#[test]
fn time_arithmetic_saturates() {
    let mut fixture = JobFixture::new();
    let retention = Some(Retention { completed_ms: Some(u64::MAX), dead_ms: None });
    let backoff = Some(Backoff { base_ms: u32::MAX, exponent: f32::MAX, jitter_ms: u32::MAX });
    let id =
        fixture.enqueue(job_with(Options { retention, backoff, timeout_ms: Some(u64::MAX), ..Options::default() }));
    fixture.take_and_fail(Failure { retry_at: Some(0), ..Failure::default() });
    fixture.advance(0);
    assert_eq!(fixture.take_and_fail(Failure::default()).ready_at, u64::MAX);
    fixture.view(id, Action::Retry);
    fixture.take();
    fixture.act(id, Action::Ack);
    assert_eq!(fixture.get(id).progress.purge_at, Some(u64::MAX));
}

#[test]
fn only_a_lease_that_is_past_its_timeout_fails() {
    let mut fixture = JobFixture::new();
    let timed = job_with(Options { timeout_ms: Some(1000), ..Options::default() });
    let ids = [timed.clone(), timed, job_in("q")].map(|job| fixture.enqueue(job));
    fixture.lease_jobs(WORKER, Queues::All, 3);
    fixture.advance(999);
    assert_eq!(fixture.act(ids[1], Action::Extend), Acted::Done);
    fixture.store.effects.lease_events.clear();
    fixture.now.wall += 86_400_000;
    fixture.advance(0);
    assert_eq!(fixture.store.effects.lease_events, [], "leases ignore the wall clock");
    fixture.advance(1);
    assert_eq!(fixture.store.effects.lease_events.len(), 1);
    let results = ids.map(|id| fixture.act(id, Action::Expire { has_started: true }));
    assert_eq!(results, [Acted::Done, Acted::Passed, Acted::Passed]);
    assert_eq!(ids.map(|id| fixture.get(id).status), [Status::Scheduled, Status::InFlight, Status::InFlight]);
}

#[test]
fn late_ack_does_not_complete_a_redelivered_job() {
    let mut fixture = JobFixture::new();
    let id = fixture.enqueue(job_in("q"));
    let first = fixture.take().unwrap().lease;
    fixture.act(id, Action::Release { lost: true });
    let second = fixture.take().unwrap().lease;
    assert_eq!(fixture.act(Held { id, lease: first }, Action::Ack), Acted::Passed);
    assert_eq!(fixture.act(Held { id, lease: second }, Action::Ack), Acted::Done);
    let expected = [(WORKER, first.unwrap(), LeaseEvent::Revoked), (WORKER, second.unwrap(), LeaseEvent::Reported)];
    assert_eq!(fixture.store.effects.lease_events, expected);
}

#[test]
fn a_job_that_keeps_losing_its_worker_is_put_off_and_then_kept_dead() {
    let mut fixture = JobFixture::new();
    let id = fixture.enqueue(job_in("q"));
    for lost in 1..25u64 {
        fixture.take().unwrap();
        fixture.act(id, Action::Release { lost: true });
        let delay = fixture.get(id).ready_at.saturating_sub(fixture.now.wall);
        let typical = lost.saturating_sub(2).pow(2) * 1000;
        assert!((typical / 2..=typical * 3 / 2).contains(&delay), "{delay} ms after loss {lost}");
        fixture.advance(delay);
    }
    fixture.take().unwrap();
    fixture.act(id, Action::Release { lost: true });
    let JobView { status, progress, .. } = fixture.get(id);
    assert_eq!((status, progress.lost_deliveries, progress.attempts, progress.purge_at), (Status::Dead, 25, 0, None));
    assert!(
        matches!(fixture.act(id, Action::GetErrors), Acted::Errors(errors) if errors[0].message.contains("25 times"))
    );
}

#[test]
fn a_job_put_off_while_in_flight_comes_back_scheduled() {
    let mut fixture = JobFixture::new();
    let id = fixture.enqueue(job_in("q"));
    fixture.take();
    assert_eq!(
        fixture.patch(id, Patch { ready_at: Some(Some(START + 10)), ..Patch::default() }).status,
        Status::InFlight
    );
    fixture.act(id, Action::Release { lost: false });
    assert_eq!(fixture.get(id).status, Status::Scheduled);
}

#[test]
fn retention_is_patched_member_by_member() {
    let mut fixture = JobFixture::new();
    let id = fixture.enqueue(job_in("q"));
    let mut patch = |completed_ms, dead_ms| {
        let retention = Some(Some(RetentionPatch { completed_ms, dead_ms }));
        fixture.patch(id, Patch { retention, ..Patch::default() }).options().retention
    };
    patch(Some(Some(1)), None);
    assert_eq!(patch(None, Some(Some(2))), Some(Retention { completed_ms: Some(1), dead_ms: Some(2) }));
    assert_eq!(patch(Some(None), Some(None)), None);
}

#[test]
fn idle_consumers_are_woken_in_turn_and_no_more_than_needed() {
    let mut fixture = JobFixture::new();
    for number in 0..100 {
        fixture.lease_jobs(consumer(number), if number % 2 == 0 { Queues::All } else { named(&["q"]) }, 1);
    }
    fixture.enqueue(job_in("q"));
    assert_eq!(fixture.woken(), [0]);
    fixture.store.stop_waiting(consumer(0));
    fixture.store.settle();
    assert_eq!(fixture.woken(), [1], "the next is woken in place of one that left");
    assert_eq!(fixture.lease_jobs(consumer(1), named(&["q"]), 1).len(), 1);
    assert_eq!(fixture.woken(), [0; 0]);
}

#[test]
fn a_paused_queue_gives_nothing_until_it_is_resumed() {
    let mut fixture = JobFixture::new();
    fixture.store.set_paused(&name("q"), true, fixture.now);
    fixture.enqueue(job_in("q"));
    assert_eq!(fixture.take(), None);
    fixture.store.set_paused(&name("q"), false, fixture.now);
    fixture.store.settle();
    assert_eq!(fixture.woken(), [0]);
    assert!(fixture.take().is_some());
}

#[test]
fn a_worker_that_meets_a_fold_gets_its_result_and_closes_the_batch() {
    let mut fixture = JobFixture::new();
    let id = fixture.enqueue(batch_job());
    assert!(matches!(fixture.act(id, Action::BeginFold), Acted::Folding(_)));
    assert_eq!(fixture.take(), None);
    assert_eq!(fixture.act(id, Action::Delete), Acted::Busy);
    let payload = Payload::from_stored(Format::Json, b"[1]");
    fixture.store.end_fold(FoldEnd { id, payload: payload.clone(), open: true });
    fixture.store.settle();
    assert_eq!(fixture.woken(), [0]);
    assert_eq!(fixture.act(id, Action::BeginFold), Acted::Passed);
    assert_eq!(fixture.take().unwrap().payload, payload);
}

#[test]
fn a_job_in_flight_moves_with_its_lease_and_its_errors() {
    let (mut here, mut there) = (JobFixture::new(), JobFixture::new());
    let id = here.enqueue(job_in("q"));
    here.take_and_fail(Failure { retry_at: Some(0), ..Failure::default() });
    here.advance(0);
    let lease = here.take().unwrap().lease;
    here.act(id, Action::Patch { patch: Patch { queue: Some(name("far")), ..Patch::default() }, slot: Some(1) });
    assert_eq!((here.act(id, Action::Get), here.store.stored_bytes()), (Acted::Moved(1), 0));

    there.store.receive_transfer(here.store.effects.transfers.pop().unwrap().1);
    assert!(matches!(there.act(id, Action::GetErrors), Acted::Errors(errors) if errors.len() == 1));
    assert_eq!(there.act(Held { id, lease }, Action::Ack), Acted::Done);
    assert_eq!(there.store.effects.obsolete_forwards, [id]);
}

#[test]
fn the_oldest_ready_job_is_found_behind_younger_and_more_urgent_ones() {
    let mut fixture = JobFixture::new();
    fixture.enqueue(NewJob { priority: 9, ready_at: Some(0), ..job_in("q") });
    fixture.advance(5000);
    fixture.enqueue(job_in("q"));
    assert_eq!(fixture.store.queue_stats(None, fixture.now.wall)[0].oldest_ready_age_ms, Some(5000));
}

#[test]
fn every_index_gives_the_same_pages_as_reading_all_jobs() {
    let (mut fixture, mut random) = (JobFixture::new(), fastrand::Rng::with_seed(3));
    for _ in 0..300 {
        let (priority, ready_at) = (random.u16(..4), random.bool().then_some(START + 1));
        fixture.enqueue(NewJob { priority, ready_at, ..job_in(["a", "b", "c"][random.usize(..3)]) });
    }
    fixture.lease_jobs(WORKER, Queues::All, 50);
    let all: Vec<_> = fixture.store.jobs.iter().map(|(_, job)| job.clone()).collect();
    for _ in 0..200 {
        let filter = Filter {
            queues: random.bool().then(|| vec![name("a"), name("c")]),
            statuses: random.bool().then(|| Status::ALL.into_iter().filter(|_| random.bool()).collect()),
            ids: (random.u8(..4) == 0).then(|| all.iter().step_by(3).map(|job| job.id).collect()),
            ..Filter::default()
        };
        let (from, descending) = (all[random.usize(..300)].id, random.bool());
        let beyond = |id| if descending { id < from } else { id > from };
        let mut expected: Vec<_> =
            all.iter().filter(|job| filter.matches(job) && beyond(job.id)).map(|job| job.id).collect();
        if descending {
            expected.reverse();
        }
        expected.truncate(20);
        let order = if descending { Order::Descending } else { Order::Ascending };
        let slice = fixture.store.scan(&filter, Paging { from: Some(from), order, limit: 20 }, fixture.now);
        assert_eq!(slice.jobs.iter().map(|job| job.id).collect::<Vec<_>>(), expected, "{filter:?}");
    }
}

fn every_match(store: &JobStore, filter: &Filter, order: Order) -> (Vec<JobId>, usize) {
    let (mut ids, mut slices, mut from) = (Vec::new(), 0, None);
    while slices == 0 || from.is_some() {
        let slice = store.scan(filter, Paging { from, order, limit: 7 }, Now::new(START, Instant::now()));
        ids.extend(slice.jobs.iter().map(|job| job.id));
        (slices, from) = (slices + 1, slice.resume);
    }
    ids.sort();
    (ids, slices)
}

/// With this many queues, a search by status walks all jobs, as one by type does.
fn create_many_queues() -> JobFixture {
    let mut fixture = JobFixture::new();
    (0..5000).for_each(|number| fixture.store.set_paused(&name(&format!("idle{number}")), true, fixture.now));
    fixture
}

#[test]
fn searches_by_type_and_status_keep_up_with_changes() {
    for seed in 0..10 {
        let (mut fixture, mut random, mut ids) = (create_many_queues(), fastrand::Rng::with_seed(seed), Vec::new());
        let kind = |random: &mut fastrand::Rng| name(&format!("t{}", random.u8(..40).saturating_sub(34)));
        for _ in 0..400 {
            match (random.u8(..10), random.choice(&ids).copied()) {
                (0, _) => _ = fixture.take(),
                (1, Some(id)) => _ = fixture.act(id, Action::Fail(Failure::default())),
                (2, Some(id)) => _ = fixture.act(id, Action::Retry),
                (3..6, Some(id)) => _ = fixture.act(id, Action::Delete),
                _ => ids.push(fixture.enqueue(NewJob { kind: kind(&mut random), ..job_in("q") })),
            }
            let filter = Filter {
                kinds: random.bool().then(|| (0..random.u8(..3)).map(|_| kind(&mut random)).collect()),
                statuses: random.bool().then(|| Status::ALL.into_iter().filter(|_| random.bool()).collect()),
                ..Filter::default()
            };
            let (filter, order) = (filter.sorted(), if random.bool() { Order::Descending } else { Order::Ascending });
            let expected: Vec<_> =
                fixture.store.jobs.iter().filter(|(_, job)| filter.matches(job)).map(|it| it.0).collect();
            assert_eq!(every_match(&fixture.store, &filter, order).0, expected, "seed {seed}");
        }
    }
}

#[test]
fn a_second_search_for_something_rare_passes_over_the_rest() {
    let by_kind = Filter { kinds: Some(vec![name("rare")]), ..Filter::default() };
    let by_status = Filter { statuses: Some(vec![Status::Scheduled]), ..Filter::default() };
    for (filter, order) in [(by_kind, Order::Ascending), (by_status, Order::Descending)] {
        let mut fixture = create_many_queues();
        let rare = fixture.enqueue(NewJob { kind: name("rare"), ready_at: Some(START + 1), ..job_in("q") });
        (0..10 * SLICE).for_each(|_| _ = fixture.enqueue(job_in("q")));
        assert_eq!(every_match(&fixture.store, &filter, order), (vec![rare], 3));
        assert_eq!(every_match(&fixture.store, &filter, order), (vec![rare], 1));
    }
}

#[test]
fn replay_is_blind_to_order_repeats_and_files() {
    let mut fixture = JobFixture::new();
    let ids = [job_in("q"), job_in("q"), batch_job(), job_in("q")].map(|job| fixture.enqueue(job));
    fixture.take_and_fail(Failure { message: "no".into(), ..Failure::default() });
    let last_lease = fixture.lease_jobs(WORKER, Queues::All, 3)[2].lease.unwrap();
    fixture.act(ids[3], Action::Ack);
    fixture.patch(ids[1], Patch { priority: Some(1), ..Patch::default() });
    fixture.patch(ids[1], Patch { queue: Some(name("other")), ..Patch::default() });
    fixture.store.set_paused(&name("q"), true, fixture.now);
    let expected: Vec<_> =
        fixture.store.jobs.iter().map(|(_, job)| at_rest(job, &fixture.store.leases).into_owned()).collect();

    let mut records = Vec::new();
    Record::read_all(&fixture.store.effects.log, |record| records.push(record)).unwrap();
    for seed in 0..50 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut twice: Vec<_> = records.iter().chain(&records).collect();
        random.shuffle(&mut twice);
        let mut files = [Vec::new(), Vec::new(), Vec::new()];
        twice.iter().for_each(|record| record.write(&mut files[random.usize(..3)]));
        let mut all = Replay::default();
        for file in files {
            let mut replay = Replay::default();
            replay.read(&file).unwrap();
            all.merge(replay);
        }
        let recovered = all.finish().unwrap();
        assert_eq!(recovered.jobs.into_values().map(|job| *job).collect::<Vec<_>>(), expected, "seed {seed}");
        assert_eq!((recovered.errors[&ids[0]].len(), recovered.paused.len()), (1, 1));
        assert!(recovered.id_floor > ids[3].tick() && recovered.lease_floor > last_lease);
    }
}

#[test]
fn records_cut_anywhere_or_damaged_never_panic() {
    let mut fixture = JobFixture::new();
    fixture.enqueue(batch_job());
    let whole = fixture.store.effects.log.clone();
    for at in 1..whole.len() {
        assert!(Replay::default().read(&whole[..at]).is_err(), "cut at {at}");
        let mut damaged = whole.clone();
        damaged[at] ^= 0xc0;
        _ = Replay::default().read(&damaged);
    }
}

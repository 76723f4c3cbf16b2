use std::sync::Arc;

use super::*;
use crate::job::payload::{Format, Payload};
use crate::job::{JobError, Millis, Name, NewJob, Replay};

const MINUTE: Millis = 60_000;
const HOUR: Millis = 60 * MINUTE;
const DAY: Millis = 24 * HOUR;
const YEAR: Millis = 365 * DAY;

fn at(time: &str) -> Millis {
    time.parse::<jiff::Timestamp>().unwrap().as_millisecond() as Millis
}

fn entry(name: &str, expression: &str) -> Definition {
    entry_with(name, expression, Payload::from_stored(Format::Json, b"null"))
}

fn entry_with(name: &str, expression: &str, payload: Payload) -> Definition {
    let queue = Name::new("q").unwrap();
    let job = NewJob { kind: queue.clone(), queue, payload, priority: 0, ready_at: None, options: None };
    let spec = EntrySpec { name: name.into(), expression: expression.into(), timezone: None, paused: None, job };
    Definition::new(Arc::new(spec)).unwrap()
}

struct CronFixture {
    table: CronTable,
    log: Vec<u8>,
    now: Millis,
}

impl CronFixture {
    fn at(time: &str) -> Self {
        Self { table: CronTable::new(Arc::default()), log: Vec::new(), now: at(time) }
    }

    fn change_group(&mut self, change: GroupChange) -> Result<Group, JobError> {
        self.table.change_group("g", change, self.now, &mut self.log)
    }

    fn change_entry(&mut self, change: EntryChange) -> Result<Entry, JobError> {
        self.table.change_entry("g", change, self.now, &mut self.log)
    }

    fn put(&mut self, zone: &str, entries: Vec<Definition>) -> Group {
        self.change_group(GroupChange::Put {
            timezone: Some(zone.into()),
            paused: None,
            entries,
            forecasts: Forecasts::default(),
        })
        .unwrap();
        self.group()
    }

    fn group(&mut self) -> Group {
        self.table.get_group("g").unwrap()
    }

    /// Moves the clock on by `step` at a time, and gives the times at which a job was enqueued.
    fn fire_for(&mut self, step: Millis, steps: usize) -> Vec<Millis> {
        let mut fired = Vec::new();
        for _ in 0..steps {
            self.now += step;
            while self.table.reconcile_next_runs(self.now, 2, &mut self.log) {}
            for tick in self.table.due(self.now, 100) {
                self.table.advance(&tick, !tick.paused, self.now, &mut self.log);
                fired.extend((!tick.paused).then_some(self.now));
            }
        }
        fired
    }

    fn restart(&mut self) {
        let mut replay = Replay::default();
        replay.read(&self.log).unwrap();
        let (recovered, counters) = (replay.finish().unwrap(), Arc::new(crate::job::Counters::default()));
        counters.ids.raise(recovered.id_floor);
        self.table = CronTable::new(counters);
        recovered.groups.into_iter().for_each(|group| self.table.restore(group));
    }
}

#[test]
fn daylight_saving_neither_skips_nor_doubles_a_tick() {
    for (start, expression, expected) in [
        ("2027-03-14T00:00:00Z", "30 2 * * *", "2027-03-14T07:00:00Z"),
        ("2027-11-07T00:00:00Z", "30 1 * * *", "2027-11-07T05:30:00Z"),
    ] {
        let mut fixture = CronFixture::at(start);
        fixture.put("America/New_York", vec![entry("e", expression)]);
        assert_eq!(fixture.fire_for(MINUTE, 20 * 60), [at(expected)]);
    }
}

#[test]
fn sending_the_same_schedule_again_changes_and_logs_nothing() {
    let mut fixture = CronFixture::at("2027-01-01T00:00:00Z");
    let schedule = || vec![entry("b", "0 * * * *"), entry("a", "0 0 * * *")];
    fixture.put("UTC", schedule());
    fixture.change_entry(EntryChange::Pause("a".into(), true)).unwrap();
    let (before, logged) = (fixture.group(), fixture.log.len());
    fixture.now += 2 * HOUR;
    assert_eq!((fixture.put("UTC", schedule()), fixture.log.len()), (before.clone(), logged));
    assert_eq!(before.entries.iter().map(|entry| entry.spec.name.as_str()).collect::<Vec<_>>(), ["b", "a"]);
}

#[test]
fn a_new_zone_reschedules_and_a_bad_one_changes_nothing() {
    let mut fixture = CronFixture::at("2027-01-01T12:00:00Z");
    fixture.put("UTC", vec![entry("e", "0 0 * * *")]);
    let zone = |name: &str| {
        GroupChange::Patch(GroupPatch { paused: Some(true), timezone: Some(Some(name.into())) }, Forecasts::default())
    };
    let before = fixture.group();
    assert!(matches!(fixture.change_group(zone("Mars/Olympus")), Err(JobError::Invalid(_))));
    assert_eq!(fixture.group(), before);
    fixture.change_group(zone("Asia/Tokyo")).unwrap();
    assert_eq!(fixture.group().entries[0].next_enqueue_at, Some(at("2027-01-01T15:00:00Z")));
}

#[test]
fn missed_ticks_fire_once_and_paused_ones_never() {
    let mut fixture = CronFixture::at("2027-01-01T00:00:30Z");
    fixture.put("UTC", vec![entry("e", "* * * * *")]);
    assert_eq!(fixture.fire_for(HOUR, 1).len() + fixture.fire_for(0, 5).len(), 1);
    fixture.change_entry(EntryChange::Pause("e".into(), true)).unwrap();
    assert!(fixture.fire_for(MINUTE, 5).is_empty());
    fixture.change_entry(EntryChange::Pause("e".into(), false)).unwrap();
    assert!(fixture.fire_for(0, 1).is_empty());
    assert_eq!(fixture.fire_for(MINUTE, 1).len(), 1);
}

#[test]
fn a_clock_that_goes_back_across_a_restart_repeats_no_tick() {
    let mut fixture = CronFixture::at("2027-01-01T00:00:00Z");
    fixture.put("UTC", vec![entry("e", "*/10 * * * *")]);
    assert_eq!(fixture.fire_for(MINUTE, 60).len(), 6);
    fixture.now -= HOUR;
    fixture.restart();
    fixture.put("Europe/London", vec![entry("e", "*/10 * * * *")]);
    assert_eq!(fixture.fire_for(MINUTE, 70), [at("2027-01-01T01:10:00Z")]);
}

#[test]
fn every_entry_recovers_at_once_from_a_long_clock_jump() {
    for (jump, restarts) in [4 * HOUR, DAY, YEAR].into_iter().flat_map(|jump| [(jump, false), (jump, true)]) {
        let mut fixture = CronFixture::at("2027-01-01T08:30:30Z");
        let names = ["active", "paused", "redefined"];
        fixture.put("UTC", names.map(|name| entry(name, "* * * * *")).into());
        fixture.change_entry(EntryChange::Pause("paused".into(), true)).unwrap();
        assert_eq!(fixture.fire_for(MINUTE, 1).len(), 2);
        fixture.change_entry(EntryChange::Put { entry: entry("redefined", "0 0 1 6 *"), may_replace: true }).unwrap();

        fixture.fire_for(jump, 1);
        for name in ["redefined", "created"] {
            fixture.change_entry(EntryChange::Put { entry: entry(name, "*/2 * * * *"), may_replace: true }).unwrap();
        }
        fixture.fire_for(1000, 2);
        fixture.now -= jump;
        if restarts {
            fixture.restart();
        }

        assert!(fixture.fire_for(0, 1).is_empty());
        for entry in fixture.group().entries {
            assert_eq!(entry.next_enqueue_at, Some(at("2027-01-01T08:32:00Z")), "{entry:?} after {jump} ms");
            assert!(entry.last_enqueue_at <= Some(fixture.now), "{entry:?} after {jump} ms");
        }
        assert_eq!(fixture.fire_for(MINUTE, 1).len(), 3);
    }
}

#[test]
fn a_short_clock_jump_neither_delays_nor_repeats_a_tick() {
    let mut fixture = CronFixture::at("2027-01-01T00:00:00Z");
    fixture.put("UTC", vec![entry("e", "*/10 * * * *")]);
    // The jump fires the tick of 00:10, and the tick of 01:10 fires before the clock returns.
    assert_eq!(fixture.fire_for(65 * MINUTE, 1).len() + fixture.fire_for(MINUTE, 6).len(), 2);
    fixture.now -= 65 * MINUTE;
    let expected = ["00:20", "00:30", "00:40", "00:50", "01:00", "01:20"];
    assert_eq!(fixture.fire_for(MINUTE, 80), expected.map(|time| at(&format!("2027-01-01T{time}:00Z"))));
}

#[test]
fn no_tick_fires_twice_under_random_clock_steps_and_restarts() {
    let mut fired_count = 0;
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut fixture = CronFixture::at("2027-01-01T00:00:00Z");
        fixture.put("UTC", vec![entry("e", "*/5 * * * *")]);
        let (mut fired, mut latest_time) = (std::collections::BTreeSet::new(), fixture.now);
        for _ in 0..300 {
            match random.u8(..30) {
                0 => fixture.now += random.u64(..2 * HOUR),
                1 => fixture.now = (fixture.now - random.u64(..2 * HOUR)).max(latest_time - 3 * HOUR),
                2 if seed % 2 == 0 => fixture.restart(),
                _ => fixture.now += random.u64(..2 * MINUTE),
            }
            latest_time = latest_time.max(fixture.now);
            while fixture.table.reconcile_next_runs(fixture.now, 1, &mut fixture.log) {}
            for tick in fixture.table.due(fixture.now, 1) {
                assert!(fired.insert(tick.due_at), "seed {seed}: the tick of {} fired twice", tick.due_at);
                fixture.table.advance(&tick, true, fixture.now, &mut fixture.log);
            }
        }
        fired_count += fired.len();
    }
    assert!(fired_count > 2000, "only {fired_count} ticks fired");
}

#[test]
fn other_zone_data_moves_a_stored_run_without_losing_or_repeating_one() {
    // Etc/GMT+8 is UTC-8, in which 09:00 is 17:00 UTC; in Etc/GMT+7 it is 16:00 UTC.
    for (expression, old_zone, new_zone, restart_time, expected) in [
        ("0 9 * * *", "Etc/GMT+8", "Etc/GMT+7", "02T12:00", &["02T16:00", "03T16:00"][..]),
        ("0 9 * * *", "Etc/GMT+8", "Etc/GMT+7", "02T16:30", &["02T16:31", "03T16:00"]),
        ("0 9 * * *", "Etc/GMT+8", "Etc/GMT+7", "02T17:30", &["03T16:00"]),
        ("0 9 * * *", "Etc/GMT+7", "Etc/GMT+8", "02T12:00", &["02T17:00", "03T17:00"]),
        ("0 9 * * *", "Etc/GMT+7", "Etc/GMT+8", "02T16:30", &["03T17:00"]),
        ("0 9,10 * * *", "Etc/GMT+8", "Etc/GMT+7", "02T12:00", &["02T16:00", "02T17:00", "03T16:00", "03T17:00"]),
    ] {
        let parse_time = |time: &&str| at(&format!("2027-01-{time}:00Z"));
        let mut fixture = CronFixture::at("2027-01-01T00:00:00Z");
        fixture.put(old_zone, vec![entry("e", expression)]);
        fixture.fire_for(MINUTE, ((parse_time(&restart_time) - fixture.now) / MINUTE) as usize);

        // A newer group record changes the zone's rules, and leaves the entry's stored next run as it is.
        let head = GroupHead { timezone: Some(new_zone.into()), pause: Pause::default(), created: 0 };
        RecoveredGroup::new("g", u64::MAX >> 12, head).unwrap().write(&mut fixture.log);
        let mut fired = Vec::new();
        // The second restart finds the corrected run in the log.
        for minute_count in [1, (at("2027-01-04T00:00:00Z") - fixture.now) / MINUTE] {
            fixture.restart();
            fired.extend(fixture.fire_for(MINUTE, minute_count as usize));
        }
        let expected: Vec<_> = expected.iter().map(parse_time).collect();
        assert_eq!(fired, expected, "{expression} from {old_zone} to {new_zone} at {restart_time}");
    }
}

#[test]
fn a_deleted_groups_entries_do_not_return_in_a_new_one_of_its_name() {
    let mut fixture = CronFixture::at("2027-01-01T00:00:00Z");
    fixture.put("UTC", vec![entry("old", "* * * * *")]);
    fixture.table.delete_group("g", fixture.now, &mut fixture.log).unwrap();
    fixture.change_entry(EntryChange::Put { entry: entry("new", "* * * * *"), may_replace: false }).unwrap();
    let before = fixture.group();
    fixture.restart();
    assert_eq!((fixture.group(), fixture.table.entries()), (before, 1));
}

#[test]
fn a_snapshot_in_the_smallest_slices_holds_everything() {
    let mut fixture = CronFixture::at("2027-01-01T00:00:00Z");
    let before = fixture.put("UTC", ["c", "a", "b"].map(|name| entry(name, "* * * * *")).into());
    for empty in ["a", "z"] {
        let command =
            GroupChange::Put { timezone: None, paused: None, entries: Vec::new(), forecasts: Forecasts::default() };
        fixture.table.change_group(empty, command, fixture.now, &mut Vec::new()).unwrap();
    }
    fixture.log.clear();
    let mut cursor = SnapshotCursor::default();
    while fixture.table.snapshot(&mut cursor, 1, &mut fixture.log) {}
    fixture.restart();
    assert_eq!((fixture.group(), fixture.table.names()), (before, ["a", "g", "z"].map(String::from).into()));
}

#[test]
fn a_forecast_that_time_has_overtaken_is_not_used() {
    let mut fixture = CronFixture::at("2027-01-01T00:00:59Z");
    let (entries, mut forecasts) = (vec![entry("e", "* * * * *")], Forecasts::default());
    entries[0].forecast(group_zone(None).unwrap(), fixture.now, &mut forecasts);
    fixture.now += 1000;
    fixture.change_group(GroupChange::Put { timezone: None, paused: None, entries, forecasts }).unwrap();
    assert_eq!(fixture.group().entries[0].next_enqueue_at, Some(at("2027-01-01T00:02:00Z")));
}

#[test]
fn large_entries_fire_a_few_at_a_time_and_fill_their_group() {
    let mut fixture = CronFixture::at("2027-01-01T00:00:00Z");
    let payload = Payload::from_stored(Format::MessagePack, &vec![0; 1 << 20]);
    let mut put = |number: usize| {
        fixture.log.clear();
        let entry = entry_with(&number.to_string(), "* * * * *", payload.clone());
        fixture.change_entry(EntryChange::Put { entry, may_replace: true }).is_ok()
    };
    assert_eq!((0..600).take_while(|number| put(*number)).count(), 511);
    assert!(put(0), "an entry can still be replaced");
    assert_eq!(fixture.table.due(fixture.now + MINUTE, 100).len(), 4);
}

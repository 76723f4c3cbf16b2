//! An entry's next run, and its correction after a change of the wall clock or of the time zone data.

use std::ops::Range;

use super::Forecasts;
use super::stored::Planned;
use crate::job::Millis;
use crate::zone::Zone;

const HOUR_MS: Millis = 3_600_000;
/// A shorter delay or backward step of the wall clock is not treated as a jump.
pub(super) const MIN_CLOCK_JUMP_MS: Millis = 10_000;
/// A run recorded further in the future than this was timed by a wrong clock, and is disregarded. Up to it, no tick
/// fires twice. Vixie cron has the same threshold.
const MAX_CLOCK_STEP_MS: Millis = 3 * HOUR_MS;
/// The difference between UTC+14 and UTC-12, which bounds how far other zone data can move a tick.
const MAX_OFFSET_CHANGE_MS: Millis = 26 * HOUR_MS;

/// Which ticks of an entry have been processed. It is not logged: after a restart, only `last_enqueue_at` is known.
#[derive(Clone, Default)]
pub(super) struct TickHistory {
    /// Every tick up to this time was fired or deliberately skipped, except for those in `missed`.
    processed_until: Millis,
    /// The latest interval that a late run passed over, excluding its start. If the clock returns into it, the delay
    /// was a forward jump, and these ticks are still to fire.
    missed: Range<Millis>,
}

impl TickHistory {
    /// Records that the tick of `due_at` was processed at `now`, which is not earlier.
    pub fn record_tick(&mut self, due_at: Millis, now: Millis) {
        if due_at <= self.missed.end {
            self.missed.start = due_at;
        } else if now - due_at >= MIN_CLOCK_JUMP_MS {
            self.missed = due_at..now;
        }
        self.processed_until = self.processed_until.max(now);
    }
}

impl Planned {
    /// Sets the next run to the first tick after `now` that has not been processed.
    pub fn reschedule(&mut self, group_zone: Zone, now: Millis, forecasts: &mut Forecasts) {
        self.stored.entry.next_enqueue_at = self.find_next_run(self.zone.unwrap_or(group_zone), now, forecasts);
    }

    /// Corrects a next run that was computed with other zone data, or while the clock was ahead. An overdue run stays
    /// overdue.
    pub fn reconcile_next_run(&mut self, group_zone: Zone, now: Millis, forecasts: &mut Forecasts) {
        let zone = self.zone.unwrap_or(group_zone);
        if self.get_processed_until() > now + MAX_CLOCK_STEP_MS {
            self.history = TickHistory::default();
            let last_run = &mut self.stored.entry.last_enqueue_at;
            *last_run = last_run.map(|time| time.min(now));
        }
        let (computed, stored) = (self.find_next_run(zone, now, forecasts), self.stored.entry.next_enqueue_at);
        if computed == stored {
            return;
        }
        self.stored.entry.next_enqueue_at = match (computed, stored.and_then(|time| self.find_nearest_tick(zone, time)))
        {
            (Some(computed), Some(stored)) if stored <= computed || self.repeats_last_run(zone, computed, stored) => {
                Some(stored)
            }
            (computed, stored) => computed.or(stored),
        };
    }

    fn get_processed_until(&self) -> Millis {
        self.history.processed_until.max(self.stored.entry.last_enqueue_at.unwrap_or(0))
    }

    fn find_next_run(&self, zone: Zone, now: Millis, forecasts: &mut Forecasts) -> Option<Millis> {
        let missed = &self.history.missed;
        if now < missed.end
            && let Some(tick) = forecasts.next_after(&self.schedule, zone, now.max(missed.start))
            && tick <= missed.end
        {
            return Some(tick);
        }
        forecasts.next_after(&self.schedule, zone, now.max(self.get_processed_until()))
    }

    /// Returns `time` if it is a tick. Otherwise it was one under other zone data, and this returns the corresponding
    /// tick: an earlier one that is nearer than the following one and after the last run, or else the following one.
    fn find_nearest_tick(&self, zone: Zone, time: Millis) -> Option<Millis> {
        let distance = self.schedule.next_after(zone, time.saturating_sub(1))?.saturating_sub(time);
        if distance == 0 {
            return Some(time);
        }
        let after = time.saturating_sub(distance.min(MAX_OFFSET_CHANGE_MS));
        self.schedule.next_after(zone, after.max(self.get_processed_until()))
    }

    /// Whether `tick` is the last run again, moved later by other zone data: it directly precedes `next_run`, and is
    /// much nearer to the last run than to that.
    fn repeats_last_run(&self, zone: Zone, tick: Millis, next_run: Millis) -> bool {
        let elapsed = self.stored.entry.last_enqueue_at.and_then(|last_run| tick.checked_sub(last_run));
        elapsed.is_some_and(|elapsed| elapsed < (next_run - tick) / 2)
            && self.schedule.next_after(zone, tick) == Some(next_run)
    }
}

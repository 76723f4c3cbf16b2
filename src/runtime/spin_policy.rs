//! Decides whether an idle core spins or blocks.
//!
//! Spinning saves a wake-up if work arrives within the limit, and otherwise wastes the whole limit. So a core spins only
//! if it predicts a short idle period. Short and long periods often alternate, as with a fast client and a slow fsync,
//! so the prediction is that of a two-level branch predictor: the recent outcomes select a saturating counter.

use std::time::{Duration, Instant};

const HISTORY_BITS: u32 = 4;
const PATTERN_COUNT: usize = 1 << HISTORY_BITS;
const MAX_SCORE: u8 = 15;
const MIN_SCORE_TO_SPIN: u8 = 9;
/// A short period adds 1 to the score. A wasted spin costs about three times what a successful one saves.
const LONG_PERIOD_PENALTY: u8 = 3;

pub struct SpinPolicy {
    limit: Duration,
    /// The start of the current idle period, and the latest time at which it was known to continue.
    idle_period: Option<(Instant, Instant)>,
    /// One bit for each recent idle period, set if it was shorter than `limit`. The latest is the lowest.
    history: usize,
    /// Indexed by `history`.
    scores: [u8; PATTERN_COUNT],
}

impl SpinPolicy {
    pub fn new(limit: Duration) -> SpinPolicy {
        SpinPolicy { limit, idle_period: None, history: 0, scores: [0; PATTERN_COUNT] }
    }

    /// Called after each iteration that found no work. The first such call starts an idle period.
    pub fn should_spin(&mut self, now: Instant) -> bool {
        let (start, end) = self.idle_period.get_or_insert((now, now));
        *end = now;
        self.scores[self.history] >= MIN_SCORE_TO_SPIN && now - *start < self.limit
    }

    /// Extends the idle period to `now`, when a blocking wait has returned.
    pub fn record_wake_up(&mut self, now: Instant) {
        self.idle_period.iter_mut().for_each(|(_, end)| *end = now);
    }

    /// Called after each iteration that found work. The duration of that work is not part of the idle period.
    pub fn record_work(&mut self) {
        let Some((start, end)) = self.idle_period.take() else { return };
        let (is_short, score) = (end - start < self.limit, &mut self.scores[self.history]);
        *score = if is_short { MAX_SCORE.min(*score + 1) } else { score.saturating_sub(LONG_PERIOD_PENALTY) };
        self.history = (self.history << 1 | usize::from(is_short)) % PATTERN_COUNT;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: Duration = Duration::from_micros(200);

    #[derive(Debug, Default, PartialEq)]
    struct Cost {
        spin_micros: u64,
        wake_up_count: usize,
    }

    /// Simulates idle periods of the given lengths in microseconds, at one spin iteration a microsecond.
    fn simulate_idle_periods(policy: &mut SpinPolicy, periods: impl IntoIterator<Item = u64>) -> Cost {
        let (start, mut cost) = (Instant::now(), Cost::default());
        for period in periods {
            let spin_micros =
                (0..period).take_while(|&it| policy.should_spin(start + Duration::from_micros(it))).count();
            cost.spin_micros += spin_micros as u64;
            if (spin_micros as u64) < period {
                cost.wake_up_count += 1;
                policy.record_wake_up(start + Duration::from_micros(period));
            }
            policy.record_work();
        }
        cost
    }

    /// Returns the cost of one repetition of `pattern`, after the policy has adapted to it.
    fn measure_steady_state(limit: Duration, pattern: &[u64]) -> Cost {
        let mut policy = SpinPolicy::new(limit);
        simulate_idle_periods(&mut policy, pattern.repeat(20));
        simulate_idle_periods(&mut policy, pattern.to_vec())
    }

    #[test]
    fn light_traffic_causes_no_spinning() {
        assert_eq!(measure_steady_state(LIMIT, &[1000]), Cost { spin_micros: 0, wake_up_count: 1 });
    }

    #[test]
    fn back_to_back_requests_cause_no_wake_ups() {
        assert_eq!(measure_steady_state(LIMIT, &[20, 150]), Cost { spin_micros: 170, wake_up_count: 0 });
    }

    #[test]
    fn only_the_short_periods_of_a_repeating_pattern_are_spun_through() {
        assert_eq!(measure_steady_state(LIMIT, &[30, 900]), Cost { spin_micros: 30, wake_up_count: 1 });
        assert_eq!(measure_steady_state(LIMIT, &[30, 10, 20, 900]), Cost { spin_micros: 60, wake_up_count: 1 });
    }

    #[test]
    fn a_zero_limit_disables_spinning() {
        assert_eq!(measure_steady_state(Duration::ZERO, &[1]), Cost { spin_micros: 0, wake_up_count: 1 });
    }

    #[test]
    fn the_end_of_a_burst_wastes_one_limit() {
        let mut policy = SpinPolicy::new(LIMIT);
        simulate_idle_periods(&mut policy, [20; 100]);
        assert_eq!(simulate_idle_periods(&mut policy, [5000; 100]), Cost { spin_micros: 200, wake_up_count: 100 });
    }

    #[test]
    fn an_occasional_long_period_does_not_disable_spinning() {
        let pattern = [[20; 50].as_slice(), &[5000]].concat();
        assert_eq!(measure_steady_state(LIMIT, &pattern).wake_up_count, 1);
    }

    #[test]
    fn random_arrivals_at_1000_a_second_spin_for_under_one_percent_of_the_time() {
        for seed in 0..10 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut periods = Vec::new();
            for _ in 0..2000 {
                periods.push(1 + (-1000.0 * (1.0 - rng.f64()).ln()) as u64);
                // Half of the requests also wait for another core.
                periods.extend(rng.bool().then_some(60));
            }
            let total_micros: u64 = periods.iter().sum();
            let cost = simulate_idle_periods(&mut SpinPolicy::new(LIMIT), periods);
            assert!(cost.spin_micros < total_micros / 100, "seed {seed}: {cost:?} in {total_micros} microseconds");
        }
    }
}

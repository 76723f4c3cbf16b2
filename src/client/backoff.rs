//! Growing pauses between attempts to reach the server.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(50);
const LONGEST: Duration = Duration::from_secs(5);

/// The pause after `failures` failures in a row. It is partly random, so that clients cut off together return apart.
pub fn pause_after(failures: u32) -> Duration {
    let ceiling = FIRST.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(LONGEST);
    ceiling.mul_f64(0.5 + fastrand::f64() / 2.0)
}

//! Job ids, and the counter that keeps them ascending across cores, restarts and changes of the clock.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

/// Milliseconds since the Unix epoch.
pub type Millis = u64;

const TICK_BITS_PER_MS: u32 = 11;
/// Ten bits of slot, then one that marks an id which no Ringpost made.
const LOW_BITS: u32 = 11;
const FOREIGN: u64 = 1;
/// Puts the milliseconds in the top 48 of the 128 bits that clients see.
const WIDENING: u32 = 80 - TICK_BITS_PER_MS - LOW_BITS;
/// A wild clock still leaves years of ticks to count through.
const LATEST_MS: Millis = (1 << 42) - (1 << 37);

/// Names a job for life. Ids ascend in order of creation, as numbers and as text.
///
/// Clients see 128 bits in base 36. All but 64 of them are zero, so those are all that the indexes hold.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(u64);

impl JobId {
    /// The length of an id as text.
    pub const LEN: usize = 25;

    /// The id for a job made at `tick` of a [`TimeBase`], in a queue of `slot`.
    pub fn new(tick: u64, slot: u16) -> Self {
        Self(tick << LOW_BITS | u64::from(slot) << 1)
    }

    /// Reads 25 digits of base 36. An id that no Ringpost can have made still sorts where it should, so it serves as a
    /// cursor, but it names no job and does not print as it was written.
    pub fn parse(text: &str) -> Option<Self> {
        let digits: &[u8; Self::LEN] = text.as_bytes().try_into().ok()?;
        let wide = base36(&digits[..1])?.checked_mul(HALF * HALF)?;
        let wide = wide.checked_add(base36(&digits[1..13])? * HALF + base36(&digits[13..])?)?;
        let narrow = u64::try_from(wide >> WIDENING).unwrap_or(u64::MAX);
        Some(Self(if u128::from(narrow) << WIDENING == wide { narrow } else { narrow | FOREIGN }))
    }

    /// The id as ASCII text.
    pub fn to_ascii(self) -> [u8; Self::LEN] {
        let wide = u128::from(self.0) << WIDENING;
        let mut text = [b'0'; Self::LEN];
        // The top 6 bits are zero, so each half fits 64 bits, where division is cheap.
        let (high, low) = text.split_at_mut(13);
        for (digits, mut value) in [(high, (wide / HALF) as u64), (low, (wide % HALF) as u64)] {
            for digit in digits.iter_mut().rev() {
                *digit = b"0123456789abcdefghijklmnopqrstuvwxyz"[(value % 36) as usize];
                value /= 36;
            }
        }
        text
    }

    /// The slot of the queue that the job was made in, whose owner knows where it is now.
    pub fn birth_slot(self) -> u16 {
        (self.0 >> 1 & 0x3ff) as u16
    }

    pub fn tick(self) -> u64 {
        self.0 >> LOW_BITS
    }

    pub fn created_at(self) -> Millis {
        self.tick() >> TICK_BITS_PER_MS
    }

    pub(super) const fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    pub(super) fn to_bits(self) -> u64 {
        self.0
    }
}

/// What twelve digits count up to.
const HALF: u128 = 36u128.pow(12);

fn base36(digits: &[u8]) -> Option<u128> {
    let value = digits.iter().try_fold(0u64, |value, digit| match digit {
        b'0'..=b'9' => Some(value * 36 + u64::from(digit - b'0')),
        b'a'..=b'z' => Some(value * 36 + u64::from(digit - b'a') + 10),
        _ => None,
    });
    value.map(u128::from)
}

impl fmt::Display for JobId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(str::from_utf8(&self.to_ascii()).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for JobId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// A counter that follows the clock forwards and never back, 2,048 ticks to the millisecond. Ticks are below 2^53, so
/// JavaScript reads them exactly.
#[derive(Debug, Default)]
pub struct TimeBase {
    next: AtomicU64,
}

impl TimeBase {
    /// How many ticks make a second.
    pub const SECOND: u64 = 1000 << TICK_BITS_PER_MS;

    /// Sets aside `count` consecutive ticks, and returns the first.
    pub fn advance(&self, now: Millis, count: usize) -> u64 {
        self.raise(now.min(LATEST_MS) << TICK_BITS_PER_MS);
        self.next.fetch_add(count as u64, Ordering::Relaxed)
    }

    /// Makes sure that no tick below `floor` is handed out.
    pub fn raise(&self, floor: u64) {
        self.next.fetch_max(floor, Ordering::Relaxed);
    }

    /// A tick above all that have been handed out.
    pub fn peek(&self) -> u64 {
        self.next.load(Ordering::Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Millis = 1_798_900_884_426;

    fn text_of(mut wide: u128) -> String {
        let digit = |_| {
            let digit = char::from_digit((wide % 36) as u32, 36).unwrap();
            wide /= 36;
            digit
        };
        (0..JobId::LEN).map(digit).collect::<Vec<_>>().iter().rev().collect()
    }

    #[test]
    fn text_holds_the_time_in_its_top_48_bits_and_reads_back() {
        for now in [0, NOW, Millis::MAX] {
            let id = JobId::new(TimeBase::default().advance(now, 1), 1023);
            assert_eq!(u128::from_str_radix(&id.to_string(), 36).unwrap() >> 80, now.min(LATEST_MS).into());
            assert_eq!(JobId::parse(&id.to_string()), Some(id));
            assert_eq!(id.birth_slot(), 1023);
        }
    }

    #[test]
    fn a_foreign_id_sorts_in_place_and_equals_no_job() {
        let (earlier, later) = (JobId::new(NOW << 11, 7), JobId::new(NOW << 11, 8));
        let between = u128::from_str_radix(&earlier.to_string(), 36).unwrap() + 1;
        let foreign = JobId::parse(&text_of(between)).unwrap();
        assert!(earlier < foreign && foreign < later);
        assert!(JobId::parse(&text_of(u128::MAX)).unwrap() > later);
    }

    #[test]
    fn malformed_ids_are_refused() {
        for text in ["", "abc", "03HJ4I8T0F8QOAAJX7HOMGDX9", "zzzzzzzzzzzzzzzzzzzzzzzzz", "+3hj4i8t0f8qoaajx7homgdx9"] {
            assert_eq!(JobId::parse(text), None, "{text}");
        }
    }

    #[test]
    fn ticks_ascend_when_the_clock_goes_back() {
        let base = TimeBase::default();
        let first = base.advance(NOW, 10);
        assert_eq!(base.advance(NOW - 3_600_000, 1), first + 10);
    }
}

//! Integers and timestamps in bodies and query strings.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;
use std::str::FromStr;

use serde::de::{Deserialize, Deserializer, Error, Unexpected, Visitor};

/// From 1973 to the year 33658. The present is below this range in seconds, and above it in microseconds.
const PLAUSIBLE_TIMESTAMPS: Range<u64> = 100_000_000_000..1_000_000_000_000_000;
/// The largest integers of clients' languages, which stand for "never".
const MAX_INTEGERS: [u64; 3] = [(1 << 53) - 1, i64::MAX as u64, u64::MAX];
pub const TIMESTAMP_UNIT: &str = "whole milliseconds since the Unix epoch";

/// An unsigned integer, which may be written as a float with no fraction. Some languages have no other number type.
pub struct Integer<T>(pub T);

impl<T> Integer<T> {
    pub fn into_inner(self) -> T {
        self.0
    }
}

impl<'de, T: TryFrom<u64>> Deserialize<'de> for Integer<T> {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_u64(IntegerVisitor(PhantomData)).map(Self)
    }
}

struct IntegerVisitor<T>(PhantomData<T>);

impl<T: TryFrom<u64>> Visitor<'_> for IntegerVisitor<T> {
    type Value = T;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "a whole number from 0 to {}", u64::MAX >> (64 - 8 * size_of::<T>()))
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<T, E> {
        T::try_from(value).map_err(|_| E::invalid_value(Unexpected::Unsigned(value), &self))
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<T, E> {
        let integer = u64::try_from(value).map_err(|_| E::invalid_value(Unexpected::Signed(value), &self))?;
        self.visit_u64(integer)
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<T, E> {
        let integer = convert_to_integer(value).ok_or_else(|| E::invalid_value(Unexpected::Float(value), &self))?;
        self.visit_u64(integer)
    }
}

fn convert_to_integer(value: f64) -> Option<u64> {
    (value.fract() == 0.0 && (0.0..u64::MAX as f64).contains(&value)).then_some(value as u64)
}

/// Parses an integer in a query string or an argument, where `100.0` is also 100.
pub fn parse_integer<T: FromStr>(text: &str) -> Option<T> {
    let (integer, fraction) = text.split_once('.').unwrap_or((text, "0"));
    integer.parse().ok().filter(|_| !fraction.is_empty() && fraction.bytes().all(|digit| digit == b'0'))
}

/// Milliseconds since the Unix epoch. A value that can only be a duration, or be in another unit, is an error.
#[derive(Clone, Copy)]
pub struct Timestamp(u64);

impl Timestamp {
    pub fn new(millis: u64) -> Option<Self> {
        (PLAUSIBLE_TIMESTAMPS.contains(&millis) || millis == 0 || MAX_INTEGERS.contains(&millis))
            .then_some(Self(millis))
    }

    pub fn to_millis(self) -> u64 {
        self.0
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_u64(TimestampVisitor)
    }
}

struct TimestampVisitor;

impl Visitor<'_> for TimestampVisitor {
    type Value = Timestamp;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{TIMESTAMP_UNIT} (12 to 15 digits), or 0 for now")
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<Timestamp, E> {
        Timestamp::new(value).ok_or_else(|| E::invalid_value(Unexpected::Unsigned(value), &self))
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<Timestamp, E> {
        let timestamp = u64::try_from(value).ok().and_then(Timestamp::new);
        timestamp.ok_or_else(|| E::invalid_value(Unexpected::Signed(value), &self))
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<Timestamp, E> {
        let timestamp = convert_to_integer(value).and_then(Timestamp::new);
        timestamp.ok_or_else(|| E::invalid_value(Unexpected::Float(value), &self))
    }
}

//! Values that are written as text: sizes, durations and addresses.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use serde::de::{self, Deserializer, Unexpected, Visitor};

pub(super) const KIB: usize = 1 << 10;
pub(super) const MIB: usize = 1 << 20;
pub(super) const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// Bytes, as a bare number or with a unit: `"64MiB"`, `"1.5GB"`.
pub(super) mod size {
    use super::*;

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
        deserializer.deserialize_any(Spelled {
            expected: "a size such as \"512KiB\", \"64MiB\" or \"2GB\"",
            parse: |text| text.parse::<bytesize::ByteSize>().ok()?.as_u64().try_into().ok(),
        })
    }

    /// Uses the largest unit that loses nothing, where `bytesize` would round.
    pub fn serialize<S: serde::Serializer>(bytes: &usize, serializer: S) -> Result<S::Ok, S::Error> {
        let power = if *bytes == 0 { 0 } else { (bytes.trailing_zeros() as usize / 10).min(3) };
        serializer.collect_str(&format_args!("{}{}", bytes >> (10 * power), ["B", "KiB", "MiB", "GiB"][power]))
    }
}

/// A length of time, always with a unit: `"100ms"`, `"1h 30m"`.
pub(super) mod duration {
    use super::*;

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
        deserializer.deserialize_any(Spelled {
            expected: "a duration with its unit, such as \"100ms\", \"5s\" or \"7days\"",
            parse: |text| humantime::parse_duration(text).ok(),
        })
    }

    pub fn serialize<S: serde::Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_duration(*duration))
    }
}

/// An IP address, or `localhost`. Other names are refused: what they resolve to can change under a running server.
pub(super) fn address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<IpAddr, D::Error> {
    deserializer.deserialize_any(Spelled {
        expected: "an IP address without a port, such as \"127.0.0.1\", \"0.0.0.0\" or \"::\"",
        parse: |text| if text == "localhost" { Some(Ipv4Addr::LOCALHOST.into()) } else { text.parse().ok() },
    })
}

/// Reads a string or a bare number with `parse`, and otherwise says what was expected.
struct Spelled<T> {
    expected: &'static str,
    parse: fn(&str) -> Option<T>,
}

impl<T> Visitor<'_> for Spelled<T> {
    type Value = T;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.expected)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        (self.parse)(text.trim()).ok_or_else(|| E::invalid_value(Unexpected::Str(text), &self))
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        (self.parse)(&number.to_string()).ok_or_else(|| E::invalid_value(Unexpected::Signed(number), &self))
    }
}

//! Times and durations as the wire has them, in milliseconds. For `#[serde(with = "millis")]`.

use std::time::{Duration, SystemTime};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The end of the year 9999. The server allows later times than some platforms can hold.
const LATEST: Duration = Duration::from_millis(253_402_300_799_999);

pub trait Millis {
    type Wire: Serialize + DeserializeOwned;

    fn to_millis(&self) -> Self::Wire;
    fn from_millis(millis: Self::Wire) -> Self;
}

impl Millis for Duration {
    type Wire = u64;

    /// Rounds up, so that nothing happens early and a short wait is not taken for none.
    fn to_millis(&self) -> u64 {
        self.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
    }

    fn from_millis(millis: u64) -> Self {
        Duration::from_millis(millis)
    }
}

impl Millis for SystemTime {
    type Wire = u64;

    fn to_millis(&self) -> u64 {
        self.duration_since(Self::UNIX_EPOCH).unwrap_or_default().to_millis()
    }

    fn from_millis(millis: u64) -> Self {
        Self::UNIX_EPOCH + Duration::from_millis(millis).min(LATEST)
    }
}

impl<T: Millis> Millis for Option<T> {
    type Wire = Option<T::Wire>;

    fn to_millis(&self) -> Self::Wire {
        self.as_ref().map(T::to_millis)
    }

    fn from_millis(millis: Self::Wire) -> Self {
        millis.map(T::from_millis)
    }
}

pub fn serialize<T: Millis, S: Serializer>(value: &T, serializer: S) -> Result<S::Ok, S::Error> {
    value.to_millis().serialize(serializer)
}

pub fn deserialize<'de, T: Millis, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    T::Wire::deserialize(deserializer).map(T::from_millis)
}

pub fn from_now(delay: Duration) -> SystemTime {
    SystemTime::now() + delay.min(LATEST)
}

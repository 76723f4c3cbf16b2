//! Fields that serde's own types would read wrongly.

use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, Visitor};

use super::msgpack::RAW_VALUE;
use crate::job::payload::{Format, Payload};

/// A payload, copied out of the request as it stands.
pub struct WirePayload(pub Payload);

impl<'de> Deserialize<'de> for WirePayload {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let payload = if deserializer.is_human_readable() {
            Payload::from_raw_json(Deserialize::deserialize(deserializer)?).map_err(Error::custom)?
        } else {
            let checked = FromBytes(|bytes| Payload::from_stored(Format::MessagePack, bytes));
            deserializer.deserialize_newtype_struct(RAW_VALUE, checked)?
        };
        Ok(Self(payload))
    }
}

/// A string in which bad Unicode becomes U+FFFD.
///
/// Workers cut error messages to length, at times through an emoji. Refusing the report would leave the job in flight.
pub struct LossyText(pub String);

impl<'de> Deserialize<'de> for LossyText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_bytes(FromBytes(Self::from_bytes))
    }
}

impl LossyText {
    pub fn from_bytes(bytes: &[u8]) -> Self {
        if let Ok(text) = str::from_utf8(bytes) {
            return Self(text.into());
        }
        // Half of a surrogate pair arrives as three bytes, which should make one U+FFFD and not three.
        let mut bytes = bytes.to_vec();
        for at in 0..bytes.len() {
            if let [0xED, 0xA0..=0xBF, 0x80..=0xBF, ..] = bytes[at..] {
                char::REPLACEMENT_CHARACTER.encode_utf8(&mut bytes[at..]);
            }
        }
        Self(String::from_utf8_lossy(&bytes).into_owned())
    }
}

struct FromBytes<T>(fn(&[u8]) -> T);

impl<T> Visitor<'_> for FromBytes<T> {
    type Value = T;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<T, E> {
        Ok(self.0(bytes))
    }
}

/// With `#[serde(default)]`, tells a field that is absent (`None`) from one that is there, even as null.
pub fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

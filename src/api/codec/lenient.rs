//! Decodes a field whose type is checked afterwards, so that a wrong type need not fail the whole body.

use std::fmt;

use serde::de::{Deserialize, Deserializer, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::LossyText;
use super::msgpack::LENIENT_VALUE;

pub enum LenientValue {
    Null,
    Bool(bool),
    Unsigned(u64),
    Float(f64),
    /// Decoded as [`LossyText`].
    Text(String),
    /// An array, a map, a negative integer, or a number that overflows a float.
    Other,
}

impl<'de> Deserialize<'de> for LenientValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !deserializer.is_human_readable() {
            return deserializer.deserialize_newtype_struct(LENIENT_VALUE, LenientVisitor);
        }
        let json = <&RawValue>::deserialize(deserializer)?.get();
        let mut parser = serde_json::Deserializer::from_str(json);
        let value = match json.starts_with('"') {
            true => parser.deserialize_bytes(LenientVisitor),
            false => parser.deserialize_any(LenientVisitor),
        };
        Ok(value.unwrap_or(Self::Other))
    }
}

struct LenientVisitor;

impl<'de> Visitor<'de> for LenientVisitor {
    type Value = LenientValue;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<LenientValue, E> {
        Ok(LenientValue::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<LenientValue, E> {
        Ok(LenientValue::Bool(value))
    }

    fn visit_u64<E>(self, value: u64) -> Result<LenientValue, E> {
        Ok(LenientValue::Unsigned(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<LenientValue, E> {
        Ok(u64::try_from(value).map_or(LenientValue::Other, LenientValue::Unsigned))
    }

    fn visit_f64<E>(self, value: f64) -> Result<LenientValue, E> {
        Ok(LenientValue::Float(value))
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<LenientValue, E> {
        Ok(LenientValue::Text(LossyText::from_bytes(bytes).0))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, _: A) -> Result<LenientValue, A::Error> {
        Ok(LenientValue::Other)
    }
}

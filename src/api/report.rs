//! Bodies that hold at most a `lease`: those of a success, of an extension, and of the operations that have no fields.

use serde::Deserialize;
use serde::de::{Deserializer, Error};

use super::codec::{Body, LenientValue, RequestObject, parse_integer};
use crate::job::JobError;
use crate::job::payload::Format;

/// A whole number, or its decimal text, which is how a script gets it from the environment.
pub(super) struct LeaseNumber(pub u64);

impl<'de> Deserialize<'de> for LeaseNumber {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let lease = match LenientValue::deserialize(deserializer)? {
            LenientValue::Unsigned(lease) => Some(lease),
            LenientValue::Float(lease) => parse_integer(&lease.to_string()),
            LenientValue::Text(text) => parse_integer(&text),
            _ => None,
        };
        lease.map(Self).ok_or_else(|| Error::custom("lease: expected a whole number"))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LeaseBody {
    lease: Option<LeaseNumber>,
}

impl RequestObject for LeaseBody {}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct EmptyBody {}

impl RequestObject for EmptyBody {}

pub(super) fn decode_lease(body: Body<'_>) -> Result<Option<LeaseNumber>, JobError> {
    if is_absent(body) { Ok(None) } else { body.record().map(|LeaseBody { lease }| lease) }
}

/// Refuses `body` if it has a field, and names that field.
pub fn check_no_fields(body: Body<'_>) -> Result<(), JobError> {
    if is_absent(body) { Ok(()) } else { body.record().map(|EmptyBody {}| ()) }
}

/// HTTP libraries encode an absent body as nothing or as null.
fn is_absent(body: Body<'_>) -> bool {
    match body.format {
        Format::Json => matches!(body.bytes.trim_ascii(), b"" | b"null"),
        Format::MessagePack => body.bytes.is_empty() || body.bytes == [rmp::Marker::Null.to_u8()],
    }
}

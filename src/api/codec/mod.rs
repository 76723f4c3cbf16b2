//! JSON and MessagePack behind one decoder and one encoder.

mod fields;
mod lenient;
mod msgpack;
mod numbers;
mod strict;
mod truncation;
mod writer;

use serde::Deserialize;

pub use fields::{LossyText, WirePayload, present};
pub use lenient::LenientValue;
pub use numbers::{Integer, TIMESTAMP_UNIT, Timestamp, parse_integer};
pub use strict::{FieldName, RequestObject, Strict};
pub use truncation::StringTruncator;
pub use writer::{Encode, Items, Object, Writer, array, encode, object};

use super::invalid;
use crate::job::JobError;
use crate::job::payload::Format;

/// A request's body, not yet decoded.
#[derive(Clone, Copy)]
pub struct Body<'a> {
    pub format: Format,
    pub bytes: &'a [u8],
}

impl<'a> Body<'a> {
    pub fn json(bytes: &'a [u8]) -> Self {
        Self { format: Format::Json, bytes }
    }

    /// Whether the body is JSON that opens with this bracket.
    pub fn opens_with(self, bracket: u8) -> bool {
        self.format == Format::Json && self.json_text().trim_ascii_start().first() == Some(&bracket)
    }

    /// Decodes a body that must be an object.
    pub fn record<T: RequestObject + Deserialize<'a>>(self) -> Result<T, JobError> {
        if self.format == Format::Json && !self.opens_with(b'{') {
            return Err(invalid("the body must be a JSON object"));
        }
        self.decode().map(|Strict(object)| object)
    }

    pub fn decode<T: Deserialize<'a>>(self) -> Result<T, JobError> {
        match self.format {
            // Checking the whole text at once is cheaper than serde checking each string.
            Format::Json => serde_json::from_str(str::from_utf8(self.json_text()).map_err(invalid)?).map_err(invalid),
            Format::MessagePack => msgpack::from_slice(self.bytes).map_err(invalid),
        }
    }

    /// Some editors start a file with a byte-order mark, and `curl --data @file` sends it along.
    fn json_text(self) -> &'a [u8] {
        self.bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(self.bytes)
    }
}

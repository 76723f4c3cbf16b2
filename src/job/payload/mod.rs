//! A job's payload: any JSON value, kept as the bytes that brought it.
//!
//! A payload is checked once, on arrival, so that it can always be written in either format afterwards. It is never
//! parsed into a tree: reading it in the format it came in is a copy, and in the other one a single pass over it.

mod json;
pub mod msgpack;

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use serde_json::value::RawValue;

/// How deep arrays and objects may nest. With the job around it, that is all that common JSON parsers will read.
pub const DEPTH_MAX: usize = 126;

/// The encodings that the job API speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    /// JSON text, in UTF-8.
    Json,
    /// MessagePack, less the types that JSON lacks.
    MessagePack,
}

/// Why some bytes cannot be a payload.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PayloadError {
    /// Not one well-formed value.
    #[error("{0}")]
    Malformed(String),
    /// More than [`DEPTH_MAX`] levels.
    #[error("arrays and objects nest more than {DEPTH_MAX} deep")]
    TooDeep,
    /// Invalid UTF-8, or half of a surrogate pair.
    #[error("a string is not valid Unicode")]
    NotUnicode,
    /// Beyond the range of a 64-bit float.
    #[error("a number is out of range")]
    NumberOutOfRange,
    /// A MessagePack value that has no JSON form.
    #[error("{0} has no JSON equivalent")]
    NotJson(&'static str),
}

/// One checked value. Clones share one allocation, which holds nothing but this value.
#[derive(Clone, PartialEq, Eq)]
pub struct Payload {
    bytes: Arc<[u8]>,
    format: Format,
}

impl Payload {
    /// Checks that `bytes` are exactly one value, and copies them.
    pub fn parse(format: Format, bytes: &[u8]) -> Result<Self, PayloadError> {
        match format {
            Format::Json => {
                let raw = serde_json::from_slice(bytes).map_err(|error| PayloadError::Malformed(error.to_string()))?;
                Self::from_raw_json(raw)
            }
            Format::MessagePack => {
                let mut reader = msgpack::Reader::new(bytes);
                let value = reader.checked_value()?;
                reader.finish()?;
                Ok(Self::from_stored(format, value))
            }
        }
    }

    /// Takes JSON whose syntax is known to be right, and checks the rest: depth, surrogates and the range of numbers.
    pub fn from_raw_json(raw: &RawValue) -> Result<Self, PayloadError> {
        let bytes = raw.get().as_bytes();
        json::check(bytes)?;
        Ok(Self::from_stored(Format::Json, bytes))
    }

    /// Copies bytes that were checked before, such as those of [`Payload::as_bytes`] read back from the log.
    pub fn from_stored(format: Format, bytes: &[u8]) -> Self {
        Self { bytes: bytes.into(), format }
    }

    /// The format of [`Payload::as_bytes`].
    pub fn format(&self) -> Format {
        self.format
    }

    /// The value as it was received.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The value as JSON, which may span lines if it arrived that way.
    pub fn to_json(&self) -> Cow<'_, [u8]> {
        match self.format {
            Format::Json => Cow::Borrowed(&self.bytes),
            Format::MessagePack => {
                let mut out = Vec::with_capacity(self.bytes.len() * 2);
                self.write(Format::Json, &mut out);
                Cow::Owned(out)
            }
        }
    }

    /// Appends the value to `out` in `format`. JSON is always written on one line.
    pub fn write(&self, format: Format, out: &mut Vec<u8>) {
        match (self.format, format) {
            (Format::Json, Format::Json) => json::write_on_one_line(&self.bytes, out),
            (Format::Json, Format::MessagePack) => json::write_as_msgpack(&self.bytes, out),
            (Format::MessagePack, Format::MessagePack) => out.extend_from_slice(&self.bytes),
            (Format::MessagePack, Format::Json) => {
                msgpack::Reader::new(&self.bytes).write_as_json(out).expect("a payload is checked on arrival");
            }
        }
    }
}

impl fmt::Debug for Payload {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?}({})", self.format, String::from_utf8_lossy(&self.to_json()))
    }
}

#[cfg(test)]
mod tests;

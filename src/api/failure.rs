//! The body of a failure report.
//!
//! Workers discard a report that gets a 4xx, which leaves its job in flight. So an unknown, missing or invalid
//! field is not an error here: it is ignored, and a warning precedes the message in the error record.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};

use super::codec::{Body, FieldName, LenientValue, LossyText, StringTruncator, TIMESTAMP_UNIT, Timestamp};
use super::report::LeaseNumber;
use super::suggestion::describe_unknown_name;
use crate::job::payload::Format;
use crate::job::{ErrorRecord, Failure, JobError};

const FIELDS: [&str; 6] = ["message", "error_type", "backtrace", "retry_at", "kill", "lease"];
const UNKNOWN_FIELD_WARNINGS_MAX: usize = 4;

/// Drops the text that an error record would not keep.
pub fn create_failure_truncator(format: Format) -> StringTruncator {
    // With room for one more character, so that a character which the truncator splits is not recorded.
    StringTruncator::new(format, (ErrorRecord::TEXT_BYTES_MAX + char::MAX_LEN_UTF8) as u32)
}

pub(super) fn decode_failure(body: Body<'_>) -> Result<FailureBody, JobError> {
    let valid_text = (body.format == Format::Json).then(|| LossyText::from_bytes(body.bytes).0);
    let body = valid_text.as_ref().map_or(body, |text| Body::json(text.as_bytes()));
    body.decode()
}

pub(super) struct FailureBody {
    pub failure: Failure,
    pub lease: Option<LeaseNumber>,
}

impl<'de> Deserialize<'de> for FailureBody {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(FailureVisitor)
    }
}

struct FailureVisitor;

impl<'de> Visitor<'de> for FailureVisitor {
    type Value = FailureBody;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object with a message")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<FailureBody, A::Error> {
        use LenientValue::{Bool, Float, Null, Text, Unsigned};
        let (mut failure, mut lease, mut warnings) = (Failure::default(), None, Vec::new());
        let (mut message, mut error_type, mut backtrace, mut retry_at, mut kill) = (Null, Null, Null, Null, Null);
        while let Some(name) = map.next_key::<FieldName>()? {
            match &*name.to_text() {
                // An invalid lease is an error, since ignoring it could fail another worker's delivery.
                "lease" => lease = map.next_value()?,
                "message" => message = map.next_value()?,
                "error_type" => error_type = map.next_value()?,
                "backtrace" => backtrace = map.next_value()?,
                "retry_at" => retry_at = map.next_value()?,
                "kill" => kill = map.next_value()?,
                // The other fields of an error record.
                "attempt" | "dequeued_at" | "failed_at" => _ = map.next_value::<LenientValue>()?,
                unknown_name => {
                    map.next_value::<LenientValue>()?;
                    if warnings.len() < UNKNOWN_FIELD_WARNINGS_MAX {
                        warnings.push(describe_unknown_name("field", unknown_name, &FIELDS));
                    }
                }
            }
        }

        let mut add_warning = |name: &str, expected: &str| warnings.push(format!("{name}: expected {expected}"));
        match message {
            Text(text) => failure.message = text,
            _ => add_warning("message", "a string"),
        }
        for (name, value, field) in
            [("error_type", error_type, &mut failure.error_type), ("backtrace", backtrace, &mut failure.backtrace)]
        {
            match value {
                Text(text) => *field = Some(text),
                Null => {}
                _ => add_warning(name, "a string"),
            }
        }
        match kill {
            Bool(kill) => failure.kill = kill,
            Null => {}
            _ => add_warning("kill", "true or false"),
        }
        let timestamp = match retry_at {
            Unsigned(millis) => Timestamp::new(millis),
            // The cast rounds down. A fraction below 1 is a duration, and must not become 0, which means now.
            Float(millis) if millis == 0.0 || (1.0..u64::MAX as f64).contains(&millis) => Timestamp::new(millis as u64),
            _ => None,
        };
        failure.retry_at = timestamp.map(Timestamp::to_millis);
        if timestamp.is_none() && !matches!(retry_at, Null) {
            add_warning("retry_at", TIMESTAMP_UNIT);
        }

        // The warnings go first, as a long message is truncated at its end.
        for warning in warnings.iter().rev() {
            failure.message.insert_str(0, &format!("[ignored {warning}] "));
        }
        Ok(FailureBody { failure, lease })
    }
}

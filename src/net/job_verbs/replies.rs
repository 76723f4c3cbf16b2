//! The replies to job verbs, and the one place where errors get their kinds.

use crate::api::{self, Answer, Encode};
use crate::job::JobError;
use crate::job::payload::Format;
use crate::protocol::{Dialect, Reply};

#[derive(Default)]
pub struct Replies {
    pub bytes: Vec<u8>,
    /// A body is encoded here first, since its length goes before it.
    body: Vec<u8>,
}

impl Replies {
    pub fn add_plain(&mut self, dialect: Dialect, reply: Reply<'_>) {
        reply.encode(dialect, &mut self.bytes);
    }

    pub fn add_json(&mut self, dialect: Dialect, value: impl Encode) {
        self.body.clear();
        api::encode(Format::Json, value, &mut self.body);
        put_body(&self.body, dialect, &mut self.bytes);
    }

    pub fn add_answer(&mut self, dialect: Dialect, answer: Result<Answer, JobError>) {
        match answer {
            Ok(Answer::Done) => self.add_plain(dialect, Reply::Ok),
            Ok(Answer::Ok(body) | Answer::Created(body) | Answer::Partial(body)) => {
                put_body(&body, dialect, &mut self.bytes);
            }
            Err(error) => self.add_error(dialect, &error),
        }
    }

    pub fn add_error(&mut self, dialect: Dialect, error: &JobError) {
        let kind = match error {
            JobError::Invalid(_) => "invalid",
            JobError::Missing(_) => "missing",
            JobError::Conflict(_) => "conflict",
            JobError::Oversized(_) => "oversized",
            JobError::Inapplicable(_) => "inapplicable",
            JobError::Unavailable(_) => "unavailable",
        };
        self.add_plain(dialect, Reply::Error(&format_args!("{kind}: {error}")));
    }
}

/// Makes room for the framing too, which would otherwise have a large body copied twice.
fn put_body(body: &[u8], dialect: Dialect, out: &mut Vec<u8>) {
    out.reserve(body.len() + 32);
    Reply::Body(body).encode(dialect, out);
}

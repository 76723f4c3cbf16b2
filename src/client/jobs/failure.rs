//! Why a job failed, and what should become of it.

use std::error::Error;
use std::time::{Duration, SystemTime};

use serde::Serialize;

use crate::client::millis;

/// A report that the server refused for its size would leave the job unsettled.
const TEXT_BYTES_MAX: usize = 32 * 1024;

/// A job's failure. Any error or string converts to one, so `?` works in a handler.
///
/// The job is retried after its backoff, until its retries are used up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[must_use]
pub struct Failure {
    message: String,
    error_type: Option<String>,
    backtrace: Option<String>,
    #[serde(with = "millis")]
    retry_at: Option<SystemTime>,
    kill: bool,
    /// A worker sends no report for this failure, so the job is redelivered once the worker disconnects.
    #[serde(skip)]
    pub(crate) is_unreported: bool,
}

impl Failure {
    /// A failure with this message in the job's history.
    pub fn new(message: impl ToString) -> Self {
        Self {
            message: shortened(message.to_string()),
            error_type: None,
            backtrace: None,
            retry_at: None,
            kill: false,
            is_unreported: false,
        }
    }

    /// A failure that counts no attempt. Only a worker that is stopping may use it, as the job stays leased until then.
    #[cfg(feature = "cli")]
    pub(crate) fn unreported(message: &str) -> Self {
        Self { is_unreported: true, ..Self::new(message) }
    }

    /// Makes the job dead now, whatever retries it has left.
    pub fn permanent(self) -> Self {
        Self { kill: true, ..self }
    }

    /// Retries after this long instead, even if no retries are left.
    pub fn retry_in(self, delay: Duration) -> Self {
        Self { retry_at: Some(millis::from_now(delay)), ..self }
    }

    /// Names the kind of error.
    pub fn error_type(self, name: impl Into<String>) -> Self {
        Self { error_type: Some(shortened(name.into())), ..self }
    }

    /// Adds a backtrace or other detail.
    pub fn backtrace(self, detail: impl Into<String>) -> Self {
        Self { backtrace: Some(shortened(detail.into())), ..self }
    }

    /// The message.
    pub fn message(&self) -> &str {
        &self.message
    }
}

/// The message is the error's own, followed by those of its causes.
impl<E: Into<Box<dyn Error>>> From<E> for Failure {
    fn from(error: E) -> Self {
        let error = error.into();
        let chain: Vec<_> =
            std::iter::successors(Some(&*error), |&error| error.source()).map(|e| e.to_string()).collect();
        Self::new(chain.join(": ")).error_type(std::any::type_name::<E>())
    }
}

fn shortened(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(TEXT_BYTES_MAX));
    text
}

//! What can go wrong, by what a caller can do about it.

/// The outcome of a call to the server.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. The text in a variant is for people.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No connection could be made, so nothing was sent.
    #[error("cannot connect to {0}")]
    Unreachable(String),
    /// The connection broke or fell silent. The command may or may not have taken effect.
    #[error("lost the connection to the server: {0}")]
    Interrupted(String),
    /// The server is out of memory or disk, is at a limit, or is stopping.
    #[error("{0}")]
    Unavailable(String),
    /// The queue is at its greatest capacity.
    #[error("{0}")]
    QueueFull(String),
    /// The token or certificate is missing or wrong, or lacks the role.
    #[error("access denied: {0}")]
    Denied(String),
    /// A certificate or key is unusable, or the handshake failed.
    #[error("TLS: {0}")]
    Tls(String),
    /// There is no such queue, job, schedule or entry, or the lease is no longer the job's current one.
    #[error("{0}")]
    NotFound(String),
    /// The request does not fit the present state, as when patching a dead job.
    #[error("{0}")]
    Conflict(String),
    /// The request is malformed or over a limit.
    #[error("{0}")]
    Invalid(String),
    /// A payload could not be turned into JSON, or into the type asked for.
    #[error("bad payload: {0}")]
    Payload(String),
    /// The other end does not speak Ringpost's text protocol.
    #[error("unexpected reply from the server: {0}")]
    Protocol(String),
}

impl Error {
    /// Whether the same call may succeed later. After [`Interrupted`](Self::Interrupted), it may also take effect twice.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Interrupted(_) | Self::Unavailable(_) | Self::QueueFull(_))
    }

    /// Reads the line of an error reply.
    pub(super) fn from_refusal(line: &str) -> Self {
        let text = line.strip_prefix("ERR ").unwrap_or(line);
        let (kind, detail) = text.split_once(": ").unwrap_or((text, text));
        match kind {
            "invalid" | "oversized" => Self::Invalid(detail.into()),
            "forbidden" => Self::Denied(detail.into()),
            "missing" | "queue not found" => Self::NotFound(detail.into()),
            "conflict" | "inapplicable" => Self::Conflict(detail.into()),
            "unavailable" => Self::Unavailable(detail.into()),
            "queue full" => Self::QueueFull(text.into()),
            "out of memory" | "disk full" | "disk failed" => Self::Unavailable(text.into()),
            _ if kind.starts_with("too many") => Self::Unavailable(text.into()),
            _ if ["NOAUTH", "NOPERM", "WRONGPASS"].iter().any(|code| kind.starts_with(code)) => {
                Self::Denied(text.into())
            }
            _ => Self::Invalid(text.into()),
        }
    }

    pub(super) fn from_io(error: std::io::Error) -> Self {
        match error.get_ref().and_then(|cause| cause.downcast_ref::<rustls::Error>()) {
            Some(cause) => Self::Tls(cause.to_string()),
            None => Self::Interrupted(error.to_string()),
        }
    }
}

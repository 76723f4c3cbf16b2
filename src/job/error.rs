//! Why a job operation was refused.

/// One variant for each thing that a caller can do about it. The text is for people.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum JobError {
    /// The request is wrong in itself.
    #[error("{0}")]
    Invalid(String),
    /// What it names does not exist, or is not in flight under that lease.
    #[error("{0}")]
    Missing(String),
    /// What it would create exists already.
    #[error("{0}")]
    Conflict(String),
    /// It is over a limit on size.
    #[error("{0}")]
    Oversized(String),
    /// It is well formed, but cannot be done.
    #[error("{0}")]
    Inapplicable(String),
    /// The server lacks memory or disk, or is stopping. Trying again may work.
    #[error("{0}")]
    Unavailable(String),
}

impl JobError {
    /// Says which part of a request is at fault, such as `jobs[3]`.
    pub fn within(mut self, part: impl std::fmt::Display) -> Self {
        let (Self::Invalid(text)
        | Self::Missing(text)
        | Self::Conflict(text)
        | Self::Oversized(text)
        | Self::Inapplicable(text)
        | Self::Unavailable(text)) = &mut self;
        *text = format!("{part}: {text}");
        self
    }
}

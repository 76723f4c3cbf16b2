//! The operations of the job API. An HTTP route and a text verb each name one of these.

/// An operation, with the ids and names from its path. Its query and body come separately, in a [`super::Call`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Operation {
    Enqueue,
    EnqueueBulk,
    Ack {
        id: String,
    },
    AckBulk,
    Fail {
        id: String,
    },
    Extend {
        id: String,
    },
    ListJobs,
    CountJobs,
    /// With a `lease`, it finds the job only while that lease is current.
    GetJob {
        id: String,
        lease: Option<String>,
    },
    ListErrors {
        id: String,
    },
    GetError {
        id: String,
        attempt: String,
    },
    PatchJob {
        id: String,
    },
    PatchJobs,
    DeleteJob {
        id: String,
    },
    DeleteJobs,
    RetryJob {
        id: String,
    },
    RetryJobs,
    ListQueues,
    QueueStats,
    PauseQueue {
        queue: String,
    },
    ResumeQueue {
        queue: String,
    },
    Cron(CronOperation),
}

/// An operation on the cron schedule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CronOperation {
    ListGroups,
    DeleteGroups,
    GetGroup { group: String },
    PutGroup { group: String },
    PatchGroup { group: String },
    DeleteGroup { group: String },
    AddEntry { group: String },
    GetEntry { group: String, entry: String },
    PutEntry { group: String, entry: String },
    PatchEntry { group: String, entry: String },
    DeleteEntry { group: String, entry: String },
}

impl Operation {
    /// The id of the one job that the operation is about, if there is one.
    pub fn job(&self) -> Option<&str> {
        use Operation::*;
        match self {
            Ack { id } | Fail { id } | Extend { id } => Some(id),
            GetJob { id, .. } | ListErrors { id } | GetError { id, .. } => Some(id),
            PatchJob { id } | DeleteJob { id } | RetryJob { id } => Some(id),
            _ => None,
        }
    }

    /// Whether the operation requires a body.
    pub fn reads_body(&self) -> bool {
        use CronOperation::{AddEntry, PatchEntry, PatchGroup, PutEntry, PutGroup};
        matches!(
            self,
            Self::Enqueue
                | Self::EnqueueBulk
                | Self::AckBulk
                | Self::Fail { .. }
                | Self::PatchJob { .. }
                | Self::PatchJobs
                | Self::Cron(
                    PutGroup { .. } | PatchGroup { .. } | AddEntry { .. } | PutEntry { .. } | PatchEntry { .. }
                )
        )
    }

    /// Whether the operation takes an optional body that holds only a `lease`.
    pub fn reads_optional_lease(&self) -> bool {
        matches!(self, Self::Ack { .. } | Self::Extend { .. })
    }

    /// Whether the operation has query parameters.
    pub fn reads_query(&self) -> bool {
        use Operation::*;
        matches!(
            self,
            Ack { .. }
                | AckBulk
                | Fail { .. }
                | Extend { .. }
                | ListErrors { .. }
                | ListJobs
                | CountJobs
                | PatchJobs
                | DeleteJobs
                | RetryJobs
        )
    }

    /// Whether a body must be refused: filters put there by mistake would be ignored, and every job selected.
    pub fn refuses_body(&self) -> bool {
        matches!(
            self,
            Self::ListJobs
                | Self::CountJobs
                | Self::DeleteJobs
                | Self::RetryJobs
                | Self::Cron(CronOperation::DeleteGroups)
        )
    }
}

//! What each verb and job operation needs. No match here has a catch-all, so nothing new compiles until it has been given a rule.

use super::Need;
use crate::api::{CronOperation, Operation};
use crate::config::Role::{Admin, Consume, Monitor, Produce};
use crate::protocol::Verb;

impl Need {
    #[inline]
    pub fn of_verb(verb: Verb) -> Self {
        use Verb::*;
        match verb {
            // `hello` may carry a token, and refuses a stranger once it has looked.
            Auth | Hello | Quit | Reset => Self::Nothing,
            Ping | Help | Strict | Len | Client | Select | Echo | Time | Command | Unknown => Self::AnyRole,
            // Each queued command is checked when it is queued, and again when it runs.
            Multi | Exec | Discard => Self::AnyRole,
            // The counts are as public as that of `len`. `PUBSUB CHANNELS` is checked again, as `topics`.
            Pubsub => Self::AnyRole,
            // Each subcommand is judged again, as an operation.
            Job | Cron => Self::AnyRole,
            Send | Pub | Publish | Enqueue => Self::Role(Produce),
            Mq => Self::Either(Produce, Consume),
            Recv | Poll | Peek | Bind | Unbind | Take | Ack | Fail | Extend => Self::Role(Consume),
            Sub | Unsub | Psub | Punsub | Rsub | Runsub | Subs => Self::Role(Consume),
            Subscribe | Unsubscribe | Psubscribe | Punsubscribe => Self::Role(Consume),
            Info | Queues | Topics | Bindings => Self::Role(Monitor),
            Del | Qdelete | Backup => Self::Role(Admin),
        }
    }

    pub fn of_operation(operation: &Operation) -> Self {
        use Operation::*;
        match operation {
            Enqueue | EnqueueBulk => Self::Role(Produce),
            Ack { .. } | AckBulk | Fail { .. } | Extend { .. } => Self::Role(Consume),
            GetJob { lease: Some(_), .. } => Self::Either(Consume, Monitor),
            ListJobs | CountJobs | GetJob { .. } | ListErrors { .. } | GetError { .. } => Self::Role(Monitor),
            ListQueues | QueueStats => Self::Role(Monitor),
            PatchJob { .. } | PatchJobs | DeleteJob { .. } | DeleteJobs => Self::Role(Admin),
            RetryJob { .. } | RetryJobs | PauseQueue { .. } | ResumeQueue { .. } => Self::Role(Admin),
            Cron(operation) => Self::of_cron_operation(operation),
        }
    }

    fn of_cron_operation(operation: &CronOperation) -> Self {
        use CronOperation::*;
        match operation {
            PutGroup { .. } | AddEntry { .. } | PutEntry { .. } => Self::Role(Produce),
            GetGroup { .. } | GetEntry { .. } => Self::Either(Monitor, Produce),
            ListGroups => Self::Role(Monitor),
            PatchGroup { .. } | PatchEntry { .. } => Self::Role(Admin),
            DeleteGroups | DeleteGroup { .. } | DeleteEntry { .. } => Self::Role(Admin),
        }
    }
}

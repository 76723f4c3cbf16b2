//! The requests and notifications that a [`JobService`](super::JobService) handles.

use std::sync::Arc;

use super::CronRequest;
use crate::commit::{Durability, StorageError};
use crate::job::{
    Acted, Action, Claim, ConsumerId, Filter, FoldEnd, Job, JobError, JobId, JobTransfer, KeyHash, LeaseEvent,
    LeaseRequest, Leased, Name, Paging, QueueStats, Queues, Rank, Slice, Target, Totals,
};
use crate::layout::CoreId;
use crate::rpc::ReplyHandle;
use crate::service::{Latch, LatchGuard};

/// For a request that can be refused, or whose commit can fail.
pub type JobReply<T> = ReplyHandle<Result<T, JobError>>;

pub enum JobMessage {
    /// Makes committed jobs visible. `spans_shards` is set if the same step inserts jobs on other shards too.
    Insert {
        jobs: Vec<Job>,
        spans_shards: bool,
        reply: ReplyHandle<()>,
    },
    /// With a `commit_reply`, `reply` is answered without waiting for the commit.
    Act {
        instruction: Arc<Instruction>,
        targets: Vec<Target>,
        reply: JobReply<Vec<Acted>>,
        commit_reply: Option<JobReply<()>>,
    },
    /// Answered once all changes so far are synced.
    Sync(JobReply<()>),
    SetPaused {
        queue: Name,
        is_paused: bool,
        reply: JobReply<()>,
    },
    Cron(CronRequest),

    /// Answered with the newest earlier claims on each hash, once no other enqueue has any of the hashes reserved.
    ReserveKeys(Vec<Claim>, ReplyHandle<Vec<Claim>>),
    /// For each of `cursors`, the next `page_size` older claims on its hash.
    ListClaims {
        cursors: Vec<Claim>,
        page_size: usize,
        reply: ReplyHandle<Vec<Claim>>,
    },
    /// Ends a reservation, and removes the claims that it found to be obsolete.
    ReleaseKeys {
        hashes: Vec<KeyHash>,
        obsolete_claims: Vec<Claim>,
    },
    /// Each claim is added if `true`, and otherwise removed.
    UpdateClaims(Vec<(Claim, bool)>),
    EndFolds(Vec<FoldEnd>, ReplyHandle<()>),
    /// Answered once the job is not locked by a fold.
    AwaitFold(JobId, ReplyHandle<()>),

    /// Answered with the best `count` ranks, and the shard's insert epoch.
    PeekRanks {
        queues: Arc<Queues>,
        count: usize,
        reply: ReplyHandle<(Vec<Rank>, InsertEpoch)>,
    },
    /// Answered with `None`, and without effect, if the shard's insert epoch is not `expected_epoch`.
    Lease {
        request: LeaseRequest,
        expected_epoch: Option<InsertEpoch>,
        reply: ReplyHandle<Option<Leased>>,
    },
    StopWaiting(ConsumerId),
    /// `owner` has jobs for the consumers with these numbers.
    WakeConsumers {
        owner: CoreId,
        consumer_numbers: Vec<u64>,
    },
    /// Each with the number of its consumer, and that of its lease.
    LeaseEvents(Vec<(u64, u64, LeaseEvent)>),

    /// Jobs that a patch has moved here. The guard is their sender's [`AppendedWrite::guard`](super::AppendedWrite).
    Transfer(Vec<JobTransfer>, LatchGuard),
    RemoveForwards(Vec<JobId>),

    Scan(Arc<Filter>, Paging<JobId>, ReplyHandle<Slice>),
    /// Answered with `None` if more jobs are overdue for purging than this request could purge.
    Count(Arc<Filter>, ReplyHandle<Option<u64>>),
    ListQueueStats {
        after: Option<Name>,
        reply: ReplyHandle<Vec<QueueStats>>,
    },
    GetTotals(ReplyHandle<Totals>),

    /// Must be answered by every shard before any rotates its log. The latch opens when this shard has rotated, and
    /// every write in its old file has reached its owner.
    PrepareRotation(ReplyHandle<Latch>),
}

/// Counts the inserts on a shard that were part of a step across shards. While it is unchanged, a consumer need not
/// ask the shards where it waits whether they hold jobs that precede those of this one.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct InsertEpoch(pub(super) u32);

/// One action for many jobs.
pub struct Instruction {
    pub action: Action,
    /// Checked against each job at the moment of acting.
    pub filter: Option<Arc<Filter>>,
    /// What the result waits for. With `None`, a failed log cannot refuse the action or replace its result.
    pub durability: Option<Durability>,
}

impl Instruction {
    pub fn new(action: Action, durability: Option<Durability>) -> Arc<Self> {
        Arc::new(Self { action, filter: None, durability })
    }
}

impl From<StorageError> for JobError {
    fn from(_: StorageError) -> Self {
        Self::Unavailable("the disk has failed, so this may not have been stored".into())
    }
}

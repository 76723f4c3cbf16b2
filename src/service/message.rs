//! What shards send each other. A message is data, and a request names the type of its response.

use super::job::JobMessage;
use super::queue::QueueMessage;
use super::session::{BatchId, PolledMessage, SessionId, SessionMessage};
use super::topic::TopicMessage;
use crate::commit::StorageError;
use crate::layout::CoreId;
use crate::log::{Archive, Frame, FrameWriter};
use crate::metrics::{ShardReport, TopKScan};
use crate::name::Row;
use crate::protocol::Refusal;
use crate::rpc::{ReplyHandle, Response};

pub enum ShardMessage {
    Queue(QueueMessage),
    Topic(TopicMessage),
    Session(SessionMessage),
    Job(JobMessage),
    Admin(AdminRequest),
    Response(Response),
}

/// Requests that concern a shard as a whole.
pub enum AdminRequest {
    /// Answered by `destination`, after it has handled all that the receiver of this request has sent it.
    Barrier {
        destination: CoreId,
        reply: ReplyHandle<()>,
    },
    GetReport(ReplyHandle<ShardReport>),
    /// Advances the scan by one bounded slice.
    ScanTopK(Box<TopKScan>, ReplyHandle<Box<TopKScan>>),
    /// Continues the log in a new file, and starts a new snapshot.
    RotateLog(FrameWriter, ReplyHandle<()>),
    /// Fills the frame with the snapshot's next slice. The response also says whether that is the last.
    WriteSnapshotSlice(Frame, ReplyHandle<(Frame, bool)>),
    /// Answered with the length of the log file, once it is synced that far.
    SyncLog(ReplyHandle<Result<u64, StorageError>>),
    /// A checkpoint has replaced the older log files.
    ClearLogFailure(ReplyHandle<()>),
    /// Only for the shard that coordinates checkpoints.
    CreateBackup(ReplyHandle<Result<Archive, Refusal>>),
}

/// A bounded part of a listing.
pub struct ListPage {
    pub items: Vec<String>,
    pub next_row: Option<Row>,
}

/// An output that the commit log holds until the changes behind it are stored.
pub enum PendingOutput {
    /// The replies to one shard's part of a request batch.
    Batch(SessionId, BatchId),
    /// A message that was removed for a blocked `poll`.
    Poll(SessionId, PolledMessage),
    Response(DeferredResponse),
}

/// Returns a response and its destination, given the result of the commit.
type DeferredResponse = Box<dyn FnOnce(Result<(), StorageError>) -> (CoreId, Response)>;

impl From<QueueMessage> for ShardMessage {
    fn from(message: QueueMessage) -> Self {
        Self::Queue(message)
    }
}

impl From<TopicMessage> for ShardMessage {
    fn from(message: TopicMessage) -> Self {
        Self::Topic(message)
    }
}

impl From<JobMessage> for ShardMessage {
    fn from(message: JobMessage) -> Self {
        Self::Job(message)
    }
}

impl From<SessionMessage> for ShardMessage {
    fn from(message: SessionMessage) -> Self {
        Self::Session(message)
    }
}

impl From<AdminRequest> for ShardMessage {
    fn from(request: AdminRequest) -> Self {
        Self::Admin(request)
    }
}

//! One shard: its services, the dispatch of messages to them, and the commit that ends each step.
//!
//! [`Shard`] is the state, and is only reached inside closures that cannot wait. [`Core`] is the handle that the shard's
//! tasks share. Nothing here knows of sockets or of the executor, so a test can run many shards on one thread.

mod checkpoint;
mod handle;
mod recovered;
#[cfg(test)]
mod simulation;
mod sync_task;
mod timers;

use rustix::time::{ClockId, clock_gettime};

pub use self::checkpoint::{BackupReply, CheckpointCoordinator};
pub use self::handle::{Core, RequestPath};
pub use self::recovered::RecoveredState;
pub use self::sync_task::run_sync_task;
pub use self::timers::Sleep;
use crate::commit::{Durability, StorageError};
use crate::metrics::{ShardReport, TopKSubject};
use crate::protocol::Refusal;
use crate::rpc::PendingCalls;
use crate::service::job::JobService;
use crate::service::queue::{BatchPool, QueueService};
use crate::service::session::{SessionEvent, SessionMessage, SessionTable};
use crate::service::topic::TopicService;
use crate::service::{AdminRequest, PendingOutput, ShardContext, ShardMessage};

struct Shard {
    context: ShardContext,
    queues: QueueService,
    topics: TopicService,
    jobs: JobService,
    sessions: SessionTable,
    batch_pool: BatchPool,
    calls: PendingCalls,
    /// To the [`CheckpointCoordinator`]. Disconnected when storage is off.
    backup_requests: flume::Sender<BackupReply>,
}

impl Shard {
    /// Whether there is anything to write or to send.
    #[inline]
    fn needs_iteration(&self) -> bool {
        let context = &self.context;
        context.outbox.has_new_messages() || context.log.has_pending_work() || self.queues.has_urgent_changes(context)
    }

    fn handle_message(&mut self, message: ShardMessage) {
        let context = &mut self.context;
        match message {
            ShardMessage::Queue(message) => self.queues.handle_message(context, &self.sessions, message),
            ShardMessage::Topic(message) => self.topics.handle_message(context, &self.sessions, message),
            ShardMessage::Session(message) => self.sessions.route_message(context, message),
            ShardMessage::Job(message) => self.jobs.handle_message(context, message),
            ShardMessage::Admin(request) => self.handle_admin_request(request),
            ShardMessage::Response(response) => self.calls.complete_call(response),
        }
        self.queues.write_frame_if_large(&mut self.context);
    }

    /// Writes all changes so far as one frame, and sends the outputs that no longer wait for the log.
    fn commit_changes(&mut self) {
        let context = &mut self.context;
        self.queues.log_changes(context);
        context.log.commit_frame();
        if context.log.is_enabled() {
            let live_bytes = self.queues.get_queues().totals().live_bytes + self.jobs.get_live_bytes();
            context.shared.set_live_bytes(context.id, live_bytes);
            context.reserve_log_space();
            context.shared.set_health(context.id, context.log.get_health());
        }
        while let Some((output, result)) = context.log.pop_released() {
            let message = match output {
                PendingOutput::Batch(session, id) => SessionMessage(session, SessionEvent::BatchCommitted(id, result)),
                PendingOutput::Poll(session, message) => {
                    SessionMessage(session, SessionEvent::PollCompleted(result.map(|()| Some(message))))
                }
                PendingOutput::Response(create_response) => {
                    match create_response(result) {
                        (caller, response) if caller == context.id => self.calls.complete_call(response),
                        (caller, response) => context.send_message(caller, ShardMessage::Response(response)),
                    }
                    continue;
                }
            };
            self.sessions.route_message(context, message);
        }
    }

    fn handle_admin_request(&mut self, request: AdminRequest) {
        match request {
            AdminRequest::Barrier { destination, reply } if destination != self.context.id => {
                self.context.send_message(destination, AdminRequest::Barrier { destination, reply });
            }
            AdminRequest::Barrier { reply, .. } => self.context.send_response(reply, ()),
            AdminRequest::GetReport(reply) => {
                let report = self.create_report();
                self.context.send_response(reply, report);
            }
            AdminRequest::ScanTopK(mut scan, reply) => {
                match scan.subject {
                    TopKSubject::Queues => scan.scan_queues(self.queues.get_queues()),
                    TopKSubject::Topics => scan.scan_topics(self.topics.get_subscriptions()),
                    TopKSubject::JobQueues => self.jobs.scan_queues(&self.context, &mut scan),
                }
                self.context.send_response(reply, scan);
            }
            AdminRequest::RotateLog(writer, reply) => {
                self.commit_changes();
                self.context.log.rotate_file(writer);
                self.queues.start_snapshot();
                self.jobs.start_snapshot(&mut self.context);
                self.context.send_response(reply, ());
            }
            AdminRequest::WriteSnapshotSlice(mut frame, reply) => {
                let is_last =
                    self.jobs.write_snapshot_slice(&mut frame) && self.queues.write_snapshot_slice(&mut frame);
                self.context.send_response(reply, (frame, is_last));
            }
            AdminRequest::SyncLog(reply) => {
                self.commit_changes();
                let file_length = self.context.log.get_file_length().ok_or(StorageError);
                self.context.send_response_after_commit(reply, file_length, Durability::CurrentFileSynced);
            }
            AdminRequest::ClearLogFailure(reply) => {
                self.context.log.clear_failure();
                self.queues.serve_all_waiters(&mut self.context);
                self.jobs.resume_deliveries(&mut self.context);
                self.context.send_response(reply, ());
            }
            AdminRequest::CreateBackup(reply) => {
                if let Err(flume::SendError(reply)) = self.backup_requests.send(reply) {
                    let refusal = Refusal::Invalid("there is nothing to back up, as storage is off".into());
                    self.context.send_response(reply, Err(refusal));
                }
            }
        }
    }

    fn create_report(&self) -> ShardReport {
        self.context.memory.report_usage();
        let queues = self.queues.get_queues();
        ShardReport {
            stats: self.context.stats.clone(),
            connections: self.sessions.count_sessions(),
            queues: queues.table().len(),
            messages: queues.totals().messages,
            waiters: self.queues.count_waiters(),
            topics: self.topics.get_subscriptions().table().len(),
            cpu_time: clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default(),
        }
    }
}

//! The task of a text connection: read, run a request batch, run any other request, and again.

use std::ops::ControlFlow;
use std::time::Duration;

use futures_lite::FutureExt;

use super::authentication::{
    Authenticator, deny_partial_request, disconnect_when_revoked, exceeds_unauthenticated_limit,
};
use super::balancer::IncomingConnection;
use super::job_verbs::JobCommands;
use super::migration::{MigrationPolicy, MigrationState};
use super::pipeline::{StopReason, borrow_subscribers, run_batch};
use super::reader::RequestReader;
use super::redis::RedisSession;
use super::responder::Responder;
use super::subscriptions::{SubscriptionVerb, Subscriptions};
use super::transaction::Transaction;
use super::transport::Transport;
use super::writer::write_output;
use super::{backup, binding, deletion, info, listings, pubsub};
use crate::access::Denied;
use crate::batch::RequestBatch;
use crate::layout::CoreId;
use crate::metrics::Counter;
use crate::protocol::{Dialect, FrameError, Framing, OwnedRequest, Refusal, Reply, Verb};
use crate::service::queue::{QueueMessage, SendMode};
use crate::service::session::SessionState;
use crate::service::topic::TopicMessage;
use crate::shard::Core;

/// How long input is read and discarded after a final error, which a reset would otherwise destroy.
const LINGER_TIMEOUT: Duration = Duration::from_secs(2);

/// Composes the parts of a connection, and dispatches each request to one of them.
struct Connection<'a> {
    responder: Responder<'a>,
    reader: RequestReader<'a>,
    batch: RequestBatch,
    authenticator: Authenticator,
    subscriptions: Subscriptions,
    job_commands: JobCommands,
    transaction: Transaction,
    redis: RedisSession,
    migration: MigrationPolicy,
}

/// Why a connection stops being served on this shard.
enum Exit {
    Close,
    Migrate(CoreId),
}

pub async fn serve_connection(core: Core, incoming: IncomingConnection) {
    let IncomingConnection { link, service, guard, state } = incoming;
    let Some(transport) = Transport::open(&core, link, service).await else { return };
    let session = core.open_session(state.dialect);
    let responder = Responder { core: &core, session: &session, transport: &transport };
    let mut connection = Connection::new(responder, state);
    let monitors = connection.job_commands.monitor_worker(responder).or(disconnect_when_revoked(responder));
    let destination = connection.serve_requests().or(write_output(responder)).or(monitors).await;
    let state = connection.into_migration_state();
    core.close_session(&session);
    if let Some(destination) = destination {
        core.with_stats(|stats| stats.add_count(Counter::ConnectionsMoved, 1));
        guard.migrate_connection(destination, transport.into_link(), state);
    }
}

impl<'a> Connection<'a> {
    fn new(responder: Responder<'a>, state: MigrationState) -> Self {
        responder.session.borrow_state().send_mode = state.send_mode;
        Self {
            responder,
            reader: RequestReader::new(responder, state.unread),
            batch: RequestBatch::new(responder.core),
            authenticator: Authenticator::default(),
            subscriptions: Subscriptions::default(),
            job_commands: JobCommands::default(),
            transaction: Transaction::Idle,
            redis: state.redis,
            migration: MigrationPolicy::new(state.migration_count),
        }
    }

    fn into_migration_state(self) -> MigrationState {
        let SessionState { dialect, send_mode, .. } = *self.responder.session.borrow_state();
        let (unread, redis) = (self.reader.input.unread().to_vec(), self.redis);
        MigrationState { unread, dialect, send_mode, redis, migration_count: self.migration.migration_count + 1 }
    }

    /// Serves the connection until it closes, or until it should migrate to the shard that this returns.
    async fn serve_requests(&mut self) -> Option<CoreId> {
        while self.wait_for_credit().await {
            let stop_reason = if self.transaction.is_open() {
                self.transaction.queue_requests(&mut self.reader)
            } else {
                let outcome = run_batch(&mut self.batch, &mut self.reader, !self.subscriptions.is_empty()).await;
                if outcome.has_commands {
                    self.migration.record_batch(outcome.sole_owner);
                }
                outcome.stop_reason
            };
            match self.handle_stop(stop_reason).await {
                ControlFlow::Continue(()) => {}
                ControlFlow::Break(Exit::Close) => break,
                ControlFlow::Break(Exit::Migrate(destination)) => return Some(destination),
            }
        }
        self.close_connection().boxed_local().await;
        None
    }

    /// Applies backpressure from slow subscribers, the log and the client. Returns `false` if the connection is broken.
    async fn wait_for_credit(&self) -> bool {
        let may_continue = |state: &mut SessionState| {
            // The deliveries that `EXEC` holds cannot drain before it ends, and may be what paused this connection.
            let is_self_paused = self.transaction.is_executing() && state.congested_since.is_some();
            (state.pause_count == 0 || state.is_broken || is_self_paused).then_some(())
        };
        self.responder.session.wait_until(may_continue).await;
        self.responder.wait_for_space().await
    }

    async fn handle_stop(&mut self, stop_reason: StopReason) -> ControlFlow<Exit> {
        continue_if(!self.responder.is_broken())?;
        match stop_reason {
            StopReason::NeedsInput if self.transaction.is_executing() => {
                self.transaction.advance_execution(&mut self.reader).boxed_local().await;
            }
            // A blocked `poll` has read ahead.
            StopReason::NeedsInput if self.reader.has_read() && !self.transaction.is_open() => {}
            StopReason::NeedsInput => return self.read_or_migrate().await,
            StopReason::BatchFull => self.responder.core.yield_now().await,
            StopReason::NeedsSubscribers => borrow_subscribers(&self.reader).boxed_local().await,
            StopReason::NeedsRefresh(owner) => self.batch.refresh_bindings(self.responder.core, owner).await,
            StopReason::JobVerb(verb) => self.job_commands.run_verb(&mut self.reader, verb).boxed_local().await,
            StopReason::OtherRequest => return self.run_request(None).boxed_local().await,
            StopReason::Denied(denied) => return self.run_request(Some(denied)).boxed_local().await,
            StopReason::InvalidFrame(error) => return self.reject_frame(error).await,
        }
        ControlFlow::Continue(())
    }

    async fn read_or_migrate(&mut self) -> ControlFlow<Exit> {
        let is_unaffordable = self.reader.input.is_unaffordable();
        if is_unaffordable || exceeds_unauthenticated_limit(&self.reader) {
            self.responder.wait_for_commits().await;
            match is_unaffordable {
                true => self.responder.write_refusal(&Refusal::OutOfMemory),
                false => deny_partial_request(&self.reader),
            }
            return ControlFlow::Break(Exit::Close);
        }
        if let Some(destination) = self.migration.get_destination()
            && self.prepare_migration().await
        {
            return ControlFlow::Break(Exit::Migrate(destination));
        }
        continue_if(self.reader.read_input().await)
    }

    /// Returns whether the connection may migrate now, which it may only if nothing on this shard refers to it.
    async fn prepare_migration(&self) -> bool {
        if !self.subscriptions.is_empty() || self.job_commands.has_taken() || !self.transaction.is_idle() {
            return false;
        }
        self.responder.wait_for_commits().await;
        // Lets the writing half run.
        self.responder.core.yield_now().await;
        let is_idle = |state: &SessionState| state.output.len() == 0 && state.pause_count == 0;
        !self.reader.is_leaving() && is_idle(&self.responder.session.borrow_state())
    }

    async fn reject_frame(&self, error: FrameError) -> ControlFlow<Exit> {
        self.responder.wait_for_commits().await;
        let is_too_large = matches!(error, FrameError::LineTooLong | FrameError::RequestTooLarge);
        let counter = if is_too_large { Counter::TooLarge } else { Counter::ProtocolErrors };
        self.responder.core.with_stats(|stats| stats.add_count(counter, 1));
        self.responder.write_reply(Reply::Error(&error), Framing::Line);
        ControlFlow::Break(Exit::Close)
    }

    /// Runs the next request, or denies it, after all earlier ones have been answered.
    async fn run_request(&mut self, denial: Option<Denied>) -> ControlFlow<Exit> {
        let responder = self.responder;
        responder.wait_for_commits().await;
        let request = self.reader.input.take_if(|_| true).expect("the batch stopped at a complete request");
        let mut has_quit = false;
        if let Some(denied) = denial {
            if request.verb.is_message() {
                responder.session.borrow_state().send_mode.record_refusal();
            }
            responder.write_denial(denied, responder.get_dialect(request.framing));
        } else {
            let verb = request.verb;
            self.reader.timing.commands.count_verb(verb);
            match self.dispatch_request(request).await {
                Ok(()) => has_quit = verb == Verb::Quit,
                Err(refusal) => responder.write_refusal(&refusal),
            }
            self.reader.record_latencies();
        }
        continue_if(self.authenticator.count_request(responder) && !has_quit)
    }

    async fn dispatch_request(&mut self, request: OwnedRequest) -> Result<(), Refusal> {
        request.as_request().check_surplus_arguments()?;
        let (responder, framing, is_subscribed) = (self.responder, request.framing, !self.subscriptions.is_empty());
        let write_ok = |()| responder.write_reply(Reply::Ok, framing);
        match request.verb {
            verb if SubscriptionVerb::from_verb(verb).is_some() => {
                self.subscriptions.run_changes(&mut self.reader, request).await;
            }
            Verb::Subs => self.subscriptions.write_listing(responder, framing).await,
            Verb::Queues => listings::write_listing(responder, QueueMessage::ListQueues, None, framing).await?,
            Verb::Bindings => listings::write_listing(responder, QueueMessage::ListBindings, None, framing).await?,
            Verb::Topics => {
                let request_page =
                    |first_row, reply| TopicMessage::ListTopics { first_row, includes_counts: true, reply };
                listings::write_listing(responder, request_page, None, framing).await?;
            }
            Verb::Help => listings::write_help(responder, &request)?,
            Verb::Bind | Verb::Unbind => binding::set_binding(responder, &request).await?,
            Verb::Info => info::write_info(responder, &request).await,
            Verb::Backup => backup::stream_backup(responder, is_subscribed).await?,
            Verb::Auth => self.authenticator.run_auth(responder, &request)?,
            Verb::Strict => {
                responder.session.borrow_state().send_mode = SendMode::Strict;
                write_ok(());
            }
            Verb::Quit => write_ok(()),
            Verb::Del => deletion::delete_queues(&mut self.reader, request).await,
            Verb::Pubsub => pubsub::run_pubsub(responder, &request).await?,
            Verb::Multi => self.transaction.begin_queueing().map(write_ok)?,
            Verb::Discard => self.transaction.discard_requests().map(write_ok)?,
            Verb::Exec => self.transaction.start_execution(&mut self.reader)?,
            Verb::Reset => self.reset_state().await,
            Verb::Hello => self.redis.run_hello(responder, &mut self.authenticator, &request)?,
            _ => self.redis.run_command(responder, &request, is_subscribed)?,
        }
        Ok(())
    }

    /// `RESET`. No delivery follows its reply.
    async fn reset_state(&mut self) {
        (self.transaction, self.redis.client_name) = Default::default();
        self.job_commands.return_jobs();
        self.subscriptions.unsubscribe_from_all(self.responder).await;
        self.responder.transport.pass.sign_out();
        let state = &mut *self.responder.session.borrow_state();
        (state.dialect, state.send_mode) = (Dialect::Resp2, SendMode::Independent);
        state.output.append_with(|out| Reply::Status("RESET").encode(Dialect::Resp2, out));
    }

    /// Writes every reply and counted delivery, and gives the client a moment to read them.
    async fn close_connection(&mut self) {
        let Responder { core, session, transport } = self.responder;
        self.job_commands.return_jobs();
        self.subscriptions.unsubscribe_from_all(self.responder).await;
        self.responder.wait_for_commits().await;
        if !self.responder.wait_for_output_below(1).await {
            return;
        }
        transport.end_output();
        if !self.reader.input.has_ended {
            // A stopping server waits only for input that is already in flight.
            let timeout = if session.borrow_state().is_stopping { LINGER_TIMEOUT / 20 } else { LINGER_TIMEOUT };
            transport.drain().or(core.sleep(timeout)).await;
        }
    }
}

fn continue_if(may_continue: bool) -> ControlFlow<Exit> {
    if may_continue { ControlFlow::Continue(()) } else { ControlFlow::Break(Exit::Close) }
}

//! Runs the queue and topic commands that a connection has read as one request batch, up to the first other request.

use futures_lite::FutureExt;

use super::polling::resolve_poll;
use super::reader::RequestReader;
use super::responder::Responder;
use crate::access::{Denied, Need, Roles};
use crate::batch::{Admission, BatchRouter, Progress, RequestBatch};
use crate::layout::CoreId;
use crate::metrics::CommandCounts;
use crate::protocol::{Command, Decoded, Dialect, FrameError, Framing, Reply, Request, Verb, take_shortcuts};

/// How many requests are searched for further topics when one topic's subscribers must be borrowed.
const LOOKAHEAD_REQUEST_COUNT: usize = 1024;

/// Why a batch took no more requests.
pub enum StopReason {
    NeedsInput,
    BatchFull,
    NeedsSubscribers,
    NeedsRefresh(CoreId),
    /// The next request runs outside a batch.
    OtherRequest,
    JobVerb(Verb),
    Denied(Denied),
    InvalidFrame(FrameError),
}

pub struct BatchOutcome {
    pub stop_reason: StopReason,
    pub has_commands: bool,
    /// The other shard that every command was for, if there is one.
    pub sole_owner: Option<CoreId>,
}

/// Executes a batch. Its replies reach the output when its changes are committed, which this does not wait for.
pub async fn run_batch(batch: &mut RequestBatch, reader: &mut RequestReader<'_>, is_subscribed: bool) -> BatchOutcome {
    let Responder { core, session, .. } = reader.responder;
    if reader.take_has_read() {
        core.await_ordered_messages().await;
    }
    let input_bytes = reader.input.unread().len();
    let (stop_reason, sole_owner) = route_requests(batch, reader, is_subscribed);
    let request_bytes = input_bytes - reader.input.unread().len();
    let has_commands = !reader.timing.commands.is_empty();
    if has_commands {
        complete_batch(batch, reader).await;
        core.with_context(|it| session.borrow_state().pending.finish_batch(it, &mut reader.timing, request_bytes));
    }
    BatchOutcome { stop_reason, has_commands, sole_owner }
}

async fn complete_batch(batch: &mut RequestBatch, reader: &mut RequestReader<'_>) {
    let responder = reader.responder;
    loop {
        match batch.merge_replies(responder.core, responder.session).await {
            Progress::Finished => return,
            Progress::Suspended(owner) if batch.is_copying() || responder.wait_for_space().await => {
                batch.resume_execution(responder.core, owner);
            }
            // No client is left to receive what the remaining commands would remove.
            Progress::Suspended(_) => return,
            Progress::Blocked(poll) => resolve_poll(batch, reader, poll).boxed_local().await,
        }
    }
}

/// Borrows the subscribers of the topics that the next requests publish to, with one call to each owner.
pub async fn borrow_subscribers(reader: &RequestReader<'_>) {
    let requests = reader.input.peek_requests().take(LOOKAHEAD_REQUEST_COUNT);
    let publishes = requests.filter(|request| matches!(request.verb, Verb::Pub | Verb::Publish));
    reader.responder.core.borrow_subscribers(publishes.filter_map(|mut request| request.arguments.next())).await;
}

fn route_requests(
    batch: &mut RequestBatch,
    reader: &mut RequestReader<'_>,
    is_subscribed: bool,
) -> (StopReason, Option<CoreId>) {
    let Responder { core, session, transport } = reader.responder;
    let resp_dialect = session.borrow_state().dialect;
    core.with_request_path(|path| {
        let message_bytes_max = path.context.config.limits.max_message_size;
        let mut decoder = RequestDecoder {
            router: BatchRouter::new(batch, path, session),
            commands: &mut reader.timing.commands,
            roles: transport.pass.roles(),
            resp_dialect,
            is_subscribed,
            message_bytes_max,
        };
        reader.input.parser.set_limit(message_bytes_max);
        let result = reader.input.take_until(|request, following| {
            decoder.route_request(request)?;
            Ok(decoder.route_common_requests(following))
        });
        let stop_reason = result.map_or_else(StopReason::InvalidFrame, |it| it.unwrap_or(StopReason::NeedsInput));
        (stop_reason, decoder.router.dispatch_batch())
    })
}

/// Authorizes and decodes requests, and passes them to the router.
struct RequestDecoder<'a> {
    router: BatchRouter<'a>,
    commands: &'a mut CommandCounts,
    roles: Roles,
    resp_dialect: Dialect,
    is_subscribed: bool,
    message_bytes_max: usize,
}

impl<'a> RequestDecoder<'a> {
    #[inline(always)]
    fn route_request(&mut self, request: Request<'a>) -> Result<(), StopReason> {
        self.check_role(request.verb).map_err(StopReason::Denied)?;
        let dialect = self.resp_dialect.for_framing(request.arguments.framing);
        let admission = match Command::decode(&request, dialect, self.message_bytes_max) {
            Decoded::Command(command) => self.router.route_command(&command),
            Decoded::Refused(refusal) => self.router.route_refusal(&refusal, request.verb.is_message()),
            Decoded::Other if self.is_plain_ping(&request) => self.router.route_reply(Reply::Pong, dialect),
            Decoded::Other if request.verb.is_for_jobs() => return Err(StopReason::JobVerb(request.verb)),
            Decoded::Other => return Err(StopReason::OtherRequest),
        };
        match admission {
            Admission::Admitted => self.commands.count_verb(request.verb),
            Admission::BatchFull => return Err(StopReason::BatchFull),
            Admission::NeedsSubscribers => return Err(StopReason::NeedsSubscribers),
            Admission::NeedsRefresh(owner) => return Err(StopReason::NeedsRefresh(owner)),
        }
        Ok(())
    }

    /// Returns the rest of `input`. [`RequestDecoder::route_request`] then finds out why it stopped.
    #[inline(never)]
    fn route_common_requests(&mut self, input: &'a [u8]) -> &'a [u8] {
        take_shortcuts(
            input,
            self.resp_dialect,
            self.message_bytes_max,
            #[inline(always)]
            |verb, command| {
                let is_admitted =
                    self.check_role(verb).is_ok() && self.router.route_command(command) == Admission::Admitted;
                is_admitted.then(|| self.commands.count_verb(verb)).is_some()
            },
        )
    }

    #[inline(always)]
    fn check_role(&self, verb: Verb) -> Result<(), Denied> {
        if self.roles == Roles::ALL { Ok(()) } else { self.roles.permit(Need::of_verb(verb)) }
    }

    /// Whether the request is a `ping` whose reply is `PONG`. Redis clients may expect an echo, or an array.
    fn is_plain_ping(&self, Request { verb, arguments }: &Request<'_>) -> bool {
        let expects_array = self.resp_dialect == Dialect::Resp2 && self.is_subscribed;
        *verb == Verb::Ping && (arguments.framing == Framing::Line || arguments.is_empty() && !expects_array)
    }
}

//! `MULTI`, `EXEC` and `DISCARD`.
//!
//! Queued requests are stored in wire form. `EXEC` writes the array header, and substitutes them for the connection's
//! input, so they take the ordinary request path and each adds one element to the array. That input has ended, so `poll`
//! and `take` do not wait. Deliveries are held until the array is complete.

use std::collections::VecDeque;

use super::input::{Input, SMALL_BYTES};
use super::pipeline::StopReason;
use super::reader::RequestReader;
use super::responder::Responder;
use super::subscriptions::SubscriptionVerb;
use crate::access::Need;
use crate::memory::MemoryReservation;
use crate::protocol::{Command, Decoded, Dialect, Framing, Refusal, Reply, Request, Verb, put_header};
use crate::shard::Core;

/// The size limit of a transaction, unless a quarter of `limits.max_memory` is less.
const TRANSACTION_BYTES_MAX: usize = 64 << 20;
/// Requests are replayed in chunks of about one socket read, which bounds the work of an event loop iteration.
const CHUNK_BYTES: usize = 128 * 1024;

#[derive(Default)]
pub enum Transaction {
    #[default]
    Idle,
    Queueing(Box<RequestQueue>),
    /// A request was refused while queueing, so `EXEC` will run nothing.
    Aborted,
    Executing(Box<Execution>),
}

#[derive(Default)]
pub struct RequestQueue {
    /// Each holds whole requests.
    chunks: VecDeque<(Vec<u8>, MemoryReservation)>,
    request_count: u64,
    byte_count: usize,
}

pub struct Execution {
    remaining: RequestQueue,
    /// The input that follows `EXEC`.
    socket_input: Input,
}

impl Transaction {
    pub fn is_idle(&self) -> bool {
        matches!(self, Self::Idle)
    }

    /// Whether requests must go to [`Transaction::queue_requests`].
    #[inline]
    pub fn is_open(&self) -> bool {
        matches!(self, Self::Queueing(_) | Self::Aborted)
    }

    pub fn is_executing(&self) -> bool {
        matches!(self, Self::Executing(_))
    }

    pub fn begin_queueing(&mut self) -> Result<(), Refusal> {
        if self.is_open() {
            return Err(Refusal::Invalid("MULTI calls can not be nested".into()));
        }
        *self = Self::Queueing(Box::default());
        Ok(())
    }

    pub fn discard_requests(&mut self) -> Result<(), Refusal> {
        if std::mem::take(self).is_open() { Ok(()) } else { Err(Refusal::Invalid("DISCARD without MULTI".into())) }
    }

    /// Queues and acknowledges the requests in `reader`, up to the first that is denied or that runs immediately.
    pub fn queue_requests(&mut self, reader: &mut RequestReader<'_>) -> StopReason {
        let (responder @ Responder { core, transport, .. }, input) = (reader.responder, &mut reader.input);
        let (roles, message_bytes_max) = (transport.pass.roles(), core.get_config().limits.max_message_size);
        input.parser.set_limit(message_bytes_max);
        let stop = input.take_until(|request, following| {
            if let Err(denied) = roles.permit(Need::of_verb(request.verb)) {
                *self = Self::Aborted;
                return Err(StopReason::Denied(denied));
            }
            let is_control =
                matches!(request.verb, Verb::Multi | Verb::Exec | Verb::Discard | Verb::Reset | Verb::Quit);
            if is_control && request.check_surplus_arguments().is_ok() {
                return Err(StopReason::OtherRequest);
            }
            let result = check_request(&request, message_bytes_max).and_then(|()| match self {
                Self::Queueing(queue) => queue.push_request(&request, core),
                _ => Ok(()),
            });
            if let Err(refusal) = &result {
                core.with_stats(|stats| stats.count_refusal(refusal));
                *self = Self::Aborted;
            }
            let reply = result.as_ref().map_or_else(|refusal| Reply::Error(refusal), |()| Reply::Status("QUEUED"));
            responder.write_with(|out| reply.encode(Dialect::Resp2, out));
            Ok(following)
        });
        stop.map_or_else(StopReason::InvalidFrame, |stop| stop.unwrap_or(StopReason::NeedsInput))
    }

    /// Starts the reply to `EXEC`, and replaces `input` with the first chunk of queued requests.
    pub fn start_execution(&mut self, reader: &mut RequestReader<'_>) -> Result<(), Refusal> {
        let (responder @ Responder { core, session, .. }, input) = (reader.responder, &mut reader.input);
        match std::mem::take(self) {
            Self::Queueing(mut queue) => {
                responder.write_with(|out| put_header(out, b'*', queue.request_count));
                if let Some(chunk) = queue.pop_chunk(core) {
                    session.borrow_state().hold_deliveries();
                    let socket_input = std::mem::replace(input, chunk);
                    *self = Self::Executing(Box::new(Execution { remaining: *queue, socket_input }));
                }
            }
            Self::Aborted => responder.write_with(|out| {
                out.extend_from_slice(b"-EXECABORT Transaction discarded because of previous errors.\r\n");
            }),
            Self::Idle | Self::Executing(_) => return Err(Refusal::Invalid("EXEC without MULTI".into())),
        }
        Ok(())
    }

    /// Replaces `input`, whose requests have all been executed, with the next chunk or else with the socket's input.
    pub async fn advance_execution(&mut self, reader: &mut RequestReader<'_>) {
        let (responder @ Responder { core, session, .. }, input) = (reader.responder, &mut reader.input);
        let Self::Executing(mut execution) = std::mem::take(self) else { unreachable!("no transaction is executing") };
        if let Some(chunk) = execution.remaining.pop_chunk(core) {
            (*input, *self) = (chunk, Self::Executing(execution));
            core.yield_now().await;
        } else {
            *input = execution.socket_input;
            responder.wait_for_commits().await;
            session.borrow_state().release_deliveries();
        }
    }
}

impl RequestQueue {
    fn push_request(&mut self, request: &Request<'_>, core: &Core) -> Result<(), Refusal> {
        if self.chunks.back().is_none_or(|(bytes, _)| bytes.len() >= CHUNK_BYTES) {
            self.chunks.push_back((Vec::new(), MemoryReservation::new(core.get_memory(), 0)));
        }
        let (bytes, reservation) = self.chunks.back_mut().expect("the queue has a chunk");
        let old_length = bytes.len();
        request.encode_resp(bytes);
        if bytes.len() >= CHUNK_BYTES {
            bytes.shrink_to_fit();
        }
        reservation.set_bytes(bytes.capacity());
        self.byte_count += bytes.len() - old_length;
        self.request_count += 1;

        let bytes_max = TRANSACTION_BYTES_MAX.min(core.get_memory().get_limit() / 4);
        if self.byte_count > bytes_max {
            return Err(Refusal::Invalid(format!("transaction too large: the limit is {bytes_max} bytes")));
        }
        // The threshold is that of a partial request: consumers must be able to drain a server whose memory is full.
        if self.byte_count > SMALL_BYTES && core.get_memory().exceeds_hard_limit() {
            Err(Refusal::OutOfMemory)
        } else {
            Ok(())
        }
    }

    fn pop_chunk(&mut self, core: &Core) -> Option<Input> {
        let (bytes, _reservation) = self.chunks.pop_front()?;
        let mut input = Input::new(bytes, core.get_config().limits.max_message_size, core.get_memory());
        (input.has_ended, input.is_replay) = (true, true);
        Some(input)
    }
}

/// Refuses a request that is malformed, or whose reply could not be one element of the `EXEC` array.
fn check_request(request: &Request<'_>, message_bytes_max: usize) -> Result<(), Refusal> {
    let Request { verb, arguments } = request;
    if arguments.framing == Framing::Line {
        return Err(Refusal::Need("RESP framing inside a transaction"));
    }
    if SubscriptionVerb::from_verb(*verb).is_some() || matches!(verb, Verb::Auth | Verb::Hello | Verb::Backup) {
        return Err(Refusal::Invalid(format!("'{}' is not allowed inside a transaction", verb.name())));
    }
    if !verb.get_argument_counts().contains(&arguments.clone().count()) {
        return Err(Refusal::WrongArgumentCount(verb.name()));
    }
    match Command::decode(request, Dialect::Resp2, message_bytes_max) {
        Decoded::Refused(refusal) => Err(refusal),
        Decoded::Command(_) | Decoded::Other => Ok(()),
    }
}

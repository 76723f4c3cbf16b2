//! The commands that concern one name, and so run on the core that owns it.

use std::time::Duration;

use super::{Dialect, Framing, Refusal, Request, Verb};
use crate::name::{InvalidName, NAME_BYTES_MAX};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Operation {
    Send,
    Recv,
    Poll,
    Peek,
    Len,
    Create,
    Delete,
    Publish,
    /// The copy of an admitted `pub` for one bound queue. It has no reply.
    Copy,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Command<'a> {
    pub operation: Operation,
    pub dialect: Dialect,
    /// Of a valid length, and otherwise unchecked: a name that is found needs no check.
    pub name: &'a [u8],
    /// The message, or the time limit of a `poll`.
    pub body: &'a [u8],
}

pub enum Decoded<'a> {
    Command(Command<'a>),
    Refused(Refusal),
    /// A request about the connection, or about more than one name.
    Other,
}

impl<'a> Command<'a> {
    #[inline(always)]
    pub fn decode(request: &Request<'a>, dialect: Dialect, message_bytes_max: usize) -> Decoded<'a> {
        let (operation, needs) = match request.verb {
            Verb::Send => (Operation::Send, "queue and body"),
            Verb::Pub | Verb::Publish => (Operation::Publish, "topic and message"),
            Verb::Recv => (Operation::Recv, "queue name"),
            Verb::Poll => (Operation::Poll, "queue name"),
            Verb::Peek => (Operation::Peek, "queue name"),
            Verb::Len => (Operation::Len, "queue name"),
            Verb::Mq => (Operation::Create, "queue name"),
            // RESP `DEL` accepts several names.
            Verb::Del if request.arguments.framing == Framing::Resp => return Decoded::Other,
            Verb::Del | Verb::Qdelete => (Operation::Delete, "queue name"),
            Verb::Unknown => return Decoded::Refused(Refusal::UnknownCommand),
            _ => return Decoded::Other,
        };
        let mut arguments = request.arguments.clone();
        let Some(name) = arguments.next() else { return Decoded::Refused(Refusal::Need(needs)) };
        let body = match operation {
            Operation::Send | Operation::Publish => match arguments.rest() {
                None => return Decoded::Refused(Refusal::Need(needs)),
                Some(body) if body.len() > message_bytes_max => return Decoded::Refused(Refusal::MessageTooLarge),
                // Ignoring these would silently drop the end of a message.
                Some(_) if !arguments.is_empty() => return Decoded::Refused(Refusal::Need("the body as one argument")),
                Some(body) => body,
            },
            Operation::Poll => match arguments.next().unwrap_or_default() {
                limit if limit.is_empty() || milliseconds(limit).is_some() => limit,
                _ => return Decoded::Refused(Refusal::Need("a whole number of milliseconds")),
            },
            _ => &[],
        };
        if !arguments.is_empty() && arguments.framing == Framing::Resp {
            return Decoded::Refused(Refusal::WrongArgumentCount(request.verb.name()));
        }
        if name.len() > NAME_BYTES_MAX {
            return Decoded::Refused(InvalidName.into());
        }
        Decoded::Command(Command { operation, dialect, name, body })
    }

    /// Whether this is a `poll` that waits if its queue is empty.
    #[inline(always)]
    pub fn may_block(&self) -> bool {
        self.operation == Operation::Poll && self.get_timeout() != Some(Duration::ZERO)
    }

    /// How long a `poll` may wait, if it has a limit.
    pub fn get_timeout(&self) -> Option<Duration> {
        milliseconds(self.body)
    }
}

fn milliseconds(word: &[u8]) -> Option<Duration> {
    Some(Duration::from_millis(str::from_utf8(word).ok()?.parse().ok()?))
}

//! A request, and the reading of its arguments in either framing.

use super::parser::read_length;
use super::{Refusal, Verb, put_bulk, put_header};

/// How a request was written. Its reply is written the same way.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Framing {
    Line,
    Resp,
}

/// A whole request, borrowed from the bytes that were read.
#[derive(Debug, Clone, PartialEq)]
pub struct Request<'a> {
    pub verb: Verb,
    pub arguments: Arguments<'a>,
}

impl Request<'_> {
    /// Refuses surplus arguments in RESP framing. Line framing ignores them, as ZigMQ does.
    pub fn check_surplus_arguments(&self) -> Result<(), Refusal> {
        let count_max = *self.verb.get_argument_counts().end();
        if self.arguments.framing == Framing::Resp && self.arguments.clone().nth(count_max).is_some() {
            return Err(Refusal::WrongArgumentCount(self.verb.name()));
        }
        Ok(())
    }

    /// Appends the wire form of a request that arrived in RESP framing.
    pub fn encode_resp(&self, out: &mut Vec<u8>) {
        assert_eq!(self.arguments.framing, Framing::Resp);
        put_header(out, b'*', 1 + self.arguments.clone().count() as u64);
        put_bulk(out, self.verb.name().as_bytes());
        out.extend_from_slice(self.arguments.unread);
    }
}

/// What follows the verb: the rest of a line, or bulk strings that the parser has checked.
#[derive(Debug, Clone, PartialEq)]
pub struct Arguments<'a> {
    pub framing: Framing,
    pub(super) unread: &'a [u8],
}

impl<'a> Arguments<'a> {
    /// The last argument, which may hold spaces: the rest of a line, or the next bulk string.
    #[inline(always)]
    pub fn rest(&mut self) -> Option<&'a [u8]> {
        match self.framing {
            Framing::Line => Some(std::mem::take(&mut self.unread)).filter(|rest| !rest.is_empty()),
            Framing::Resp => self.next(),
        }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.unread.is_empty()
    }
}

/// Words up to a single space, or whole bulk strings.
impl<'a> Iterator for Arguments<'a> {
    type Item = &'a [u8];

    #[inline(always)]
    fn next(&mut self) -> Option<&'a [u8]> {
        let unread = self.unread;
        if unread.is_empty() {
            return None;
        }
        let (start, end, next) = match self.framing {
            Framing::Line => match crate::scan::find(unread, b' ') {
                Some(space) => (0, space, space + 1),
                None => (0, unread.len(), unread.len()),
            },
            Framing::Resp => {
                let (length, start) = read_length(unread, b'$').ok()??;
                (start, start + length, start + length + 2)
            }
        };
        self.unread = &unread[next..];
        Some(&unread[start..end])
    }
}

/// A request that outlives the bytes it was read from, for commands that wait.
#[derive(Debug)]
pub struct OwnedRequest {
    pub verb: Verb,
    pub framing: Framing,
    arguments: Box<[u8]>,
}

impl OwnedRequest {
    pub fn as_request(&self) -> Request<'_> {
        Request { verb: self.verb, arguments: self.arguments() }
    }

    pub fn arguments(&self) -> Arguments<'_> {
        Arguments { framing: self.framing, unread: &self.arguments }
    }
}

impl From<Request<'_>> for OwnedRequest {
    fn from(Request { verb, arguments }: Request<'_>) -> OwnedRequest {
        OwnedRequest { verb, framing: arguments.framing, arguments: arguments.unread.into() }
    }
}

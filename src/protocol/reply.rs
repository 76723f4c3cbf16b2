//! Replies and refusals, and their bytes in each dialect.

use std::fmt::Display;

use super::Framing;
use crate::name::{InvalidName, Name};

/// How a reply is written: the request's framing, and for RESP the version that the connection chose.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Dialect {
    Line,
    #[default]
    Resp2,
    Resp3,
}

impl Dialect {
    /// The dialect for a request in `framing`, on a connection whose RESP dialect is `self`.
    #[inline]
    pub fn for_framing(self, framing: Framing) -> Dialect {
        if framing == Framing::Line { Dialect::Line } else { self }
    }

    /// The marker of an array that the server sends unasked.
    pub fn push_marker(self) -> u8 {
        if self == Dialect::Resp3 { b'>' } else { b'*' }
    }
}

/// Why a command was not carried out. The connection goes on.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("unknown command")]
    UnknownCommand,
    #[error("need {0}")]
    Need(&'static str),
    #[error("wrong number of arguments for '{0}' command")]
    WrongArgumentCount(&'static str),
    #[error("unknown subcommand, or wrong number of arguments for '{0}' command")]
    InvalidSubcommand(&'static str),
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    InvalidName(#[from] InvalidName),
    #[error("queue not found")]
    QueueNotFound,
    #[error("queue full")]
    QueueFull,
    #[error("message too large")]
    MessageTooLarge,
    #[error("an earlier message was refused")]
    EarlierMessageRefused,
    #[error("replies too large: read the earlier replies, and send this command again")]
    RepliesTooLarge,
    #[error("too many queues")]
    TooManyQueues,
    #[error("too many patterns")]
    TooManyPatterns,
    #[error(
        "too many patterns that one topic could be tested against: simplify them, or anchor each to a distinct prefix"
    )]
    PatternCostExceeded,
    #[error("too many connections")]
    TooManyConnections,
    #[error("out of memory")]
    OutOfMemory,
    #[error("disk full")]
    DiskFull,
    #[error("disk failed")]
    DiskFailed,
    #[error("{1}: {0}")]
    InBoundQueue(Name, Box<Refusal>),
}

#[derive(Clone, Copy)]
pub enum Reply<'a> {
    Ok,
    Pong,
    /// A simple string other than `OK` and `PONG`.
    Status(&'static str),
    /// A number that was asked for.
    Count(u64),
    /// Success, and how many things it touched.
    Done(u64),
    Body(&'a [u8]),
    Empty,
    List(&'a [String]),
    Error(&'a dyn Display),
}

impl Reply<'_> {
    #[inline(always)]
    pub fn encode(self, dialect: Dialect, out: &mut Vec<u8>) {
        match (self, dialect) {
            (Reply::Ok, _) => out.extend_from_slice(b"+OK\r\n"),
            (Reply::Pong, _) => out.extend_from_slice(b"+PONG\r\n"),
            (Reply::Status(status), _) => out.extend([b"+", status.as_bytes(), b"\r\n"].into_iter().flatten()),
            (Reply::Count(count), Dialect::Line) => put_header(out, b'+', count),
            (Reply::Done(count), Dialect::Line) => {
                out.extend_from_slice(b"+OK");
                put_header(out, b' ', count);
            }
            (Reply::Count(count) | Reply::Done(count), _) => put_header(out, b':', count),
            (Reply::Body(body), _) => put_bulk(out, body),
            (Reply::Empty, Dialect::Line) => out.extend_from_slice(b"-ERR empty\r\n"),
            (Reply::Empty, Dialect::Resp2) => out.extend_from_slice(b"$-1\r\n"),
            (Reply::Empty, Dialect::Resp3) => out.extend_from_slice(b"_\r\n"),
            (Reply::List(items), _) => {
                Reply::start_list(items.len(), dialect, out);
                items.iter().for_each(|item| Reply::continue_list(item, dialect, out));
            }
            (Reply::Error(error), _) => put_error(out, error),
        }
    }

    /// Starts a list whose items are each added with [`Reply::continue_list`].
    pub fn start_list(items: usize, dialect: Dialect, out: &mut Vec<u8>) {
        match (dialect, items) {
            (Dialect::Line, 0) => out.extend_from_slice(b"+\r\n"),
            (Dialect::Line, _) => out.push(b'+'),
            _ => put_header(out, b'*', items as u64),
        }
    }

    pub fn continue_list(item: &str, dialect: Dialect, out: &mut Vec<u8>) {
        if dialect == Dialect::Line {
            out.extend_from_slice(item.as_bytes());
            out.extend_from_slice(b"\r\n");
        } else {
            put_bulk(out, item.as_bytes());
        }
    }
}

/// Writes a line such as `$12` CRLF.
#[inline(always)]
pub fn put_header(out: &mut Vec<u8>, marker: u8, number: u64) {
    let digit = |number: u64| b'0' + (number % 10) as u8;
    // Most numbers are short, and a copy of known size needs no call.
    match number {
        0..10 => out.extend_from_slice(&[marker, digit(number), b'\r', b'\n']),
        10..100 => out.extend_from_slice(&[marker, digit(number / 10), digit(number), b'\r', b'\n']),
        _ => {
            out.push(marker);
            out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
            out.extend_from_slice(b"\r\n");
        }
    }
}

/// RESP2 has no map type, and uses an array of alternating keys and values.
pub fn put_map_header(out: &mut Vec<u8>, dialect: Dialect, entry_count: usize) {
    match dialect {
        Dialect::Resp3 => put_header(out, b'%', entry_count as u64),
        _ => put_header(out, b'*', 2 * entry_count as u64),
    }
}

#[inline]
pub fn put_bulk(out: &mut Vec<u8>, body: &[u8]) {
    put_header(out, b'$', body.len() as u64);
    out.extend_from_slice(body);
    out.extend_from_slice(b"\r\n");
}

/// An error may quote its client, whose line breaks must not start a reply of their own.
fn put_error(out: &mut Vec<u8>, error: &dyn Display) {
    out.extend_from_slice(b"-ERR ");
    out.extend(error.to_string().bytes().map(|byte| if byte.is_ascii_control() { b' ' } else { byte }));
    out.extend_from_slice(b"\r\n");
}

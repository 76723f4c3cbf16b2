//! The same queue and topic operations in each server's wire format, with the reply that each must get.

use anyhow::{Result, bail};
use bytes::Bytes;

/// In an expected reply, stands for any run of digits.
const ANY_NUMBER: char = '\0';
/// NATS sends this between messages when it pleases.
const KEEP_ALIVE: &[u8] = b"PING\r\n";

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    /// ZigMQ's and Ringpost's lines.
    Line,
    /// Ringpost's verbs in RESP arrays.
    Resp,
    Redis,
    Nats,
}

/// Requests that are written in one go, and all that they must bring back.
#[derive(Clone)]
pub struct Exchange {
    pub request: Bytes,
    pub reply: Bytes,
    pub operations: usize,
}

impl Exchange {
    pub fn new(request: impl Into<Bytes>, reply: impl Into<Bytes>) -> Self {
        Self { request: request.into(), reply: reply.into(), operations: 1 }
    }
}

/// Joins exchanges into one pipeline.
impl FromIterator<Exchange> for Exchange {
    fn from_iter<I: IntoIterator<Item = Exchange>>(parts: I) -> Self {
        let (mut request, mut reply, mut operations) = (Vec::new(), Vec::new(), 0);
        for part in parts {
            request.extend_from_slice(&part.request);
            reply.extend_from_slice(&part.reply);
            operations += part.operations;
        }
        Self { operations, ..Self::new(request, reply) }
    }
}

/// A body of `size` bytes that shows its number, so that a reply out of order does not match.
pub fn body(number: usize, size: usize) -> String {
    let mut body = format!("{number:08}");
    body.extend(('a'..='z').cycle().take(size - body.len()));
    body
}

impl Dialect {
    pub fn ping(self) -> Exchange {
        Exchange::new("PING\r\n", if self == Self::Nats { "PONG\r\n" } else { "+PONG\r\n" })
    }

    /// `length` is the queue's length afterwards, which Redis replies with, if it can be known.
    pub fn send(self, queue: &str, body: &str, length: Option<usize>) -> Exchange {
        match self {
            Self::Redis => Exchange::new(array(&["RPUSH", queue, body]), format!(":{}\r\n", number(length))),
            _ => Exchange::new(self.command(&["send", queue, body]), "+OK\r\n"),
        }
    }

    pub fn recv(self, queue: &str, body: &str) -> Exchange {
        Exchange::new(self.command(&[if self == Self::Redis { "LPOP" } else { "recv" }, queue]), bulk(body))
    }

    pub fn length(self, queue: &str, length: usize) -> Exchange {
        let request = self.command(&[if self == Self::Redis { "LLEN" } else { "len" }, queue]);
        Exchange::new(request, format!("{}{length}\r\n", if self == Self::Line { '+' } else { ':' }))
    }

    /// Subscribes to a topic, or to a pattern if `subject` holds a `*`.
    pub fn subscribe(self, subject: &str) -> Exchange {
        let prefix = if subject.contains('*') { "p" } else { "" };
        match self {
            Self::Line => Exchange::new(format!("{prefix}sub {subject}\r\n"), "+OK\r\n"),
            Self::Nats => Exchange::new(format!("SUB {subject} 1\r\nPING\r\n"), "PONG\r\n"),
            Self::Resp | Self::Redis => {
                let verb = format!("{prefix}subscribe");
                Exchange::new(array(&[verb.as_str(), subject]), format!("*3\r\n{}{}:1\r\n", bulk(&verb), bulk(subject)))
            }
        }
    }

    pub fn publish(self, topic: &str, body: &str, subscribers: Option<usize>) -> Exchange {
        let subscribers = number(subscribers);
        match self {
            Self::Line => Exchange::new(format!("pub {topic} {body}\r\n"), format!("+OK {subscribers}\r\n")),
            Self::Nats => Exchange::new(format!("PUB {topic} {}\r\n{body}\r\n", body.len()), ""),
            Self::Resp | Self::Redis => Exchange::new(array(&["PUBLISH", topic, body]), format!(":{subscribers}\r\n")),
        }
    }

    /// What a subscriber to `subject` hears, without asking.
    pub fn delivery(self, subject: &str, topic: &str, body: &str) -> Exchange {
        let delivery = match self {
            Self::Line => format!("+{topic}:{body}\r\n"),
            Self::Nats => format!("MSG {topic} 1 {}\r\n{body}\r\n", body.len()),
            Self::Resp | Self::Redis if subject == topic => array(&["message", topic, body]),
            Self::Resp | Self::Redis => array(&["pmessage", subject, topic, body]),
        };
        Exchange::new("", delivery)
    }

    fn command(self, words: &[&str]) -> String {
        if self == Self::Line { words.join(" ") + "\r\n" } else { array(words) }
    }
}

fn number(known: Option<usize>) -> String {
    known.map_or(ANY_NUMBER.into(), |number| number.to_string())
}

fn bulk(text: &str) -> String {
    format!("${}\r\n{text}\r\n", text.len())
}

pub fn array(words: &[impl AsRef<str>]) -> String {
    words.iter().fold(format!("*{}\r\n", words.len()), |array, word| array + &bulk(word.as_ref()))
}

/// Compares input with an expected reply, as it arrives in pieces.
#[derive(Default)]
pub struct Matcher {
    matched: usize,
    keep_alive_matched: usize,
}

impl Matcher {
    /// Moves `received` past what matches. Returns true, and starts over, once all of `expected` has come.
    pub fn advance(&mut self, expected: &[u8], received: &mut &[u8]) -> Result<bool> {
        let length = received.len().min(expected.len() - self.matched);
        if length > 0 && self.keep_alive_matched == 0 && received[..length] == expected[self.matched..][..length] {
            self.matched += length;
            *received = &received[length..];
        } else {
            self.advance_by_byte(expected, received)?;
        }
        let is_complete = !expected.is_empty() && self.matched == expected.len();
        if is_complete {
            self.matched = 0;
        }
        Ok(is_complete)
    }

    fn advance_by_byte(&mut self, expected: &[u8], received: &mut &[u8]) -> Result<()> {
        while let Some((&byte, rest)) = received.split_first() {
            let wanted = expected.get(self.matched).copied();
            if wanted == Some(ANY_NUMBER as u8) {
                if !byte.is_ascii_digit() {
                    self.matched += 1;
                    continue;
                }
            } else if self.keep_alive_matched == 0 && wanted == Some(byte) {
                self.matched += 1;
            } else if byte == KEEP_ALIVE[self.keep_alive_matched] {
                self.keep_alive_matched = (self.keep_alive_matched + 1) % KEEP_ALIVE.len();
            } else {
                bail!("expected \"{}\" but received \"{}\"", excerpt(&expected[self.matched..]), excerpt(received));
            }
            *received = rest;
            if self.matched == expected.len() {
                break;
            }
        }
        Ok(())
    }

    pub fn is_midway(&self) -> bool {
        self.matched > 0
    }
}

/// The start of some bytes, fit for an error message.
pub fn excerpt(bytes: &[u8]) -> String {
    bytes[..bytes.len().min(100)].escape_ascii().to_string()
}

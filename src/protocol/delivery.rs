//! The bytes that carry a published message to a subscriber.

use super::{Dialect, put_bulk, put_header};

/// A heading is padded to this, since a copy of known size needs no call.
const SHORT_HEADING_BYTES: usize = 32;

/// All that decides how a message looks on the wire. Subscribers with equal envelopes share the same bytes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Envelope<'a> {
    dialect: Dialect,
    topic: &'a str,
    /// The pattern that matched, where it shows.
    pattern: Option<&'a str>,
}

impl<'a> Envelope<'a> {
    #[inline]
    pub fn new(dialect: Dialect, topic: &'a str, pattern: Option<&'a str>) -> Envelope<'a> {
        // A line never names the pattern: all that counts is whether the subscriber can tell where the topic ends.
        let pattern =
            if dialect == Dialect::Line { pattern.filter(|_| topic.contains(':')).and(Some("")) } else { pattern };
        Envelope { dialect, topic, pattern }
    }

    /// About how much longer a delivery is than its packed body.
    pub fn overhead_bytes(self) -> usize {
        self.topic.len() + self.pattern.map_or(0, str::len) + if self.dialect == Dialect::Line { 0 } else { 36 }
    }

    /// Whether bodies with only these bytes in them can each be delivered as one line.
    pub fn is_plain(self, bytes: &[u8]) -> bool {
        self.dialect == Dialect::Line && self.pattern.is_none() && memchr::memchr2(b'\r', b'\n', bytes).is_none()
    }

    /// Writes one delivery for each of `bodies`. Knowing that they `are_plain` spares a search of each.
    #[inline]
    pub fn encode<'b>(self, bodies: impl Iterator<Item = &'b [u8]>, are_plain: bool, out: &mut Vec<u8>) {
        let mut heading = Vec::with_capacity(self.overhead_bytes().max(SHORT_HEADING_BYTES));
        self.put_heading(&mut heading);
        let length = heading.len();
        heading.resize(length.max(SHORT_HEADING_BYTES), 0);
        for body in bodies {
            let start = out.len();
            match <&[u8; SHORT_HEADING_BYTES]>::try_from(&*heading) {
                Ok(padded) => out.extend_from_slice(padded),
                Err(_) => out.extend_from_slice(&heading),
            }
            out.truncate(start + length);
            if self.dialect != Dialect::Line {
                put_bulk(out, body);
                continue;
            }
            if are_plain || self.is_plain(body) {
                out.push(b':');
            } else {
                out[start] = b'>';
                put_header(out, b' ', body.len() as u64);
            }
            out.extend_from_slice(body);
            out.extend_from_slice(b"\r\n");
        }
    }

    fn marker(self) -> u8 {
        if self.dialect == Dialect::Line { b'+' } else { self.dialect.push_marker() }
    }

    /// What comes before the body, and is the same for every message.
    fn put_heading(self, out: &mut Vec<u8>) {
        out.push(self.marker());
        match (self.dialect, self.pattern) {
            (Dialect::Line, _) => return out.extend_from_slice(self.topic.as_bytes()),
            (_, None) => out.extend_from_slice(b"3\r\n$7\r\nmessage\r\n"),
            (_, Some(pattern)) => {
                out.extend_from_slice(b"4\r\n$8\r\npmessage\r\n");
                put_bulk(out, pattern.as_bytes());
            }
        }
        put_bulk(out, self.topic.as_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encode(dialect: Dialect, topic: &str, pattern: Option<&str>, bodies: &[&str]) -> String {
        let mut out = Vec::new();
        Envelope::new(dialect, topic, pattern).encode(bodies.iter().map(|body| body.as_bytes()), false, &mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn a_line_subscriber_gets_a_length_only_where_it_needs_one() {
        assert_eq!(encode(Dialect::Line, "t", Some("*"), &["a\n", "b"]), ">t 2\r\na\n\r\n+t:b\r\n");
        assert_eq!(encode(Dialect::Line, "a:b", None, &["c"]), "+a:b:c\r\n");
        assert_eq!(encode(Dialect::Line, "a:b", Some("*"), &["c"]), ">a:b 1\r\nc\r\n");
    }

    #[test]
    fn a_redis_client_gets_the_shapes_it_knows() {
        let message = "*3\r\n$7\r\nmessage\r\n$1\r\nt\r\n$1\r\na\r\n";
        assert_eq!(encode(Dialect::Resp2, "t", None, &["a", "a"]), message.repeat(2));
        let by_pattern = ">4\r\n$8\r\npmessage\r\n$1\r\n*\r\n$1\r\nt\r\n$0\r\n\r\n";
        assert_eq!(encode(Dialect::Resp3, "t", Some("*"), &[""]), by_pattern);
    }
}

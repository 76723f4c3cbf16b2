//! Passes over JSON text whose syntax has already been accepted.

use std::borrow::Cow;

use super::msgpack::{self, Container};
use super::{DEPTH_MAX, PayloadError};

enum Token<'a> {
    Open(Container),
    Close,
    /// With its quotes.
    Text {
        quoted: &'a [u8],
        has_escapes: bool,
    },
    Number(&'a [u8]),
    Bool(bool),
    Null,
}

struct Tokens<'a>(&'a [u8]);

impl<'a> Tokens<'a> {
    fn advance(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    fn text(&mut self) -> Option<Token<'a>> {
        let mut end = 1;
        let mut has_escapes = false;
        loop {
            end += memchr::memchr2(b'"', b'\\', self.0.get(end..)?)?;
            if self.0[end] == b'"' {
                return Some(Token::Text { quoted: self.advance(end + 1)?, has_escapes });
            }
            has_escapes = true;
            end += 2;
        }
    }
}

impl<'a> Iterator for Tokens<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        let (token, length) = loop {
            match *self.0.first()? {
                b'"' => return self.text(),
                b'-' | b'0'..=b'9' => {
                    let in_number = |byte: &&u8| matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E');
                    return self.advance(self.0.iter().take_while(in_number).count()).map(Token::Number);
                }
                b'{' => break (Token::Open(Container::Map), 1),
                b'[' => break (Token::Open(Container::Array), 1),
                b'}' | b']' => break (Token::Close, 1),
                b't' => break (Token::Bool(true), "true".len()),
                b'f' => break (Token::Bool(false), "false".len()),
                b'n' => break (Token::Null, "null".len()),
                _ => self.0 = &self.0[1..],
            }
        };
        self.advance(length).map(|_| token)
    }
}

/// Refuses what is well formed, but could not be read back by every client.
pub(super) fn check(json: &[u8]) -> Result<(), PayloadError> {
    if is_harmless(json) {
        return Ok(());
    }
    let mut depth = 0;
    for token in Tokens(json) {
        match token {
            Token::Open(_) if depth == DEPTH_MAX => return Err(PayloadError::TooDeep),
            Token::Open(_) => depth += 1,
            Token::Close => depth -= 1,
            Token::Text { quoted, has_escapes: true } if unescape(quoted).is_none() => {
                return Err(PayloadError::NotUnicode);
            }
            Token::Number(digits) if may_overflow(digits) && parse(digits).is_some_and(f64::is_infinite) => {
                return Err(PayloadError::NumberOutOfRange);
            }
            _ => {}
        }
    }
    Ok(())
}

/// Whether the text is too short to nest too deep or to spell too large a number, and has no `\u` and no exponent.
/// Most payloads are, and this takes no branch for each byte.
fn is_harmless(json: &[u8]) -> bool {
    let is_suspect = |(&first, &second): (&u8, &u8)| {
        ((first == b'\\') & (second == b'u')) | (first.is_ascii_digit() & (second | 0x20 == b'e'))
    };
    json.len() <= 2 * DEPTH_MAX && !json.iter().zip(&json[1..]).fold(false, |found, pair| found | is_suspect(pair))
}

fn may_overflow(digits: &[u8]) -> bool {
    digits.len() > f64::MAX_10_EXP as usize || digits.iter().any(|byte| matches!(byte, b'e' | b'E'))
}

fn parse<T: std::str::FromStr>(digits: &[u8]) -> Option<T> {
    std::str::from_utf8(digits).ok()?.parse().ok()
}

fn unescape(quoted: &[u8]) -> Option<Vec<u8>> {
    serde_json::from_slice(quoted).ok().map(String::into_bytes)
}

/// A raw line break can only be white space between tokens, so a space says the same.
pub(super) fn write_on_one_line(json: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.extend_from_slice(json);
    for at in memchr::memchr2_iter(b'\n', b'\r', json) {
        out[start + at] = b' ';
    }
}

pub(super) fn write_as_msgpack(json: &[u8], out: &mut Vec<u8>) {
    write_items(&mut Tokens(json), out);
}

/// Writes values up to the end of the enclosing container, and counts them. Keys count as values.
fn write_items(tokens: &mut Tokens<'_>, out: &mut Vec<u8>) -> usize {
    let mut count = 0;
    while let Some(token) = tokens.next() {
        match token {
            Token::Close => break,
            Token::Open(container) => {
                let start = msgpack::open(out);
                let items = write_items(tokens, out);
                msgpack::close(out, start, container, if container == Container::Map { items / 2 } else { items });
            }
            Token::Text { quoted, has_escapes } => {
                let unescaped = has_escapes.then(|| unescape(quoted)).flatten();
                msgpack::write_text(out, &unescaped.map_or(Cow::Borrowed(&quoted[1..quoted.len() - 1]), Cow::Owned));
            }
            Token::Number(digits) => write_number(digits, out),
            Token::Bool(value) => msgpack::write_bool(out, value),
            Token::Null => msgpack::write_nil(out),
        }
        count += 1;
    }
    count
}

fn write_number(digits: &[u8], out: &mut Vec<u8>) {
    if let Some(unsigned) = parse::<u64>(digits) {
        msgpack::write_unsigned(out, unsigned);
    } else if let Some(negative) = parse::<i64>(digits).filter(|number| *number < 0) {
        msgpack::write_signed(out, negative);
    } else {
        msgpack::write_float(out, parse(digits).unwrap_or_default());
    }
}

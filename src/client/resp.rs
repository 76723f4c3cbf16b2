//! The client's side of RESP: commands out, replies in.

use bytes::{Buf, BytesMut};
use serde::de::DeserializeOwned;

use super::{Error, Result};

const LINE_BYTES_MAX: usize = 64 * 1024;

pub fn command(words: &[&[u8]]) -> Vec<u8> {
    let mut encoded = Vec::with_capacity(words.iter().map(|word| word.len() + 16).sum());
    let header = |encoded: &mut Vec<u8>, marker: u8, count: usize| {
        encoded.push(marker);
        encoded.extend_from_slice(itoa::Buffer::new().format(count).as_bytes());
        encoded.extend_from_slice(b"\r\n");
    };
    header(&mut encoded, b'*', words.len());
    for word in words {
        header(&mut encoded, b'$', word.len());
        encoded.extend_from_slice(word);
        encoded.extend_from_slice(b"\r\n");
    }
    encoded
}

#[derive(Debug, PartialEq)]
pub enum Reply {
    Done,
    Refused(Error),
    Count(u64),
    Bytes(Vec<u8>),
    Empty,
    List(Vec<Reply>),
}

impl Reply {
    pub fn accepted(self) -> Result<Self> {
        if let Self::Refused(error) = self { Err(error) } else { Ok(self) }
    }

    pub fn into_count(self) -> Result<u64> {
        if let Self::Count(count) = self { Ok(count) } else { Err(expected("a count")) }
    }

    pub fn into_bytes(self) -> Result<Vec<u8>> {
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { Err(expected("a string")) }
    }

    pub fn into_text(self) -> Result<String> {
        String::from_utf8(self.into_bytes()?).map_err(|_| expected("UTF-8"))
    }

    pub fn into_texts(self) -> Result<Vec<String>> {
        if let Self::List(items) = self {
            items.into_iter().map(Self::into_text).collect()
        } else {
            Err(expected("a list"))
        }
    }

    pub fn into_json<T: DeserializeOwned>(self) -> Result<T> {
        serde_json::from_str(&self.into_text()?).map_err(|error| Error::Protocol(error.to_string()))
    }
}

pub fn expected(what: &str) -> Error {
    Error::Protocol(format!("expected {what}"))
}

/// Turns bytes into replies, however the bytes are cut. Nothing that the client asks for has a list inside a list.
#[derive(Default)]
pub struct Decoder {
    pub input: BytesMut,
    /// The length and the items so far of a list that has not all arrived, so that no item is read twice.
    open_list: Option<(usize, Vec<Reply>)>,
}

impl Decoder {
    /// The next reply, or `None` until more input comes.
    pub fn next(&mut self) -> Result<Option<Reply>> {
        loop {
            if let Some((_, items)) = self.open_list.take_if(|(length, items)| items.len() == *length) {
                return Ok(Some(Reply::List(items)));
            }
            let Some(line) = self.first_line()? else { return Ok(None) };
            let mut used = line.len() + 2;
            let reply = match line {
                [b'+', ..] => Some(Reply::Done),
                [b'-', text @ ..] => Some(Reply::Refused(Error::from_refusal(&String::from_utf8_lossy(text)))),
                [b':', digits @ ..] => Some(Reply::Count(number(digits)?)),
                b"$-1" | b"*-1" => Some(Reply::Empty),
                [b'$', digits @ ..] => {
                    let length = number::<u32>(digits)? as usize;
                    let Some((body, [_, _, ..])) = self.input[used..].split_at_checked(length) else { return Ok(None) };
                    used += length + 2;
                    Some(Reply::Bytes(body.into()))
                }
                [b'*', digits @ ..] if self.open_list.is_none() => {
                    self.open_list = Some((number(digits)?, Vec::new()));
                    None
                }
                _ => return Err(expected("RESP; is this the text port?")),
            };
            self.input.advance(used);
            match (reply, &mut self.open_list) {
                (Some(item), Some((_, items))) => items.push(item),
                (Some(reply), None) => return Ok(Some(reply)),
                (None, _) => {}
            }
        }
    }

    fn first_line(&self) -> Result<Option<&[u8]>> {
        match memchr::memchr(b'\n', &self.input) {
            Some(end) => self.input[..end].strip_suffix(b"\r").map(Some).ok_or_else(|| expected("CRLF")),
            None if self.input.len() > LINE_BYTES_MAX => Err(expected("the end of a line")),
            None => Ok(None),
        }
    }
}

fn number<T: std::str::FromStr>(digits: &[u8]) -> Result<T> {
    str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok()).ok_or_else(|| expected("a number"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replies_are_the_same_wherever_the_input_is_cut() {
        let input = b"+OK\r\n-ERR missing: no job\r\n:7\r\n$4\r\na\r\nb\r\n$-1\r\n*0\r\n*2\r\n$0\r\n\r\n:1\r\n";
        let whole = [
            Reply::Done,
            Reply::Refused(Error::NotFound("no job".into())),
            Reply::Count(7),
            Reply::Bytes(b"a\r\nb".into()),
            Reply::Empty,
            Reply::List(vec![]),
            Reply::List(vec![Reply::Bytes(vec![]), Reply::Count(1)]),
        ];
        for piece_length in 1..=input.len() {
            let (mut decoder, mut replies) = (Decoder::default(), Vec::new());
            for piece in input.chunks(piece_length) {
                decoder.input.extend_from_slice(piece);
                replies.extend(std::iter::from_fn(|| decoder.next().unwrap()));
            }
            assert_eq!(replies, whole, "pieces of {piece_length}");
        }
    }

    #[test]
    fn other_protocols_are_errors() {
        let endless = "x".repeat(100_000);
        for input in ["HTTP/1.1 400 Bad Request\r\n", "*1\r\n*1\r\n", "$99999999999\r\n", ":x\r\n", "\n", &endless] {
            let mut decoder = Decoder { input: input.into(), open_list: None };
            assert!(matches!(decoder.next(), Err(Error::Protocol(_))), "{input:.20}");
        }
    }
}

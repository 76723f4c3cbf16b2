//! Finds where a request ends, in either framing, without copying it.

use super::{Arguments, Framing, Request, Verb};
use crate::scan;

/// Room in a request for what surrounds the largest message: the verb, the name, a job's other fields.
const ENVELOPE_BYTES: usize = 4096;

/// Input after which the next request cannot be found, so the connection closes.
#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub enum FrameError {
    #[error("line too long")]
    LineTooLong,
    #[error("request too large")]
    RequestTooLarge,
    #[error("malformed RESP: a request is an array of bulk strings")]
    MalformedResp,
    #[error("this port does not speak HTTP")]
    Http,
}

/// What the input starts with, and how many bytes that takes. A blank line holds no request.
type Parsed<'a> = Option<(Option<Request<'a>>, usize)>;

/// Remembers how far it got in a partial request, so that input arriving in crumbs is scanned once.
#[derive(Debug, Clone)]
pub struct Parser {
    request_bytes_max: usize,
    scanned_bytes: usize,
    scanned_strings: usize,
}

impl Parser {
    pub fn new(message_bytes_max: usize) -> Parser {
        Parser { request_bytes_max: message_bytes_max + ENVELOPE_BYTES, scanned_bytes: 0, scanned_strings: 0 }
    }

    /// Follows a reload.
    pub fn set_limit(&mut self, message_bytes_max: usize) {
        self.request_bytes_max = message_bytes_max + ENVELOPE_BYTES;
    }

    /// Parses the start of `input`. After `Ok(None)`, the next call must be given the same bytes and more.
    #[inline(always)]
    pub fn parse<'a>(&mut self, input: &'a [u8]) -> Result<Parsed<'a>, FrameError> {
        match input.first() {
            None => Ok(None),
            Some(b'*') => self.parse_resp(input),
            Some(_) => self.parse_line(input),
        }
    }

    #[inline(always)]
    fn parse_line<'a>(&mut self, input: &'a [u8]) -> Result<Parsed<'a>, FrameError> {
        let scanned = std::mem::take(&mut self.scanned_bytes);
        let newline = scan::find(&input[scanned..], b'\n').map(|offset| scanned + offset);
        if newline.unwrap_or(input.len()) > self.request_bytes_max {
            return Err(FrameError::LineTooLong);
        }
        let Some(newline) = newline else {
            self.scanned_bytes = input.len();
            return Ok(None);
        };
        let mut line = &input[..newline];
        if let [before @ .., b'\r'] = line {
            line = if let [.., b'\r'] = before { without_returns(before) } else { before };
        }
        let mut request = split(Framing::Line, line);
        if request.as_ref().is_some_and(|request| !request.verb.is_for_lines()) {
            request = split(Framing::Line, check_odd_line(line)?);
            if let Some(request) = request.as_mut().filter(|request| !request.verb.is_for_lines()) {
                request.verb = Verb::Unknown;
            }
        }
        Ok(Some((request, newline + 1)))
    }

    #[inline(always)]
    fn parse_resp<'a>(&mut self, input: &'a [u8]) -> Result<Parsed<'a>, FrameError> {
        let Some((strings, first)) = read_length(input, b'*')? else { return Ok(None) };
        if strings > self.request_bytes_max / b"$0\r\n\r\n".len() {
            return Err(FrameError::RequestTooLarge);
        }
        let mut end = self.scanned_bytes.max(first);
        for index in self.scanned_strings..strings {
            (self.scanned_bytes, self.scanned_strings) = (end, index);
            let Some((length, header)) = read_length(&input[end..], b'$')? else { return Ok(None) };
            end += header + length + 2;
            if end > self.request_bytes_max {
                return Err(FrameError::RequestTooLarge);
            }
            match input.get(end - 2..end) {
                Some(b"\r\n") => {}
                Some(_) => return Err(FrameError::MalformedResp),
                None => return Ok(None),
            }
        }
        (self.scanned_bytes, self.scanned_strings) = (0, 0);
        Ok(Some((split(Framing::Resp, &input[first..end]), end)))
    }
}

#[inline(always)]
fn split(framing: Framing, request: &[u8]) -> Option<Request<'_>> {
    let mut arguments = Arguments { framing, unread: request };
    Some(Request { verb: Verb::from_word(arguments.next()?), arguments })
}

#[cold]
fn without_returns(line: &[u8]) -> &[u8] {
    &line[..line.iter().rposition(|&byte| byte != b'\r').map_or(0, |last| last + 1)]
}

/// Looks at a line that starts with none of the verbs that lines have, and gives it without any byte-order mark, with
/// which a file of commands may start.
#[cold]
fn check_odd_line(line: &[u8]) -> Result<&[u8], FrameError> {
    if let Some(rest) = line.strip_prefix("\u{feff}".as_bytes()) {
        return Ok(rest);
    }
    // A web page can make a browser post to this port, with commands in the body.
    let is_http = line.rsplit(|&byte| byte == b' ').next().is_some_and(|word| word.starts_with(b"HTTP/"));
    if is_http { Err(FrameError::Http) } else { Ok(line) }
}

/// Reads a header such as `$12` CRLF, giving its number and its size, or `None` if it has not all arrived.
#[inline(always)]
pub(super) fn read_length(input: &[u8], marker: u8) -> Result<Option<(usize, usize)>, FrameError> {
    const DIGITS_MAX: usize = 15;
    let (mut length, digit) = (0, |byte: u8| usize::from(byte - b'0'));
    // Most lengths are short.
    match *input {
        [first, ones @ b'0'..=b'9', b'\r', b'\n', ..] if first == marker => return Ok(Some((digit(ones), 4))),
        [first, tens @ b'0'..=b'9', ones @ b'0'..=b'9', b'\r', b'\n', ..] if first == marker => {
            return Ok(Some((10 * digit(tens) + digit(ones), 5)));
        }
        _ => {}
    }
    for (index, &byte) in input.iter().enumerate() {
        match (index, byte) {
            (0, _) if byte == marker => {}
            (1..=DIGITS_MAX, b'0'..=b'9') => length = length * 10 + digit(byte),
            (1.., b'0'..=b'9') => return Err(FrameError::RequestTooLarge),
            (2.., b'\r') if input.get(index + 1).is_none() => break,
            (2.., b'\r') if input[index + 1] == b'\n' => return Ok(Some((length, index + 2))),
            _ => return Err(FrameError::MalformedResp),
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    type Outcome = (Vec<(Verb, Vec<Vec<u8>>)>, Option<FrameError>);

    /// Feeds `input` to one parser, as far as each of `cuts` in turn and then whole.
    fn parse_in_pieces(input: &[u8], cuts: impl IntoIterator<Item = usize>) -> Outcome {
        let (mut parser, mut start, mut requests) = (Parser::new(16), 0, Vec::new());
        for cut in cuts.into_iter().chain([input.len()]) {
            loop {
                match parser.parse(&input[start..cut]) {
                    Ok(Some((request, length))) => {
                        requests.extend(request.map(|it| (it.verb, it.arguments.map(<[u8]>::to_vec).collect())));
                        start += length;
                    }
                    Ok(None) => break,
                    Err(error) => return (requests, Some(error)),
                }
            }
        }
        (requests, None)
    }

    #[test]
    fn both_framings_give_their_words() {
        let input = b"\xef\xbb\xbfSEND q a\r\n\r\n\n*0\r\n*3\r\n$4\r\nsend\r\n$1\r\nq\r\n$3\r\n\r\n*\r\npublish t\n";
        let words = |words: &[&[u8]]| words.iter().map(|word| word.to_vec()).collect::<Vec<_>>();
        let expected = vec![
            (Verb::Send, words(&[b"q", b"a"])),
            (Verb::Send, words(&[b"q", b"\r\n*"])),
            (Verb::Unknown, words(&[b"t"])),
        ];
        assert_eq!(parse_in_pieces(input, []), (expected, None));
    }

    #[test]
    fn hopeless_input_is_refused_before_it_has_all_arrived() {
        let cases: [(&[u8], _); 6] = [
            (&[b'x'; 5000], FrameError::LineTooLong),
            (b"*1\r\n$100000000000\r\n", FrameError::RequestTooLarge),
            (b"*99999999999999999999", FrameError::RequestTooLarge),
            (b"*1\r\n:1", FrameError::MalformedResp),
            (b"*1\r\n$1\r\nabc", FrameError::MalformedResp),
            (b"POST / HTTP/1.1\r\nsend q x\r\n", FrameError::Http),
        ];
        for (input, error) in cases {
            assert_eq!(parse_in_pieces(input, []), (vec![], Some(error)));
        }
    }

    #[test]
    fn where_the_input_is_cut_changes_nothing() {
        let pieces: [&[u8]; 12] = [
            b"send q hello  world\r\n",
            b"recv q\n",
            b"*2\r\n$4\r\nrecv\r\n$1\r\nq\r\n",
            b"*3\r\n$3\r\npub\r\n$1\r\nt\r\n$0\r\n\r\n",
            b"*3\r\n$4\r\nsend\r\n$1\r\nq\r\n$10\r\n\r\n$4\r\nping\r\n",
            b"\r\n",
            b"\r",
            b" ",
            b"ping",
            b"*1\r\n",
            b"$4\r\nping\r\n",
            b"GET / HTTP/1.1\n",
        ];
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let choices = if seed % 2 == 0 { 6 } else { pieces.len() };
            let input: Vec<u8> = (0..8).flat_map(|_| pieces[random.usize(..choices)]).copied().collect();
            let whole = parse_in_pieces(&input, []);
            assert_eq!(parse_in_pieces(&input, 0..input.len()), whole, "seed {seed}, a byte at a time");
            for cut in 0..input.len() {
                assert_eq!(parse_in_pieces(&input, [cut]), whole, "seed {seed}, cut at {cut}");
            }
        }
    }
}

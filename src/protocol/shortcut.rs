//! Reads the commonest requests in one step, in a third of the instructions that the parser and [`Command::decode`] take.
//!
//! It knows `send`, `recv` and `pub` in their plainest forms, and leaves all else to them, every error included.

use super::{Command, Dialect, Operation, Verb};
use crate::name::NAME_BYTES_MAX;
use crate::scan;

/// A name, a body, and the input that follows them.
type Fields<'a> = (&'a [u8], &'a [u8], &'a [u8]);

/// Offers `admit` the commands that `input` starts with, and gives what is left of it at the first that is declined, or
/// that has no shortcut.
#[inline(always)]
pub fn take_shortcuts<'a>(
    mut input: &'a [u8],
    resp: Dialect,
    message_bytes_max: usize,
    mut admit: impl FnMut(Verb, &Command<'a>) -> bool,
) -> &'a [u8] {
    // A macro, so that each use of `admit` is compiled for its one operation.
    macro_rules! take {
        ($verb:ident, $operation:ident, $dialect:expr, $start:literal, $fields:ident) => {
            if let Some(rest) = input.strip_prefix($start) {
                let Some((name, body, rest)) = $fields(rest) else { return input };
                let command = Command { operation: Operation::$operation, dialect: $dialect, name, body };
                if name.len() > NAME_BYTES_MAX || body.len() > message_bytes_max || !admit(Verb::$verb, &command) {
                    return input;
                }
                input = rest;
                continue;
            }
        };
    }
    if input.starts_with(b"*") {
        loop {
            take!(Send, Send, resp, b"*3\r\n$4\r\nsend\r\n", two_strings);
            take!(Recv, Recv, resp, b"*2\r\n$4\r\nrecv\r\n", one_string);
            take!(Pub, Publish, resp, b"*3\r\n$3\r\npub\r\n", two_strings);
            take!(Publish, Publish, resp, b"*3\r\n$7\r\nPUBLISH\r\n", two_strings);
            return input;
        }
    }
    loop {
        take!(Send, Send, Dialect::Line, b"send ", word_and_text);
        take!(Recv, Recv, Dialect::Line, b"recv ", one_word);
        take!(Pub, Publish, Dialect::Line, b"pub ", word_and_text);
        return input;
    }
}

#[inline(always)]
fn one_word(input: &[u8]) -> Option<Fields<'_>> {
    let (name, rest) = word(input)?;
    Some((name, &[], rest.strip_prefix(b"\r\n").or(rest.strip_prefix(b"\n"))?))
}

#[inline(always)]
fn word_and_text(input: &[u8]) -> Option<Fields<'_>> {
    let (name, rest) = word(input)?;
    let text = rest.strip_prefix(b" ")?;
    let newline = scan::find(text, b'\n')?;
    let (line, rest) = (&text[..newline], &text[newline + 1..]);
    let body = line.strip_suffix(b"\r").unwrap_or(line);
    (*body.last()? != b'\r').then_some((name, body, rest))
}

#[inline(always)]
fn word(input: &[u8]) -> Option<(&[u8], &[u8])> {
    scan::find_space_or_control(input).filter(|&end| end > 0).map(|end| input.split_at(end))
}

#[inline(always)]
fn one_string(input: &[u8]) -> Option<Fields<'_>> {
    string(input).map(|(name, rest)| (name, &[][..], rest))
}

#[inline(always)]
fn two_strings(input: &[u8]) -> Option<Fields<'_>> {
    let (name, rest) = string(input)?;
    string(rest).map(|(body, rest)| (name, body, rest))
}

#[inline(always)]
fn string(input: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, header) = super::parser::read_length(input, b'$').ok()??;
    let (string, rest) = input[header..].split_at_checked(length)?;
    Some((string, rest.strip_prefix(b"\r\n")?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::{Decoded, Parser};

    const MESSAGE_BYTES_MAX: usize = 40;

    fn parse_and_decode(input: &[u8]) -> Option<(Verb, Command<'_>, usize)> {
        let (request, length) = Parser::new(MESSAGE_BYTES_MAX).parse(input).ok()??;
        let request = request?;
        match Command::decode(&request, Dialect::Resp3.for_framing(request.arguments.framing), MESSAGE_BYTES_MAX) {
            Decoded::Command(command) => Some((request.verb, command, length)),
            _ => None,
        }
    }

    fn request(random: &mut fastrand::Rng) -> Vec<u8> {
        let verb = ["send", "recv", "pub", "PUBLISH"][random.usize(..4)];
        let mut word = |lengths: [usize; 3]| {
            let length = lengths[random.usize(..3)];
            "x".repeat(random.usize(..=length))
        };
        let mut words = vec![verb.to_owned(), word([3, 20, 300])];
        words.extend((verb != "recv").then(|| word([3, 20, 60])));
        let strings: String = words.iter().map(|word| format!("${}\r\n{word}\r\n", word.len())).collect();
        let mut bytes = match random.usize(..3) {
            0 => format!("*{}\r\n{strings}", words.len()),
            1 => words.join(" ") + "\r\n",
            _ => words.join(" ") + "\n",
        }
        .into_bytes();
        for _ in 0..random.usize(..3) {
            let at = random.usize(..bytes.len());
            bytes.splice(at..at + random.usize(..2), [b" \r\n\t0$\xff"[random.usize(..7)]]);
        }
        bytes
    }

    #[test]
    fn a_shortcut_gives_what_the_parser_would() {
        let (mut random, mut taken) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let mut input: Vec<u8> = (0..3).flat_map(|_| request(&mut random)).collect();
            input.truncate(random.usize(..2 * input.len()));
            let mut expected_rest = &input[..];
            let rest = take_shortcuts(&input, Dialect::Resp3, MESSAGE_BYTES_MAX, |verb, command| {
                let (expected_verb, expected, length) = parse_and_decode(expected_rest).expect("a command");
                assert_eq!((verb, command), (expected_verb, &expected), "{}", input.escape_ascii());
                (expected_rest, taken) = (&expected_rest[length..], taken + 1);
                true
            });
            assert_eq!(rest, expected_rest, "{}", input.escape_ascii());
        }
        assert!(taken > 3000, "only {taken} shortcuts were taken");
    }
}

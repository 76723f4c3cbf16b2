//! Truncates the strings of a body as its chunks arrive, so that the part that would be discarded is never buffered.
//!
//! Nothing is validated here: the decoder reads the output.

use rmp::Marker;

use crate::job::payload::Format;

pub struct StringTruncator {
    /// A longer string keeps at least this many bytes once decoded. The cut may split a character.
    string_bytes_max: u32,
    scanner: Scanner,
}

enum Scanner {
    Json(JsonScanner),
    MessagePack(MessagePackScanner),
}

impl StringTruncator {
    pub fn new(format: Format, string_bytes_max: u32) -> Self {
        let scanner = match format {
            Format::Json => Scanner::Json(JsonScanner::default()),
            Format::MessagePack => Scanner::MessagePack(MessagePackScanner::default()),
        };
        Self { string_bytes_max, scanner }
    }

    /// Appends to `output` what is kept of `chunk`, the next bytes of the body.
    pub fn append_chunk(&mut self, chunk: &[u8], output: &mut Vec<u8>) {
        match &mut self.scanner {
            Scanner::Json(json) => {
                output.extend(chunk.iter().filter(|byte| json.scan_byte(**byte, self.string_bytes_max)))
            }
            Scanner::MessagePack(msgpack) => msgpack.scan_chunk(chunk, self.string_bytes_max, output),
        }
    }
}

#[derive(Default)]
struct JsonScanner {
    state: JsonState,
    /// The length of the current string so far, in which an escape sequence counts as one byte.
    string_length: u32,
}

#[derive(Clone, Copy, Default)]
enum JsonState {
    #[default]
    OutsideString,
    InString,
    AfterBackslash,
    /// The count of digits that remain in a `\u` escape.
    HexDigits(u8),
}

impl JsonScanner {
    /// Returns whether `byte` is kept.
    fn scan_byte(&mut self, byte: u8, string_bytes_max: u32) -> bool {
        use JsonState::*;
        (self.state, self.string_length) = match (self.state, byte) {
            (OutsideString, b'"') => (InString, 0),
            (OutsideString, _) | (InString, b'"') => (OutsideString, 0),
            (InString, b'\\') => (AfterBackslash, self.string_length + 1),
            (InString, _) => (InString, self.string_length + 1),
            (AfterBackslash, b'u') => (HexDigits(4), self.string_length),
            (AfterBackslash | HexDigits(..=1), _) => (InString, self.string_length),
            (HexDigits(remaining), _) => (HexDigits(remaining - 1), self.string_length),
        };
        self.string_length <= string_bytes_max
    }
}

#[derive(Default)]
struct MessagePackScanner {
    /// The marker and length of a string, while they are incomplete.
    header: Vec<u8>,
    /// What remains of the current token: first bytes to copy, then bytes to skip.
    copy_count: usize,
    skip_count: usize,
}

impl MessagePackScanner {
    fn scan_chunk(&mut self, mut chunk: &[u8], string_bytes_max: u32, output: &mut Vec<u8>) {
        loop {
            output.extend_from_slice(take_bytes(&mut chunk, &mut self.copy_count));
            take_bytes(&mut chunk, &mut self.skip_count);
            let Some(&byte) = chunk.split_off_first() else { return };
            self.header.push(byte);
            let (length_width, fixed_length) = match Marker::from_u8(self.header[0]) {
                Marker::Str8 | Marker::Bin8 => (1, 0),
                Marker::Str16 | Marker::Bin16 => (2, 0),
                Marker::Str32 | Marker::Bin32 => (4, 0),
                Marker::FixStr(length) => (0, length.into()),
                Marker::U8 | Marker::I8 => (0, 1),
                Marker::U16 | Marker::I16 | Marker::Array16 | Marker::Map16 => (0, 2),
                Marker::U32 | Marker::I32 | Marker::F32 | Marker::Array32 | Marker::Map32 => (0, 4),
                Marker::U64 | Marker::I64 | Marker::F64 => (0, 8),
                _ => (0, 0),
            };
            if self.header.len() > length_width {
                let length = self.header[1..].iter().fold(0, |length, byte| (length << 8) | u32::from(*byte));
                let kept_length = length.min(string_bytes_max);
                output.push(self.header[0]);
                output.extend_from_slice(&kept_length.to_be_bytes()[4 - length_width..]);
                (self.copy_count, self.skip_count) =
                    (fixed_length + kept_length as usize, (length - kept_length) as usize);
                self.header.clear();
            }
        }
    }
}

/// Removes up to `count` bytes from the start of `chunk`, and subtracts them from `count`.
fn take_bytes<'a>(chunk: &mut &'a [u8], count: &mut usize) -> &'a [u8] {
    let (taken, rest) = chunk.split_at(chunk.len().min(*count));
    (*chunk, *count) = (rest, *count - taken.len());
    taken
}

//! The part of MessagePack that JSON can also express: a reader that borrows from its input, and writers.

use rmp::Marker;
use rmp::encode;

use super::{DEPTH_MAX, PayloadError};

const VEC_WRITE: &str = "writing to a Vec cannot fail";

/// A scalar, or the header of a container.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Token<'a> {
    /// JSON's `null`.
    Nil,
    /// `true` or `false`.
    Bool(bool),
    /// An integer in an unsigned encoding.
    Unsigned(u64),
    /// An integer in a signed encoding, which need not be negative.
    Signed(i64),
    /// A float of either width.
    Float(f64),
    /// A string whose UTF-8 has not been checked.
    Text(&'a [u8]),
    /// This many values follow.
    Array(usize),
    /// This many pairs of key and value follow.
    Map(usize),
}

/// Reads tokens from the front of a slice.
pub struct Reader<'a> {
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    /// Starts at the first byte.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes }
    }

    /// Succeeds if all of the input has been read.
    pub fn finish(self) -> Result<(), PayloadError> {
        if self.rest.is_empty() { Ok(()) } else { Err(PayloadError::Malformed("bytes follow the value".into())) }
    }

    /// Reads a nil, if one comes next.
    pub fn skip_nil(&mut self) -> bool {
        self.rest.strip_prefix(&[Marker::Null.to_u8()]).map(|rest| self.rest = rest).is_some()
    }

    /// Reads the next token.
    #[inline]
    pub fn token(&mut self) -> Result<Token<'a>, PayloadError> {
        let [marker] = self.fixed()?;
        Ok(match Marker::from_u8(marker) {
            Marker::Null => Token::Nil,
            Marker::True => Token::Bool(true),
            Marker::False => Token::Bool(false),
            Marker::FixPos(value) => Token::Unsigned(value.into()),
            Marker::U8 => Token::Unsigned(u8::from_be_bytes(self.fixed()?).into()),
            Marker::U16 => Token::Unsigned(u16::from_be_bytes(self.fixed()?).into()),
            Marker::U32 => Token::Unsigned(u32::from_be_bytes(self.fixed()?).into()),
            Marker::U64 => Token::Unsigned(u64::from_be_bytes(self.fixed()?)),
            Marker::FixNeg(value) => Token::Signed(value.into()),
            Marker::I8 => Token::Signed(i8::from_be_bytes(self.fixed()?).into()),
            Marker::I16 => Token::Signed(i16::from_be_bytes(self.fixed()?).into()),
            Marker::I32 => Token::Signed(i32::from_be_bytes(self.fixed()?).into()),
            Marker::I64 => Token::Signed(i64::from_be_bytes(self.fixed()?)),
            Marker::F32 => Token::Float(f32::from_be_bytes(self.fixed()?).into()),
            Marker::F64 => Token::Float(f64::from_be_bytes(self.fixed()?)),
            Marker::FixStr(length) => Token::Text(self.slice(length.into())?),
            Marker::Str8 => self.text::<1>()?,
            Marker::Str16 => self.text::<2>()?,
            Marker::Str32 => self.text::<4>()?,
            Marker::FixArray(length) => Token::Array(length.into()),
            Marker::Array16 => Token::Array(self.length::<2>()?),
            Marker::Array32 => Token::Array(self.length::<4>()?),
            Marker::FixMap(length) => Token::Map(length.into()),
            Marker::Map16 => Token::Map(self.length::<2>()?),
            Marker::Map32 => Token::Map(self.length::<4>()?),
            Marker::Bin8 | Marker::Bin16 | Marker::Bin32 => {
                return Err(PayloadError::NotJson("MessagePack's bin type"));
            }
            _ => return Err(PayloadError::NotJson("a MessagePack extension type")),
        })
    }

    /// Reads the next token, taking bin for text. Ruby sends a string of unknown encoding that way.
    pub fn token_or_bin(&mut self) -> Result<Token<'a>, PayloadError> {
        let text = match self.rest.first().copied().map(Marker::from_u8) {
            Some(Marker::Bin8) => Self::text::<1>,
            Some(Marker::Bin16) => Self::text::<2>,
            Some(Marker::Bin32) => Self::text::<4>,
            _ => return self.token(),
        };
        self.rest = &self.rest[1..];
        text(self)
    }

    /// Reads one whole value, checks that it is fit to be a payload, and returns its bytes.
    pub fn checked_value(&mut self) -> Result<&'a [u8], PayloadError> {
        let start = self.rest;
        self.check(0)?;
        Ok(&start[..start.len() - self.rest.len()])
    }

    fn check(&mut self, depth: usize) -> Result<(), PayloadError> {
        match self.token()? {
            Token::Array(_) | Token::Map(_) if depth == DEPTH_MAX => Err(PayloadError::TooDeep),
            Token::Array(length) => (0..length).try_for_each(|_| self.check(depth + 1)),
            Token::Map(length) => (0..length).try_for_each(|_| {
                let Token::Text(key) = self.token()? else {
                    return Err(PayloadError::NotJson("a map key that is not a string"));
                };
                check_unicode(key)?;
                self.check(depth + 1)
            }),
            Token::Text(text) => check_unicode(text),
            _ => Ok(()),
        }
    }

    /// Reads one value that has been checked, and appends it as JSON.
    pub(super) fn write_as_json(&mut self, out: &mut Vec<u8>) -> Result<(), PayloadError> {
        let (length, container, brackets) = match self.token()? {
            Token::Array(length) => (length, Container::Array, b"[]"),
            Token::Map(length) => (length, Container::Map, b"{}"),
            Token::Nil => return write_json(out, ()),
            Token::Bool(value) => return write_json(out, value),
            Token::Unsigned(value) => return write_json(out, value),
            Token::Signed(value) => return write_json(out, value),
            Token::Float(value) => return write_json(out, value),
            Token::Text(text) => return write_json(out, str::from_utf8(text).map_err(|_| PayloadError::NotUnicode)?),
        };
        out.push(brackets[0]);
        for index in 0..length {
            if index > 0 {
                out.push(b',');
            }
            if container == Container::Map {
                self.write_as_json(out)?;
                out.push(b':');
            }
            self.write_as_json(out)?;
        }
        out.push(brackets[1]);
        Ok(())
    }

    fn slice(&mut self, length: usize) -> Result<&'a [u8], PayloadError> {
        self.rest.split_off(..length).ok_or_else(|| PayloadError::Malformed("the MessagePack ends too soon".into()))
    }

    fn fixed<const BYTES: usize>(&mut self) -> Result<[u8; BYTES], PayloadError> {
        Ok(self.slice(BYTES)?.try_into().expect("the slice has the length that was asked for"))
    }

    fn length<const BYTES: usize>(&mut self) -> Result<usize, PayloadError> {
        Ok(self.slice(BYTES)?.iter().fold(0, |length, &byte| length << 8 | usize::from(byte)))
    }

    fn text<const LENGTH_BYTES: usize>(&mut self) -> Result<Token<'a>, PayloadError> {
        let length = self.length::<LENGTH_BYTES>()?;
        self.slice(length).map(Token::Text)
    }
}

fn check_unicode(text: &[u8]) -> Result<(), PayloadError> {
    if text.is_ascii() || str::from_utf8(text).is_ok() { Ok(()) } else { Err(PayloadError::NotUnicode) }
}

fn write_json(out: &mut Vec<u8>, scalar: impl serde::Serialize) -> Result<(), PayloadError> {
    serde_json::to_writer(out, &scalar).map_err(|error| PayloadError::Malformed(error.to_string()))
}

/// The two kinds of value that hold others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Container {
    /// JSON's array.
    Array,
    /// JSON's object.
    Map,
}

/// Starts a container whose length is not yet known, and returns the position that [`close`] needs.
#[inline]
pub fn open(out: &mut Vec<u8>) -> usize {
    out.push(0);
    out.len() - 1
}

/// Writes the header of the container opened at `start`. Past 15 items it outgrows its byte, and the rest moves up.
#[inline]
pub fn close(out: &mut Vec<u8>, start: usize, container: Container, length: usize) {
    let mut header = [0; 5];
    let mut unused = &mut header[..];
    match container {
        Container::Array => encode::write_array_len(&mut unused, length as u32),
        Container::Map => encode::write_map_len(&mut unused, length as u32),
    }
    .expect("a header takes at most five bytes");
    let unused = unused.len();
    match &header[..header.len() - unused] {
        [marker] => out[start] = *marker,
        header => drop(out.splice(start..=start, header.iter().copied())),
    }
}

/// Appends a string, given as UTF-8.
#[inline]
pub fn write_text(out: &mut Vec<u8>, text: &[u8]) {
    encode::write_str_len(out, text.len() as u32).expect(VEC_WRITE);
    out.extend_from_slice(text);
}

/// Appends an integer in its shortest form.
#[inline]
pub fn write_unsigned(out: &mut Vec<u8>, value: u64) {
    encode::write_uint(out, value).expect(VEC_WRITE);
}

pub(super) fn write_signed(out: &mut Vec<u8>, value: i64) {
    encode::write_sint(out, value).expect(VEC_WRITE);
}

/// Appends a 64-bit float.
pub fn write_float(out: &mut Vec<u8>, value: f64) {
    encode::write_f64(out, value).expect(VEC_WRITE);
}

/// Appends `true` or `false`.
#[inline]
pub fn write_bool(out: &mut Vec<u8>, value: bool) {
    out.push(if value { Marker::True } else { Marker::False }.to_u8());
}

/// Appends a nil.
pub fn write_nil(out: &mut Vec<u8>) {
    out.push(Marker::Null.to_u8());
}

//! Writes replies straight into a buffer. serde cannot do this job, as it has no way to splice in a stored payload.

use crate::job::payload::msgpack::{self, Container};
use crate::job::payload::{Format, Payload};

/// A value that can be written in either format.
pub trait Encode {
    fn encode(self, writer: &mut Writer<'_>);
}

/// Appends `value` to `out`. JSON takes one line.
pub fn encode(format: Format, value: impl Encode, out: &mut Vec<u8>) {
    value.encode(&mut Writer { format, out });
}

pub struct Writer<'a> {
    format: Format,
    out: &'a mut Vec<u8>,
}

impl Writer<'_> {
    /// Writes a string of characters that JSON never escapes.
    #[inline(always)]
    pub fn plain_text(&mut self, text: &[u8]) {
        match self.format {
            Format::Json => {
                self.out.push(b'"');
                self.out.extend_from_slice(text);
                self.out.push(b'"');
            }
            Format::MessagePack => msgpack::write_text(self.out, text),
        }
    }

    /// Writes a container around `members`, which gives their number.
    #[inline]
    fn container(&mut self, container: Container, members: impl FnOnce(&mut Self) -> usize) {
        match self.format {
            Format::Json => {
                let [opening, closing] = *if container == Container::Map { b"{}" } else { b"[]" };
                self.out.push(opening);
                members(self);
                self.out.push(closing);
            }
            Format::MessagePack => {
                let start = msgpack::open(self.out);
                let count = members(self);
                msgpack::close(self.out, start, container, count);
            }
        }
    }

    #[inline(always)]
    fn punctuate(&mut self, mark: u8) {
        if self.format == Format::Json {
            self.out.push(mark);
        }
    }

    #[inline(always)]
    fn item(&mut self, index: usize, item: impl Encode) {
        if index > 0 {
            self.punctuate(b',');
        }
        item.encode(self);
    }

    fn json(&mut self, scalar: impl serde::Serialize) {
        serde_json::to_writer(&mut *self.out, &scalar).expect("a scalar can always be written to a Vec");
    }
}

/// An object being written.
pub struct Object<'w, 'a> {
    writer: &'w mut Writer<'a>,
    count: usize,
}

impl Object<'_, '_> {
    #[inline(always)]
    pub fn field(&mut self, name: &'static str, value: impl Encode) -> &mut Self {
        if self.count > 0 {
            self.writer.punctuate(b',');
        }
        self.count += 1;
        self.writer.plain_text(name.as_bytes());
        self.writer.punctuate(b':');
        value.encode(self.writer);
        self
    }

    /// Leaves the field out if it has no value.
    #[inline(always)]
    pub fn optional(&mut self, name: &'static str, value: Option<impl Encode>) -> &mut Self {
        match value {
            Some(value) => self.field(name, value),
            None => self,
        }
    }
}

struct Written<F>(F);

impl<F: FnOnce(&mut Writer<'_>)> Encode for Written<F> {
    fn encode(self, writer: &mut Writer<'_>) {
        self.0(writer);
    }
}

/// An object with the fields that `fields` writes.
pub fn object(fields: impl for<'o, 'w, 'a> FnOnce(&'o mut Object<'w, 'a>) -> &'o mut Object<'w, 'a>) -> impl Encode {
    Written(|writer: &mut Writer<'_>| {
        writer.container(Container::Map, |writer| fields(&mut Object { writer, count: 0 }).count);
    })
}

/// An array of these items.
pub fn array(items: impl IntoIterator<Item: Encode>) -> impl Encode {
    Written(|writer: &mut Writer<'_>| {
        writer.container(Container::Array, |writer| {
            items.into_iter().fold(0, |count, item| {
                writer.item(count, item);
                count + 1
            })
        });
    })
}

/// An array that is written an item at a time, for one too long to write in a single turn.
pub struct Items {
    format: Format,
    bytes: Vec<u8>,
    count: usize,
}

impl Items {
    pub fn new(format: Format) -> Self {
        Self { format, bytes: Vec::new(), count: 0 }
    }

    pub fn push(&mut self, item: impl Encode) {
        Writer { format: self.format, out: &mut self.bytes }.item(self.count, item);
        self.count += 1;
    }
}

impl Encode for Items {
    fn encode(self, writer: &mut Writer<'_>) {
        writer.container(Container::Array, |writer| {
            writer.out.extend_from_slice(&self.bytes);
            self.count
        });
    }
}

impl Encode for &str {
    fn encode(self, writer: &mut Writer<'_>) {
        let needs_escape = |byte: u8| matches!(byte, ..b' ' | b'"' | b'\\');
        if writer.format == Format::Json && self.bytes().any(needs_escape) {
            return writer.json(self);
        }
        writer.plain_text(self.as_bytes());
    }
}

impl Encode for u64 {
    fn encode(self, writer: &mut Writer<'_>) {
        match writer.format {
            Format::Json => writer.out.extend_from_slice(itoa::Buffer::new().format(self).as_bytes()),
            Format::MessagePack => msgpack::write_unsigned(writer.out, self),
        }
    }
}

impl Encode for u32 {
    fn encode(self, writer: &mut Writer<'_>) {
        u64::from(self).encode(writer);
    }
}

impl Encode for u16 {
    fn encode(self, writer: &mut Writer<'_>) {
        u64::from(self).encode(writer);
    }
}

impl Encode for f32 {
    fn encode(self, writer: &mut Writer<'_>) {
        match writer.format {
            Format::Json => writer.json(self),
            Format::MessagePack => rmp::encode::write_f32(writer.out, self).expect("writing to a Vec cannot fail"),
        }
    }
}

impl Encode for bool {
    fn encode(self, writer: &mut Writer<'_>) {
        match writer.format {
            Format::Json => writer.out.extend_from_slice(if self { b"true" } else { b"false" }),
            Format::MessagePack => msgpack::write_bool(writer.out, self),
        }
    }
}

/// `None` is null. To leave a field out instead, use [`Object::optional`].
impl<T: Encode> Encode for Option<T> {
    fn encode(self, writer: &mut Writer<'_>) {
        match (self, writer.format) {
            (Some(value), _) => value.encode(writer),
            (None, Format::Json) => writer.json(()),
            (None, Format::MessagePack) => msgpack::write_nil(writer.out),
        }
    }
}

impl Encode for &Payload {
    fn encode(self, writer: &mut Writer<'_>) {
        // Grown only to fit a large payload, the buffer would be copied again for the bracket after it.
        writer.out.reserve(self.as_bytes().len() + 256);
        self.write(writer.format, writer.out);
    }
}

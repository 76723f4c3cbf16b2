//! A serde deserializer for MessagePack. Unlike `rmp_serde`'s, it can hand over a value's bytes without decoding them.

use serde::de::value::{BorrowedStrDeserializer, Error};
use serde::de::{self, Deserialize, DeserializeSeed, Error as _, Visitor};

use crate::job::payload::PayloadError;
use crate::job::payload::msgpack::{Reader, Token};

/// A newtype of this name is visited with the checked bytes of the value.
pub(super) const RAW_VALUE: &str = "$raw";
/// A newtype of this name is visited with a scalar, whose text is unchecked bytes, or with an empty array for any container.
pub(super) const LENIENT_VALUE: &str = "$lenient";

pub(super) fn from_slice<'de, T: Deserialize<'de>>(bytes: &'de [u8]) -> Result<T, Error> {
    let mut deserializer = Deserializer(Reader::new(bytes));
    let value = T::deserialize(&mut deserializer)?;
    deserializer.0.finish().map_err(Error::custom)?;
    Ok(value)
}

struct Deserializer<'de>(Reader<'de>);

impl<'de> Deserializer<'de> {
    #[inline]
    fn token(&mut self) -> Result<Token<'de>, Error> {
        self.0.token().map_err(Error::custom)
    }

    /// Reads one whole value without checking its text or depth, and returns its first token.
    fn skip_value(&mut self) -> Result<Token<'de>, Error> {
        let count_children = |token| match token {
            Token::Array(length) => length,
            Token::Map(length) => length.saturating_mul(2),
            _ => 0,
        };
        let first_token = self.0.token_or_bin().map_err(Error::custom)?;
        let mut remaining_count = count_children(first_token);
        while remaining_count > 0 {
            let token = self.0.token_or_bin().map_err(Error::custom)?;
            remaining_count = (remaining_count - 1).saturating_add(count_children(token));
        }
        Ok(first_token)
    }

    fn visit<V: Visitor<'de>>(&mut self, token: Token<'de>, visitor: V) -> Result<V::Value, Error> {
        match token {
            Token::Nil => visitor.visit_unit(),
            Token::Bool(value) => visitor.visit_bool(value),
            Token::Unsigned(value) => visitor.visit_u64(value),
            Token::Signed(value) => visitor.visit_i64(value),
            Token::Float(value) => visitor.visit_f64(value),
            Token::Text(text) => visitor.visit_borrowed_str(unicode(text)?),
            Token::Array(left) => visitor.visit_seq(Members { deserializer: self, left }),
            Token::Map(left) => visitor.visit_map(Members { deserializer: self, left }),
        }
    }
}

fn unicode(text: &[u8]) -> Result<&str, Error> {
    str::from_utf8(text).map_err(|_| Error::custom(PayloadError::NotUnicode))
}

impl<'de> de::Deserializer<'de> for &mut Deserializer<'de> {
    type Error = Error;

    fn is_human_readable(&self) -> bool {
        false
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let token = self.token()?;
        self.visit(token, visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.0.skip_nil() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0.token_or_bin().map_err(Error::custom)? {
            Token::Text(text) => visitor.visit_borrowed_bytes(text),
            _ => Err(Error::custom("expected a string")),
        }
    }

    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_bytes(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &str, visitor: V) -> Result<V::Value, Error> {
        if name == RAW_VALUE {
            return visitor.visit_borrowed_bytes(self.0.checked_value().map_err(Error::custom)?);
        }
        if name == LENIENT_VALUE {
            return match self.skip_value()? {
                Token::Text(text) => visitor.visit_borrowed_bytes(text),
                Token::Array(_) | Token::Map(_) => self.visit(Token::Array(0), visitor),
                scalar => self.visit(scalar, visitor),
            };
        }
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        match self.token()? {
            Token::Map(left) => visitor.visit_map(Members { deserializer: self, left }),
            _ => Err(Error::custom("expected a map")),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        visitor.visit_enum(BorrowedStrDeserializer::new(<&str>::deserialize(self)?))
    }

    /// The reader bounds the depth of what it skips, so an unknown field cannot exhaust the stack.
    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.0.checked_value().map_err(Error::custom)?;
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string byte_buf unit unit_struct seq tuple tuple_struct map
    }
}

struct Members<'a, 'de> {
    deserializer: &'a mut Deserializer<'de>,
    left: usize,
}

impl<'de> de::SeqAccess<'de> for Members<'_, 'de> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        self.left = left;
        seed.deserialize(&mut *self.deserializer).map(Some)
    }
}

impl<'de> de::MapAccess<'de> for Members<'_, 'de> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(&mut *self.deserializer)
    }
}

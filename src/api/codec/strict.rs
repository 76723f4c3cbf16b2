//! Decodes objects so that an error names the invalid field.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use serde::de::value::{self, BytesDeserializer};
use serde::de::{Deserialize, DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, Visitor};

use crate::api::suggestion::describe_unknown_name;

/// An object in a request. It derives `Deserialize` with `deny_unknown_fields`, and is decoded through [`Strict`].
pub trait RequestObject {
    /// Fields that only replies set. They are skipped, so that a reply can be sent back as a request.
    const READ_ONLY_FIELDS: &[&str] = &[];
}

/// Decodes `T` from a map only: a derived `Deserialize` would also accept an array.
pub struct Strict<T>(pub T);

impl<'de, T: RequestObject + Deserialize<'de>> Deserialize<'de> for Strict<T> {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::deserialize(StrictDeserializer(deserializer, PhantomData::<T>)).map(Self)
    }
}

struct StrictDeserializer<D, T>(D, PhantomData<T>);

impl<'de, D: Deserializer<'de>, T: RequestObject> Deserializer<'de> for StrictDeserializer<D, T> {
    type Error = D::Error;

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        self.0.deserialize_struct(name, fields, StrictVisitor { visitor, fields, object: self.1 })
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, D::Error> {
        unreachable!("a RequestObject is a struct with named fields")
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

struct StrictVisitor<V, T> {
    visitor: V,
    fields: &'static [&'static str],
    object: PhantomData<T>,
}

impl<'de, V: Visitor<'de>, T: RequestObject> Visitor<'de> for StrictVisitor<V, T> {
    type Value = V::Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.visitor.expecting(formatter)
    }

    #[inline]
    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<V::Value, A::Error> {
        let Self { visitor, fields, object } = self;
        visitor.visit_map(StrictMap { map, fields, current_name: FieldName::default(), object })
    }
}

struct StrictMap<'de, A, T> {
    map: A,
    fields: &'static [&'static str],
    current_name: FieldName<'de>,
    object: PhantomData<T>,
}

impl<'de, A: MapAccess<'de>, T: RequestObject> MapAccess<'de> for StrictMap<'de, A, T> {
    type Error = A::Error;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, A::Error> {
        while let Some(name) = self.map.next_key::<FieldName>()? {
            if T::READ_ONLY_FIELDS.iter().any(|field| field.as_bytes() == &*name.0) {
                self.map.next_value::<IgnoredAny>()?;
                continue;
            }
            // A derived field identifier fails only for a name that the struct lacks.
            let Ok(field) = seed.deserialize(BytesDeserializer::<value::Error>::new(&name.0)) else {
                return Err(Error::custom(describe_unknown_name("field", &name.to_text(), self.fields)));
            };
            self.current_name = name;
            return Ok(Some(field));
        }
        Ok(None)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.map.next_value_seed(seed).map_err(|error| add_field_name(error, &self.current_name))
    }
}

/// Leaves an error that starts with `name` already, such as `jobs[3]: ...`.
#[cold]
fn add_field_name<E: Error>(error: E, name: &FieldName<'_>) -> E {
    let name = name.to_text();
    if error.to_string().starts_with(&*name) { error } else { E::custom(format_args!("{name}: {error}")) }
}

/// A key of a map. Its UTF-8 is not checked, as it is only compared with ASCII names.
#[derive(Default)]
pub struct FieldName<'de>(Cow<'de, [u8]>);

impl FieldName<'_> {
    pub fn to_text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.0)
    }
}

impl<'de> Deserialize<'de> for FieldName<'de> {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_identifier(FieldNameVisitor).map(Self)
    }
}

struct FieldNameVisitor;

impl<'de> Visitor<'de> for FieldNameVisitor {
    type Value = Cow<'de, [u8]>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a field name")
    }

    fn visit_borrowed_bytes<E>(self, name: &'de [u8]) -> Result<Self::Value, E> {
        Ok(name.into())
    }

    fn visit_borrowed_str<E>(self, name: &'de str) -> Result<Self::Value, E> {
        Ok(name.as_bytes().into())
    }

    fn visit_str<E>(self, name: &str) -> Result<Self::Value, E> {
        Ok(name.as_bytes().to_vec().into())
    }
}

//! From bytes to serde's data model.
//!
//! Serde's own visitors would take an integer for a float or an enum, and a tuple for a struct. So
//! what a type asks for is first checked against the stored tag.

use super::format::{Flaw, MAX_DEPTH, Tag};
use super::reader::{Integer, Reader};
use serde::de::value::BorrowedStrDeserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, Visitor};
use std::borrow::Cow;

type Names = &'static [&'static str];

pub fn decode<const IS_KEY: bool, T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Flaw> {
    let mut decoder = Decoder::<IS_KEY> { reader: Reader(bytes), depth: 0 };
    let item = T::deserialize(&mut decoder)?;
    if decoder.reader.0.is_empty() { Ok(item) } else { Err(Flaw::new("bytes are left over")) }
}

struct Decoder<'de, const IS_KEY: bool> {
    reader: Reader<'de, IS_KEY>,
    depth: usize,
}

impl<const IS_KEY: bool> Decoder<'_, IS_KEY> {
    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T, Flaw>) -> Result<T, Flaw> {
        if self.depth == MAX_DEPTH {
            return Err(Flaw::new(format_args!("it is nested over {MAX_DEPTH} deep")));
        }
        self.depth += 1;
        let item = read(self);
        self.depth -= 1;
        item
    }

    /// Reads what lies between `tag` and its `End`.
    fn enclosed<T>(
        &mut self,
        tag: Tag,
        read: impl FnOnce(&mut Self) -> Result<T, Flaw>,
    ) -> Result<T, Flaw> {
        self.reader.skip(tag)?;
        let item = self.nested(read)?;
        self.reader.skip(Tag::End).map(|()| item)
    }

    /// Reads a variant from its name on.
    fn variant<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T, Flaw>) -> Result<T, Flaw> {
        self.reader.skip(Tag::Variant)?;
        if IS_KEY {
            self.reader.integer()?;
        }
        self.nested(read)
    }
}

/// Methods that take only items with these tags.
macro_rules! only {
    ($tags:expr => $($method:ident)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
            self.reader.expect(&$tags)?;
            self.deserialize_any(visitor)
        }
    )*};
}

impl<'de, const IS_KEY: bool> Deserializer<'de> for &mut Decoder<'de, IS_KEY> {
    type Error = Flaw;

    fn is_human_readable(&self) -> bool {
        !IS_KEY
    }

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        let reader = &mut self.reader;
        match reader.peek()? {
            Tag::End => Err(Flaw::new("an item is missing")),
            Tag::Unit => reader.take(1).and_then(|_| visitor.visit_unit()),
            Tag::None | Tag::Some => self.deserialize_option(visitor),
            Tag::False => reader.take(1).and_then(|_| visitor.visit_bool(false)),
            Tag::True => reader.take(1).and_then(|_| visitor.visit_bool(true)),
            Tag::F32 => visitor.visit_f32(f32::from_be_bytes(reader.float(Tag::F32)?)),
            Tag::F64 => visitor.visit_f64(f64::from_be_bytes(reader.float(Tag::F64)?)),
            Tag::Text => match reader.text()? {
                Cow::Borrowed(text) => visitor.visit_borrowed_str(text),
                Cow::Owned(text) => visitor.visit_string(text),
            },
            Tag::Bytes => match reader.string(Tag::Bytes)? {
                Cow::Borrowed(bytes) => visitor.visit_borrowed_bytes(bytes),
                Cow::Owned(bytes) => visitor.visit_byte_buf(bytes),
            },
            Tag::Sequence => self.enclosed(Tag::Sequence, |items| visitor.visit_seq(items)),
            Tag::Map => self.deserialize_map(visitor),
            // As a map of one entry, which is how serde buffers an enum.
            Tag::Variant => self.variant(|decoder| visitor.visit_map(OneEntry(decoder, true))),
            Tag::Integer => match reader.integer()? {
                Integer::Unsigned(wide) => match wide.try_into() {
                    Ok(number) => visitor.visit_u64(number),
                    Err(_) => visitor.visit_u128(wide),
                },
                Integer::Negative(wide) => match wide.try_into() {
                    Ok(number) => visitor.visit_i64(number),
                    Err(_) => visitor.visit_i128(wide),
                },
            },
        }
    }

    only!([Tag::Integer] => deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);
    only!([Tag::Integer] => deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64);
    only!([Tag::Integer] => deserialize_u128 deserialize_i128);
    only!([Tag::False, Tag::True] => deserialize_bool);
    only!([Tag::F32] => deserialize_f32);
    only!([Tag::F64, Tag::F32] => deserialize_f64);
    only!([Tag::Text] => deserialize_char deserialize_str deserialize_string);
    only!([Tag::Bytes, Tag::Text] => deserialize_bytes deserialize_byte_buf);
    only!([Tag::Unit] => deserialize_unit);
    only!([Tag::Sequence] => deserialize_seq);
    serde::forward_to_deserialize_any!(identifier ignored_any);

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        match self.reader.peek()? {
            Tag::None => return self.reader.take(1).and_then(|_| visitor.visit_none()),
            // A value's `T` may become an `Option<T>`.
            tag if tag != Tag::Some && !IS_KEY => {}
            _ => self.reader.skip(Tag::Some)?,
        }
        self.nested(|inner| visitor.visit_some(inner))
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Flaw> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Flaw> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Flaw> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        _: usize,
        visitor: V,
    ) -> Result<V::Value, Flaw> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        self.enclosed(Tag::Map, |entries| visitor.visit_map(entries))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        names: Names,
        visitor: V,
    ) -> Result<V::Value, Flaw> {
        if IS_KEY {
            return self.deserialize_seq(visitor);
        }
        self.enclosed(Tag::Map, |decoder| {
            let is_related = names.is_empty() || decoder.reader.peek()? == Tag::End;
            visitor.visit_map(Fields { decoder, names, expected: names.iter(), is_related })
        })
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        _: Names,
        visitor: V,
    ) -> Result<V::Value, Flaw> {
        self.variant(|decoder| visitor.visit_enum(decoder))
    }
}

impl<'de, const IS_KEY: bool> de::SeqAccess<'de> for Decoder<'de, IS_KEY> {
    type Error = Flaw;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Flaw> {
        (self.reader.peek()? != Tag::End).then(|| seed.deserialize(self)).transpose()
    }
}

impl<'de, const IS_KEY: bool> de::MapAccess<'de> for Decoder<'de, IS_KEY> {
    type Error = Flaw;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Flaw> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Flaw> {
        seed.deserialize(self)
    }
}

/// A struct's entries. One whose fields all have defaults would otherwise read any other struct.
struct Fields<'a, 'de, const IS_KEY: bool> {
    decoder: &'a mut Decoder<'de, IS_KEY>,
    names: Names,
    /// The names that come next, if the fields were stored in the order in which they are declared.
    expected: std::slice::Iter<'static, &'static str>,
    is_related: bool,
}

impl<'de, const IS_KEY: bool> de::MapAccess<'de> for Fields<'_, 'de, IS_KEY> {
    type Error = Flaw;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Flaw> {
        let mut ahead = self.decoder.reader;
        if ahead.peek()? == Tag::End {
            let unrelated =
                || Flaw::new(format_args!("it has none of the fields {:?}", self.names));
            return self.is_related.then_some(None).ok_or_else(unrelated);
        }
        let stored = ahead.string(Tag::Text)?;
        // A name that is known needs no check of its encoding.
        if let Some(name) = self.expected.next().filter(|name| name.as_bytes() == &*stored) {
            (self.decoder.reader, self.is_related) = (ahead, true);
            return seed.deserialize(BorrowedStrDeserializer::new(name)).map(Some);
        }
        self.is_related |= self.names.iter().any(|name| name.as_bytes() == &*stored);
        seed.deserialize(&mut *self.decoder).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Flaw> {
        seed.deserialize(&mut *self.decoder)
    }
}

/// A variant's name and contents, and whether they are still unread.
struct OneEntry<'a, 'de, const IS_KEY: bool>(&'a mut Decoder<'de, IS_KEY>, bool);

impl<'de, const IS_KEY: bool> de::MapAccess<'de> for OneEntry<'_, 'de, IS_KEY> {
    type Error = Flaw;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Flaw> {
        std::mem::take(&mut self.1).then(|| seed.deserialize(&mut *self.0)).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Flaw> {
        seed.deserialize(&mut *self.0)
    }
}

impl<'de, const IS_KEY: bool> de::EnumAccess<'de> for &mut Decoder<'de, IS_KEY> {
    type Error = Flaw;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self), Flaw> {
        self.reader.expect(&[Tag::Text])?;
        Ok((seed.deserialize(&mut *self)?, self))
    }
}

impl<'de, const IS_KEY: bool> de::VariantAccess<'de> for &mut Decoder<'de, IS_KEY> {
    type Error = Flaw;

    fn unit_variant(self) -> Result<(), Flaw> {
        self.reader.skip(Tag::Unit)
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Flaw> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Flaw> {
        self.deserialize_seq(visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, names: Names, visitor: V) -> Result<V::Value, Flaw> {
        self.deserialize_struct("", names, visitor)
    }
}

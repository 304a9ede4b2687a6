//! From serde's data model to bytes.
//!
//! The bytes of a key sort as the key does. Those of a value name its fields, so that its type
//! can change.

use super::format::{ESCAPE, Flaw, LAST_SMALL, Tag, ZERO};
use nvstore_engine_core::Scratch;
use serde::ser::{self, Serialize};

type Done = Result<(), Flaw>;

pub fn encode<const IS_KEY: bool>(item: &(impl Serialize + ?Sized)) -> Result<Scratch, Flaw> {
    let mut encoder = Encoder::<IS_KEY>(Scratch::default());
    item.serialize(&mut encoder).map(|()| encoder.0)
}

struct Encoder<const IS_KEY: bool>(Scratch);

impl<const IS_KEY: bool> Encoder<IS_KEY> {
    const STRUCT: Tag = if IS_KEY { Tag::Sequence } else { Tag::Map };

    #[inline]
    fn tag(&mut self, tag: Tag) -> &mut Self {
        self.0.push(tag as u8);
        self
    }

    #[inline]
    fn then(&mut self, bytes: &[u8]) -> Done {
        self.0.extend_from_slice(bytes);
        Ok(())
    }

    #[inline]
    fn unsigned(&mut self, number: u128) -> Done {
        if number <= (LAST_SMALL - ZERO).into() {
            return self.then(&[ZERO + number as u8]);
        }
        let len = significant_bytes(number);
        self.0.push(LAST_SMALL + len);
        self.then(&number.to_be_bytes()[usize::from(16 - len)..])
    }

    #[inline]
    fn signed(&mut self, number: i128) -> Done {
        if number >= 0 {
            return self.unsigned(number as u128);
        }
        let len = significant_bytes(!number as u128);
        self.0.push(ZERO - len);
        self.then(&number.to_be_bytes()[usize::from(16 - len)..])
    }

    /// Makes big-endian IEEE 754 sort as `total_cmp` does.
    fn float<const LEN: usize>(&mut self, tag: Tag, mut bytes: [u8; LEN]) -> Done {
        match bytes[0] & 0x80 {
            0 => bytes[0] |= 0x80,
            _ => bytes = bytes.map(|byte| !byte),
        }
        self.tag(tag).then(&bytes)
    }

    #[inline]
    fn string(&mut self, tag: Tag, mut bytes: &[u8]) -> Done {
        self.tag(tag);
        if !IS_KEY {
            return self.unsigned(bytes.len() as u128).and_then(|()| self.then(bytes));
        }
        while let Some(at) = bytes.iter().position(|&byte| byte <= ESCAPE) {
            self.then(&bytes[..at])?;
            self.then(&[ESCAPE, bytes[at] + 1])?;
            bytes = &bytes[at + 1..];
        }
        self.then(bytes).and_then(|()| self.close())
    }

    /// A key sorts by the index. Its name shows when an index has come to mean another variant.
    fn variant(&mut self, index: u32, name: &str) -> Result<&mut Self, Flaw> {
        self.tag(Tag::Variant);
        if IS_KEY {
            self.unsigned(index.into())?;
        }
        self.string(Tag::Text, name.as_bytes()).map(|()| self)
    }

    #[inline]
    fn close(&mut self) -> Done {
        self.then(&[Tag::End as u8])
    }
}

#[inline]
fn significant_bytes(number: u128) -> u8 {
    16 - (number | 1).leading_zeros() as u8 / 8
}

macro_rules! integers {
    ($writer:ident: $($method:ident $type:ty),*) => {$(
        #[inline]
        fn $method(self, number: $type) -> Done {
            self.$writer(number.into())
        }
    )*};
}

impl<const IS_KEY: bool> ser::Serializer for &mut Encoder<IS_KEY> {
    type Ok = ();
    type Error = Flaw;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    /// Addresses and the like sort only in their compact form, but serde reads only their text
    /// form back from a flattened or untagged value.
    fn is_human_readable(&self) -> bool {
        !IS_KEY
    }

    integers!(unsigned: serialize_u8 u8, serialize_u16 u16, serialize_u32 u32, serialize_u64 u64);
    integers!(signed: serialize_i8 i8, serialize_i16 i16, serialize_i32 i32, serialize_i64 i64);
    integers!(unsigned: serialize_u128 u128);
    integers!(signed: serialize_i128 i128);

    fn serialize_bool(self, is_true: bool) -> Done {
        self.then(&[if is_true { Tag::True } else { Tag::False } as u8])
    }

    fn serialize_f32(self, number: f32) -> Done {
        self.float(Tag::F32, number.to_be_bytes())
    }

    fn serialize_f64(self, number: f64) -> Done {
        self.float(Tag::F64, number.to_be_bytes())
    }

    fn serialize_char(self, letter: char) -> Done {
        self.serialize_str(letter.encode_utf8(&mut [0; 4]))
    }

    fn serialize_str(self, text: &str) -> Done {
        self.string(Tag::Text, text.as_bytes())
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Done {
        self.string(Tag::Bytes, bytes)
    }

    fn serialize_none(self) -> Done {
        self.then(&[Tag::None as u8])
    }

    fn serialize_some<T: Serialize + ?Sized>(self, inner: &T) -> Done {
        inner.serialize(self.tag(Tag::Some))
    }

    fn serialize_unit(self) -> Done {
        self.then(&[Tag::Unit as u8])
    }

    fn serialize_unit_struct(self, _: &str) -> Done {
        self.serialize_unit()
    }

    fn serialize_unit_variant(self, _: &str, index: u32, name: &str) -> Done {
        self.variant(index, name)?.serialize_unit()
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, inner: &T) -> Done {
        inner.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        index: u32,
        name: &str,
        inner: &T,
    ) -> Done {
        inner.serialize(self.variant(index, name)?)
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Self, Flaw> {
        Ok(self.tag(Tag::Sequence))
    }

    fn serialize_tuple(self, _: usize) -> Result<Self, Flaw> {
        self.serialize_seq(None)
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Self, Flaw> {
        self.serialize_seq(None)
    }

    fn serialize_tuple_variant(
        self,
        _: &str,
        index: u32,
        name: &str,
        _: usize,
    ) -> Result<Self, Flaw> {
        self.variant(index, name)?.serialize_seq(None)
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Self, Flaw> {
        match IS_KEY {
            true => Err(Flaw::new("maps and flattened fields have no fixed order")),
            false => Ok(self.tag(Tag::Map)),
        }
    }

    fn serialize_struct(self, _: &str, _: usize) -> Result<Self, Flaw> {
        Ok(self.tag(Encoder::<IS_KEY>::STRUCT))
    }

    fn serialize_struct_variant(
        self,
        _: &str,
        index: u32,
        name: &str,
        _: usize,
    ) -> Result<Self, Flaw> {
        Ok(self.variant(index, name)?.tag(Encoder::<IS_KEY>::STRUCT))
    }
}

/// Implements serde's traits for the parts of something that an `End` closes.
macro_rules! compound {
    ($($trait:ident)* => $methods:tt) => {$(compound!(@one $trait $methods);)*};
    (@one $trait:ident { $($method:tt)* }) => {
        impl<const IS_KEY: bool> ser::$trait for &mut Encoder<IS_KEY> {
            type Ok = ();
            type Error = Flaw;

            $($method)*

            fn end(self) -> Done {
                self.close()
            }
        }
    };
}

compound!(SerializeSeq SerializeTuple => {
    fn serialize_element<T: Serialize + ?Sized>(&mut self, element: &T) -> Done {
        element.serialize(&mut **self)
    }
});

compound!(SerializeTupleStruct SerializeTupleVariant => {
    fn serialize_field<T: Serialize + ?Sized>(&mut self, field: &T) -> Done {
        field.serialize(&mut **self)
    }
});

compound!(SerializeMap => {
    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Done {
        key.serialize(&mut **self)
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
        value.serialize(&mut **self)
    }
});

compound!(SerializeStruct SerializeStructVariant => {
    fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &'static str, field: &T) -> Done {
        if !IS_KEY {
            self.string(Tag::Text, name.as_bytes())?;
        }
        field.serialize(&mut **self)
    }

    fn skip_field(&mut self, name: &'static str) -> Done {
        match IS_KEY {
            true => Err(Flaw::new(format_args!("skipping `{name}` would move the fields after it"))),
            false => Ok(()),
        }
    }
});

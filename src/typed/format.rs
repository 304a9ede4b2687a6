//! What the encoder and the decoder agree on. `docs/format/typed.md` specifies it.
//!
//! Every item starts with a byte that says what it is, so a reader of another type finds out. Keys
//! and values share one encoding: order-preserving formats for serde carry no such byte, and
//! MessagePack, CBOR and JSON store `Some(None)` as `None`.

use std::fmt::Display;

/// The first byte of an item. `End` is least, so a sequence sorts before any longer one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tag {
    End = 0x00,
    Unit = 0x01,
    None = 0x02,
    Some = 0x03,
    False = 0x04,
    True = 0x05,
    F32 = 0x06,
    F64 = 0x07,
    Text = 0x08,
    Bytes = 0x09,
    Sequence = 0x0A,
    Map = 0x0B,
    Variant = 0x0C,
    /// This byte and all above it.
    Integer = 0x10,
}

/// The integer 0. A byte `n` below it starts a negative integer of `n` bytes.
pub const ZERO: u8 = 0x20;

/// The greatest integer of one byte. A byte `n` above it starts an integer of `n` bytes.
pub const LAST_SMALL: u8 = 0xEF;

/// In a key's string, precedes a byte 0 or 1, which is then stored as one more.
pub const ESCAPE: u8 = 0x01;

/// Items nest no deeper, so that no stored bytes can overflow the stack.
pub const MAX_DEPTH: usize = 256;

impl Tag {
    #[inline]
    pub fn of(byte: u8) -> Option<Self> {
        use Tag::*;
        const SINGLE: [Tag; 13] =
            [End, Unit, None, Some, False, True, F32, F64, Text, Bytes, Sequence, Map, Variant];
        SINGLE.get(usize::from(byte)).copied().or((byte >= Integer as u8).then_some(Integer))
    }

    #[inline]
    pub fn starts_with(self, byte: u8) -> bool {
        byte.min(Self::Integer as u8) == self as u8
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::End => "nothing more",
            Self::Unit => "a unit",
            Self::None | Self::Some => "an option",
            Self::False | Self::True => "a boolean",
            Self::F32 => "an f32",
            Self::F64 => "an f64",
            Self::Text => "a string",
            Self::Bytes => "bytes",
            Self::Sequence => "a sequence or tuple",
            Self::Map => "a map or struct",
            Self::Variant => "an enum",
            Self::Integer => "an integer",
        }
    }
}

/// Why something could not be encoded or decoded.
#[derive(Debug, thiserror::Error)]
pub enum Flaw {
    /// The bytes were right as far as they went.
    #[error("the bytes end too soon")]
    Ended,
    #[error("{0}")]
    Other(Box<str>),
}

impl Flaw {
    #[cold]
    pub fn new(what: impl Display) -> Self {
        Self::Other(what.to_string().into())
    }
}

impl serde::ser::Error for Flaw {
    fn custom<T: Display>(what: T) -> Self {
        Self::new(what)
    }
}

impl serde::de::Error for Flaw {
    fn custom<T: Display>(what: T) -> Self {
        Self::new(what)
    }
}

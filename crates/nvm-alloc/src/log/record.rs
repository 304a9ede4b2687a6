//! The header of a log record.

use crate::block::place;
use crate::checksum;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes, Unaligned};

/// A record's place in the order of all records ever written to a pool.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub struct Seq(u64);

impl Seq {
    #[inline]
    pub fn next(self) -> Self {
        Self(self.0.wrapping_add(1))
    }

    pub fn back(self, records: u64) -> Self {
        Self(self.0.wrapping_sub(records))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(u8)]
pub enum Kind {
    /// Not a record: a note that the record with this number is durable.
    Witness = 1,
    /// Nothing before this needs replay. It has no body.
    Settled = 2,
    /// New bytes, and the new blocks that they rely on.
    Redo = 3,
    /// Old bytes, to be restored unless a later record exists.
    Undo = 4,
    /// New bytes, made durable without the homes of the records before it.
    Chained = 5,
}

/// It starts a sector. `tag` covers the rest of it, its offset and the pool's salt, so neither a
/// user's value nor a header from another place ever passes for one.
#[derive(Debug, Clone, Copy, TryFromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Header {
    tag: U64,
    seq: U64,
    body_checksum: U64,
    pub body_len: U32,
    pub kind: Kind,
    /// The body is a [`Spill`] that says where the real one is.
    pub is_spilled: bool,
    /// The header is a commit record: the body and its new blocks were durable before it.
    pub follows_body: bool,
    /// The homes of the record before this one, and of this many more, were not durable yet.
    pub earlier: u8,
}

pub const HEADER: usize = size_of::<Header>();

const _: () = assert!(HEADER == 32);

impl Header {
    #[inline]
    pub fn new(seq: Seq, kind: Kind, is_spilled: bool, earlier: u8, body: &[u8]) -> Self {
        let (body_checksum, body_len) = (checksum(body, seq.0).into(), (body.len() as u32).into());
        Self { body_checksum, body_len, kind, is_spilled, earlier, ..Self::witness(seq) }
    }

    #[inline]
    pub fn witness(seq: Seq) -> Self {
        Self {
            tag: U64::ZERO,
            seq: seq.0.into(),
            body_checksum: U64::ZERO,
            body_len: U32::ZERO,
            kind: Kind::Witness,
            is_spilled: false,
            follows_body: false,
            earlier: 0,
        }
    }

    pub fn following_body(self) -> Self {
        Self { follows_body: true, ..self }
    }

    /// The header, valid at `offset` only.
    #[inline]
    pub fn placed(self, salt: u64, offset: u64) -> Self {
        let tag = checksum(&self.as_bytes()[size_of::<U64>()..], place(salt, offset));
        Self { tag: tag.into(), ..self }
    }

    /// The header that was written at `offset`, if `line` starts with one.
    #[inline]
    pub fn parse(line: &[u8], salt: u64, offset: u64) -> Option<Self> {
        let (header, _) = Self::try_read_from_prefix(line).ok()?;
        (header.placed(salt, offset).tag == header.tag).then_some(header)
    }

    pub fn seq(&self) -> Seq {
        Seq(self.seq.get())
    }

    pub fn vouches_for(&self, body: &[u8]) -> bool {
        self.body_checksum == checksum(body, self.seq.get())
    }
}

/// Where a body that is too large for the ring lies.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Spill {
    pub offset: U64,
    pub len: U64,
    pub checksum: U64,
}

const _: () = assert!(size_of::<Spill>() == 24);

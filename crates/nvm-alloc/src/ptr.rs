//! Non-volatile pointers.

use std::fmt;
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// Blocks start at, and are padded to, multiples of this.
pub(crate) const UNIT: usize = 16;

const OFFSET_BITS: u32 = 38;
const SIZE_BITS: u32 = 9;
const UNKNOWN_SIZE: u64 = (1 << SIZE_BITS) - 1;

/// The most bytes that a pool can have: 4 TiB.
pub const MAX_POOL: u64 = (UNIT as u64) << OFFSET_BITS;

/// What a block is for. The pool adds up the space that each purpose takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// A record. Freeing one also breaks its checksum, so that a stale pointer finds nothing.
    Table = 0,
    /// A tree node or filter.
    Index = 1,
    /// Anything else.
    Other = 2,
}

/// A block in a pool: its offset, its purpose and, if it is small, its size, so that all its
/// lines can be fetched before its header has arrived. The same bytes serve in memory and on media.
#[derive(
    Clone,
    Copy,
    PartialEq,
    Eq,
    Hash,
    Default,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
    Unaligned,
)]
#[repr(transparent)]
pub struct Ptr(U64);

impl Ptr {
    /// Points to nothing.
    pub const NULL: Self = Self(U64::ZERO);

    /// A pointer to a [`Purpose::Table`] block fits in this many low bits.
    pub const TABLE_BITS: u32 = OFFSET_BITS + SIZE_BITS;

    pub(crate) fn new(offset: u64, size: usize, purpose: Purpose) -> Self {
        let units = (size.div_ceil(UNIT) as u64).min(UNKNOWN_SIZE);
        let bits = (offset / UNIT as u64) | (units << OFFSET_BITS);
        Self::from_bits(bits | (purpose as u64) << Self::TABLE_BITS)
    }

    /// One of the pool's own blocks, whose size only its header knows.
    pub(crate) fn at(offset: u64) -> Self {
        Self::new(offset, usize::MAX, Purpose::Other)
    }

    /// The inverse of [`Ptr::to_bits`].
    #[inline]
    pub fn from_bits(bits: u64) -> Self {
        Self(U64::new(bits))
    }

    /// The pointer as a number, such as a root holds.
    #[inline]
    pub fn to_bits(self) -> u64 {
        self.0.get()
    }

    /// Whether this is [`Ptr::NULL`].
    #[inline]
    pub fn is_null(self) -> bool {
        self == Self::NULL
    }

    /// Where the block starts.
    #[inline]
    pub fn offset(self) -> u64 {
        (self.to_bits() & ((1 << OFFSET_BITS) - 1)) * UNIT as u64
    }

    /// What the block is for.
    #[inline]
    pub fn purpose(self) -> Purpose {
        match self.to_bits() >> Self::TABLE_BITS {
            0 => Purpose::Table,
            1 => Purpose::Index,
            _ => Purpose::Other,
        }
    }

    /// The padded size of the block with its header, unless it is too large to say.
    #[inline]
    pub fn size(self) -> Option<usize> {
        let units = self.to_bits() >> OFFSET_BITS & UNKNOWN_SIZE;
        (units != UNKNOWN_SIZE).then_some(units as usize * UNIT)
    }
}

impl fmt::Debug for Ptr {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:?}@{}", self.purpose(), self.offset())
    }
}

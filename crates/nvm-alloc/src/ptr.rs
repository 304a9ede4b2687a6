//! Non-volatile pointers.

use std::fmt;
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// Blocks start at, and are padded to, multiples of this.
pub(crate) const UNIT: usize = 16;

/// Or of this, in a few small classes.
pub(crate) const HALF_UNIT: usize = UNIT / 2;

const OFFSET_BITS: u32 = 38;
const SIZE_BITS: u32 = 9;
const UNKNOWN_SIZE: u64 = (1 << SIZE_BITS) - 1;
const PURPOSE_SHIFT: u32 = OFFSET_BITS + SIZE_BITS;
const PURPOSE: u64 = 3 << PURPOSE_SHIFT;

/// Adds half a unit to the offset.
const STARTS_LATE: u64 = 4 << PURPOSE_SHIFT;

/// Takes half a unit from the size.
const ENDS_EARLY: u64 = 8 << PURPOSE_SHIFT;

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

    /// The bits that a pointer to a [`Purpose::Table`] block may have.
    pub const TABLE_MASK: u64 = ((1 << PURPOSE_SHIFT) - 1) | STARTS_LATE | ENDS_EARLY;

    /// `padded` is a multiple of half a unit.
    #[inline]
    pub(crate) fn new(offset: u64, padded: usize, purpose: Purpose) -> Self {
        let units = (padded.div_ceil(UNIT) as u64).min(UNKNOWN_SIZE);
        let ends_early = if padded & HALF_UNIT == 0 { 0 } else { ENDS_EARLY };
        let bits = units << OFFSET_BITS | (purpose as u64) << PURPOSE_SHIFT | ends_early;
        Self::from_parts(offset, bits >> OFFSET_BITS)
    }

    /// One of the pool's own blocks, whose size only its header knows.
    #[inline]
    pub(crate) fn at(offset: u64) -> Self {
        Self::new(offset, UNKNOWN_SIZE as usize * UNIT, Purpose::Other)
    }

    /// The pointer that has this [offset](Ptr::offset) and [shape](Ptr::shape).
    #[inline]
    pub fn from_parts(offset: u64, shape: u64) -> Self {
        let starts_late = (offset & HALF_UNIT as u64) * (STARTS_LATE / HALF_UNIT as u64);
        Self::from_bits((offset / UNIT as u64) | shape << OFFSET_BITS | starts_late)
    }

    /// All but the offset, as a small number that blocks of one size and purpose share.
    #[inline]
    pub fn shape(self) -> u64 {
        (self.to_bits() & !STARTS_LATE) >> OFFSET_BITS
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
        (self.to_bits() & ((1 << OFFSET_BITS) - 1)) * UNIT as u64 + self.half(STARTS_LATE)
    }

    /// What the block is for.
    #[inline]
    pub fn purpose(self) -> Purpose {
        match (self.to_bits() & PURPOSE) >> PURPOSE_SHIFT {
            0 => Purpose::Table,
            1 => Purpose::Index,
            _ => Purpose::Other,
        }
    }

    /// The padded size of the block with its header, unless it is too large to say.
    #[inline]
    pub fn size(self) -> Option<usize> {
        let units = self.to_bits() >> OFFSET_BITS & UNKNOWN_SIZE;
        let size = (units * UNIT as u64).saturating_sub(self.half(ENDS_EARLY));
        (units != UNKNOWN_SIZE).then_some(size as usize)
    }

    /// Half a unit if the flag is set, and otherwise zero.
    #[inline]
    fn half(self, flag: u64) -> u64 {
        (self.to_bits() & flag) / (flag / HALF_UNIT as u64)
    }
}

impl fmt::Debug for Ptr {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:?}@{}", self.purpose(), self.offset())
    }
}

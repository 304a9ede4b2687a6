//! A key and its value, as one block of a pool.

use crate::{Error, Result};
use nvstore_nvm_alloc::{Pool, Ptr, Purpose};
use zerocopy::IntoBytes;
use zerocopy::little_endian::U16;

/// What a record says about its key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RecordKind {
    /// This is its value.
    Value = 0,
    /// It was deleted.
    Tombstone = 1,
    /// These are changes to an older value.
    Delta = 2,
}

/// A record's payload starts with its kind, above the length of its key.
type Shape = U16;

const KIND_SHIFT: u32 = 14;
const SHAPE: usize = size_of::<Shape>();

const _: () = assert!(crate::MAX_KEY < 1 << KIND_SHIFT);

/// A borrowed record. Its block's checksum covers key, value and place.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Record<'a> {
    /// How to read `value`.
    pub kind: RecordKind,
    /// The key.
    pub key: &'a [u8],
    /// The value.
    pub value: &'a [u8],
}

impl<'a> Record<'a> {
    /// A record of [`RecordKind::Value`].
    #[inline]
    pub fn new(key: &'a [u8], value: &'a [u8]) -> Self {
        Self { kind: RecordKind::Value, key, value }
    }

    /// The record at `ptr`, verified.
    #[inline(always)]
    pub fn read(pool: &'a Pool, ptr: Ptr) -> Result<Self> {
        Self::parse(pool.read(ptr)?)
    }

    /// The record at `ptr`, which proves nothing until it has been verified.
    #[inline(always)]
    pub fn read_unverified(pool: &'a Pool, ptr: Ptr) -> Result<Self> {
        Self::parse(pool.read_unverified(ptr)?)
    }

    /// The value of the record at `ptr`, verified, to change in place.
    #[inline]
    pub fn edit_value(pool: &mut Pool, ptr: Ptr) -> Result<&mut [u8]> {
        let payload = pool.edit(ptr)?;
        let start = SHAPE + Record::parse(payload)?.key.len();
        Ok(&mut payload[start..])
    }

    /// Verifies the record at `ptr`, whose key is `key`, and overwrites part of its value.
    #[inline]
    pub fn patch(pool: &mut Pool, ptr: Ptr, key: &[u8], offset: usize, bytes: &[u8]) -> Result<()> {
        pool.patch(ptr, SHAPE + key.len() + offset, bytes)
    }

    /// Copies the record into a new block. Its sizes have passed [`check_sizes`](crate::check_sizes).
    #[inline]
    pub fn store(&self, pool: &mut Pool) -> Result<Ptr> {
        self.store_as(pool, Purpose::Table)
    }

    #[inline]
    pub(crate) fn store_as(&self, pool: &mut Pool, purpose: Purpose) -> Result<Ptr> {
        let shape = Shape::new((self.kind as u16) << KIND_SHIFT | self.key.len() as u16);
        pool.store(purpose, [shape.as_bytes(), self.key, self.value])
    }

    #[inline(always)]
    pub(crate) fn parse(payload: &'a [u8]) -> Result<Self> {
        let malformed = || Error::corrupt("a record is malformed");
        let (shape, rest) = nvstore_nvm_alloc::parse::<Shape>(payload)?;
        let kind = match shape.get() >> KIND_SHIFT {
            0 => RecordKind::Value,
            1 => RecordKind::Tombstone,
            2 => RecordKind::Delta,
            _ => return Err(malformed()),
        };
        let key_len = usize::from(shape.get() & ((1 << KIND_SHIFT) - 1));
        let (key, value) = rest.split_at_checked(key_len).ok_or_else(malformed)?;
        Ok(Self { kind, key, value })
    }
}

//! The header that makes every block in a pool prove itself.

use crate::checksum;
use nvstore_emulator::{Error, Result};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// The checksum covers the length and payload after it, the block's offset and the pool's salt.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Block {
    pub checksum: U64,
    len: U32,
}

/// Bytes that a block takes beyond its payload.
pub const BLOCK_HEADER: usize = size_of::<Block>();
pub const CHECKSUM: usize = size_of::<U64>();

const _: () = assert!(BLOCK_HEADER == 12);

impl Block {
    /// The header of the block that `bytes` start with.
    #[inline]
    pub fn of(bytes: &[u8]) -> Option<&Self> {
        Self::ref_from_prefix(bytes).ok().map(|(header, _)| header)
    }

    /// Bytes in the header and payload.
    #[inline]
    pub fn size(&self) -> usize {
        (self.len.get() as usize).saturating_add(BLOCK_HEADER)
    }

    /// Writes the header of a `block` whose payload is final.
    #[inline]
    pub fn seal(block: &mut [u8], place: u64) {
        let len = U32::new((block.len() - BLOCK_HEADER) as u32);
        block[CHECKSUM..BLOCK_HEADER].copy_from_slice(len.as_bytes());
        let sum = U64::new(checksum(&block[CHECKSUM..], place));
        block[..CHECKSUM].copy_from_slice(sum.as_bytes());
    }

    #[inline]
    pub fn is_intact(block: &[u8], place: u64) -> bool {
        Self::of(block).is_some_and(|header| header.checksum == checksum(&block[CHECKSUM..], place))
    }
}

/// Views a payload as the struct that it should hold, and what follows.
#[inline]
pub fn parse<T: FromBytes + KnownLayout + Immutable>(payload: &[u8]) -> Result<(&T, &[u8])> {
    T::ref_from_prefix(payload).map_err(|_| too_short())
}

/// Like [`parse`], to change it.
#[inline]
pub fn parse_mut<T: FromBytes + IntoBytes + KnownLayout>(
    payload: &mut [u8],
) -> Result<(&mut T, &mut [u8])> {
    T::mut_from_prefix(payload).map_err(|_| too_short())
}

fn too_short() -> Error {
    Error::corrupt("a block is too short for what it should hold")
}

//! The header that makes every block in a pool prove itself.
//!
//! A *long* header is a checksum and a length. From version 3 of the pool on, a payload under 4 KiB
//! has a *short* one: a single word with a flag, the length and the rest of the checksum.

use crate::checksum;
use crate::layout::Format;
use nvstore_emulator::{Error, Result};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct LongHeader {
    checksum: U64,
    len: U32,
}

/// The most bytes that a block takes beyond its payload.
pub const BLOCK_HEADER: usize = size_of::<LongHeader>();

/// The first word of a block, which changes with any of its bytes.
pub const CHECKSUM: usize = size_of::<U64>();

const _: () = assert!(BLOCK_HEADER == 12);

const SHORT_FLAG: u64 = 1 << 63;
const SHORT_LENGTHS: usize = 1 << 12;
const SHORT_CHECKSUM_BITS: u32 = SHORT_FLAG.ilog2() - SHORT_LENGTHS.ilog2();

/// How one pool frames its blocks. A checksum covers all after it, the block's offset and the salt.
#[derive(Debug, Clone, Copy)]
pub struct Framing {
    pub salt: u64,
    /// Both are zero in a pool with no short headers.
    short_flag: u64,
    short_below: usize,
}

impl Framing {
    pub fn new(format: Format) -> Self {
        let short = format.is_dense().then_some((SHORT_FLAG, CHECKSUM + SHORT_LENGTHS));
        let (short_flag, short_below) = short.unwrap_or_default();
        Self { salt: format.salt, short_flag, short_below }
    }

    /// Bytes in the header for a payload of `len` bytes.
    #[inline]
    pub fn header_for(self, len: usize) -> usize {
        self.header_in(CHECKSUM + len)
    }

    /// Bytes in the header of a block of `size` bytes.
    #[inline]
    pub fn header_in(self, size: usize) -> usize {
        if size < self.short_below { CHECKSUM } else { BLOCK_HEADER }
    }

    /// The size of the block that `bytes` start with, as its header says.
    #[inline]
    pub fn size(self, bytes: &[u8]) -> Option<usize> {
        let (header, _) = LongHeader::ref_from_prefix(bytes).ok()?;
        Some(match header.checksum.get() {
            word if word & self.short_flag != 0 => {
                CHECKSUM + (word >> SHORT_CHECKSUM_BITS) as usize % SHORT_LENGTHS
            }
            _ => (header.len.get() as usize).saturating_add(BLOCK_HEADER),
        })
    }

    /// Writes the header of a `block` whose payload is final.
    #[inline]
    pub fn seal(self, block: &mut [u8], offset: u64) {
        if block.len() >= self.short_below {
            let len = U32::new((block.len() - BLOCK_HEADER) as u32);
            block[CHECKSUM..BLOCK_HEADER].copy_from_slice(len.as_bytes());
        }
        let word = self.first_word(&block[CHECKSUM..], offset);
        block[..CHECKSUM].copy_from_slice(word.as_bytes());
    }

    #[inline]
    pub fn is_intact(self, block: &[u8], offset: u64) -> bool {
        U64::ref_from_prefix(block).is_ok_and(|(&word, rest)| word == self.first_word(rest, offset))
    }

    #[inline(always)]
    fn first_word(self, rest: &[u8], offset: u64) -> U64 {
        let sum = checksum(rest, place(self.salt, offset));
        U64::new(match CHECKSUM + rest.len() < self.short_below {
            true => {
                SHORT_FLAG
                    | (rest.len() as u64) << SHORT_CHECKSUM_BITS
                    | sum >> (u64::BITS - SHORT_CHECKSUM_BITS)
            }
            false => sum & !self.short_flag,
        })
    }
}

/// What ties a checksum to one offset in one pool.
#[inline]
pub fn place(salt: u64, offset: u64) -> u64 {
    salt.wrapping_add(offset)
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

pub fn too_short() -> Error {
    Error::corrupt("a block is too short for what it should hold")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Geometry;

    #[test]
    fn a_block_of_either_header_knows_its_size_its_place_and_every_bit() {
        let newest = Format::newest(Geometry { chunk_size: 2048, log_size: 4096 }, 7);
        for (version, len, header) in
            [(2, 0, 12), (2, 100, 12), (3, 0, 8), (3, 4095, 8), (3, 4096, 12), (3, 4100, 12)]
        {
            let framing = Framing::new(Format { version, ..newest });
            let size = header + len;
            assert_eq!((framing.header_for(len), framing.header_in(size)), (header, header));
            let mut padded = vec![9; size + 8];
            framing.seal(&mut padded[..size], 640);
            let passes = |padded: &[u8], offset| {
                let block = framing.size(padded).and_then(|size| padded.get(..size));
                block.is_some_and(|block| framing.is_intact(block, offset))
            };
            assert_eq!(framing.size(&padded), Some(size));
            assert!(passes(&padded, 640) && !passes(&padded, 648));
            for bit in 0..8 * size.min(24) {
                padded[bit / 8] ^= 1 << (bit % 8);
                assert!(!passes(&padded, 640), "bit {bit} of {size} bytes");
                padded[bit / 8] ^= 1 << (bit % 8);
            }
        }
    }
}

//! The body of a log record: a list of patches and new blocks.

use super::record::{HEADER, Header};
use crate::Scratch;
use crate::block::CHECKSUM;
use crate::blocks::Blocks;
use crate::write_set::{Change, Staged, WriteSet};
use nvstore_emulator::{LINE, Region, Result};
use std::ops::Range;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// Followed by `len` bytes, or for a new block by its checksum.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct ItemHeader {
    offset: U64,
    len: U32,
}

const _: () = assert!(size_of::<ItemHeader>() == 12);

/// Set in `len` for a new block.
const NEW_BLOCK: u32 = 1 << 31;

#[derive(Debug, Clone, Copy)]
pub enum Item<'a> {
    /// Bytes for part of one block.
    Patch { offset: u64, bytes: &'a [u8] },
    /// A block that was written directly: the log has its checksum and never its bytes.
    NewBlock { offset: u64, size: usize, checksum: &'a [u8] },
}

/// How new blocks reach the region.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NewBlocks {
    /// Before the record, which has only their checksums.
    Direct,
    /// As patches.
    Logged,
}

/// The items of a body.
#[inline]
pub fn items(mut body: &[u8]) -> impl Iterator<Item = Item<'_>> {
    std::iter::from_fn(move || {
        let (header, rest) = ItemHeader::ref_from_prefix(body).ok()?;
        let (offset, len) = (header.offset.get(), (header.len.get() & !NEW_BLOCK) as usize);
        let is_new = header.len.get() & NEW_BLOCK != 0;
        let (bytes, rest) = rest.split_at_checked(if is_new { CHECKSUM } else { len })?;
        body = rest;
        Some(match is_new {
            true => Item::NewBlock { offset, size: len, checksum: bytes },
            false => Item::Patch { offset, bytes },
        })
    })
}

/// The offset and bytes of each patch in a body.
#[inline]
pub fn patches(body: &[u8]) -> impl Iterator<Item = (u64, &[u8])> {
    items(body).filter_map(|item| match item {
        Item::Patch { offset, bytes } => Some((offset, bytes)),
        Item::NewBlock { .. } => None,
    })
}

/// The most bytes of body that describe a write set, and `more` blocks by count and size.
pub fn longest_body(staged: &WriteSet, more: &[(u64, usize)]) -> u64 {
    let own = staged.iter().map(|(staged, bytes)| match staged.change {
        Change::Dropped => (0, 0),
        Change::New => (1, CHECKSUM),
        _ if staged.parts.is_some() => (1, 2 * size_of::<ItemHeader>() + bytes.len()),
        _ => (1, bytes.len()),
    });
    let all = own.chain(more.iter().copied());
    all.map(|(count, len)| count * (size_of::<ItemHeader>() + len) as u64).sum()
}

/// A body being built, with room before it for the header.
#[derive(Default)]
pub struct Body {
    bytes: Scratch,
    len: usize,
}

impl Body {
    /// Starts a body with no items.
    #[inline]
    pub fn clear(&mut self) {
        self.bytes.renew();
        self.bytes.clear();
        self.bytes.extend_from_slice(&[0; HEADER]);
        self.len = 0;
    }

    /// Gives up the buffer, until the next `clear`.
    #[inline]
    pub fn release(&mut self) {
        self.bytes.release();
    }

    #[inline]
    pub fn items(&self) -> &[u8] {
        &self.bytes[HEADER..HEADER + self.len]
    }

    /// Bytes in the whole record, padded to lines.
    #[inline]
    pub fn record_size(&self) -> usize {
        (HEADER + self.len).next_multiple_of(LINE)
    }

    /// The whole record. Nothing more is added after this.
    #[inline]
    pub fn frame(&mut self, header: &Header) -> &[u8] {
        self.bytes[..HEADER].copy_from_slice(header.as_bytes());
        let size = self.record_size();
        self.bytes.resize(size, 0);
        &self.bytes
    }

    #[inline]
    pub fn extend(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        self.len += bytes.len();
    }

    #[inline]
    pub fn push_patch(&mut self, offset: u64, bytes: &[u8]) {
        self.push(offset, bytes.len() as u32, bytes);
    }

    #[inline]
    fn push(&mut self, offset: u64, len: u32, bytes: &[u8]) {
        self.extend(ItemHeader { offset: offset.into(), len: len.into() }.as_bytes());
        self.extend(bytes);
    }

    /// Becomes the description of a sealed write set.
    #[inline]
    pub fn describe(&mut self, blocks: &Blocks, new: NewBlocks) -> Result<()> {
        self.clear();
        for (staged, bytes) in blocks.staged.iter() {
            let offset = staged.offset;
            match staged.change {
                Change::Dropped => {}
                Change::New if new == NewBlocks::Direct => {
                    self.push(offset, staged.size | NEW_BLOCK, &bytes[..CHECKSUM]);
                }
                Change::New | Change::Replaced | Change::Voided => self.push_patch(offset, bytes),
                Change::Edited => for_each_change(&blocks.region, staged, bytes, |range| {
                    self.push_patch(offset + range.start as u64, &bytes[range]);
                })?,
            }
        }
        Ok(())
    }
}

/// Reports the ranges in which an edited block differs from the region.
#[inline]
pub fn for_each_change(
    region: &Region,
    staged: &Staged,
    bytes: &[u8],
    report: impl FnMut(Range<usize>),
) -> Result<()> {
    match staged.parts {
        Some(parts) => parts.for_each(report),
        None => for_each_difference(region.read(staged.offset, bytes.len())?, bytes, report),
    }
    Ok(())
}

/// Reports the ranges in which two blocks of one length differ, to the nearest word. Ranges that
/// are closer than an item's header are joined.
#[inline]
fn for_each_difference(old: &[u8], new: &[u8], mut report: impl FnMut(Range<usize>)) {
    const WORD: usize = 8;
    let mut open: Option<Range<usize>> = None;
    let mut differs = |range: Range<usize>| match &mut open {
        Some(open) if range.start <= open.end + size_of::<ItemHeader>() => open.end = range.end,
        _ => open.replace(range).into_iter().for_each(&mut report),
    };
    let ((old_lines, old_rest), (new_lines, new_rest)) =
        (old.as_chunks::<LINE>(), new.as_chunks::<LINE>());
    for (index, (old, new)) in old_lines.iter().zip(new_lines).enumerate() {
        // No early exit, so that this compiles to a few vector instructions.
        if old.iter().zip(new).fold(0, |any, (old, new)| any | (old ^ new)) == 0 {
            continue;
        }
        let words = old.as_chunks::<WORD>().0.iter().zip(new.as_chunks::<WORD>().0).enumerate();
        let mask = words.fold(0u8, |mask, (word, (old, new))| mask | u8::from(old != new) << word);
        let (first, end) = (mask.trailing_zeros() as usize, WORD - mask.leading_zeros() as usize);
        differs(index * LINE + first * WORD..index * LINE + end * WORD);
    }
    if old_rest != new_rest {
        differs(new.len() - new_rest.len()..new.len());
    }
    open.into_iter().for_each(report);
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn differences_rebuild_the_new_block(
            old in prop::collection::vec(any::<u8>(), 1..400),
            changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..6),
        ) {
            let (mut new, mut rebuilt, mut logged) = (old.clone(), old.clone(), 0);
            for (index, byte) in &changes {
                *index.get_mut(&mut new) = *byte;
            }
            for_each_difference(&old, &new, |range| {
                logged += range.len();
                rebuilt[range.clone()].copy_from_slice(&new[range]);
            });
            prop_assert_eq!(rebuilt, new);
            prop_assert!(logged <= changes.len() * (LINE + 12));
        }
    }
}

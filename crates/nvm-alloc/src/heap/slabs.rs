//! Slabs: aligned chunks cut into blocks of one class, with a bitmap of those in use.
//!
//! Each class keeps a doubly linked list of its slabs that have room. A slab that empties
//! becomes a free run, so space freed in one size serves any other.

use super::classes::{Class, MOST_CLASSES};
use super::{Heap, role};
use crate::block::{BLOCK_HEADER, parse, parse_mut};
use crate::{Ptr, Purpose, layout};
use nvstore_emulator::{Error, LINE, Result};
use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// A chunk's offset divided by the chunk size. Zero is no chunk.
pub type ChunkNumber = U32;

const _: () = assert!(
    layout::CLASS_TABLE + (BLOCK_HEADER + size_of::<[ChunkNumber; MOST_CLASSES]>()) as u64
        <= layout::LOG
);

/// The bitmap follows.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Slab {
    role: u8,
    reserved: u8,
    pub block_size: U16,
    pub used: U16,
    pub previous: ChunkNumber,
    pub next: ChunkNumber,
}

const _: () = assert!(size_of::<Slab>() == 14);

/// Where the blocks of one class lie in a chunk.
#[derive(Clone, Copy)]
pub struct Slots {
    pub first: u64,
    pub count: usize,
    bitmap_len: usize,
}

impl Slots {
    #[inline]
    pub fn offset(self, slab: u64, class: Class, slot: usize) -> u64 {
        slab + self.first + (slot * class.size()) as u64
    }
}

impl Heap {
    pub fn stage_empty_class_table(&mut self) {
        self.blocks.replace(layout::CLASS_TABLE, self.classes.count() * size_of::<ChunkNumber>());
    }

    #[inline]
    pub(super) fn slots(&self, class: Class) -> Slots {
        let (chunk, size) = (self.format.geometry.chunk_size as u32, class.size() as u32);
        let bitmap_len = (chunk / size).div_ceil(8) as usize;
        let first = (BLOCK_HEADER + size_of::<Slab>() + bitmap_len).next_multiple_of(LINE) as u32;
        Slots { first: first.into(), count: ((chunk - first) / size) as usize, bitmap_len }
    }

    #[inline]
    pub(super) fn take_slot(&mut self, class: Class) -> Result<u64> {
        let slots = self.slots(class);
        // Unverified here: `edit_slab` proves that the number names a slab of this class.
        let mut chunk = self.class_table(false)?[class.index()];
        if chunk == 0 {
            chunk = self.new_slab(class, slots)?;
        }
        let (slab, bitmap) = self.edit_slab(chunk, class)?;
        let slot = take_first_clear(bitmap)
            .filter(|&slot| slot < slots.count)
            .ok_or_else(|| Error::corrupt("a full slab is listed as having room"))?;
        slab.used += 1;
        if usize::from(slab.used) == slots.count {
            let slab = *slab;
            self.unlink(slab, class)?;
        }
        Ok(slots.offset(self.chunk_offset(chunk), class, slot))
    }

    /// Allocates every unused block of the slab at `offset`, and adds them to `taken`.
    pub(super) fn fill_slab(
        &mut self,
        offset: u64,
        class: Class,
        taken: &mut Vec<Ptr>,
    ) -> Result<()> {
        let (slots, before) = (self.slots(class), taken.len());
        let chunk = ChunkNumber::new((offset / self.chunk_size()) as u32);
        let (slab, bitmap) = self.edit_slab(chunk, class)?;
        for slot in 0..slots.count.min(bitmap.len() * 8) {
            if !is_taken(bitmap, slot) {
                bitmap[slot / 8] |= 1 << (slot % 8);
                taken.push(Ptr::new(
                    slots.offset(offset, class, slot),
                    class.size(),
                    Purpose::Other,
                ));
            }
        }
        slab.used.set(slots.count as u16);
        let (slab, added) = (*slab, taken.len() - before);
        self.root.used[Purpose::Other as usize] += (added * class.size()) as u64;
        if added > 0 { self.unlink(slab, class) } else { Ok(()) }
    }

    pub(super) fn return_slot(&mut self, offset: u64, class: Class) -> Result<()> {
        let slots = self.slots(class);
        let chunk = ChunkNumber::new((offset / self.chunk_size()) as u32);
        let slot = (offset % self.chunk_size()).wrapping_sub(slots.first) as usize / class.size();
        let (slab, bitmap) = self.edit_slab(chunk, class)?;
        let bit = 1 << (slot % 8);
        let byte = bitmap.get_mut(slot / 8).filter(|byte| **byte & bit != 0 && slab.used != 0);
        *byte.ok_or_else(|| {
            Error::corrupt(format_args!("the block at {offset} is freed twice"))
        })? &= !bit;
        slab.used -= 1;
        let slab = *slab;
        if slab.used == 0 {
            self.unlink(slab, class)?;
            self.return_run(self.chunk_offset(chunk), self.chunk_size())
        } else if usize::from(slab.used) == slots.count - 1 {
            self.link(chunk, class)
        } else {
            Ok(())
        }
    }

    /// The header, class and bitmap of the slab at `offset`, verified.
    pub(super) fn slab(&self, offset: u64) -> Result<(Slab, Class, &[u8])> {
        let (&slab, bitmap) = parse::<Slab>(self.blocks.payload(Ptr::at(offset), true)?)?;
        let class = self.classes.of(slab.block_size.into());
        Ok((slab, class.ok_or_else(|| Error::corrupt("a slab has no class"))?, bitmap))
    }

    /// The first slab with room in each class.
    #[inline]
    pub(super) fn class_table(&self, verify: bool) -> Result<&[ChunkNumber]> {
        let payload = self.blocks.payload(Ptr::at(layout::CLASS_TABLE), verify)?;
        FromBytes::ref_from_bytes_with_elems(payload, self.classes.count()).map_err(|_| no_table())
    }

    pub(super) fn chunk_offset(&self, chunk: ChunkNumber) -> u64 {
        u64::from(chunk) * self.chunk_size()
    }

    fn new_slab(&mut self, class: Class, slots: Slots) -> Result<ChunkNumber> {
        let offset = self.take_run(self.chunk_size(), self.chunk_size())?;
        let header = self.blocks.replace(offset, size_of::<Slab>() + slots.bitmap_len);
        let (slab, _) = parse_mut::<Slab>(header)?;
        (slab.role, slab.block_size) = (role::SLAB, (class.size() as u16).into());
        let chunk = ChunkNumber::new((offset / self.chunk_size()) as u32);
        self.link(chunk, class).map(|()| chunk)
    }

    #[inline]
    fn edit_slab(&mut self, chunk: ChunkNumber, class: Class) -> Result<(&mut Slab, &mut [u8])> {
        let offset = self.chunk_offset(chunk);
        let (slab, bitmap) = parse_mut::<Slab>(self.blocks.edit(Ptr::at(offset))?)?;
        if slab.role != role::SLAB || usize::from(slab.block_size) != class.size() {
            return Err(Error::corrupt(format_args!(
                "the chunk at {offset} is not the slab sought"
            )));
        }
        Ok((slab, bitmap))
    }

    fn edit_first(&mut self, class: Class) -> Result<&mut ChunkNumber> {
        let payload = self.blocks.edit(Ptr::at(layout::CLASS_TABLE))?;
        let table = <[ChunkNumber]>::mut_from_bytes_with_elems(payload, self.classes.count());
        Ok(&mut table.map_err(|_| no_table())?[class.index()])
    }

    fn link(&mut self, chunk: ChunkNumber, class: Class) -> Result<()> {
        let next = std::mem::replace(self.edit_first(class)?, chunk);
        let (slab, _) = self.edit_slab(chunk, class)?;
        (slab.previous, slab.next) = (ChunkNumber::ZERO, next);
        if next != 0 {
            self.edit_slab(next, class)?.0.previous = chunk;
        }
        Ok(())
    }

    fn unlink(&mut self, Slab { previous, next, .. }: Slab, class: Class) -> Result<()> {
        if previous == 0 {
            *self.edit_first(class)? = next;
        } else {
            self.edit_slab(previous, class)?.0.next = next;
        }
        if next != 0 {
            self.edit_slab(next, class)?.0.previous = previous;
        }
        Ok(())
    }
}

fn no_table() -> Error {
    Error::corrupt("the pool's table of classes has the wrong length")
}

#[inline]
fn take_first_clear(bitmap: &mut [u8]) -> Option<usize> {
    let full = 8 * bitmap.as_chunks().0.iter().take_while(|&&word| word == [u8::MAX; 8]).count();
    let index = full + bitmap[full..].iter().position(|&byte| byte != u8::MAX)?;
    let bit = bitmap[index].trailing_ones();
    bitmap[index] |= 1 << bit;
    Some(index * 8 + bit as usize)
}

pub fn is_taken(bitmap: &[u8], slot: usize) -> bool {
    bitmap.get(slot / 8).is_some_and(|byte| byte >> (slot % 8) & 1 == 1)
}

//! Slabs: aligned chunks cut into blocks of one class, with a bitmap of those in use.
//!
//! Each class keeps a doubly linked list of its slabs that have room. A slab that empties
//! becomes a free run, so space freed in one size serves any other.

use super::classes::{Class, Classes, MOST_CLASSES};
use super::{Heap, role};
use crate::block::{BLOCK_HEADER, parse, parse_mut};
use crate::{MAX_POOL, Parts, Ptr, Purpose, layout};
use nvstore_emulator::{Error, LINE, Result};
use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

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
#[derive(Clone, Copy, Default)]
pub struct Slots {
    pub first: u64,
    pub count: usize,
    bitmap_len: usize,
}

impl Slots {
    /// Those of every class, by its index.
    pub fn of_all(classes: Classes, chunk_size: usize) -> Box<[Self; MOST_CLASSES]> {
        let mut all = Box::new([Self::default(); MOST_CLASSES]);
        for class in classes.all() {
            let bitmap_len = (chunk_size / class.size()).div_ceil(8);
            let first = (BLOCK_HEADER + size_of::<Slab>() + bitmap_len).next_multiple_of(LINE);
            let count = (chunk_size - first) / class.size();
            all[class.index()] = Self { first: first as u64, count, bitmap_len };
        }
        all
    }

    #[inline]
    pub fn offset(self, slab: u64, class: Class, slot: usize) -> u64 {
        slab + self.first + (slot * class.size()) as u64
    }
}

/// The slab that a transaction has last taken a block from. Its next block mostly follows that one.
#[derive(Clone, Copy)]
pub struct OpenSlab {
    transaction: u64,
    /// Of its header in the write set.
    position: usize,
    /// That block's place, and how many the slab has.
    offset: u64,
    slot: u32,
    count: u32,
}

impl OpenSlab {
    pub const NONE: Self =
        Self { transaction: u64::MAX, position: 0, offset: 0, slot: 0, count: 0 };
}

impl Heap {
    pub fn stage_empty_class_table(&mut self) {
        self.blocks.replace(layout::CLASS_TABLE, self.classes.count() * size_of::<ChunkNumber>());
    }

    #[inline]
    pub(super) fn slots(&self, class: Class) -> Slots {
        self.slots[class.index()]
    }

    /// The block `steps` slots from a small one, if the chunks on the way are slabs of its class.
    #[inline]
    pub fn neighbour(&self, ptr: Ptr, steps: i16) -> Option<Ptr> {
        let (class, steps) = (self.classes.of(ptr.size()?)?, i32::from(steps));
        let (slots, within) = (self.slots(class), ptr.offset() & (self.chunk_size() - 1));
        let (size, used) = (class.size() as i32, (slots.count * class.size()) as i32);
        let chunks =
            (within as i32 - slots.first as i32 + steps * size).checked_div_euclid(used)?;
        let gaps = i64::from(chunks) * (self.chunk_size() as i64 - i64::from(used));
        let offset = ptr.offset().checked_add_signed(i64::from(steps * size) + gaps)?;
        (offset < MAX_POOL).then(|| Ptr::from_parts(offset, ptr.shape()))
    }

    #[inline]
    pub(super) fn take_slot(&mut self, class: Class) -> Result<u64> {
        self.take_next_slot(class).map_or_else(|| self.take_first_slot(class), Ok)
    }

    /// The block after the last one that the open transaction took, unless it is in use or would
    /// fill the slab.
    #[inline]
    fn take_next_slot(&mut self, class: Class) -> Option<u64> {
        let open = &mut self.open_slabs[class.index()];
        if open.transaction != self.blocks.staged.number() {
            return None;
        }
        let (block, slot) = (self.blocks.staged.edit(open.position), open.slot as usize + 1);
        let payload = block.get_mut(self.blocks.framing.header_in(block.len())..)?;
        let (slab, bitmap) = Slab::mut_from_prefix(payload).ok()?;
        let has_room = u32::from(slab.used).max(open.slot) + 1 < open.count;
        let bit = 1 << (slot % 8);
        *bitmap.get_mut(slot / 8).filter(|byte| has_room && **byte & bit == 0)? |= bit;
        slab.used += 1;
        (open.slot, open.offset) = (slot as u32, open.offset + class.size() as u64);
        Some(open.offset)
    }

    fn take_first_slot(&mut self, class: Class) -> Result<u64> {
        let slots = self.slots(class);
        // Unverified here: `slab_in` proves that the number names a slab of this class.
        let mut chunk = self.class_table(false)?[class.index()];
        if chunk == 0 {
            chunk = self.new_slab(class, slots)?;
        }
        let (start, mut slot) = (self.chunk_offset(chunk), 0);
        let slab = self.change_slot(start, class, |slab, bitmap| {
            slot = take_first_clear(bitmap)
                .filter(|&slot| slot < slots.count)
                .ok_or_else(|| Error::corrupt("a full slab is listed as having room"))?;
            slab.used += 1;
            Ok(slot)
        })?;
        let (offset, staged) = (slots.offset(start, class, slot), &self.blocks.staged);
        if let Some(position) = staged.find(start) {
            let (transaction, slot, count) = (staged.number(), slot as u32, slots.count as u32);
            self.open_slabs[class.index()] =
                OpenSlab { transaction, position, offset, slot, count };
        }
        if usize::from(slab.used) == slots.count {
            self.unlink(slab, class)?;
        }
        Ok(offset)
    }

    /// Edits the slab at `offset` through `change`, which returns the one slot whose bit it has
    /// flipped. Returns the new header.
    #[inline(always)]
    fn change_slot(
        &mut self,
        offset: u64,
        class: Class,
        change: impl FnOnce(&mut Slab, &mut [u8]) -> Result<usize>,
    ) -> Result<Slab> {
        let mut changed = Slab::new_zeroed();
        self.blocks.edit_parts(Ptr::at(offset), |payload| {
            let (slab, bitmap) = slab_in(payload, offset, class)?;
            let byte = size_of::<Slab>() + change(slab, bitmap)? / 8;
            changed = *slab;
            Ok(Parts::new(std::mem::offset_of!(Slab, previous), [byte..byte + 1, 0..0]))
        })?;
        Ok(changed)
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
        let slab = self.change_slot(self.chunk_offset(chunk), class, |slab, bitmap| {
            let bit = 1 << (slot % 8);
            let byte = bitmap.get_mut(slot / 8).filter(|byte| **byte & bit != 0 && slab.used != 0);
            *byte.ok_or_else(|| {
                Error::corrupt(format_args!("the block at {offset} is freed twice"))
            })? &= !bit;
            slab.used -= 1;
            Ok(slot)
        })?;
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
        slab_in(self.blocks.edit(Ptr::at(offset))?, offset, class)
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

/// The header and bitmap in the payload at `offset`, which must be that of a slab of this class.
#[inline]
fn slab_in(payload: &mut [u8], offset: u64, class: Class) -> Result<(&mut Slab, &mut [u8])> {
    let (slab, bitmap) = parse_mut::<Slab>(payload)?;
    if slab.role != role::SLAB || usize::from(slab.block_size) != class.size() {
        return Err(Error::corrupt(format_args!("the chunk at {offset} is not the slab sought")));
    }
    Ok((slab, bitmap))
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

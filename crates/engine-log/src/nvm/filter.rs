//! The Bloom filters of both MemTables.
//!
//! A block is verified whole, so the filters are cut into *cells* of one line each, under a radix
//! tree of small blocks that is filled in as it is needed. A cell says which MemTable last wrote
//! it and keeps the line of the one before, so one lookup serves both, and freezing clears nothing.

use super::roots::{Gauge, Level};
use crate::bloom::KeyHash;
use nvstore_emulator::LINE;
use nvstore_engine_core::Result;
use nvstore_nvm_alloc::{Pool, Ptr, Purpose, parse, parse_mut};
use zerocopy::little_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// Keeps a directory under 240 bytes, past which the checksum takes a slower path.
const FANOUT: usize = 24;

/// How many cells lie under each pointer of a directory, from the top down.
const STRIDES: [usize; 3] = [FANOUT * FANOUT, FANOUT, 1];
const MAX_CELLS: u64 = (FANOUT * STRIDES[0]) as u64;

/// Gives even the lightest entries twelve bits each.
const WEIGHT_PER_CELL: u64 = 4096;

type Directory = [Ptr; FANOUT];
type Line = [u8; LINE];

/// Counts freezes. It may wrap: a stale line gives only false positives.
type Generation = U16;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Cell {
    generation: Generation,
    /// The line of that generation's MemTable, then of the one before.
    lines: [Line; 2],
}

const _: () = assert!(size_of::<Directory>() == 192 && size_of::<Cell>() == 130);

/// Which cell holds a key's bits in one MemTable's filter.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct CellIndex(usize);

impl CellIndex {
    #[inline]
    pub fn of(hash: KeyHash, memtable: &Gauge) -> Self {
        let cells = (memtable.capacity() / WEIGHT_PER_CELL).clamp(1, MAX_CELLS) as usize;
        Self(hash.line_offset(cells * LINE) / LINE)
    }

    #[inline]
    fn path(self) -> [usize; 3] {
        STRIDES.map(|stride| self.0 / stride % FANOUT)
    }
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Filters {
    top: Ptr,
    /// That of the active MemTable.
    generation: Generation,
}

impl Filters {
    /// A cell, verified along with the way to it, or `None` if no key has needed it yet.
    #[inline]
    pub fn cell<'a>(&self, pool: &'a Pool, index: CellIndex) -> Result<Option<&'a Cell>> {
        let mut ptr = self.top;
        for slot in index.path() {
            let Some(directory) = read::<Directory>(pool, ptr)? else { return Ok(None) };
            ptr = directory[slot];
        }
        read(pool, ptr)
    }

    /// Whether a MemTable may hold the key whose cell this is.
    #[inline]
    pub fn admit(&self, cell: &Cell, memtable: Level, hash: KeyHash) -> bool {
        self.line(cell, memtable).is_some_and(|line| hash.may_be_in(line))
    }

    #[inline]
    fn line<'a>(&self, cell: &'a Cell, memtable: Level) -> Option<&'a Line> {
        let wanted = self.generation.get().wrapping_sub(memtable as u16);
        cell.lines.get(cell.generation.get().wrapping_sub(wanted) as usize)
    }

    /// Adds a key to the active MemTable's filter. Running out of space leaves it sound.
    #[inline]
    pub fn insert(&mut self, pool: &mut Pool, index: CellIndex, hash: KeyHash) -> Result<()> {
        let ptr = self.find_or_make(pool, index)?;
        let (cell, _) = parse_mut::<Cell>(pool.edit(ptr)?)?;
        if cell.generation != self.generation {
            let frozen = self.line(cell, Level::Frozen).copied().unwrap_or([0; LINE]);
            *cell = Cell { generation: self.generation, lines: [[0; LINE], frozen] };
        }
        hash.insert(&mut cell.lines[0]);
        Ok(())
    }

    #[inline]
    fn find_or_make(&mut self, pool: &mut Pool, index: CellIndex) -> Result<Ptr> {
        const SIZES: [usize; 3] =
            [size_of::<Directory>(), size_of::<Directory>(), size_of::<Cell>()];
        if self.top.is_null() {
            (self.top, _) = pool.allocate(Purpose::Index, size_of::<Directory>())?;
        }
        let mut parent = self.top;
        for (slot, child_size) in index.path().into_iter().zip(SIZES) {
            let mut child = parse::<Directory>(pool.read(parent)?)?.0[slot];
            if child.is_null() {
                (child, _) = pool.allocate(Purpose::Index, child_size)?;
                parse_mut::<Directory>(pool.edit(parent)?)?.0[slot] = child;
            }
            parent = child;
        }
        Ok(parent)
    }

    /// Makes the active filter the frozen one, and starts an empty one.
    pub fn freeze(&mut self) {
        self.generation.set(self.generation.get().wrapping_add(1));
    }

    /// Moves those of its blocks that are among `blocks`, which are in address order.
    pub fn relocate(&mut self, pool: &mut Pool, blocks: &[Ptr]) -> Result<()> {
        self.top = relocate(pool, self.top, STRIDES.len(), blocks)?;
        Ok(())
    }

    /// Verifies every block and adds it to `owned`.
    pub fn check(&self, pool: &Pool, owned: &mut Vec<Ptr>) -> Result<()> {
        let mut row = vec![self.top];
        for _ in STRIDES {
            for ptr in std::mem::take(&mut row) {
                if let Some(directory) = read::<Directory>(pool, ptr)? {
                    owned.push(ptr);
                    row.extend(directory);
                }
            }
        }
        for ptr in row {
            owned.extend(read::<Cell>(pool, ptr)?.map(|_| ptr));
        }
        Ok(())
    }
}

#[inline]
fn read<T: FromBytes + KnownLayout + Immutable>(pool: &Pool, ptr: Ptr) -> Result<Option<&T>> {
    if ptr.is_null() { Ok(None) } else { Ok(Some(parse(pool.read(ptr)?)?.0)) }
}

/// Where the block with `depth` levels under it is afterwards.
fn relocate(pool: &mut Pool, mut ptr: Ptr, depth: usize, blocks: &[Ptr]) -> Result<Ptr> {
    if blocks.binary_search_by_key(&ptr.offset(), |block| block.offset()).is_ok() {
        pool.read(ptr)?;
        pool.free(ptr);
        (ptr, _) = pool.duplicate(ptr)?;
    }
    if depth > 0
        && let Some(&children) = read::<Directory>(pool, ptr)?
    {
        for (slot, child) in children.into_iter().enumerate() {
            let now = relocate(pool, child, depth - 1, blocks)?;
            if now != child {
                parse_mut::<Directory>(pool.edit(ptr)?)?.0[slot] = now;
            }
        }
    }
    Ok(ptr)
}

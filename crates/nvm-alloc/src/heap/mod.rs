//! The allocator.
//!
//! The heap is a row of *spans* up to its top, each starting with a header block: a slab of
//! equal small blocks, an extent that holds one large block, or a free run. Headers change
//! through the write set like any other block, so allocation is part of the transaction and a
//! crash leaks nothing. Frees wait for the sync, because new blocks are written before the commit
//! is durable and must not land on bytes that a crash would bring back to life.

mod census;
mod classes;
mod growth;
mod runs;
mod slabs;
mod vacate;

pub use vacate::Vacate;

use crate::block::{BLOCK_HEADER, CHECKSUM};
use crate::blocks::Blocks;
use crate::layout::Format;
use crate::ptr::{HALF_UNIT, UNIT};
use crate::versioned::Versioned;
use crate::write_set::Change;
use crate::{Geometry, Ptr, Purpose};
use classes::{Classes, MOST_CLASSES};
use nvstore_emulator::{LINE, Region, Result};
use runs::{FreeRuns, RUN_HEADER, Run};
use slabs::{ChunkNumber, OpenSlab, Slab, Slots};
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

/// How many roots a pool has.
pub const ROOTS: usize = 8;

/// The payload of the block from which everything else is reached.
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Root {
    /// Where the last span ends.
    pub top: U64,
    first_free_run: U64,
    /// Bytes allocated, by `Purpose`.
    pub used: [U64; 3],
    pub named: [U64; ROOTS],
}

const _: () = assert!(size_of::<Root>() == 104);

impl Root {
    pub fn empty(geometry: Geometry) -> Self {
        Self { top: geometry.heap_start().into(), ..Self::new_zeroed() }
    }
}

/// The first byte of a span's header.
mod role {
    pub const SLAB: u8 = 1;
    pub const EXTENT: u8 = 2;
    pub const FREE_RUN: u8 = 3;
}

/// How often the allocator has done its rarer work since the pool was opened.
#[derive(Debug, Clone, Copy, Default)]
pub struct HeapEvents {
    pub growths: u64,
    pub extents: u64,
    pub reuses: u64,
}

pub struct Heap {
    pub blocks: Blocks,
    /// Kept here and staged once a sync, since nearly every transaction changes it.
    pub root: Versioned<Root>,
    pub format: Format,
    classes: Classes,
    /// Both are by class.
    slots: Box<[Slots; MOST_CLASSES]>,
    open_slabs: Box<[OpenSlab; MOST_CLASSES]>,
    pub max_size: u64,
    /// Whether allocations may take the space that is held back for deletes.
    pub reserve_is_open: bool,
    /// While the top is being vacated, new spans must start below this.
    pub ceiling: Option<u64>,
    /// Bytes given back since this was last reset.
    pub released: u64,
    /// And since the pool was opened.
    ever_released: u64,
    pub events: HeapEvents,
    /// The last length that this process has synced.
    durable_len: u64,
    free_runs: FreeRuns,
}

impl Heap {
    /// A heap that believes itself empty until `root` is set.
    pub fn new(region: Region, format: Format, max_size: u64) -> Self {
        let classes = Classes::new(format);
        Self {
            blocks: Blocks::new(region, format),
            root: Versioned::new(Root::empty(format.geometry)),
            format,
            classes,
            slots: Slots::of_all(classes, format.geometry.chunk_size),
            open_slabs: Box::new([OpenSlab::NONE; MOST_CLASSES]),
            max_size,
            reserve_is_open: false,
            ceiling: None,
            released: 0,
            ever_released: 0,
            events: HeapEvents::default(),
            durable_len: 0,
            free_runs: FreeRuns::default(),
        }
    }

    /// Stages a new block whose payload of `len` bytes is `parts` and then zeros.
    #[inline(always)]
    pub fn allocate(
        &mut self,
        purpose: Purpose,
        [first, second, third]: [&[u8]; 3],
        len: usize,
    ) -> Result<(Ptr, &mut [u8])> {
        let header = self.blocks.framing.header_for(len);
        let size = header + len;
        let (ptr, padded) = self.take_space(purpose, size)?;
        let parts = [&[0; BLOCK_HEADER][..header], first, second, third];
        let block = self.blocks.staged.stage(ptr.offset(), Change::New, &parts, size, padded);
        Ok((ptr, &mut block[header..]))
    }

    /// Returns a block of `size` bytes, and how many bytes to write there.
    #[inline]
    pub fn take_space(&mut self, purpose: Purpose, size: usize) -> Result<(Ptr, usize)> {
        let (offset, capacity) = match self.classes.of(size) {
            Some(class) => (self.take_slot(class)?, class.size()),
            None => {
                let span = self.extent_span(size);
                (self.take_extent(span)? + RUN_HEADER, span as usize)
            }
        };
        self.root.used[purpose as usize] += capacity as u64;
        let padded_to = |unit: usize| (size + unit - 1) & !(unit - 1);
        let unit = if capacity.is_multiple_of(UNIT) { UNIT } else { HALF_UNIT };
        let written = padded_to(if capacity.is_multiple_of(LINE) { LINE } else { unit });
        Ok((Ptr::new(offset, padded_to(unit), purpose), written))
    }

    /// Gives a block back. Nothing may be allocated between this and the end of the sync.
    pub fn release(&mut self, ptr: Ptr) -> Result<()> {
        self.blocks.retire(ptr.offset(), ptr.purpose() == Purpose::Table);
        let capacity = match ptr.size().and_then(|size| self.classes.of(size)) {
            Some(class) => self.return_slot(ptr.offset(), class).map(|()| class.size() as u64)?,
            None => self.return_extent(ptr.offset().saturating_sub(RUN_HEADER))?,
        };
        let used = &mut self.root.used[ptr.purpose() as usize];
        used.set(used.get().saturating_sub(capacity));
        self.released += capacity;
        self.ever_released += capacity;
        Ok(())
    }

    /// The most blocks that releasing `frees` stages, with the most bytes in each.
    pub fn staged_by_release(&self, frees: &[Ptr]) -> [(u64, usize); 5] {
        let is_small = |ptr: &&Ptr| ptr.size().and_then(|n| self.classes.of(n)).is_some();
        let (all, small) = (frees.len() as u64, frees.iter().filter(is_small).count() as u64);
        let chunks = self.root.top.get() / self.chunk_size();
        let spans = all - small + small.min(chunks);
        let longest_bitmap = self.format.geometry.chunk_size / 256;
        [
            (all, CHECKSUM),
            // A block's slab, and its two neighbours on a list.
            ((3 * small).min(chunks), BLOCK_HEADER + size_of::<Slab>() + longest_bitmap),
            // A new free run, and the two before it.
            (3 * spans, BLOCK_HEADER + size_of::<Run>()),
            (1, BLOCK_HEADER + size_of::<[ChunkNumber; MOST_CLASSES]>()),
            (1, BLOCK_HEADER + size_of::<Root>()),
        ]
    }

    /// Marks where `rollback_index` returns to.
    #[inline]
    pub fn commit_index(&mut self) {
        self.free_runs.commit();
    }

    pub fn rollback_index(&mut self) {
        self.free_runs.rollback();
    }

    /// Forgets the volatile index of free runs, which is rebuilt when next needed.
    pub fn forget_index(&mut self) {
        self.free_runs = FreeRuns::default();
    }

    fn chunk_size(&self) -> u64 {
        self.format.geometry.chunk_size as u64
    }

    fn extent_span(&self, size: usize) -> u64 {
        let granule = (self.chunk_size() / 256).max(RUN_HEADER);
        (RUN_HEADER + size as u64).next_multiple_of(granule)
    }
}

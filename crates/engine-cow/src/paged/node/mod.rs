//! A node of the tree: a header, one offset per cell, a gap, and the cells.
//!
//! Cells are packed without holes from the page's end downwards, in key order, so an offset also
//! marks where the next cell ends. A branch's first key is empty; each other is at most the keys
//! of its child and above those of the child before.

mod search;

pub use search::Sought;

use super::cell::{CELL_HEADER_SIZE, Cell, CellHeader, Key};
use super::file::PageFile;
use super::page::{PageRef, PageSize, REF_SIZE};
use nvstore_emulator::{Excerpt, Region};
use nvstore_engine_core::Result;
use std::ops::Range;
use zerocopy::little_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Header {
    count: U16,
    level: u8,
    zero: u8,
}

const HEADER_SIZE: usize = size_of::<Header>();
const _: () = assert!(HEADER_SIZE == 4);

pub const OFFSET_SIZE: usize = size_of::<U16>();

/// The bytes that a node has for cells and their offsets.
pub fn capacity(size: PageSize) -> usize {
    size.bytes() - HEADER_SIZE
}

/// The fewest cells in a node other than a root leaf.
pub fn min_cells(level: u8) -> usize {
    if level == 0 { 1 } else { 2 }
}

#[derive(Clone, Copy)]
pub struct Node<'a> {
    page: Excerpt<'a>,
    size: PageSize,
    header: Header,
}

#[inline(always)]
fn field<T: FromBytes + KnownLayout + Immutable + Copy>(page: &Excerpt, start: usize) -> T {
    let bytes = page.read(start, size_of::<T>());
    *T::ref_from_bytes(bytes).unwrap_or_else(|_| unreachable!("the sizes are equal"))
}

impl<'a> Node<'a> {
    /// A view of a node that this process built or has validated.
    #[inline(always)]
    pub fn trusted(page: Excerpt<'a>, size: PageSize) -> Self {
        Self { page, size, header: field(&page, 0) }
    }

    #[inline(always)]
    pub fn in_frame(frames: &'a Region, offset: u64, size: PageSize) -> Self {
        Self::trusted(frames.excerpt(offset, size.bytes()).expect("a frame is in its region"), size)
    }

    /// Reads a node from the file, and checks all that the other methods rely on.
    pub fn load(file: &PageFile, at: PageRef, buffer: &'a mut Vec<u8>) -> Result<Self> {
        file.read(at, buffer)?;
        let node = Self::trusted(buffer[..].into(), file.size);
        if node.is_well_formed(at) { Ok(node) } else { Err(file.damaged(at.page, "is no node")) }
    }

    fn is_well_formed(&self, at: PageRef) -> bool {
        let (floor, is_leaf) = (HEADER_SIZE + self.len() * OFFSET_SIZE, self.level() == 0);
        let cell_is_valid = |index| {
            if !(floor..self.end(index)).contains(&self.start(index)) {
                return false;
            }
            Cell::parse(self.raw_cell(index), self.size).is_some_and(|Cell { key, value }| {
                let child = PageRef::read_from_bytes(value.tail);
                is_leaf
                    || child.is_ok_and(|child| child.is_written() && child.born <= at.born)
                        && value.paged.len == 0
                        && (index > 0 || key.len == 0)
            })
        };
        floor <= self.size.bytes()
            && (is_leaf || self.len() >= min_cells(self.level()))
            && (0..self.len()).all(cell_is_valid)
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.header.count.get().into()
    }

    #[inline]
    pub fn level(&self) -> u8 {
        self.header.level
    }

    pub fn page(&self) -> &'a [u8] {
        self.page.read(0, self.size.bytes())
    }

    /// Copies all but the gap, which nothing reads.
    #[inline]
    pub fn copy_to_frame(&self, frames: &mut Region, offset: u64) -> Result<()> {
        let cells = self.end(self.len());
        frames.write(offset, self.page.read(0, HEADER_SIZE + self.len() * OFFSET_SIZE))?;
        frames.write(offset + cells as u64, self.page.read(cells, self.size.bytes() - cells))
    }

    /// The bytes that these cells and their offsets take.
    pub fn space(&self, range: Range<usize>) -> usize {
        self.end(range.start) - self.end(range.end) + range.len() * OFFSET_SIZE
    }

    pub fn used(&self) -> usize {
        self.space(0..self.len())
    }

    #[inline(always)]
    pub fn raw_cell(&self, index: usize) -> &'a [u8] {
        let start = self.start(index);
        self.page.read(start, self.end(index) - start)
    }

    pub fn raw_cells(self, range: Range<usize>) -> impl Iterator<Item = &'a [u8]> {
        range.map(move |index| self.raw_cell(index))
    }

    #[inline(always)]
    pub fn cell(&self, index: usize) -> Cell<'a> {
        Cell::trusted(self.raw_cell(index), self.size)
    }

    #[inline(always)]
    pub fn key(&self, index: usize) -> Key<'a> {
        let start = self.start(index);
        let header = field::<CellHeader>(&self.page, start);
        let (len, piece) = (header.key_len(), header.piece());
        let held = len.min(self.size.max_key_field());
        Key { len, piece, field: self.page.read(start + CELL_HEADER_SIZE, held) }
    }

    #[inline(always)]
    pub fn child(&self, index: usize) -> PageRef {
        field(&self.page, self.end(index) - REF_SIZE)
    }

    #[inline(always)]
    fn start(&self, index: usize) -> usize {
        field::<U16>(&self.page, HEADER_SIZE + index * OFFSET_SIZE).get().into()
    }

    #[inline(always)]
    fn end(&self, index: usize) -> usize {
        index.checked_sub(1).map_or(self.size.bytes(), |previous| self.start(previous))
    }
}

/// A node that the open transaction may change.
pub struct NodeMut<'a> {
    pub page: &'a mut [u8],
    pub size: PageSize,
}

impl NodeMut<'_> {
    pub fn view(&self) -> Node<'_> {
        Node::trusted(self.page[..].into(), self.size)
    }

    pub fn reset(&mut self, level: u8) {
        self.page.fill(0);
        self.set_header(Header { count: U16::ZERO, level, zero: 0 });
    }

    /// The last `len` bytes of a cell.
    pub fn cell_end(&mut self, index: usize, len: usize) -> &mut [u8] {
        let end = self.view().end(index);
        &mut self.page[end - len..end]
    }

    pub fn set_child(&mut self, index: usize, child: PageRef) {
        self.cell_end(index, REF_SIZE).copy_from_slice(child.as_bytes());
    }

    /// Puts `cells` in place of those in `range`. They must fit.
    pub fn splice<'c>(
        &mut self,
        range: Range<usize>,
        cells: impl Iterator<Item = &'c [u8]> + Clone,
    ) {
        let node = self.view();
        let (header, old_count) = (node.header, node.len());
        let mut top = node.end(range.start);
        let later_cells = node.end(old_count)..node.end(range.end);
        let (added, bytes) = cells.clone().fold((0, 0), |(n, sum), cell| (n + 1, sum + cell.len()));
        let count = old_count - range.len() + added;
        let bottom = top - bytes - later_cells.len();

        let position = |index| HEADER_SIZE + index * OFFSET_SIZE;
        assert!(position(count) <= bottom, "the cells fit");
        let mut moves = [
            (later_cells.clone(), bottom),
            (position(range.end)..position(old_count), position(range.start + added)),
        ];
        // Whichever side gives up room moves first, because the other may need it.
        if count < old_count {
            moves.reverse();
        }
        for (from, to) in moves {
            self.page.copy_within(from, to);
        }

        let shift = bottom.wrapping_sub(later_cells.start) as u16;
        for offset in &mut self.offsets(count)[range.start + added..] {
            offset.set(offset.get().wrapping_add(shift));
        }
        for (index, cell) in (range.start..).zip(cells) {
            top -= cell.len();
            self.page[top..][..cell.len()].copy_from_slice(cell);
            self.offsets(count)[index].set(top as u16);
        }
        self.set_header(Header { count: U16::new(count as u16), ..header });
    }

    fn offsets(&mut self, count: usize) -> &mut [U16] {
        let bytes = &mut self.page[HEADER_SIZE..][..count * OFFSET_SIZE];
        <[U16]>::mut_from_bytes(bytes).expect("whole offsets")
    }

    fn set_header(&mut self, header: Header) {
        self.page[..HEADER_SIZE].copy_from_slice(header.as_bytes());
    }
}

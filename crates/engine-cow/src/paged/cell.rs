//! A cell is a key with either a value (in a leaf) or a child (in a branch).
//!
//! ```text
//! cell       header | key field | payload
//! key field  the key, or if it is long: its head | pointer to the rest
//! payload    pointer to a child, or the value, or if it is large: PagedLen | pointers | its tail
//! ```

use super::file::PageFile;
use super::node::{OFFSET_SIZE, capacity};
use super::overflow::{self, Overflow};
use super::page::{PageRef, PageSize, REF_SIZE};
use super::pager::Pager;
use super::pieces::{MOST_PIECES, Piece};
use nvstore_engine_core::Scratch;
use nvstore_engine_core::{MAX_KEY, MAX_VALUE, Result};
use std::cmp::Ordering;
use std::ops::Range;
use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// The key's whole length, and in the top bit whether the value is large. If the next bit is set the
/// cell is a piece: then the length has the low byte, and the piece's numbers three bits each.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(transparent)]
pub struct CellHeader(U16);

pub const CELL_HEADER_SIZE: usize = size_of::<CellHeader>();

impl CellHeader {
    const LARGE: u16 = 1 << 15;
    const PIECE: u16 = 1 << 14;
    const INDEX_SHIFT: u32 = 11;
    const LAST_SHIFT: u32 = 8;

    fn new(key_len: usize, piece: Piece, large: bool) -> Self {
        let Piece { index, last } = piece;
        let numbers = u16::from(index) << Self::INDEX_SHIFT | u16::from(last) << Self::LAST_SHIFT;
        let piece = if piece == Piece::WHOLE { 0 } else { Self::PIECE | numbers };
        Self((key_len as u16 | piece | if large { Self::LARGE } else { 0 }).into())
    }

    #[inline]
    pub fn key_len(self) -> usize {
        usize::from(self.0.get() & if self.is_piece() { u8::MAX.into() } else { Self::PIECE - 1 })
    }

    #[inline]
    pub fn piece(self) -> Piece {
        let number = |shift: u32| (self.0.get() >> shift) as u8 % MOST_PIECES;
        match self.is_piece() {
            true => Piece { index: number(Self::INDEX_SHIFT), last: number(Self::LAST_SHIFT) },
            false => Piece::WHOLE,
        }
    }

    #[inline]
    fn is_piece(self) -> bool {
        self.0.get() & Self::PIECE != 0
    }

    fn is_large(self) -> bool {
        self.0.get() & Self::LARGE != 0
    }
}

/// How many bytes of a large value are in overflow pages.
type PagedLen = U32;

/// A branch's first cell, which needs no key.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct FirstCell(CellHeader, PageRef);

const _: () = assert!(CELL_HEADER_SIZE == 2 && size_of::<FirstCell>() == 22);

impl FirstCell {
    pub fn new(child: PageRef) -> Self {
        Self(CellHeader::default(), child)
    }
}

/// A key as a cell holds it.
#[derive(Clone, Copy)]
pub struct Key<'a> {
    pub len: usize,
    pub field: &'a [u8],
    pub piece: Piece,
}

impl<'a> Key<'a> {
    /// The part that is in the cell, and the rest.
    #[inline]
    pub fn parts(self) -> (&'a [u8], Overflow<'a>) {
        if self.len == self.field.len() {
            return (self.field, Overflow::NONE);
        }
        let (head, root) = PageRef::ref_from_suffix(self.field).expect("a long key's field");
        (head, Overflow { len: self.len - head.len(), roots: std::slice::from_ref(root) })
    }

    /// The whole key, put together in `buffer` if it is long.
    #[inline(always)]
    pub fn load(self, file: &PageFile, buffer: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        if self.len == self.field.len() {
            return Ok(self.field);
        }
        let (head, rest) = self.parts();
        buffer.clear();
        buffer.extend_from_slice(head);
        rest.append_to(file, buffer)?;
        Ok(buffer)
    }

    #[inline]
    pub fn compare(self, file: &PageFile, other: &[u8]) -> Result<Ordering> {
        match self.parts() {
            (head, rest) if rest.len == 0 || !other.starts_with(head) => Ok(head.cmp(other)),
            _ => Scratch::lend(|buffer| Ok(self.load(file, buffer)?.cmp(other))),
        }
    }
}

/// A value as a cell holds it: overflow pages, if any, and then the bytes in the cell.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub paged: Overflow<'a>,
    pub tail: &'a [u8],
}

impl Value<'_> {
    pub fn len(self) -> usize {
        self.paged.len + self.tail.len()
    }

    #[inline]
    pub fn append_to(self, file: &PageFile, into: &mut Vec<u8>) -> Result<()> {
        self.paged.append_to(file, into)?;
        into.extend_from_slice(self.tail);
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub struct Cell<'a> {
    pub key: Key<'a>,
    /// In a branch, this is the pointer to the child.
    pub value: Value<'a>,
}

impl<'a> Cell<'a> {
    #[inline(always)]
    pub fn parse(bytes: &'a [u8], size: PageSize) -> Option<Self> {
        let (header, rest) = CellHeader::read_from_prefix(bytes).ok()?;
        let len = Some(header.key_len()).filter(|&len| len <= MAX_KEY)?;
        let (field, payload) = rest.split_at_checked(len.min(size.max_key_field()))?;
        let mut value = Value { paged: Overflow::NONE, tail: payload };
        if header.is_large() {
            let (paged, rest) = PagedLen::read_from_prefix(payload).ok()?;
            let len = Some(paged.get() as usize).filter(|len| (1..=MAX_VALUE).contains(len))?;
            let count = overflow::root_count(size, len, size.max_value_roots());
            let (roots, tail) = <[PageRef]>::ref_from_prefix_with_elems(rest, count).ok()?;
            value = Value { paged: Overflow { len, roots }, tail };
        }
        Some(Self { key: Key { len, field, piece: header.piece() }, value })
    }

    /// Parses a cell that this process built or has validated.
    #[inline(always)]
    pub fn trusted(bytes: &'a [u8], size: PageSize) -> Self {
        Self::parse(bytes, size).expect("cells are validated as they are read")
    }

    pub fn child(self) -> PageRef {
        PageRef::read_from_bytes(self.value.tail).expect("a branch's cell")
    }

    /// The overflow pages of the key, and those of the value.
    pub fn overflows(self) -> [Overflow<'a>; 2] {
        [self.key.parts().1, self.value.paged]
    }
}

/// The bytes that a key and a value take in a node.
#[derive(Clone, Copy)]
pub struct Layout {
    /// The offset, the header and the key field.
    pub frame: usize,
    /// What leads to a large value's overflow pages, or zero.
    pub pointers: usize,
    pub tail_len: usize,
}

impl Layout {
    #[inline]
    pub fn of(size: PageSize, key_len: usize, value_len: usize) -> Self {
        let frame = OFFSET_SIZE + CELL_HEADER_SIZE + key_len.min(size.max_key_field());
        let room = capacity(size) - frame;
        if value_len <= room {
            return Self { frame, pointers: 0, tail_len: value_len };
        }
        // The odd end stays in the cell if it can, so that overflow pages are full.
        let pointers = |count: usize| size_of::<PagedLen>() + count * REF_SIZE;
        let room = room - pointers(size.max_value_roots());
        let tail_len = Some(value_len % size.bytes()).filter(|&odd| odd <= room).unwrap_or(0);
        let roots = overflow::root_count(size, value_len - tail_len, size.max_value_roots());
        Self { frame, pointers: pointers(roots), tail_len }
    }
}

/// A run of cells outside any node.
#[derive(Default)]
pub struct Cells {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Cells {
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.ends.clear();
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn get(&self, index: usize) -> &[u8] {
        &self.bytes[self.start(index)..self.ends[index]]
    }

    pub fn range(&self, range: Range<usize>) -> impl Iterator<Item = &[u8]> + Clone {
        range.map(|index| self.get(index))
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> + Clone {
        self.range(0..self.len())
    }

    /// The bytes that these cells take in a node.
    pub fn space(&self, range: Range<usize>) -> usize {
        self.start(range.end) - self.start(range.start) + range.len() * OFFSET_SIZE
    }

    pub fn push(&mut self, cell: &[u8]) {
        self.bytes.extend_from_slice(cell);
        self.ends.push(self.bytes.len());
    }

    /// Adds a branch's cell, which takes over any overflow pages of `key`.
    pub fn push_child(&mut self, key: Key, child: PageRef) {
        self.bytes.extend_from_slice(CellHeader::new(key.len, key.piece, false).as_bytes());
        self.bytes.extend_from_slice(key.field);
        self.push(child.as_bytes());
    }

    /// Adds a cell, and writes what does not fit in it to overflow pages.
    pub fn push_new(
        &mut self,
        pager: &mut Pager,
        (key, piece): (&[u8], Piece),
        value: &[u8],
    ) -> Result<()> {
        let size = pager.file.size;
        let field = key.len().min(size.max_key_field());
        let tail_len = Layout::of(size, key.len(), value.len()).tail_len;
        let (paged, tail) = value.split_at(value.len() - tail_len);
        let header = CellHeader::new(key.len(), piece, !paged.is_empty());
        self.bytes.extend_from_slice(header.as_bytes());
        if key.len() == field {
            self.bytes.extend_from_slice(key);
        } else {
            let (head, rest) = key.split_at(field - REF_SIZE);
            self.bytes.extend_from_slice(head);
            overflow::write(pager, rest, 1, &mut self.bytes)?;
        }
        if !paged.is_empty() {
            self.bytes.extend_from_slice(PagedLen::new(paged.len() as u32).as_bytes());
            overflow::write(pager, paged, size.max_value_roots(), &mut self.bytes)?;
            pager.counts.large_values += 1;
        }
        self.push(tail);
        Ok(())
    }

    fn start(&self, index: usize) -> usize {
        index.checked_sub(1).map_or(0, |previous| self.ends[previous])
    }
}

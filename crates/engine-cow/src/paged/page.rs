//! Names for pages and transactions, and the limits that follow from a page's size.

use nvstore_engine_core::Epoch;
use std::fmt;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// A page's position in the file, counted from the end of the master records.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
#[repr(transparent)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
pub struct PageId(U32);

impl PageId {
    pub fn new(number: u32) -> Self {
        Self(number.into())
    }

    pub fn number(self) -> u32 {
        self.0.get()
    }
}

impl fmt::Display for PageId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "page {}", self.0)
    }
}

/// A transaction's place in the commit order. The first is 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
#[repr(transparent)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
pub struct TxnId(U64);

impl TxnId {
    /// Before every transaction.
    pub const NONE: Self = Self(U64::ZERO);

    pub fn next(self) -> Self {
        Self(self.number().saturating_add(1).into())
    }

    pub fn number(self) -> u64 {
        self.0.get()
    }
}

impl From<TxnId> for Epoch {
    fn from(id: TxnId) -> Self {
        Self(id.number())
    }
}

/// Which of the writer's buffers holds a node that is not in the file yet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Slot(pub usize);

/// A pointer to one version of a page. The default points nowhere.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
pub struct PageRef {
    pub page: PageId,
    /// The transaction that made this version. No page below it is younger.
    pub born: TxnId,
    /// Odd: the page's checksum. Even, and only in memory: twice its [`Slot`].
    seal: U64,
}

pub const REF_SIZE: usize = size_of::<PageRef>();
const _: () = assert!(REF_SIZE == 20);

impl PageRef {
    pub fn written(page: PageId, born: TxnId, checksum: u64) -> Self {
        Self { page, born, seal: (checksum | 1).into() }
    }

    pub fn buffered(page: PageId, born: TxnId, slot: Slot) -> Self {
        Self { page, born, seal: (slot.0 as u64 * 2).into() }
    }

    pub fn is_null(self) -> bool {
        self.born == TxnId::NONE
    }

    pub fn checksum(self) -> u64 {
        self.seal.get()
    }

    /// Where the node waits to be written, if it does.
    #[inline]
    pub fn slot(self) -> Option<Slot> {
        let seal = self.seal.get();
        (seal.is_multiple_of(2) && !self.is_null()).then_some(Slot((seal / 2) as usize))
    }

    /// Whether this points to a page in the file.
    pub fn is_written(self) -> bool {
        !self.is_null() && self.slot().is_none()
    }
}

/// One version of the whole tree. The default is a tree that has never held a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
pub struct Root {
    pub node: PageRef,
    /// How many nodes are branches.
    pub branches: U32,
    /// Leaves are at level 0.
    pub level: u8,
}

const _: () = assert!(size_of::<Root>() == 25);

/// A valid page size.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PageSize {
    bytes: u32,
    max_key_field: u32,
}

impl PageSize {
    pub const VALID: &str = "a power of two from 512 to 65536";

    pub fn new(bytes: usize) -> Option<Self> {
        let valid = bytes.is_power_of_two() && (512..=65536).contains(&bytes);
        valid.then(|| Self { bytes: bytes as u32, max_key_field: bytes as u32 / 3 - 32 })
    }

    #[inline]
    pub fn bytes(self) -> usize {
        self.bytes as usize
    }

    /// The most that a key takes in a cell: so little that any three cells fit in a branch.
    #[inline]
    pub fn max_key_field(self) -> usize {
        self.max_key_field as usize
    }

    /// The most pointers to overflow pages that a value keeps in its cell.
    pub fn max_value_roots(self) -> usize {
        self.bytes() / 256
    }

    /// The pointers in an overflow index page.
    pub fn fanout(self) -> usize {
        self.bytes() / REF_SIZE
    }

    /// The page numbers in a page of the free list. A master record holds twice as many.
    pub fn free_batch(self) -> usize {
        (self.bytes() / 16).min(256)
    }
}

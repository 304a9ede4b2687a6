//! The blocks of the memory log area.
//!
//! The area is a head block and a ring of groups. A group is seven data blocks and then one block
//! of [`Metadata`], whose tags say what they hold.

use nvstore_emulator::LINE;
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, Unaligned};

pub type Block = [u8; LINE];

pub const GROUP_DATA: usize = 7;
pub const GROUP_BLOCKS: usize = GROUP_DATA + 1;
pub const PAIRS_IN_BLOCK: usize = LINE / size_of::<Pair>();

/// The number of a block of memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Line(pub u32);

impl Line {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A transaction's id. Ids go round.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Default, FromBytes, IntoBytes, Immutable, Unaligned,
)]
#[repr(transparent)]
pub struct TxId(pub u8);

impl TxId {
    pub fn plus(self, steps: usize) -> Self {
        Self(self.0.wrapping_add(steps as u8))
    }

    /// Its place in a window that starts with `first`.
    pub fn since(self, first: Self) -> usize {
        self.0.wrapping_sub(first.0).into()
    }
}

/// What a tag describes. It takes the byte that the paper keeps for core and thread ids.
#[derive(Debug, Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(transparent)]
pub struct Kind(u8);

impl Kind {
    pub const UNUSED: Self = Self(0);
    /// A new version of the block at `home`.
    pub const DATA: Self = Self(1);
    /// A block of dependency pairs.
    pub const PAIRS: Self = Self(2);
    /// No block: the count of a transaction that had none left to carry it.
    pub const COUNT: Self = Self(3);
    /// No block: a commit record.
    pub const COMMIT: Self = Self(4);
}

/// The paper's BLK-TAG.
#[derive(Debug, Clone, Copy, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub struct Tag {
    pub kind: Kind,
    pub id: TxId,
    /// In one tag of a transaction, all the blocks that it logged or left to later ones. Else zero.
    pub count: U16,
    pub home: U32,
}

impl Tag {
    pub fn bare(kind: Kind, id: TxId, count: u16) -> Self {
        Self { kind, id, count: count.into(), home: U32::ZERO }
    }

    pub fn data(id: TxId, count: u16, home: Line) -> Self {
        Self { home: home.0.into(), ..Self::bare(Kind::DATA, id, count) }
    }

    pub fn has_block(&self) -> bool {
        self.kind == Kind::DATA || self.kind == Kind::PAIRS
    }
}

/// A tag and its block, wherever they are kept.
#[derive(Debug, Clone, Copy)]
pub struct Entry {
    pub tag: Tag,
    pub block: Block,
}

impl Entry {
    pub fn bare(kind: Kind, id: TxId, count: u16) -> Self {
        Self { tag: Tag::bare(kind, id, count), block: [0; LINE] }
    }

    /// At most [`PAIRS_IN_BLOCK`].
    pub fn of_pairs(pairs: &[Pair]) -> Self {
        let mut entry = Self::bare(Kind::PAIRS, TxId::default(), 0);
        entry.block[..size_of_val(pairs)].copy_from_slice(pairs.as_bytes());
        entry
    }

    pub fn pairs(&self) -> impl Iterator<Item = Pair> + use<> {
        let pairs: [Pair; PAIRS_IN_BLOCK] = zerocopy::transmute!(self.block);
        pairs.into_iter().filter(|pair| pair.blocks != 0)
    }
}

/// A place in the log: a group's sequence number, over the first id of the window that it is in.
#[derive(Debug, Clone, Copy, Default, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(transparent)]
pub struct Place(U64);

impl Place {
    pub fn new(group: u64, window: TxId) -> Self {
        Self((group << 8 | u64::from(window.0)).into())
    }

    pub fn group(self) -> u64 {
        self.0.get() >> 8
    }

    pub fn window(self) -> TxId {
        TxId(self.0.get() as u8)
    }
}

/// The last block of a group. The head block has the same shape: the oldest live place, no tags.
#[derive(Debug, Clone, Copy, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub struct Metadata {
    pub place: Place,
    pub tags: [Tag; GROUP_DATA],
}

impl Metadata {
    pub fn at(place: Place) -> Self {
        Self { place, ..Self::new_zeroed() }
    }

    pub fn of(block: &Block) -> Self {
        zerocopy::transmute!(*block)
    }

    pub fn block(self) -> Block {
        zerocopy::transmute!(self)
    }
}

/// `earlier` did not log this many blocks, because `later` replaced them.
#[derive(Debug, Clone, Copy, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub struct Pair {
    pub earlier: TxId,
    pub later: TxId,
    pub blocks: U16,
}

const _: () = assert!(size_of::<Tag>() == 8 && size_of::<Metadata>() == LINE);
// The paper's buffer of 32 KB holds a pair for every two transactions of the longest window.
const _: () =
    assert!(crate::MAX_DEGREE * (crate::MAX_DEGREE - 1) / 2 * size_of::<Pair>() <= 32 << 10);

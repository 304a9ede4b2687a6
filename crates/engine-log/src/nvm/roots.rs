//! All that the engine keeps outside its blocks. It fills the pool's roots exactly.

use super::filter::Filters;
use nvstore_engine_core::{Record, RecordKind, Result};
use nvstore_nvm_alloc::{Pool, Ptr, ROOTS, RootId, parse};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned, transmute};

/// One of the three trees.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Level {
    Active = 0,
    Frozen = 1,
    /// Holds only values.
    Base = 2,
}

impl Level {
    /// Newest first.
    pub const ALL: [Self; 3] = [Self::Active, Self::Frozen, Self::Base];
    pub const MEMTABLES: [Self; 2] = [Self::Active, Self::Frozen];

    pub fn older(self) -> &'static [Self] {
        &Self::ALL[self as usize + 1..]
    }
}

/// What a tombstone holds: the length of the value that it hides.
pub type HiddenLen = U32;

/// An entry weighs this much beyond its bytes, which limits the keys that a filter must hold.
const ENTRY_WEIGHT: u64 = 96;

/// A size, rounded up to a power of two and kept as its logarithm.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(transparent)]
pub struct Magnitude(u8);

impl Magnitude {
    pub fn of(size: u64) -> Self {
        Self(size.next_power_of_two().ilog2() as u8)
    }

    #[inline]
    pub fn get(self) -> u64 {
        1u64.wrapping_shl(self.0.into())
    }
}

/// How full a MemTable is.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Gauge {
    /// The sum of [`Gauge::weigh`] over its entries.
    pub weight: U64,
    capacity: Magnitude,
    usual_size: Magnitude,
}

impl Gauge {
    /// For an empty MemTable whose puts will replace records of about `usual_size` bytes.
    pub fn new(capacity: u64, usual_size: u64) -> Self {
        Self {
            weight: U64::ZERO,
            capacity: Magnitude::of(capacity),
            usual_size: Magnitude::of(usual_size),
        }
    }

    /// The weight that its filter was sized for.
    #[inline]
    pub fn capacity(&self) -> u64 {
        self.capacity.get()
    }

    /// About how many bytes merging an entry will free. A put does not look up what it replaces,
    /// so that is taken to be no smaller than a usual record.
    #[inline]
    pub fn weigh(&self, record: Record) -> Result<u64> {
        let len = record.value.len() as u64;
        let freed = match record.kind {
            RecordKind::Value => len.max(self.usual_size.get()),
            RecordKind::Tombstone => parse::<HiddenLen>(record.value)?.0.get().into(),
            RecordKind::Delta => len,
        };
        Ok(ENTRY_WEIGHT + record.key.len() as u64 + freed)
    }
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Roots {
    /// By [`Level`].
    pub trees: [Ptr; 3],
    /// Entries in all three trees.
    pub records: U64,
    pub filters: Filters,
    /// The largest tuple that a value replaced in the last merge step.
    pub last_replaced: Magnitude,
    /// The longest value that has been put since the store was last empty.
    pub longest: Magnitude,
    /// By [`Level`]. The base has none.
    pub gauges: [Gauge; 2],
}

const _: () = assert!(size_of::<Gauge>() == 10 && size_of::<Roots>() == ROOTS * 8);

impl Roots {
    pub fn load(pool: &Pool) -> Self {
        let words: [U64; ROOTS] = std::array::from_fn(|id| pool.root(RootId(id)).into());
        transmute!(words)
    }

    #[inline]
    pub fn store(self, pool: &mut Pool) {
        let words: [U64; ROOTS] = transmute!(self);
        (0..).zip(words).for_each(|(id, word)| pool.set_root(RootId(id), word.get()));
    }

    #[inline]
    pub fn tree(&self, level: Level) -> Ptr {
        self.trees[level as usize]
    }

    #[inline]
    pub fn gauge(&self, memtable: Level) -> &Gauge {
        &self.gauges[memtable as usize]
    }

    /// Makes the active MemTable the frozen one, which was empty.
    pub fn freeze(&mut self) {
        self.trees.swap(Level::Active as usize, Level::Frozen as usize);
        self.gauges = [Gauge::default(), *self.gauge(Level::Active)];
        self.filters.freeze();
    }
}

//! When to freeze, and how much to merge.
//!
//! The frozen MemTable should shrink twice as fast as the active one grows, so that the two
//! together never outweigh one full MemTable. How far merging is behind that follows from the
//! roots alone, so a store that is reopened for every write keeps the same pace.

use super::roots::{Gauge, Level};
use super::tables::Tables;

/// A MemTable may hold this fraction of all record bytes, which bounds the dead space.
const SHARE_OF_STORE: u64 = 4;

/// Below this, freezing sooner saves too little to matter.
const SMALL_MEMTABLE: u64 = 64 << 10;

/// Merging waits for this much weight, because neighbouring entries share the cost of their nodes.
const BATCH: u64 = 4096;

/// Roughly the log that changing one entry takes, with its nodes, slabs and filter cell.
const LOG_PER_ENTRY: u64 = 256;

/// An estimate of the bytes that some changes put in the pool's log.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Work(u64);

impl Work {
    pub const NONE: Self = Self(0);

    /// Changing one entry, along with `patched` bytes of a live record.
    pub fn entry(patched: usize) -> Self {
        Self(LOG_PER_ENTRY + patched as u64)
    }
}

impl std::ops::AddAssign for Work {
    fn add_assign(&mut self, more: Self) {
        self.0 += more.0;
    }
}

#[derive(Clone, Copy)]
pub struct Pace {
    pub memtable_size: u64,
    /// Bytes in the pool's log. A commit that needs over a quarter of it spills, which takes three
    /// fences and may find no space.
    pub log_size: u64,
}

impl Pace {
    /// The gauge for a MemTable that is about to get its first entry.
    pub fn new_gauge(self, tables: &Tables) -> Gauge {
        // While values shrink, those still to be replaced are far larger than the mean.
        let usual_size = mean_size(tables).max(tables.roots.last_replaced.get());
        Gauge::new(self.memtable_weight(tables), usual_size)
    }

    /// The length past which a value is far from usual, if one of `longest` bytes is.
    #[inline]
    pub fn outsized(self, tables: &Tables, longest: u64) -> Option<u64> {
        let least = self.log_size / 64;
        (longest > least).then(|| least.max(4 * mean_size(tables))).filter(|&len| longest > len)
    }

    #[inline]
    fn memtable_weight(self, tables: &Tables) -> u64 {
        (tables.pool.usage().table / SHARE_OF_STORE).max(SMALL_MEMTABLE).min(self.memtable_size)
    }

    #[inline]
    pub fn is_time_to_freeze(self, tables: &Tables) -> bool {
        let (roots, active) = (&tables.roots, tables.roots.gauge(Level::Active));
        roots.tree(Level::Frozen).is_null()
            && active.weight.get() >= self.memtable_weight(tables).min(active.capacity()).max(1)
    }

    /// The weight that should have been merged by now.
    #[inline]
    pub fn debt(self, tables: &Tables) -> u64 {
        let [active, frozen] = tables.roots.gauges;
        let full = self.memtable_weight(tables).min(frozen.capacity());
        let behind = (frozen.weight.get() + 2 * active.weight.get()).saturating_sub(full);
        behind.min(frozen.weight.get())
    }

    /// Whether to merge as part of a commit that has already done `written`.
    #[inline]
    pub fn should_ride(self, tables: &Tables, written: Work) -> bool {
        let batch = BATCH.min(self.memtable_weight(tables) / 8);
        let rest = tables.roots.gauge(Level::Frozen).weight.get();
        written <= self.short_step() && self.debt(tables) >= batch.min(rest).max(1)
    }

    /// Whether merging is so far behind that it needs commits of its own.
    #[inline]
    pub fn is_far_behind(self, tables: &Tables) -> bool {
        self.debt(tables) > self.memtable_weight(tables) / 2
    }

    /// Two of these make a commit that does not spill.
    pub fn short_step(self) -> Work {
        Work(self.log_size / 8)
    }

    /// Long enough to be worth the fences of a spill.
    pub fn long_step(self) -> Work {
        Work(self.log_size * 4)
    }

    /// The most long steps that may follow a commit: a few times its own work.
    pub fn long_steps_after(self, written: Work) -> u64 {
        (4 * written.0).div_ceil(self.long_step().0)
    }

    /// The most bytes to change in a live record at once, since they pass through the log.
    pub fn longest_patch(self) -> usize {
        self.log_size as usize / 16
    }
}

fn mean_size(tables: &Tables) -> u64 {
    tables.pool.usage().table / tables.roots.records.get().max(1)
}

//! A set-associative write-back cache of line numbers, with least-recently-used replacement.

use std::ops::Range;

/// A way holds a line number above this flag, or zero. Line 0 is never used.
const DIRTY: u64 = 1;

/// Lines are also counted in stretches of this many, so that a long non-temporal write can pass
/// over those of which the cache holds nothing.
const STRETCH: u64 = 64;
const COUNTERS: usize = 1 << 13;

/// What an access did.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lookup {
    Hit,
    /// The line was fetched, and pushed out this dirty line, if any.
    Miss {
        written_back: Option<u64>,
    },
}

pub struct Cache {
    /// Each set's ways, most recently used first.
    ways: Vec<u64>,
    ways_per_set: usize,
    set_mask: u64,
    /// How many lines are cached, by stretch. Stretches share counters.
    held: Box<[u32; COUNTERS]>,
}

impl Cache {
    /// `sets` is a power of two.
    pub fn new(sets: usize, ways_per_set: usize) -> Self {
        let (ways, held) = (vec![0; sets * ways_per_set], Box::new([0; COUNTERS]));
        Self { ways, ways_per_set, set_mask: sets as u64 - 1, held }
    }

    #[inline]
    pub fn access(&mut self, line: u64, write: bool) -> Lookup {
        let set = self.set_of(line);
        // Shifting while searching leaves the set in recency order in one pass.
        let mut carried = line << 1 | u64::from(write);
        for way in 0..set.len() {
            carried = std::mem::replace(&mut set[way], carried);
            if carried >> 1 == line {
                set[0] |= carried & DIRTY;
                return Lookup::Hit;
            }
        }
        *self.held_near(line) += 1;
        *self.held_near(carried >> 1) -= u32::from(carried != 0);
        Lookup::Miss { written_back: (carried & DIRTY != 0).then_some(carried >> 1) }
    }

    /// Marks a line clean and keeps it, as `clwb` does. Returns whether it was dirty.
    #[inline]
    pub fn clean(&mut self, line: u64) -> bool {
        let way = self.set_of(line).iter_mut().find(|way| **way >> 1 == line);
        way.is_some_and(|way| std::mem::replace(way, line << 1) & DIRTY != 0)
    }

    /// Forgets lines, as a non-temporal store does.
    #[inline]
    pub fn invalidate(&mut self, Range { start: mut line, end }: Range<u64>) {
        while line < end {
            if *self.held_near(line) == 0 {
                line = (line + 1).next_multiple_of(STRETCH);
                continue;
            }
            let set = self.set_of(line);
            if let Some(way) = set.iter().position(|way| way >> 1 == line) {
                set[way] = 0;
                set[way..].rotate_left(1);
                *self.held_near(line) -= 1;
            }
            line += 1;
        }
    }

    #[inline]
    fn held_near(&mut self, line: u64) -> &mut u32 {
        &mut self.held[(line / STRETCH) as usize % COUNTERS]
    }

    #[inline]
    fn set_of(&mut self, line: u64) -> &mut [u64] {
        let first = (line & self.set_mask) as usize * self.ways_per_set;
        &mut self.ways[first..first + self.ways_per_set]
    }
}

//! Three caches in front of one another.
//!
//! A miss fills every level that it passes, and a dirty victim moves down one level. A dirty line
//! that leaves a level takes the newer bytes of the levels above with it, and one that leaves the
//! last level leaves them all. Only names are kept: the owner holds the bytes, and moves them as
//! each [`Spill`] says.

use super::cache::{Cache, Lookup};
use crate::{Error, LINE, Result};
use std::collections::VecDeque;

const LAST: usize = 2;
const LARGEST: usize = 1 << 30;

/// The shape and speed of one cache.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Level {
    /// Its capacity.
    pub bytes: usize,
    /// Its associativity.
    pub ways: usize,
    /// The time of one lookup.
    pub cycles: u32,
}

/// A dirty line on its way down.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Spill {
    /// It has reached the last level.
    IntoLast(u64),
    /// It has left the last level, and is cached no more.
    OutOfLast(u64),
}

/// What an access cost.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Reach {
    /// The lookups of all the levels that were asked.
    pub cycles: u64,
    /// Whether none had the line.
    pub is_miss: bool,
}

/// A hierarchy of write-back caches. Lines are named from 1 to 2^63 - 1. The low bits choose the
/// set, so names that differ only in high bits can stand for versions of one line.
pub struct Levels {
    caches: [Cache; 3],
    cycles: [u64; 3],
    spills: VecDeque<Spill>,
}

impl Level {
    /// Fails unless it makes a whole power of two of sets.
    pub fn validate(&self) -> Result<()> {
        let Self { bytes, ways, .. } = *self;
        let set = ways.saturating_mul(LINE);
        if ways > 0 && bytes <= LARGEST && bytes % set == 0 && (bytes / set).is_power_of_two() {
            return Ok(());
        }
        Err(Error::Invalid(format!(
            "a cache of {bytes} bytes and {ways} ways cannot be built; use at most 1 GiB, in a \
             power of two of sets"
        )))
    }
}

impl Levels {
    /// Empty caches, the processor's nearest first.
    pub fn new(levels: [Level; 3]) -> Result<Self> {
        levels.iter().try_for_each(Level::validate)?;
        Ok(Self {
            caches: levels.map(|level| Cache::new(level.bytes / LINE / level.ways, level.ways)),
            cycles: levels.map(|level| level.cycles.into()),
            spills: VecDeque::new(),
        })
    }

    /// Reads or writes a line.
    #[inline]
    pub fn access(&mut self, line: u64, write: bool) -> Reach {
        match self.caches[0].access(line, write) {
            Lookup::Hit => Reach { cycles: self.cycles[0], is_miss: false },
            Lookup::Miss { written_back } => self.fill(line, written_back),
        }
    }

    /// Moves a dirty line's bytes to the last level, and leaves clean copies above.
    pub fn push_to_last(&mut self, line: u64) {
        self.caches[1].clean(line);
        self.pass_down(LAST - 1, line);
    }

    /// Marks a line clean at every level.
    pub fn clean(&mut self, line: u64) {
        self.caches.iter_mut().for_each(|cache| _ = cache.clean(line));
    }

    /// Drops a line from every level, dirty or not.
    pub fn forget(&mut self, line: u64) {
        self.caches.iter_mut().for_each(|cache| cache.invalidate(line..line + 1));
    }

    /// The oldest spill not yet taken. Take them all before naming a spilled line again.
    #[inline]
    pub fn next_spill(&mut self) -> Option<Spill> {
        self.spills.pop_front()
    }

    fn fill(&mut self, line: u64, first_victim: Option<u64>) -> Reach {
        let mut victims = [first_victim, None, None];
        let mut reach = Reach { cycles: self.cycles[0], is_miss: true };
        for level in [1, LAST] {
            reach.cycles += self.cycles[level];
            let Lookup::Miss { written_back } = self.caches[level].access(line, false) else {
                reach.is_miss = false;
                break;
            };
            victims[level] = written_back;
        }
        // Victims move after the lookups, so that they cannot push out the line that is sought.
        for (level, victim) in victims.into_iter().enumerate().rev() {
            if let Some(line) = victim.filter(|&line| !self.has_left(line)) {
                self.pass_down(level, line);
            }
        }
        reach
    }

    fn has_left(&self, line: u64) -> bool {
        self.spills.contains(&Spill::OutOfLast(line))
    }

    fn pass_down(&mut self, from: usize, line: u64) {
        if from == LAST {
            self.forget(line);
            return self.spills.push_back(Spill::OutOfLast(line));
        }
        if from + 1 == LAST {
            self.caches[0].clean(line);
            self.spills.push_back(Spill::IntoLast(line));
        }
        if let Lookup::Miss { written_back: Some(victim) } =
            self.caches[from + 1].access(line, true)
        {
            self.pass_down(from + 1, victim);
        }
    }
}

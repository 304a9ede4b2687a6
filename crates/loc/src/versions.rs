//! The cached blocks that differ from their homes.
//!
//! A line has at most three versions, newest first: the open transaction's, the last committed one
//! of the open window, and a durable one that has yet to go home. Each has a name of its own in
//! the caches, in the same set, so versions compete for ways.

use crate::format::{Block, Entry, Line, Tag, TxId};
use std::num::NonZeroU32;
use std::ops::{Index, IndexMut};

/// Where a version is kept, for as long as it lives.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Slot(NonZeroU32);

impl Slot {
    pub fn at(index: usize) -> Self {
        Self(NonZeroU32::MIN.saturating_add(index as u32))
    }

    pub fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// Of the open window, and only in volatile caches.
    Volatile,
    /// Of the open window, and in the persistent last level.
    Held,
    /// Of the open window, and evicted to this block of the log, from which it is now read.
    Overflowed(Line),
    /// An ordinary dirty block, which may go home at any time.
    Dirty,
}

pub struct Version {
    pub line: Line,
    pub block: Block,
    pub state: State,
    /// The last transaction to write it.
    pub id: TxId,
    /// That transaction's count, if this block is to carry it.
    pub count: u16,
    pub older: Option<Slot>,
    generation: u16,
}

impl Version {
    pub fn name(&self) -> u64 {
        name(self.line, self.generation)
    }

    pub fn entry(&self) -> Entry {
        Entry { tag: Tag::data(self.id, self.count, self.line), block: self.block }
    }
}

#[derive(Clone, Copy, Default)]
struct Newest {
    slot: Option<Slot>,
    /// It outlives the version, so that a block stays cached when it has gone home.
    generation: u16,
}

pub struct Versions {
    /// By line. It stands for the search of a set's tags.
    newest: Vec<Newest>,
    slots: Vec<Version>,
    free: Vec<Slot>,
}

fn name(line: Line, generation: u16) -> u64 {
    (u64::from(generation) + 1) << 32 | u64::from(line.0)
}

impl Versions {
    pub fn new(lines: usize) -> Self {
        Self { newest: vec![Newest::default(); lines], slots: Vec::new(), free: Vec::new() }
    }

    #[inline]
    pub fn newest(&self, line: Line) -> Option<Slot> {
        self.newest[line.index()].slot
    }

    #[inline]
    pub fn prefetch(&self, line: Line) {
        nvstore_emulator::prefetch(&self.newest[line.index()]);
    }

    /// What the caches call the line's newest bytes, clean or not.
    #[inline]
    pub fn name(&self, line: Line) -> u64 {
        name(line, self.newest[line.index()].generation)
    }

    /// The version that the caches hold dirty under this name.
    pub fn named(&self, name: u64) -> Slot {
        let mut chain = self.chain(Line(name as u32));
        chain.find(|&slot| self[slot].name() == name).expect("a dirty line has a version")
    }

    /// Adds a newest version. It takes over the name of a clean block, which needs no keeping.
    #[inline]
    pub fn add(&mut self, line: Line, block: Block, state: State, id: TxId) -> Slot {
        let Newest { slot: older, generation } = self.newest[line.index()];
        let generation = generation.wrapping_add(older.is_some().into());
        let version = Version { line, block, state, id, count: 0, older, generation };
        let slot = self.free.pop().unwrap_or(Slot::at(self.slots.len()));
        match self.slots.get_mut(slot.index()) {
            Some(free) => *free = version,
            None => self.slots.push(version),
        }
        self.newest[line.index()] = Newest { slot: Some(slot), generation };
        slot
    }

    pub fn remove(&mut self, slot: Slot) {
        let Version { line, older, generation, .. } = self[slot];
        let newer = self.chain(line).take_while(|&newer| newer != slot).last();
        match newer {
            Some(newer) => self[newer].older = older,
            None => {
                let generation = older.map_or(generation, |older| self[older].generation);
                self.newest[line.index()] = Newest { slot: older, generation };
            }
        }
        self.free.push(slot);
    }

    fn chain(&self, line: Line) -> impl Iterator<Item = Slot> {
        std::iter::successors(self.newest(line), |&slot| self[slot].older)
    }
}

impl Index<Slot> for Versions {
    type Output = Version;

    fn index(&self, slot: Slot) -> &Version {
        &self.slots[slot.index()]
    }
}

impl IndexMut<Slot> for Versions {
    fn index_mut(&mut self, slot: Slot) -> &mut Version {
        &mut self.slots[slot.index()]
    }
}

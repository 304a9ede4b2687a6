//! Sealed records on their way to free space, gathered so that they are written in long runs.
//!
//! Until then they are read from here. A chunk has one lane, which it may share with others.

use crate::Scratch;
use nvstore_emulator::Result;

/// Most transactions use fewer size classes.
const LANES: usize = 64;

pub struct Lanes {
    /// Empty unless a record has been added since the last sync.
    lanes: Vec<Lane>,
    chunk_bits: u32,
}

/// Blocks that follow each other in the region, and on a disk the bytes between those that are near.
pub struct Lane {
    start: u64,
    bytes: Scratch,
    /// How many of them belong to committed transactions.
    committed: usize,
}

impl Lanes {
    pub fn new(chunk_size: usize) -> Self {
        Self { lanes: Vec::new(), chunk_bits: chunk_size.ilog2() }
    }

    /// The bytes from `offset` to the end of its run, if it is in one.
    #[inline]
    pub fn find(&self, offset: u64) -> Option<&[u8]> {
        let lane = self.lanes.get(self.index(offset))?;
        let start = usize::try_from(offset.wrapping_sub(lane.start)).ok()?;
        lane.bytes.get(start..).filter(|rest| !rest.is_empty())
    }

    /// The lane for a block at `offset`.
    #[inline]
    pub fn lane(&mut self, offset: u64) -> &mut Lane {
        if self.lanes.is_empty() {
            let empty = || Lane { start: 0, bytes: Scratch::released(), committed: 0 };
            self.lanes.resize_with(LANES, empty);
        }
        let index = self.index(offset);
        &mut self.lanes[index]
    }

    /// Gives `write` every run, and forgets those that it takes.
    #[inline]
    pub fn drain(&mut self, mut write: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
        self.lanes.iter_mut().try_for_each(|lane| lane.drain(&mut write))
    }

    #[inline]
    pub fn commit(&mut self) {
        self.lanes.iter_mut().for_each(|lane| lane.committed = lane.bytes.len());
    }

    pub fn rollback(&mut self) {
        self.lanes.iter_mut().for_each(|lane| lane.bytes.truncate(lane.committed));
    }

    #[inline]
    pub fn clear(&mut self) {
        if !self.lanes.is_empty() {
            self.lanes.clear();
        }
    }

    #[inline]
    fn index(&self, offset: u64) -> usize {
        (offset >> self.chunk_bits) as usize % LANES
    }
}

impl Lane {
    /// Where the run ends.
    #[inline]
    pub fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Adds `padded` zeros at `offset`, where the run ends unless it is empty.
    #[inline]
    pub fn add(&mut self, offset: u64, padded: usize) -> &mut [u8] {
        let start = self.bytes.len();
        if start == 0 {
            self.start = offset;
            self.bytes.renew();
        }
        self.bytes.resize(start + padded, 0);
        &mut self.bytes[start..]
    }

    /// Gives `write` the run, and forgets it unless that fails.
    pub fn drain(&mut self, write: impl FnOnce(u64, &[u8]) -> Result<()>) -> Result<()> {
        if !self.bytes.is_empty() {
            write(self.start, &self.bytes)?;
            (self.bytes, self.committed) = (Scratch::released(), 0);
        }
        Ok(())
    }
}

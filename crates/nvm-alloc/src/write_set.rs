//! Private copies of the blocks that have changed since the last sync.
//!
//! Nothing reaches the region before a sync, so a rollback only forgets. Committed transactions
//! that await a sync stay here; a later one that changes the same block gets its own copy.

use foldhash::HashMap;
use std::ops::Range;

/// How a staged block differs from the region.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    /// It lies in free space, so it is written there directly and once.
    New,
    /// It is live: the words that differ go through the log.
    Edited,
    /// What the region holds there means nothing, yet may be live until the commit: all of it
    /// goes through the log.
    Replaced,
    /// Only a zero checksum, which goes through the log.
    Voided,
    /// Nothing is written: the block was freed, or a later copy stands for it.
    Dropped,
}

#[derive(Debug, Clone, Copy)]
pub struct Staged {
    pub offset: u64,
    pub change: Change,
    start: usize,
    pub size: usize,
    /// With the zeros that follow, which let a new block be streamed in whole lines.
    padded: usize,
    /// The copy that this one hides, and what that one was.
    hides: Option<(usize, Change)>,
}

impl Staged {
    #[inline]
    fn block(&self) -> Range<usize> {
        self.start..self.start + self.size
    }
}

/// Up to this many blocks are searched in turn, which beats hashing.
const UNINDEXED: usize = 16;

/// A buffer larger than this is given back after use.
pub const KEPT_BUFFER: usize = 4 << 20;

#[derive(Default)]
pub struct WriteSet {
    staged: Vec<Staged>,
    bytes: Vec<u8>,
    /// The newest copy of each block, once there are more than `UNINDEXED`.
    index: HashMap<u64, usize>,
    /// How many of `staged` belong to committed transactions.
    committed: usize,
    /// How often it has been cleared.
    number: u64,
}

impl WriteSet {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.staged.is_empty()
    }

    #[inline]
    pub fn number(&self) -> u64 {
        self.number
    }

    /// The position of the newest copy of the block at `offset`.
    #[inline]
    pub fn find(&self, offset: u64) -> Option<usize> {
        if self.staged.is_empty() {
            None
        } else if self.index.is_empty() {
            self.staged.iter().rposition(|staged| staged.offset == offset)
        } else {
            self.index.get(&offset).copied()
        }
    }

    #[inline]
    pub fn change(&self, position: usize) -> Change {
        self.staged[position].change
    }

    #[inline]
    pub fn block(&self, position: usize) -> &[u8] {
        &self.bytes[self.staged[position].block()]
    }

    /// The open transaction's own copy of a staged block.
    #[inline]
    pub fn edit(&mut self, position: usize) -> &mut [u8] {
        let staged = self.staged[position];
        if position >= self.committed {
            return &mut self.bytes[staged.block()];
        }
        let start = self.bytes.len();
        self.bytes.extend_from_within(staged.start..staged.start + staged.padded);
        self.push(Staged { start, ..staged }, Some(position))
    }

    /// Stages a copy of a live block that is not staged yet.
    #[inline]
    pub fn stage_copy(&mut self, offset: u64, block: &[u8]) -> &mut [u8] {
        let (start, size) = (self.bytes.len(), block.len());
        self.bytes.extend_from_slice(block);
        let change = Change::Edited;
        self.push(Staged { offset, change, start, size, padded: size, hides: None }, None)
    }

    /// Stages `size` zeros, in place of anything staged at `offset`.
    #[inline]
    pub fn stage_zeros(
        &mut self,
        offset: u64,
        change: Change,
        size: usize,
        padded: usize,
    ) -> &mut [u8] {
        let start = self.bytes.len();
        self.bytes.resize(start + padded, 0);
        self.push(Staged { offset, change, start, size, padded, hides: None }, self.find(offset))
    }

    #[inline]
    fn push(&mut self, mut staged: Staged, hides: Option<usize>) -> &mut [u8] {
        staged.hides = hides.map(|older| {
            (older, std::mem::replace(&mut self.staged[older].change, Change::Dropped))
        });
        self.staged.push(staged);
        if !self.index.is_empty() {
            self.index.insert(staged.offset, self.staged.len() - 1);
        } else if self.staged.len() > UNINDEXED {
            self.index.extend(self.staged.iter().map(|staged| staged.offset).zip(0..));
        }
        &mut self.bytes[staged.block()]
    }

    /// The block staged last.
    #[inline]
    pub fn newest(&mut self) -> &mut [u8] {
        &mut self.bytes[self.staged[self.staged.len() - 1].block()]
    }

    /// Copies a staged block over the newest, which has the same size.
    pub fn fill_newest_from(&mut self, position: usize) -> &mut [u8] {
        let newest = self.staged[self.staged.len() - 1];
        self.bytes.copy_within(self.staged[position].block(), newest.start);
        self.newest()
    }

    /// Keeps a block from being written. Only while syncing: a rollback does not undo it.
    pub fn drop_block(&mut self, position: usize) {
        self.staged[position].change = Change::Dropped;
    }

    /// Every block with its padding, in the order staged.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (&Staged, &[u8])> {
        self.staged.iter().map(|staged| (staged, &self.bytes[staged.start..][..staged.padded]))
    }

    /// Calls `seal` on every block that will be written with a header.
    #[inline]
    pub fn seal_each(&mut self, mut seal: impl FnMut(u64, &mut [u8])) {
        for staged in &self.staged {
            if !matches!(staged.change, Change::Dropped | Change::Voided) {
                seal(staged.offset, &mut self.bytes[staged.block()]);
            }
        }
    }

    #[inline]
    pub fn commit(&mut self) {
        self.committed = self.staged.len();
    }

    pub fn rollback(&mut self) {
        while self.staged.len() > self.committed
            && let Some(staged) = self.staged.pop()
        {
            self.bytes.truncate(staged.start);
            let was_indexed = self.index.remove(&staged.offset).is_some();
            if let Some((older, change)) = staged.hides {
                self.staged[older].change = change;
                self.index.extend(was_indexed.then_some((staged.offset, older)));
            }
        }
    }

    #[inline]
    pub fn clear(&mut self) {
        if self.bytes.capacity() > KEPT_BUFFER {
            *self = Self { number: self.number, ..Self::default() };
        }
        self.number += 1;
        if !self.index.is_empty() {
            // Clearing takes as long as the map is wide, so one huge set must not tax the next.
            self.index.clear();
            self.index.shrink_to(self.staged.len());
        }
        self.staged.clear();
        self.bytes.clear();
        self.committed = 0;
    }
}

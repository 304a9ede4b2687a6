//! Private copies of the blocks that have changed since the last sync.
//!
//! No live byte changes before a sync, so a rollback only forgets. Committed transactions that
//! await a sync stay here; a later one that changes the same block gets its own copy.

use crate::{Parts, Scratch};
use foldhash::HashMap;
use nvstore_emulator::{claim, reserve};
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
    start: usize,
    pub size: u32,
    /// With the zeros that follow, which let a new block be streamed in whole lines.
    padded: u32,
    pub change: Change,
    /// All that differs in an edited block, if that is known without comparing.
    pub parts: Option<Parts>,
}

impl Staged {
    #[inline]
    fn block(&self) -> Range<usize> {
        self.start..self.start + self.size as usize
    }

    #[inline]
    fn with_padding(&self) -> Range<usize> {
        self.start..self.start + self.padded as usize
    }
}

/// A copy that a later one in the open transaction stands for.
#[derive(Clone)]
struct Hidden {
    by: usize,
    position: usize,
    change: Change,
}

/// Up to this many blocks are searched in turn, which beats hashing.
const UNINDEXED: usize = 16;

/// The room for more blocks than this is given back after use.
const KEPT_BLOCKS: usize = 32 << 10;

/// Aligned so that readers share no line with it but the one that they look at.
#[derive(Clone, Default)]
#[repr(align(64))]
pub struct WriteSet {
    staged: Vec<Staged>,
    bytes: Scratch,
    hidden: Vec<Hidden>,
    /// The newest copy of each block, once there have been more than `UNINDEXED`.
    index: HashMap<u64, usize>,
    /// How many of `staged` belong to committed transactions.
    committed: usize,
    /// Counts transactions.
    number: u64,
}

impl WriteSet {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.staged.is_empty()
    }

    #[inline]
    pub fn claim(&self) {
        claim(self);
        claim(self.staged.as_ptr());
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
        if position < self.committed {
            return self.copy_committed(position);
        }
        let staged = &mut self.staged[position];
        staged.parts = None;
        &mut self.bytes[staged.block()]
    }

    fn copy_committed(&mut self, position: usize) -> &mut [u8] {
        let (staged, start) = (self.staged[position], self.bytes.len());
        self.bytes.extend_from_within(staged.with_padding());
        self.push(Staged { start, parts: None, ..staged })
    }

    /// Stages a copy of a live block that is not staged yet.
    #[inline]
    pub fn stage_copy(&mut self, offset: u64, block: &[u8]) -> &mut [u8] {
        self.stage(offset, Change::Edited, &[block], block.len(), block.len())
    }

    /// Stages `parts` and then zeros up to `size`, in place of anything staged at `offset`.
    #[inline(always)]
    pub fn stage(
        &mut self,
        offset: u64,
        change: Change,
        parts: &[&[u8]],
        size: usize,
        padded: usize,
    ) -> &mut [u8] {
        let start = self.bytes.len();
        self.bytes.renew();
        reserve(&mut self.bytes, padded);
        parts.iter().for_each(|part| self.bytes.extend_from_slice(part));
        self.bytes.resize(start + padded, 0);
        let (size, padded) = (size as u32, padded as u32);
        self.push(Staged { offset, change, start, size, padded, parts: None })
    }

    /// Notes that the copy staged last differs from the region in these parts alone.
    #[inline]
    pub fn note_parts(&mut self, parts: Parts) {
        if let Some(newest) = self.staged.last_mut() {
            newest.parts = Some(parts);
        }
    }

    #[inline(always)]
    fn push(&mut self, staged: Staged) -> &mut [u8] {
        let by = self.staged.len();
        if by == UNINDEXED {
            self.index.extend(self.staged.iter().map(|staged| staged.offset).zip(0..));
        }
        let older = match self.index.is_empty() {
            true => self.find(staged.offset),
            false => self.index.insert(staged.offset, by),
        };
        if let Some(position) = older {
            let change = std::mem::replace(&mut self.staged[position].change, Change::Dropped);
            self.hidden.push(Hidden { by, position, change });
        }
        reserve(&mut self.staged, 1);
        self.staged.push(staged);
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
        self.staged.iter().map(|staged| (staged, &self.bytes[staged.with_padding()]))
    }

    /// Bytes in the new blocks.
    pub fn new_bytes(&self) -> usize {
        let new = self.staged.iter().filter(|staged| staged.change == Change::New);
        new.map(|staged| staged.padded as usize).sum()
    }

    /// The offset and bytes of each run of new blocks that follow each other.
    #[inline]
    pub fn new_runs(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let follows = |one: &Staged, next: &Staged| {
            one.change == next.change && one.offset + u64::from(one.padded) == next.offset
        };
        let runs = self.staged.chunk_by(follows).filter(|run| run[0].change == Change::New);
        runs.map(|run| {
            (run[0].offset, &self.bytes[run[0].start..run[run.len() - 1].with_padding().end])
        })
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
        self.hidden.clear();
        self.number += 1;
    }

    pub fn rollback(&mut self) {
        self.number += 1;
        while self.staged.len() > self.committed
            && let Some(staged) = self.pop()
        {
            self.bytes.truncate(staged.start);
        }
    }

    /// Undoes the last `push`.
    #[inline]
    fn pop(&mut self) -> Option<Staged> {
        let staged = self.staged.pop()?;
        let was_indexed = self.index.remove(&staged.offset).is_some();
        if let Some(hidden) = self.hidden.pop_if(|hidden| hidden.by == self.staged.len()) {
            self.staged[hidden.position].change = hidden.change;
            self.index.extend(was_indexed.then_some((staged.offset, hidden.position)));
        }
        Some(staged)
    }

    #[inline]
    pub fn clear(&mut self) {
        if self.staged.capacity() > KEPT_BLOCKS {
            *self = Self { number: self.number, ..Self::default() };
        }
        if !self.index.is_empty() {
            // Clearing takes as long as the map is wide, so one huge set must not tax the next.
            self.index.clear();
            self.index.shrink_to(self.staged.len());
        }
        self.staged.clear();
        self.bytes.release();
        self.commit();
    }
}

//! Private copies of the blocks that have changed since the last sync.
//!
//! No live byte changes before a sync, so a rollback only forgets. Committed transactions that
//! await a sync stay here; a later one that changes the same block gets its own copy.

mod waiting;

use crate::Scratch;
use foldhash::HashMap;
use nvstore_emulator::{claim, reserve};
use std::ops::Range;
use waiting::Waiting;

/// How a staged block differs from the region.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    /// It lies in free space, so it is written there directly and once.
    New,
    /// The same, and it may be written before the sync.
    NewRecord,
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

impl Change {
    #[inline]
    pub fn is_new(self) -> bool {
        matches!(self, Self::New | Self::NewRecord)
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Staged {
    pub offset: u64,
    start: usize,
    pub size: u32,
    /// With the zeros that follow, which let a new block be streamed in whole lines.
    padded: u32,
    pub change: Change,
    /// The start and end of all that differs in an edited block but its checksum, or `UNKNOWN`.
    patched: [u32; 2],
}

const UNKNOWN: [u32; 2] = [0; 2];

impl Staged {
    /// The one range that has been changed, if that is known without comparing.
    #[inline]
    pub fn patched(&self) -> Option<Range<usize>> {
        let [start, end] = self.patched;
        (self.patched != UNKNOWN).then_some(start as usize..end as usize)
    }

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
    waiting: Waiting,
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
        self.staged[position].patched = UNKNOWN;
        let staged = self.staged[position];
        if position >= self.committed {
            return &mut self.bytes[staged.block()];
        }
        let start = self.bytes.len();
        self.bytes.extend_from_within(staged.with_padding());
        // This copy has to stay, to hide the committed one.
        let change = if staged.change.is_new() { Change::New } else { staged.change };
        self.push(Staged { start, change, ..staged })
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
        if change == Change::NewRecord {
            self.waiting.record_bytes += padded;
        }
        let (size, padded) = (size as u32, padded as u32);
        self.push(Staged { offset, change, start, size, padded, patched: UNKNOWN })
    }

    /// Notes that the copy staged last differs from the region in this range alone.
    #[inline]
    pub fn note_patch(&mut self, range: Range<usize>) {
        if let Some(newest) = self.staged.last_mut() {
            newest.patched = [range.start as u32, range.end as u32];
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
        let new = self.staged.iter().filter(|staged| staged.change.is_new());
        new.map(|staged| staged.padded as usize).sum()
    }

    /// The offset and bytes of each run of new blocks that follow each other.
    #[inline]
    pub fn new_runs(&self) -> impl Iterator<Item = (u64, &[u8])> {
        runs(&self.staged, &self.bytes, Change::is_new)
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
        self.wait_from_here();
        self.number += 1;
    }

    pub fn rollback(&mut self) {
        self.number += 1;
        while self.staged.len() > self.committed
            && let Some(staged) = self.pop()
        {
            self.bytes.truncate(staged.start);
        }
        self.wait_from_here();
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

/// The offset and bytes of each run of chosen blocks that follow each other in the region.
#[inline]
fn runs<'a>(
    staged: &'a [Staged],
    bytes: &'a [u8],
    is_chosen: impl Fn(Change) -> bool,
) -> impl Iterator<Item = (u64, &'a [u8])> {
    let follows = |one: &Staged, next: &Staged| {
        one.change == next.change && one.offset + u64::from(one.padded) == next.offset
    };
    let chosen = staged.chunk_by(follows).filter(move |run| is_chosen(run[0].change));
    chosen.map(|run| (run[0].offset, &bytes[run[0].start..run[run.len() - 1].with_padding().end]))
}

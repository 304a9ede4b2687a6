//! Which retired blocks the snapshots of a copy-on-write tree can still see.
//!
//! A block is visible to the snapshots taken between its birth and its retirement. It is charged
//! to the newest of those. When that one goes, the block passes to the snapshot before if that can
//! see it, and is free if not. So no snapshot holds a block that it cannot read.

use crate::{Error, Pin, Result};

/// A moment in a tree's life. A snapshot sees the blocks born at or before its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub struct Epoch(pub u64);

struct Snapshot {
    pin: Pin,
    epoch: Epoch,
    /// Where the blocks that are charged to it start.
    first: usize,
}

/// The pinned versions of a tree, and the blocks that only they use.
pub struct Snapshots<Block> {
    /// Oldest first.
    pinned: Vec<Snapshot>,
    /// In the order of the snapshots that they are charged to.
    held: Vec<Block>,
    births: Vec<Epoch>,
    last_pin: Pin,
}

impl<Block> Default for Snapshots<Block> {
    fn default() -> Self {
        Self { pinned: Vec::new(), held: Vec::new(), births: Vec::new(), last_pin: Pin(0) }
    }
}

impl<Block: Copy> Snapshots<Block> {
    /// Whether nothing is pinned.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.pinned.is_empty()
    }

    /// Pins the tree as it is at `epoch`, which is no earlier than that of any other snapshot.
    pub fn pin(&mut self, epoch: Epoch) -> Pin {
        self.last_pin.0 += 1;
        self.pinned.push(Snapshot { pin: self.last_pin, epoch, first: self.held.len() });
        self.last_pin
    }

    /// Whether a snapshot sees a block of the present tree that was born at `born`.
    #[inline]
    pub fn sees(&self, born: Epoch) -> bool {
        self.pinned.last().is_some_and(|newest| born <= newest.epoch)
    }

    /// Keeps a block that has left the present tree, and that a snapshot sees.
    pub fn hold(&mut self, block: Block, born: Epoch) {
        self.held.push(block);
        self.births.push(born);
    }

    /// The blocks that are kept.
    #[inline]
    pub fn held(&self) -> &[Block] {
        &self.held
    }

    /// Takes back the latest holds, none of which is older than a snapshot, so that `len` remain.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.held.truncate(len);
        self.births.truncate(len);
    }

    /// Ends a snapshot, and adds the blocks that no other sees to `freed`. Returns how many of
    /// [`Snapshots::held`], from the first, are as they were.
    pub fn unpin(&mut self, pin: Pin, freed: &mut Vec<Block>) -> Result<usize> {
        let position = self.position(pin)?;
        let first = self.pinned.remove(position).first;
        let (older, newer) = self.pinned.split_at_mut(position);
        let end = newer.first().map_or(self.held.len(), |next| next.first);
        let (mut kept, mut unchanged) = (first, self.held.len());
        for at in first..end {
            if older.last().is_some_and(|heir| self.births[at] <= heir.epoch) {
                (self.held[kept], self.births[kept]) = (self.held[at], self.births[at]);
                kept += 1;
            } else {
                freed.push(self.held[at]);
                unchanged = unchanged.min(at);
            }
        }
        self.held.drain(kept..end);
        self.births.drain(kept..end);
        newer.iter_mut().for_each(|snapshot| snapshot.first -= end - kept);
        if self.is_empty() {
            (self.held, self.births) = Default::default();
        }
        Ok(unchanged)
    }

    fn position(&self, pin: Pin) -> Result<usize> {
        let found = self.pinned.binary_search_by_key(&pin, |snapshot| snapshot.pin);
        found.map_err(|_| Error::Invalid(format!("there is no snapshot number {}", pin.0)))
    }
}

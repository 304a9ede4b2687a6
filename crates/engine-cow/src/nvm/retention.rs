//! What becomes of blocks that leave the tree: freed at once, or listed while a snapshot sees them.
//!
//! Blocks do not record their birth. It is noted in memory, and only while there are snapshots:
//! a block with no note is older than all of them.

use super::ledger::{self, Entry};
use foldhash::HashMap;
use nvstore_engine_core::{Epoch, Error, Pin, Result, Snapshots};
use nvstore_nvm_alloc::{Pool, Ptr};

/// One commit frees this many blocks that were unpinned, or this many sheets of an earlier process.
const STEP_BLOCKS: usize = 1024;
const STEP_SHEETS: usize = 16;

#[derive(Default)]
pub struct Retention {
    snapshots: Snapshots<Entry>,
    /// Later than that of any snapshot.
    now: Epoch,
    /// By offset.
    births: HashMap<u64, Epoch>,
    /// The offsets retired since the last sync, while there are snapshots.
    retired: Vec<u64>,
    committed: Mark,
    synced: Mark,
    /// Listed blocks that no snapshot sees any more.
    unpinned: Vec<Entry>,
    /// The newest sheet that an earlier process left, or null. All before it are its too.
    orphans: Ptr,
}

/// How many blocks were held and retired at some moment.
#[derive(Clone, Copy, Default)]
struct Mark {
    held: usize,
    retired: usize,
}

impl Retention {
    pub fn new(pool: &Pool) -> Self {
        Self { orphans: ledger::newest(pool), ..Self::default() }
    }

    pub fn pin(&mut self) -> Pin {
        let pin = self.snapshots.pin(self.now);
        self.now.0 += 1;
        pin
    }

    pub fn unpin(&mut self, pool: &mut Pool, pin: Pin) -> Result<()> {
        self.snapshots.unpin(pin, &mut self.unpinned)?;
        if self.snapshots.is_empty() {
            self.births = HashMap::default();
        }
        self.mark_synced();
        while !self.unpinned.is_empty() && self.reclaim(pool)? {}
        Ok(())
    }

    /// Whether every block belongs to the tree alone, and so may be moved.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.snapshots.is_empty() && !self.has_garbage()
    }

    #[inline]
    pub fn has_garbage(&self) -> bool {
        !self.unpinned.is_empty() || !self.orphans.is_null()
    }

    #[inline]
    pub fn retire(&mut self, pool: &mut Pool, block: Ptr) -> Result<()> {
        if !self.snapshots.is_empty() && !pool.is_new(block) {
            self.retired.push(block.offset());
            let born = self.births.get(&block.offset()).copied().unwrap_or_default();
            if self.snapshots.sees(born) {
                self.snapshots.hold(ledger::add(pool, block, self.orphans)?, born);
                return Ok(());
            }
        }
        pool.free(block);
        Ok(())
    }

    #[inline]
    pub fn commit(&mut self, pool: &mut Pool) {
        pool.commit();
        self.committed = Mark { held: self.snapshots.held().len(), retired: self.retired.len() };
    }

    pub fn rollback(&mut self, pool: &mut Pool) {
        pool.rollback();
        self.return_to(self.committed);
    }

    #[inline]
    pub fn sync(&mut self, pool: &mut Pool) -> Result<()> {
        if self.snapshots.is_empty() {
            return pool.sync();
        }
        // If the sync fails these are free space, whose notes the next block there replaces.
        self.births.extend(pool.new_offsets().map(|offset| (offset, self.now)));
        let outcome = pool.sync();
        match outcome {
            Ok(()) => self.retired.iter().for_each(|offset| _ = self.births.remove(offset)),
            Err(_) => self.return_to(self.synced),
        }
        self.mark_synced();
        outcome
    }

    /// Frees some garbage in a commit of its own, and says whether there was room to. Everything
    /// has been synced.
    #[cold]
    pub fn reclaim(&mut self, pool: &mut Pool) -> Result<bool> {
        let kept = self.unpinned.len().saturating_sub(STEP_BLOCKS);
        let mut orphans = self.orphans;
        let mut step = || {
            self.unpinned[kept..].iter().try_for_each(|&entry| ledger::free(pool, entry))?;
            for _ in 0..STEP_SHEETS {
                if !orphans.is_null() {
                    orphans = ledger::free_sheet(pool, orphans)?;
                }
            }
            Ok(())
        };
        match step().inspect_err(|_| pool.rollback()).and_then(|()| pool.sync()) {
            Ok(()) => {}
            Err(Error::Full) => return Ok(false),
            Err(error) => return Err(error),
        }
        self.unpinned.truncate(kept);
        self.unpinned.shrink_to(2 * kept);
        self.orphans = orphans;
        Ok(true)
    }

    /// How many steps of [`Retention::reclaim`] keep pace with a commit of this many writes.
    pub fn steps_after(writes: usize) -> usize {
        8 * writes / STEP_BLOCKS
    }

    fn return_to(&mut self, mark: Mark) {
        self.snapshots.truncate(mark.held);
        self.retired.truncate(mark.retired);
    }

    fn mark_synced(&mut self) {
        self.retired.clear();
        self.synced = Mark { held: self.snapshots.held().len(), retired: 0 };
        self.committed = self.synced;
    }
}

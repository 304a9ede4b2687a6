//! Ends transactions: commit, rollback, sync and close.

use super::Pool;
use crate::heap::Root;
use crate::layout;
use crate::log::{Failure, Log, apply_volatile};
use nvstore_emulator::{Error, Region, Result};
use zerocopy::IntoBytes;

impl Pool {
    /// Finds the space that a sync of everything so far could need, so that it cannot give `Full`.
    pub fn prepare(&mut self) -> Result<()> {
        self.ensure_writable()?;
        self.drain_early()?;
        self.durable.iter().try_for_each(|(log, _)| log.prepare(&mut self.heap, &self.frees))
    }

    /// Ends the open transaction.
    #[inline]
    pub fn commit(&mut self) {
        self.heap.blocks.staged.commit();
        self.heap.blocks.lanes.commit();
        self.heap.commit_index();
        self.early.commit();
        self.committed.0.follow(&self.heap.root);
        if self.committed.1 != self.frees.len() {
            self.committed.1 = self.frees.len();
        }
    }

    /// Forgets the open transaction.
    pub fn rollback(&mut self) {
        self.heap.blocks.staged.rollback();
        self.heap.blocks.lanes.rollback();
        self.void_early(self.early.committed);
        self.heap.rollback_index();
        self.heap.root = self.committed.0;
        self.frees.truncate(self.committed.1);
    }

    /// Forgets everything since the last sync.
    pub fn discard(&mut self) {
        self.void_early(0);
        self.heap.forget_index();
        self.heap.root = self.synced;
        self.committed.0 = self.synced;
        self.frees.clear();
        self.start_afresh();
    }

    /// Whether nothing has changed since the last sync.
    #[inline]
    pub fn is_synced(&self) -> bool {
        self.heap.blocks.staged.is_empty()
            && self.frees.is_empty()
            && self.heap.root.equals(&self.synced)
    }

    /// Commits, and makes everything since the last sync durable, atomically.
    ///
    /// If that fails before anything was logged, as it does with `Full`, those changes are
    /// discarded and the pool carries on. Otherwise it can be read but not written.
    #[inline]
    pub fn sync(&mut self) -> Result<()> {
        if self.is_synced() {
            return Ok(());
        }
        if self.is_poisoned {
            return Err(Error::Poisoned);
        }
        match self.write_out() {
            Ok(()) => {
                self.synced.follow(&self.heap.root);
                self.start_afresh();
                if self.heap.is_too_long() { self.trim() } else { Ok(()) }
            }
            Err(failure) => Err(self.recover_from(failure)),
        }
    }

    #[inline]
    fn write_out(&mut self) -> Result<(), Failure> {
        self.ensure_writable().and_then(|()| self.drain_early()).map_err(Failure::Refused)?;
        let free_from = self.heap.root.top.get();
        if !self.frees.is_empty() {
            let mut frees = self.frees.drain(..);
            frees.try_for_each(|ptr| self.heap.release(ptr)).map_err(Failure::Refused)?;
        }
        if !self.heap.root.equals(&self.synced) {
            self.stage_root();
        }
        match &mut self.durable {
            Some((log, _)) => log.commit(&mut self.heap, free_from),
            None => {
                apply_volatile(&mut self.heap.blocks, &mut self.scratch).map_err(Failure::Applying)
            }
        }
    }

    /// Gives back the unused end of a persistent region. Everything has been synced.
    #[cold]
    pub fn trim(&mut self) -> Result<()> {
        self.ensure_writable()?;
        let region = &mut self.heap.blocks.region;
        region.expect_len(region.len());
        if self.heap.shorter_len().is_some() { self.cut_after(Log::settle) } else { Ok(()) }
    }

    /// Until the log is settled, recovery may replay patches into what is cut off.
    fn cut_after(&mut self, settle: fn(&mut Log, &mut Region) -> Result<()>) -> Result<()> {
        let Some((log, _)) = &mut self.durable else { return Ok(()) };
        let (len, region) = (self.heap.shorter_len(), &mut self.heap.blocks.region);
        let cut = settle(log, region).and_then(|()| len.map_or(Ok(()), |len| region.resize(len)));
        cut.map_err(|error| self.recover_from(Failure::Applying(error)))
    }

    #[cold]
    pub(super) fn recover_from(&mut self, failure: Failure) -> Error {
        self.is_poisoned = !matches!(failure, Failure::Refused(_));
        match failure {
            Failure::Applying(_) => self.commit(),
            _ => self.discard(),
        }
        match failure {
            Failure::Refused(error) => error,
            // A copy-on-write filesystem can run out of room at any write.
            Failure::InDoubt(error) | Failure::Applying(error) => error.in_doubt(),
        }
    }

    pub(super) fn stage_root(&mut self) {
        let root = *self.heap.root;
        self.heap.blocks.replace(layout::ROOT, size_of::<Root>()).copy_from_slice(root.as_bytes());
    }

    #[inline]
    fn start_afresh(&mut self) {
        self.heap.blocks.staged.clear();
        self.heap.blocks.lanes.clear();
        self.early.forget();
        self.commit();
    }

    /// Syncs and seals the log, so that no later damage can pass for a torn write.
    pub fn close(&mut self) -> Result<()> {
        self.sync()?;
        match self.ensure_writable() {
            Err(Error::ReadOnly) => Ok(()),
            writable => writable.and_then(|()| self.cut_after(Log::seal)),
        }
    }
}

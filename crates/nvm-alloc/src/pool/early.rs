//! Writes the new records of a large transaction while it is still open.
//!
//! They lie in free space, so nothing reaches them before the commit. The write set then stays in
//! the cache, and holds little more than the nodes that point to them.

use super::Pool;
use crate::block::CHECKSUM;
use crate::blocks::Blocks;
use crate::heap::Heap;
use nvstore_emulator::Result;

/// On a disk a commit after early writes takes two more syncs, so it waits for this much more.
const DISK_FACTOR: usize = 4;

#[derive(Default)]
pub struct Early {
    /// The records written since the last sync, and how many of them are committed.
    offsets: Vec<u64>,
    pub committed: usize,
    pub writes: u64,
}

impl Early {
    #[inline]
    pub fn commit(&mut self) {
        if self.committed != self.offsets.len() {
            self.committed = self.offsets.len();
        }
    }

    /// They have been synced.
    #[inline]
    pub fn forget(&mut self) {
        if !self.offsets.is_empty() {
            *self = Self { writes: self.writes, ..Self::default() };
        }
    }
}

impl Pool {
    /// Takes the open transaction's new [`Purpose::Table`](crate::Purpose::Table) blocks out of
    /// memory, once they outweigh the log. They can be read, changed and freed as before, but are no
    /// longer [new](Pool::is_new).
    #[inline]
    pub fn write_early(&mut self) -> Result<()> {
        let Heap { blocks, format, .. } = &self.heap;
        let factor = if blocks.region.is_on_disk() { DISK_FACTOR } else { 1 };
        let is_due = blocks.staged.waiting_bytes() >= factor * format.geometry.log_size;
        if is_due { self.write_waiting() } else { Ok(()) }
    }

    #[inline(never)]
    fn write_waiting(&mut self) -> Result<()> {
        self.ensure_writable()?;
        let Blocks { region, staged, framing, .. } = &mut self.heap.blocks;
        staged.seal_waiting(|offset, block| {
            framing.seal(block, offset);
            self.early.offsets.push(offset);
        });
        match &mut self.durable {
            Some((log, _)) => log.write_early(region, staged.waiting_runs())?,
            None => {
                staged.waiting_runs().try_for_each(|(offset, bytes)| region.write(offset, bytes))?
            }
        }
        staged.dismiss_waiting();
        self.early.writes += 1;
        Ok(())
    }

    /// Breaks the checksums of the records written since the last sync, from number `first` on. A
    /// damaged pointer must not find a value that was never committed.
    pub(super) fn void_early(&mut self, first: usize) {
        let mut offsets = self.early.offsets.split_off(first);
        self.early.committed = first;
        // A poisoned pool's last commit may yet turn out to be durable.
        if offsets.is_empty() || self.is_poisoned {
            return;
        }
        offsets.sort_unstable();
        let mut voids = offsets.into_iter().map(|offset| (offset, &[0; CHECKSUM][..]));
        let region = &mut self.heap.blocks.region;
        // If that fails, they stay as a crash would have left them.
        _ = match &mut self.durable {
            Some((log, _)) => log.store_unlogged(region, voids),
            None => voids.try_for_each(|(offset, zeros)| region.write(offset, zeros)),
        };
    }
}

//! Writes to free space that no record lists.
//!
//! Recovery can neither check them nor keep an older record's patches off them. So the next commit
//! first settles the log, which makes them durable and ends all replay.

use super::Log;
use nvstore_emulator::{Region, Result};

impl Log {
    /// Writes runs of new blocks, which can be read at once.
    pub fn write_early<'a>(
        &mut self,
        region: &mut Region,
        mut runs: impl Iterator<Item = (u64, &'a [u8])>,
    ) -> Result<()> {
        if region.is_on_disk() {
            return self.store_unlogged(region, runs);
        }
        self.has_unlogged = true;
        let written = runs.try_for_each(|(offset, bytes)| region.write_nt(offset, bytes));
        // Orders the blocks before their reads, and before a commit from another thread.
        region.fence().and(written)
    }

    /// Stores bytes through the cache.
    pub fn store_unlogged<'a>(
        &mut self,
        region: &mut Region,
        stores: impl Iterator<Item = (u64, &'a [u8])>,
    ) -> Result<()> {
        self.has_unlogged = true;
        self.homes.store_all(region, stores)
    }
}

//! Writes to free space that no record lists.
//!
//! Recovery can neither check them nor keep an older record's patches off them. So the next commit
//! first settles the log, which makes them durable and ends all replay.

use super::Log;
use nvstore_emulator::{Region, Result};

/// A shorter run is not worth a fence of its own.
const STREAMED_FROM: usize = 256;

impl Log {
    /// Writes a run of new blocks, which can be read at once.
    pub fn write_early(&mut self, region: &mut Region, offset: u64, run: &[u8]) -> Result<()> {
        self.has_unlogged = true;
        if region.is_on_disk() || run.len() < STREAMED_FROM {
            return self.homes.store(region, offset, run);
        }
        let written = region.write_nt(offset, run);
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

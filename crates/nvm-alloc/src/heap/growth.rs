//! Lengthens the region ahead of the heap.

use super::Heap;
use crate::MAX_POOL;
use nvstore_emulator::{Error, Medium, Result};

const HUGE_PAGE: u64 = 2 << 20;

/// Chunks kept allocated past the top, so that deletes still work on a full disk.
const RESERVED_CHUNKS: u64 = 4;

impl Heap {
    /// Makes the region reach `end`, with the reserve after it unless that may be used.
    pub fn make_room(&mut self, end: u64, may_use_reserve: bool) -> Result<()> {
        let with_reserve = end + RESERVED_CHUNKS * self.chunk_size();
        let needed = if may_use_reserve { end } else { with_reserve };
        let len = self.blocks.region.len();
        if needed <= len {
            return Ok(());
        }
        let limit = self.max_size.min(MAX_POOL);
        if needed > limit {
            return Err(Error::Full);
        }
        // A step in memory is one huge page, so that no commit waits long. On a disk each step
        // costs a sync, so steps are longer.
        let on_disk = self.blocks.region.medium() == Some(Medium::Disk);
        let step = (len / 16).min(if on_disk { 8 * HUGE_PAGE } else { HUGE_PAGE });
        let wanted = with_reserve.max(len + step);
        let unit = if wanted > HUGE_PAGE { HUGE_PAGE } else { self.chunk_size() };
        self.events.growths += 1;
        [wanted.next_multiple_of(unit).min(limit), needed]
            .into_iter()
            .map(|len| self.blocks.region.resize(len))
            .find(|outcome| !matches!(outcome, Err(Error::Full)))
            .unwrap_or(Err(Error::Full))
    }
}

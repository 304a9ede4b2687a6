//! Keeps the region's length a little ahead of the heap.

use super::Heap;
use crate::MAX_POOL;
use nvstore_emulator::{Error, Medium, Result};

const HUGE_PAGE: u64 = 2 << 20;

/// Chunks kept allocated past the top, so that deletes still work on a full disk.
const RESERVED_CHUNKS: u64 = 4;

impl Heap {
    /// Makes the region reach `end`, with the reserve after it unless that may be used. What may
    /// use the reserve may also pass the maximum size: it is about to free space.
    pub fn make_room(&mut self, end: u64, may_use_reserve: bool) -> Result<()> {
        let (needed, limit) = match may_use_reserve {
            true => (end, MAX_POOL),
            false => (end + self.reserve(), self.max_size.min(MAX_POOL)),
        };
        let len = self.blocks.region.len();
        if needed > limit {
            return Err(Error::Full);
        } else if needed <= len.min(self.durable_len) {
            return Ok(());
        }
        // A step in memory is one huge page, so that no commit waits long. On a disk each step
        // costs a sync, so steps are longer.
        let on_disk = self.blocks.region.medium() == Some(Medium::Disk);
        let step = (len / 32).min(if on_disk { 8 * HUGE_PAGE } else { HUGE_PAGE });
        let ample = self.rounded((end + self.reserve()).max(len + step)).max(needed);
        self.events.growths += u64::from(needed > len);
        // Orders the length before any block in the new space. That goes for the length found at
        // open too: the process that set it may have died before its sync.
        if needed > len { [ample, needed] } else { [len; 2] }
            .into_iter()
            .map(|len| self.blocks.region.resize(len))
            .find(|outcome| !matches!(outcome, Err(Error::Full)))
            .unwrap_or(Err(Error::Full))?;
        self.durable_len = self.blocks.region.len();
        Ok(())
    }

    /// The length to cut the region to, if it is past the maximum size or far longer than the heap.
    #[inline]
    pub fn shorter_len(&self) -> Option<u64> {
        let (top, len) = (self.root.top.get(), self.blocks.region.len());
        let kept = top + self.reserve();
        // More than a step of growth, so that the two do not alternate.
        let slack = kept / 24 + self.unit(len).max(2 * self.reserve());
        if len <= (kept + slack).min(self.max_size) {
            return None;
        }
        let is_fixed = matches!(self.blocks.region.medium(), Some(Medium::DeviceDax { .. }));
        let needed = top.max(self.blocks.region.viewed_len());
        Some(self.rounded(kept).max(needed)).filter(|&shorter| shorter < len && !is_fixed)
    }

    #[inline]
    fn reserve(&self) -> u64 {
        RESERVED_CHUNKS * self.chunk_size()
    }

    /// Whole huge pages, once one more makes little difference.
    #[inline]
    fn unit(&self, len: u64) -> u64 {
        if len > 32 * HUGE_PAGE { HUGE_PAGE } else { self.chunk_size() }
    }

    fn rounded(&self, len: u64) -> u64 {
        len.next_multiple_of(self.unit(len)).min(self.max_size).min(MAX_POOL)
    }
}

//! Keeps the region's length a little ahead of the heap.

use super::Heap;
use crate::MAX_POOL;
use nvstore_emulator::{Error, Medium, Result};

const HUGE_PAGE: u64 = 2 << 20;

/// Small pages cost ten times as much to map. A pool that is only being filled grows by huge ones
/// from the first length. Any pool does from the second, where one more makes little difference.
const FILLING_HUGE_FROM: u64 = HUGE_PAGE / 2;
const ALWAYS_HUGE_FROM: u64 = 32 * HUGE_PAGE;

/// From this length on, the next step is prepared ahead.
const AHEAD_FROM: u64 = 3 * HUGE_PAGE;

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
        let on_disk = self.blocks.region.is_on_disk();
        let step = (len / 32).min(if on_disk { 8 * HUGE_PAGE } else { HUGE_PAGE });
        let ample = (end + self.reserve()).max(len + step);
        let ample = self.rounded(ample, self.huge_from()).max(needed);
        self.events.growths += u64::from(needed > len);
        // Orders the length before any block in the new space. That goes for the length found at
        // open too: the process that set it may have died before its sync.
        if needed > len { [ample, needed] } else { [len; 2] }
            .into_iter()
            .map(|len| self.blocks.region.resize(len))
            .find(|outcome| !matches!(outcome, Err(Error::Full)))
            .unwrap_or(Err(Error::Full))?;
        self.durable_len = self.blocks.region.len();
        let next = self.durable_len + HUGE_PAGE;
        let is_in_huge_steps = self.unit(len, self.huge_from().max(AHEAD_FROM)) == HUGE_PAGE;
        if needed > len && is_in_huge_steps && next <= self.max_size {
            self.blocks.region.expect_len(next);
        }
        Ok(())
    }

    /// Whether the region is past the maximum size, or far longer than the heap.
    #[inline]
    pub fn is_too_long(&self) -> bool {
        let (kept, len) = (self.root.top.get() + self.reserve(), self.blocks.region.len());
        // More than a step of growth, so that the two do not alternate.
        let slack = kept / 24 + self.unit(len, self.huge_from()).max(2 * self.reserve());
        len > (kept + slack).min(self.max_size)
    }

    /// The length that the region needs, if it can be cut to that.
    pub fn shorter_len(&self) -> Option<u64> {
        let (top, region) = (self.root.top.get(), &self.blocks.region);
        let is_fixed = matches!(region.medium(), Some(Medium::DeviceDax { .. }));
        let needed = self.rounded(top + self.reserve(), ALWAYS_HUGE_FROM);
        let needed = needed.max(top).max(region.viewed_len());
        (needed < region.len() && !is_fixed).then_some(needed)
    }

    #[inline]
    fn reserve(&self) -> u64 {
        RESERVED_CHUNKS * self.chunk_size()
    }

    #[inline]
    fn huge_from(&self) -> u64 {
        let is_filling = self.ever_released <= self.root.top.get() / 16;
        if is_filling { FILLING_HUGE_FROM } else { ALWAYS_HUGE_FROM }
    }

    #[inline]
    fn unit(&self, len: u64, huge_from: u64) -> u64 {
        if len > huge_from && !self.blocks.region.is_on_disk() {
            HUGE_PAGE
        } else {
            self.chunk_size()
        }
    }

    fn rounded(&self, len: u64, huge_from: u64) -> u64 {
        len.next_multiple_of(self.unit(len, huge_from)).min(self.max_size).min(MAX_POOL)
    }
}

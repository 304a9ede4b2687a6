//! Commits that sync only their own record, on a disk.
//!
//! There a fence writes every dirty page, and each costs about a sixth of a sync. So commits that
//! dirty several pages form a *chain*: each puts all its bytes in the log, new blocks too, and
//! syncs that range alone. The ordinary commit that ends the chain writes each page once, however
//! often it was changed.

use super::Log;
use super::body::NewBlocks;
use super::record::Kind;
use crate::blocks::Blocks;
use crate::{Protocol, write_set::WriteSet};
use nvstore_emulator::{Region, Result, SECTOR};

/// One page more costs a sync little, and a chain would only make the wait for it uneven.
const FEWEST_HOMES: usize = 2;

/// Bounds the wait of the commit that ends a chain.
const MOST_HOMES: usize = 1024;

/// The records whose homes are not durable: the last one, and those that it is chained to.
#[derive(Default)]
pub struct Chain {
    /// How many come before the last.
    pub earlier: u8,
    bytes: usize,
    /// With those of the chain that the last record ended. Recovery replays that too, unless it finds
    /// the record's witness or successor.
    replayed_bytes: usize,
}

impl Chain {
    #[inline]
    pub fn note(&mut self, kind: Kind, record_size: usize) {
        let bytes = record_size.next_multiple_of(SECTOR);
        let replayed_bytes = self.bytes + bytes;
        *self = match kind {
            Kind::Chained => {
                Self { earlier: self.earlier + 1, bytes: replayed_bytes, replayed_bytes }
            }
            _ => Self { earlier: 0, bytes, replayed_bytes },
        };
    }
}

impl Log {
    /// Seals and describes a write set for a chained record, or says that it should not be one.
    pub(super) fn describe_link(&mut self, blocks: &mut Blocks) -> Result<bool> {
        if !self.is_worth_chaining(&blocks.staged) {
            return Ok(false);
        }
        blocks.seal_staged();
        self.body.describe(blocks, NewBlocks::Logged)?;
        let size = self.body.record_size().next_multiple_of(SECTOR);
        // Mostly enough to end the chain without crowding the ring.
        let room_to_end = size.min(self.size / 16);
        Ok(size <= self.longest_record()
            && self.chain.bytes + size + room_to_end <= self.longest_replay())
    }

    /// Whether the next record, if it is torn, could have overwritten one that recovery needs.
    #[inline]
    pub(super) fn is_crowded(&self) -> bool {
        self.chain.replayed_bytes > self.longest_replay()
    }

    /// The rest of the ring is for the next record, and for the gap where the ring wraps.
    #[inline]
    fn longest_replay(&self) -> usize {
        self.size - 2 * self.longest_record()
    }

    fn is_worth_chaining(&self, staged: &WriteSet) -> bool {
        self.may_chain
            && self.protocol != Protocol::Wal
            && self.chain.earlier < u8::MAX
            && (FEWEST_HOMES..MOST_HOMES).contains(&self.homes.len())
            && staged.new_bytes() <= self.longest_record()
    }

    /// Ends the chain for good, so that new blocks are durable in their homes.
    pub fn stop_chaining(&mut self, region: &mut Region) -> Result<()> {
        self.may_chain = false;
        if self.chain.earlier > 0 { self.settle(region) } else { Ok(()) }
    }

    pub(super) fn append_link(&mut self, region: &mut Region) -> Result<()> {
        let (offset, header) = self.place_record(Kind::Chained, false);
        self.events.chains += u64::from(header.earlier == 0);
        // Orders the record before its own home lines. Those of the chain stay in doubt.
        region.write_through(offset, self.body.frame(&header.placed(self.framing.salt, offset)))
    }
}

//! Writes the new records of a large transaction while it is still open.
//!
//! They lie in free space, so nothing reaches them before the commit. The write set then stays in
//! the cache, and holds little more than the nodes that point to them.

use super::Pool;
use crate::block::CHECKSUM;
use crate::blocks::Blocks;
use crate::heap::Heap;
use crate::lanes::Lane;
use crate::log::{Log, WIDEST_GAP};
use crate::{Ptr, Purpose};
use nvstore_emulator::{Region, Result, Storage};

/// On a disk a commit after early writes takes two more syncs, so it waits for this much more.
const DISK_FACTOR: usize = 4;

/// A run this long is worth a fence or a system call, and is still in the cache.
const RUNS_PER_CHUNK: usize = 4;

#[derive(Default)]
pub struct Early {
    /// Bytes in the open transaction's new records.
    pub record_bytes: usize,
    /// Whether its further records are written early.
    pub is_on: bool,
    /// The records written since the last sync, and how many of them are committed.
    offsets: Vec<u64>,
    pub committed: usize,
    pub writes: u64,
}

impl Early {
    #[inline]
    pub fn commit(&mut self) {
        if self.record_bytes != 0 {
            (self.record_bytes, self.is_on, self.committed) = (0, false, self.offsets.len());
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
    /// Once the open transaction's new [`Purpose::Table`] blocks outweigh the log, keeps those that
    /// it [stores](Pool::store) from then on out of memory. They can be read, changed and freed like
    /// others, but are not [new](Pool::is_new).
    #[inline]
    pub fn write_early(&mut self) {
        let Heap { blocks, format, .. } = &self.heap;
        let factor = if blocks.region.is_on_disk() { DISK_FACTOR } else { 1 };
        if self.early.record_bytes >= factor * format.geometry.log_size {
            self.early.is_on = true;
        }
    }

    /// Whether [`Pool::write_early`] has taken effect in the open transaction.
    #[inline]
    pub fn is_writing_early(&self) -> bool {
        self.early.is_on
    }

    /// Stores a record whose payload of `len` bytes is `parts`.
    pub(super) fn store_early(&mut self, parts: [&[u8]; 3], len: usize) -> Result<Ptr> {
        let header = self.heap.blocks.framing.header_for(len);
        let (ptr, padded) = self.heap.take_space(Purpose::Table, header + len)?;
        let Blocks { region, lanes, framing, .. } = &mut self.heap.blocks;
        let (offset, lane) = (ptr.offset(), lanes.lane(ptr.offset()));
        let mut drain = |lane: &mut Lane, region: &mut Region| {
            self.early.writes += u64::from(lane.len() > 0);
            lane.drain(|offset, run| write_run(&mut self.durable, region, offset, run))
        };
        let end = lane.end();
        match offset.checked_sub(end) {
            Some(0) => {}
            // Each write is a system call. The bytes between change only after the lanes are drained.
            Some(gap @ ..=WIDEST_GAP) if region.is_on_disk() && lane.len() > 0 => {
                let between = region.read(end, gap as usize)?;
                lane.add(end, between.len()).copy_from_slice(between);
            }
            _ => drain(lane, region)?,
        }
        let block = &mut lane.add(offset, padded)[..header + len];
        let mut start = header;
        for part in parts {
            block[start..][..part.len()].copy_from_slice(part);
            start += part.len();
        }
        framing.seal(block, offset);
        self.early.offsets.push(offset);
        if lane.len() >= self.heap.format.geometry.chunk_size / RUNS_PER_CHUNK {
            drain(lane, region)?;
        }
        Ok(ptr)
    }

    /// Writes the records that are still waiting for their neighbours.
    #[inline]
    pub(super) fn drain_early(&mut self) -> Result<()> {
        let Blocks { region, lanes, .. } = &mut self.heap.blocks;
        lanes.drain(|offset, run| write_run(&mut self.durable, region, offset, run))
    }

    /// Breaks the checksums of the records written since the last sync, from number `first` on. A
    /// damaged pointer must not find a value that was never committed.
    pub(super) fn void_early(&mut self, first: usize) {
        let mut offsets = self.early.offsets.split_off(first);
        (self.early.record_bytes, self.early.is_on, self.early.committed) = (0, false, first);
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

fn write_run(
    durable: &mut Option<(Log, Storage)>,
    region: &mut Region,
    offset: u64,
    run: &[u8],
) -> Result<()> {
    match durable {
        Some((log, _)) => log.write_early(region, offset, run),
        None => region.write(offset, run),
    }
}

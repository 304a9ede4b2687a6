//! A bounded cache of verified blocks, indexes and filters.
//!
//! Each shard is a ring in a volatile region, so pieces of any size pack without gaps. The write
//! position sweeps the ring as the hand of a clock: a piece that was used since the last sweep
//! slides down to the hand, and any other is evicted.

use super::block::Bytes;
use super::table::{Extent, Table};
use foldhash::fast::FixedState;
use nvstore_emulator::{LINE, Region, Storage};
use nvstore_engine_core::Result;
use nvstore_engine_core::Scratch;
use nvstore_engine_core::journal::FileId;
use std::collections::{HashMap, VecDeque};
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{RwLock, RwLockReadGuard};

const MAX_SHARDS: u64 = 8;
const MIN_SHARD: u64 = 1 << 20;

/// What the map and the queue take for one piece, with their spare capacity.
const BOOKKEEPING: u64 = 128;

const UNPOISONED: &str = "nothing panics while it changes the cache";

/// A file and an offset in it. Numbers are not reused, so the pieces of a dead file just age out.
type Key = (FileId, u64);

struct Slot {
    offset: u64,
    len: u32,
    was_used: AtomicBool,
}

pub struct Cache {
    shards: Vec<RwLock<Ring>>,
    storage: Storage,
    ring_len: u64,
    max_pieces: usize,
}

impl Cache {
    /// A cache of at most `bytes`, for blocks of about `block_size`. It takes memory as it fills.
    pub fn new(storage: &Storage, bytes: u64, block_size: usize) -> Self {
        let shards = (bytes / MIN_SHARD).clamp(1, MAX_SHARDS);
        let max_pieces = bytes / shards / (block_size as u64 / 2 + 2 * BOOKKEEPING);
        Self {
            shards: (0..shards).map(|_| RwLock::default()).collect(),
            storage: storage.clone(),
            ring_len: bytes / shards - max_pieces * BOOKKEEPING,
            max_pieces: max_pieces as usize,
        }
    }

    /// Lends a piece of a table to `read`, which must not use the cache.
    #[inline]
    pub fn with<T>(
        &self,
        table: &Table,
        extent: Extent,
        read: impl FnOnce(Bytes) -> Result<T>,
    ) -> Result<T> {
        let key = (table.data.id, extent.offset.get());
        // The shard's map hashes the same key, and must not see the bits that chose the shard.
        let hash = FixedState::with_seed(1).hash_one(key) >> 32;
        let shard = &self.shards[((hash * self.shards.len() as u64) >> 32) as usize];
        if let Some(bytes) = shard.read().expect(UNPOISONED).get(key) {
            return read(bytes);
        }
        // No lock is held during the read, which may wait for a disk.
        let mut bytes = Scratch::default();
        table.read(extent, &mut bytes)?;
        if padded(extent.len.get()) <= self.ring_len / 2 && self.max_pieces > 0 {
            shard.write().expect(UNPOISONED).insert(self, key, &bytes)?;
        }
        read(Bytes::Loose(&bytes))
    }

    /// Bytes of memory in use.
    pub fn len(&self) -> u64 {
        let len = |ring: &Ring| {
            ring.region.as_ref().map_or(0, Region::len) + ring.slots.len() as u64 * BOOKKEEPING
        };
        self.rings().map(|ring| len(&ring)).sum()
    }

    pub fn evictions(&self) -> u64 {
        self.rings().map(|ring| ring.evictions).sum()
    }

    fn rings(&self) -> impl Iterator<Item = RwLockReadGuard<'_, Ring>> {
        self.shards.iter().map(|shard| shard.read().expect(UNPOISONED))
    }
}

/// Pieces start on a line, so that a line of a filter is one line of memory.
fn padded(len: u32) -> u64 {
    u64::from(len).max(1).next_multiple_of(LINE as u64)
}

#[derive(Default)]
struct Ring {
    region: Option<Region>,
    slots: HashMap<Key, Slot, FixedState>,
    /// In the order in which the hand will meet them.
    queue: VecDeque<Key>,
    hand: u64,
    evictions: u64,
}

impl Ring {
    #[inline]
    fn get(&self, key: Key) -> Option<Bytes<'_>> {
        let (slot, region) = (self.slots.get(&key)?, self.region.as_ref()?);
        if !slot.was_used.load(Relaxed) {
            slot.was_used.store(true, Relaxed);
        }
        Some(Bytes::Cached { region, offset: slot.offset, len: slot.len as usize })
    }

    fn insert(&mut self, cache: &Cache, key: Key, bytes: &[u8]) -> Result<()> {
        if self.slots.contains_key(&key) {
            return Ok(());
        }
        let region = match &mut self.region {
            Some(region) => region,
            none => none.insert(cache.storage.volatile_region(0)?),
        };
        let len = bytes.len() as u32;
        loop {
            let has_slot = self.slots.len() < cache.max_pieces;
            let next = self.queue.front().and_then(|key| Some((*key, self.slots.get_mut(key)?)));
            let ahead = next.filter(|(_, slot)| slot.offset >= self.hand);
            let free_end = ahead.as_ref().map_or(cache.ring_len, |(_, slot)| slot.offset);
            match ahead {
                _ if has_slot && self.hand + padded(len) <= free_end => break,
                None => self.hand = 0,
                Some((key, slot)) if slot.was_used.load(Relaxed) => {
                    let gap = (slot.offset - self.hand) as usize;
                    if gap > 0 {
                        region.edit(self.hand, gap + slot.len as usize)?.copy_within(gap.., 0);
                    }
                    (slot.offset, slot.was_used) = (self.hand, false.into());
                    self.hand += padded(slot.len);
                    self.queue.pop_front();
                    self.queue.push_back(key);
                }
                Some((key, _)) => {
                    self.queue.pop_front();
                    self.slots.remove(&key);
                    self.evictions += 1;
                }
            }
        }
        let end = self.hand + padded(len);
        if end > region.len() {
            region.resize((end + end / 4).min(cache.ring_len))?;
        }
        region.write(self.hand, bytes)?;
        self.slots.insert(key, Slot { offset: self.hand, len, was_used: false.into() });
        self.queue.push_back(key);
        self.hand = end;
        Ok(())
    }
}

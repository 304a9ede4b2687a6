//! A fixed number of frames for nodes that are in the file, shared by parallel readers.
//!
//! The cache is set-associative, like a processor's: a page's number picks a set of eight frames,
//! whose tags fill one line. A tag is the node's checksum, so a hit is always the version that the
//! pointer meant, and needs no verifying. Its low bits count uses, for a clock within the set.
//!
//! Sets are grouped into shards, each with a lock. Nobody ever waits for one: if a shard is being
//! read, a node does not enter it this time, and if it is being written, the node is read from the
//! file. So a reader may keep a node while it runs a user's code, and that code may read or write.

use super::node::{Node, Source};
use super::page::{PageRef, PageSize};
use nvstore_emulator::{Region, Storage, Words};
use nvstore_engine_core::Result;
use std::sync::RwLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const WAYS: usize = 8;
const MIN_SHARD_BYTES: usize = 8 << 20;
const MAX_SHARDS: usize = 16;

/// The bits of a tag that count uses.
const USES: u64 = 3;
const EMPTY: u64 = 0;
/// The tag of a frame that was filled and has been given up.
const VACATED: u64 = 1;

/// A line of its own, so that readers of different shards share nothing.
#[repr(align(64))]
struct Shard(RwLock<Region>);

pub struct Cache {
    tags: Words,
    shards: Vec<Shard>,
    sets: u32,
    sets_per_shard: u32,
    size: PageSize,
    /// Frames that have ever been filled, and so take memory.
    touched: AtomicU64,
    evictions: AtomicU64,
}

fn tag(at: PageRef) -> u64 {
    // The top bit keeps it apart from `EMPTY` and `VACATED`.
    (at.checksum() | 1 << 63) & !USES
}

impl Cache {
    /// A cache of at most `bytes`, or of one set if that is more.
    pub fn new(storage: &Storage, size: PageSize, bytes: u64) -> Result<Self> {
        let set_bytes = WAYS * size.bytes();
        let sets =
            (bytes / (set_bytes + WAYS * size_of::<u64>()) as u64).clamp(1, 1 << 24) as usize;
        let shards = (sets * set_bytes / MIN_SHARD_BYTES).clamp(1, MAX_SHARDS);
        let sets_per_shard = sets / shards;
        let frames = || storage.volatile_region((sets_per_shard * set_bytes) as u64);
        Ok(Self {
            tags: storage.volatile_words(shards * sets_per_shard * WAYS)?,
            shards: (0..shards)
                .map(|_| Ok(Shard(RwLock::new(frames()?))))
                .collect::<Result<_>>()?,
            sets: (shards * sets_per_shard) as u32,
            sets_per_shard: sets_per_shard as u32,
            size,
            touched: AtomicU64::new(0),
            evictions: AtomicU64::new(0),
        })
    }

    /// Runs `read` on the node if it is here, and otherwise hands `read` back.
    #[inline]
    pub fn read<T, F: FnOnce(Node) -> T>(&self, at: PageRef, read: F) -> Result<T, F> {
        let set = self.set_of(at);
        self.tags.prefetch(set as usize * WAYS);
        let Ok(frames) = self.shard_of(set).try_read() else { return Err(read) };
        let Some((way, tag)) = self.find(set, at) else { return Err(read) };
        if tag & USES < USES {
            // The frame cannot change now, so at worst a race loses a use or undoes a `forget`.
            self.set_tag(set, way, tag + 1);
        }
        Ok(read(Node::trusted(Source::Frame(&frames, self.offset(set, way)), self.size)))
    }

    /// Keeps a copy of a verified node, unless its shard is busy.
    pub fn admit(&self, at: PageRef, page: &[u8]) -> Result<()> {
        let set = self.set_of(at);
        let Ok(mut frames) = self.shard_of(set).try_write() else { return Ok(()) };
        if self.find(set, at).is_none() {
            let way = self.make_room(set, at);
            frames.write(self.offset(set, way), page)?;
            self.set_tag(set, way, tag(at));
        }
        Ok(())
    }

    /// Gives up the frame of a node that has been replaced.
    pub fn forget(&self, at: PageRef) {
        let set = self.set_of(at);
        if let Some((way, _)) = self.find(set, at) {
            self.set_tag(set, way, VACATED);
        }
    }

    pub fn bytes_in_use(&self) -> u64 {
        self.touched.load(Relaxed) * (self.size.bytes() + size_of::<u64>()) as u64
    }

    pub fn evictions(&self) -> u64 {
        self.evictions.load(Relaxed)
    }

    fn make_room(&self, set: u32, newcomer: PageRef) -> usize {
        let mut tags = self.tags_of(set);
        // Sets fill from the front, so a vacated frame is found before an untouched one.
        if let Some(way) = tags.iter().position(|&tag| tag <= VACATED) {
            self.touched.fetch_add(u64::from(tags[way] == EMPTY), Relaxed);
            return way;
        }
        // The hand starts anywhere, which saves keeping one for each set.
        let hand =
            self.evictions.fetch_add(1, Relaxed) + u64::from(newcomer.page.number() / self.sets);
        let mut way = hand as usize % WAYS;
        while tags[way] & USES > 0 {
            tags[way] -= 1;
            self.set_tag(set, way, tags[way]);
            way = (way + 1) % WAYS;
        }
        way
    }

    #[inline]
    fn find(&self, set: u32, at: PageRef) -> Option<(usize, u64)> {
        self.tags_of(set).into_iter().enumerate().find(|(_, found)| found & !USES == tag(at))
    }

    #[inline]
    fn set_of(&self, at: PageRef) -> u32 {
        at.page.number() % self.sets
    }

    #[inline]
    fn shard_of(&self, set: u32) -> &RwLock<Region> {
        &self.shards[(set / self.sets_per_shard) as usize].0
    }

    #[inline]
    fn tags_of(&self, set: u32) -> [u64; WAYS] {
        self.tags.load(set as usize * WAYS)
    }

    #[inline]
    fn set_tag(&self, set: u32, way: usize, tag: u64) {
        self.tags.store(set as usize * WAYS + way, tag);
    }

    /// Way by way, so that a small store touches one run of memory.
    #[inline]
    fn offset(&self, set: u32, way: usize) -> u64 {
        let frame = way * self.sets_per_shard as usize + (set % self.sets_per_shard) as usize;
        (frame * self.size.bytes()) as u64
    }
}

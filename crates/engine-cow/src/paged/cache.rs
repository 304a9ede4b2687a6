//! A fixed number of frames for nodes that are in the file, shared by parallel readers.
//!
//! The cache is set-associative, like a processor's: a page's number picks a set of eight frames,
//! whose tags fill one line. A tag is the node's checksum, so a hit is always the version that the
//! pointer meant, and needs no verifying. Its low bits count uses, for a clock within the set.
//!
//! Sets are grouped into shards, each with a lock. Nobody ever waits for one: if a shard is being
//! read, a node does not enter it this time, and if it is being written, the node is read from the
//! file. So a reader may keep a node while it runs a user's code, and that code may read or write.

use super::node::Node;
use super::page::{PageRef, PageSize};
use nvstore_emulator::{Region, Storage, Words};
use nvstore_engine_core::Result;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{RwLock, RwLockReadGuard};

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

/// Keeps a node in its frame.
pub struct Cached<'a> {
    frames: RwLockReadGuard<'a, Region>,
    offset: u64,
    size: PageSize,
}

impl Cached<'_> {
    #[inline(always)]
    pub fn node(&self) -> Node<'_> {
        Node::in_frame(&self.frames, self.offset, self.size)
    }

    /// Hints that the first `len` bytes of the node will be read soon.
    #[inline(always)]
    pub fn prefetch(&self, len: usize) {
        self.frames.prefetch(self.offset, len.min(self.size.bytes()));
    }
}

#[inline]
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

    /// The node, if it is here and its shard is not being written.
    #[inline(always)]
    pub fn get(&self, at: PageRef) -> Option<Cached<'_>> {
        let set = self.set_of(at);
        self.tags.prefetch(set as usize * WAYS);
        let frames = self.shard_of(set).try_read().ok()?;
        // The node's first line is then on its way together with the tags.
        frames.prefetch(self.offset(set, self.home_way(at)), 1);
        let (way, tag) = self.find(set, at)?;
        if tag & USES < USES {
            // The frame cannot change now, so at worst a race loses a use or undoes a `forget`.
            self.set_tag(set, way, tag + 1);
        }
        Some(Cached { frames, offset: self.offset(set, way), size: self.size })
    }

    /// Hints that `get` will be called soon.
    #[inline]
    pub fn prefetch_tags(&self, at: PageRef) {
        self.tags.prefetch(self.set_of(at) as usize * WAYS);
    }

    /// Keeps a copy of a verified node, unless its shard is busy.
    pub fn admit(&self, at: PageRef, node: Node) -> Result<()> {
        let set = self.set_of(at);
        let Ok(mut frames) = self.shard_of(set).try_write() else { return Ok(()) };
        if self.find(set, at).is_none() {
            let way = self.make_room(set, at);
            node.copy_to_frame(&mut frames, self.offset(set, way))?;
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
        let home = self.home_way(newcomer);
        if let Some(way) = [home].into_iter().chain(0..WAYS).find(|&way| tags[way] <= VACATED) {
            self.touched.fetch_add(u64::from(tags[way] == EMPTY), Relaxed);
            return way;
        }
        // The hand starts anywhere, which saves keeping one for each set.
        let hand = self.evictions.fetch_add(1, Relaxed) + home as u64;
        let mut way = hand as usize % WAYS;
        while tags[way] & USES > 0 {
            tags[way] -= 1;
            self.set_tag(set, way, tags[way]);
            way = (way + 1) % WAYS;
        }
        way
    }

    #[inline(always)]
    fn find(&self, set: u32, at: PageRef) -> Option<(usize, u64)> {
        let tags = self.tags_of(set);
        // With no early exit, since which way holds a node cannot be predicted.
        let matches =
            (0..WAYS).fold(0u32, |all, way| all | u32::from(tags[way] & !USES == tag(at)) << way);
        let way = matches.trailing_zeros() as usize;
        Some((way, *tags.get(way)?))
    }

    #[inline]
    fn set_of(&self, at: PageRef) -> u32 {
        at.page.number() % self.sets
    }

    /// The way that a page takes if it is free. In a file that fits the cache, no two share one.
    #[inline]
    fn home_way(&self, at: PageRef) -> usize {
        (at.page.number() / self.sets) as usize % WAYS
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

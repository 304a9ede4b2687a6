//! A heap of checksummed blocks that changes in transactions.

mod early;
mod shrink;
mod transaction;
pub mod view;

use crate::block::{BLOCK_HEADER, parse, too_short};
use crate::heap::{Heap, Root};
use crate::layout::{self, Format, Superblock};
use crate::log::Log;
use crate::versioned::Versioned;
use crate::write_set::Change;
use crate::{Geometry, Parts, Protocol, Ptr, Purpose};
use early::Early;
use nvstore_emulator::{Access, Error, Result, Storage};
use shrink::Shrinking;
use std::ops::Range;
use zerocopy::IntoBytes;

const NAME: &str = "pool";

/// A pool is made under this name and renamed when whole. To put it on a DAX device, link this
/// name to the device first.
pub const UNFINISHED_POOL: &str = "pool.new";

/// The longest payload of a block.
pub const MAX_BLOCK: usize = 1 << 30;

/// How to open a pool.
#[derive(Debug, Clone, Copy)]
pub struct PoolOptions {
    /// Who gives the blocks their meaning. Nobody else can open the pool.
    pub owner: &'static str,
    /// Used when the pool is created.
    pub geometry: Geometry,
    /// How to commit.
    pub protocol: Protocol,
    /// Bytes past which the pool does not grow.
    pub max_size: u64,
}

/// One of a pool's [`ROOTS`](crate::ROOTS) numbered words, which start at zero.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RootId(pub usize);

/// Where a pool's bytes go.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Usage {
    /// In blocks of [`Purpose::Table`].
    pub table: u64,
    /// In blocks of [`Purpose::Index`].
    pub index: u64,
    /// In the log.
    pub log: u64,
    /// In everything, used or not.
    pub total: u64,
}

/// Blocks in a region, changed in transactions.
///
/// Changes collect in a write set that reads see. [`commit`](Pool::commit) ends a transaction,
/// [`rollback`](Pool::rollback) forgets it, and [`sync`](Pool::sync) makes all committed ones
/// durable as one. After a failed change, roll back.
pub struct Pool {
    heap: Heap,
    /// `None` in a volatile pool.
    durable: Option<(Log, Storage)>,
    frees: Vec<Ptr>,
    early: Early,
    /// The root and the number of frees at the last commit.
    committed: (Versioned<Root>, usize),
    synced: Versioned<Root>,
    is_poisoned: bool,
    shrinking: Shrinking,
    scratch: Vec<Range<usize>>,
}

impl AsMut<Self> for Pool {
    fn as_mut(&mut self) -> &mut Self {
        self
    }
}

impl Pool {
    /// Recovers the storage's pool, after creating it if there is none. The work is bounded by
    /// the log, not by the data.
    pub fn open(storage: &Storage, options: &PoolOptions) -> Result<Self> {
        let access = storage.access();
        if access == Access::ReadWrite && !storage.exists(NAME)? {
            Self::create(storage, options)?;
        }
        let mut region = storage.open_region(NAME)?;
        let format = Superblock::load(&region, options.owner)?;
        if access == Access::ReadWrite {
            // Orders the pool's name before every commit. The process that set it may have died
            // before its sync.
            storage.sync_names()?;
        }
        let mut log = Log::new(format, options.protocol);
        log.recover(&mut region, access)?;

        let mut heap = Heap::new(region, format, options.max_size);
        *heap.root = *parse(heap.blocks.payload(Ptr::at(layout::ROOT), true)?)?.0;
        if heap.root.top.get() > heap.blocks.region.len() {
            return Err(Error::corrupt("the pool's file is shorter than its heap"));
        }
        Ok(Self::over(heap, Some((log, storage.clone()))))
    }

    /// An empty pool that a crash loses. Its transactions work the same, with no log.
    pub fn volatile(storage: &Storage, chunk_size: usize) -> Result<Self> {
        let geometry = Geometry { chunk_size, log_size: 4096 }.validate()?;
        let format = Format::newest(geometry, storage.entropy());
        let mut pool = Self::over(Heap::new(storage.volatile_region(0)?, format, u64::MAX), None);
        pool.format()?;
        Ok(pool)
    }

    fn create(storage: &Storage, options: &PoolOptions) -> Result<()> {
        let format = Format::newest(options.geometry.validate()?, storage.entropy());
        let region = storage.create_region(UNFINISHED_POOL)?;
        let mut pool = Self::over(Heap::new(region, format, options.max_size), None);
        let mut fill = || {
            pool.format()?;
            let region = &mut pool.heap.blocks.region;
            region.write(0, Superblock::new(options.owner, format).as_bytes())?;
            region.flush(0, layout::LOG as usize)?;
            // Its fence orders all of the above before the rename.
            Log::new(format, options.protocol).settle(region)?;
            storage.rename(UNFINISHED_POOL, NAME)
        };
        // The first error is the one to report, and the next creation replaces any leftover.
        fill().inspect_err(|_| drop(storage.remove(UNFINISHED_POOL)))
    }

    fn over(heap: Heap, durable: Option<(Log, Storage)>) -> Self {
        let (committed, synced) = ((heap.root, 0), heap.root);
        let (frees, early, is_poisoned, shrinking, scratch) = Default::default();
        Self { heap, durable, frees, early, committed, synced, is_poisoned, shrinking, scratch }
    }

    fn format(&mut self) -> Result<()> {
        self.heap.make_room(self.heap.format.geometry.heap_start(), false)?;
        self.heap.stage_empty_class_table();
        self.stage_root();
        self.sync()
    }

    /// Frees every block of a volatile pool and zeroes its roots, keeping its memory.
    pub fn clear(&mut self) -> Result<()> {
        assert!(self.durable.is_none(), "only a volatile pool is cleared");
        self.discard();
        *self.heap.root = Root::empty(self.heap.format.geometry);
        self.format()
    }

    /// A block's payload, verified.
    #[inline(always)]
    pub fn read(&self, ptr: Ptr) -> Result<&[u8]> {
        self.heap.blocks.fetch(ptr);
        self.read_fetched(ptr, true)
    }

    /// A block's payload, which may be any bytes at all if the pool is damaged.
    #[inline(always)]
    pub fn read_unverified(&self, ptr: Ptr) -> Result<&[u8]> {
        self.heap.blocks.fetch(ptr);
        self.read_fetched(ptr, false)
    }

    /// Either of the above, for a block that has just been prefetched or read.
    #[inline(always)]
    pub fn read_fetched(&self, ptr: Ptr, verify: bool) -> Result<&[u8]> {
        self.heap.blocks.payload(ptr, verify)
    }

    /// Verifies a block for a writer, who may then read it unverified. The work is done once
    /// in a transaction.
    #[inline]
    pub fn verify(&mut self, ptr: Ptr) -> Result<()> {
        self.heap.blocks.verify(ptr)
    }

    /// Hints that a block will be read soon.
    #[inline]
    pub fn prefetch(&self, ptr: Ptr) {
        self.heap.blocks.prefetch(ptr);
    }

    /// Where a heap that only grows puts the small block of the same size that comes `steps` later.
    /// Anything may be there, so this is good only to [prefetch](Pool::prefetch).
    #[inline]
    pub fn neighbour(&self, ptr: Ptr, steps: i16) -> Option<Ptr> {
        self.heap.neighbour(ptr, steps)
    }

    /// Hints that a transaction is beginning, perhaps on another processor than the last.
    #[inline]
    pub fn expect_write(&self) {
        if self.heap.blocks.staged.is_empty() {
            self.heap.blocks.staged.claim();
            self.durable.iter().for_each(|(log, _)| log.claim(&self.heap.blocks.region));
        }
    }

    /// A block's payload, verified, to change.
    #[inline]
    pub fn edit(&mut self, ptr: Ptr) -> Result<&mut [u8]> {
        self.ensure_writable()?;
        self.heap.blocks.edit(ptr)
    }

    /// The same for a block that has just been read or prefetched, through `change`. That says what
    /// it has written, which spares the sync a search.
    #[inline(always)]
    pub fn edit_parts(
        &mut self,
        ptr: Ptr,
        change: impl FnOnce(&mut [u8]) -> Result<Parts>,
    ) -> Result<()> {
        self.ensure_writable()?;
        self.heap.blocks.edit_parts(ptr, change)
    }

    /// Verifies a block that has just been read, and overwrites the part of its payload that starts at `at`.
    #[inline]
    pub fn patch(&mut self, ptr: Ptr, at: usize, bytes: &[u8]) -> Result<()> {
        let range = at..at + bytes.len();
        self.edit_parts(ptr, |payload| {
            payload.get_mut(range.clone()).ok_or_else(too_short)?.copy_from_slice(bytes);
            Ok(Parts::new(0, [range, 0..0]))
        })
    }

    /// A new block with a zeroed payload of `len` bytes.
    #[inline]
    pub fn allocate(&mut self, purpose: Purpose, len: usize) -> Result<(Ptr, &mut [u8])> {
        self.admit(purpose, len)?;
        self.heap.allocate(purpose, [&[]; 3], len)
    }

    /// A new block whose payload is `parts`, one after the other.
    #[inline(always)]
    pub fn store(&mut self, purpose: Purpose, parts: [&[u8]; 3]) -> Result<Ptr> {
        let len = parts.iter().map(|part| part.len()).sum();
        self.admit(purpose, len)?;
        if purpose == Purpose::Table && self.early.is_on {
            return self.store_early(parts, len);
        }
        Ok(self.heap.allocate(purpose, parts, len)?.0)
    }

    #[inline]
    fn admit(&mut self, purpose: Purpose, len: usize) -> Result<()> {
        self.ensure_writable()?;
        let (size, limit) = (len as u64, MAX_BLOCK as u64);
        if size > limit {
            return Err(Error::TooLarge { what: "a block", size, limit });
        } else if purpose == Purpose::Table {
            self.early.record_bytes += BLOCK_HEADER + len;
        }
        Ok(())
    }

    /// A new block with the payload of another, which the caller has verified.
    #[inline]
    pub fn duplicate(&mut self, ptr: Ptr) -> Result<(Ptr, &mut [u8])> {
        let len = self.read_unverified(ptr)?.len();
        let (copy, _) = self.allocate(ptr.purpose(), len)?;
        Ok((copy, self.heap.blocks.copy_into_newest(ptr)?))
    }

    /// Frees a block. It can be read until the next sync, and is reused only after it.
    #[inline]
    pub fn free(&mut self, ptr: Ptr) {
        self.frees.push(ptr);
    }

    /// Whether a block has been allocated since the last sync, and is still in the write set alone.
    #[inline]
    pub fn is_new(&self, ptr: Ptr) -> bool {
        let staged = &self.heap.blocks.staged;
        staged.find(ptr.offset()).is_some_and(|position| staged.change(position) == Change::New)
    }

    /// The offsets of the blocks allocated since the last sync.
    pub fn new_offsets(&self) -> impl Iterator<Item = u64> {
        let all = self.heap.blocks.staged.iter().map(|(staged, _)| staged);
        all.filter(|staged| staged.change == Change::New).map(|staged| staged.offset)
    }

    /// Runs `work` on a pool or its owner, with access to the space that is held back so that a
    /// full pool can delete. When that is used up, it may pass the maximum size.
    pub fn with_reserve<O: AsMut<Self>, T>(owner: &mut O, work: impl FnOnce(&mut O) -> T) -> T {
        let was_open = std::mem::replace(&mut owner.as_mut().heap.reserve_is_open, true);
        let outcome = work(owner);
        owner.as_mut().heap.reserve_is_open = was_open;
        outcome
    }

    /// The version of the pool's format, which it keeps for life.
    #[inline]
    pub fn version(&self) -> u32 {
        self.heap.format.version
    }

    /// Sets the bytes past which the pool does not grow.
    pub fn set_max_size(&mut self, max_size: u64) {
        self.heap.max_size = max_size;
    }

    /// The value of a root.
    #[inline]
    pub fn root(&self, id: RootId) -> u64 {
        self.heap.root.named[id.0].get()
    }

    /// Sets a root, as part of the open transaction.
    #[inline]
    pub fn set_root(&mut self, id: RootId, value: u64) {
        self.heap.root.named[id.0].set(value);
    }

    /// Fails if the pool is read-only, or a commit has failed in a way that needs recovery.
    #[inline]
    pub fn ensure_writable(&self) -> Result<()> {
        match &self.durable {
            _ if self.is_poisoned => Err(Error::Poisoned),
            Some((_, storage)) => storage.ensure_writable(),
            None => Ok(()),
        }
    }

    /// Verifies the allocator, and that the allocated blocks are exactly `owned`.
    pub fn check(&self, mut owned: Vec<Ptr>) -> Result<()> {
        self.read(Ptr::at(layout::ROOT))?;
        owned.extend(&self.frees);
        self.heap.check(owned)
    }

    /// Where the bytes go.
    pub fn usage(&self) -> Usage {
        let used = |purpose| self.heap.root.used[purpose as usize].get();
        Usage {
            table: used(Purpose::Table),
            index: used(Purpose::Index),
            log: self.durable.as_ref().map_or(0, |_| self.heap.format.geometry.log_size as u64),
            total: self.heap.blocks.region.len(),
        }
    }

    /// How often each kind of rare work has been done since the pool was opened.
    pub fn events(&self) -> Vec<(&'static str, u64)> {
        let heap = self.heap.events;
        let mut events = vec![
            ("growth", heap.growths),
            ("large value", heap.extents),
            ("block reuse", heap.reuses),
            ("early write", self.early.writes),
        ];
        if let Some((log, _)) = &self.durable {
            events.extend([("log wrap", log.events.wraps), ("log spill", log.events.spills)]);
            events.extend([("log chain", log.events.chains), ("relocation", self.shrinking.steps)]);
        }
        events
    }
}

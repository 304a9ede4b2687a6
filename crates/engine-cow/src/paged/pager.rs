//! Nodes and pages as a transaction sees them, wherever they are at the moment.

use super::cache::Cache;
use super::dirty::Dirty;
use super::file::PageFile;
use super::flush::Flush;
use super::free::FreeList;
use super::master::Master;
use super::node::{Node, NodeMut};
use super::nodes::Nodes;
use super::overflow::Overflow;
use super::page::{PageRef, Root, TxnId};
use nvstore_emulator::Storage;
use nvstore_engine_core::Scratch;
use nvstore_engine_core::{Config, Result};
use std::sync::Arc;

/// Changed nodes get this share of the memory, and the cache the rest.
const DIRTY_SHARE: u64 = 32;
const MIN_DIRTY_PAGES: u64 = 8;

#[derive(Default)]
pub struct Counts {
    pub splits: u64,
    pub cut_records: u64,
    pub merges: u64,
    pub large_values: u64,
    pub spills: u64,
}

pub struct Pager {
    pub file: PageFile,
    pub free: FreeList,
    pub cache: Arc<Cache>,
    pub dirty: Dirty,
    pub counts: Counts,
    /// Checked between operations, so one operation's nodes may come on top.
    pub max_dirty: usize,
    flush: Flush,
}

impl Pager {
    pub fn new(
        storage: &Storage,
        config: &Config,
        file: PageFile,
        master: &Master,
    ) -> Result<Self> {
        let page_bytes = file.size.bytes() as u64;
        let max_dirty = (config.memory / page_bytes / DIRTY_SHARE).max(MIN_DIRTY_PAGES);
        let cache_bytes = config.memory.saturating_sub(max_dirty * page_bytes);
        Ok(Self {
            free: FreeList::new(master, file.pages_within(config.max_size)),
            cache: Arc::new(Cache::new(storage, file.size, cache_bytes)?),
            dirty: Dirty::new(storage, file.size)?,
            counts: Counts::default(),
            max_dirty: max_dirty as usize,
            flush: Flush::default(),
            file,
        })
    }

    #[inline]
    pub fn nodes(&self) -> Nodes<'_> {
        Nodes { file: &self.file, cache: &self.cache, dirty: Some(&self.dirty) }
    }

    /// Runs `read` on the node at `at`, which must be at `level`.
    #[inline(always)]
    pub fn read<T>(
        &self,
        at: PageRef,
        level: u8,
        read: impl FnOnce(Node) -> Result<T>,
    ) -> Result<T> {
        self.nodes().read(at, level, read)
    }

    /// An empty node of the open transaction.
    pub fn create(&mut self, level: u8) -> Result<(PageRef, NodeMut<'_>)> {
        let page = self.free.allocate(&mut self.file)?;
        let (at, slot) = self.dirty.add(page, self.free.open)?;
        let mut node = self.dirty.edit(slot)?;
        node.reset(level);
        Ok((at, node))
    }

    /// The node itself if the open transaction may change it, or else a copy that replaces it.
    pub fn shadow(&mut self, at: PageRef, level: u8) -> Result<PageRef> {
        if at.slot().is_some() && at.born == self.free.open {
            return Ok(at);
        }
        let page = self.free.allocate(&mut self.file)?;
        let (copy, slot) = self.dirty.add(page, self.free.open)?;
        if let Some(committed) = at.slot() {
            let mut bytes = Scratch::default();
            bytes.extend_from_slice(self.dirty.node(committed).page());
            self.dirty.edit(slot)?.page.copy_from_slice(&bytes);
        } else {
            let stored = Nodes { file: &self.file, cache: &self.cache, dirty: None };
            stored.read(at, level, |node| self.dirty.fill(slot, node))?;
        }
        self.release(at);
        Ok(copy)
    }

    /// Changes one pointer of a node that came from `create` or `shadow`.
    pub fn set_child(&mut self, parent: PageRef, index: usize, child: PageRef) -> Result<()> {
        self.dirty.set_child(parent.slot().expect("a node of the open transaction"), index, child)
    }

    /// Opens a node that came from `create` or `shadow`.
    pub fn edit(&mut self, at: PageRef) -> Result<NodeMut<'_>> {
        self.dirty.edit(at.slot().expect("a node of the open transaction"))
    }

    /// Frees a node.
    pub fn release(&mut self, at: PageRef) {
        match at.slot() {
            Some(slot) if at.born == self.free.open => self.dirty.remove(slot),
            Some(slot) => self.dirty.remove_at_commit(slot),
            None => self.cache.forget(at),
        }
        self.free.release(at);
    }

    pub fn release_overflow(&mut self, overflow: Overflow) -> Result<()> {
        overflow.walk(&self.file, TxnId::NONE, &mut |at, _| {
            self.free.release(at);
            Ok(())
        })
    }

    /// Writes an overflow page.
    pub fn write_page(&mut self, bytes: &[u8]) -> Result<PageRef> {
        let page = self.free.allocate(&mut self.file)?;
        self.file.write(page, self.free.open, bytes)
    }

    pub fn commit(&mut self) -> Result<()> {
        self.free.commit(&mut self.file)?;
        self.dirty.commit();
        Ok(())
    }

    pub fn rollback(&mut self) {
        self.dirty.rollback(self.free.open);
        self.free.rollback();
    }

    /// Moves every changed node to the file and the cache. `roots` are all the trees that have
    /// any. After a failure they are as readable as before.
    pub fn flush<const N: usize>(&mut self, roots: [&mut Root; N]) -> Result<()> {
        self.flush.run((&mut self.file, &self.cache, &mut self.dirty), roots)
    }
}

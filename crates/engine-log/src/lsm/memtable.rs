//! The newest writes: a B+tree of records in a volatile pool.

use crate::merge::TreeSource;
use nvstore_emulator::Storage;
use nvstore_engine_core::{Direction, Record, RecordKind, Result, Tree};
use nvstore_nvm_alloc::{Pool, Ptr, RootId};
use std::ops::Bound;

// Both are roots of the pool, so that a rollback restores them.
const TREE: RootId = RootId(0);
const REPLACEMENTS: RootId = RootId(1);

pub struct MemTable {
    /// Its transactions are the engine's.
    pub pool: Pool,
}

impl MemTable {
    pub fn new(storage: &Storage, chunk_size: usize) -> Result<Self> {
        Ok(Self { pool: Pool::volatile(storage, chunk_size)? })
    }

    #[inline]
    fn root(&self) -> Ptr {
        Ptr::from_bits(self.pool.root(TREE))
    }

    #[inline]
    pub fn get(&self, key: &[u8]) -> Result<Option<(Ptr, Record<'_>)>> {
        Tree::get(&self.pool, self.root(), key)
    }

    /// Makes `record` the one record of its key.
    #[inline]
    pub fn set(&mut self, tree: &mut Tree, record: Record) -> Result<()> {
        let (mut root, mut old) = (self.root(), None);
        if tree.append(&mut self.pool, record)?.is_none() {
            let new = record.store(&mut self.pool)?;
            old = tree.set(&mut self.pool, &mut root, record.key, Some(new))?;
        }
        match old {
            Some(old) => self.pool.free(old),
            None if record.kind == RecordKind::Delta => {}
            None => self.pool.set_root(REPLACEMENTS, self.replacements() + 1),
        }
        self.pool.set_root(TREE, root.to_bits());
        Ok(())
    }

    pub fn source(&self, start: Bound<&[u8]>, direction: Direction) -> Result<TreeSource<'_>> {
        TreeSource::new(&self.pool, self.root(), start, direction)
    }

    /// How many keys came in with a value or tombstone, which may make an older value garbage.
    #[inline]
    pub fn replacements(&self) -> u64 {
        self.pool.root(REPLACEMENTS)
    }

    /// Bytes in records and nodes.
    #[inline]
    pub fn len(&self) -> u64 {
        let usage = self.pool.usage();
        usage.table + usage.index
    }

    pub fn check(&self) -> Result<()> {
        let mut owned = Vec::new();
        Tree::check(&self.pool, self.root(), &mut owned)?;
        self.pool.check(owned)
    }
}

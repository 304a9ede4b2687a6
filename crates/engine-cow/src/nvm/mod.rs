//! `nvm-cow`: a copy-on-write B+tree of small nodes in a pool, holding pointers to records.
//!
//! No record or node changes once it is durable. A transaction writes new records and a new path
//! to the root, and the pool's commit switches the root. Only the allocator's own metadata goes
//! through the log, so that is all that recovery replays.

mod ledger;
mod retention;
mod snapshot;

use nvstore_emulator::Storage;
use nvstore_engine_core::{
    Capabilities, Config, Direction, Engine, EngineSpec, Event, Footprint, KeyRange, Pin, Reader,
    Record, Result, Scratch, Tree, Updates, Visitor, check_patch, check_sizes,
};
use nvstore_nvm_alloc::{Pool, Ptr, RootId};
use retention::Retention;
use snapshot::Snapshot;

/// The NVM-aware copy-on-write engine.
pub const NVM_COW: EngineSpec = EngineSpec {
    name: NAME,
    capabilities: Capabilities::NVM_AWARE,
    open: |storage, config| Ok(Box::new(NvmCopyOnWrite::open(storage, config)?)),
};

const NAME: &str = "nvm-cow";
const TREE: RootId = RootId(0);

/// Small, because every write copies a node of each level.
const NODE_SIZE: usize = 512;

struct NvmCopyOnWrite {
    pool: Pool,
    tree: Tree,
    retention: Retention,
    /// Writes since the last sync.
    writes: usize,
}

impl AsMut<Pool> for NvmCopyOnWrite {
    fn as_mut(&mut self) -> &mut Pool {
        &mut self.pool
    }
}

impl NvmCopyOnWrite {
    fn open(storage: &Storage, config: &Config) -> Result<Self> {
        let tree = Tree::new(config.node_size.unwrap_or(NODE_SIZE), Updates::CopyOnWrite)?;
        let pool = config.open_pool(storage, NAME)?;
        Ok(Self { retention: Retention::new(&pool), pool, tree, writes: 0 })
    }

    fn root(&self) -> Ptr {
        Ptr::from_bits(self.pool.root(TREE))
    }

    /// Garbage is freed ahead of a write, so that it cannot make a store seem full.
    #[inline]
    fn begin_write(&mut self) -> Result<()> {
        self.pool.ensure_writable()?;
        if self.retention.has_garbage() && self.pool.is_synced() {
            self.retention.reclaim(&mut self.pool)?;
        }
        // What a snapshot cannot see is told by what is new.
        if self.retention.is_idle() {
            self.pool.write_early();
        }
        self.writes += 1;
        Ok(())
    }

    /// Gives the key another record or none, and says whether it had one.
    fn repoint(&mut self, key: &[u8], record: Option<Ptr>) -> Result<bool> {
        let mut root = self.root();
        self.tree.retired.clear();
        let old = self.tree.set(&mut self.pool, &mut root, key, record)?;
        self.tree.retired.extend(old);
        self.switch_to(root).map(|()| old.is_some())
    }

    /// Moves blocks for [`Pool::shrink`].
    fn relocate(&mut self, blocks: &[Ptr]) -> Result<()> {
        let mut root = self.root();
        self.tree.retired.clear();
        for &block in blocks {
            self.tree.relocate(&mut self.pool, &mut root, block, |_| {})?;
        }
        self.switch_to(root)
    }

    #[inline]
    fn switch_to(&mut self, root: Ptr) -> Result<()> {
        self.pool.set_root(TREE, root.to_bits());
        self.tree.retired.drain(..).try_for_each(|old| self.retention.retire(&mut self.pool, old))
    }
}

impl Engine for NvmCopyOnWrite {
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        let Some((_, record)) = Tree::get(&self.pool, self.root(), key)? else { return Ok(false) };
        record.value.clone_into(value);
        Ok(true)
    }

    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        check_sizes(key, value)?;
        self.begin_write()?;
        let record = Record::new(key, value).store(&mut self.pool)?;
        self.repoint(key, Some(record)).map(drop)
    }

    fn patch(&mut self, key: &[u8], offset: usize, bytes: &[u8]) -> Result<bool> {
        self.begin_write()?;
        let Some((mut ptr, old)) = Tree::get(&self.pool, self.root(), key)? else {
            return Ok(false);
        };
        check_patch(old.value.len(), offset, bytes.len())?;
        if !self.pool.is_new(ptr) && self.pool.is_writing_early() {
            let mut value = Scratch::default();
            value.extend_from_slice(old.value);
            value[offset..][..bytes.len()].copy_from_slice(bytes);
            return self.put(key, &value).map(|()| true);
        } else if !self.pool.is_new(ptr) {
            (ptr, _) = self.pool.duplicate(ptr)?;
            self.repoint(key, Some(ptr))?;
        }
        Record::edit_value(&mut self.pool, ptr)?[offset..][..bytes.len()].copy_from_slice(bytes);
        Ok(true)
    }

    fn delete(&mut self, key: &[u8]) -> Result<bool> {
        self.begin_write()?;
        Pool::with_reserve(self, |engine| engine.repoint(key, None))
    }

    fn scan(&self, range: KeyRange, direction: Direction, visit: &mut Visitor) -> Result<()> {
        Tree::scan(&self.pool, self.root(), range, direction, visit)
    }

    fn pin(&mut self) -> Result<(Pin, Box<dyn Reader>)> {
        let snapshot = Snapshot { pool: self.pool.view()?, root: self.root() };
        Ok((self.retention.pin(), Box::new(snapshot)))
    }

    fn unpin(&mut self, pin: Pin) -> Result<()> {
        self.retention.unpin(&mut self.pool, pin)
    }

    fn put_note(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        Pool::with_reserve(self, |engine| engine.put(key, value))
    }

    fn prepare(&mut self) -> Result<()> {
        self.pool.prepare()
    }

    fn commit(&mut self) -> Result<()> {
        self.retention.commit(&mut self.pool);
        Ok(())
    }

    fn rollback(&mut self) -> Result<()> {
        self.retention.rollback(&mut self.pool);
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        let writes = std::mem::take(&mut self.writes);
        if self.pool.is_synced() {
            return Ok(());
        }
        self.retention.sync(&mut self.pool)?;
        for _ in 0..Retention::steps_after(writes) {
            if !(self.retention.has_garbage() && self.retention.reclaim(&mut self.pool)?) {
                break;
            }
        }
        if self.retention.is_idle() { Pool::shrink(self, Self::relocate) } else { Ok(()) }
    }

    fn trim(&mut self) -> Result<()> {
        self.pool.trim()
    }

    fn check(&self) -> Result<()> {
        let mut owned = Vec::new();
        Tree::check(&self.pool, self.root(), &mut owned)?;
        ledger::check(&self.pool, &mut owned)?;
        self.pool.check(owned)
    }

    fn footprint(&self) -> Footprint {
        self.pool.usage().into()
    }

    fn events(&self) -> Vec<Event> {
        [&self.tree.events()[..], &self.pool.events()].concat()
    }

    fn close(&mut self) -> Result<()> {
        self.pool.close()
    }
}

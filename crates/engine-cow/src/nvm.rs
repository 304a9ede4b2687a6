//! `nvm-cow`: a copy-on-write B+tree of small nodes in a pool, holding pointers to records.
//!
//! No record or node changes once it is durable. A transaction writes new records and a new path
//! to the root, and the pool's commit switches the root. Only the allocator's own metadata goes
//! through the log, so that is all that recovery replays.

use nvstore_emulator::Storage;
use nvstore_engine_core::{
    Capabilities, Config, Direction, Engine, EngineSpec, Event, Footprint, KeyRange, Record,
    Result, Tree, Updates, Visitor, check_patch, check_sizes,
};
use nvstore_nvm_alloc::{Pool, Ptr, RootId};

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
}

impl AsMut<Pool> for NvmCopyOnWrite {
    fn as_mut(&mut self) -> &mut Pool {
        &mut self.pool
    }
}

impl NvmCopyOnWrite {
    fn open(storage: &Storage, config: &Config) -> Result<Self> {
        let tree = Tree::new(config.node_size.unwrap_or(NODE_SIZE), Updates::CopyOnWrite)?;
        Ok(Self { pool: config.open_pool(storage, NAME)?, tree })
    }

    fn root(&self) -> Ptr {
        Ptr::from_bits(self.pool.root(TREE))
    }

    /// Gives the key another record or none, and says whether it had one.
    fn repoint(&mut self, key: &[u8], record: Option<Ptr>) -> Result<bool> {
        let (mut root, tree) = (self.root(), &mut self.tree);
        tree.retired.clear();
        let mut set = |pool: &mut Pool| tree.set(pool, &mut root, key, record);
        let old = match record {
            Some(_) => set(&mut self.pool)?,
            None => Pool::with_reserve(&mut self.pool, set)?,
        };
        self.pool.set_root(TREE, root.to_bits());
        self.tree.retired.drain(..).chain(old).for_each(|ptr| self.pool.free(ptr));
        Ok(old.is_some())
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
        let record = Record::new(key, value).store(&mut self.pool)?;
        self.repoint(key, Some(record)).map(drop)
    }

    fn patch(&mut self, key: &[u8], offset: usize, bytes: &[u8]) -> Result<bool> {
        self.pool.ensure_writable()?;
        let Some((mut ptr, old)) = Tree::get(&self.pool, self.root(), key)? else {
            return Ok(false);
        };
        check_patch(old.value.len(), offset, bytes.len())?;
        if !self.pool.is_new(ptr) {
            (ptr, _) = self.pool.duplicate(ptr)?;
            self.repoint(key, Some(ptr))?;
        }
        Record::edit_value(&mut self.pool, ptr)?[offset..][..bytes.len()].copy_from_slice(bytes);
        Ok(true)
    }

    fn delete(&mut self, key: &[u8]) -> Result<bool> {
        self.pool.ensure_writable()?;
        self.repoint(key, None)
    }

    fn scan(&self, range: KeyRange, direction: Direction, visit: &mut Visitor) -> Result<()> {
        Tree::scan(&self.pool, self.root(), range, direction, visit)
    }

    fn put_note(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        Pool::with_reserve(self, |engine| engine.put(key, value))
    }

    fn prepare(&mut self) -> Result<()> {
        self.pool.prepare()
    }

    fn commit(&mut self) -> Result<()> {
        self.pool.commit();
        Ok(())
    }

    fn rollback(&mut self) -> Result<()> {
        self.pool.rollback();
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        self.pool.sync()
    }

    fn check(&self) -> Result<()> {
        let mut owned = Vec::new();
        Tree::check(&self.pool, self.root(), &mut owned)?;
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

//! Records in a pool, updated where they lie.

use crate::hash_path::{HashPath, KeyHash};
use crate::rows::Rows;
use nvstore_emulator::{Storage, reserve};
use nvstore_engine_core::{
    Config, Direction, Error, Event, Footprint, KeyRange, Record, Result, Sought, Tree, Updates,
    Visitor, check_patch, check_sizes,
};
use nvstore_nvm_alloc::{Pool, Ptr, RootId};

const TREE: RootId = RootId(0);
const RECORDS: RootId = RootId(1);

const NODE_SIZE: usize = 1024;

/// A longer value is replaced by a new block, which is written once and not through the log.
const MAX_OVERWRITE: usize = 2048;

/// After this many new keys in a row, the next is taken to be new.
const MANY_NEW: u8 = 4;

/// The room for more is given back after a sync.
const KEPT_MOVES: usize = 16 << 10;

pub struct Table {
    pub pool: Pool,
    tree: Tree,
    hash_path: Option<HashPath>,
    /// Used only with the hash path.
    rows: Rows,
    /// The keys given a new block since the last sync, which a rollback takes off the hash path.
    moved: Vec<(KeyHash, Ptr)>,
    /// How many of the last of them are new keys, and not on the path yet. They go there
    /// together, so that their misses overlap.
    lagging: usize,
    /// How many of the last puts were of new keys.
    new_in_a_row: u8,
}

impl AsMut<Pool> for Table {
    fn as_mut(&mut self) -> &mut Pool {
        &mut self.pool
    }
}

impl Table {
    pub fn open(
        storage: &Storage,
        config: &Config,
        open_pool: impl FnOnce() -> Result<Pool>,
    ) -> Result<Self> {
        let tree = Tree::new(config.node_size.unwrap_or(NODE_SIZE), Updates::InPlace)?;
        let pool = open_pool()?;
        let hash_path =
            config.hash_path.then(|| HashPath::new(storage, pool.root(RECORDS), config.memory));
        let rows = Rows::new(storage, pool.root(RECORDS), config.memory);
        Ok(Self { pool, tree, hash_path, rows, moved: Vec::new(), lagging: 0, new_in_a_row: 0 })
    }

    #[inline]
    pub fn get(&self, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        let hash = KeyHash::of(key);
        let shortcut = self.candidate(key, hash).and_then(|ptr| Record::read(&self.pool, ptr).ok());
        let record = match shortcut.filter(|record| record.key == key) {
            Some(record) => record,
            None => match self.search(key, hash)? {
                Some((_, record)) => record,
                None => return Ok(false),
            },
        };
        value.clear();
        value.extend_from_slice(record.value);
        Ok(true)
    }

    #[inline]
    pub fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        check_sizes(key, value)?;
        self.pool.write_early();
        let hash = KeyHash::of(key);
        self.hash_path.iter().for_each(|path| path.prefetch(hash));
        self.pool.expect_write();
        if let Some(record) = self.tree.append(&mut self.pool, Record::new(key, value))? {
            self.pool.set_root(RECORDS, self.records() + 1);
            self.note_new(key, hash, record);
            return Ok(());
        }
        // Among new keys the path is not asked, since that would wait for its bucket.
        let hit = (self.new_in_a_row < MANY_NEW).then(|| self.shortcut(key, hash)).flatten();
        let hit = hit.map(|(ptr, old)| (ptr, fits_over(&old, value)));
        if let Some((ptr, true)) = hit {
            return self.overwrite(ptr, value);
        }
        let sought = self.seek(key)?;
        if let Some(ptr) = sought.record.filter(|_| hit.is_none() && value.len() <= MAX_OVERWRITE)
            && Record::read(&self.pool, ptr).is_ok_and(|old| fits_over(&old, value))
        {
            self.note_found(key, hash, ptr);
            return self.overwrite(ptr, value);
        }
        let record = Record::new(key, value).store(&mut self.pool)?;
        self.repoint(&sought, hash, Some(record))
    }

    #[inline]
    fn overwrite(&mut self, record: Ptr, value: &[u8]) -> Result<()> {
        if self.new_in_a_row != 0 {
            self.new_in_a_row = 0;
        }
        Record::edit_value(&mut self.pool, record).map(|old| old.copy_from_slice(value))
    }

    pub fn put_note(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        Pool::with_reserve(self, |table| table.put(key, value))
    }

    #[inline]
    pub fn patch(&mut self, key: &[u8], offset: usize, bytes: &[u8]) -> Result<bool> {
        self.pool.ensure_writable()?;
        let hash = KeyHash::of(key);
        self.pool.expect_write();
        let (ptr, len) = match self.shortcut(key, hash) {
            Some((ptr, record)) => (ptr, record.value.len()),
            None => match self.search(key, hash)? {
                Some((ptr, record)) => (ptr, record.value.len()),
                None => return Ok(false),
            },
        };
        // The length that refuses a patch may be damaged.
        check_patch(len, offset, bytes.len())
            .or_else(|refusal| self.pool.read(ptr).and(Err(refusal)))?;
        Record::patch(&mut self.pool, ptr, key, offset, bytes).map(|()| true)
    }

    pub fn delete(&mut self, key: &[u8]) -> Result<bool> {
        self.pool.ensure_writable()?;
        let hash = KeyHash::of(key);
        self.hash_path.iter().for_each(|path| path.prefetch(hash));
        let sought = self.seek(key)?;
        self.repoint(&sought, hash, None).map(|()| sought.record.is_some())
    }

    pub fn scan(&self, range: KeyRange, direction: Direction, visit: &mut Visitor) -> Result<()> {
        Tree::scan(&self.pool, self.root(), range, direction, visit)
    }

    pub fn rollback(&mut self) {
        self.pool.rollback();
        self.forget_moved();
    }

    /// Forgets everything since the last sync.
    pub fn discard(&mut self) {
        self.pool.discard();
        self.forget_moved();
    }

    #[inline]
    pub fn sync(&mut self) -> Result<()> {
        self.pool.sync().inspect_err(|_| self.forget_moved())?;
        if !self.moved.is_empty() {
            self.catch_up();
            self.moved.clear();
            self.moved.shrink_to(KEPT_MOVES);
        }
        Ok(())
    }

    /// Moves blocks for [`Pool::shrink`].
    pub fn relocate(&mut self, blocks: &[Ptr]) -> Result<()> {
        let mut root = self.root();
        let forget = |key: &[u8]| {
            self.hash_path.iter().for_each(|path| path.set(KeyHash::of(key), None));
            self.rows.forget(key);
        };
        for &block in blocks {
            self.tree.relocate(&mut self.pool, &mut root, block, forget)?;
        }
        self.pool.set_root(TREE, root.to_bits());
        Ok(())
    }

    pub fn check(&self) -> Result<()> {
        let mut owned = Vec::new();
        if Tree::check(&self.pool, self.root(), &mut owned)? != self.pool.root(RECORDS) {
            return Err(Error::corrupt("the records are miscounted"));
        }
        self.pool.check(owned)
    }

    pub fn footprint(&self) -> Footprint {
        let index = self.hash_path.as_ref().map_or(0, HashPath::bytes) + self.rows.bytes();
        Footprint::from(self.pool.usage()) + Footprint { index, ..Footprint::default() }
    }

    pub fn events(&self) -> Vec<Event> {
        [&self.tree.events()[..], &self.pool.events()].concat()
    }

    #[inline]
    pub fn records(&self) -> u64 {
        self.pool.root(RECORDS)
    }

    fn root(&self) -> Ptr {
        Ptr::from_bits(self.pool.root(TREE))
    }

    #[inline(always)]
    fn candidate(&self, key: &[u8], hash: KeyHash) -> Option<Ptr> {
        let path = self.hash_path.as_ref()?;
        path.prefetch(hash);
        self.rows.prefetch(&self.pool, key);
        path.candidate(hash)
    }

    /// The key's record by the hash path, unverified: for callers that verify it as they edit it.
    #[inline(always)]
    fn shortcut(&self, key: &[u8], hash: KeyHash) -> Option<(Ptr, Record<'_>)> {
        let ptr = self.candidate(key, hash)?;
        let record = Record::read_unverified(&self.pool, ptr).ok()?;
        (record.key == key).then_some((ptr, record))
    }

    /// The key's record by the tree.
    #[inline(never)]
    fn search(&self, key: &[u8], hash: KeyHash) -> Result<Option<(Ptr, Record<'_>)>> {
        let found = Tree::get(&self.pool, self.root(), key)?;
        found.inspect(|&(ptr, _)| self.note_found(key, hash, ptr));
        Ok(found)
    }

    #[inline]
    fn note_found(&self, key: &[u8], hash: KeyHash, record: Ptr) {
        if let Some(path) = &self.hash_path {
            path.set(hash, Some(record));
            self.rows.note_found(&self.pool, key, record);
        }
    }

    #[inline]
    fn seek<'k>(&mut self, key: &'k [u8]) -> Result<Sought<'k>> {
        let root = self.root();
        self.tree.seek(&mut self.pool, root, key)
    }

    /// Gives the key another record or none, and frees the one that it had.
    fn repoint(&mut self, sought: &Sought, hash: KeyHash, record: Option<Ptr>) -> Result<()> {
        let (mut root, key, old) = (self.root(), sought.key, sought.record);
        self.tree.set_sought(&mut self.pool, &mut root, sought, record)?;
        self.pool.set_root(TREE, root.to_bits());
        let records =
            (self.records() + u64::from(record.is_some())).saturating_sub(u64::from(old.is_some()));
        self.pool.set_root(RECORDS, records);
        old.into_iter().for_each(|old| self.pool.free(old));
        match (old, record) {
            (None, Some(record)) => self.note_new(key, hash, record),
            (None, None) => {}
            (Some(_), _) => self.note_replaced(key, hash, record),
        }
        Ok(())
    }

    #[inline]
    fn note_new(&mut self, key: &[u8], hash: KeyHash, record: Ptr) {
        if self.hash_path.is_some() {
            reserve(&mut self.moved, 1);
            self.moved.push((hash, record));
            self.lagging += 1;
            self.new_in_a_row = self.new_in_a_row.saturating_add(1);
            self.rows.note_new(&self.pool, key, record, self.records());
        }
    }

    fn note_replaced(&mut self, key: &[u8], hash: KeyHash, record: Option<Ptr>) {
        self.new_in_a_row = 0;
        self.catch_up();
        if let Some(path) = &self.hash_path {
            path.set(hash, record);
            self.rows.forget(key);
            self.moved.extend(record.map(|record| (hash, record)));
        }
    }

    /// Fits the hash path to the records, and gives it those that it lacks.
    #[inline]
    fn catch_up(&mut self) {
        if let Some(path) = &mut self.hash_path {
            path.fit(self.pool.root(RECORDS));
            path.set_all(&self.moved[self.moved.len() - std::mem::take(&mut self.lagging)..]);
        }
    }

    fn forget_moved(&mut self) {
        self.tree.forget_end();
        self.lagging = 0;
        if let Some(path) = &self.hash_path {
            self.moved.iter().for_each(|&(hash, _)| path.set(hash, None));
        }
        // Readers may note the blocks of committed transactions again, until those are synced.
        if self.pool.is_synced() {
            self.moved.clear();
        }
    }
}

/// Whether `value` is written where the old one lies.
#[inline]
fn fits_over(old: &Record, value: &[u8]) -> bool {
    old.value.len() == value.len() && value.len() <= MAX_OVERWRITE
}

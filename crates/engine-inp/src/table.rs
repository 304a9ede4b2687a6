//! Records in a pool, updated where they lie.

use crate::shortcuts::{Key, Shortcuts};
use nvstore_emulator::Storage;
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

pub struct Table {
    pub pool: Pool,
    tree: Tree,
    /// `None` if the hash path is turned off.
    shortcuts: Option<Shortcuts>,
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
        let shortcuts =
            config.hash_path.then(|| Shortcuts::new(storage, pool.root(RECORDS), config.memory));
        Ok(Self { pool, tree, shortcuts })
    }

    #[inline]
    pub fn get(&self, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        let key = Key::of(key);
        let shortcut = self.candidate(key).and_then(|ptr| Record::read(&self.pool, ptr).ok());
        let record = match shortcut.filter(|record| record.key == key.bytes) {
            Some(record) => record,
            None => match self.search(key)? {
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
        let (new, key) = (Record::new(key, value), self.about_to_write(key));
        self.pool.expect_write();
        if let Some(record) = self.tree.append(&mut self.pool, new)? {
            self.note_change(key, None, Some(record));
            return Ok(());
        }
        let is_likely_new = self.shortcuts.as_ref().is_some_and(Shortcuts::expects_new_key);
        let hit = if is_likely_new { None } else { self.shortcut(key) };
        let hit = hit.map(|(ptr, old)| (ptr, fits_over(&old, value)));
        if let Some((ptr, true)) = hit {
            return self.overwrite(ptr, value);
        }
        let sought = self.seek(key)?;
        if let Some(ptr) = sought.record.filter(|_| hit.is_none() && value.len() <= MAX_OVERWRITE)
            && Record::read(&self.pool, ptr).is_ok_and(|old| fits_over(&old, value))
        {
            self.note_found(key, ptr);
            return self.overwrite(ptr, value);
        }
        let record = new.store(&mut self.pool)?;
        self.repoint(key, &sought, Some(record))
    }

    pub fn put_note(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        Pool::with_reserve(self, |table| table.put(key, value))
    }

    #[inline]
    pub fn patch(&mut self, key: &[u8], offset: usize, bytes: &[u8]) -> Result<bool> {
        self.pool.ensure_writable()?;
        let key = Key::of(key);
        self.pool.expect_write();
        let (ptr, len) = match self.shortcut(key) {
            Some((ptr, record)) => (ptr, record.value.len()),
            None => match self.search(key)? {
                Some((ptr, record)) => (ptr, record.value.len()),
                None => return Ok(false),
            },
        };
        // The length that refuses a patch may be damaged.
        check_patch(len, offset, bytes.len())
            .or_else(|refusal| self.pool.read(ptr).and(Err(refusal)))?;
        Record::patch(&mut self.pool, ptr, key.bytes, offset, bytes).map(|()| true)
    }

    pub fn delete(&mut self, key: &[u8]) -> Result<bool> {
        self.pool.ensure_writable()?;
        let key = self.about_to_write(key);
        let sought = self.seek(key)?;
        self.repoint(key, &sought, None).map(|()| sought.record.is_some())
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
        if let Some(shortcuts) = &mut self.shortcuts {
            shortcuts.note_sync(self.pool.root(RECORDS));
        }
        Ok(())
    }

    /// Moves blocks for [`Pool::shrink`].
    pub fn relocate(&mut self, blocks: &[Ptr]) -> Result<()> {
        let mut root = self.root();
        let forget =
            |key: &[u8]| self.shortcuts.iter().for_each(|all| all.note_relocated(Key::of(key)));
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
        let index = self.shortcuts.as_ref().map_or(0, Shortcuts::bytes);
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
    fn about_to_write<'k>(&self, key: &'k [u8]) -> Key<'k> {
        let key = Key::of(key);
        self.shortcuts.iter().for_each(|shortcuts| shortcuts.prefetch(key));
        key
    }

    #[inline(always)]
    fn candidate(&self, key: Key) -> Option<Ptr> {
        self.shortcuts.as_ref()?.candidate(&self.pool, key)
    }

    /// The key's record by the hash path, unverified: for callers that verify it as they edit it.
    #[inline(always)]
    fn shortcut(&self, key: Key) -> Option<(Ptr, Record<'_>)> {
        let ptr = self.candidate(key)?;
        let record = Record::read_unverified(&self.pool, ptr).ok()?;
        (record.key == key.bytes).then_some((ptr, record))
    }

    /// The key's record by the tree.
    #[inline(never)]
    fn search(&self, key: Key) -> Result<Option<(Ptr, Record<'_>)>> {
        let found = Tree::get(&self.pool, self.root(), key.bytes)?;
        Ok(found.inspect(|&(ptr, _)| self.note_found(key, ptr)))
    }

    #[inline]
    fn note_found(&self, key: Key, record: Ptr) {
        self.shortcuts.iter().for_each(|shortcuts| shortcuts.note_found(&self.pool, key, record));
    }

    #[inline]
    fn seek<'k>(&mut self, key: Key<'k>) -> Result<Sought<'k>> {
        let root = self.root();
        self.tree.seek(&mut self.pool, root, key.bytes)
    }

    #[inline]
    fn overwrite(&mut self, record: Ptr, value: &[u8]) -> Result<()> {
        self.shortcuts.iter_mut().for_each(Shortcuts::note_old_key);
        Record::edit_value(&mut self.pool, record).map(|old| old.copy_from_slice(value))
    }

    /// Gives the key another record or none, and frees the one that it had.
    fn repoint(&mut self, key: Key, sought: &Sought, record: Option<Ptr>) -> Result<()> {
        let mut root = self.root();
        self.tree.set_sought(&mut self.pool, &mut root, sought, record)?;
        self.pool.set_root(TREE, root.to_bits());
        self.note_change(key, sought.record, record);
        Ok(())
    }

    /// Follows up the replacement of a key's record in the tree.
    #[inline(always)]
    fn note_change(&mut self, key: Key, old: Option<Ptr>, record: Option<Ptr>) {
        let records =
            (self.records() + u64::from(record.is_some())).saturating_sub(u64::from(old.is_some()));
        self.pool.set_root(RECORDS, records);
        old.into_iter().for_each(|old| self.pool.free(old));
        match (&mut self.shortcuts, old, record) {
            (Some(shortcuts), None, Some(new)) => shortcuts.note_new(&self.pool, key, new, records),
            (Some(shortcuts), Some(_), _) => shortcuts.note_replaced(key, record, records),
            _ => {}
        }
    }

    fn forget_moved(&mut self) {
        self.tree.forget_end();
        self.shortcuts.iter_mut().for_each(|shortcuts| shortcuts.note_undone(&self.pool));
    }
}

/// Whether `value` is written where the old one lies.
#[inline]
fn fits_over(old: &Record, value: &[u8]) -> bool {
    old.value.len() == value.len() && value.len() <= MAX_OVERWRITE
}

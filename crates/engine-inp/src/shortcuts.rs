//! Keeps the hash path and the rows true to a table, through its writes, syncs and rollbacks.

use crate::hash_path::{HashPath, KeyHash};
use crate::rows::Rows;
use nvstore_emulator::{Storage, reserve};
use nvstore_nvm_alloc::{Pool, Ptr};

/// After this many new keys in a row, the next is taken to be new.
const MANY_NEW: u8 = 4;

/// The room for more is given back after a sync.
const KEPT_MOVES: usize = 16 << 10;

/// A key, with the hash that is taken once for each operation.
#[derive(Clone, Copy)]
pub struct Key<'a> {
    pub bytes: &'a [u8],
    hash: KeyHash,
}

impl<'a> Key<'a> {
    #[inline]
    pub fn of(bytes: &'a [u8]) -> Self {
        Self { bytes, hash: KeyHash::of(bytes) }
    }
}

pub struct Shortcuts {
    path: HashPath,
    rows: Rows,
    /// The keys given a new block since the last sync, which a rollback takes off the path.
    moved: Vec<(KeyHash, Ptr)>,
    /// How many of the last of them are new keys, and not on the path yet. They go there
    /// together, so that their misses overlap.
    lagging: usize,
    /// How many of the last puts were of new keys.
    new_in_a_row: u8,
}

impl Shortcuts {
    pub fn new(storage: &Storage, records: u64, memory: u64) -> Self {
        let (path, rows) =
            (HashPath::new(storage, records, memory), Rows::new(storage, records, memory));
        Self { path, rows, moved: Vec::new(), lagging: 0, new_in_a_row: 0 }
    }

    /// Hints that the key will be looked up or noted soon.
    #[inline]
    pub fn prefetch(&self, key: Key) {
        self.path.prefetch(key.hash);
    }

    /// The record that may have this key. Only its key can say.
    #[inline(always)]
    pub fn candidate(&self, pool: &Pool, key: Key) -> Option<Ptr> {
        self.prefetch(key);
        self.rows.prefetch(pool, key.bytes);
        self.path.candidate(key.hash)
    }

    /// Whether a put had better not wait for a candidate.
    #[inline]
    pub fn expects_new_key(&self) -> bool {
        self.new_in_a_row >= MANY_NEW
    }

    #[inline]
    pub fn note_found(&self, pool: &Pool, key: Key, record: Ptr) {
        self.path.set(key.hash, Some(record));
        self.rows.note_found(pool, key.bytes, record);
    }

    /// `records` counts this one.
    #[inline]
    pub fn note_new(&mut self, pool: &Pool, key: Key, record: Ptr, records: u64) {
        reserve(&mut self.moved, 1);
        self.moved.push((key.hash, record));
        self.lagging += 1;
        self.new_in_a_row = self.new_in_a_row.saturating_add(1);
        self.rows.note_new(pool, key.bytes, record, records);
    }

    /// A needless store would take its line from other processors.
    #[inline]
    pub fn note_old_key(&mut self) {
        if self.new_in_a_row != 0 {
            self.new_in_a_row = 0;
        }
    }

    pub fn note_replaced(&mut self, key: Key, record: Option<Ptr>, records: u64) {
        self.note_old_key();
        self.catch_up(records);
        self.path.set(key.hash, record);
        self.rows.forget(key.bytes);
        self.moved.extend(record.map(|record| (key.hash, record)));
    }

    /// The key's record is being moved, with everything synced.
    pub fn note_relocated(&self, key: Key) {
        self.path.set(key.hash, None);
        self.rows.forget(key.bytes);
    }

    #[inline]
    pub fn note_sync(&mut self, records: u64) {
        if !self.moved.is_empty() {
            self.catch_up(records);
            self.moved.clear();
            self.moved.shrink_to(KEPT_MOVES);
        }
    }

    /// Some or all of the writes since the last sync are gone from `pool`.
    pub fn note_undone(&mut self, pool: &Pool) {
        self.lagging = 0;
        self.moved.iter().for_each(|&(hash, _)| self.path.set(hash, None));
        // Readers may note the blocks of committed transactions again, until those are synced.
        if pool.is_synced() {
            self.moved.clear();
        }
    }

    pub fn bytes(&self) -> u64 {
        self.path.bytes() + self.rows.bytes()
    }

    /// Fits the path to the records, and gives it those that it lacks.
    #[inline]
    fn catch_up(&mut self, records: u64) {
        self.path.fit(records);
        self.path.set_all(&self.moved[self.moved.len() - std::mem::take(&mut self.lagging)..]);
    }
}

//! The keys that a backup or compaction has to copy again, in bounded memory.
//!
//! A key is noted only if the copy has passed it. While the notes of all partitions are over their
//! limit, new transactions wait for the copy to catch up. So the notes pass it by no more than the
//! keys of the transactions that were already under way.
//!
//! A write ahead of the copy needs no note, but may give it one more record to copy. Such writes
//! add to a *lead* with the same limit, and each record copied takes half a write off it. So the
//! copy ends however fast keys are added in its way.

use super::lock;
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

/// About what a set and the allocator take for a key, beside its bytes.
const BYTES_PER_NOTE: usize = 64;

/// What a write ahead of the copy adds to the lead.
const WRITE_AHEAD: usize = BYTES_PER_NOTE;

/// The memory that one store's notes take.
#[derive(Default)]
pub struct Backlog {
    bytes: AtomicUsize,
    lead: AtomicUsize,
    /// Zero while no copy is being made.
    limit: AtomicUsize,
    waiters: Mutex<()>,
    eased: Condvar,
}

impl Backlog {
    pub fn set_limit(&self, limit: usize) {
        self.limit.store(limit, Relaxed);
        self.count_copied(usize::MAX);
    }

    pub fn count_copied(&self, records: usize) {
        let shorten =
            |lead: usize| Some(lead.saturating_sub(records.saturating_mul(WRITE_AHEAD / 2)));
        _ = self.lead.fetch_update(Relaxed, Relaxed, shorten);
        self.wake();
    }

    /// For a writer that holds no lock of the store.
    #[inline]
    pub fn wait_for_room(&self) {
        if self.is_full() {
            let woken = self.eased.wait_while(lock(&self.waiters), |()| self.is_full());
            drop(woken.unwrap_or_else(PoisonError::into_inner));
        }
    }

    pub fn is_half_full(&self) -> bool {
        self.bytes.load(Relaxed) > self.limit.load(Relaxed) / 2
    }

    #[inline]
    fn is_full(&self) -> bool {
        let limit = self.limit.load(Relaxed);
        limit > 0 && self.bytes.load(Relaxed).max(self.lead.load(Relaxed)) > limit
    }

    fn wake(&self) {
        let _no_writer_is_about_to_wait = lock(&self.waiters);
        self.eased.notify_all();
    }
}

/// Keys, which count towards a backlog until they are dropped.
pub struct Notes {
    keys: BTreeSet<Vec<u8>>,
    bytes: usize,
    backlog: Arc<Backlog>,
}

impl Notes {
    fn new(backlog: &Arc<Backlog>) -> Self {
        Self { keys: BTreeSet::new(), bytes: 0, backlog: backlog.clone() }
    }

    pub fn keys(&self) -> impl Iterator<Item = &[u8]> {
        self.keys.iter().map(Vec::as_slice)
    }
}

impl Drop for Notes {
    fn drop(&mut self) {
        self.backlog.bytes.fetch_sub(self.bytes, Relaxed);
        self.backlog.wake();
    }
}

/// How far the copy of a partition has got.
pub enum Copied {
    Nothing,
    Through(Vec<u8>),
    All,
}

/// What a partition remembers while it is being copied.
pub struct Watched {
    /// The copy moves it under the partition's shared lock.
    copied: Mutex<Copied>,
    notes: Notes,
}

impl Watched {
    pub fn new(backlog: &Arc<Backlog>) -> Self {
        Self { copied: Mutex::new(Copied::Nothing), notes: Notes::new(backlog) }
    }

    /// To be called under the same lock as the records were read.
    pub fn advance(&self, copied: Copied) {
        *lock(&self.copied) = copied;
    }

    /// Notes a key that is being written, unless the copy has yet to come to it.
    pub fn note(&mut self, key: &[u8]) {
        let is_passed = match self.copied.get_mut().unwrap_or_else(PoisonError::into_inner) {
            Copied::Nothing => false,
            Copied::Through(last) => key <= &last[..],
            Copied::All => true,
        };
        if !is_passed {
            self.notes.backlog.lead.fetch_add(WRITE_AHEAD, Relaxed);
        } else if self.notes.keys.insert(key.to_vec()) {
            self.notes.bytes += key.len() + BYTES_PER_NOTE;
            self.notes.backlog.bytes.fetch_add(key.len() + BYTES_PER_NOTE, Relaxed);
        }
    }

    pub fn take_notes(&mut self) -> Notes {
        let fresh = Notes::new(&self.notes.backlog);
        std::mem::replace(&mut self.notes, fresh)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Db, Options};
    use nvstore_emulator::sim::{Image, Sim};
    use nvstore_emulator::{Access, Medium};
    use nvstore_engine_core::Config;
    use std::sync::atomic::AtomicBool;

    #[test]
    fn only_keys_that_the_copy_has_passed_are_noted() {
        let backlog = Arc::default();
        let mut watched = Watched::new(&backlog);
        watched.note(b"");
        watched.advance(Copied::Through(b"m".into()));
        [b"a", b"m", b"n", b"a"].into_iter().for_each(|key| watched.note(key));
        watched.advance(Copied::All);
        watched.note(b"z");
        assert!(watched.take_notes().keys().eq([b"a", b"m", b"z"]));
        assert_eq!(backlog.bytes.load(Relaxed), 0);
    }

    #[test]
    fn each_write_ahead_of_the_copy_waits_for_two_records_copied() {
        let backlog = Arc::<Backlog>::default();
        backlog.set_limit(10 * WRITE_AHEAD);
        let mut watched = Watched::new(&backlog);
        (0..13).for_each(|key| watched.note(&[key]));
        backlog.count_copied(5);
        assert!(backlog.is_full());
        backlog.count_copied(1);
        assert!(!backlog.is_full());
    }

    /// Puts new keys in ascending order, which the copy has to chase, until `is_done`. Returns how
    /// many, and the largest backlog that it saw.
    fn write_beside_the_copy(db: &Db, is_done: &AtomicBool) -> (u32, usize) {
        let (mut written, mut most) = (0u32, 0);
        while !is_done.load(Relaxed) {
            let keys = written..written + 10;
            db.write(|tx| keys.into_iter().try_for_each(|key| tx.put(key.to_be_bytes(), "")))
                .unwrap();
            (written, most) = (written + 10, most.max(db.store.backlog.bytes.load(Relaxed)));
        }
        (written, most)
    }

    #[test]
    fn a_fast_writer_cannot_outrun_a_compaction() {
        const OLD: u32 = 5000;
        for partitions in [1, 3] {
            let storage = Sim::new(Medium::Tmpfs, Image::new()).storage(Access::ReadWrite);
            let config = Config { memory: 16 << 10, ..Config::default() };
            let db = Options::new().partitions(partitions).open_on(storage, config).unwrap();
            db.write(|tx| (0..OLD).try_for_each(|key| tx.put((!key).to_be_bytes(), [1; 50])))
                .unwrap();
            let is_done = AtomicBool::new(false);
            let (written, most) = std::thread::scope(|scope| {
                let writer = scope.spawn(|| write_beside_the_copy(&db, &is_done));
                let compacted = db.compact();
                is_done.store(true, Relaxed);
                compacted.map(|()| writer.join().unwrap()).unwrap()
            });
            assert!(most <= (4 << 10) + 10 * (BYTES_PER_NOTE + 8), "{most} bytes");
            let keys = (0..written).chain(!(OLD - 1)..=!0).map(u32::to_be_bytes);
            assert!(db.iter().map(|record| record.unwrap().0).eq(keys));
        }
    }
}

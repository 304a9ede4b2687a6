//! Copies a live store into new files: for a backup, or to take their place.
//!
//! Records are copied in short batches while writers go on, and the keys that those write behind
//! the copy are noted. The noted keys are copied again whenever they are many, then until few are
//! left, and the last of them with all partitions locked. So the copy is the store as it was at
//! that moment.

use super::backlog::{Backlog, Copied, Notes, Watched};
use super::generation::Generation;
use super::meta::Meta;
use super::partition::{Exclusive, Partition, State};
use super::{Store, lock};
use crate::key::MARK_KEY;
use crate::{EngineKind, Error, Footprint, Result};
use nvstore_emulator::{Medium, Storage};
use nvstore_engine_core::{Direction, Engine, KeyRange};
use std::ops::{Bound, ControlFlow};

/// Bytes copied under one lock.
const BATCH: usize = 128 << 10;

/// The most bytes in one commit of the copy, and in noted keys.
const BUFFER: usize = 4 << 20;

/// A commit is no larger a share of the copy so far. `log` makes a table of each, and on a full
/// disk has spare room to rewrite only a small one.
const COMMITS_PER_COPY: usize = 16;

/// Rounds of copying written keys before writers are stopped for the rest.
const CATCH_UPS: usize = 4;

impl Store {
    pub fn backup(&self, target: &Storage) -> Result<()> {
        self.identity.ensure_outside()?;
        if Meta::load(target)?.is_some() {
            return Err(Error::Invalid("the backup's directory already holds a store".into()));
        }
        let _only_one = lock(&self.meta);
        let meta = Meta::new(self.shape.engine, self.shape.partitions);
        meta.create(target, || {
            let (mut copy, locked) = self.copy_into(target, meta)?;
            drop(locked);
            copy.engines.iter_mut().try_for_each(|engine| engine.close())
        })
    }

    pub fn compact(&self) -> Result<()> {
        self.before_writing()?;
        let (mut meta, storage) = (lock(&self.meta), self.storage());
        if let Medium::DeviceDax { .. } = storage.medium() {
            return Err(Error::Unsupported("compacting a store on a DAX device".into()));
        }
        let (next, mut is_in_doubt) = (meta.next_generation(), false);
        let mut switch = || {
            self.refuse_snapshots()?;
            meta.remove_others(storage)?;
            let (mut copy, mut locked) = self.copy_into(storage, next)?;
            self.refuse_snapshots()?;
            copy.engines.iter_mut().try_for_each(|engine| engine.trim())?;
            let outcome = next.take_over(storage, || is_in_doubt = true);
            if is_in_doubt {
                for (state, engine) in locked.iter_mut().zip(copy.engines) {
                    state.engine = engine;
                    state.break_unless(&outcome);
                    // The old files have gone, so it can retake reserves that the copy used up.
                    // The next write tries that too, and reports a failure.
                    _ = outcome.is_ok().then(|| state.engine.trim());
                }
                *lock(&self.intent) = copy.intent;
            }
            outcome
        };
        match switch() {
            Ok(()) => *meta = next,
            Err(error) if is_in_doubt => return Err(error.in_doubt()),
            // The first error is the one to report, and the next open removes any leftover.
            Err(error) => return Err((meta.remove_others(storage), error).1),
        }
        Ok(())
    }

    fn refuse_snapshots(&self) -> Result<()> {
        match self.pins.any_are_held() {
            true => {
                Err(Error::Invalid("a store cannot be compacted while it has snapshots".into()))
            }
            false => Ok(()),
        }
    }

    /// A copy of `inp` is a second table in memory.
    fn ensure_memory_for_copy(&self) -> Result<()> {
        let limit = self.config.table_memory;
        for index in self.indexes().filter(|_| self.shape.engine == EngineKind::Inp) {
            let Footprint { table, index, other, .. } = self.read(index)?.engine.footprint();
            if 2 * (table + index) + other > limit {
                return Err(Error::OutOfMemory { limit });
            }
        }
        Ok(())
    }

    /// Returns a durable copy, and the locks that keep it exact.
    fn copy_into(&self, target: &Storage, meta: Meta) -> Result<(Generation, Vec<Exclusive<'_>>)> {
        self.ensure_memory_for_copy()?;
        let buffer = BUFFER.min((self.config.memory / 4) as usize).max(1);
        let watch = Watch::begin(self, buffer);
        let mut copy = Generation::create(target, meta, &self.config)?;
        let mut copiers: Vec<_> =
            copy.engines.iter_mut().map(|engine| Copier::new(&mut **engine, buffer)).collect();
        // Catching up takes half of the work at most, or fast writers could keep the copy from
        // ever ending.
        let mut owed = 0usize;
        for index in self.indexes() {
            while let Some(copied) = copiers[index].copy_batch(self, index)? {
                owed = owed.saturating_sub(copied);
                if owed == 0 && self.backlog.is_half_full() {
                    owed = self.catch_up(&mut copiers)?;
                }
            }
            copiers[index].sync()?;
            match copiers[index].engine.checkpoint() {
                // The copy is whole without it, only larger.
                Ok(()) | Err(Error::Full) => {}
                Err(error) => return Err(error),
            }
        }
        self.backlog.count_copied(usize::MAX);
        for _ in 0..CATCH_UPS {
            self.catch_up(&mut copiers)?;
        }
        // Declared after the watch, and so unlocked before an error drops that.
        let mut locked = self.lock_all_and_unpin()?;
        for (state, copier) in locked.iter_mut().zip(&mut copiers) {
            let notes = state.watched.take().map(|mut watched| watched.take_notes());
            for key in notes.iter().flat_map(Notes::keys) {
                copier.fetch(state, key).and_then(|is_there| copier.store(key, is_there))?;
            }
            copier.sync()?;
        }
        watch.end_under_locks();
        Ok((copy, locked))
    }

    /// Copies the noted keys again, and returns how many bytes that was.
    fn catch_up(&self, copiers: &mut [Copier]) -> Result<usize> {
        let mut bytes = 0;
        for (index, copier) in copiers.iter_mut().enumerate() {
            let notes = self.exclusive(index)?.watched.as_mut().map(|watched| watched.take_notes());
            for key in notes.iter().flat_map(Notes::keys) {
                let is_there = copier.fetch(&*self.read(index)?, key)?;
                bytes += copier.store(key, is_there)?;
            }
            copier.sync()?;
        }
        Ok(bytes)
    }
}

/// Has partitions note the keys written to them, until it is dropped.
struct Watch<'a> {
    partitions: &'a [Partition],
    backlog: &'a Backlog,
}

impl<'a> Watch<'a> {
    fn begin(store: &'a Store, limit: usize) -> Self {
        let watch = Self { partitions: &store.partitions, backlog: &store.backlog };
        store.backlog.set_limit(limit);
        for partition in &store.partitions {
            partition.lock().watched = Some(Box::new(Watched::new(&store.backlog)));
        }
        watch
    }

    /// For a caller that holds the locks, and has stopped the noting itself.
    fn end_under_locks(mut self) {
        self.partitions = &[];
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        self.partitions.iter().for_each(|partition| partition.lock().watched = None);
        self.backlog.set_limit(0);
    }
}

/// Writes one partition's copy.
struct Copier<'a> {
    engine: &'a mut dyn Engine,
    /// Where the next batch starts, or `None` after the last.
    next: Option<Bound<Vec<u8>>>,
    synced: usize,
    unsynced: usize,
    largest_commit: usize,
    value: Vec<u8>,
}

impl<'a> Copier<'a> {
    fn new(engine: &'a mut dyn Engine, largest_commit: usize) -> Self {
        let next = Some(Bound::Unbounded);
        Self { engine, next, synced: 0, unsynced: 0, largest_commit, value: Vec::new() }
    }

    /// Returns the bytes that it copied, or `None` if the last batch has been copied already.
    fn copy_batch(&mut self, store: &Store, index: usize) -> Result<Option<usize>> {
        let Some(low) = self.next.take() else { return Ok(None) };
        let (mut last, mut records, mut copied, mut outcome) = (None, 0, 0, Ok(()));
        // A copy starts its own count of commits across partitions.
        let rest =
            KeyRange { low: low.as_ref().map(Vec::as_slice), high: Bound::Excluded(MARK_KEY) };
        let source = store.read(index)?;
        source.engine.scan(rest, Direction::Forward, &mut |key, value| {
            outcome = self.engine.put(key, value);
            (records, copied) = (records + 1, copied + cost(key, value));
            if outcome.is_ok() && copied < BATCH.min(self.largest_commit) {
                return ControlFlow::Continue(());
            }
            last = Some(key.to_vec());
            ControlFlow::Break(())
        })?;
        if let Some(watched) = &source.watched {
            watched.advance(last.clone().map_or(Copied::All, Copied::Through));
        }
        drop(source);
        store.backlog.count_copied(records);
        self.next = last.map(Bound::Excluded);
        outcome.and_then(|()| self.wrote(copied)).map(Some)
    }

    fn fetch(&mut self, source: &State, key: &[u8]) -> Result<bool> {
        source.engine.get(key, &mut self.value)
    }

    /// Stores what was last fetched, and returns its bytes.
    fn store(&mut self, key: &[u8], is_there: bool) -> Result<usize> {
        if is_there {
            self.engine.put(key, &self.value)?;
        } else {
            self.value.clear();
            self.engine.delete(key)?;
        }
        self.wrote(cost(key, &self.value))
    }

    fn wrote(&mut self, bytes: usize) -> Result<usize> {
        self.unsynced += bytes;
        if self.unsynced >= (self.synced / COMMITS_PER_COPY).max(BATCH).min(self.largest_commit) {
            self.sync()?;
        }
        Ok(bytes)
    }

    fn sync(&mut self) -> Result<()> {
        self.synced = self.synced.saturating_add(std::mem::take(&mut self.unsynced));
        self.engine.commit()?;
        self.engine.sync()
    }
}

/// About the bytes that a record takes in a transaction.
fn cost(key: &[u8], value: &[u8]) -> usize {
    key.len() + value.len() + 32
}

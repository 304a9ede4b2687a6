//! Copies a live store into new files: for a backup, or to take their place.
//!
//! Records are copied in short batches while writers go on, and the keys that those write are
//! noted. The noted keys are copied again until few are left, and the last of them with all
//! partitions locked. So the copy is the store as it was at that moment.

use super::generation::Generation;
use super::meta::Meta;
use super::partition::{Exclusive, Partition, State};
use super::{Store, lock};
use crate::key::MARK_KEY;
use crate::{EngineKind, Error, Footprint, Result};
use nvstore_emulator::{Medium, Storage};
use nvstore_engine_core::{Config, Direction, Engine, KeyRange};
use std::collections::BTreeSet;
use std::ops::{Bound, ControlFlow};

/// Bytes copied under one lock, and in one commit.
const BATCH: usize = 128 << 10;
const COMMIT: usize = 4 << 20;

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
                    (state.engine, state.is_broken) = (engine, outcome.is_err());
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
        for partition in self.partitions.iter().filter(|_| self.shape.engine == EngineKind::Inp) {
            let Footprint { table, index, other, .. } = partition.read()?.engine.footprint();
            if 2 * (table + index) + other > limit {
                return Err(Error::OutOfMemory { limit });
            }
        }
        Ok(())
    }

    /// Returns a durable copy, and the locks that keep it exact.
    fn copy_into(&self, target: &Storage, meta: Meta) -> Result<(Generation, Vec<Exclusive<'_>>)> {
        self.ensure_memory_for_copy()?;
        let watch = Watch::begin(&self.partitions)?;
        let mut copy = Generation::create(target, meta, &self.config)?;
        let mut copiers: Vec<_> = copy
            .engines
            .iter_mut()
            .map(|engine| Copier::new(&mut **engine, &self.config))
            .collect();
        for (partition, copier) in self.partitions.iter().zip(&mut copiers) {
            copier.copy_all(partition)?;
        }
        for _ in 0..CATCH_UPS {
            for (partition, copier) in self.partitions.iter().zip(&mut copiers) {
                let written = take_written(&mut *partition.exclusive()?);
                written.iter().try_for_each(|key| {
                    copier
                        .fetch(&*partition.read()?, key)
                        .and_then(|is_there| copier.store(key, is_there))
                })?;
                copier.sync()?;
            }
        }
        let mut locked = self.lock_all()?;
        let mut finish = || {
            for (state, copier) in locked.iter_mut().zip(&mut copiers) {
                for key in state.watched.take().unwrap_or_default() {
                    copier.fetch(state, &key).and_then(|is_there| copier.store(&key, is_there))?;
                }
                copier.sync()?;
            }
            Ok(())
        };
        finish()?;
        watch.forget();
        Ok((copy, locked))
    }
}

fn take_written(state: &mut State) -> BTreeSet<Vec<u8>> {
    state.watched.replace(BTreeSet::new()).unwrap_or_default()
}

/// Has partitions note the keys written to them, until it is dropped.
struct Watch<'a>(&'a [Partition]);

impl<'a> Watch<'a> {
    fn begin(partitions: &'a [Partition]) -> Result<Self> {
        let watch = Self(partitions);
        for partition in partitions {
            take_written(&mut *partition.exclusive()?);
        }
        Ok(watch)
    }

    /// For a caller that holds the locks, and has stopped the noting itself.
    fn forget(self) {
        std::mem::forget(self);
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        self.0.iter().flat_map(Partition::exclusive).for_each(|mut state| state.watched = None);
    }
}

/// Writes one partition's copy.
struct Copier<'a> {
    engine: &'a mut dyn Engine,
    unsynced: usize,
    commit_size: usize,
    value: Vec<u8>,
}

impl<'a> Copier<'a> {
    fn new(engine: &'a mut dyn Engine, config: &Config) -> Self {
        let commit_size = COMMIT.min((config.memory / 4) as usize);
        Self { engine, unsynced: 0, commit_size, value: Vec::new() }
    }

    fn copy_all(&mut self, partition: &Partition) -> Result<()> {
        let mut resume: Option<Vec<u8>> = None;
        loop {
            let (after, mut copied, mut outcome) = (resume.take(), 0, Ok(()));
            let low = after.as_deref().map_or(Bound::Unbounded, Bound::Excluded);
            // A copy starts its own count of commits across partitions.
            let rest = KeyRange { low, high: Bound::Excluded(MARK_KEY) };
            partition.read()?.engine.scan(rest, Direction::Forward, &mut |key, value| {
                outcome = self.engine.put(key, value);
                copied += key.len() + value.len() + 32;
                if outcome.is_ok() && copied < BATCH.min(self.commit_size) {
                    return ControlFlow::Continue(());
                }
                resume = Some(key.to_vec());
                ControlFlow::Break(())
            })?;
            outcome.and_then(|()| self.wrote(copied))?;
            if resume.is_none() {
                return self.sync();
            }
        }
    }

    fn fetch(&mut self, source: &State, key: &[u8]) -> Result<bool> {
        source.engine.get(key, &mut self.value)
    }

    /// Stores what was last fetched.
    fn store(&mut self, key: &[u8], is_there: bool) -> Result<()> {
        if is_there {
            self.engine.put(key, &self.value)?;
        } else {
            self.engine.delete(key)?;
        }
        self.wrote(key.len() + self.value.len())
    }

    fn wrote(&mut self, bytes: usize) -> Result<()> {
        self.unsynced += bytes;
        if self.unsynced < self.commit_size { Ok(()) } else { self.sync() }
    }

    fn sync(&mut self) -> Result<()> {
        self.unsynced = 0;
        self.engine.commit()?;
        self.engine.sync()
    }
}

//! An open store: its directory, its partitions, and the locking between threads.
//!
//! A call on one key locks that key's partition. Anything wider locks all of them, in order.

mod backlog;
mod directory;
mod generation;
mod intent;
mod line;
mod meta;
mod overlay;
mod partition;
mod pinned;
mod rebuild;
mod reentry;
mod revoke;
mod spanning;
mod turns;
mod view;
mod window;
mod writer;

pub use directory::Directory;
pub use meta::MAX_PARTITIONS;
pub use pinned::Pinned;
pub use reentry::Identity;
pub use writer::Writer;

use crate::iter::Source;
use crate::{Error, Options, Result, Stats, Ticket};
use backlog::Backlog;
use generation::Generation;
use intent::Intent;
use meta::{Meta, partition_of};
use nvstore_emulator::{Access, Medium, Storage, lock};
use nvstore_engine_core::{Config, Direction, Engine, Footprint, KeyRange, Visitor};
use partition::{Claim, Exclusive, Partition, Shared};
use pinned::Pins;
use spanning::{Due, Spanning};
use std::ops::Range;
use std::sync::{Arc, Mutex, RwLockWriteGuard};
use turns::{Caller, Turns};
use view::View;
use window::Window;
use writer::Transaction;

pub struct Store {
    partitions: Box<[Partition]>,
    /// `None` with one partition. Locked only while all partitions are.
    intent: Mutex<Option<Intent>>,
    spanning: Spanning,
    window: Arc<Window>,
    turns: Turns,
    /// Locked by a backup or compaction for as long as it runs.
    meta: Mutex<Meta>,
    /// As the store was opened: its engine and partitions never change.
    shape: Meta,
    config: Config,
    pins: Pins,
    backlog: Arc<Backlog>,
    identity: Identity,
    is_closed: bool,
    /// Last, so that it is unlocked last.
    directory: Directory,
}

impl Store {
    pub fn open(directory: Directory, options: &Options) -> Result<Self> {
        let storage = &directory.storage;
        let is_writable = storage.access() == Access::ReadWrite;
        let found = Meta::load(storage)?;
        let meta = found.unwrap_or(Meta::new(options.engine, options.partitions));
        let config = options.config_for(meta.partitions)?;
        let Generation { engines, intent } = match found {
            Some(_) if is_writable => {
                meta.remove_others(storage)?;
                Generation::open(storage, meta, &config)?
            }
            Some(_) => Generation::open(storage, meta, &config)?,
            None if is_writable && options.creates => meta.create(storage, || {
                options
                    .device
                    .iter()
                    .try_for_each(|device| Generation::link(storage, meta, device))?;
                Generation::create(storage, meta, &config)
            })?,
            None => return Err(Error::Invalid("the directory holds no store".into())),
        };
        let shares_syncs = storage.medium() == Medium::Disk || storage.sink().is_some();
        let identity = Identity::new();
        Ok(Self {
            partitions: engines
                .into_iter()
                .map(|engine| Partition::new(engine, shares_syncs, storage.sink().cloned()))
                .collect(),
            intent: Mutex::new(intent),
            spanning: Spanning::new(shares_syncs),
            window: Arc::new(Window::new(config.protocol, identity)),
            turns: Turns::new(shares_syncs),
            meta: Mutex::new(meta),
            shape: meta,
            config,
            pins: Pins::default(),
            backlog: Arc::default(),
            identity,
            is_closed: false,
            directory,
        })
    }

    pub fn identity(&self) -> Identity {
        self.identity
    }

    /// Runs `work`, which writes no key but this one, as a transaction.
    #[inline]
    pub fn write_key<T>(
        &self,
        key: &[u8],
        work: impl FnOnce(&mut dyn Engine) -> Result<T>,
    ) -> Result<T> {
        self.before_writing()?;
        let index = partition_of(key, self.partitions.len());
        self.partitions[index].transact(self.queue(index)?, |state| work(state.writing(key)))
    }

    /// Runs a user's `work` as a transaction over all partitions.
    pub fn write_all<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&mut dyn Writer) -> Result<T, E>,
    ) -> Result<T, E> {
        self.before_writing()?;
        let _inside = self.identity.enter()?;
        match &*self.partitions {
            [only] => only.transact(self.queue(0)?, |all| Transaction::run(&mut [all], None, work)),
            _ => self.write_across(Due::OnReturn, work).map(|(done, _)| done),
        }
    }

    /// The same, but the transaction may not be durable yet.
    pub fn write_deferred<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&mut dyn Writer) -> Result<T, E>,
    ) -> Result<(T, Ticket), E> {
        self.before_writing()?;
        let _inside = self.identity.enter()?;
        match &*self.partitions {
            [only] => only.defer(self.queue(0)?, &self.window, |all| {
                Transaction::run(&mut [all], None, work)
            }),
            _ => self.write_across(Due::Later, work),
        }
    }

    /// Runs a user's `work` with writers locked out.
    pub fn read_all<T>(&self, work: impl FnOnce(&dyn Source) -> T) -> Result<T> {
        let _inside = self.identity.enter()?;
        if self.partitions.len() == 1 {
            return Ok(work(&View(&[self.read(0)?])));
        }
        let locked: Vec<Shared> =
            self.indexes().map(|index| self.read(index)).collect::<Result<_>>()?;
        Ok(work(&View(&locked)))
    }

    pub fn check(&self) -> Result<()> {
        self.identity.ensure_outside()?;
        self.indexes().try_for_each(|index| self.read_synced(index)?.engine.check())
    }

    pub fn stats(&self) -> Result<Stats> {
        self.identity.ensure_outside()?;
        let mut footprint = Footprint::default();
        for index in self.indexes() {
            footprint = footprint + self.read(index)?.engine.footprint();
        }
        Stats::new(self.shape.engine, self.partitions.len(), self.storage(), footprint)
    }

    /// Seals every partition, and reports the first that fails.
    pub fn close(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.is_closed, true) {
            return Ok(());
        }
        self.seal(&Error::Poisoned)
    }

    /// The same for a store that still has handles, whose calls then fail with `cause`.
    pub fn seal(&self, cause: &Error) -> Result<()> {
        let seal = |state: &mut Exclusive| {
            state.break_with(cause);
            state.engine.close()
        };
        self.lock_all_and_unpin()?.iter_mut().map(seal).fold(Ok(()), Result::and)
    }

    #[inline(always)]
    fn before_writing(&self) -> Result<()> {
        self.identity.ensure_outside()?;
        self.backlog.wait_for_room();
        if self.pins.has_released() {
            self.lock_all_and_unpin()?;
        }
        if let Some(sink) = self.storage().sink() {
            sink.admit()?;
        }
        self.storage().ensure_writable()
    }

    fn indexes(&self) -> Range<usize> {
        0..self.partitions.len()
    }

    /// Locks a partition's writers out. All that can be read is durable, or was deferred.
    #[inline]
    fn read(&self, index: usize) -> Result<Shared<'_>> {
        let state = self.partitions[index].try_read().filter(|state| state.is_readable());
        state.map_or_else(|| self.read_after_waiting(index), Ok)
    }

    #[cold]
    fn read_after_waiting(&self, index: usize) -> Result<Shared<'_>> {
        let state = self.turns.take(Caller::Reader, || self.partitions[index].read());
        Some(state).filter(|state| state.is_readable()).map_or_else(|| self.read_synced(index), Ok)
    }

    fn read_synced(&self, index: usize) -> Result<Shared<'_>> {
        self.exclusive(index).map(RwLockWriteGuard::downgrade)
    }

    /// Locks a partition for a transaction, on which the writers ahead may count for their sync.
    #[inline(always)]
    fn queue(&self, index: usize) -> Result<Exclusive<'_>> {
        let state =
            self.turns.take(Caller::WriterOfOnePartition, || self.partitions[index].queue());
        self.unclaimed(index, state)
    }

    /// Locks everyone out of a partition, with nothing waiting for a sync.
    fn exclusive(&self, index: usize) -> Result<Exclusive<'_>> {
        let state = self.turns.take(Caller::Reader, || self.partitions[index].lock());
        let mut state = self.unclaimed(index, state)?;
        state.settle().map(|()| state)
    }

    /// Commits the batch that has claimed a locked partition, if one has.
    #[inline]
    fn unclaimed<'a>(&'a self, index: usize, state: Exclusive<'a>) -> Result<Exclusive<'a>> {
        if state.claim == Claim::Nothing {
            return Ok(state);
        }
        drop(state);
        Ok(self.lock_all()?.swap_remove(index))
    }

    #[inline]
    fn storage(&self) -> &Storage {
        &self.directory.storage
    }
}

impl Source for Store {
    #[inline]
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        self.identity.ensure_outside()?;
        self.read(partition_of(key, self.partitions.len()))?.engine.get(key, value)
    }

    fn scan(&self, range: KeyRange, direction: Direction, visit: &mut Visitor) -> Result<()> {
        self.read_all(|view| view.scan(range, direction, visit))?
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        // A store that fails to close recovers as after a crash.
        let _ = self.close();
    }
}

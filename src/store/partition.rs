//! One engine behind a lock, whose concurrent commits share a sync.
//!
//! A writer that sees others waiting commits, hands the lock on, and waits. The last of them syncs
//! for all. Nobody learns of a commit before it is durable: a reader that finds some waiting does
//! their sync itself.

use crate::{Error, Result};
use nvstore_engine_core::{Engine, Pin};
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

/// The most commits that wait for one sync.
const LARGEST_GROUP: usize = 128;

/// Aligned so that the locks of two partitions never share a line.
#[repr(align(128))]
pub struct Partition {
    state: RwLock<State>,
    /// Writers that are waiting for the lock, where a sync is slow enough to share.
    queued: Option<AtomicUsize>,
}

pub struct State {
    pub engine: Box<dyn Engine>,
    /// The keys written since a backup or compaction last asked, while one runs.
    pub watched: Option<BTreeSet<Vec<u8>>>,
    /// A commit reached some partitions and not others, so only recovery can give a whole state.
    pub is_broken: bool,
    /// Where the outcome of the next sync goes, if commits are waiting for it.
    group: Option<Arc<OnceLock<Result<()>>>>,
}

pub type Shared<'a> = RwLockReadGuard<'a, State>;
pub type Exclusive<'a> = RwLockWriteGuard<'a, State>;

impl Partition {
    pub fn new(engine: Box<dyn Engine>, shares_syncs: bool) -> Self {
        let state = RwLock::new(State { engine, watched: None, is_broken: false, group: None });
        Self { state, queued: shares_syncs.then(AtomicUsize::default) }
    }

    /// Locks out writers. Everything that can be read is durable.
    #[inline]
    pub fn read(&self) -> Result<Shared<'_>> {
        let state = self.state.read().unwrap_or_else(PoisonError::into_inner);
        if state.group.is_none() && !state.is_broken {
            return Ok(state);
        }
        drop(state);
        self.read_after_sync()
    }

    #[cold]
    fn read_after_sync(&self) -> Result<Shared<'_>> {
        self.exclusive().map(RwLockWriteGuard::downgrade)
    }

    /// Locks out everyone, with nothing waiting for a sync.
    pub fn exclusive(&self) -> Result<Exclusive<'_>> {
        let mut state = self.lock();
        if state.group.is_some() {
            // Its outcome is for those who wait.
            let _ = state.sync();
        }
        if state.is_broken { Err(Error::Poisoned) } else { Ok(state) }
    }

    /// Runs `work` as one transaction, and returns when that and all that it saw are durable.
    #[inline]
    pub fn transact<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&mut State) -> Result<T, E>,
    ) -> Result<T, E> {
        self.queued.iter().for_each(|queued| _ = queued.fetch_add(1, Relaxed));
        let mut state = self.lock();
        self.queued.iter().for_each(|queued| _ = queued.fetch_sub(1, Relaxed));
        if state.is_broken {
            return Err(Error::Poisoned.into());
        }
        let unwinding = OnPanic(&mut state);
        let outcome = work(unwinding.0).and_then(|done| {
            // A transaction that does not fit must fail alone, and not in a sync that it shares.
            let engine = &mut unwinding.0.engine;
            self.queued.as_ref().map_or(Ok(()), |_| engine.prepare())?;
            Ok(engine.commit().map(|()| done)?)
        });
        std::mem::forget(unwinding);
        if outcome.is_err() {
            // The error that led here is the one to report.
            let _ = state.engine.rollback();
        }
        let is_followed = self.queued.as_ref().is_some_and(|queued| queued.load(Relaxed) > 0);
        let synced = if is_followed { Self::join_group(state) } else { state.sync() };
        synced.map_err(E::from).and(outcome)
    }

    fn join_group(mut state: Exclusive) -> Result<()> {
        let group = Arc::clone(state.group.get_or_insert_default());
        if Arc::strong_count(&group) > LARGEST_GROUP {
            return state.sync();
        }
        drop(state);
        group.wait().as_ref().map_err(Error::duplicate).copied()
    }

    pub fn close(&mut self) -> Result<()> {
        let state = self.state.get_mut().unwrap_or_else(PoisonError::into_inner);
        if state.is_broken { Err(Error::Poisoned) } else { state.engine.close() }
    }

    /// A panic has been rolled back by the time the lock is free, so poison means nothing.
    #[inline]
    fn lock(&self) -> Exclusive<'_> {
        self.state.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    /// The engine, to write `key` with.
    #[inline]
    pub fn writing(&mut self, key: &[u8]) -> &mut dyn Engine {
        if let Some(watched) = &mut self.watched {
            watched.insert(key.to_vec());
        }
        &mut *self.engine
    }

    pub fn unpin(&mut self, pin: Pin) {
        // A failure leaves the space pinned until the store is reopened, and loses nothing.
        let _ = self.engine.unpin(pin);
    }

    #[inline]
    fn sync(&mut self) -> Result<()> {
        let outcome = self.engine.sync();
        if let Some(group) = self.group.take() {
            group.get_or_init(|| outcome.as_ref().map_err(Error::duplicate).copied());
        }
        outcome
    }
}

/// Rolls back, and releases the commits that were counting on this writer's sync.
struct OnPanic<'a>(&'a mut State);

impl Drop for OnPanic<'_> {
    fn drop(&mut self) {
        let _ = self.0.engine.rollback().and_then(|()| self.0.sync());
        self.0.group.take().inspect(|group| _ = group.set(Err(Error::Poisoned)));
    }
}

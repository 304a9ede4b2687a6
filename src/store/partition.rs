//! One engine behind a lock, whose concurrent commits share a sync.
//!
//! Nobody learns of a commit before it is durable: a reader that finds some waiting does their
//! sync itself.

use super::backlog::Watched;
use super::line::{Group, Line};
use super::spanning::Gate;
use crate::{Error, Result};
use nvstore_engine_core::{Engine, Pin};
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

/// Aligned so that the locks of two partitions never share a line.
#[repr(align(128))]
pub struct Partition {
    state: RwLock<State>,
    /// `None` where a sync is too quick to share.
    line: Option<Line>,
    gate: Gate,
}

pub struct State {
    pub engine: Box<dyn Engine>,
    /// The keys written since a backup or compaction last asked, while one runs.
    pub watched: Option<Box<Watched>>,
    /// A commit reached some partitions and not others, so only recovery can give a whole state.
    pub is_broken: bool,
    /// The engine holds open writes of a batch across partitions. Others wait at the gate.
    pub is_claimed: bool,
    group: Group,
}

pub type Shared<'a> = RwLockReadGuard<'a, State>;
pub type Exclusive<'a> = RwLockWriteGuard<'a, State>;

impl Partition {
    pub fn new(engine: Box<dyn Engine>, shares_syncs: bool, gate: Gate) -> Self {
        let group = Group::default();
        let state = State { engine, watched: None, is_broken: false, is_claimed: false, group };
        Self { state: RwLock::new(state), line: shares_syncs.then(Line::default), gate }
    }

    /// Locks out writers. Everything that can be read is durable.
    #[inline]
    pub fn read(&self) -> Result<Shared<'_>> {
        let state = self.state.read().unwrap_or_else(PoisonError::into_inner);
        if state.group.is_empty() && !state.is_broken && !state.is_claimed {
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
        settled(self.lock())
    }

    /// Like [`Partition::exclusive`], for a member of the batch that may have claimed it.
    pub fn exclusive_for_batch(&self) -> Result<Exclusive<'_>> {
        settled(self.lock_even_if_claimed())
    }

    /// Runs `work` as one transaction, and returns when that and all that it saw are durable.
    #[inline]
    pub fn transact<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&mut State) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut state = match &self.line {
            Some(line) => line.queue(|| self.lock()),
            None => self.lock(),
        };
        if state.is_broken {
            return Err(Error::Poisoned.into());
        }
        let unwinding = OnPanic(&mut state);
        let outcome = work(unwinding.0).and_then(|done| {
            // A transaction that does not fit must fail alone, and not in a sync that it shares.
            let engine = &mut unwinding.0.engine;
            self.line.as_ref().map_or(Ok(()), |_| engine.prepare())?;
            Ok(engine.commit().map(|()| done)?)
        });
        std::mem::forget(unwinding);
        if outcome.is_err() {
            // The error that led here is the one to report.
            let _ = state.engine.rollback();
        }
        let synced = match &self.line {
            Some(line) => Self::share_sync(line, state),
            None => state.engine.sync(),
        };
        synced.map_err(E::from).and(outcome)
    }

    fn share_sync(line: &Line, mut state: Exclusive) -> Result<()> {
        if line.is_followed(&state.group) {
            let ticket = state.group.join();
            drop(state);
            return ticket.wait();
        }
        let mut group = std::mem::take(&mut state.group);
        let outcome = line.serve(group.len(), || state.engine.sync());
        // Unlocked first, so that those who wake do not find the lock taken.
        drop(state);
        group.end(&outcome);
        outcome
    }

    pub fn close(&mut self) -> Result<()> {
        let state = self.state.get_mut().unwrap_or_else(PoisonError::into_inner);
        if state.is_broken { Err(Error::Poisoned) } else { state.engine.close() }
    }

    #[inline]
    fn lock(&self) -> Exclusive<'_> {
        let state = self.lock_even_if_claimed();
        if !state.is_claimed {
            return state;
        }
        drop(state);
        self.gate.pass(|| self.lock_even_if_claimed())
    }

    /// A panic has been rolled back by the time the lock is free, so poison means nothing.
    #[inline]
    fn lock_even_if_claimed(&self) -> Exclusive<'_> {
        self.state.write().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Syncs for the commits that are waiting, and refuses a broken partition.
fn settled(mut state: Exclusive) -> Result<Exclusive> {
    if !state.group.is_empty() {
        let outcome = state.engine.sync();
        state.group.end(&outcome);
    }
    if state.is_broken { Err(Error::Poisoned) } else { Ok(state) }
}

impl State {
    /// The engine, to write `key` with.
    #[inline]
    pub fn writing(&mut self, key: &[u8]) -> &mut dyn Engine {
        if let Some(watched) = &mut self.watched {
            watched.note(key);
        }
        &mut *self.engine
    }

    pub fn unpin(&mut self, pin: Pin) {
        // A failure leaves the space pinned until the store is reopened, and loses nothing.
        let _ = self.engine.unpin(pin);
    }
}

/// Rolls back, and releases the commits that were counting on this writer's sync.
struct OnPanic<'a>(&'a mut State);

impl Drop for OnPanic<'_> {
    fn drop(&mut self) {
        let State { engine, group, .. } = self.0;
        group.end(&engine.rollback().map_err(Error::in_doubt).and_then(|()| engine.sync()));
    }
}

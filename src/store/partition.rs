//! One engine behind a lock, whose concurrent commits share a sync.
//!
//! Nobody learns of a commit before it is durable, unless it was deferred: a reader that finds
//! some waiting does their sync itself.

use super::backlog::Watched;
use super::line::{Group, Line};
use super::window::Window;
use crate::{Error, Result, Ticket};
use nvstore_emulator::Sink;
use nvstore_engine_core::{Engine, Pin};
use std::ops::ControlFlow;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard, TryLockError};

/// Aligned so that the locks of two partitions never share a line.
#[repr(align(128))]
pub struct Partition {
    state: RwLock<State>,
    /// `None` where a sync is too quick to share.
    line: Option<Line>,
}

pub struct State {
    pub engine: Box<dyn Engine>,
    /// The keys written since a backup or compaction last asked, while one runs.
    pub watched: Option<Box<Watched>>,
    /// Why only recovery can give a whole state: a commit reached some partitions and not others, or
    /// was deferred and then lost.
    broken: Option<Box<Error>>,
    pub claim: Claim,
    group: Group,
    /// The window, while deferred commits wait in the engine.
    deferred: Option<Arc<Window>>,
    sink: Option<Arc<dyn Sink>>,
}

/// What a batch across partitions has left open in the engine. It is the same in all of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Claim {
    Nothing,
    /// Deferred commits only, which may be read.
    Deferred,
    /// Commits whose writers are waiting.
    Awaited,
}

pub type Shared<'a> = RwLockReadGuard<'a, State>;
pub type Exclusive<'a> = RwLockWriteGuard<'a, State>;

impl Partition {
    pub fn new(engine: Box<dyn Engine>, shares_syncs: bool, sink: Option<Arc<dyn Sink>>) -> Self {
        let (watched, broken, group, deferred) = Default::default();
        let state = State { engine, watched, broken, claim: Claim::Nothing, group, deferred, sink };
        Self { state: RwLock::new(state), line: shares_syncs.then(Line::default) }
    }

    #[inline]
    pub fn try_read(&self) -> Option<Shared<'_>> {
        unless_taken(self.state.try_read())
    }

    pub fn try_lock(&self) -> Option<Exclusive<'_>> {
        unless_taken(self.state.try_write())
    }

    pub fn read(&self) -> Shared<'_> {
        self.state.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// A panic has been rolled back by the time the lock is free, so poison means nothing.
    #[inline]
    pub fn lock(&self) -> Exclusive<'_> {
        self.state.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// Locks for [`Partition::transact`] or [`Partition::defer`], one of which has to follow.
    #[inline]
    pub fn queue(&self) -> Exclusive<'_> {
        match &self.line {
            Some(line) => line.queue(|| self.lock()),
            None => self.lock(),
        }
    }

    /// Runs `work` as one transaction, and returns when that and all that it saw are durable.
    #[inline]
    pub fn transact<'a, T, E: From<Error>>(
        &'a self,
        mut state: Exclusive<'a>,
        work: impl FnOnce(&mut State) -> Result<T, E>,
    ) -> Result<T, E> {
        state.ensure_whole()?;
        let shares_sync = self.line.is_some() || state.deferred.is_some();
        let outcome = state.commit(shares_sync, work);
        self.sync(state)?;
        outcome
    }

    /// Runs `work` as one transaction, and syncs only if the window is full or others wait.
    pub fn defer<'a, T, E: From<Error>>(
        &'a self,
        mut state: Exclusive<'a>,
        window: &Arc<Window>,
        work: impl FnOnce(&mut State) -> Result<T, E>,
    ) -> Result<(T, Ticket), E> {
        state.ensure_whole()?;
        let outcome = state.commit(true, work).map(|done| {
            state.deferred.get_or_insert_with(|| window.clone());
            (done, window.issue())
        });
        if window.is_full() {
            state.settle()?;
        } else if !state.group.is_empty() {
            self.sync(state)?;
        }
        outcome
    }

    #[inline(always)]
    fn sync<'a>(&'a self, mut state: Exclusive<'a>) -> Result<()> {
        match &self.line {
            Some(line) => self.share_sync(line, state),
            None => state.sync(),
        }
    }

    fn share_sync<'a>(&'a self, line: &Line, mut state: Exclusive<'a>) -> Result<()> {
        if let Some(place) = line.join(&mut state.group) {
            drop(state);
            state = match place.wait(|| self.try_lock(), |state| &state.group) {
                ControlFlow::Break(outcome) => return outcome,
                ControlFlow::Continue(state) => state,
            };
        }
        let mut group = std::mem::take(&mut state.group);
        let outcome = line.serve(&group, || state.sync());
        // Unlocked first, so that those who wake do not find the lock taken.
        drop(state);
        group.end(&outcome);
        outcome
    }
}

#[inline]
pub fn unless_taken<Guard>(attempt: Result<Guard, TryLockError<Guard>>) -> Option<Guard> {
    match attempt {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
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

    /// Whether no writer is waiting for the sync of something that a reader would see.
    #[inline]
    pub fn is_readable(&self) -> bool {
        self.group.is_empty() && self.claim != Claim::Awaited && !self.is_broken()
    }

    pub fn unpin(&mut self, pin: Pin) {
        // A failure leaves the space pinned until the store is reopened, and loses nothing.
        let _ = self.engine.unpin(pin);
    }

    /// Syncs for the commits that are waiting, and refuses a broken partition.
    pub fn settle(&mut self) -> Result<()> {
        self.ensure_whole()?;
        if self.group.is_empty() && self.deferred.is_none() {
            return Ok(());
        }
        let outcome = self.sync();
        self.group.end(&outcome);
        // A failure that breaks nothing is only for those who waited.
        if self.is_broken() { outcome } else { Ok(()) }
    }

    #[inline]
    pub fn is_broken(&self) -> bool {
        self.broken.is_some()
    }

    /// Refuses every call if `outcome` is an error, and no longer does if it is not.
    pub fn break_unless(&mut self, outcome: &Result<()>) {
        self.broken = outcome.as_ref().err().map(|cause| match cause {
            // Reopening does not help with damage, so that stays the answer.
            Error::Corrupt(_) => Box::new(cause.duplicate()),
            _ => Box::new(Error::Poisoned),
        });
    }

    /// Refuses every call with `cause`, and leaves the commits that are waiting in doubt.
    pub fn break_with(&mut self, cause: &Error) {
        self.broken = Some(Box::new(cause.duplicate()));
        self.group.end(&Err(Error::Unconfirmed(cause.to_string())));
    }

    /// Waits for the sink, if there is one, to have every commit that has been synced.
    #[inline]
    pub fn confirm(&self) -> Result<()> {
        self.sink.as_ref().map_or(Ok(()), |sink| sink.commit())
    }

    #[inline]
    fn ensure_whole(&self) -> Result<()> {
        self.broken.as_ref().map_or(Ok(()), |cause| Err(cause.duplicate()))
    }

    /// Commits what `work` writes, or rolls it back.
    #[inline]
    fn commit<T, E: From<Error>>(
        &mut self,
        shares_sync: bool,
        work: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        let unwinding = OnPanic(self);
        let outcome = work(unwinding.0).and_then(|done| {
            // A transaction that does not fit must fail alone, and not in a sync that it shares.
            let engine = &mut unwinding.0.engine;
            shares_sync.then(|| engine.prepare()).transpose()?;
            Ok(engine.commit().map(|()| done)?)
        });
        std::mem::forget(unwinding);
        if outcome.is_err() {
            // The error that led here is the one to report.
            let _ = self.engine.rollback();
        }
        outcome
    }

    #[inline(always)]
    fn sync(&mut self) -> Result<()> {
        match self.deferred.take() {
            None => self.engine.sync().and_then(|()| self.confirm()),
            Some(window) => self.sync_deferred(&window),
        }
    }

    fn sync_deferred(&mut self, window: &Window) -> Result<()> {
        let outcome = self.engine.sync().and_then(|()| self.confirm());
        // The engine may have dropped commits that were read, and no later one may outlive them.
        self.break_unless(&outcome);
        outcome.map(|()| window.close()).map_err(Error::in_doubt)
    }
}

/// Rolls back, and releases the commits that were counting on this writer's sync.
struct OnPanic<'a>(&'a mut State);

impl Drop for OnPanic<'_> {
    fn drop(&mut self) {
        let rolled_back = self.0.engine.rollback().map_err(Error::in_doubt);
        let outcome = rolled_back.and_then(|()| self.0.sync());
        self.0.group.end(&outcome);
    }
}

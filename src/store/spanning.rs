//! Transactions over several partitions, which share their syncs in *batches*.
//!
//! A batch is one open transaction in the engines. Each writer in line adds its own writes, and the
//! last commits them all. If a writer fails, the engines roll back and the earlier writes are made
//! again. The partitions stay *claimed* while their locks pass from one writer to the next, and
//! while deferred commits wait. Anyone else who needs them commits the batch first.

use super::intent::Intent;
use super::line::{Group, Line};
use super::meta::partition_of;
use super::partition::{Claim, Exclusive, State, unless_taken};
use super::turns::Caller;
use super::writer::{Transaction, Writer, Writes};
use super::{Store, lock};
use crate::{Error, Result, Ticket};
use nvstore_engine_core::journal::Op;
use std::mem::take;
use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Mutex, MutexGuard};

/// A batch with this many bytes of writes takes no more, since a failure makes them again.
const BATCH_BYTES: usize = 1 << 20;

pub struct Spanning {
    /// Locked before the partitions.
    batch: Mutex<Batch>,
    /// `None` where a sync is too quick to share.
    line: Option<Line>,
}

#[derive(Default)]
struct Batch {
    writes: Writes,
    group: Group,
}

/// When a transaction has to be durable.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Due {
    OnReturn,
    Later,
}

impl Spanning {
    pub fn new(shares_syncs: bool) -> Self {
        Self { batch: Mutex::default(), line: shares_syncs.then(Line::default) }
    }
}

impl Store {
    /// Locks out everyone, with nothing waiting for a sync.
    pub(super) fn lock_all(&self) -> Result<Vec<Exclusive<'_>>> {
        let reopen = || self.open_batch(lock(&self.spanning.batch));
        let (mut open, mut group) = self.turns.take(Caller::Reader, reopen)?;
        let outcome = open.commit(!group.is_empty());
        group.end(&outcome);
        // A failure that breaks nothing is only for those who waited.
        outcome
            .or_else(|error| if open.partitions[0].is_broken() { Err(error) } else { Ok(()) })?;
        open.roll_back();
        Ok(take(&mut open.partitions))
    }

    /// Runs a user's `work` as one transaction. Unless it is due later, returns when it and all
    /// that it saw are durable.
    pub(super) fn write_across<T, E: From<Error>>(
        &self,
        due: Due,
        work: impl FnOnce(&mut dyn Writer) -> Result<T, E>,
    ) -> Result<(T, Ticket), E> {
        let Spanning { batch, line } = &self.spanning;
        let (mut open, mut group) = self.turns.take(Caller::WriterOfAll, || {
            self.open_batch(match line {
                Some(line) => line.queue(|| lock(batch)),
                None => lock(batch),
            })
        })?;

        let (members, len) = (open.writes.members, open.writes.encoded.len());
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let done = Transaction::run(&mut open.partitions, Some(&mut open.writes), work)?;
            open.reserve()?;
            Ok((done, if due == Due::Later { self.window.issue() } else { self.window.durable() }))
        }));
        let mut synced = Ok(());
        if !matches!(outcome, Ok(Ok(_))) {
            let mut encoded = open.roll_back();
            encoded.truncate(len);
            synced = open.redo(Writes { members, encoded });
        }

        let len = open.writes.encoded.len();
        let has_room = synced.is_ok() && len < BATCH_BYTES && !self.window.is_full();
        if has_room && due == Due::Later && group.is_empty() {
            open.leave(Claim::Deferred, group);
        } else if let Some(line) = line.as_ref().filter(|_| has_room && len > 0)
            && let Some(place) = line.join(&mut group)
        {
            open.leave(Claim::Awaited, group);
            synced = match place.wait(|| unless_taken(batch.try_lock()), |batch| &batch.group) {
                ControlFlow::Break(outcome) => outcome,
                ControlFlow::Continue(slot) => {
                    self.open_batch(slot).and_then(|(open, group)| open.finish(group, Ok(())))
                }
            };
        } else {
            synced = open.finish(group, synced);
        }
        let outcome = outcome.unwrap_or_else(|panic| resume_unwind(panic));
        synced.map_err(E::from).and(outcome)
    }

    fn open_batch<'a>(&'a self, mut slot: MutexGuard<'a, Batch>) -> Result<(Open<'a>, Group)> {
        let Batch { writes, group } = take(&mut *slot);
        let mut partitions = Vec::with_capacity(self.partitions.len());
        for partition in &self.partitions {
            let mut state = partition.lock();
            state.settle()?;
            state.claim = Claim::Nothing;
            partitions.push(state);
        }
        Ok((Open { store: self, intent: lock(&self.intent), partitions, writes, slot }, group))
    }
}

/// All partitions, locked, and the writes that are open in them. Dropping it rolls those back.
struct Open<'a> {
    store: &'a Store,
    intent: MutexGuard<'a, Option<Intent>>,
    partitions: Vec<Exclusive<'a>>,
    writes: Writes,
    /// Last, so that the next writer finds the partitions free.
    slot: MutexGuard<'a, Batch>,
}

impl Open<'_> {
    /// Unlocks, and leaves the writes open.
    fn leave(mut self, claim: Claim, group: Group) {
        self.each(|state| state.claim = claim);
        *self.slot = Batch { writes: take(&mut self.writes), group };
    }

    /// Commits if all is well `so_far`, unlocks, and tells the group.
    fn finish(mut self, mut group: Group, so_far: Result<()>) -> Result<()> {
        let outcome = so_far.and_then(|()| match &self.store.spanning.line {
            Some(line) => line.serve(&group, || self.commit(true)),
            None => self.commit(true),
        });
        drop(self);
        group.end(&outcome);
        outcome
    }

    /// Finds all the space that the commit needs, so that a transaction that does not fit fails
    /// alone.
    fn reserve(&mut self) -> Result<()> {
        let Writes { members, ref encoded } = self.writes;
        match self.intent.as_mut().filter(|_| members.are_several()) {
            Some(intent) => intent.reserve(&mut self.partitions, members, encoded.len()),
            None => members.iter().try_for_each(|index| self.partitions[index].engine.prepare()),
        }
    }

    /// Commits and syncs what was reserved, atomically through the intent file if it has several
    /// members. If `is_awaited`, a sink has to confirm it even if nothing was written.
    fn commit(&mut self, is_awaited: bool) -> Result<()> {
        // Once there is an intent a crash may finish the commit, so nothing else may come before it.
        // Deferred commits have been read, so no later one may outlive them.
        let (members, has_deferred) = (self.writes.members, !self.store.window.is_empty());
        if has_deferred {
            self.or_break(|open| {
                open.commit_members().and_then(|()| open.partitions[0].confirm())
            })?;
            self.store.window.close();
            return Ok(());
        } else if members.are_several() {
            self.or_break(Self::commit_members)?;
        } else {
            self.commit_members()?;
        }
        if is_awaited { self.partitions[0].confirm() } else { Ok(()) }
    }

    /// Leaves every partition broken unless `work` succeeds.
    fn or_break(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.each(|state| state.break_unless(&Err(Error::Poisoned)));
        let outcome = work(self).map_err(Error::in_doubt);
        self.each(|state| state.break_unless(&outcome));
        outcome
    }

    fn commit_members(&mut self) -> Result<()> {
        let members = self.writes.members;
        let mut intent = self.intent.as_mut().filter(|_| members.are_several());
        intent.iter_mut().try_for_each(|file| file.persist(members, &self.writes.encoded))?;
        for index in members.iter() {
            self.partitions[index].engine.commit()?;
            self.partitions[index].engine.sync()?;
        }
        intent.into_iter().for_each(Intent::trim);
        self.writes = Writes::default();
        Ok(())
    }

    /// Returns the writes that it undid.
    fn roll_back(&mut self) -> Vec<u8> {
        let Writes { members, encoded } = take(&mut self.writes);
        for index in members.iter() {
            // The error that led here is the one to report.
            let _ = self.partitions[index].engine.rollback();
        }
        encoded
    }

    fn redo(&mut self, writes: Writes) -> Result<()> {
        self.writes = writes;
        let applied = Op::decode_each(&self.writes.encoded, &mut |op| {
            let index = partition_of(op.key(), self.partitions.len());
            op.apply(self.partitions[index].writing(op.key())).map(drop)
        });
        let redone = applied.and_then(|()| self.reserve());
        if !self.store.window.is_empty() {
            self.each(|state| state.break_unless(&redone));
        }
        redone
    }

    fn each(&mut self, change: impl Fn(&mut State)) {
        self.partitions.iter_mut().for_each(|state| change(state));
    }
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.roll_back();
    }
}

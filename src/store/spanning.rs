//! Transactions over several partitions, which share their syncs in *batches*.
//!
//! A batch is one open transaction in the engines. Each writer in line adds its own writes, and the
//! last commits them all. If a writer fails, the engines roll back and the earlier writes are made
//! again. While the locks pass from one writer to the next, the partitions are *claimed*: anyone
//! else waits at a gate, which the batch's first writer holds until the batch has ended.

use super::intent::Intent;
use super::line::{Group, Line};
use super::meta::partition_of;
use super::partition::{Exclusive, Partition};
use super::writer::{Transaction, Writer, Writes};
use super::{Store, lock};
use crate::{Error, Result};
use nvstore_engine_core::journal::Op;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex, PoisonError, RwLock};

/// A batch with this many bytes of writes takes no more, since a failure makes them again.
const BATCH_BYTES: usize = 1 << 20;

pub struct Spanning {
    /// Locked before the gate and the partitions.
    batch: Mutex<Batch>,
    /// `None` where a sync is too quick to share.
    line: Option<Line>,
    gate: Gate,
}

#[derive(Default)]
struct Batch {
    writes: Writes,
    group: Group,
}

#[derive(Clone, Default)]
pub struct Gate(Arc<RwLock<()>>);

impl Gate {
    /// Runs `lock` at a time when no partition is claimed.
    #[cold]
    pub fn pass<Guard>(&self, lock: impl FnOnce() -> Guard) -> Guard {
        let _open = self.0.read().unwrap_or_else(PoisonError::into_inner);
        lock()
    }
}

impl Spanning {
    pub fn new(shares_syncs: bool) -> Self {
        let line = shares_syncs.then(Line::default);
        Self { batch: Mutex::default(), line, gate: Gate::default() }
    }

    pub fn gate(&self) -> Gate {
        self.gate.clone()
    }
}

impl Store {
    /// Runs a user's `work` as one transaction, and returns when that and all that it saw are
    /// durable.
    pub(super) fn write_across<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&mut dyn Writer) -> Result<T, E>,
    ) -> Result<T, E> {
        let Spanning { batch, line, gate } = &self.spanning;
        let mut slot = line.as_ref().map_or_else(|| lock(batch), |line| line.queue(|| lock(batch)));
        let Batch { writes, mut group } = std::mem::take(&mut *slot);
        let _shut =
            group.is_empty().then(|| gate.0.write().unwrap_or_else(PoisonError::into_inner));
        let locked = self.partitions.iter().map(Partition::exclusive_for_batch);
        let mut open = Open { partitions: locked.collect::<Result<_>>()?, writes };
        open.set_claimed(false);
        let mut kept_intent = lock(&self.intent);
        let intent = kept_intent.as_mut().expect("several partitions have an intent file");

        let (members, len) = (open.writes.members, open.writes.encoded.len());
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let done = Transaction::run(&mut open.partitions, Some(&mut open.writes), work)?;
            Ok(open.reserve(intent).map(|()| done)?)
        }));
        let mut synced = Ok(());
        if !matches!(outcome, Ok(Ok(_))) {
            let mut encoded = open.roll_back();
            encoded.truncate(len);
            synced = open.redo(Writes { members, encoded }, intent);
        }

        let has_room = synced.is_ok() && (1..BATCH_BYTES).contains(&open.writes.encoded.len());
        if has_room && line.as_ref().is_some_and(|line| line.is_followed(&group)) {
            let ticket = group.join();
            open.set_claimed(true);
            *slot = Batch { writes: std::mem::take(&mut open.writes), group };
            drop((kept_intent, open, slot));
            synced = ticket.wait();
        } else {
            synced = synced.and_then(|()| match line {
                Some(line) => line.serve(group.len(), || open.commit(intent)),
                None => open.commit(intent),
            });
            drop((kept_intent, open, slot));
            group.end(&synced);
        }
        let outcome = outcome.unwrap_or_else(|panic| resume_unwind(panic));
        synced.map_err(E::from).and(outcome)
    }
}

/// All partitions, locked, and the writes that are open in them. Dropping it rolls those back.
struct Open<'a> {
    partitions: Vec<Exclusive<'a>>,
    writes: Writes,
}

impl Open<'_> {
    fn set_claimed(&mut self, is_claimed: bool) {
        self.partitions.iter_mut().for_each(|state| state.is_claimed = is_claimed);
    }

    /// Finds all the space that the commit needs, so that a transaction that does not fit fails
    /// alone.
    fn reserve(&mut self, intent: &mut Intent) -> Result<()> {
        let Writes { members, ref encoded } = self.writes;
        if members.are_several() {
            return intent.reserve(&mut self.partitions, members, encoded.len());
        }
        members.iter().try_for_each(|index| self.partitions[index].engine.prepare())
    }

    /// Commits and syncs what was reserved, atomically through `intent` if it has several members.
    fn commit(&mut self, intent: &mut Intent) -> Result<()> {
        if !self.writes.members.are_several() {
            return self.commit_each();
        }
        // From here a crash may finish the commit, so nothing else may come before it.
        self.partitions.iter_mut().for_each(|state| state.is_broken = true);
        intent
            .persist(self.writes.members, &self.writes.encoded)
            .and_then(|()| self.commit_each())
            .map_err(Error::in_doubt)?;
        self.partitions.iter_mut().for_each(|state| state.is_broken = false);
        intent.trim();
        Ok(())
    }

    fn commit_each(&mut self) -> Result<()> {
        for index in self.writes.members.iter() {
            self.partitions[index].engine.commit()?;
            self.partitions[index].engine.sync()?;
        }
        self.writes = Writes::default();
        Ok(())
    }

    /// Returns the writes that it undid.
    fn roll_back(&mut self) -> Vec<u8> {
        let Writes { members, encoded } = std::mem::take(&mut self.writes);
        for index in members.iter() {
            // The error that led here is the one to report.
            let _ = self.partitions[index].engine.rollback();
        }
        encoded
    }

    fn redo(&mut self, writes: Writes, intent: &mut Intent) -> Result<()> {
        self.writes = writes;
        Op::decode_each(&self.writes.encoded, &mut |op| {
            let index = partition_of(op.key(), self.partitions.len());
            op.apply(self.partitions[index].writing(op.key())).map(drop)
        })?;
        self.reserve(intent)
    }
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.roll_back();
    }
}

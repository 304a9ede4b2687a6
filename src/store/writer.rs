//! An open write transaction over locked partitions.

use super::intent::{Intent, Members};
use super::meta::partition_of;
use super::partition::State;
use super::view::View;
use crate::iter::Source;
use crate::{Error, Result};
use nvstore_engine_core::journal::Op;
use nvstore_engine_core::{Direction, KeyRange, Visitor};
use std::ops::DerefMut;

/// What a write transaction can do. Keys include their table's prefix.
pub trait Writer: Source {
    /// Returns whether the key had a value, or for a put `true`.
    fn write(&mut self, op: Op) -> Result<bool>;
    /// Keeps the transaction from committing.
    fn fail(&mut self, error: &Error);
}

pub struct Transaction<'a, L: DerefMut<Target = State>> {
    partitions: &'a mut [L],
    /// Those that have been written to, and that are rolled back if this is dropped.
    open: Members,
    /// The writes, kept in case they span partitions.
    writes: Vec<u8>,
    /// A write that failed half way, which the caller may have ignored.
    failure: Option<Error>,
}

impl<'a, L: DerefMut<Target = State>> Transaction<'a, L> {
    pub fn new(partitions: &'a mut [L]) -> Self {
        Self { partitions, open: Members::default(), writes: Vec::new(), failure: None }
    }

    /// Leaves the commit of its one partition to the caller.
    pub fn hand_over(mut self) -> Result<()> {
        self.open = Members::default();
        self.failure.take().map_or(Ok(()), Err)
    }

    /// Commits and syncs, atomically through `intent` if several partitions were written to.
    pub fn commit(mut self, intent: &mut Intent) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err)?;
        let members = self.open;
        if members.iter().nth(1).is_none() {
            return self.commit_each();
        }
        intent.reserve(self.partitions, members, self.writes.len())?;
        // From here a crash may finish the commit, so nothing else may come before it.
        self.partitions.iter_mut().for_each(|state| state.is_broken = true);
        intent
            .persist(members, &self.writes)
            .and_then(|()| self.commit_each())
            .map_err(Error::in_doubt)?;
        self.partitions.iter_mut().for_each(|state| state.is_broken = false);
        intent.trim();
        Ok(())
    }

    fn commit_each(&mut self) -> Result<()> {
        for index in self.open.iter() {
            self.partitions[index].engine.commit()?;
            self.partitions[index].engine.sync()?;
        }
        self.open = Members::default();
        Ok(())
    }
}

impl<L: DerefMut<Target = State>> Drop for Transaction<'_, L> {
    fn drop(&mut self) {
        for index in self.open.iter() {
            // The error that led here is the one to report.
            let _ = self.partitions[index].engine.rollback();
        }
    }
}

impl<L: DerefMut<Target = State> + Sync> Source for Transaction<'_, L> {
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        self.ensure_whole()?;
        View(self.partitions).get(key, value)
    }

    fn scan(&self, range: KeyRange, direction: Direction, visit: &mut Visitor) -> Result<()> {
        self.ensure_whole()?;
        View(self.partitions).scan(range, direction, visit)
    }
}

impl<L: DerefMut<Target = State>> Transaction<'_, L> {
    fn ensure_whole(&self) -> Result<()> {
        self.failure.as_ref().map_or(Ok(()), |failure| Err(failure.duplicate()))
    }
}

impl<L: DerefMut<Target = State> + Sync> Writer for Transaction<'_, L> {
    fn write(&mut self, op: Op) -> Result<bool> {
        self.ensure_whole()?;
        let index = partition_of(op.key(), self.partitions.len());
        self.open.insert(index);
        let outcome = op.apply(self.partitions[index].writing(op.key())).and_then(|changed| {
            let is_kept = changed && self.partitions.len() > 1;
            if is_kept { op.encode(&mut self.writes).map(|()| true) } else { Ok(changed) }
        });
        outcome.inspect_err(|error| {
            if !matches!(error, Error::TooLarge { .. } | Error::Invalid(_)) {
                self.fail(error);
            }
        })
    }

    fn fail(&mut self, error: &Error) {
        self.failure = Some(error.duplicate());
    }
}

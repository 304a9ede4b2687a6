//! An open write transaction over locked partitions.

use super::intent::Members;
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

/// The open writes to several partitions.
#[derive(Default)]
pub struct Writes {
    /// The partitions that have been written to.
    pub members: Members,
    pub encoded: Vec<u8>,
}

pub struct Transaction<'a, L> {
    partitions: &'a mut [L],
    /// `None` with one partition.
    writes: Option<&'a mut Writes>,
    /// A write that failed half way, which the caller may have ignored.
    failure: Option<Error>,
}

impl<'a, L: DerefMut<Target = State> + Sync> Transaction<'a, L> {
    /// Runs a user's `work`, and leaves the commit or rollback to the caller.
    pub fn run<T, E: From<Error>>(
        partitions: &'a mut [L],
        writes: Option<&'a mut Writes>,
        work: impl FnOnce(&mut dyn Writer) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut transaction = Self { partitions, writes, failure: None };
        let outcome = work(&mut transaction)?;
        transaction.failure.map_or(Ok(outcome), |failure| Err(failure.into()))
    }

    #[inline]
    fn ensure_whole(&self) -> Result<()> {
        self.failure.as_ref().map_or(Ok(()), |failure| Err(failure.duplicate()))
    }

    #[inline]
    fn apply(&mut self, op: Op) -> Result<bool> {
        let index = partition_of(op.key(), self.partitions.len());
        let engine = self.partitions[index].writing(op.key());
        let Some(writes) = &mut self.writes else { return op.apply(engine) };
        writes.members.insert(index);
        if op.apply(engine)? { op.encode(&mut writes.encoded).map(|()| true) } else { Ok(false) }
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

impl<L: DerefMut<Target = State> + Sync> Writer for Transaction<'_, L> {
    fn write(&mut self, op: Op) -> Result<bool> {
        self.ensure_whole()?;
        self.apply(op).inspect_err(|error| {
            if !matches!(error, Error::TooLarge { .. } | Error::Invalid(_)) {
                self.fail(error);
            }
        })
    }

    fn fail(&mut self, error: &Error) {
        self.failure = Some(error.duplicate());
    }
}

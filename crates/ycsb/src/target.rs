//! What the driver needs of a store, and how an engine provides it.

use crate::Result;
use nvstore_engine_core::{Direction, Engine, KeyRange};
use std::ops::ControlFlow;

/// A store that scripts can be played against. Each write is a transaction of its own.
pub trait Target {
    /// Replaces the contents of `value` with the key's value, or returns `false`.
    fn get(&mut self, key: &[u8], value: &mut Vec<u8>) -> Result<bool>;

    /// Sets the key's value.
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()>;

    /// Overwrites part of the key's value, or returns `false` if there is none.
    fn patch(&mut self, key: &[u8], offset: usize, bytes: &[u8]) -> Result<bool>;

    /// Visits up to `limit` records in key order from `start`. The limit is at least one.
    fn scan(&mut self, start: &[u8], limit: usize, visit: impl FnMut(&[u8], &[u8])) -> Result<()>;

    /// Makes durable any writes that are not yet. Every timed script ends with this.
    fn settle(&mut self) -> Result<()> {
        Ok(())
    }
}

/// An engine that commits each write, and syncs once for each group of commits.
pub struct GroupCommit<'a> {
    engine: &'a mut dyn Engine,
    group: u32,
    unsynced: u32,
}

impl<'a> GroupCommit<'a> {
    /// With a `group` of one, each write is durable when it returns.
    pub fn new(engine: &'a mut dyn Engine, group: u32) -> Self {
        Self { engine, group, unsynced: 0 }
    }

    pub(crate) fn engine(&self) -> &dyn Engine {
        self.engine
    }

    #[inline]
    fn commit(&mut self) -> Result<()> {
        self.engine.commit()?;
        self.unsynced += 1;
        if self.unsynced >= self.group { self.settle() } else { Ok(()) }
    }
}

impl Target for GroupCommit<'_> {
    #[inline]
    fn get(&mut self, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        Ok(self.engine.get(key, value)?)
    }

    #[inline]
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.engine.put(key, value)?;
        self.commit()
    }

    #[inline]
    fn patch(&mut self, key: &[u8], offset: usize, bytes: &[u8]) -> Result<bool> {
        let found = self.engine.patch(key, offset, bytes)?;
        self.commit().map(|()| found)
    }

    fn scan(
        &mut self,
        start: &[u8],
        limit: usize,
        mut visit: impl FnMut(&[u8], &[u8]),
    ) -> Result<()> {
        let mut left = limit;
        let mut visit_until_limit = |key: &[u8], value: &[u8]| {
            visit(key, value);
            left = left.saturating_sub(1);
            if left == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        let range = KeyRange::starting_at(start);
        Ok(self.engine.scan(range, Direction::Forward, &mut visit_until_limit)?)
    }

    #[inline]
    fn settle(&mut self) -> Result<()> {
        if std::mem::take(&mut self.unsynced) > 0 {
            self.engine.sync()?;
        }
        Ok(())
    }
}

//! Puts work that the lab's operations never ask for, such as snapshots, between an engine's syncs.

use nvstore_engine_core::{Direction, Engine, Event, KeyRange, Result, Visitor};

/// The extra work.
pub trait Meddler: Send + Sync {
    /// Syncs the engine, and does more before or after.
    fn sync(&mut self, engine: &mut dyn Engine) -> Result<()>;

    /// How often it has done each kind of work, for [`Tally::reached`](crate::Tally::reached).
    fn events(&self) -> Vec<Event> {
        Vec::new()
    }
}

/// An engine whose syncs go through a meddler, which is dropped first.
pub struct Meddled<M>(pub M, pub Box<dyn Engine>);

impl<M: Meddler> Engine for Meddled<M> {
    fn sync(&mut self) -> Result<()> {
        self.0.sync(&mut *self.1)
    }

    fn events(&self) -> Vec<Event> {
        [self.0.events(), self.1.events()].concat()
    }

    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        self.1.get(key, value)
    }

    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.1.put(key, value)
    }

    fn patch(&mut self, key: &[u8], offset: usize, bytes: &[u8]) -> Result<bool> {
        self.1.patch(key, offset, bytes)
    }

    fn delete(&mut self, key: &[u8]) -> Result<bool> {
        self.1.delete(key)
    }

    fn commit(&mut self) -> Result<()> {
        self.1.commit()
    }

    fn rollback(&mut self) -> Result<()> {
        self.1.rollback()
    }

    fn scan(&self, range: KeyRange, direction: Direction, visit: &mut Visitor) -> Result<()> {
        self.1.scan(range, direction, visit)
    }

    fn check(&self) -> Result<()> {
        self.1.check()
    }

    fn close(&mut self) -> Result<()> {
        self.1.close()
    }
}

//! An open write transaction.

use crate::iter::Source;
use crate::{Error, Result};
use nvstore_engine_core::{Direction, Engine, KeyRange, Visitor};

/// What a write transaction can do. Keys include their table's prefix.
pub trait Writer: Source {
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()>;
    fn patch(&mut self, key: &[u8], offset: usize, bytes: &[u8]) -> Result<bool>;
    fn delete(&mut self, key: &[u8]) -> Result<bool>;
}

/// Rolls back when dropped, unless it has committed.
pub struct Transaction<'a> {
    pub engine: &'a mut dyn Engine,
    /// A write that failed half way, which the caller may have ignored.
    failure: Option<Error>,
    is_open: bool,
}

impl<'a> Transaction<'a> {
    #[inline]
    pub fn new(engine: &'a mut dyn Engine) -> Self {
        Self { engine, failure: None, is_open: true }
    }

    #[inline]
    pub fn commit(&mut self) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err)?;
        self.engine.commit()?;
        self.is_open = false;
        self.engine.sync()
    }

    fn write<T>(&mut self, write: impl FnOnce(&mut dyn Engine) -> Result<T>) -> Result<T> {
        write(self.engine).inspect_err(|error| {
            if !matches!(error, Error::TooLarge { .. } | Error::Invalid(_)) {
                self.failure = Some(Error::Poisoned);
            }
        })
    }
}

impl Drop for Transaction<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.is_open {
            // The error that led here is the one to report.
            let _ = self.engine.rollback();
        }
    }
}

impl Source for Transaction<'_> {
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        self.engine.get(key, value)
    }

    fn scan(&self, range: KeyRange, direction: Direction, visit: &mut Visitor) -> Result<()> {
        self.engine.scan(range, direction, visit)
    }
}

impl Writer for Transaction<'_> {
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.write(|engine| engine.put(key, value))
    }

    fn patch(&mut self, key: &[u8], offset: usize, bytes: &[u8]) -> Result<bool> {
        self.write(|engine| engine.patch(key, offset, bytes))
    }

    fn delete(&mut self, key: &[u8]) -> Result<bool> {
        self.write(|engine| engine.delete(key))
    }
}

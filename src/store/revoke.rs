//! Takes a store's files away from its handles, for a mirror that is about to change them.

use super::{Store, lock};
use crate::{Error, Result};
use nvstore_engine_core::Engine;

/// Readers that overlap could keep a single attempt from ever finding the lock free.
const ATTEMPTS: usize = 1000;

impl Store {
    /// Makes every call fail with `cause`. Waits for nobody, and says whether the files are free:
    /// they are not while a call is under way or a snapshot lives.
    pub fn try_revoke(&self, cause: &Error) -> bool {
        let lock_each = |index: usize| {
            let mut state = (0..ATTEMPTS).find_map(|_| self.partitions[index].try_lock())?;
            state.break_with(cause);
            Some(state)
        };
        let locked = Vec::from_iter(self.indexes().filter_map(lock_each));
        let no_copy_is_being_made = self.meta.try_lock();
        if locked.len() < self.partitions.len()
            || no_copy_is_being_made.is_err()
            || self.pins.any_are_alive()
        {
            return false;
        }
        locked.into_iter().for_each(|mut state| state.engine = Box::new(Revoked));
        *lock(&self.intent) = None;
        true
    }

    /// Whether only recovery can make the store writable again.
    pub fn needs_reopening(&self) -> bool {
        let mut idle = self.partitions.iter().filter_map(|partition| partition.try_lock());
        idle.any(|mut state| {
            state.is_broken() || matches!(state.engine.prepare(), Err(Error::Poisoned))
        })
    }
}

/// Stands in a broken partition, where nothing calls it.
struct Revoked;

impl Engine for Revoked {
    fn get(&self, _: &[u8], _: &mut Vec<u8>) -> Result<bool> {
        Err(Error::Poisoned)
    }

    fn put(&mut self, _: &[u8], _: &[u8]) -> Result<()> {
        Err(Error::Poisoned)
    }

    fn delete(&mut self, _: &[u8]) -> Result<bool> {
        Err(Error::Poisoned)
    }

    fn sync(&mut self) -> Result<()> {
        Err(Error::Poisoned)
    }
}

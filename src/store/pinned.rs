//! A state of the store that is kept while writers move on.

use super::meta::partition_of;
use super::partition::Exclusive;
use super::view::merge;
use super::{Store, lock};
use crate::Result;
use crate::iter::Source;
use nvstore_engine_core::{Direction, KeyRange, Pin, Reader, Visitor};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

/// A store's snapshots. One can be dropped anywhere, even inside a transaction, so it only leaves
/// its pins here for the next writer.
#[derive(Default)]
pub struct Pins {
    /// Snapshots whose pins the engines still hold.
    held: AtomicUsize,
    released: Mutex<Vec<Vec<Pin>>>,
    has_released: AtomicBool,
}

impl Pins {
    #[inline]
    pub fn has_released(&self) -> bool {
        self.has_released.load(Ordering::Relaxed)
    }

    pub fn any_are_held(&self) -> bool {
        self.held.load(Ordering::SeqCst) > 0
    }

    /// Whether one has not been dropped yet.
    pub fn any_are_alive(&self) -> bool {
        self.held.load(Ordering::SeqCst) > lock(&self.released).len()
    }
}

impl Store {
    /// Locks everyone out, and lets go of the snapshots that have been dropped.
    #[cold]
    pub(super) fn lock_all_and_unpin(&self) -> Result<Vec<Exclusive<'_>>> {
        let mut locked = self.lock_all()?;
        self.pins.has_released.store(false, Ordering::Relaxed);
        for pins in std::mem::take(&mut *lock(&self.pins.released)) {
            locked.iter_mut().zip(pins).for_each(|(state, pin)| state.unpin(pin));
            self.pins.held.fetch_sub(1, Ordering::SeqCst);
        }
        Ok(locked)
    }
}

pub struct Pinned {
    pub store: Arc<Store>,
    /// One of each for each partition.
    pins: Vec<Pin>,
    readers: Vec<Box<dyn Reader>>,
}

impl Pinned {
    pub fn new(store: &Arc<Store>) -> Result<Self> {
        store.identity.ensure_outside()?;
        let mut locked = store.lock_all_and_unpin()?;
        store.pins.held.fetch_add(1, Ordering::SeqCst);
        let mut pinned = Self { store: store.clone(), pins: Vec::new(), readers: Vec::new() };
        for state in &mut locked {
            let (pin, reader) = state.engine.pin()?;
            pinned.pins.push(pin);
            pinned.readers.push(reader);
        }
        Ok(pinned)
    }
}

/// No partition is locked, so these work anywhere and `visit` may use the store.
impl Source for Pinned {
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        self.readers[partition_of(key, self.readers.len())].get(key, value)
    }

    fn scan(&self, range: KeyRange, direction: Direction, visit: &mut Visitor) -> Result<()> {
        if let [only] = &self.readers[..] {
            return only.scan(range, direction, visit);
        }
        let scan = |index: usize, range: KeyRange, visit: &mut Visitor| {
            self.readers[index].scan(range, direction, visit)
        };
        merge(self.readers.len(), &scan, range, direction, visit)
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // A reader must not outlive its pin.
        self.readers.clear();
        lock(&self.store.pins.released).push(std::mem::take(&mut self.pins));
        self.store.pins.has_released.store(true, Ordering::Relaxed);
    }
}

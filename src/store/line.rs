//! Lets writers that are in line for one lock share a sync.
//!
//! A writer with others behind it hands the lock on and waits, and the last one syncs for all.
//! Writers that a sync has just released are about to come back, so the last one lingers for them.
//! Otherwise the first to return would always sync alone.

use crate::{Error, Result};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

/// The most commits that wait for one sync.
const LARGEST_GROUP: usize = 128;

/// Lingering takes a processor, and lasts as long as the last sync did, up to this.
const LONGEST_LINGER: Duration = Duration::from_micros(250);

#[derive(Default)]
pub struct Line {
    queued: AtomicUsize,
    /// How many writers the last sync served or kept waiting.
    expected: AtomicUsize,
    linger_ns: AtomicU64,
}

/// The commits that are waiting for the next sync.
#[derive(Default)]
pub struct Group(Option<Arc<OnceLock<Result<()>>>>);

/// A commit's place in a group, from which it learns how the sync went.
pub struct Place(Arc<OnceLock<Result<()>>>);

impl Line {
    /// Stands in line while `lock` waits. The caller then has to join the group or end it.
    pub fn queue<Guard>(&self, lock: impl FnOnce() -> Guard) -> Guard {
        self.queued.fetch_add(1, Relaxed);
        let guard = lock();
        self.queued.fetch_sub(1, Relaxed);
        guard
    }

    /// Whether the holder of the lock can leave its sync to the next writer.
    pub fn is_followed(&self, group: &Group) -> bool {
        let (size, is_queued) = (group.len() + 1, || self.queued.load(Relaxed) > 0);
        if size >= LARGEST_GROUP {
            return false;
        }
        if size < self.expected.load(Relaxed) {
            yield_until(Duration::from_nanos(self.linger_ns.load(Relaxed)), is_queued);
        }
        is_queued()
    }

    /// Runs the `sync` that serves the holder of the lock and `waiting` others.
    pub fn serve(&self, waiting: usize, sync: impl FnOnce() -> Result<()>) -> Result<()> {
        let start = Instant::now();
        let outcome = sync();
        self.linger_ns.store(start.elapsed().min(LONGEST_LINGER).as_nanos() as u64, Relaxed);
        self.expected.store(waiting + 1 + self.queued.load(Relaxed), Relaxed);
        outcome
    }
}

impl Group {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn len(&self) -> usize {
        self.0.as_ref().map_or(0, |shared| Arc::strong_count(shared) - 1)
    }

    pub fn join(&mut self) -> Place {
        Place(Arc::clone(self.0.get_or_insert_default()))
    }

    /// Tells every commit how its sync went.
    #[inline]
    pub fn end(&mut self, outcome: &Result<()>) {
        if let Some(shared) = self.0.take() {
            shared.get_or_init(|| outcome.as_ref().map_err(Error::duplicate).copied());
        }
    }
}

/// Only an engine's panic drops a group that has not ended.
impl Drop for Group {
    #[inline]
    fn drop(&mut self) {
        if !self.is_empty() {
            self.end(&Err(Error::Poisoned));
        }
    }
}

impl Place {
    pub fn wait(self) -> Result<()> {
        self.0.wait().as_ref().map_err(Error::duplicate).copied()
    }
}

/// Lets other threads run until `is_done`, for `patience` at most.
pub fn yield_until(patience: Duration, is_done: impl Fn() -> bool) {
    let mut since = None;
    while !is_done() && since.get_or_insert_with(Instant::now).elapsed() < patience {
        std::thread::yield_now();
    }
}

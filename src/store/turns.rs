//! Keeps one kind of caller from starving the others.
//!
//! The locks are not fair: a writer in a loop takes them again before a waiter has woken. Where each
//! commit lasts a sync, that could go on for seconds. So a writer first lets through the callers of
//! other kinds that were waiting when it came. Those of its own kind share its sync instead.

use super::line::yield_until;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// Ample for a thread to wake. One that takes longer is waiting for someone else.
const PATIENCE: Duration = Duration::from_micros(500);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    /// Gives way to nobody, and counts only once it has to wait.
    Reader,
    WriterOfOnePartition,
    WriterOfAll,
}

/// `None` where commits are too quick for anyone to starve.
pub struct Turns(Option<[Count; 3]>);

#[derive(Default)]
struct Count {
    arrived: AtomicU64,
    passed: AtomicU64,
}

impl Turns {
    pub fn new(are_commits_slow: bool) -> Self {
        Self(are_commits_slow.then(Default::default))
    }

    #[inline(always)]
    pub fn take<Guard>(&self, caller: Caller, lock: impl FnOnce() -> Guard) -> Guard {
        match &self.0 {
            Some(counts) => Self::take_in_turn(counts, caller, lock),
            None => lock(),
        }
    }

    fn take_in_turn<Guard>(
        counts: &[Count; 3],
        caller: Caller,
        lock: impl FnOnce() -> Guard,
    ) -> Guard {
        if caller != Caller::Reader {
            let others = counts.iter().enumerate().filter(|(kind, _)| *kind != caller as usize);
            others.for_each(|(_, count)| count.let_through());
        }
        let own = &counts[caller as usize];
        own.arrived.fetch_add(1, Relaxed);
        let guard = lock();
        own.passed.fetch_add(1, Relaxed);
        guard
    }
}

impl Count {
    fn let_through(&self) {
        let arrived = self.arrived.load(Relaxed);
        yield_until(PATIENCE, || self.passed.load(Relaxed) >= arrived);
    }
}

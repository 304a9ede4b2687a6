//! Holds a thread to a schedule that is fixed at the start, so that a stall delays no later
//! operation's intended start and shows in the latency of them all.

use crate::Share;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

/// A sleep overshoots, which would count as latency, so it ends this much early.
const SPIN_NS: u64 = 250_000;

/// The longest sleep, after which a thread looks whether to stop.
const NAP_NS: u64 = 50_000_000;

pub struct Pace<'a> {
    pub clock: &'a quanta::Clock,
    /// The clock's reading when the run began.
    pub origin: u64,
    pub target: Option<f64>,
    pub share: Share,
    pub stop: &'a AtomicBool,
}

impl Pace<'_> {
    /// The time since the run began.
    #[inline]
    pub fn nanos(&self) -> u64 {
        self.clock.delta_as_nanos(self.origin, self.clock.raw())
    }

    /// Waits until this thread's operation number `turn` is due, and says when that was. Threads
    /// take turns. It breaks if the run is stopped.
    #[inline]
    pub fn wait_for(&self, turn: u64) -> ControlFlow<(), Option<u64>> {
        let place = turn as f64 * f64::from(self.share.count) + f64::from(self.share.index);
        let due = self.target.map(|target| (place * 1e9 / target) as u64);
        while !self.stop.load(Relaxed) {
            match due.map_or(0, |due| due.saturating_sub(self.nanos())) {
                0 => return ControlFlow::Continue(due),
                1..=SPIN_NS => thread::yield_now(),
                left => thread::sleep(Duration::from_nanos((left - SPIN_NS).min(NAP_NS))),
            }
        }
        ControlFlow::Break(())
    }
}

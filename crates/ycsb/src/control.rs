//! How a caller follows and stops a run.

use crate::{Error, Result};
use serde::{Deserialize, Serialize};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// A part of a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// Inserting the records.
    Loading,
    /// Playing the operations for their counts alone.
    Counting,
    /// Playing the operations for samples of their stacks.
    Sampling,
    /// Playing the operations against the clock.
    Timing,
    /// Comparing the store with what the operations imply.
    Verifying,
    /// Playing a little more between one recovery and the next.
    Resuming,
}

/// Follows and stops a run. Both are used every few thousand operations, from any thread.
#[derive(Clone, Copy)]
pub struct Control<'a> {
    /// Once set, the run ends with [`Error::Cancelled`].
    pub cancel: &'a AtomicBool,
    /// Told of each whole percent of a phase, with the clock stopped.
    pub progress: &'a (dyn Fn(Phase, u8) + Sync),
}

impl Default for Control<'_> {
    fn default() -> Self {
        static NEVER: AtomicBool = AtomicBool::new(false);
        Self { cancel: &NEVER, progress: &|_, _| {} }
    }
}

/// Adds up the progress that all partitions make in one phase.
pub(crate) struct Meter<'a> {
    control: Control<'a>,
    phase: Phase,
    total: u64,
    done: AtomicU64,
}

impl<'a> Meter<'a> {
    pub fn start(control: Control<'a>, phase: Phase, total: u64) -> Self {
        (control.progress)(phase, 0);
        Self { control, phase, total: total.max(1), done: AtomicU64::new(0) }
    }

    pub fn advance(&self, steps: u64) -> Result<()> {
        let percent = |done: u64| (done * 100 / self.total).min(100) as u8;
        let before = self.done.fetch_add(steps, Relaxed);
        if percent(before + steps) > percent(before) {
            (self.control.progress)(self.phase, percent(before + steps));
        }
        if self.control.cancel.load(Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }
}

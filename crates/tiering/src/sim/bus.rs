//! The memory channels, on which an NVDIMM's lines wait behind those of DRAM.

use super::{Nanos, SECOND};
use nvstore_engine_core::checksum;

const CHANNELS: usize = 4;
const QUEUE: f64 = 128.0;

/// A page at 12,800 MB/s, and one of its 64 lines.
const PAGE: Nanos = 320;
const LINE: f64 = 5.0;

/// How long a program keeps one intensity.
const PHASE: Nanos = 2 * SECOND;

/// The program that shares the bus.
#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub struct Dram {
    /// Its reads and writes of memory in 1,000 instructions.
    pub intensity: f64,
}

impl Dram {
    /// The paper's three, from SPEC CPU2006.
    pub const PROGRAMS: [(&str, Self); 3] = [
        ("mcf", Self { intensity: 40.58 + 15.42 }),
        ("lbm", Self { intensity: 22.68 + 13.28 }),
        ("milc", Self { intensity: 1.82 + 1.44 }),
    ];
}

pub struct Bus {
    dram: Dram,
    seed: u64,
    free_at: [Nanos; CHANNELS],
    /// The present phase, and what a page takes in it.
    phase: (u64, Nanos),
}

impl Bus {
    pub fn new(dram: Dram, seed: u64) -> Self {
        Self { dram, seed, free_at: [0; CHANNELS], phase: (u64::MAX, 0) }
    }

    /// Carries a page, and says when it has arrived.
    pub fn carry(&mut self, now: Nanos, page: u64) -> Nanos {
        if self.phase.0 != now / PHASE {
            let share = checksum(&(now / PHASE).to_le_bytes(), self.seed) as f64 / u64::MAX as f64;
            // The heaviest program fills the queue in its busiest phases.
            let queued = (2.5 * self.dram.intensity * share).min(QUEUE);
            self.phase = (now / PHASE, PAGE + (64.0 * queued * LINE) as Nanos);
        }
        let free_at = &mut self.free_at[page as usize % CHANNELS];
        *free_at = now.max(*free_at) + self.phase.1;
        *free_at
    }
}

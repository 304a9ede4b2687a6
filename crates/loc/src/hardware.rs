//! What is simulated.

use crate::error::{named, within};
use crate::format::{GROUP_BLOCKS, GROUP_DATA};
use crate::{Error, Result};
use nvstore_emulator::{LINE, Level};
use std::fmt;
use std::str::FromStr;

/// The most transactions that can be live: half of the 8-bit ids, so that any two can be ordered.
pub const MAX_DEGREE: usize = 128;

/// The most blocks that one transaction can log.
pub const MAX_TRANSACTION_BLOCKS: usize = 32 << 10;

/// A way to make transactions atomic and durable.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    /// None: stores reach memory when the cache evicts them.
    Baseline,
    /// A redo log with commit records, written by software through the cache.
    SWal,
    /// The same log, written by the cache controller.
    HWal,
    /// H-WAL with Eager Commit: block counts in place of commit records.
    EcWal,
    /// EC-WAL with Speculative Persistence: one wait for a window of transactions.
    LocWal,
    /// A non-volatile last-level cache holds the new blocks, and a commit mark.
    Kiln,
    /// Kiln with Eager Commit and Speculative Persistence.
    LocKiln,
}

impl Protocol {
    /// Every protocol.
    pub const ALL: [Self; 7] = [
        Self::Baseline,
        Self::SWal,
        Self::HWal,
        Self::EcWal,
        Self::LocWal,
        Self::Kiln,
        Self::LocKiln,
    ];

    /// The paper's name for it.
    pub fn name(self) -> &'static str {
        ["baseline", "S-WAL", "H-WAL", "EC-WAL", "LOC-WAL", "Kiln", "LOC-Kiln"][self as usize]
    }

    pub(crate) fn commits_by_count(self) -> bool {
        matches!(self, Self::EcWal | Self::LocWal | Self::LocKiln)
    }

    pub(crate) fn has_persistent_cache(self) -> bool {
        matches!(self, Self::Kiln | Self::LocKiln)
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.name())
    }
}

impl FromStr for Protocol {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        named("hardware protocol", name, &Self::ALL)
    }
}

/// A machine's settings. The clock is 1 GHz, so a cycle is a nanosecond.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Hardware {
    /// How it commits.
    pub protocol: Protocol,
    /// Transactions in a speculation window of LOC-WAL and LOC-Kiln.
    pub degree: usize,
    /// The caches, the nearest first.
    pub levels: [Level; 3],
    /// Banks of memory.
    pub banks: usize,
    /// The time of one read or write of a bank.
    pub memory_cycles: u32,
    /// The time of the other instructions, for each 8 bytes that the program loads or stores.
    pub work_cycles: u32,
    /// The memory log area.
    pub log_bytes: usize,
}

impl Hardware {
    /// The paper's machine. `work_cycles` is ours: one instruction in three accesses memory.
    pub fn paper(protocol: Protocol) -> Self {
        let level = |kib: usize, ways, cycles| Level { bytes: kib << 10, ways, cycles };
        Self {
            protocol,
            degree: 16,
            levels: [level(32, 2, 1), level(256, 8, 8), level(1024, 16, 21)],
            banks: 8,
            memory_cycles: 168,
            work_cycles: 2,
            log_bytes: 32 << 20,
        }
    }

    /// Fails, naming the setting and its range, unless the machine can be built.
    pub fn validate(&self) -> Result<()> {
        within("the speculation degree", self.degree, 1..=MAX_DEGREE)?;
        within("the number of banks", self.banks, 1..=1024)?;
        within("the memory latency in cycles", self.memory_cycles, 1..=1_000_000)?;
        within("the work in cycles", self.work_cycles, 0..=1_000_000)?;
        within("the log size in bytes", self.log_bytes, 16 << 10..=1 << 30)?;
        Ok(self.levels.iter().try_for_each(Level::validate)?)
    }

    /// The most blocks that a transaction can log: [`MAX_TRANSACTION_BLOCKS`], or an eighth of a
    /// small log. A window ends once it has as many, and so never needs half of the log.
    pub fn transaction_limit(&self) -> usize {
        MAX_TRANSACTION_BLOCKS.min(self.groups() * GROUP_DATA / 8)
    }

    pub(crate) fn groups(&self) -> usize {
        self.log_bytes / (GROUP_BLOCKS * LINE)
    }

    pub(crate) fn window(&self) -> usize {
        if matches!(self.protocol, Protocol::LocWal | Protocol::LocKiln) { self.degree } else { 1 }
    }
}

//! What a machine has done.

use serde::Serialize;

/// Totals since a machine booted, or since they were last taken.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Counters {
    /// Simulated time.
    pub cycles: u64,
    /// The part of it spent forcing blocks out of the caches.
    pub flush_cycles: u64,
    /// The part spent waiting for writes to be durable.
    pub fence_cycles: u64,
    /// The part that reads spent queued behind other accesses to their bank.
    pub queue_cycles: u64,
    /// The program's loads and stores, one for each block that they touch.
    pub accesses: u64,
    /// The bytes that the program stored.
    pub program_bytes: u64,
    /// Commits.
    pub transactions: u64,
    /// The distinct blocks that each committed transaction wrote, summed. The baseline has none.
    pub persistence_set: u64,
    /// Blocks read from memory.
    pub memory_reads: u64,
    /// Blocks written to the log area: data, metadata, pairs, commit records and the head.
    pub log_writes: u64,
    /// Blocks written to their home.
    pub home_writes: u64,
    /// Versions that were never logged, because a later one in their window replaced them.
    pub coalesced: u64,
    /// Versions that the last level evicted to the log before their window ended.
    pub overflows: u64,
    /// Dependency pairs written.
    pub pairs: u64,
    /// Waits for writes to be durable.
    pub fences: u64,
}

impl Counters {
    /// The bytes written to memory for each byte that the program stored.
    pub fn write_traffic(&self) -> f64 {
        let blocks = self.log_writes + self.home_writes;
        (blocks * nvstore_emulator::LINE as u64) as f64 / self.program_bytes as f64
    }
}

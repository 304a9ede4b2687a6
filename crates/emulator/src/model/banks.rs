//! The timing of a memory whose banks work side by side.

use std::num::NonZeroUsize;

/// Consecutive lines lie in consecutive banks. Each bank serves one read or write at a time, in
/// the order of arrival.
pub struct Banks {
    free_at: Vec<u64>,
    cycles: u64,
}

impl Banks {
    /// Idle banks that take `cycles` for each access.
    pub fn new(count: NonZeroUsize, cycles: u32) -> Self {
        Self { free_at: vec![0; count.get()], cycles: cycles.into() }
    }

    /// Queues an access at cycle `now`, and returns the cycle at which it is done.
    #[inline]
    pub fn access(&mut self, line: u64, now: u64) -> u64 {
        let bank = line as usize % self.free_at.len();
        self.free_at[bank] = self.free_at[bank].max(now) + self.cycles;
        self.free_at[bank]
    }
}

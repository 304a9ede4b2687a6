//! Writes a frozen MemTable to level 0, a step at a time.

use super::levels::Levels;
use super::memtable::MemTable;
use super::output::Output;
use crate::merge::{self, Source};
use nvstore_engine_core::journal::{FileId, Journal};
use nvstore_engine_core::{Direction, Result};

pub struct Flush {
    pub memtable: MemTable,
    /// The first segment of the log that holds none of its writes.
    log_from: FileId,
    output: Output,
    /// The next key to write. The empty key is the smallest.
    next_key: Vec<u8>,
}

impl Flush {
    pub fn new(memtable: MemTable, log_from: FileId, block_size: usize) -> Self {
        Self { memtable, log_from, output: Output::new(block_size, u64::MAX), next_key: Vec::new() }
    }

    /// Bytes written and not yet published.
    pub fn output_len(&self) -> u64 {
        self.output.len()
    }

    /// Writes until `budget` bytes are spent. At the end, publishes and returns the new levels.
    pub fn step(
        &mut self,
        journal: &mut Journal,
        levels: &Levels,
        budget: &mut u64,
    ) -> Result<Option<Levels>> {
        let start = std::ops::Bound::Included(&self.next_key[..]);
        let mut source = self.memtable.source(start, Direction::Forward)?;
        while let Some(record) = source.current() {
            if *budget == 0 {
                record.key.clone_into(&mut self.next_key);
                return Ok(None);
            }
            self.output.add(record, journal)?;
            *budget = budget.saturating_sub(merge::cost(record));
            source.advance()?;
        }
        self.output.publish(journal, levels.clone(), 0, Some(self.log_from)).map(Some)
    }

    /// Removes what was written, so that the next step starts from the first key.
    pub fn restart(&mut self, journal: &mut Journal) {
        self.output.discard(journal);
        self.next_key.clear();
    }
}

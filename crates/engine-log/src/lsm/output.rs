//! The tables that a flush or compaction has written and not yet published.

use super::builder::TableBuilder;
use super::levels::{self, Levels};
use super::table::Table;
use nvstore_engine_core::journal::{FileId, Journal};
use nvstore_engine_core::{Record, Result};
use std::sync::Arc;

pub struct Output {
    block_size: usize,
    table_size: u64,
    files: Vec<FileId>,
    finished: Vec<Arc<Table>>,
    open: Option<TableBuilder>,
}

impl Output {
    pub fn new(block_size: usize, table_size: u64) -> Self {
        Self { block_size, table_size, files: Vec::new(), finished: Vec::new(), open: None }
    }

    /// Bytes so far.
    pub fn len(&self) -> u64 {
        levels::bytes(&self.finished) + self.open.as_ref().map_or(0, TableBuilder::len)
    }

    /// Adds a record whose key is above all before it.
    #[inline]
    pub fn add(&mut self, record: Record, journal: &mut Journal) -> Result<()> {
        if self.open.as_ref().is_some_and(|open| open.len() >= self.table_size) {
            self.finish_table(journal)?;
        }
        let open = match &mut self.open {
            Some(open) => open,
            none => {
                let open = none.insert(TableBuilder::new(journal.create_file()?, self.block_size));
                self.files.push(open.id());
                open
            }
        };
        open.add(record, journal)
    }

    fn finish_table(&mut self, journal: &mut Journal) -> Result<()> {
        if let Some(open) = self.open.take() {
            self.finished.push(Arc::new(open.finish(journal)?));
        }
        Ok(())
    }

    /// Publishes `next` with these tables added to `level`, and returns it.
    pub fn publish(
        &mut self,
        journal: &mut Journal,
        mut next: Levels,
        level: usize,
        log_from: Option<FileId>,
    ) -> Result<Levels> {
        self.finish_table(journal)?;
        self.finished.drain(..).for_each(|table| next.insert(level, table));
        next.publish(journal, log_from)?;
        self.files.clear();
        Ok(next)
    }

    /// Removes the files, and starts again.
    pub fn discard(&mut self, journal: &mut Journal) {
        self.open = None;
        self.finished.clear();
        self.files.drain(..).for_each(|id| journal.discard(id));
    }
}

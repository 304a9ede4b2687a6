//! Writes an SSTable, front to back, in bounded memory.

use super::block::BlockWriter;
use super::table::{CHECKSUM, Counts, Extent, MAGIC, Section, SummaryHeader, Table};
use crate::bloom::{self, KeyHash};
use nvstore_engine_core::journal::{DataFile, FileId, Journal};
use nvstore_engine_core::{Record, Result};
use zerocopy::IntoBytes;

/// Bytes that collect before they are written.
const WRITE_SIZE: usize = 64 << 10;

/// However long the keys, the summary holds no more than one for this many blocks.
const MIN_SECTION_BLOCKS: usize = 16;

pub struct TableBuilder {
    data: DataFile,
    block_size: usize,
    /// What follows the bytes in the file. The open data block is built at its end.
    pending: Vec<u8>,
    block: BlockWriter,
    index: (BlockWriter, Vec<u8>),
    sections: (BlockWriter, Vec<u8>),
    hashes: Vec<KeyHash>,
    counts: Counts,
    smallest: Option<Vec<u8>>,
    last_key: Vec<u8>,
}

impl TableBuilder {
    pub fn new(data: DataFile, block_size: usize) -> Self {
        Self {
            pending: data.stamp.preamble(MAGIC).to_vec(),
            data,
            block_size,
            block: BlockWriter::default(),
            index: Default::default(),
            sections: Default::default(),
            hashes: Vec::new(),
            counts: Counts::default(),
            smallest: None,
            last_key: Vec::new(),
        }
    }

    pub fn id(&self) -> FileId {
        self.data.id
    }

    /// Bytes so far.
    pub fn len(&self) -> u64 {
        self.data.file.len() + self.pending.len() as u64
    }

    /// Adds a record whose key is above all before it.
    #[inline]
    pub fn add(&mut self, record: Record, journal: &mut Journal) -> Result<()> {
        let len = self.block.len() + BlockWriter::cost(record) + CHECKSUM;
        if len > self.block_size && self.block.count() > 0 {
            self.finish_block();
            if self.index.0.len() >= self.block_size && self.index.0.count() >= MIN_SECTION_BLOCKS {
                self.finish_section();
            }
            if self.pending.len() >= WRITE_SIZE {
                self.write_pending(journal)?;
            }
        }
        self.block.push(record, &mut self.pending);
        self.hashes.push(KeyHash::of(record.key));
        self.counts.add(record.kind);
        self.smallest.get_or_insert_with(|| record.key.into());
        record.key.clone_into(&mut self.last_key);
        Ok(())
    }

    /// Completes a table that has at least one record, and makes it durable.
    pub fn finish(mut self, journal: &mut Journal) -> Result<Table> {
        self.finish_block();
        self.finish_section();
        let smallest = self.smallest.take().unwrap_or_default();
        let smallest_len = (smallest.len() as u16).into();
        let header = SummaryHeader { counts: self.counts, smallest_len };
        self.sections.0.finish(&mut self.sections.1);
        let summary = [header.as_bytes(), &smallest, &self.sections.1].concat();
        self.pending.extend_from_slice(&summary);
        let summary = self.seal(summary.len());
        self.write_pending(journal)?;
        // Orders the table before the manifest that lists it.
        self.data.file.sync()?;
        Table::open(self.data, summary.len)
    }

    fn finish_block(&mut self) {
        let len = self.block.finish(&mut self.pending);
        let extent = self.seal(len);
        self.index.0.push(Record::new(&self.last_key, extent.as_bytes()), &mut self.index.1);
    }

    fn finish_section(&mut self) {
        let (start, len) = (self.pending.len(), bloom::filter_len(self.hashes.len()));
        self.pending.resize(start + len, 0);
        self.hashes.drain(..).for_each(|hash| hash.insert(&mut self.pending[start..]));
        let filter = self.seal(len);

        let len = self.index.0.finish(&mut self.index.1);
        self.pending.append(&mut self.index.1);
        let section = Section { filter, index: self.seal(len) };
        self.counts.index_bytes += (self.pending.len() - start) as u64;
        self.sections.0.push(Record::new(&self.last_key, section.as_bytes()), &mut self.sections.1);
    }

    /// Makes the last `len` bytes a piece, by adding their checksum.
    fn seal(&mut self, len: usize) -> Extent {
        let offset = self.len() - len as u64;
        let checksum = self.data.stamp.checksum(&self.pending[self.pending.len() - len..], offset);
        self.pending.extend(checksum.to_le_bytes());
        Extent { offset: offset.into(), len: (len as u32).into() }
    }

    fn write_pending(&mut self, journal: &mut Journal) -> Result<()> {
        let offset = self.data.file.len();
        journal.spending_spare(|| self.data.file.write(offset, &self.pending))?;
        self.pending.clear();
        self.pending.shrink_to(4 * WRITE_SIZE);
        Ok(())
    }
}

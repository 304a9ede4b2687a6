//! Which tables there are, and how new each is.

use super::table::Table;
use nvstore_engine_core::journal::{FileId, Journal, Recovery};
use nvstore_engine_core::{Error, Result};
use std::ops::Range;
use std::sync::Arc;
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

pub const BOTTOM: usize = 6;

/// The manifest's payload has one of these for each data file.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Listing {
    level: u8,
    is_tied: u8,
    summary_len: U32,
}

const _: () = assert!(size_of::<Listing>() == 6);

/// A key's records get older from level to level.
#[derive(Clone, Default)]
pub struct Levels {
    /// Level 0 is oldest first, and its tables overlap. Each other level is one run.
    pub tables: [Vec<Arc<Table>>; BOTTOM + 1],
    /// How many of the oldest tables of level 0 have been merged, in part, into a lower level.
    /// They may be merged again only together: a delta in one may not fit what a newer one left.
    pub tied: usize,
}

impl Levels {
    pub fn load(recovery: &Recovery) -> Result<Self> {
        let malformed = || Error::corrupt("the manifest's list of levels is malformed");
        let listings = <[Listing]>::ref_from_bytes(recovery.payload()).map_err(|_| malformed())?;
        let (mut levels, mut files) = (Self::default(), recovery.files());
        for listing in listings {
            let table = Table::open(files.next().ok_or_else(malformed)??, listing.summary_len)?;
            let level = levels.tables.get_mut(usize::from(listing.level)).ok_or_else(malformed)?;
            level.push(Arc::new(table));
            levels.tied += usize::from(listing.level == 0 && listing.is_tied != 0);
        }
        let ascends = |run: &[Arc<Table>]| run.is_sorted_by(|a, b| a.largest < b.smallest);
        let is_sound = files.next().is_none() && levels.runs().all(ascends);
        if is_sound { Ok(levels) } else { Err(malformed()) }
    }

    /// Makes these levels the store's, in place of the log before `log_from`.
    pub fn publish(&self, journal: &mut Journal, log_from: Option<FileId>) -> Result<()> {
        let mut payload = Vec::new();
        for (level, tables) in (0..).zip(&self.tables) {
            for (position, table) in tables.iter().enumerate() {
                let is_tied = u8::from(level == 0 && position < self.tied);
                payload
                    .extend(Listing { level, is_tied, summary_len: table.summary.len }.as_bytes());
            }
        }
        journal.publish(self.all().map(|table| &table.data), &payload, log_from)
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.tables.iter().flatten()
    }

    /// Every run that has a table, newest first.
    #[inline]
    pub fn runs(&self) -> impl Iterator<Item = &[Arc<Table>]> {
        let deeper = self.tables[1..].iter().map(Vec::as_slice).filter(|run| !run.is_empty());
        self.tables[0].chunks(1).rev().chain(deeper)
    }

    /// The tables of a level below 0 whose ranges meet `smallest..=largest`. An empty result is
    /// where such a table would go.
    pub fn overlapping(&self, level: usize, smallest: &[u8], largest: &[u8]) -> Range<usize> {
        let run = &self.tables[level];
        let start = run.partition_point(|table| &table.largest[..] < smallest);
        start..start + run[start..].partition_point(|table| &table.smallest[..] <= largest)
    }

    /// Takes tables out of whichever levels they are in.
    pub fn remove(&mut self, gone: &[Arc<Table>]) {
        let stays = |table: &Arc<Table>| !gone.iter().any(|gone| Arc::ptr_eq(gone, table));
        self.tied = self.tables[0][..self.tied].iter().filter(|table| stays(table)).count();
        self.tables.iter_mut().for_each(|tables| tables.retain(stays));
    }

    /// Adds a table to level 0 as its newest, or to a level in which it overlaps nothing.
    pub fn insert(&mut self, level: usize, table: Arc<Table>) {
        let position = match level {
            0 => self.tables[0].len(),
            _ => self.overlapping(level, &table.smallest, &table.largest).start,
        };
        self.tables[level].insert(position, table);
    }
}

/// Bytes in some tables.
pub fn bytes(tables: &[Arc<Table>]) -> u64 {
    tables.iter().map(|table| table.len()).sum()
}

/// The values and tombstones in some tables.
pub fn replacements(tables: &[Arc<Table>]) -> u64 {
    let counts = tables.iter().flat_map(|table| [table.counts.values, table.counts.tombstones]);
    counts.map(u64::from).fold(0, u64::saturating_add)
}

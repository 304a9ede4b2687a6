//! A move's bitmap as a file. Each sector stands alone, so any mix of old and new ones is sound.

use crate::{Error, Migration, Result};
use nvstore_emulator::{File, SECTOR};
use nvstore_engine_core::checksum;
use std::collections::BTreeSet;
use std::ops::Range;
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

const WORDS: usize = SECTOR / 8 - 2;
const BLOCKS: u64 = 64 * WORDS as u64;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Sector {
    words: [U64; WORDS],
    /// The number of sectors, so that a file that has been cut short is known.
    count: U64,
    checksum: U64,
}

impl Sector {
    fn sum(&self, index: usize) -> U64 {
        checksum(&self.as_bytes()[..SECTOR - 8], index as u64).into()
    }
}

pub struct Bitmap {
    file: File,
    pub migration: Migration,
    changed: BTreeSet<usize>,
}

impl Bitmap {
    pub fn create(file: File, blocks: u64) -> Result<Self> {
        let mut migration = Migration::new(blocks.max(1).next_multiple_of(BLOCKS));
        migration.mark(blocks..u64::MAX);
        let changed = (0..migration.words().len() / WORDS).collect();
        let mut bitmap = Self { file, migration, changed };
        bitmap.save().map(|()| bitmap)
    }

    pub fn open(mut file: File) -> Result<Self> {
        let count = file.len() as usize / SECTOR;
        let mut sectors = Vec::from_iter((0..count).map(|_| Sector::new_zeroed()));
        file.read(0, sectors.as_mut_bytes())?;
        let is_sound = |(index, it): (usize, &Sector)| {
            it.checksum == it.sum(index) && it.count.get() == count as u64
        };
        if count == 0 || !sectors.iter().enumerate().all(is_sound) {
            return Err(Error::corrupt(format_args!("{} fails its checksum", file.name())));
        }
        // What a dead process left in the page cache is about to be relied on.
        file.sync()?;
        let migration =
            Migration::from_words(sectors.iter().flat_map(|it| it.words.map(U64::get)).collect());
        Ok(Self { file, migration, changed: BTreeSet::new() })
    }

    pub fn mark(&mut self, mut blocks: Range<u64>) {
        while let Some(run) = self.migration.pending(&mut blocks) {
            self.changed.extend((run.start / BLOCKS) as usize..run.end.div_ceil(BLOCKS) as usize);
            self.migration.mark(run);
        }
    }

    /// Makes the marks durable. Their blocks have to be so at the destination already.
    pub fn save(&mut self) -> Result<()> {
        let sectors = self.migration.words().as_chunks::<WORDS>().0;
        for &index in &self.changed {
            let count = (sectors.len() as u64).into();
            let mut sector =
                Sector { words: sectors[index].map(U64::new), count, checksum: 0.into() };
            sector.checksum = sector.sum(index);
            self.file.write((index * SECTOR) as u64, sector.as_bytes())?;
        }
        if !self.changed.is_empty() {
            self.file.sync()?;
            self.changed.clear();
        }
        Ok(())
    }
}

//! A flash device behind its buffer cache: an NVDIMM or an SSD, without the bus that it is on.

use super::cache::Cache;
use super::mapping::{Mapping, PROGRAM, READ};
use super::{Chips, MICROSECOND, MILLISECOND, Nanos, Origin, Program, Scheduler, Support};
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use std::ops::Range;

const CHANNELS: usize = 16;
const CHIPS: usize = 4 * CHANNELS;
const CHANNEL_TRANSFER: Nanos = 10 * MICROSECOND;
const CACHE_PAGES: usize = 4096;

/// A write is acknowledged from the buffer once its chip is no further behind than this.
const WRITE_BEHIND: Nanos = 4 * MILLISECOND;

pub struct Flash {
    chips: Vec<Mapping>,
    scheduler: Scheduler,
    cache: Cache,
    bypasses_cache: bool,
    /// What a miss spends in the controller.
    lookup: Nanos,
    reads_end: [Nanos; CHIPS],
    channels_end: [Nanos; CHANNELS],
    /// Applications' pages that missed the cache, and that hit it.
    pub references: [u64; 2],
}

impl Chips for Vec<Mapping> {
    fn program(&mut self, write: Program, start: Nanos) -> Nanos {
        let page = write.page as usize;
        start + CHANNEL_TRANSFER + self[page % CHIPS].write(page / CHIPS)
    }
}

impl Flash {
    /// A device of `pages` whose first `used` have been rewritten until collection is steady.
    pub fn new(pages: u64, used: u64, lookup: Nanos, support: Support) -> Self {
        let (pages, used) = (pages as usize / CHIPS, used as usize / CHIPS);
        let (mut chip, mut random) = (Mapping::new(pages), Xoshiro256PlusPlus::seed_from_u64(1));
        let rewritten = (0..2 * pages * used.min(1)).map(|_| random.random_range(0..used));
        (0..used).chain(rewritten).for_each(|page| _ = chip.write(page));
        Self {
            chips: vec![chip; CHIPS],
            scheduler: Scheduler::new(CHIPS, support.policies),
            cache: Cache::new(CACHE_PAGES),
            bypasses_cache: support.bypasses_cache,
            lookup,
            reads_end: [0; CHIPS],
            channels_end: [0; CHANNELS],
            references: [0; 2],
        }
    }

    pub fn read(&mut self, now: Nanos, page: u64, origin: Origin) -> Nanos {
        if self.refer(page, origin) {
            return now;
        }
        let chip = page as usize % CHIPS;
        // It goes ahead of waiting writes, but not of the one in progress.
        let delay = self.scheduler.interrupt(now, page, READ).min(PROGRAM / 2);
        self.reads_end[chip] = now.max(self.reads_end[chip]) + READ;
        let channel = &mut self.channels_end[chip % CHANNELS];
        *channel = now.max(*channel) + CHANNEL_TRANSFER;
        (self.reads_end[chip] + CHANNEL_TRANSFER).max(*channel) + delay + self.lookup
    }

    pub fn write(&mut self, now: Nanos, page: u64, origin: Origin) -> Nanos {
        self.refer(page, origin);
        let end = self.scheduler.submit(Program { page, origin, arrived: now }, &mut self.chips);
        end.saturating_sub(WRITE_BEHIND).max(now)
    }

    pub fn barrier(&mut self) {
        self.scheduler.barrier(&mut self.chips);
    }

    pub fn trim(&mut self, pages: Range<u64>) {
        pages.for_each(|page| self.chips[page as usize % CHIPS].trim(page as usize / CHIPS));
    }

    fn refer(&mut self, page: u64, origin: Origin) -> bool {
        if origin == Origin::Migrated && self.bypasses_cache {
            return self.cache.holds(page);
        }
        let is_hit = self.cache.touch(page);
        self.references[usize::from(is_hit)] += u64::from(origin == Origin::Persistent);
        is_hit
    }
}

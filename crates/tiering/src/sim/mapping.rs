//! One flash chip's page-level mapping, with greedy garbage collection.

use super::{MICROSECOND, MILLISECOND, Nanos};

pub const READ: Nanos = 50 * MICROSECOND;
pub const PROGRAM: Nanos = 650 * MICROSECOND;
const ERASE: Nanos = 2 * MILLISECOND;

const PAGES_IN_BLOCK: usize = 128;
const NOWHERE: u32 = u32::MAX;

#[derive(Clone)]
pub struct Mapping {
    places: Vec<u32>,
    owners: Vec<u32>,
    /// For each erase block.
    valid: Vec<u8>,
    erased: Vec<usize>,
    next: usize,
    /// The last collection's time, spread over the writes that it made room for.
    toll: Nanos,
}

impl Mapping {
    pub fn new(pages: usize) -> Self {
        // An eighth is spare.
        let blocks = (pages + pages / 8).div_ceil(PAGES_IN_BLOCK);
        Self {
            places: vec![NOWHERE; pages],
            owners: vec![NOWHERE; blocks * PAGES_IN_BLOCK],
            valid: vec![0; blocks],
            erased: (1..blocks).collect(),
            next: 0,
            toll: 0,
        }
    }

    /// Writes a page, and says how long the chip takes over it.
    pub fn write(&mut self, page: usize) -> Nanos {
        self.append(page);
        if self.next.is_multiple_of(PAGES_IN_BLOCK) {
            let block = self.erased.pop().expect("a collection leaves one block erased");
            self.next = block * PAGES_IN_BLOCK;
            if self.erased.is_empty() {
                self.collect(block);
            }
        }
        PROGRAM + self.toll
    }

    pub fn trim(&mut self, page: usize) {
        let place = std::mem::replace(&mut self.places[page], NOWHERE);
        if place != NOWHERE {
            self.owners[place as usize] = NOWHERE;
            self.valid[place as usize / PAGES_IN_BLOCK] -= 1;
        }
    }

    fn append(&mut self, page: usize) {
        self.trim(page);
        (self.places[page], self.owners[self.next]) = (self.next as u32, page as u32);
        self.valid[self.next / PAGES_IN_BLOCK] += 1;
        self.next += 1;
    }

    fn collect(&mut self, open: usize) {
        let full = (0..self.valid.len()).filter(|&block| block != open);
        let victim = full.min_by_key(|&block| self.valid[block]).expect("there are spare blocks");
        let kept = Nanos::from(self.valid[victim]);
        for place in victim * PAGES_IN_BLOCK..(victim + 1) * PAGES_IN_BLOCK {
            if self.owners[place] != NOWHERE {
                self.append(self.owners[place] as usize);
            }
        }
        self.erased.push(victim);
        self.toll = (kept * (READ + PROGRAM) + ERASE) / (PAGES_IN_BLOCK as Nanos - kept);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{RngExt, SeedableRng};

    #[test]
    fn a_fuller_chip_writes_more_slowly_and_loses_no_page() {
        let mut random = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(1);
        let [roomy, full] = [1000, 4096].map(|used| {
            let mut chip = Mapping::new(4096);
            let pages = (0..used).chain((0..50_000).map(|_| random.random_range(0..used)));
            let time: Nanos = pages.map(|page| chip.write(page)).sum();
            assert!((0..used).all(|page| chip.owners[chip.places[page] as usize] == page as u32));
            time
        });
        assert!(full > 3 * roomy, "{full} against {roomy}");
    }
}

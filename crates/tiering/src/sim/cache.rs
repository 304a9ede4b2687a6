//! A buffer cache that evicts by LRFU: each reference counts, and its weight halves with age.

use foldhash::HashMap;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// In references, as a share of the capacity.
const HALF_LIFE: f64 = 0.5;

pub struct Cache {
    capacity: usize,
    /// In half-lives.
    clock: f64,
    /// The time at which one reference would weigh as much as all of a page's do. It orders the
    /// pages as their weights do, and changes only with a reference.
    ranks: HashMap<u64, f64>,
    /// Each page once, under a rank that may be out of date. Positive floats order as their bits do.
    lightest: BinaryHeap<Reverse<(u64, u64)>>,
}

impl Cache {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, clock: 0.0, ranks: HashMap::default(), lightest: BinaryHeap::new() }
    }

    /// References a page, and says whether it was there.
    pub fn touch(&mut self, page: u64) -> bool {
        self.clock += 1.0 / (HALF_LIFE * self.capacity as f64);
        if let Some(rank) = self.ranks.get_mut(&page) {
            *rank = self.clock + (1.0 + (*rank - self.clock).exp2()).log2();
            return true;
        }
        while self.ranks.len() == self.capacity {
            let Reverse((noted, victim)) = self.lightest.pop().expect("each page is in the heap");
            match self.ranks[&victim].to_bits() {
                rank if rank == noted => _ = self.ranks.remove(&victim),
                rank => self.lightest.push(Reverse((rank, victim))),
            }
        }
        self.ranks.insert(page, self.clock);
        self.lightest.push(Reverse((self.clock.to_bits(), page)));
        false
    }

    pub fn holds(&self, page: u64) -> bool {
        self.ranks.contains_key(&page)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frequent_page_outlasts_a_recent_one_but_not_for_ever() {
        let mut cache = Cache::new(4);
        [1, 1, 1, 1, 1, 2, 3, 4, 5].into_iter().for_each(|page| _ = cache.touch(page));
        assert!(cache.holds(1) && !cache.holds(2));
        (6..12).for_each(|page| _ = cache.touch(page));
        assert!(!cache.holds(1));
    }
}

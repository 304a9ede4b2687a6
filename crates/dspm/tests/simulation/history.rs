//! Every commit that was tried anywhere, each with those that it was built on.

use std::collections::{BTreeMap, BTreeSet};

/// The last commit on each of some pages. Zero is none.
pub type Lasts = BTreeMap<u32, u64>;

#[derive(Default)]
pub struct History {
    /// What commit `n` found on its pages is at `n - 1`.
    parents: Vec<Lasts>,
    pub acknowledged: BTreeSet<u64>,
    pub reads: u64,
}

impl History {
    pub fn begin(&mut self, parents: Lasts) -> u64 {
        self.parents.push(parents);
        self.parents.len() as u64
    }

    fn lineage(&self, page: u32, last: u64) -> BTreeSet<u64> {
        let parent =
            |&commit: &u64| commit.checked_sub(1).map(|index| self.parents[index as usize][&page]);
        std::iter::successors(Some(last), parent).filter(|&commit| commit > 0).collect()
    }

    /// The commits that these pages show. Panics if one is on some of them and not on others.
    pub fn shown(&self, lasts: &Lasts) -> BTreeSet<u64> {
        let lineages = BTreeMap::from_iter(
            lasts.iter().map(|(&page, &last)| (page, self.lineage(page, last))),
        );
        let all = BTreeSet::from_iter(lineages.values().flatten().copied());
        for &commit in &all {
            let mut pages =
                self.parents[commit as usize - 1].keys().filter_map(|page| lineages.get(page));
            assert!(
                pages.all(|lineage| lineage.contains(&commit)),
                "commit {commit} shows in part"
            );
        }
        all
    }
}

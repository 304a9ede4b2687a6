//! Every commit that was tried anywhere, each with the one that it was built on.

use std::collections::BTreeSet;

#[derive(Default)]
pub struct History {
    /// Commit `n` is at `n - 1`. Zero is the empty store.
    parents: Vec<u64>,
    pub confirmed: BTreeSet<u64>,
    /// The newest term in which a commit has been confirmed.
    pub term: u32,
    /// Whether a commit was confirmed that began after one of a later term had been.
    pub has_two_primaries: bool,
    pub reads: u64,
}

impl History {
    pub fn begin(&mut self, parent: u64) -> u64 {
        self.parents.push(parent);
        self.parents.len() as u64
    }

    /// The confirmed commits that a store whose last commit is `last` does not have.
    pub fn lost(&self, last: u64) -> Vec<u64> {
        let parent =
            |&commit: &u64| commit.checked_sub(1).map(|index| self.parents[index as usize]);
        let kept = BTreeSet::from_iter(std::iter::successors(Some(last), parent));
        self.confirmed.difference(&kept).copied().collect()
    }
}

//! Keeps a slow committer from losing every race to a quick one.
//!
//! A node that has met several conflicts in a row says in its claims when it began to try. The owner
//! then keeps other writers off those pages for a moment, unless they began earlier. The time is
//! the committer's own, so that all owners rank rivals alike and cannot each favour another.

use crate::page::PageId;
use crate::view::{DatasetId, NodeId};
use foldhash::HashMap;
use std::time::Duration;
use tokio::time::Instant;

const CONFLICTS: u32 = 3;

pub struct Fairness {
    /// The start of the view, which is nearly the same moment on every node.
    origin: Instant,
    /// As a committer: since when it has met only conflicts, and how many.
    losses: HashMap<DatasetId, (Instant, u32)>,
    /// As an owner.
    reserved: HashMap<PageId, Reservation>,
}

struct Reservation {
    node: NodeId,
    trying_since: Duration,
    until: Instant,
}

impl Default for Fairness {
    fn default() -> Self {
        Self { origin: Instant::now(), losses: HashMap::default(), reserved: HashMap::default() }
    }
}

impl Fairness {
    pub fn note_outcome(&mut self, dataset: DatasetId, is_conflict: bool) {
        match is_conflict {
            true => self.losses.entry(dataset).or_insert((Instant::now(), 0)).1 += 1,
            false => drop(self.losses.remove(&dataset)),
        }
    }

    /// When this node began to try, if it has lost often enough to say so.
    pub fn grievance(&self, dataset: DatasetId) -> Option<Duration> {
        self.losses
            .get(&dataset)
            .filter(|(_, count)| *count >= CONFLICTS)
            .map(|(since, _)| *since - self.origin)
    }

    pub fn reserve(
        &mut self,
        page: PageId,
        node: NodeId,
        trying_since: Duration,
        lasting: Duration,
    ) {
        let outranks = |held: &Reservation| (trying_since, node) < (held.trying_since, held.node);
        if !self.is_anothers(page, node) || outranks(&self.reserved[&page]) {
            let until = Instant::now() + lasting;
            self.reserved.insert(page, Reservation { node, trying_since, until });
        }
    }

    pub fn is_anothers(&self, page: PageId, node: NodeId) -> bool {
        self.reserved
            .get(&page)
            .is_some_and(|held| held.node != node && Instant::now() < held.until)
    }

    /// The node has had its turn.
    pub fn end(&mut self, page: PageId, node: NodeId) {
        if !self.is_anothers(page, node) {
            self.reserved.remove(&page);
        }
    }

    pub fn forget_expired(&mut self) {
        let now = Instant::now();
        self.reserved.retain(|_, held| now < held.until);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn owners_that_hear_two_rivals_in_opposite_orders_favour_the_same_one() {
        let (page, since) = (DatasetId(0).page(0), Duration::from_secs(1));
        for rivals in [[0, 1], [1, 0]] {
            let mut owner = Fairness::default();
            rivals
                .into_iter()
                .for_each(|node| owner.reserve(page, NodeId(node), since, 60 * since));
            assert!(!owner.is_anothers(page, NodeId(0)) && owner.is_anothers(page, NodeId(1)));
        }
    }
}

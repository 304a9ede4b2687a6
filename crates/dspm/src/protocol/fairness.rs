//! Keeps a slow committer from losing every race to a quick one.
//!
//! A node that has met several conflicts in a row says in its claims how long it has been trying.
//! The owner then keeps other writers off those pages for a moment, unless they have tried longer.

use crate::page::PageId;
use crate::view::{DatasetId, NodeId};
use foldhash::HashMap;
use std::time::Duration;
use tokio::time::Instant;

const CONFLICTS: u32 = 3;

#[derive(Default)]
pub struct Fairness {
    /// As a committer: since when it has met only conflicts, and how many.
    losses: HashMap<DatasetId, (Instant, u32)>,
    /// As an owner.
    reserved: HashMap<PageId, Reservation>,
}

struct Reservation {
    node: NodeId,
    trying_since: Instant,
    until: Instant,
}

impl Fairness {
    pub fn note_outcome(&mut self, dataset: DatasetId, is_conflict: bool) {
        match is_conflict {
            true => self.losses.entry(dataset).or_insert((Instant::now(), 0)).1 += 1,
            false => drop(self.losses.remove(&dataset)),
        }
    }

    /// How long this node has been trying, if it has lost often enough to say so.
    pub fn grievance(&self, dataset: DatasetId) -> Option<Duration> {
        self.losses
            .get(&dataset)
            .filter(|(_, count)| *count >= CONFLICTS)
            .map(|(since, _)| since.elapsed())
    }

    pub fn reserve(&mut self, page: PageId, node: NodeId, tried: Duration, lasting: Duration) {
        let now = Instant::now();
        let trying_since = now.checked_sub(tried).unwrap_or(now);
        if !self.is_anothers(page, node) || trying_since < self.reserved[&page].trying_since {
            self.reserved.insert(page, Reservation { node, trying_since, until: now + lasting });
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

//! Orders the writes to a flash device's chips: barriers, and the paper's two policies.

use super::mapping::PROGRAM;
use super::{MILLISECOND, Nanos};
use std::collections::VecDeque;

/// The non-persistent barrier: no write that arrives this long after a migrated one overtakes it.
pub const PATIENCE: Nanos = 10 * MILLISECOND;

/// Whose write it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// An application's, which barriers order.
    Persistent,
    /// A migration's. Its data is still at the source, so a crash cannot lose it.
    Migrated,
}

/// What a migrated write is spared.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Policies {
    /// Policy one: it neither waits for a barrier nor holds one up.
    pub ignores_barriers: bool,
    /// Policy two: it gives way to persistent writes, and is dropped if one replaces its page.
    pub gives_way: bool,
}

/// A write of one page.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Program {
    /// Which. Pages are striped over the chips.
    pub page: u64,
    /// Whose.
    pub origin: Origin,
    /// When it reached the device.
    pub arrived: Nanos,
}

/// Carries out writes.
pub trait Chips {
    /// Does one from `start`, and says when it ends.
    fn program(&mut self, write: Program, start: Nanos) -> Nanos;
}

/// Gives each write its time. Calls come in the order of their times.
pub struct Scheduler {
    policies: Policies,
    lanes: Vec<Lane>,
    /// When the writes before the last barrier end.
    floor: Nanos,
    /// When those that the next barrier waits for end.
    horizon: Nanos,
}

#[derive(Clone, Default)]
struct Lane {
    free_at: Nanos,
    yielding: VecDeque<Program>,
}

impl Scheduler {
    /// For an idle device.
    pub fn new(chips: usize, policies: Policies) -> Self {
        Self { policies, lanes: vec![Lane::default(); chips], floor: 0, horizon: 0 }
    }

    /// Takes a write, and says when it will end, at the earliest.
    pub fn submit(&mut self, write: Program, chips: &mut impl Chips) -> Nanos {
        let lane = self.lane(write.page);
        if write.origin == Origin::Migrated && self.policies.gives_way {
            self.catch_up(lane, write.arrived, write.arrived, chips);
            self.lanes[lane].yielding.push_back(write);
        } else {
            self.lanes[lane].yielding.retain(|older| older.page != write.page);
            self.catch_up(lane, write.arrived, self.ready_at(write), chips);
            self.run(lane, write, chips);
        }
        let Lane { free_at, yielding } = &self.lanes[lane];
        let ahead = if write.origin == Origin::Migrated { yielding.len() as Nanos } else { 0 };
        write.arrived.max(*free_at) + ahead * PROGRAM
    }

    /// No persistent write after this starts until all before it have ended.
    pub fn barrier(&mut self, chips: &mut impl Chips) {
        if !self.policies.ignores_barriers {
            self.drain(chips);
        }
        self.floor = self.horizon;
    }

    /// Schedules every write that has been giving way.
    pub fn drain(&mut self, chips: &mut impl Chips) {
        for lane in 0..self.lanes.len() {
            while let Some(write) = self.lanes[lane].yielding.pop_front() {
                self.run(lane, write, chips);
            }
        }
    }

    /// Puts a read of `time` ahead of a chip's writes, and says how long that backlog was.
    pub(super) fn interrupt(&mut self, now: Nanos, page: u64, time: Nanos) -> Nanos {
        let lane = self.lane(page);
        let backlog = self.lanes[lane].free_at.saturating_sub(now);
        self.lanes[lane].free_at += if backlog > 0 { time } else { 0 };
        backlog
    }

    fn lane(&self, page: u64) -> usize {
        page as usize % self.lanes.len()
    }

    fn is_ordered(&self, write: Program) -> bool {
        write.origin == Origin::Persistent || !self.policies.ignores_barriers
    }

    fn ready_at(&self, write: Program) -> Nanos {
        write.arrived.max(if self.is_ordered(write) { self.floor } else { 0 })
    }

    /// Runs the yielding writes that began while the chip was idle, that fit before it is
    /// `needed_at`, or that have waited long enough.
    fn catch_up(&mut self, lane: usize, now: Nanos, needed_at: Nanos, chips: &mut impl Chips) {
        while let Some(&write) = self.lanes[lane].yielding.front() {
            let start = self.ready_at(write).max(self.lanes[lane].free_at);
            if start >= now && start + PROGRAM > needed_at && now < write.arrived + PATIENCE {
                break;
            }
            self.lanes[lane].yielding.pop_front();
            self.run(lane, write, chips);
        }
    }

    fn run(&mut self, lane: usize, write: Program, chips: &mut impl Chips) {
        let end = chips.program(write, self.ready_at(write).max(self.lanes[lane].free_at));
        self.lanes[lane].free_at = end;
        if self.is_ordered(write) {
            self.horizon = self.horizon.max(end);
        }
    }
}

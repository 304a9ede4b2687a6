//! Merges tables into the level below, a step at a time.
//!
//! The work is published in slices: whenever the merge is between two lower tables and has written
//! enough, its output replaces the lower tables behind it. So it needs room for a few tables,
//! however many it rewrites. The upper tables go with the last slice. Until then some of their
//! records are in both levels, which changes no answer.

use super::cursor::RunCursor;
use super::levels::{BOTTOM, Levels, bytes, replacements};
use super::output::Output;
use super::policy::Plan;
use super::table::Table;
use crate::delta;
use crate::merge::{Merge, Source};
use nvstore_engine_core::journal::Journal;
use nvstore_engine_core::{Direction, RecordKind, Result};
use std::ops::Bound;
use std::sync::Arc;

pub struct Compaction {
    plan: Plan,
    /// Bytes in the upper tables and in the level below, when it began.
    bytes_before: u64,
    output: Output,
    /// Where the next slice starts, or `None` once there is none.
    next_key: Option<Vec<u8>>,
    slice: Option<Slice>,
}

struct Slice {
    merge: Merge<RunCursor<'static>>,
    lower: Vec<Arc<Table>>,
    /// How many of the lower tables the merge has left behind.
    passed: usize,
}

impl Compaction {
    pub fn new(plan: Plan, levels: &Levels, block_size: usize, table_size: u64) -> Self {
        let output = Output::new(block_size, table_size);
        let bytes_before = bytes(&plan.upper) + bytes(&levels.tables[plan.into]);
        Self { plan, bytes_before, output, next_key: Some(Vec::new()), slice: None }
    }

    pub fn is_done(&self) -> bool {
        self.next_key.is_none()
    }

    /// The bytes freed for each upper record, once a compaction into the bottom is done.
    pub fn replaced(&self, levels: &Levels) -> Option<u64> {
        let freed = || self.bytes_before.saturating_sub(bytes(&levels.tables[BOTTOM]));
        (self.is_done() && self.plan.into == BOTTOM)
            .then(|| freed() / replacements(&self.plan.upper).max(1))
    }

    /// Bytes written and not yet published.
    pub fn output_len(&self) -> u64 {
        self.output.len()
    }

    /// Merges until `budget` bytes are spent or a slice ends. In that case, publishes and returns
    /// the new levels.
    pub fn step(
        &mut self,
        journal: &mut Journal,
        levels: &Levels,
        budget: &mut u64,
    ) -> Result<Option<Levels>> {
        let into = self.plan.into;
        let slice = match &mut self.slice {
            Some(slice) => slice,
            none => {
                let from = self.next_key.as_deref().unwrap_or_default();
                none.insert(Slice::new(&self.plan, levels, from)?)
            }
        };
        while let Some(record) = slice.merge.current() {
            let ahead = &slice.lower[slice.passed..];
            let passed = ahead.iter().take_while(|table| &table.largest[..] < record.key).count();
            slice.passed += passed;
            if passed > 0 && self.output.len() >= self.plan.slice {
                break;
            }
            if *budget == 0 {
                return Ok(None);
            }
            match record.kind {
                RecordKind::Tombstone if into == BOTTOM => {}
                RecordKind::Delta if into == BOTTOM => return Err(delta::baseless()),
                _ => self.output.add(record, journal)?,
            }
            *budget = budget.saturating_sub(slice.merge.input_bytes());
            slice.merge.advance()?;
        }

        let mut next = levels.clone();
        let next_key = slice.merge.current().map(|record| record.key.to_vec());
        if next_key.is_some() {
            next.remove(&slice.lower[..slice.passed]);
            let newest = next.tables[0].iter().position(|t| Arc::ptr_eq(t, &self.plan.upper[0]));
            next.tied = newest.map_or(next.tied, |position| position + 1);
        } else {
            next.remove(&slice.lower);
            next.remove(&self.plan.upper);
        }
        // The cursors keep files open, and so would keep their space.
        self.slice = None;
        let next = self.output.publish(journal, next, into, None)?;
        self.next_key = next_key;
        Ok(Some(next))
    }

    /// Removes what was written since the last slice.
    pub fn abandon(mut self, journal: &mut Journal) {
        self.output.discard(journal);
    }
}

impl Slice {
    /// Starts at the first lower table that an upper key at or after `from` can fall in.
    fn new(plan: &Plan, levels: &Levels, from: &[u8]) -> Result<Self> {
        let cursor = |run: &[Arc<Table>], start| {
            RunCursor::new(run.to_vec(), None, start, Direction::Forward)
        };
        let upper = plan.upper.chunks(1).map(|table| cursor(table, Bound::Included(from)));
        let mut sources = upper.collect::<Result<Vec<_>>>()?;
        let smallest = sources.iter().filter_map(Source::current).map(|record| record.key).min();
        let largest = plan.upper.iter().map(|table| &table.largest).max();
        let range =
            smallest.zip(largest).map(|(low, high)| levels.overlapping(plan.into, low, high));
        let lower = levels.tables[plan.into][range.unwrap_or_default()].to_vec();
        sources.push(cursor(&lower, Bound::Unbounded)?);
        Ok(Self { merge: Merge::new(sources, Direction::Forward)?, lower, passed: 0 })
    }
}

//! When to flush, and what to compact next.
//!
//! Every threshold is a share of the bottom level, so the space that garbage and logs take is
//! proportional to the data at any size. A table is judged by its *weight*: its own bytes, or the
//! bytes that its values and tombstones probably replace if that is more.

use super::levels::{BOTTOM, Levels, bytes, replacements};
use super::table::Table;
use nvstore_engine_core::Config;
use std::sync::Arc;

/// How many times larger each level is than the one above.
const FANOUT: u64 = 5;

/// How many tables in level 0 call for a compaction.
pub const LEVEL0_TABLES: usize = 4;

const MEMTABLES_PER_BOTTOM: u64 = 16;
const TABLES_PER_BOTTOM: u64 = 64;

/// The most that one MemTable may take. There are two, and the cache gets the rest.
pub fn memtable_limit(config: &Config) -> u64 {
    config.memtable_size.min(config.memory / 4).min(config.max_size / 16).max(1)
}

/// Tables to merge into the level `into`.
pub struct Plan {
    /// Newest first.
    pub upper: Vec<Arc<Table>>,
    pub into: usize,
    /// Whether the one table can go there without being rewritten.
    pub is_move: bool,
    /// The bytes of output from which a slice may end.
    pub slice: u64,
}

/// The thresholds for one set of levels.
#[derive(Clone, Copy)]
pub struct Policy {
    /// The weight at which a MemTable is flushed.
    pub memtable: u64,
    /// The bytes at which compaction ends a table.
    pub table: u64,
    /// Bytes in all tables.
    pub total: u64,
    /// The bytes that a value or tombstone is taken to replace.
    per_value: u64,
    bottom: u64,
}

impl Policy {
    /// `replaced` is the bytes that the last compaction into the bottom freed for each record.
    pub fn new(levels: &Levels, config: &Config, replaced: u64) -> Self {
        let bottom = bytes(&levels.tables[BOTTOM]);
        let total: u64 = levels.all().map(|table| table.len()).sum();
        let per_value =
            levels.tables.iter().rfind(|tables| !tables.is_empty()).map_or(0, |oldest| {
                let values = oldest.iter().map(|table| table.counts.values.get());
                bytes(oldest) / values.fold(0, u64::saturating_add).max(1)
            });
        let memtable =
            (bottom / MEMTABLES_PER_BOTTOM).max(config.log_size as u64).min(memtable_limit(config));
        let table = memtable.max(bottom / TABLES_PER_BOTTOM).max(2 * config.page_size as u64);
        // When values shrink, those still to be replaced are far larger than the average.
        Self { memtable, table, total, per_value: per_value.max(replaced), bottom }
    }

    #[inline]
    pub fn weight(&self, bytes: u64, replacements: u64) -> u64 {
        bytes.max(replacements.saturating_mul(self.per_value).min(self.total))
    }

    fn weight_of(&self, tables: &[Arc<Table>]) -> u64 {
        self.weight(bytes(tables), replacements(tables))
    }

    fn target(&self, level: usize) -> u64 {
        self.bottom / FANOUT.pow((BOTTOM - level) as u32)
    }

    /// The compaction that is most overdue, if any is due.
    pub fn due(&self, levels: &Levels) -> Option<Plan> {
        let level0 = &levels.tables[0];
        let oldest = self.plan(levels, 0, levels.tied.max(1));
        if levels.tied > 0 || oldest.as_ref().is_some_and(|plan| plan.is_move) {
            return oldest;
        }
        let fullness = |level: usize| {
            let weight = self.weight_of(&levels.tables[level]) as f64;
            match level {
                0 => {
                    (weight / self.memtable as f64).max(level0.len() as f64) / LEVEL0_TABLES as f64
                }
                _ => weight / self.target(level).max(1) as f64,
            }
        };
        let fullest = (0..BOTTOM).max_by(|&a, &b| fullness(a).total_cmp(&fullness(b)));
        self.plan(levels, fullest.filter(|&level| fullness(level) >= 1.0)?, level0.len())
    }

    /// A compaction that needs the least room, as long as anything is above the bottom level.
    pub fn frugal(&self, levels: &Levels) -> Option<Plan> {
        let plan = (0..BOTTOM).rev().find_map(|level| self.plan(levels, level, levels.tied.max(1)));
        plan.map(|plan| Plan { slice: self.table / 16, ..plan })
    }

    /// Takes the `oldest` tables of level 0, or the table of another level that is cheapest to
    /// push down for its weight.
    fn plan(&self, levels: &Levels, level: usize, oldest: usize) -> Option<Plan> {
        let is_in_use = |&level: &usize| {
            !levels.tables[level].is_empty() || self.target(level) >= 2 * self.memtable
        };
        let into =
            if level > 0 { level + 1 } else { (1..BOTTOM).find(is_in_use).unwrap_or(BOTTOM) };
        let under = |table: &Table| {
            &levels.tables[into][levels.overlapping(into, &table.smallest, &table.largest)]
        };
        let cost = |one: &[Arc<Table>]| bytes(under(&one[0])) as f64 / self.weight_of(one) as f64;
        let tables = &levels.tables[level];
        let upper = match level {
            0 => tables.get(..oldest)?,
            _ => tables.chunks(1).min_by(|a, b| cost(a).total_cmp(&cost(b)))?,
        };
        // Small tables are rewritten so that they join up, and tombstones so that they go.
        let is_move = matches!(upper, [table] if under(table).is_empty()
            && table.len() >= self.table / 4
            && (into < BOTTOM || table.counts.tombstones == 0))
            && (level > 0 || levels.tied == 0);
        Some(Plan {
            upper: upper.iter().rev().cloned().collect(),
            into,
            is_move,
            slice: self.table / 2,
        })
    }
}

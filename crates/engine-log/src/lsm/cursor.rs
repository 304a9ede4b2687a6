//! Walks a run: tables in ascending order whose keys do not overlap.

use super::block::{self, Block, Place};
use super::cache::Cache;
use super::table::{Extent, Section, Table};
use crate::merge::Source;
use nvstore_engine_core::Scratch;
use nvstore_engine_core::{Direction, Record, Result};
use std::borrow::Cow;
use std::ops::{Bound, Range};
use std::sync::Arc;

/// A cursor copies each block that it is on, so it holds no lock between records.
pub struct RunCursor<'a> {
    tables: Cow<'a, [Arc<Table>]>,
    /// `None` for a pass that should not displace what readers need.
    cache: Option<&'a Cache>,
    direction: Direction,
    table: usize,
    index: Scratch,
    data: Scratch,
    /// The tables, and the sections, blocks and records of the current one, still to come.
    tables_left: Range<usize>,
    sections_left: Range<usize>,
    blocks_left: Range<usize>,
    records_left: Range<usize>,
    current: Option<Place>,
}

impl<'a> RunCursor<'a> {
    /// A cursor on the first record in `direction` that `start` allows.
    pub fn new(
        tables: impl Into<Cow<'a, [Arc<Table>]>>,
        cache: Option<&'a Cache>,
        start: Bound<&[u8]>,
        direction: Direction,
    ) -> Result<Self> {
        let tables = tables.into();
        let tables_left = match (start, direction) {
            (Bound::Unbounded, _) => 0..tables.len(),
            (Bound::Included(key) | Bound::Excluded(key), Direction::Forward) => {
                tables.partition_point(|table| &table.largest[..] < key)..tables.len()
            }
            (Bound::Included(key) | Bound::Excluded(key), Direction::Backward) => {
                0..tables.partition_point(|table| &table.smallest[..] <= key)
            }
        };
        let mut cursor = Self {
            tables,
            cache,
            direction,
            table: 0,
            index: Scratch::default(),
            data: Scratch::default(),
            tables_left,
            sections_left: 0..0,
            blocks_left: 0..0,
            records_left: 0..0,
            current: None,
        };
        cursor.step(start).map(|()| cursor)
    }

    /// Moves to the next record, skipping in each block that it enters what is before `start`.
    #[inline]
    fn step(&mut self, start: Bound<&[u8]>) -> Result<()> {
        self.current = None;
        loop {
            if let Some(position) = take(&mut self.records_left, self.direction) {
                self.current = Some(Block::over(&self.data)?.place(position)?);
                return Ok(());
            }
            if !self.descend(start)? {
                return Ok(());
            }
        }
    }

    /// Enters the next block, or else section, or else table. Returns `false` at the end.
    fn descend(&mut self, start: Bound<&[u8]>) -> Result<bool> {
        let (direction, cache) = (self.direction, self.cache);
        if let Some(position) = take(&mut self.blocks_left, direction) {
            let extent = block::parse(Block::over(&self.index)?.record(position)?.value)?;
            load(&self.tables[self.table], cache, extent, &mut self.data)?;
            self.records_left = records_from(Block::over(&self.data)?, start, direction)?;
        } else if let Some(position) = take(&mut self.sections_left, direction) {
            let table = &self.tables[self.table];
            let section: Section = block::parse(table.sections()?.record(position)?.value)?;
            load(table, cache, section.index, &mut self.index)?;
            self.blocks_left = children_from(Block::over(&self.index)?, start, direction)?;
        } else if let Some(table) = take(&mut self.tables_left, direction) {
            self.table = table;
            self.sections_left = children_from(self.tables[table].sections()?, start, direction)?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }
}

impl Source for RunCursor<'_> {
    #[inline]
    fn current(&self) -> Option<Record<'_>> {
        let Place { kind, key, value } = self.current.clone()?;
        Some(Record { kind, key: &self.data[key], value: &self.data[value] })
    }

    #[inline]
    fn advance(&mut self) -> Result<()> {
        self.step(Bound::Unbounded)
    }
}

fn load(table: &Table, cache: Option<&Cache>, extent: Extent, into: &mut Vec<u8>) -> Result<()> {
    let Some(cache) = cache else { return table.read(extent, into) };
    cache.with(table, extent, |bytes| bytes.get(0..bytes.len()).map(|all| all.clone_into(into)))
}

/// In a block of last keys, the children that can hold keys from `start` on.
fn children_from(block: Block, start: Bound<&[u8]>, direction: Direction) -> Result<Range<usize>> {
    let (Bound::Included(key) | Bound::Excluded(key)) = start else { return Ok(0..block.count) };
    let (position, _) = block.search(key)?;
    Ok(match direction {
        Direction::Forward => position..block.count,
        Direction::Backward => 0..block.count.min(position + 1),
    })
}

fn records_from(block: Block, start: Bound<&[u8]>, direction: Direction) -> Result<Range<usize>> {
    let (Bound::Included(key) | Bound::Excluded(key)) = start else { return Ok(0..block.count) };
    let (position, is_match) = block.search(key)?;
    let is_included = matches!(start, Bound::Included(_));
    Ok(match direction {
        Direction::Forward => position + usize::from(is_match && !is_included)..block.count,
        Direction::Backward => 0..position + usize::from(is_match && is_included),
    })
}

#[inline]
fn take(left: &mut Range<usize>, direction: Direction) -> Option<usize> {
    if direction == Direction::Forward { left.next() } else { left.next_back() }
}

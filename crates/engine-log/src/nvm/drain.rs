//! Moves entries from a MemTable into an older tree, as part of the open transaction.

use super::pace::Work;
use super::roots::{Level, Magnitude};
use super::tables::Tables;
use crate::delta::{self, Delta};
use nvstore_engine_core::Scratch;
use nvstore_engine_core::{Cursor, Direction, Record, RecordKind, Result, Tree};
use nvstore_nvm_alloc::Ptr;
use std::ops::Bound;

/// Keeps its memory from one step to the next.
#[derive(Default)]
pub struct Drain {
    /// The entries of the step in hand, verified.
    batch: Vec<Ptr>,
    /// The key of the entry in hand, or of the last one.
    key: Vec<u8>,
}

impl Drain {
    /// Merges the first entries of the frozen MemTable, until `weight` or `budget` is reached.
    pub fn merge(&mut self, tables: &mut Tables, weight: u64, budget: Work) -> Result<()> {
        self.choose(tables, Level::Frozen, false, weight, budget)?;
        let mut largest = 0;
        for position in 0..self.batch.len() {
            let ptr = self.take_up(tables, position)?;
            largest = largest.max(self.move_down(tables, ptr, Level::Frozen, Level::Base)?);
        }
        tables.roots.last_replaced = Magnitude::of(largest as u64);
        Ok(())
    }

    /// Leaves one version of each key among the first entries of a MemTable, or those after the
    /// last step's. That allocates nothing. Returns whether any entries were left to try.
    ///
    /// The older trees must have been swept, so that they hold at most one version, a value.
    pub fn sweep(
        &mut self,
        tables: &mut Tables,
        memtable: Level,
        is_resumed: bool,
        budget: Work,
    ) -> Result<bool> {
        self.choose(tables, memtable, is_resumed, u64::MAX, budget)?;
        for position in 0..self.batch.len() {
            let ptr = self.take_up(tables, position)?;
            let older = tables.lookup(&self.key).newest(memtable.older())?;
            let Some(into) = older.map(|older| older.level) else { continue };
            match Record::read_unverified(&tables.pool, ptr)?.kind {
                // It stays, since pointing an older tree to it might unpack a leaf.
                RecordKind::Value => tables.replace(into, &self.key, None)?,
                _ => self.move_down(tables, ptr, memtable, into).map(drop)?,
            }
        }
        Ok(!self.batch.is_empty())
    }

    fn choose(
        &mut self,
        tables: &Tables,
        memtable: Level,
        is_resumed: bool,
        weight: u64,
        budget: Work,
    ) -> Result<()> {
        let Tables { pool, roots, .. } = tables;
        let start = if is_resumed { Bound::Excluded(&self.key[..]) } else { Bound::Unbounded };
        let mut cursor = Cursor::new(pool, roots.tree(memtable), start, Direction::Forward)?;
        let (mut chosen, mut work) = (0, Work::NONE);
        self.batch.clear();
        while chosen < weight
            && work < budget
            && let Some((ptr, record)) = cursor.advance()?
        {
            let is_delta = record.kind == RecordKind::Delta;
            work += Work::entry(if is_delta { record.value.len() } else { 0 });
            chosen += roots.gauge(memtable).weigh(record)?;
            self.batch.push(ptr);
        }
        Ok(())
    }

    fn take_up(&mut self, tables: &Tables, position: usize) -> Result<Ptr> {
        let ptr = self.batch[position];
        Record::read_unverified(&tables.pool, ptr)?.key.clone_into(&mut self.key);
        Ok(ptr)
    }

    /// No tree but `into` may hold an older version. Returns the size of the tuple that a value
    /// replaced, or else zero.
    fn move_down(&self, tables: &mut Tables, ptr: Ptr, from: Level, into: Level) -> Result<usize> {
        tables.repoint(from, &self.key, None)?;
        let record = Record::read_unverified(&tables.pool, ptr)?;
        match record.kind {
            RecordKind::Value => {
                let Some(old) = tables.repoint(into, &self.key, Some(ptr))? else { return Ok(0) };
                tables.pool.free(old);
                // The size only sets the pace, so damage here need not stop the merge.
                return Ok(tables.pool.read_unverified(old).map_or(0, <[u8]>::len));
            }
            RecordKind::Tombstone => tables.replace(into, &self.key, None)?,
            RecordKind::Delta => {
                let (tuple, _) = Tree::get(&tables.pool, tables.roots.tree(into), &self.key)?
                    .filter(|(_, older)| older.kind == RecordKind::Value)
                    .ok_or_else(delta::baseless)?;
                let mut delta = Scratch::default();
                record.value.clone_into(&mut delta);
                Delta::parse(&delta)?.apply(Record::edit_value(&mut tables.pool, tuple)?)?;
            }
        }
        tables.pool.free(ptr);
        Ok(0)
    }
}

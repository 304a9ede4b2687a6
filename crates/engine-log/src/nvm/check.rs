//! Verifies the trees, the filters and the roots against one another.

use super::roots::Level;
use super::tables::Tables;
use nvstore_engine_core::{Cursor, Direction, Error, Record, RecordKind, Result, Tree};
use std::ops::Bound;

impl Tables {
    pub fn check(&self) -> Result<()> {
        let (mut owned, mut records) = (Vec::new(), 0);
        self.roots.filters.check(&self.pool, &mut owned)?;
        for level in Level::ALL {
            records += Tree::check(&self.pool, self.roots.tree(level), &mut owned)?;
            self.check_entries(level)?;
        }
        ensure(self.roots.records == records, "the count of records is wrong")?;
        self.pool.check(owned)
    }

    fn check_entries(&self, level: Level) -> Result<()> {
        let (root, gauge) = (self.roots.tree(level), self.roots.gauges.get(level as usize));
        let mut cursor = Cursor::new(&self.pool, root, Bound::Unbounded, Direction::Forward)?;
        let mut weight = 0u64;
        while let Some((_, record)) = cursor.advance()? {
            self.check_entry(level, record)?;
            weight = weight.wrapping_add(gauge.map_or(Ok(0), |gauge| gauge.weigh(record))?);
        }
        ensure(gauge.is_none_or(|gauge| gauge.weight == weight), "a MemTable's weight is wrong")
    }

    fn check_entry(&self, level: Level, record: Record) -> Result<()> {
        let mut lookup = self.lookup(record.key);
        ensure(lookup.may_be_in(level)?, "a Bloom filter denies a key of its MemTable")?;
        if record.kind == RecordKind::Value {
            return Ok(());
        }
        let older = lookup.newest(level.older())?.map_or(Ok(None), |older| older.value_len())?;
        let own = crate::delta::value_len(record.kind, record.value)?;
        let is_founded = older.is_some() && (own.is_none() || own == older);
        ensure(is_founded, "a delta or tombstone has no matching value under it")
    }
}

fn ensure(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::corrupt(otherwise)) }
}

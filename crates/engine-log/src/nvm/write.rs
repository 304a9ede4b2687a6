//! Puts, patches and deletes.

use super::filter::CellIndex;
use super::pace::{Pace, Work};
use super::roots::{HiddenLen, Level, Magnitude};
use super::tables::{Tables, Version};
use crate::bloom::KeyHash;
use crate::delta::Delta;
use nvstore_engine_core::Scratch;
use nvstore_engine_core::{Error, Record, RecordKind, Result, check_patch};
use nvstore_nvm_alloc::{Pool, Ptr};
use zerocopy::IntoBytes;

/// Where a write goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// To the active MemTable, over any older versions.
    Append,
    /// In place of the older versions, so that it leaves no dead space.
    Overwrite,
}

/// One write. Each method returns its work, or `None` if the key had no value to change.
pub struct Write<'a> {
    pub tables: &'a mut Tables,
    pub pace: Pace,
    pub mode: Mode,
    pub key: &'a [u8],
}

impl Write<'_> {
    pub fn put(&mut self, value: &[u8]) -> Result<Option<Work>> {
        let record = Record::new(self.key, value);
        self.tables.pool.write_early();
        let is_appended = self.mode == Mode::Append && !self.would_hide_outsized_value()?;
        let roots = &mut self.tables.roots;
        if value.len() as u64 > roots.longest.get() || roots.records == 0 {
            roots.longest = Magnitude::of(value.len() as u64);
        }
        if is_appended {
            self.append(record)?;
        } else {
            let ptr = record.store(&mut self.tables.pool)?;
            self.overwrite(Some(ptr))?;
        }
        Ok(Some(Work::entry(0)))
    }

    /// Whether the key has an older value so much longer than most that the pace of merging would
    /// leave it dead for long. Only a store that has had such values pays for looking.
    #[inline]
    fn would_hide_outsized_value(&self) -> Result<bool> {
        let longest = self.tables.roots.longest.get();
        let Some(outsized) = self.pace.outsized(self.tables, longest) else { return Ok(false) };
        let older = self.tables.lookup(self.key).newest(Level::Active.older())?;
        let len = older.map_or(Ok(None), |older| older.value_len())?;
        Ok(len.is_some_and(|len| len as u64 > outsized))
    }

    /// Always overwrites, which needs the least of the reserve.
    pub fn put_note(&mut self, value: &[u8]) -> Result<Option<Work>> {
        let Self { pace, key, .. } = *self;
        Pool::with_reserve(self.tables, |tables| {
            Write { tables, pace, mode: Mode::Overwrite, key }.put(value)
        })
    }

    /// A MemTable has one record for a key: a patch joins the one that is there, and a delta
    /// that has grown large gives way to a whole value.
    pub fn patch(&mut self, offset: usize, bytes: &[u8]) -> Result<Option<Work>> {
        let mut lookup = self.tables.lookup(self.key);
        let Some(newest) = lookup.newest(&Level::ALL)? else { return Ok(None) };
        let Some(value_len) = newest.value_len()? else { return Ok(None) };
        check_patch(value_len, offset, bytes.len())?;
        let Version { level, ptr, record } = newest;

        let is_editable = level == Level::Active || self.mode == Mode::Overwrite;
        let is_short = bytes.len() <= self.pace.longest_patch();
        if record.kind == RecordKind::Value && is_editable && is_short {
            let value = Record::edit_value(&mut self.tables.pool, ptr)?;
            value[offset..][..bytes.len()].copy_from_slice(bytes);
            return Ok(Some(Work::entry(bytes.len())));
        }

        let mut new = Scratch::default();
        if is_short && self.mode == Mode::Append {
            Delta::encode(value_len, offset, bytes, &mut new);
            if level == Level::Active {
                let patch = std::mem::take(&mut new);
                Delta::parse(&patch)?.over(Delta::parse(record.value)?, &mut new)?;
            }
            if new.len() <= self.pace.longest_patch().min(value_len / 2) {
                self.append(Record { kind: RecordKind::Delta, key: self.key, value: &new })?;
                return Ok(Some(Work::entry(0)));
            }
        }
        lookup.value(&Level::ALL[level as usize..], &mut new)?;
        new[offset..][..bytes.len()].copy_from_slice(bytes);
        self.put(&new)
    }

    /// Changes the mode to [`Mode::Overwrite`] if there is no room for a tombstone.
    pub fn delete(&mut self) -> Result<Option<Work>> {
        let mut lookup = self.tables.lookup(self.key);
        let Some(newest) = lookup.newest(&Level::ALL)? else { return Ok(None) };
        if newest.value_len()?.is_none() {
            return Ok(None);
        }
        let older = match newest.level {
            Level::Active => lookup.newest(Level::Active.older())?,
            _ => Some(newest),
        };
        match (self.mode, older.map_or(Ok(None), |older| older.value_len())?) {
            (Mode::Overwrite, _) => self.overwrite(None)?,
            (Mode::Append, None) => self.tables.replace(Level::Active, self.key, None)?,
            (Mode::Append, Some(hidden_len)) => self.bury(HiddenLen::new(hidden_len as u32))?,
        }
        Ok(Some(Work::entry(0)))
    }

    fn bury(&mut self, hidden_len: HiddenLen) -> Result<()> {
        let (key, value) = (self.key, hidden_len.as_bytes());
        match self.stage(Record { kind: RecordKind::Tombstone, key, value }) {
            Err(Error::Full) => {
                self.mode = Mode::Overwrite;
                self.overwrite(None)
            }
            staged => self.tables.replace(Level::Active, key, Some(staged?)),
        }
    }

    #[inline]
    fn append(&mut self, record: Record) -> Result<()> {
        let ptr = self.stage(record)?;
        self.tables.replace(Level::Active, self.key, Some(ptr))
    }

    /// Stores a record for the active MemTable, and tells the filter. `Full` needs no rollback.
    #[inline]
    fn stage(&mut self, record: Record) -> Result<Ptr> {
        if self.tables.roots.tree(Level::Active).is_null() {
            self.tables.roots.gauges[Level::Active as usize] = self.pace.new_gauge(self.tables);
        }
        let (Tables { pool, roots, .. }, hash) = (&mut *self.tables, KeyHash::of(self.key));
        let index = CellIndex::of(hash, roots.gauge(Level::Active));
        roots.filters.insert(pool, index, hash)?;
        record.store(pool)
    }

    /// Makes `value` the key's only record, or leaves it none.
    fn overwrite(&mut self, value: Option<Ptr>) -> Result<()> {
        for memtable in Level::MEMTABLES {
            self.tables.replace(memtable, self.key, None)?;
        }
        self.tables.replace(Level::Base, self.key, value)
    }
}

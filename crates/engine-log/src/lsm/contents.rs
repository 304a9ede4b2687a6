//! Everything that holds records, and lookups and scans through it from newest to oldest.

use super::cache::Cache;
use super::cursor::RunCursor;
use super::flush::Flush;
use super::levels::Levels;
use super::memtable::MemTable;
use crate::bloom::KeyHash;
use crate::delta::{self, Fold};
use crate::merge::{Merge, Source, TreeSource};
use nvstore_engine_core::{Direction, KeyRange, Record, RecordKind, Result, Tree, Visitor};

enum AnySource<'a> {
    MemTable(TreeSource<'a>),
    Run(RunCursor<'a>),
}

impl Source for AnySource<'_> {
    #[inline]
    fn current(&self) -> Option<Record<'_>> {
        match self {
            Self::MemTable(source) => source.current(),
            Self::Run(source) => source.current(),
        }
    }

    #[inline]
    fn advance(&mut self) -> Result<()> {
        match self {
            Self::MemTable(source) => source.advance(),
            Self::Run(source) => source.advance(),
        }
    }
}

pub struct Contents {
    /// Changes the MemTables' trees.
    pub tree: Tree,
    /// The MemTable that takes writes.
    pub memtable: MemTable,
    /// The one before it, until it is in level 0.
    pub flush: Option<Flush>,
    pub levels: Levels,
    pub cache: Cache,
}

impl Contents {
    /// Newest first.
    #[inline]
    pub fn memtables(&self) -> impl Iterator<Item = &MemTable> {
        std::iter::once(&self.memtable).chain(self.flush.as_ref().map(|flush| &flush.memtable))
    }

    /// Shows `visit` the key's records outside the active MemTable, newest first, until it answers.
    #[inline]
    fn find_older<T>(
        &self,
        key: &[u8],
        mut visit: impl FnMut(Record) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        if let Some(flush) = &self.flush
            && let Some((_, record)) = flush.memtable.get(key)?
            && let Some(answer) = visit(record)?
        {
            return Ok(Some(answer));
        }
        let hash = KeyHash::of(key);
        for run in self.levels.runs() {
            let position = run[..run.len() - 1].partition_point(|table| &table.largest[..] < key);
            if let Some(answer) = run[position].get(&self.cache, key, hash, &mut visit)?.flatten() {
                return Ok(Some(answer));
            }
        }
        Ok(None)
    }

    #[inline]
    pub fn get(&self, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        let (mut fold, mut has_delta) = (Fold::default(), false);
        let mut add = |record: Record| {
            fold.add(record.kind, record.value, value)?;
            has_delta = record.kind == RecordKind::Delta;
            Ok((!has_delta).then_some(record.kind == RecordKind::Value))
        };
        if let Some((_, record)) = self.memtable.get(key)?
            && let Some(is_found) = add(record)?
        {
            return Ok(is_found);
        }
        match self.find_older(key, add)? {
            None if has_delta => Err(delta::baseless()),
            is_found => Ok(is_found == Some(true)),
        }
    }

    /// The length of the key's value, given its record in the active MemTable.
    #[inline]
    pub fn value_len(&self, key: &[u8], newest: Option<Record>) -> Result<Option<usize>> {
        let len = |record: Record| delta::value_len(record.kind, record.value).map(Some);
        Ok(newest.map_or_else(|| self.find_older(key, len), len)?.flatten())
    }

    pub fn scan(
        &self,
        cache: Option<&Cache>,
        range: KeyRange,
        direction: Direction,
        visit: &mut Visitor,
    ) -> Result<()> {
        let start = range.start(direction);
        let mut sources = Vec::with_capacity(2 + self.levels.runs().count());
        for memtable in self.memtables() {
            sources.push(AnySource::MemTable(memtable.source(start, direction)?));
        }
        for run in self.levels.runs() {
            sources.push(AnySource::Run(RunCursor::new(run, cache, start, direction)?));
        }
        Merge::new(sources, direction)?.scan(range, visit)
    }
}

//! Walks several sorted sources as one, in either direction.

use crate::delta::{self, Fold};
use nvstore_engine_core::Scratch;
use nvstore_engine_core::{Cursor, Direction, KeyRange, Record, RecordKind, Result, Visitor};
use nvstore_nvm_alloc::{Pool, Ptr};
use std::cmp::Ordering;
use std::ops::Bound;

/// Records with distinct keys, in the order of some direction. It starts on its first record.
pub trait Source {
    /// The record that it is on, verified, or `None` at the end.
    fn current(&self) -> Option<Record<'_>>;

    /// Moves to the next record.
    fn advance(&mut self) -> Result<()>;
}

/// The work of passing one record, in bytes, by which flushes and merges are paced.
#[inline]
pub fn cost(record: Record) -> u64 {
    (record.key.len() + record.value.len() + 8) as u64
}

/// The records of a B+tree.
pub struct TreeSource<'a> {
    cursor: Cursor<'a>,
    current: Option<Record<'a>>,
}

impl<'a> TreeSource<'a> {
    pub fn new(
        pool: &'a Pool,
        root: Ptr,
        start: Bound<&[u8]>,
        direction: Direction,
    ) -> Result<Self> {
        let mut source = Self { cursor: Cursor::new(pool, root, start, direction)?, current: None };
        source.advance().map(|()| source)
    }
}

impl Source for TreeSource<'_> {
    #[inline]
    fn current(&self) -> Option<Record<'_>> {
        self.current
    }

    #[inline]
    fn advance(&mut self) -> Result<()> {
        self.current = self.cursor.advance()?.map(|(_, record)| record);
        Ok(())
    }
}

/// For each key, what its records in all the sources amount to: a value, a tombstone, or a delta
/// if the value that it changes is in none of them.
pub struct Merge<S> {
    /// Newest first.
    sources: Vec<S>,
    direction: Direction,
    /// The sources that have not ended, by key and then by age. There are few, and the first
    /// usually stays first, so a sorted list beats a heap.
    order: Vec<usize>,
    /// How many of them are on the current key.
    ties: usize,
    /// The kind of what is in `sum`, when the current record had to be folded.
    folded: Option<RecordKind>,
    sum: Scratch,
}

impl<S: Source> Merge<S> {
    /// Merges `sources`, which are newest first and all run in `direction`.
    pub fn new(sources: Vec<S>, direction: Direction) -> Result<Self> {
        let (order, sum) = ((0..sources.len()).collect(), Scratch::default());
        let mut merge = Self { ties: sources.len(), sources, direction, order, folded: None, sum };
        merge.settle().map(|()| merge)
    }

    /// Visits the values up to the end of `range`. The sources must hold all that there is.
    pub fn scan(mut self, range: KeyRange, visit: &mut Visitor) -> Result<()> {
        while let Some(Record { kind, key, value }) = self.current() {
            match kind {
                _ if range.is_past(key, self.direction) => break,
                RecordKind::Value if visit(key, value).is_break() => break,
                RecordKind::Delta => return Err(delta::baseless()),
                _ => self.advance()?,
            }
        }
        Ok(())
    }

    /// The [`cost`] of all the records behind the current one.
    #[inline]
    pub fn input_bytes(&self) -> u64 {
        let tied = self.order[..self.ties].iter();
        tied.filter_map(|&index| self.sources[index].current()).map(cost).sum()
    }

    /// Puts the first `ties` sources back in order, and works out the current record.
    #[inline]
    fn settle(&mut self) -> Result<()> {
        let mut may_tie = self.ties > 1;
        for position in (0..self.ties).rev() {
            may_tie |= self.sink(position);
        }
        let mut records = self.order.iter().filter_map(|&index| self.sources[index].current());
        (self.ties, self.folded) = (0, None);
        let Some(newest) = records.next() else { return Ok(()) };
        let older = records.take_while(|record| may_tie && record.key == newest.key);
        let (mut fold, mut kind) = (Fold::default(), newest.kind);
        self.ties = 1;
        for record in older {
            self.ties += 1;
            if kind == RecordKind::Delta {
                if self.folded.is_none() {
                    fold.add(kind, newest.value, &mut self.sum)?;
                }
                fold.add(record.kind, record.value, &mut self.sum)?;
                kind = record.kind;
                self.folded = Some(kind);
            }
        }
        Ok(())
    }

    /// Moves a source down the sorted rest of the list. Returns `false` only if it stayed where
    /// it was, alone on its key.
    #[inline]
    fn sink(&mut self, from: usize) -> bool {
        let index = self.order[from];
        let Some(Record { key, .. }) = self.sources[index].current() else {
            self.order.remove(from);
            return true;
        };
        for position in from + 1..self.order.len() {
            let other = self.order[position];
            let by_key =
                self.sources[other].current().map_or(Ordering::Less, |next| match self.direction {
                    Direction::Forward => key.cmp(next.key),
                    Direction::Backward => next.key.cmp(key),
                });
            if by_key.then(index.cmp(&other)).is_lt() {
                return position > from + 1 || by_key.is_eq();
            }
            self.order.swap(position - 1, position);
        }
        true
    }
}

impl<S: Source> Source for Merge<S> {
    #[inline]
    fn current(&self) -> Option<Record<'_>> {
        let newest = self.sources[*self.order.first()?].current()?;
        Some(self.folded.map_or(newest, |kind| Record { kind, value: &self.sum, ..newest }))
    }

    #[inline]
    fn advance(&mut self) -> Result<()> {
        self.order[..self.ties].iter().try_for_each(|&index| self.sources[index].advance())?;
        self.settle()
    }
}

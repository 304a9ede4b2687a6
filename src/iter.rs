//! Iterators that read a batch at a time.

use crate::key::{Span, TableId};
use crate::{Error, Result};
use nvstore_engine_core::{Direction, KeyRange, Visitor};
use std::collections::VecDeque;
use std::iter::FusedIterator;
use std::ops::{Bound, ControlFlow};

/// A first batch is small, since many callers want one record. Each next one is larger.
const FIRST_BATCH: usize = 4;
const LARGEST_BATCH: usize = 256;
const BATCH_BYTES: usize = 256 << 10;

/// Something whose records can be read. Keys include their table's prefix.
pub trait Source: Sync {
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> Result<bool>;
    fn scan(&self, range: KeyRange, direction: Direction, visit: &mut Visitor) -> Result<()>;
}

/// Scans part of a table. `visit` gets the engine's key, the user's key and the value.
#[inline]
pub fn scan_table(
    source: &(impl Source + ?Sized),
    (table, span): (TableId, &Span),
    direction: Direction,
    mut visit: impl FnMut(&[u8], &[u8], &[u8]) -> ControlFlow<()>,
) -> Result<()> {
    let (range, mut is_in_order) = (span.range(), true);
    source.scan(range, direction, &mut |key, value| {
        let own = key.get(table.prefix().len()..);
        let flow = own.map_or(ControlFlow::Break(()), |own| visit(key, own, value));
        // Callers resume after the key that they stop at, so a stray one could make them loop.
        is_in_order = flow.is_continue() || range.contains(key);
        flow
    })?;
    if is_in_order { Ok(()) } else { Err(Error::corrupt("a scan met a key that is out of order")) }
}

/// Visits up to `limit` records of a table from `start` on, or from it back, and returns how many.
pub fn scan_from(
    source: &(impl Source + ?Sized),
    table: TableId,
    (start, direction): (&[u8], Direction),
    limit: usize,
    mut visit: impl FnMut(&[u8], &[u8]),
) -> Result<usize> {
    let span =
        if direction == Direction::Forward { table.span(start..) } else { table.span(..=start) };
    let mut visited = 0;
    if limit > 0 {
        scan_table(source, (table, &span), direction, |_, key, value| {
            visit(key, value);
            visited += 1;
            if visited < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
    }
    Ok(visited)
}

type Pair = (Vec<u8>, Vec<u8>);

/// Keys and values in key order, from either end.
///
/// It reads a few records at a time and holds no lock between items, so the same thread can write
/// while it lives. From a transaction or snapshot it shows that one state. From a table, each
/// record shown was committed at some time during the iteration; a key that exists throughout is
/// shown exactly once, and keys never go backwards. After an error it ends.
///
/// ```
/// # let dir = tempfile::tempdir().unwrap();
/// # let db = nvstore::Db::open(dir.path())?;
/// db.put("a", "1")?;
/// db.put("b", "2")?;
/// for record in db.iter().rev() {
///     let (key, _value) = record?;
///     db.delete(key)?;
/// }
/// assert!(db.iter().next().is_none());
/// # Ok::<(), nvstore::Error>(())
/// ```
#[must_use = "an iterator reads nothing until it is used"]
pub struct Iter<'a> {
    source: Box<dyn Source + Send + 'a>,
    table: TableId,
    /// What neither end has read yet.
    unread: Option<Span>,
    /// Read and not yet returned, from each end, outermost first.
    ready: [VecDeque<Pair>; 2],
    batch: usize,
}

impl<'a> Iter<'a> {
    pub(crate) fn new(source: impl Source + Send + 'a, table: TableId, span: Span) -> Self {
        let (source, ready) = (Box::new(source), Default::default());
        Self { source, table, unread: Some(span), ready, batch: FIRST_BATCH }
    }

    fn pull(&mut self, direction: Direction) -> Option<Result<Pair>> {
        let end = direction as usize;
        if self.ready[end].is_empty()
            && let Err(error) = self.read_batch(direction)
        {
            self.ready = Default::default();
            return Some(Err(error));
        }
        self.ready[end].pop_front().or_else(|| self.ready[1 - end].pop_back()).map(Ok)
    }

    fn read_batch(&mut self, direction: Direction) -> Result<()> {
        let Some(mut span) = self.unread.take() else { return Ok(()) };
        let (ready, mut bytes, mut stop) = (&mut self.ready[direction as usize], 0, None);
        scan_table(&*self.source, (self.table, &span), direction, |key, own, value| {
            ready.push_back((own.to_vec(), value.to_vec()));
            bytes += key.len() + value.len();
            if ready.len() < self.batch && bytes < BATCH_BYTES {
                return ControlFlow::Continue(());
            }
            stop = Some(Bound::Excluded(key.to_vec()));
            ControlFlow::Break(())
        })?;
        self.batch = (self.batch * 4).min(LARGEST_BATCH);
        self.unread = stop.map(|stop| {
            *span.start_mut(direction) = stop;
            span
        });
        Ok(())
    }
}

impl Iterator for Iter<'_> {
    type Item = Result<(Vec<u8>, Vec<u8>)>;

    fn next(&mut self) -> Option<Self::Item> {
        self.pull(Direction::Forward)
    }
}

impl DoubleEndedIterator for Iter<'_> {
    fn next_back(&mut self) -> Option<Self::Item> {
        self.pull(Direction::Backward)
    }
}

impl FusedIterator for Iter<'_> {}

/// Lets a reference or a shared owner stand for its source.
impl<P: std::ops::Deref<Target: Source> + Sync> Source for P {
    #[inline]
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        (**self).get(key, value)
    }

    fn scan(&self, range: KeyRange, direction: Direction, visit: &mut Visitor) -> Result<()> {
        (**self).scan(range, direction, visit)
    }
}

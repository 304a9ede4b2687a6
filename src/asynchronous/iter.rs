//! An iterator that fetches its records on the blocking pool.
//!
//! Its place moves only when a batch has arrived, so a cancelled call loses no record.

use super::{AsyncTable, Pair};
use crate::key::Span;
use crate::{Iter, Result, Table};
use nvstore_engine_core::Direction;
use std::collections::VecDeque;
use std::ops::Bound;

/// A trip to another thread is dear, so even a first batch is not tiny. Each next one is larger.
const FIRST_BATCH: usize = 16;
const LARGEST_BATCH: usize = 4096;
const BATCH_BYTES: usize = 1 << 20;

/// Keys and values in key order, from either end. It sees what an [`Iter`] over a table sees, holds
/// no lock between items, and ends after an error.
///
/// ```
/// # #[tokio::main] async fn main() -> nvstore::Result<()> {
/// # let dir = tempfile::tempdir().unwrap();
/// # let db = nvstore::AsyncDb::open(dir.path()).await?;
/// db.put("key", "value").await?;
/// let mut records = db.iter();
/// while let Some(record) = records.next().await {
///     db.delete(record?.0).await?;
/// }
/// # db.close().await }
/// ```
#[must_use = "an iterator reads nothing until it is used"]
pub struct AsyncIter {
    table: AsyncTable,
    /// What neither end has fetched yet.
    unread: Option<Span>,
    /// Fetched from each end, in the order in which that end returns them.
    fetched: [VecDeque<Pair>; 2],
    batch: usize,
}

impl AsyncIter {
    pub(super) fn new(table: AsyncTable, span: Span) -> Self {
        Self { table, unread: Some(span), fetched: Default::default(), batch: FIRST_BATCH }
    }

    /// The least record that is left. Cancelling it loses none.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> nvstore::Result<()> {
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::AsyncDb::open(dir.path()).await?;
    /// db.put("a", "1").await?;
    /// db.put("b", "2").await?;
    /// assert_eq!(db.iter().next().await.unwrap()?.0, b"a");
    /// # db.close().await }
    /// ```
    pub async fn next(&mut self) -> Option<Result<Pair>> {
        self.pull(Direction::Forward).await.transpose()
    }

    /// The greatest record that is left. Cancelling it loses none.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> nvstore::Result<()> {
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::AsyncDb::open(dir.path()).await?;
    /// db.put("a", "1").await?;
    /// db.put("b", "2").await?;
    /// assert_eq!(db.iter().next_back().await.unwrap()?.0, b"b");
    /// # db.close().await }
    /// ```
    pub async fn next_back(&mut self) -> Option<Result<Pair>> {
        self.pull(Direction::Backward).await.transpose()
    }

    async fn pull(&mut self, direction: Direction) -> Result<Option<Pair>> {
        let (near, far) = (direction as usize, 1 - direction as usize);
        if self.fetched[near].is_empty()
            && let Some(span) = self.unread.clone()
        {
            let limit = self.batch;
            let batch = self.table.offload(move |table| fetch(table, span, direction, limit)).await;
            (self.fetched[near], self.unread) =
                batch.inspect_err(|_| (self.fetched, self.unread) = Default::default())?;
            self.batch = (limit * 4).min(LARGEST_BATCH);
        }
        Ok(self.fetched[near].pop_front().or_else(|| self.fetched[far].pop_back()))
    }
}

/// The first records of `span`, and what is left of it.
fn fetch(
    table: &Table,
    mut span: Span,
    direction: Direction,
    limit: usize,
) -> Result<(VecDeque<Pair>, Option<Span>)> {
    let mut records = Iter::new(&*table.store, table.id, span.clone());
    let next = if direction == Direction::Forward { Iter::next } else { Iter::next_back };
    let (mut batch, mut bytes) = (VecDeque::new(), 0);
    while let Some((key, value)) = next(&mut records).transpose()? {
        bytes += key.len() + value.len();
        let is_last = batch.len() + 1 == limit || bytes >= BATCH_BYTES;
        let stop = is_last.then(|| [table.id.prefix(), &key].concat());
        batch.push_back((key, value));
        if let Some(stop) = stop {
            *span.start_mut(direction) = Bound::Excluded(stop);
            return Ok((batch, Some(span)));
        }
    }
    Ok((batch, None))
}

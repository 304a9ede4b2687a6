//! Decodes the records of an iterator.

use super::{Storable, Types, codec};
use crate::{Error, Iter, Result};
use std::iter::FusedIterator;

/// Typed keys and values in key order, from either end. It sees what an [`Iter`] sees.
///
/// A record of another type is an [`Error::WrongType`] in its place, and the iteration goes on. A
/// range or prefix that cannot be right gives one error and nothing else.
///
/// ```
/// # let dir = tempfile::tempdir().unwrap();
/// # let db = nvstore::Db::open(dir.path())?;
/// let readings = db.typed_table::<i32, f64>("readings")?;
/// readings.put(&5, &0.5)?;
/// readings.put(&-5, &1.5)?;
/// assert_eq!(readings.iter().rev().collect::<Result<Vec<_>, _>>()?, [(5, 0.5), (-5, 1.5)]);
/// # Ok::<(), nvstore::Error>(())
/// ```
#[must_use = "an iterator reads nothing until it is used"]
pub struct TypedIter<'a, K, V> {
    /// An error is taken out when it is returned.
    records: Result<Iter<'a>, Option<Error>>,
    types: Types<K, V>,
}

type RawItem = Option<Result<(Vec<u8>, Vec<u8>)>>;

impl<'a, K: Storable, V: Storable> TypedIter<'a, K, V> {
    pub(super) fn new(records: Result<Iter<'a>>) -> Self {
        Self { records: records.map_err(Some), types: Types::default() }
    }

    fn pull(&mut self, next: impl FnOnce(&mut Iter<'a>) -> RawItem) -> Option<Result<(K, V)>> {
        match &mut self.records {
            Err(error) => error.take().map(Err),
            Ok(records) => Some(next(records)?.and_then(|(key, value)| {
                Ok((codec::stored_key(&key)?, codec::stored_value(&value)?))
            })),
        }
    }
}

impl<K: Storable, V: Storable> Iterator for TypedIter<'_, K, V> {
    type Item = Result<(K, V)>;

    fn next(&mut self) -> Option<Self::Item> {
        self.pull(Iter::next)
    }
}

impl<K: Storable, V: Storable> DoubleEndedIterator for TypedIter<'_, K, V> {
    fn next_back(&mut self) -> Option<Self::Item> {
        self.pull(Iter::next_back)
    }
}

impl<K: Storable, V: Storable> FusedIterator for TypedIter<'_, K, V> {}

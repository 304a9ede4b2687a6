//! Transactions.

use crate::iter::{Source, scan_from};
use crate::key::TableId;
use crate::store::Writer;
use crate::{Iter, Result};
use std::ops::RangeBounds;

/// One table as a transaction sees it. It is a [`ReadTx`] or a [`WriteTx`].
pub struct Tx<A> {
    pub(crate) access: A,
    pub(crate) table: TableId,
}

/// A view of one state of the store.
pub type ReadTx<'a> = Tx<&'a dyn Source>;

/// A transaction that can write. Its reads and scans see its own writes.
pub type WriteTx<'a> = Tx<&'a mut dyn Writer>;

impl<A: Source> Tx<A> {
    /// The key's value.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>> {
        let mut value = Vec::new();
        Ok(self.get_into(key, &mut value)?.then_some(value))
    }

    /// Replaces the contents of `value` with the key's value, or returns `false`.
    pub fn get_into(&self, key: impl AsRef<[u8]>, value: &mut Vec<u8>) -> Result<bool> {
        self.access.get(&self.table.key(key.as_ref())?, value)
    }

    /// Every record.
    pub fn iter(&self) -> Iter<'_> {
        self.prefix([])
    }

    /// The records whose keys are in `range`.
    pub fn range<K: AsRef<[u8]>>(&self, range: impl RangeBounds<K>) -> Iter<'_> {
        Iter::new(&self.access, self.table, self.table.span(range))
    }

    /// The records whose keys start with `prefix`.
    pub fn prefix(&self, prefix: impl AsRef<[u8]>) -> Iter<'_> {
        Iter::new(&self.access, self.table, self.table.span_with_prefix(prefix.as_ref()))
    }

    /// Lends `visit` up to `limit` records from `start` on, and returns how many.
    pub fn scan(
        &self,
        start: impl AsRef<[u8]>,
        limit: usize,
        visit: impl FnMut(&[u8], &[u8]),
    ) -> Result<usize> {
        scan_from(&self.access, self.table, start.as_ref(), limit, visit)
    }
}

impl WriteTx<'_> {
    /// Sets the key's value.
    pub fn put(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<()> {
        self.access.put(&self.table.key(key.as_ref())?, value.as_ref())
    }

    /// Overwrites part of the key's value, or returns `false` if there is none.
    pub fn patch(
        &mut self,
        key: impl AsRef<[u8]>,
        offset: usize,
        bytes: impl AsRef<[u8]>,
    ) -> Result<bool> {
        self.access.patch(&self.table.key(key.as_ref())?, offset, bytes.as_ref())
    }

    /// Removes the key, and returns whether it was there.
    pub fn delete(&mut self, key: impl AsRef<[u8]>) -> Result<bool> {
        self.access.delete(&self.table.key(key.as_ref())?)
    }
}

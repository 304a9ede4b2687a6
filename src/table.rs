//! An ordered map in a store.

use crate::iter::{Source, scan_from};
use crate::key::TableId;
use crate::store::Store;
use crate::{Error, Iter, ReadTx, Result, Tx, WriteTx};
use std::fmt;
use std::ops::RangeBounds;
use std::sync::Arc;

/// An ordered map from bytes to bytes. Each write is a transaction of its own, durable on return.
///
/// Keys are 0 to [`MAX_KEY`](crate::MAX_KEY) bytes and values 0 to [`MAX_VALUE`](crate::MAX_VALUE).
#[derive(Clone)]
pub struct Table {
    pub(crate) store: Arc<Store>,
    pub(crate) id: TableId,
}

impl Table {
    /// The key's value.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>> {
        let mut value = Vec::new();
        Ok(self.get_into(key, &mut value)?.then_some(value))
    }

    /// Replaces the contents of `value` with the key's value, or returns `false`.
    #[inline]
    pub fn get_into(&self, key: impl AsRef<[u8]>, value: &mut Vec<u8>) -> Result<bool> {
        self.store.get(&self.id.key(key.as_ref())?, value)
    }

    /// Sets the key's value.
    #[inline]
    pub fn put(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<()> {
        let key = self.id.key(key.as_ref())?;
        self.store.write_key(&key, |engine| engine.put(&key, value.as_ref()))
    }

    /// Overwrites part of the key's value, or returns `false` if there is none.
    #[inline]
    pub fn patch(
        &self,
        key: impl AsRef<[u8]>,
        offset: usize,
        bytes: impl AsRef<[u8]>,
    ) -> Result<bool> {
        let key = self.id.key(key.as_ref())?;
        self.store.write_key(&key, |engine| engine.patch(&key, offset, bytes.as_ref()))
    }

    /// Removes the key, and returns whether it was there.
    pub fn delete(&self, key: impl AsRef<[u8]>) -> Result<bool> {
        let key = self.id.key(key.as_ref())?;
        self.store.write_key(&key, |engine| engine.delete(&key))
    }

    /// Every record.
    pub fn iter(&self) -> Iter<'static> {
        self.prefix([])
    }

    /// The records whose keys are in `range`.
    pub fn range<K: AsRef<[u8]>>(&self, range: impl RangeBounds<K>) -> Iter<'static> {
        Iter::new(self.store.clone(), self.id, self.id.span(range))
    }

    /// The records whose keys start with `prefix`.
    pub fn prefix(&self, prefix: impl AsRef<[u8]>) -> Iter<'static> {
        Iter::new(self.store.clone(), self.id, self.id.span_with_prefix(prefix.as_ref()))
    }

    /// Lends `visit` up to `limit` records from `start` on, and returns how many.
    pub fn scan(
        &self,
        start: impl AsRef<[u8]>,
        limit: usize,
        visit: impl FnMut(&[u8], &[u8]),
    ) -> Result<usize> {
        scan_from(&*self.store, self.id, start.as_ref(), limit, visit)
    }

    /// Runs `work` on one consistent view of the store.
    pub fn read<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&ReadTx) -> Result<T, E>,
    ) -> Result<T, E> {
        self.store.read_all(|view| work(&Tx { access: view, table: self.id }))?
    }

    /// Runs `work` as one transaction. An error or a panic rolls it back.
    pub fn write<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&mut WriteTx) -> Result<T, E>,
    ) -> Result<T, E> {
        self.store.write_all(|writer| work(&mut Tx { access: writer, table: self.id }))
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Table").field("prefix", &self.id.prefix()).finish_non_exhaustive()
    }
}

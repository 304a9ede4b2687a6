//! An ordered map in a store.

use crate::iter::{Source, scan_from};
use crate::key::TableId;
use crate::store::Store;
use crate::{Error, Iter, ReadTx, Result, Tx, WriteTx};
use nvstore_engine_core::{Direction, Engine};
use std::fmt;
use std::ops::RangeBounds;
use std::sync::Arc;

/// An ordered map from bytes to bytes: a [`Db`](crate::Db)'s default table, or a
/// [named](crate::Db::table) one. Each write is a transaction of its own, durable on return.
///
/// Keys are 0 to [`MAX_KEY`](crate::MAX_KEY) bytes and values 0 to [`MAX_VALUE`](crate::MAX_VALUE),
/// of any bytes. Inside the closure of [`read`](Table::read), [`write`](Table::write) or
/// [`scan`](Table::scan), using the same store in any other way gives [`Error::Reentered`]. A
/// [`Snapshot`](crate::Snapshot) taken earlier can be read there.
///
/// ```
/// # let dir = tempfile::tempdir().unwrap();
/// # let db = nvstore::Db::open(dir.path())?;
/// let colours: nvstore::Table = db.table("colours")?;
/// colours.put("sky", [0x87, 0xCE, 0xEB])?;
/// # Ok::<(), nvstore::Error>(())
/// ```
#[derive(Clone)]
pub struct Table {
    pub(crate) store: Arc<Store>,
    pub(crate) id: TableId,
}

/// Why a [`compare_and_swap`](Table::compare_and_swap) did nothing.
///
/// ```
/// # let dir = tempfile::tempdir().unwrap();
/// # let db = nvstore::Db::open(dir.path())?;
/// db.put("lock", "taken")?;
/// let mismatch = db.compare_and_swap("lock", None, Some(b"mine"))?.unwrap_err();
/// assert_eq!(mismatch.current.unwrap(), b"taken");
/// # Ok::<(), nvstore::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the value is not the one that was expected")]
pub struct Mismatch {
    /// The value that the key has.
    pub current: Option<Vec<u8>>,
}

impl Table {
    /// The key's value.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// db.put("key", "value")?;
    /// assert_eq!(db.get("key")?, Some(b"value".to_vec()));
    /// assert_eq!(db.get("other")?, None);
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>> {
        let mut value = Vec::new();
        Ok(self.get_into(key, &mut value)?.then_some(value))
    }

    /// Replaces the contents of `value` with the key's value, or returns `false`. It allocates
    /// only if `value` has too little capacity.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// db.put("key", "value")?;
    /// let mut value = Vec::new();
    /// assert!(db.get_into("key", &mut value)? && value == b"value");
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    #[inline]
    pub fn get_into(&self, key: impl AsRef<[u8]>, value: &mut Vec<u8>) -> Result<bool> {
        self.id.with_key(key.as_ref(), |key| self.store.get(key, value))
    }

    /// Sets the key's value.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// db.put(7u64.to_be_bytes(), b"any\0bytes")?;
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    #[inline]
    pub fn put(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<()> {
        let value = value.as_ref();
        self.write_key(key.as_ref(), |engine, key| engine.put(key, value))
    }

    /// Overwrites part of the key's value, or returns `false` if there is none. Passing the
    /// value's end is [`Error::Invalid`].
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// db.put("key", "value")?;
    /// assert!(db.patch("key", 3, "ve")?);
    /// assert_eq!(db.get("key")?.unwrap(), b"valve");
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    #[inline]
    pub fn patch(
        &self,
        key: impl AsRef<[u8]>,
        offset: usize,
        bytes: impl AsRef<[u8]>,
    ) -> Result<bool> {
        let bytes = bytes.as_ref();
        self.write_key(key.as_ref(), |engine, key| engine.patch(key, offset, bytes))
    }

    /// Removes the key, and returns whether it was there.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// db.put("key", "value")?;
    /// assert!(db.delete("key")? && !db.delete("key")?);
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn delete(&self, key: impl AsRef<[u8]>) -> Result<bool> {
        self.write_key(key.as_ref(), |engine, key| engine.delete(key))
    }

    /// Sets or removes the key's value, but only if it is `expected` now. `None` is no value.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// assert!(db.compare_and_swap("version", None, Some(b"1"))?.is_ok());
    /// assert!(db.compare_and_swap("version", Some(b"1"), Some(b"2"))?.is_ok());
    /// assert!(db.compare_and_swap("version", Some(b"1"), None)?.is_err());
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn compare_and_swap(
        &self,
        key: impl AsRef<[u8]>,
        expected: Option<&[u8]>,
        new: Option<&[u8]>,
    ) -> Result<Result<(), Mismatch>> {
        self.write_key(key.as_ref(), |engine, key| {
            let mut value = Vec::new();
            let current = engine.get(key, &mut value)?.then_some(value);
            match new {
                _ if current.as_deref() != expected => Ok(Err(Mismatch { current })),
                Some(new) => engine.put(key, new).map(Ok),
                None => engine.delete(key).map(|_| Ok(())),
            }
        })
    }

    /// Removes the records whose keys are in `range`, in one transaction, and returns how many.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// ["a", "b", "c"].iter().try_for_each(|key| db.put(key, ""))?;
    /// assert_eq!(db.delete_range("a".."c")?, 2);
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn delete_range<K: AsRef<[u8]>>(&self, range: impl RangeBounds<K>) -> Result<u64> {
        self.write(|tx| tx.delete_range(range))
    }

    /// Removes every record, in one transaction, and returns how many.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// db.put("key", "value")?;
    /// assert_eq!(db.clear()?, 1);
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn clear(&self) -> Result<u64> {
        self.delete_range::<&[u8]>(..)
    }

    /// Every record. [`Iter`] says what it sees of concurrent writes.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// db.put("key", "value")?;
    /// for record in db.iter() {
    ///     assert_eq!(record?, (b"key".to_vec(), b"value".to_vec()));
    /// }
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn iter(&self) -> Iter<'static> {
        self.prefix([])
    }

    /// The records whose keys are in `range`.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// ["a", "b", "c"].iter().try_for_each(|key| db.put(key, ""))?;
    /// let (last, _) = db.range("a".."c").next_back().unwrap()?;
    /// assert_eq!(last, b"b");
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn range<K: AsRef<[u8]>>(&self, range: impl RangeBounds<K>) -> Iter<'static> {
        Iter::new(self.store.clone(), self.id, self.id.span(range))
    }

    /// The records whose keys start with `prefix`.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// ["user/1", "user/2", "users"].iter().try_for_each(|key| db.put(key, ""))?;
    /// assert_eq!(db.prefix("user/").count(), 2);
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn prefix(&self, prefix: impl AsRef<[u8]>) -> Iter<'static> {
        Iter::new(self.store.clone(), self.id, self.id.span_with_prefix(prefix.as_ref()))
    }

    /// Lends `visit` up to `limit` records from `start` on, and returns how many. It sees one
    /// state of the store and allocates nothing per record; writers wait for it.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// ["a", "b", "c"].iter().try_for_each(|key| db.put(key, "12"))?;
    /// let mut bytes = 0;
    /// assert_eq!(db.scan("b", 10, |_key, value| bytes += value.len())?, 2);
    /// assert_eq!(bytes, 4);
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn scan(
        &self,
        start: impl AsRef<[u8]>,
        limit: usize,
        visit: impl FnMut(&[u8], &[u8]),
    ) -> Result<usize> {
        scan_from(&*self.store, self.id, (start.as_ref(), Direction::Forward), limit, visit)
    }

    /// Like [`scan`](Self::scan), in descending order from `start`.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// ["a", "b", "c"].iter().try_for_each(|key| db.put(key, ""))?;
    /// let mut keys = Vec::new();
    /// db.scan_back("b", 10, |key, _| keys.extend_from_slice(key))?;
    /// assert_eq!(keys, b"ba");
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn scan_back(
        &self,
        start: impl AsRef<[u8]>,
        limit: usize,
        visit: impl FnMut(&[u8], &[u8]),
    ) -> Result<usize> {
        scan_from(&*self.store, self.id, (start.as_ref(), Direction::Backward), limit, visit)
    }

    /// Runs `work` on one state of the store. Readers run in parallel; writers wait for them.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// let (left, right) = db.read(|tx| Ok::<_, nvstore::Error>((tx.get("left")?, tx.get("right")?)))?;
    /// assert_eq!(left, right);
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn read<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&ReadTx) -> Result<T, E>,
    ) -> Result<T, E> {
        self.store.read_all(|view| work(&Tx::new(view, self)))?
    }

    /// Runs `work` as one serializable transaction, durable on return. An error or a panic rolls
    /// it back. It holds its changes in memory, and everyone else waits for it.
    ///
    /// If the closure ignores a failed write other than `TooLarge` or `Invalid`, the transaction
    /// fails with that error all the same.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// db.write(|tx| {
    ///     tx.put("debit", "-5")?;
    ///     tx.put("credit", "+5")?;
    ///     Ok(())
    /// })?;
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn write<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&mut WriteTx) -> Result<T, E>,
    ) -> Result<T, E> {
        self.store.write_all(|writer| work(&mut Tx::new(writer, self)))
    }

    #[inline(always)]
    fn write_key<T>(
        &self,
        key: &[u8],
        work: impl FnOnce(&mut dyn Engine, &[u8]) -> Result<T>,
    ) -> Result<T> {
        self.id.with_key(key, |key| self.store.write_key(key, |engine| work(engine, key)))
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Table").field("prefix", &self.id.prefix()).finish_non_exhaustive()
    }
}

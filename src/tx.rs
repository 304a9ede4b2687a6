//! Transactions and snapshots.

use crate::iter::{Source, scan_from, scan_table};
use crate::key::TableId;
use crate::store::{Identity, Pinned, Writer};
use crate::{Error, Iter, Result, Table, catalog};
use nvstore_engine_core::Direction;
use nvstore_engine_core::journal::Op;
use std::ops::{Bound, ControlFlow, RangeBounds};
use std::sync::Arc;

/// Keys that a range delete finds at a time.
const DELETE_BATCH: usize = 256;

/// One table in one state of the store. It is a [`ReadTx`], a [`WriteTx`] or a [`Snapshot`].
///
/// ```
/// # let dir = tempfile::tempdir().unwrap();
/// # let db = nvstore::Db::open(dir.path())?;
/// db.read(|tx| tx.get("key"))?;
/// # Ok::<(), nvstore::Error>(())
/// ```
#[derive(Clone)]
pub struct Tx<A> {
    access: A,
    table: TableId,
    store: Identity,
}

/// What [`Table::read`] lends its closure.
///
/// ```
/// # let dir = tempfile::tempdir().unwrap();
/// # let db = nvstore::Db::open(dir.path())?;
/// fn count(tx: &nvstore::ReadTx) -> nvstore::Result<usize> {
///     tx.scan("", usize::MAX, |_, _| {})
/// }
/// assert_eq!(db.read(count)?, 0);
/// # Ok::<(), nvstore::Error>(())
/// ```
pub type ReadTx<'a> = Tx<&'a dyn Source>;

/// What [`Table::write`] lends its closure. Its reads and scans see its own writes.
///
/// ```
/// # let dir = tempfile::tempdir().unwrap();
/// # let db = nvstore::Db::open(dir.path())?;
/// fn rename(tx: &mut nvstore::WriteTx, from: &str, to: &str) -> nvstore::Result<bool> {
///     tx.get(from)?.into_iter().try_for_each(|value| tx.put(to, value))?;
///     tx.delete(from)
/// }
/// db.write(|tx| rename(tx, "old", "new"))?;
/// # Ok::<(), nvstore::Error>(())
/// ```
pub type WriteTx<'a> = Tx<&'a mut dyn Writer>;

/// A state of the store that stays as it was while writers go on. From
/// [`Db::snapshot`](crate::Db::snapshot).
///
/// Reading it and writing never wait for each other, so it also works inside a transaction. It
/// keeps from reuse just the blocks that it can see, until the first write after it is dropped.
///
/// ```
/// # let dir = tempfile::tempdir().unwrap();
/// let db = nvstore::Options::new().engine(nvstore::EngineKind::Cow).open(dir.path())?;
/// db.put("key", "value")?;
/// let snapshot = db.snapshot()?;
/// for record in snapshot.iter() {
///     db.delete(record?.0)?;
/// }
/// assert_eq!((snapshot.iter().count(), db.iter().count()), (1, 0));
/// # Ok::<(), nvstore::Error>(())
/// ```
pub type Snapshot = Tx<Arc<Pinned>>;

impl<A> Tx<A> {
    pub(crate) fn new(access: A, table: &Table) -> Self {
        Self { access, table: table.id, store: table.store.identity() }
    }
}

/// A view of `table` through `access`, which belongs to `store`.
fn switch<A>(store: Identity, access: A, table: &Table) -> Result<Tx<A>> {
    if store != table.store.identity() {
        return Err(Error::Invalid("the table belongs to another store".into()));
    }
    Ok(Tx::new(access, table))
}

impl<A: Source> Tx<A> {
    /// The key's value.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// assert_eq!(db.read(|tx| tx.get("key"))?, None);
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>> {
        let mut value = Vec::new();
        Ok(self.get_into(key, &mut value)?.then_some(value))
    }

    /// Replaces the contents of `value` with the key's value, or returns `false`.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// let mut value = Vec::new();
    /// assert!(!db.read(|tx| tx.get_into("key", &mut value))?);
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn get_into(&self, key: impl AsRef<[u8]>, value: &mut Vec<u8>) -> Result<bool> {
        self.table.with_key(key.as_ref(), |key| self.access.get(key, value))
    }

    /// Every record.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// let all: Vec<_> = db.read(|tx| tx.iter().collect::<nvstore::Result<_>>())?;
    /// assert!(all.is_empty());
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn iter(&self) -> Iter<'_> {
        self.prefix([])
    }

    /// The records whose keys are in `range`.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// db.put("b", "")?;
    /// assert!(db.read(|tx| tx.range("a".."c").next().transpose())?.is_some());
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn range<K: AsRef<[u8]>>(&self, range: impl RangeBounds<K>) -> Iter<'_> {
        Iter::new(&self.access, self.table, self.table.span(range))
    }

    /// The records whose keys start with `prefix`.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// db.put("user/1", "")?;
    /// assert!(db.read(|tx| tx.prefix("user/").next().transpose())?.is_some());
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn prefix(&self, prefix: impl AsRef<[u8]>) -> Iter<'_> {
        Iter::new(&self.access, self.table, self.table.span_with_prefix(prefix.as_ref()))
    }

    /// Lends `visit` up to `limit` records from `start` on, and returns how many.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// db.put("key", "value")?;
    /// assert_eq!(db.read(|tx| tx.scan("", 10, |key, _| assert_eq!(key, b"key")))?, 1);
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn scan(
        &self,
        start: impl AsRef<[u8]>,
        limit: usize,
        visit: impl FnMut(&[u8], &[u8]),
    ) -> Result<usize> {
        scan_from(&self.access, self.table, (start.as_ref(), Direction::Forward), limit, visit)
    }

    /// Like [`scan`](Self::scan), in descending order from `start`.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// ["a", "b", "c"].iter().try_for_each(|key| db.put(key, ""))?;
    /// let mut keys = Vec::new();
    /// db.read(|tx| tx.scan_back("b", 10, |key, _| keys.extend_from_slice(key)))?;
    /// assert_eq!(keys, b"ba");
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn scan_back(
        &self,
        start: impl AsRef<[u8]>,
        limit: usize,
        visit: impl FnMut(&[u8], &[u8]),
    ) -> Result<usize> {
        scan_from(&self.access, self.table, (start.as_ref(), Direction::Backward), limit, visit)
    }
}

impl ReadTx<'_> {
    /// Another table, in the same state.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// let users = db.table("users")?;
    /// assert_eq!(db.read(|tx| tx.table(&users)?.get("1"))?, None);
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn table(&self, table: &Table) -> Result<Self> {
        switch(self.store, self.access, table)
    }
}

impl Snapshot {
    /// Another table, in the same state.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// let db = nvstore::Options::new().engine(nvstore::EngineKind::Cow).open(dir.path())?;
    /// let (users, snapshot) = (db.table("users")?, db.snapshot()?);
    /// users.put("1", "Ada")?;
    /// assert_eq!(snapshot.table(&users)?.get("1")?, None);
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn table(&self, table: &Table) -> Result<Self> {
        switch(self.store, self.access.clone(), table)
    }
}

impl WriteTx<'_> {
    /// Another table, in the same transaction.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// let (users, emails) = (db.table("users")?, db.table("emails")?);
    /// users.write(|tx| {
    ///     tx.put("1", "ada@example.com")?;
    ///     tx.table(&emails)?.put("ada@example.com", "1")
    /// })?;
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn table(&mut self, table: &Table) -> Result<WriteTx<'_>> {
        switch(self.store, self.access as &mut dyn Writer, table)
    }

    /// The table with this name, in the same transaction. If there is none, the transaction
    /// creates it, so a rollback leaves no table behind.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// db.write(|tx| tx.table_named("users")?.put("1", "Ada"))?;
    /// assert!(db.write(|tx| tx.table_named("orders")?.put([0; 5000], "too long")).is_err());
    /// assert_eq!(db.table_names()?, ["users"]);
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn table_named(&mut self, name: &str) -> Result<WriteTx<'_>> {
        let table = catalog::find_or_create(self.access, name)?;
        Ok(Tx { access: self.access as &mut dyn Writer, table, store: self.store })
    }

    /// Sets the key's value.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// db.write(|tx| tx.put("key", "value"))?;
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn put(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<()> {
        let value = value.as_ref();
        self.table.with_key(key.as_ref(), |key| self.access.write(Op::Put { key, value })).map(drop)
    }

    /// Overwrites part of the key's value, or returns `false` if there is none.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// db.put("key", "value")?;
    /// assert!(db.write(|tx| tx.patch("key", 0, "V"))?);
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn patch(
        &mut self,
        key: impl AsRef<[u8]>,
        offset: usize,
        bytes: impl AsRef<[u8]>,
    ) -> Result<bool> {
        let bytes = bytes.as_ref();
        self.table.with_key(key.as_ref(), |key| self.access.write(Op::Patch { key, offset, bytes }))
    }

    /// Removes the key, and returns whether it was there.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// assert!(!db.write(|tx| tx.delete("key"))?);
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn delete(&mut self, key: impl AsRef<[u8]>) -> Result<bool> {
        self.table.with_key(key.as_ref(), |key| self.access.write(Op::Delete { key }))
    }

    /// Removes the records whose keys are in `range`, and returns how many.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// db.put("2020-01-01", "old")?;
    /// assert_eq!(db.write(|tx| tx.delete_range(.."2021"))?, 1);
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn delete_range<K: AsRef<[u8]>>(&mut self, range: impl RangeBounds<K>) -> Result<u64> {
        let (mut span, mut deleted, mut keys) = (self.table.span(range), 0, Vec::new());
        loop {
            keys.clear();
            let found =
                scan_table(&self.access, (self.table, &span), Direction::Forward, |key, _, _| {
                    keys.push(key.to_vec());
                    if keys.len() < DELETE_BATCH {
                        ControlFlow::Continue(())
                    } else {
                        ControlFlow::Break(())
                    }
                });
            found.inspect_err(|error| self.access.fail(error))?;
            keys.iter().try_for_each(|key| self.access.write(Op::Delete { key }).map(drop))?;
            deleted += keys.len() as u64;
            match keys.pop().filter(|_| keys.len() + 1 == DELETE_BATCH) {
                Some(last) => span.low = Bound::Excluded(last),
                None => return Ok(deleted),
            }
        }
    }
}

//! The handle to an open store.

use crate::key::TableId;
use crate::store::{Directory, Pinned, Store};
use crate::{Error, Options, Result, Snapshot, Stats, Table, Tx, catalog};
use nvstore_emulator::{Access, Storage};
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

/// An open store. Clones share it, across threads too. It closes when the last of them, and of
/// its tables, iterators and snapshots, is dropped.
///
/// It dereferences to its default [`Table`], where `get`, `put`, `write` and the rest are.
///
/// ```
/// # let dir = tempfile::tempdir().unwrap();
/// # let db = nvstore::Db::open(dir.path())?;
/// let writer = db.clone();
/// std::thread::spawn(move || writer.put("from", "another thread")).join().unwrap()?;
/// assert!(db.get("from")?.is_some());
/// # Ok::<(), nvstore::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Db(Table);

impl Db {
    /// Opens the store in the directory `path` with default [`Options`], creating it if missing.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// let db = nvstore::Db::open(dir.path().join("data"))?;
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Options::new().open(path)
    }

    pub(crate) fn new(store: Store) -> Self {
        Self(Table { store: Arc::new(store), id: TableId::DEFAULT })
    }

    /// The table with this name, created if there is none. A name is 1 to 4,096 bytes.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// let (users, orders) = (db.table("users")?, db.table("orders")?);
    /// users.put("1", "Ada")?;
    /// assert_eq!((orders.get("1")?, db.get("1")?), (None, None));
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn table(&self, name: &str) -> Result<Table> {
        if let Some(table) = self.existing_table(name)? {
            return Ok(table);
        }
        self.store
            .write_all(|writer| catalog::find_or_create(writer, name))
            .map(|id| self.with_id(id))
    }

    /// The table with this name, if there is one.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// assert!(db.existing_table("users")?.is_none());
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn existing_table(&self, name: &str) -> Result<Option<Table>> {
        Ok(catalog::find(&*self.store, name)?.map(|id| self.with_id(id)))
    }

    /// The names of the tables, in byte order. The default table has none.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// db.table("users")?;
    /// assert_eq!(db.table_names()?, ["users"]);
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn table_names(&self) -> Result<Vec<String>> {
        let catalog = self.with_id(TableId::CATALOG);
        catalog.iter().map(|record| String::from_utf8(record?.0).map_err(Error::corrupt)).collect()
    }

    /// The store as it is now, for as long as the snapshot lives. Only `cow` and `nvm-cow` have
    /// snapshots; the others give [`Error::Unsupported`].
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// let db = nvstore::Options::new().engine(nvstore::EngineKind::NvmCow).open(dir.path())?;
    /// db.put("price", "3")?;
    /// let before = db.snapshot()?;
    /// db.put("price", "4")?;
    /// assert_eq!(before.get("price")?.unwrap(), b"3");
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn snapshot(&self) -> Result<Snapshot> {
        Ok(Tx::new(Arc::new(Pinned::new(&self.store)?), self))
    }

    /// Reads the whole store, and fails on any damage or leaked space. Each partition's writers
    /// wait while it is read.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// db.check()?;
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn check(&self) -> Result<()> {
        self.store.check()
    }

    /// The store's engine, medium and size.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// assert_eq!(db.stats()?.partitions, 1);
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn stats(&self) -> Result<Stats> {
        self.store.stats()
    }

    /// Gives unused space back to the filesystem, by copying the live data into new files.
    ///
    /// Reads and writes go on meanwhile. It needs room for the copy; without that it gives
    /// [`Error::Full`] and changes nothing. It is refused while the store has snapshots.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// db.put("large", vec![7; 4 << 20])?;
    /// db.delete("large")?;
    /// db.compact()?;
    /// assert!(db.stats()?.file_bytes < 1 << 20);
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn compact(&self) -> Result<()> {
        self.store.compact()
    }

    /// Copies the store, as it is at one moment during the call, into a new store at `path`.
    ///
    /// Reads and writes go on meanwhile. `path` must be missing or empty, and becomes a store
    /// only when the copy is whole and durable.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// # let elsewhere = tempfile::tempdir().unwrap();
    /// db.put("key", "value")?;
    /// db.backup(elsewhere.path())?;
    /// assert!(nvstore::Db::open(elsewhere.path())?.get("key")?.is_some());
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn backup(&self, path: impl AsRef<Path>) -> Result<()> {
        self.backup_on(
            &Directory::lock(path.as_ref(), Access::ReadWrite, true, Duration::ZERO)?.storage,
        )
    }

    /// For the testbed: a backup onto probed or simulated storage.
    #[doc(hidden)]
    pub fn backup_on(&self, storage: &Storage) -> Result<()> {
        self.store.backup(storage)
    }

    /// For a mirror: makes every call on every handle fail with `cause`, and says whether the store
    /// has let go of its files. It waits for nobody, so call it until it has.
    #[doc(hidden)]
    pub fn try_revoke(&self, cause: &Error) -> bool {
        self.store.try_revoke(cause)
    }

    /// For a mirror: whether writes are refused until the store is reopened.
    #[doc(hidden)]
    pub fn needs_reopening(&self) -> bool {
        self.store.needs_reopening()
    }

    /// For a mirror: closes the store under its handles, whose calls then fail with `cause`.
    #[doc(hidden)]
    pub fn seal(&self, cause: &Error) -> Result<()> {
        self.store.seal(cause)
    }

    /// Drops this handle. If it is the last, reports any error in closing the store, which a plain
    /// drop cannot. No commit depends on it.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// db.close()?;
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn close(self) -> Result<()> {
        Arc::into_inner(self.0.store).map_or(Ok(()), |mut store| store.close())
    }

    fn with_id(&self, id: TableId) -> Table {
        Table { id, ..self.0.clone() }
    }
}

impl Deref for Db {
    type Target = Table;

    #[inline]
    fn deref(&self) -> &Table {
        &self.0
    }
}

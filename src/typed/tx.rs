//! A typed table inside a transaction or snapshot.

use super::{KeyBound, Storable, TypedIter, TypedTable, Types, codec};
use crate::iter::Source;
use crate::store::{Pinned, Writer};
use crate::{ReadTx, Result, Snapshot, Tx, WriteTx};
use serde::Serialize;
use std::borrow::Borrow;
use std::ops::RangeBounds;
use std::sync::Arc;

/// One [`TypedTable`] in one state of the store. Any transaction or snapshot gives one for each
/// table that its `typed` method is shown.
///
/// ```
/// # let dir = tempfile::tempdir().unwrap();
/// # let db = nvstore::Db::open(dir.path())?;
/// let emails = db.typed_table::<u64, String>("emails")?;
/// let ids = db.typed_table::<String, u64>("ids")?;
/// db.write(|tx| {
///     tx.typed(&emails)?.put(&1, "ada@example.com")?;
///     tx.typed(&ids)?.put("ada@example.com", &1)
/// })?;
/// # Ok::<(), nvstore::Error>(())
/// ```
pub struct TypedTx<A, K, V> {
    raw: Tx<A>,
    types: Types<K, V>,
}

/// A typed table in a [`ReadTx`].
///
/// ```
/// # let dir = tempfile::tempdir().unwrap();
/// # let db = nvstore::Db::open(dir.path())?;
/// fn total(tx: &nvstore::TypedReadTx<String, u64>) -> nvstore::Result<u64> {
///     tx.iter().map(|record| Ok(record?.1)).sum()
/// }
/// assert_eq!(db.typed_table("stock")?.read(total)?, 0);
/// # Ok::<(), nvstore::Error>(())
/// ```
pub type TypedReadTx<'a, K, V> = TypedTx<&'a dyn Source, K, V>;

/// A typed table in a [`WriteTx`].
///
/// ```
/// # let dir = tempfile::tempdir().unwrap();
/// # let db = nvstore::Db::open(dir.path())?;
/// fn restock(tx: &mut nvstore::TypedWriteTx<String, u64>) -> nvstore::Result<()> {
///     tx.put("pears", &100)
/// }
/// db.typed_table("stock")?.write(restock)?;
/// # Ok::<(), nvstore::Error>(())
/// ```
pub type TypedWriteTx<'a, K, V> = TypedTx<&'a mut dyn Writer, K, V>;

/// A typed table in a [`Snapshot`], which it keeps alive.
///
/// ```
/// # let dir = tempfile::tempdir().unwrap();
/// let db = nvstore::Options::new().engine(nvstore::EngineKind::NvmCow).open(dir.path())?;
/// let stock = db.typed_table("stock")?;
/// let frozen: nvstore::TypedSnapshot<String, u64> = db.snapshot()?.typed(&stock)?;
/// assert_eq!(frozen.iter().count(), 0);
/// # Ok::<(), nvstore::Error>(())
/// ```
pub type TypedSnapshot<K, V> = TypedTx<Arc<Pinned>, K, V>;

impl<A, K, V> TypedTx<A, K, V> {
    fn new(raw: Tx<A>) -> Self {
        Self { raw, types: Types::default() }
    }
}

impl ReadTx<'_> {
    /// A typed table, in the same state.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// let stock = db.typed_table::<String, u64>("stock")?;
    /// assert_eq!(db.read(|tx| tx.typed(&stock)?.get("pears"))?, None);
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn typed<K: Storable, V: Storable>(
        &self,
        table: &TypedTable<K, V>,
    ) -> Result<TypedReadTx<'_, K, V>> {
        self.table(table.raw()).map(TypedTx::new)
    }
}

impl WriteTx<'_> {
    /// A typed table, in the same transaction.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// let stock = db.typed_table::<String, u64>("stock")?;
    /// db.write(|tx| tx.typed(&stock)?.put("pears", &3))?;
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn typed<K: Storable, V: Storable>(
        &mut self,
        table: &TypedTable<K, V>,
    ) -> Result<TypedWriteTx<'_, K, V>> {
        self.table(table.raw()).map(TypedTx::new)
    }
}

impl Snapshot {
    /// A typed table, in the same state.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// let db = nvstore::Options::new().engine(nvstore::EngineKind::Cow).open(dir.path())?;
    /// let (stock, before) = (db.typed_table::<String, u64>("stock")?, db.snapshot()?);
    /// stock.put("pears", &3)?;
    /// assert_eq!(before.typed(&stock)?.get("pears")?, None);
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn typed<K: Storable, V: Storable>(
        &self,
        table: &TypedTable<K, V>,
    ) -> Result<TypedSnapshot<K, V>> {
        self.table(table.raw()).map(TypedTx::new)
    }
}

impl<A: Source, K: Storable, V: Storable> TypedTx<A, K, V> {
    /// The key's value.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// let names = db.typed_table::<u64, String>("names")?;
    /// assert_eq!(names.read(|tx| tx.get(&1))?, None);
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn get<Q: Serialize + ?Sized>(&self, key: &Q) -> Result<Option<V>>
    where
        K: Borrow<Q>,
    {
        codec::fetch(|value| self.raw.get_into(codec::key::<K>(key)?, value))
    }

    /// Every record.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// let names = db.typed_table::<u64, String>("names")?;
    /// assert_eq!(names.read(|tx| tx.iter().next().transpose())?, None);
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn iter(&self) -> TypedIter<'_, K, V> {
        TypedIter::new(Ok(self.raw.iter()))
    }

    /// The records whose keys are in `range`.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// let sizes = db.typed_table::<u64, char>("sizes")?;
    /// sizes.put(&40, &'M')?;
    /// assert_eq!(sizes.read(|tx| tx.range(39..).next().transpose())?, Some((40, 'M')));
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn range<Q: KeyBound<K>>(&self, range: impl RangeBounds<Q>) -> TypedIter<'_, K, V> {
        TypedIter::new(codec::bounds(range).map(|bounds| self.raw.range(bounds)))
    }

    /// The records whose keys start with `prefix`, as in [`TypedTable::prefix`].
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// let edges = db.typed_table::<(u32, u32), ()>("edges")?;
    /// edges.put(&(1, 2), &())?;
    /// assert_eq!(edges.read(|tx| tx.prefix(&1).next().transpose())?, Some(((1, 2), ())));
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn prefix(&self, prefix: &(impl Serialize + ?Sized)) -> TypedIter<'_, K, V> {
        TypedIter::new(codec::prefix::<K>(prefix).map(|prefix| self.raw.prefix(prefix)))
    }
}

impl<K: Storable, V: Storable> TypedWriteTx<'_, K, V> {
    /// Sets the key's value.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// db.typed_table::<u64, String>("names")?.write(|tx| tx.put(&1, "Ada"))?;
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn put<Q: Serialize + ?Sized, W: Serialize + ?Sized>(
        &mut self,
        key: &Q,
        value: &W,
    ) -> Result<()>
    where
        K: Borrow<Q>,
        V: Borrow<W>,
    {
        self.raw.put(codec::key_to_store::<K>(key)?, codec::value_to_store::<V>(value)?)
    }

    /// Removes the key, and returns whether it was there.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// assert!(!db.typed_table::<u64, String>("names")?.write(|tx| tx.delete(&1))?);
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn delete<Q: Serialize + ?Sized>(&mut self, key: &Q) -> Result<bool>
    where
        K: Borrow<Q>,
    {
        self.raw.delete(codec::key::<K>(key)?)
    }

    /// Removes the records whose keys are in `range`, and returns how many.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// let names = db.typed_table::<u64, String>("names")?;
    /// names.put(&1, "Ada")?;
    /// assert_eq!(names.write(|tx| tx.delete_range(..=1))?, 1);
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn delete_range<Q: KeyBound<K>>(&mut self, range: impl RangeBounds<Q>) -> Result<u64> {
        self.raw.delete_range(codec::bounds(range)?)
    }
}

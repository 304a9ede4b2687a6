//! A typed table, used alone.

use super::{KeyBound, Storable, TypedIter, TypedReadTx, TypedWriteTx, Types, codec};
use crate::{Db, Error, Result, Table};
use serde::Serialize;
use std::borrow::Borrow;
use std::fmt;
use std::ops::RangeBounds;

/// An ordered map from `K` to `V`, with the `serde` feature. Each write is durable on return.
///
/// Keys sort as `#[derive(Ord)]` would sort what they serialize, and floats as `total_cmp` does.
/// Values are stored with the names of their fields and variants, so a struct can gain fields that
/// have defaults. A record of another type reads as [`Error::WrongType`], and one that would not
/// read back as it was written is refused with [`Error::Invalid`].
///
/// ```
/// # let dir = tempfile::tempdir().unwrap();
/// # let db = nvstore::Db::open(dir.path())?;
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct User {
///     name: String,
/// }
///
/// let users: nvstore::TypedTable<u64, User> = db.typed_table("users")?;
/// users.put(&1, &User { name: "Ada".into() })?;
/// assert_eq!(users.get(&1)?.unwrap().name, "Ada");
/// # Ok::<(), nvstore::Error>(())
/// ```
pub struct TypedTable<K, V> {
    raw: Table,
    types: Types<K, V>,
}

/// Why a typed [`compare_and_swap`](TypedTable::compare_and_swap) did nothing.
///
/// ```
/// # let dir = tempfile::tempdir().unwrap();
/// # let db = nvstore::Db::open(dir.path())?;
/// let owners = db.typed_table::<String, u32>("owners")?;
/// owners.put("lock", &7)?;
/// assert_eq!(owners.compare_and_swap("lock", None, Some(&8))?.unwrap_err().current, Some(7));
/// # Ok::<(), nvstore::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the key has another value than the expected one")]
pub struct TypedMismatch<V> {
    /// The value that the key has.
    pub current: Option<V>,
}

impl Db {
    /// The [table](Db::table) with this name, created if there is none, as a [typed](Table::typed)
    /// one.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// let scores = db.typed_table::<(String, u32), f64>("scores")?;
    /// scores.put(&("ada".into(), 1), &9.5)?;
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn typed_table<K: Storable, V: Storable>(&self, name: &str) -> Result<TypedTable<K, V>> {
        self.table(name)?.typed()
    }
}

impl Table {
    /// This table, with types. It is [`Error::WrongType`] if its first or last key is not a `K`,
    /// since every lookup would then miss.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// db.typed::<u64, bool>()?.put(&1, &true)?;
    /// assert!(matches!(db.typed::<String, bool>(), Err(nvstore::Error::WrongType(_))));
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn typed<K: Storable, V: Storable>(&self) -> Result<TypedTable<K, V>> {
        let mut records = self.iter();
        for record in [records.next(), records.next_back()].into_iter().flatten() {
            codec::stored_key::<K>(&record?.0)?;
        }
        Ok(TypedTable { raw: self.clone(), types: Types::default() })
    }
}

impl<K: Storable, V: Storable> TypedTable<K, V> {
    /// The key's value.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// let ages = db.typed_table::<String, u8>("ages")?;
    /// ages.put("Ada", &36)?;
    /// assert_eq!((ages.get("Ada")?, ages.get("Bob")?), (Some(36), None));
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn get<Q: Serialize + ?Sized>(&self, key: &Q) -> Result<Option<V>>
    where
        K: Borrow<Q>,
    {
        codec::fetch(|value| self.raw.get_into(codec::key::<K>(key)?, value))
    }

    /// Sets the key's value. Either can be borrowed, as a `str` is from a `String`.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// db.typed_table::<u64, String>("names")?.put(&1, "Ada")?;
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn put<Q: Serialize + ?Sized, W: Serialize + ?Sized>(
        &self,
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
    /// let names = db.typed_table::<u64, String>("names")?;
    /// names.put(&1, "Ada")?;
    /// assert!(names.delete(&1)? && !names.delete(&1)?);
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn delete<Q: Serialize + ?Sized>(&self, key: &Q) -> Result<bool>
    where
        K: Borrow<Q>,
    {
        self.raw.delete(codec::key::<K>(key)?)
    }

    /// Sets or removes the key's value, but only if it equals `expected` now. `None` is no value.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// let counters = db.typed_table::<String, u64>("counters")?;
    /// assert!(counters.compare_and_swap("hits", None, Some(&1))?.is_ok());
    /// assert!(counters.compare_and_swap("hits", Some(&5), Some(&6))?.is_err());
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn compare_and_swap<Q: Serialize + ?Sized>(
        &self,
        key: &Q,
        expected: Option<&V>,
        new: Option<&V>,
    ) -> Result<Result<(), TypedMismatch<V>>>
    where
        K: Borrow<Q>,
        V: PartialEq,
    {
        let key = codec::key_to_store::<K>(key)?;
        let new = new.map(codec::value_to_store::<V>).transpose()?;
        // Equal values can have different bytes, so it is the bytes found equal that are swapped.
        let mut stored = self.raw.get(&key)?;
        loop {
            let current = stored.as_deref().map(codec::stored_value).transpose()?;
            if current.as_ref() != expected {
                return Ok(Err(TypedMismatch { current }));
            }
            let new = new.as_ref().map(AsRef::as_ref);
            match self.raw.compare_and_swap(&key, stored.as_deref(), new)? {
                Ok(()) => return Ok(Ok(())),
                Err(changed) => stored = changed.current,
            }
        }
    }

    /// Removes the records whose keys are in `range`, in one transaction, and returns how many.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// let days = db.typed_table::<i32, ()>("days")?;
    /// (-3..3).try_for_each(|day| days.put(&day, &()))?;
    /// assert_eq!(days.delete_range(..0)?, 3);
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn delete_range<Q: KeyBound<K>>(&self, range: impl RangeBounds<Q>) -> Result<u64> {
        self.write(|tx| tx.delete_range(range))
    }

    /// Removes every record, in one transaction, and returns how many.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// let seen = db.typed_table::<char, ()>("seen")?;
    /// seen.put(&'x', &())?;
    /// assert_eq!(seen.clear()?, 1);
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn clear(&self) -> Result<u64> {
        self.raw.clear()
    }

    /// Every record.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// let squares = db.typed_table::<u32, u32>("squares")?;
    /// (1..=3).try_for_each(|n| squares.put(&n, &(n * n)))?;
    /// assert_eq!(squares.iter().next_back().transpose()?, Some((3, 9)));
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn iter(&self) -> TypedIter<'static, K, V> {
        TypedIter::new(Ok(self.raw.iter()))
    }

    /// The records whose keys are in `range`.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// let levels = db.typed_table::<f64, ()>("levels")?;
    /// [-1.5, 0.25, 8.0].iter().try_for_each(|level| levels.put(level, &()))?;
    /// assert_eq!(levels.range(-2.0..1.0).count(), 2);
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn range<Q: KeyBound<K>>(&self, range: impl RangeBounds<Q>) -> TypedIter<'static, K, V> {
        TypedIter::new(codec::bounds(range).map(|bounds| self.raw.range(bounds)))
    }

    /// The records whose keys start with `prefix`.
    ///
    /// For a tuple or struct, that is a tuple of whole leading fields; a single one needs no tuple
    /// unless it is a sequence, tuple or struct itself. For a string or `Vec` it is a shorter one.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// let posts = db.typed_table::<(String, u16, u8), ()>("posts")?;
    /// for (author, year, month) in [("ada", 1842, 7), ("ada", 1843, 9), ("adam", 1843, 1)] {
    ///     posts.put(&(author.into(), year, month), &())?;
    /// }
    /// assert_eq!(posts.prefix("ada").count(), 2);
    /// assert_eq!(posts.prefix(&("ada", 1843)).count(), 1);
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn prefix(&self, prefix: &(impl Serialize + ?Sized)) -> TypedIter<'static, K, V> {
        TypedIter::new(codec::prefix::<K>(prefix).map(|prefix| self.raw.prefix(prefix)))
    }

    /// [`Table::read`] on this table. For several tables, see [`TypedTx`](crate::TypedTx).
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// let stock = db.typed_table::<String, u32>("stock")?;
    /// assert_eq!(stock.read(|tx| tx.get("pears"))?, None);
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn read<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&TypedReadTx<K, V>) -> Result<T, E>,
    ) -> Result<T, E> {
        self.raw.read(|tx| work(&tx.typed(self)?))
    }

    /// [`Table::write`] on this table. For several tables, see [`TypedTx`](crate::TypedTx).
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// let stock = db.typed_table::<String, u32>("stock")?;
    /// stock.write(|tx| tx.put("pears", &(tx.get("pears")?.unwrap_or(0) + 5)))?;
    /// assert_eq!(stock.get("pears")?, Some(5));
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn write<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&mut TypedWriteTx<K, V>) -> Result<T, E>,
    ) -> Result<T, E> {
        self.raw.write(|tx| work(&mut tx.typed(self)?))
    }

    /// The same table, as bytes.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// let flags = db.typed_table::<u8, bool>("flags")?;
    /// flags.put(&0, &true)?;
    /// assert_eq!(flags.raw().get([0x20])?, Some(vec![0x05]));
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn raw(&self) -> &Table {
        &self.raw
    }
}

impl<K, V> Clone for TypedTable<K, V> {
    fn clone(&self) -> Self {
        Self { raw: self.raw.clone(), types: self.types }
    }
}

impl<K, V> fmt::Debug for TypedTable<K, V> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple(std::any::type_name::<Self>()).field(&self.raw).finish()
    }
}

//! Tables whose keys and values are serde types: thin wrappers that encode, and call the table or
//! transaction of bytes underneath.

mod codec;
mod decode;
mod encode;
mod format;
mod iter;
mod reader;
mod table;
mod tx;

pub use iter::TypedIter;
pub use table::{TypedMismatch, TypedTable};
pub use tx::{TypedReadTx, TypedSnapshot, TypedTx, TypedWriteTx};

use serde::Serialize;
use serde::de::DeserializeOwned;
use std::marker::PhantomData;

/// A type for the keys or values of a [`TypedTable`]: any that serde can write and read.
///
/// ```
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Point(i32, i32);
///
/// fn is_storable<T: nvstore::Storable>() {}
/// is_storable::<(String, Point)>();
/// ```
pub trait Storable: Serialize + DeserializeOwned {}

impl<T: Serialize + DeserializeOwned> Storable for T {}

/// An end of a range of keys of type `K`: a `K`, or a `&str` for a `String`.
///
/// ```
/// # let dir = tempfile::tempdir().unwrap();
/// # let db = nvstore::Db::open(dir.path())?;
/// let words = db.typed_table::<String, ()>("words")?;
/// words.put("bee", &())?;
/// assert_eq!(words.range("a".."c").count(), 1);
/// assert_eq!(words.range(String::from("c")..).count(), 0);
/// # Ok::<(), nvstore::Error>(())
/// ```
pub trait KeyBound<K>: Serialize {}

impl<K: Serialize> KeyBound<K> for K {}

impl KeyBound<String> for &str {}

/// Names the types and owns neither, so that a handle is `Send` and `Sync` whatever they are.
type Types<K, V> = PhantomData<fn() -> (K, V)>;

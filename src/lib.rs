//! An embedded, ordered, transactional key-value store for non-volatile memory and ordinary disks.
//!
//! ```
//! # let dir = tempfile::tempdir().unwrap();
//! let db = nvstore::Db::open(dir.path())?;
//! db.put("pear", "green")?; // durable on return
//! db.write(|tx| {
//!     let colour = tx.get("pear")?.unwrap_or_default();
//!     tx.put("lime", colour)?;
//!     tx.delete("pear")
//! })?;
//! assert_eq!(db.get("lime")?.as_deref(), Some(&b"green"[..]));
//! # Ok::<(), nvstore::Error>(())
//! ```
//!
//! Start at [`Db`]. Its reads and writes are those of its default [`Table`].

#![forbid(unsafe_code)]

#[cfg(feature = "tokio")]
mod asynchronous;
mod catalog;
mod db;
mod iter;
mod key;
mod kind;
mod options;
mod stats;
mod store;
mod table;
mod ticket;
mod tx;
#[cfg(feature = "serde")]
mod typed;

#[cfg(feature = "tokio")]
pub use asynchronous::{AsyncDb, AsyncIter, AsyncTable};
pub use db::Db;
pub use iter::Iter;
pub use key::{MAX_KEY, MAX_VALUE};
pub use kind::{ENGINES, EngineKind};
pub use nvstore_emulator::{Error, Medium, Result};
pub use nvstore_engine_core::{Footprint, Protocol};
pub use options::Options;
pub use stats::Stats;
#[doc(hidden)]
pub use store::Directory;
pub use table::{Mismatch, Table};
pub use ticket::Ticket;
pub use tx::{ReadTx, Snapshot, Tx, WriteTx};
#[cfg(feature = "serde")]
pub use typed::{
    KeyBound, Storable, TypedIter, TypedMismatch, TypedReadTx, TypedSnapshot, TypedTable, TypedTx,
    TypedWriteTx,
};

/// Compiles the examples in the manual.
#[cfg(all(doctest, feature = "serde", feature = "tokio"))]
#[doc = include_str!("../docs/library.md")]
#[doc = include_str!("../docs/engines.md")]
#[doc = include_str!("../docs/durability.md")]
#[doc = include_str!("../docs/commit-protocols.md")]
#[doc = include_str!("../docs/migrating.md")]
struct Manual;

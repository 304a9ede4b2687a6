//! The store for tokio applications. Nothing here touches a file or a store's lock on the runtime.
//!
//! Single-key writes queue for one thread, which commits all that are waiting with one sync. That
//! thread also owns the store, and so is the one to close it. Single-key reads queue for
//! threads of their own. All other calls run on tokio's blocking pool, a bounded number at a time.
//!
//! A write asks whether its caller still waits only once it holds the store's lock. So a cancelled
//! one either never happens, or comes before every call that is made after the cancellation.

mod batch;
mod db;
mod iter;
mod readers;
mod table;
mod worker;

pub use db::AsyncDb;
pub use iter::AsyncIter;
pub use table::AsyncTable;

type Pair = (Vec<u8>, Vec<u8>);

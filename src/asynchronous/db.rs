//! The async handle to an open store.

use super::AsyncTable;
use super::worker::{Worker, after_closing, unblock};
use crate::{Db, Error, Options, Result, Stats};
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

/// A [`Db`] for tokio applications, with the `tokio` feature. It dereferences to its default
/// [`AsyncTable`].
///
/// No call blocks the runtime, and any can be cancelled by dropping its future. A cancelled write
/// commits wholly or not at all, and never after a call that was made later.
///
/// When the last of its clones, tables and iterators is dropped, the store closes on a thread of
/// its own. [`close`](AsyncDb::close) waits for that, and so does opening it as an `AsyncDb` again.
///
/// ```
/// # #[tokio::main] async fn main() -> nvstore::Result<()> {
/// # let dir = tempfile::tempdir().unwrap();
/// let db = nvstore::AsyncDb::open(dir.path()).await?;
/// let writer = db.clone();
/// tokio::spawn(async move { writer.put("from", "another task").await }).await.unwrap()?;
/// assert!(db.get("from").await?.is_some());
/// db.close().await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct AsyncDb {
    /// Before the table, whose worker must outlive it.
    db: Db,
    default: AsyncTable,
}

impl Options {
    /// [`Options::open`], for tokio applications.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> nvstore::Result<()> {
    /// # let dir = tempfile::tempdir().unwrap();
    /// let db = nvstore::Options::new().max_size(1 << 30).open_async(dir.path()).await?;
    /// # db.close().await?;
    /// # Ok(()) }
    /// ```
    pub async fn open_async(self, path: impl AsRef<Path>) -> Result<AsyncDb> {
        let path = path.as_ref().to_owned();
        unblock(move || after_closing(|| self.clone().open(&path)).and_then(AsyncDb::new)).await?
    }
}

impl AsyncDb {
    /// Opens the store in the directory `path` with default [`Options`], creating it if missing.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> nvstore::Result<()> {
    /// # let dir = tempfile::tempdir().unwrap();
    /// let db = nvstore::AsyncDb::open(dir.path().join("data")).await?;
    /// # db.close().await?;
    /// # Ok(()) }
    /// ```
    pub async fn open(path: impl AsRef<Path>) -> Result<Self> {
        Options::new().open_async(path).await
    }

    /// Wraps a store that is open, and starts its writing thread. A blocking handle that outlives
    /// the async ones closes the store wherever it is dropped.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// let db = nvstore::AsyncDb::new(nvstore::Db::open(dir.path())?)?;
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn new(db: Db) -> Result<Self> {
        let worker = Arc::new(Worker::start(db.clone())?);
        Ok(Self { default: AsyncTable { table: (*db).clone(), worker }, db })
    }

    /// The table with this name, created if there is none.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> nvstore::Result<()> {
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::AsyncDb::open(dir.path()).await?;
    /// db.table("users").await?.put("1", "Ada").await?;
    /// # db.close().await }
    /// ```
    pub async fn table(&self, name: &str) -> Result<AsyncTable> {
        let name = name.to_owned();
        self.run(move |db| db.table(&name).map(|table| table.id)).await.map(|id| self.sibling(id))
    }

    /// The table with this name, if there is one.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> nvstore::Result<()> {
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::AsyncDb::open(dir.path()).await?;
    /// assert!(db.existing_table("users").await?.is_none());
    /// # db.close().await }
    /// ```
    pub async fn existing_table(&self, name: &str) -> Result<Option<AsyncTable>> {
        let name = name.to_owned();
        let found = self.run(move |db| Ok(db.existing_table(&name)?.map(|table| table.id))).await;
        found.map(|id| id.map(|id| self.sibling(id)))
    }

    /// [`Db::table_names`].
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> nvstore::Result<()> {
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::AsyncDb::open(dir.path()).await?;
    /// db.table("users").await?;
    /// assert_eq!(db.table_names().await?, ["users"]);
    /// # db.close().await }
    /// ```
    pub async fn table_names(&self) -> Result<Vec<String>> {
        self.run(Db::table_names).await
    }

    /// [`Db::check`].
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> nvstore::Result<()> {
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::AsyncDb::open(dir.path()).await?;
    /// db.check().await?;
    /// # db.close().await }
    /// ```
    pub async fn check(&self) -> Result<()> {
        self.run(Db::check).await
    }

    /// [`Db::stats`].
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> nvstore::Result<()> {
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::AsyncDb::open(dir.path()).await?;
    /// assert_eq!(db.stats().await?.partitions, 1);
    /// # db.close().await }
    /// ```
    pub async fn stats(&self) -> Result<Stats> {
        self.run(Db::stats).await
    }

    /// [`Db::compact`]. Once started, it runs to its end even if cancelled.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> nvstore::Result<()> {
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::AsyncDb::open(dir.path()).await?;
    /// db.compact().await?;
    /// # db.close().await }
    /// ```
    pub async fn compact(&self) -> Result<()> {
        self.run(Db::compact).await
    }

    /// [`Db::backup`]. Once started, it runs to its end even if cancelled.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> nvstore::Result<()> {
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::AsyncDb::open(dir.path()).await?;
    /// # let elsewhere = tempfile::tempdir().unwrap();
    /// db.backup(elsewhere.path()).await?;
    /// # db.close().await }
    /// ```
    pub async fn backup(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref().to_owned();
        self.run(move |db| db.backup(path)).await
    }

    /// Lends the blocking handle to `work` on another thread, for snapshots, typed tables and the
    /// like. Once started, it runs to its end even if cancelled. Its panic reaches the caller.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> nvstore::Result<()> {
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::AsyncDb::open(dir.path()).await?;
    /// db.put("key", "value").await?;
    /// assert_eq!(db.run(|db| db.scan("", usize::MAX, |_, _| {})).await?, 1);
    /// # db.close().await }
    /// ```
    pub async fn run<T: Send + 'static, E: From<Error> + Send + 'static>(
        &self,
        work: impl FnOnce(&Db) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E> {
        let db = self.db.clone();
        self.default.offload(move |_| work(&db)).await
    }

    /// Drops this handle. If it is the last async one, waits for cancelled calls that are still
    /// running and for the store to close, and reports any error in that.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> nvstore::Result<()> {
    /// # let dir = tempfile::tempdir().unwrap();
    /// nvstore::AsyncDb::open(dir.path()).await?.close().await?;
    /// # Ok(()) }
    /// ```
    pub async fn close(self) -> Result<()> {
        let Self { db, default: AsyncTable { table, worker } } = self;
        drop((db, table));
        match Arc::into_inner(worker) {
            Some(last) => last.close().await,
            None => Ok(()),
        }
    }
}

impl Deref for AsyncDb {
    type Target = AsyncTable;

    fn deref(&self) -> &AsyncTable {
        &self.default
    }
}

//! A table's calls, as futures.

use super::worker::Worker;
use super::{AsyncIter, Pair};
use crate::key::TableId;
use crate::{Error, Mismatch, ReadTx, Result, Table, WriteTx};
use std::fmt;
use std::io::ErrorKind;
use std::ops::RangeBounds;
use std::sync::Arc;

/// A [`Table`] of an [`AsyncDb`](crate::AsyncDb). Each write is durable when its future completes,
/// and concurrent ones share a sync. Values are taken as `Vec`s, so an owned one is not copied on
/// the runtime.
///
/// ```
/// # #[tokio::main] async fn main() -> nvstore::Result<()> {
/// # let dir = tempfile::tempdir().unwrap();
/// # let db = nvstore::AsyncDb::open(dir.path()).await?;
/// let colours: nvstore::AsyncTable = db.table("colours").await?;
/// colours.put("sky", [0x87, 0xCE, 0xEB]).await?;
/// # db.close().await }
/// ```
#[derive(Clone)]
pub struct AsyncTable {
    /// Before the worker, so that it is never the store's last handle.
    pub(super) table: Table,
    pub(super) worker: Arc<Worker>,
}

impl AsyncTable {
    /// The key's value.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> nvstore::Result<()> {
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::AsyncDb::open(dir.path()).await?;
    /// assert_eq!(db.get("key").await?, None);
    /// # db.close().await }
    /// ```
    pub async fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>> {
        let key = key.as_ref().to_vec();
        self.worker.get(&self.table, key).await
    }

    /// Sets the key's value.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> nvstore::Result<()> {
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::AsyncDb::open(dir.path()).await?;
    /// db.put("key", "value").await?;
    /// # db.close().await }
    /// ```
    pub async fn put(&self, key: impl AsRef<[u8]>, value: impl Into<Vec<u8>>) -> Result<()> {
        let (key, value) = (key.as_ref().to_vec(), value.into());
        self.worker.submit(&self.table, value.len(), move |tx| tx.put(&key, &value)).await
    }

    /// [`Table::patch`].
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> nvstore::Result<()> {
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::AsyncDb::open(dir.path()).await?;
    /// db.put("key", "value").await?;
    /// assert!(db.patch("key", 0, "V").await?);
    /// # db.close().await }
    /// ```
    pub async fn patch(
        &self,
        key: impl AsRef<[u8]>,
        offset: usize,
        bytes: impl Into<Vec<u8>>,
    ) -> Result<bool> {
        let (key, bytes) = (key.as_ref().to_vec(), bytes.into());
        self.worker.submit(&self.table, bytes.len(), move |tx| tx.patch(&key, offset, &bytes)).await
    }

    /// Removes the key, and returns whether it was there.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> nvstore::Result<()> {
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::AsyncDb::open(dir.path()).await?;
    /// assert!(!db.delete("key").await?);
    /// # db.close().await }
    /// ```
    pub async fn delete(&self, key: impl AsRef<[u8]>) -> Result<bool> {
        let key = key.as_ref().to_vec();
        self.worker.submit(&self.table, 0, move |tx| tx.delete(&key)).await
    }

    /// [`Table::compare_and_swap`].
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> nvstore::Result<()> {
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::AsyncDb::open(dir.path()).await?;
    /// assert!(db.compare_and_swap("lock", None, Some(b"mine")).await?.is_ok());
    /// assert!(db.compare_and_swap("lock", None, Some(b"yours")).await?.is_err());
    /// # db.close().await }
    /// ```
    pub async fn compare_and_swap(
        &self,
        key: impl AsRef<[u8]>,
        expected: Option<&[u8]>,
        new: Option<&[u8]>,
    ) -> Result<Result<(), Mismatch>> {
        let key = key.as_ref().to_vec();
        let [expected, new] = [expected, new].map(|value| value.map(<[u8]>::to_vec));
        let bytes = new.as_ref().map_or(0, Vec::len);
        let swap = move |tx: &mut WriteTx| match (tx.get(&key)?, &new) {
            (current, _) if current != expected => Ok(Err(Mismatch { current })),
            (_, Some(new)) => tx.put(&key, new).map(Ok),
            (_, None) => tx.delete(&key).map(|_| Ok(())),
        };
        self.worker.submit(&self.table, bytes, swap).await
    }

    /// [`Table::delete_range`].
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> nvstore::Result<()> {
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::AsyncDb::open(dir.path()).await?;
    /// db.put("b", "").await?;
    /// assert_eq!(db.delete_range("a".."c").await?, 1);
    /// # db.close().await }
    /// ```
    pub async fn delete_range<K: AsRef<[u8]>>(&self, range: impl RangeBounds<K>) -> Result<u64> {
        let [low, high] = [range.start_bound(), range.end_bound()]
            .map(|bound| bound.map(|key| key.as_ref().to_vec()));
        self.write(|tx| tx.delete_range((low, high))).await
    }

    /// [`Table::clear`].
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> nvstore::Result<()> {
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::AsyncDb::open(dir.path()).await?;
    /// assert_eq!(db.clear().await?, 0);
    /// # db.close().await }
    /// ```
    pub async fn clear(&self) -> Result<u64> {
        self.write(|tx| tx.delete_range::<&[u8]>(..)).await
    }

    /// Every record.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> nvstore::Result<()> {
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::AsyncDb::open(dir.path()).await?;
    /// assert!(db.iter().next().await.is_none());
    /// # db.close().await }
    /// ```
    pub fn iter(&self) -> AsyncIter {
        self.prefix([])
    }

    /// The records whose keys are in `range`.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> nvstore::Result<()> {
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::AsyncDb::open(dir.path()).await?;
    /// db.put("b", "2").await?;
    /// assert_eq!(db.range("a".."c").next().await.unwrap()?.1, b"2");
    /// # db.close().await }
    /// ```
    pub fn range<K: AsRef<[u8]>>(&self, range: impl RangeBounds<K>) -> AsyncIter {
        AsyncIter::new(self.clone(), self.table.id.span(range))
    }

    /// The records whose keys start with `prefix`.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> nvstore::Result<()> {
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::AsyncDb::open(dir.path()).await?;
    /// db.put("user/1", "Ada").await?;
    /// assert_eq!(db.prefix("user/").next().await.unwrap()?.1, b"Ada");
    /// # db.close().await }
    /// ```
    pub fn prefix(&self, prefix: impl AsRef<[u8]>) -> AsyncIter {
        AsyncIter::new(self.clone(), self.table.id.span_with_prefix(prefix.as_ref()))
    }

    /// Up to `limit` records from `start` on, all from one state of the store.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> nvstore::Result<()> {
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::AsyncDb::open(dir.path()).await?;
    /// db.put("key", "value").await?;
    /// assert_eq!(db.scan("", 10).await?, [(b"key".to_vec(), b"value".to_vec())]);
    /// # db.close().await }
    /// ```
    pub async fn scan(&self, start: impl AsRef<[u8]>, limit: usize) -> Result<Vec<Pair>> {
        let (start, mut page) = (start.as_ref().to_vec(), Vec::new());
        self.offload(move |table| {
            table.scan(start, limit, |key, value| page.push((key.to_vec(), value.to_vec())))?;
            Ok(page)
        })
        .await
    }

    /// [`Table::read`], with `work` on another thread. Its panic reaches the caller.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> nvstore::Result<()> {
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::AsyncDb::open(dir.path()).await?;
    /// assert!(db.read(|tx| Ok::<_, nvstore::Error>(tx.get("left")? == tx.get("right")?)).await?);
    /// # db.close().await }
    /// ```
    pub async fn read<T: Send + 'static, E: From<Error> + Send + 'static>(
        &self,
        work: impl FnOnce(&ReadTx) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E> {
        self.offload(|table| table.read(work)).await
    }

    /// [`Table::write`], with `work` on another thread. Its panic rolls back and reaches the
    /// caller. If the future is dropped before `work` starts, it never does; afterwards the
    /// transaction runs to its end.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> nvstore::Result<()> {
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::AsyncDb::open(dir.path()).await?;
    /// db.write(|tx| {
    ///     tx.put("debit", "-5")?;
    ///     tx.put("credit", "+5")
    /// })
    /// .await?;
    /// # db.close().await }
    /// ```
    pub async fn write<T: Send + 'static, E: From<Error> + Send + 'static>(
        &self,
        work: impl FnOnce(&mut WriteTx) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E> {
        let waiting = Arc::new(());
        let caller = Arc::downgrade(&waiting);
        self.offload(move |table| {
            table.write(|tx| match caller.strong_count() {
                0 => Err(Error::io("start a cancelled transaction", ErrorKind::Interrupted).into()),
                _ => work(tx),
            })
        })
        .await
    }

    /// The same table with blocking calls, which is how a transaction names it.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> nvstore::Result<()> {
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::AsyncDb::open(dir.path()).await?;
    /// let audit = db.table("audit").await?;
    /// db.write(move |tx| tx.table(audit.blocking())?.put("1", "created")).await?;
    /// # db.close().await }
    /// ```
    pub fn blocking(&self) -> &Table {
        &self.table
    }

    pub(super) fn sibling(&self, id: TableId) -> Self {
        let mut sibling = self.clone();
        sibling.table.id = id;
        sibling
    }

    pub(super) async fn offload<T: Send + 'static, E: From<Error> + Send + 'static>(
        &self,
        work: impl FnOnce(&Table) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E> {
        self.worker.run(&self.table, work).await
    }
}

impl fmt::Debug for AsyncTable {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("AsyncTable").field(&self.table).finish()
    }
}

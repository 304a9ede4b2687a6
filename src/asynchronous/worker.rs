//! The threads that work for the async handles of one store, and how that store is closed.
//!
//! The writing thread keeps a handle until its queue has no senders. Every other handle lies
//! beside a sender and is dropped before it, so the thread's is the last.

use super::batch::{self, LARGEST_BATCH, Queued};
use super::readers::Readers;
use crate::{Db, Error, Result, Table, WriteTx};
use std::io::ErrorKind;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use tokio::sync::{Semaphore, mpsc};

/// The most calls of one store on the blocking pool: enough for transactions to share syncs, and
/// a quarter of tokio's default pool.
const MOST_JOBS: usize = 128;

/// Set when a store has been closed.
type Closed = Arc<OnceLock<Result<()>>>;

/// Stores that have no async handle left, and may not be closed yet.
static CLOSING: Mutex<Vec<Closed>> = Mutex::new(Vec::new());

pub struct Worker {
    queue: mpsc::Sender<Queued>,
    readers: Readers,
    jobs: Arc<Semaphore>,
    closed: Closed,
}

impl Worker {
    pub fn start(db: Db) -> Result<Self> {
        let ((queue, writes), closed) = (mpsc::channel(LARGEST_BATCH), Closed::default());
        let outcome = closed.clone();
        let serve = AssertUnwindSafe(move || {
            batch::serve(&db, writes);
            db.close()
        });
        std::thread::Builder::new()
            .name("nvstore-writer".into())
            .spawn(move || outcome.set(catch_unwind(serve).unwrap_or(Err(Error::Poisoned))))
            .map_err(|cause| Error::io("start the writing thread", cause))?;
        Ok(Self {
            queue,
            readers: Readers::new(),
            jobs: Arc::new(Semaphore::new(MOST_JOBS)),
            closed,
        })
    }

    /// Has the writing thread commit `work`, as in [`batch::request`].
    pub async fn submit<T: Send + 'static>(
        &self,
        table: &Table,
        bytes: usize,
        work: impl Fn(&mut WriteTx) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        table.store.identity().ensure_outside()?;
        let (write, answer) = batch::request(table.clone(), bytes, work);
        // The thread goes away early only if an engine has panicked.
        self.queue.send(write).await.map_err(|_| Error::Poisoned)?;
        answer.await.map_err(|_| Error::Poisoned)?
    }

    /// Has a reading thread look `key` up.
    pub async fn get(&self, table: &Table, key: Vec<u8>) -> Result<Option<Vec<u8>>> {
        table.store.identity().ensure_outside()?;
        self.readers.get(table, key, &self.queue).await
    }

    /// Runs `work` on the blocking pool.
    pub async fn run<T: Send + 'static, E: From<Error> + Send + 'static>(
        &self,
        table: &Table,
        work: impl FnOnce(&Table) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E> {
        table.store.identity().ensure_outside()?;
        let slot = self.jobs.clone().acquire_owned().await.expect("the semaphore is never closed");
        // A tuple is dropped from the left, whether or not the job has run.
        let job = (work, table.clone(), self.queue.clone(), slot);
        unblock(move || {
            let job = job;
            (job.0)(&job.1)
        })
        .await?
    }

    /// Waits for the calls that are under way, and then for the store to close.
    pub async fn close(self) -> Result<()> {
        let closed = self.closed.clone();
        drop(self);
        unblock(move || closed.wait().as_ref().copied().map_err(Error::duplicate)).await?
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        closing().push(self.closed.clone());
    }
}

/// Blocks to run `open`, which does not fail for the lock of a store that was dropped just before.
pub fn after_closing(open: impl Fn() -> Result<Db>) -> Result<Db> {
    let closing = closing().clone();
    match open() {
        Err(Error::Locked) if !closing.is_empty() => {
            closing.iter().for_each(|closed| _ = closed.wait());
            open()
        }
        outcome => outcome,
    }
}

fn closing() -> MutexGuard<'static, Vec<Closed>> {
    let mut closing = nvstore_emulator::lock(&CLOSING);
    closing.retain(|closed| closed.get().is_none());
    closing
}

/// Runs `work` on the blocking pool, and passes its panic on.
pub async fn unblock<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|failure| match failure.try_into_panic() {
        Ok(panic) => resume_unwind(panic),
        Err(_) => {
            Error::io("run a call on a runtime that is shutting down", ErrorKind::Interrupted)
        }
    })
}

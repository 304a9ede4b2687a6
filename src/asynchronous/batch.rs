//! Commits the single-key writes that are waiting as one transaction, so that they share a sync.
//!
//! No write fails for another's sake: if the transaction fails and is known to have changed
//! nothing, each is tried again alone.

use crate::{Db, Error, Result, Table, WriteTx};
use tokio::sync::{mpsc, oneshot};

/// The most writes in the queue, and in one transaction.
pub const LARGEST_BATCH: usize = 256;

/// A transaction takes no more writes once it has this many bytes.
const BATCH_BYTES: usize = 1 << 20;

pub type Queued = Box<dyn Write>;

/// A write whose caller waits for its outcome.
pub trait Write: Send {
    fn bytes(&self) -> usize;
    /// Fails if the transaction cannot go on.
    fn apply(&mut self, tx: &mut WriteTx) -> Result<()>;
    fn answer(self: Box<Self>, commit: Result<(), &Error>);
}

struct Request<T, F> {
    table: Table,
    bytes: usize,
    work: F,
    outcome: Option<Result<T>>,
    caller: oneshot::Sender<Result<T>>,
}

/// Wraps `work`, which makes one write of about `bytes` at most and may be run twice.
pub fn request<T: Send + 'static>(
    table: Table,
    bytes: usize,
    work: impl Fn(&mut WriteTx) -> Result<T> + Send + 'static,
) -> (Queued, oneshot::Receiver<Result<T>>) {
    let (caller, answer) = oneshot::channel();
    (Box::new(Request { table, bytes, work, outcome: None, caller }), answer)
}

impl<T: Send, F: Fn(&mut WriteTx) -> Result<T> + Send> Write for Request<T, F> {
    fn bytes(&self) -> usize {
        self.bytes
    }

    fn apply(&mut self, tx: &mut WriteTx) -> Result<()> {
        if !self.caller.is_closed() {
            self.outcome = Some(match (self.work)(&mut tx.table(&self.table)?) {
                // These leave the transaction whole.
                refusal @ Err(Error::TooLarge { .. } | Error::Invalid(_)) => refusal,
                other => Ok(other?),
            });
        }
        Ok(())
    }

    fn answer(self: Box<Self>, commit: Result<(), &Error>) {
        let Self { outcome, caller, .. } = *self;
        if let Some(outcome) =
            commit.map_or_else(|error| Some(Err(error.duplicate())), |()| outcome)
        {
            // The caller may have gone.
            let _ = caller.send(outcome);
        }
    }
}

/// Commits writes until the queue is empty and has no senders.
pub fn serve(db: &Db, mut queue: mpsc::Receiver<Queued>) {
    while let Some(first) = queue.blocking_recv() {
        commit(db, first, &mut || queue.try_recv().ok());
    }
}

fn commit(db: &Db, first: Queued, more: &mut dyn FnMut() -> Option<Queued>) {
    let (mut batch, mut has_reached_commit) = (vec![first], false);
    let outcome = db.write(|tx| {
        let mut bytes = batch[0].bytes();
        batch[0].apply(tx)?;
        while batch.len() < LARGEST_BATCH
            && bytes < BATCH_BYTES
            && let Some(mut write) = more()
        {
            bytes += write.bytes();
            let applied = write.apply(tx);
            batch.push(write);
            applied?;
        }
        has_reached_commit = true;
        Ok(())
    });
    let changed_nothing = outcome.as_ref().is_err_and(|error| {
        !has_reached_commit || matches!(error, Error::Full | Error::OutOfMemory { .. })
    });
    if changed_nothing && batch.len() > 1 {
        batch.into_iter().for_each(|write| commit(db, write, &mut || None));
    } else {
        batch.into_iter().for_each(|write| write.answer(outcome.as_ref().copied()));
    }
}

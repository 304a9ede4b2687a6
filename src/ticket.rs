//! Commits that return before they are durable.

use crate::store::Identity;
use crate::{Db, Error, Result, Table, Tx, WriteTx};
use std::cmp::Ordering;

/// A deferred commit's place in the order of commits. It means nothing once its store is closed,
/// and the tickets of two stores do not compare.
///
/// ```
/// # let dir = tempfile::tempdir().unwrap();
/// # let db = nvstore::Db::open(dir.path())?;
/// let ((), first) = db.write_deferred(|tx| tx.put("a", "1"))?;
/// let ((), second) = db.write_deferred(|tx| tx.put("b", "2"))?;
/// assert!(first < second);
/// # Ok::<(), nvstore::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ticket {
    pub(crate) store: Identity,
    pub(crate) number: u64,
}

impl PartialOrd for Ticket {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self.store == other.store).then(|| self.number.cmp(&other.number))
    }
}

impl Table {
    /// Like [`Table::write`], but returns once the transaction is committed, before it is durable.
    /// Readers see it at once. A crash may lose it, and then loses every later commit too.
    ///
    /// It becomes durable with [`Db::wait_durable`], when the store is closed, with the next
    /// ordinary write, or when 32 deferred commits are waiting (`N` under `speculative:N`). Time
    /// alone does not make it so. If that sync fails, every call gives [`Error::Poisoned`] until
    /// the store is reopened.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// let ((), ticket) = db.write_deferred(|tx| tx.put("page views", "41"))?;
    /// assert!(db.get("page views")?.is_some());
    /// db.wait_durable(ticket)?;
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn write_deferred<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&mut WriteTx) -> Result<T, E>,
    ) -> Result<(T, Ticket), E> {
        self.store.write_deferred(|writer| work(&mut Tx::new(writer, self)))
    }
}

impl Db {
    /// The last ticket whose commit is durable, as are those of all before it. It takes no lock.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// let ((), ticket) = db.write_deferred(|tx| tx.put("draft", "1"))?;
    /// assert!(db.durable_ticket() < ticket);
    /// db.put("final", "2")?;
    /// assert!(db.durable_ticket() >= ticket);
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn durable_ticket(&self) -> Ticket {
        self.store.durable_ticket()
    }

    /// Returns when the ticket's commit is durable, and syncs if it is not yet.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// let ((), ticket) = db.write_deferred(|tx| tx.put("order", "paid"))?;
    /// db.wait_durable(ticket)?;
    /// assert_eq!(db.durable_ticket(), ticket);
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn wait_durable(&self, ticket: Ticket) -> Result<()> {
        self.store.wait_durable(ticket)
    }
}

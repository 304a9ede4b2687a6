//! Tables that a write transaction finds or makes by name.

use super::{Tx, WriteTx};
use crate::key::{LAST_TABLE_KEY, TableId};
use crate::store::Writer;
use crate::{Error, Result};
use nvstore_engine_core::journal::Op;

impl WriteTx<'_> {
    /// The table with this name, in the same transaction. If there is none, the transaction
    /// creates it, so a rollback leaves no table behind.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let db = nvstore::Db::open(dir.path())?;
    /// db.write(|tx| tx.table_named("users")?.put("1", "Ada"))?;
    /// assert!(db.write(|tx| tx.table_named("orders")?.put([0; 5000], "too long")).is_err());
    /// assert_eq!(db.table_names()?, ["users"]);
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn table_named(&mut self, name: &str) -> Result<WriteTx<'_>> {
        let table = TableId::new(find_or_create(self.access, name)?);
        Ok(Tx { access: self.access as &mut dyn Writer, table, store: self.store })
    }
}

/// The number of the table with this name.
fn find_or_create(writer: &mut dyn Writer, name: &str) -> Result<u32> {
    if name.is_empty() {
        return Err(Error::Invalid("a table's name cannot be empty".into()));
    }
    let key = TableId::CATALOG.key(name.as_bytes())?;
    if let Some(number) = number_at(writer, &key)? {
        return Ok(number);
    }
    let last = number_at(writer, LAST_TABLE_KEY)?.unwrap_or(0);
    let number = last.checked_add(1).ok_or(Error::Full)?;
    for key in [&*key, LAST_TABLE_KEY] {
        writer.write(Op::Put { key, value: &number.to_le_bytes() })?;
    }
    Ok(number)
}

fn number_at(writer: &dyn Writer, key: &[u8]) -> Result<Option<u32>> {
    let mut value = Vec::new();
    let found = writer.get(key, &mut value)?.then(|| value.try_into().map(u32::from_le_bytes));
    found.transpose().map_err(|_| Error::corrupt("a table's number is malformed"))
}

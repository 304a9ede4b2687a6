//! The names of tables, and their numbers.

use crate::iter::Source;
use crate::key::{LAST_TABLE_KEY, TableId};
use crate::store::Writer;
use crate::{Error, Result};
use nvstore_engine_core::journal::Op;

pub fn find(source: &dyn Source, name: &str) -> Result<Option<TableId>> {
    if name.is_empty() {
        return Err(Error::Invalid("a table's name cannot be empty".into()));
    }
    Ok(TableId::CATALOG.with_key(name.as_bytes(), |key| number_at(source, key))?.map(TableId::new))
}

pub fn find_or_create(writer: &mut dyn Writer, name: &str) -> Result<TableId> {
    if let Some(table) = find(writer, name)? {
        return Ok(table);
    }
    let last = number_at(writer, LAST_TABLE_KEY)?.unwrap_or(0);
    let number = last.checked_add(1).ok_or(Error::Full)?;
    for key in [&[TableId::CATALOG.prefix(), name.as_bytes()].concat()[..], LAST_TABLE_KEY] {
        writer.write(Op::Put { key, value: &number.to_le_bytes() })?;
    }
    Ok(TableId::new(number))
}

fn number_at(source: &dyn Source, key: &[u8]) -> Result<Option<u32>> {
    let mut value = Vec::new();
    let found = source.get(key, &mut value)?.then(|| value.try_into().map(u32::from_le_bytes));
    found.transpose().map_err(|_| Error::corrupt("a table's number is malformed"))
}

//! redb with its default commit: durable, in one phase, and without quick repair, which would
//! shorten recovery and slow every commit.

use super::{Records, Setup, Store, Visit};
use anyhow::{Result, ensure};
use redb::{Database, ReadableDatabase, ReadableTable, Table, TableDefinition};
use std::sync::Arc;

type Bytes = &'static [u8];

const TABLE: TableDefinition<Bytes, Bytes> = TableDefinition::new("records");

struct Redb(Database);

pub fn open(setup: &Setup) -> Result<Arc<dyn Store>> {
    let path = setup.folder.join("store.redb");
    let db = Database::builder().set_cache_size(setup.cache_bytes as usize).create(path)?;
    Ok(Arc::new(Redb(db)))
}

impl Redb {
    fn write(&self, work: impl FnOnce(&mut Table<Bytes, Bytes>) -> Result<()>) -> Result<()> {
        let tx = self.0.begin_write()?;
        work(&mut tx.open_table(TABLE)?)?;
        Ok(tx.commit()?)
    }
}

impl Store for Redb {
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        let table = self.0.begin_read()?.open_table(TABLE)?;
        Ok(table.get(key)?.map(|found| found.value().clone_into(value)).is_some())
    }

    fn put_many(&self, records: Records) -> Result<()> {
        self.write(|table| records(&mut |key, value| Ok(table.insert(key, value).map(drop)?)))
    }

    fn delete(&self, key: &[u8]) -> Result<()> {
        self.write(|table| Ok(table.remove(key).map(drop)?))
    }

    fn scan(&self, start: &[u8], limit: usize, visit: Visit) -> Result<()> {
        for record in self.0.begin_read()?.open_table(TABLE)?.range(start..)?.take(limit) {
            record.map(|(key, value)| visit(key.value(), value.value()))?;
        }
        Ok(())
    }

    fn scan_back(&self, visit: Visit) -> Result<()> {
        for record in self.0.begin_read()?.open_table(TABLE)?.iter()?.rev() {
            record.map(|(key, value)| visit(key.value(), value.value()))?;
        }
        Ok(())
    }

    fn check(&mut self) -> Result<()> {
        ensure!(self.0.check_integrity()?, "the store needed repair");
        Ok(())
    }
}

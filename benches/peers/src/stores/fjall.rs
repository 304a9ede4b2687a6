//! fjall without its transaction layer: a batch is atomic, and is synced with `fdatasync`. Large
//! values are kept apart from the keys. The data does not compress, so the journal does not try.

use super::{Records, Setup, Store, Visit, copy_out, visit_all};
use anyhow::Result;
use fjall::{
    CompressionType, Database, Guard, Keyspace, KeyspaceCreateOptions, KvSeparationOptions,
    PersistMode,
};
use std::sync::Arc;

struct Fjall {
    table: Keyspace,
    db: Database,
}

pub fn open(setup: &Setup) -> Result<Arc<dyn Store>> {
    let db = Database::builder(&setup.folder)
        .cache_size(setup.cache_bytes)
        .journal_compression(CompressionType::None)
        .open()?;
    let blobs = (setup.record_bytes > 4096).then(KvSeparationOptions::default);
    let table =
        db.keyspace("records", || KeyspaceCreateOptions::default().with_kv_separation(blobs))?;
    Ok(Arc::new(Fjall { table, db }))
}

impl Store for Fjall {
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        Ok(copy_out(self.table.get(key)?, value))
    }

    fn put_many(&self, records: Records) -> Result<()> {
        let mut batch = self.db.batch().durability(Some(PersistMode::SyncData));
        records(&mut |key, value| {
            batch.insert(&self.table, key, value);
            Ok(())
        })?;
        Ok(batch.commit()?)
    }

    fn import(&self, records: Records) -> Result<()> {
        let mut ingestion = self.table.start_ingestion()?;
        records(&mut |key, value| Ok(ingestion.write(key, value)?))?;
        Ok(ingestion.finish()?)
    }

    fn delete(&self, key: &[u8]) -> Result<()> {
        let mut batch = self.db.batch().durability(Some(PersistMode::SyncData));
        batch.remove(&self.table, key);
        Ok(batch.commit()?)
    }

    fn scan(&self, start: &[u8], limit: usize, visit: Visit) -> Result<()> {
        visit_all(self.table.range(start..).take(limit).map(Guard::into_inner), visit)
    }

    fn scan_back(&self, visit: Visit) -> Result<()> {
        visit_all(self.table.iter().rev().map(Guard::into_inner), visit)
    }
}

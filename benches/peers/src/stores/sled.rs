//! sled's stable release, tuned for throughput, with a flush after each write.

use super::{Records, Setup, Store, Visit, copy_out, visit_all};
use anyhow::Result;
use sled::{Batch, Config, Db, Mode};
use std::fs::File;
use std::sync::Arc;

struct Sled {
    db: Db,
    file: File,
}

pub fn open(setup: &Setup) -> Result<Arc<dyn Store>> {
    let config = Config::new().path(&setup.folder).cache_capacity(setup.cache_bytes);
    let db = config.mode(Mode::HighThroughput).open()?;
    Ok(Arc::new(Sled { db, file: File::open(setup.folder.join("db"))? }))
}

impl Sled {
    /// On Linux sled flushes with `sync_file_range`, which leaves the data in the disk's cache.
    fn sync(&self) -> Result<()> {
        self.db.flush()?;
        Ok(self.file.sync_data()?)
    }
}

impl Store for Sled {
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        Ok(copy_out(self.db.get(key)?, value))
    }

    fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        self.db.insert(key, value)?;
        self.sync()
    }

    fn put_many(&self, records: Records) -> Result<()> {
        let mut batch = Batch::default();
        records(&mut |key, value| {
            batch.insert(key, value);
            Ok(())
        })?;
        self.db.apply_batch(batch)?;
        self.sync()
    }

    fn fill(&self, records: Records) -> Result<()> {
        records(&mut |key, value| Ok(self.db.insert(key, value).map(drop)?))?;
        self.sync()
    }

    fn delete(&self, key: &[u8]) -> Result<()> {
        self.db.remove(key)?;
        self.sync()
    }

    fn scan(&self, start: &[u8], limit: usize, visit: Visit) -> Result<()> {
        visit_all(self.db.range(start..).take(limit), visit)
    }

    fn scan_back(&self, visit: Visit) -> Result<()> {
        visit_all(self.db.iter().rev(), visit)
    }
}

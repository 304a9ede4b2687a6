//! nvstore as an application uses it: the public `Db`, with its defaults.

use super::{COUNTED, Pending, Records, Setup, Store, Visit};
use crate::work::Row;
use anyhow::Result;
use nvstore::{AsyncDb, Db, EngineKind, Options, TypedTable};
use nvstore_emulator::{Access, Hierarchy, Probe, Profile, Storage};
use nvstore_engine_core::Config;
use std::sync::{Arc, OnceLock};

struct Ours {
    db: Db,
    rows: OnceLock<TypedTable<u64, Row>>,
    tasks: OnceLock<AsyncDb>,
}

pub fn open(name: &str, setup: &Setup) -> Result<Arc<dyn Store>> {
    let engine = name.trim_end_matches(COUNTED).parse()?;
    let options = Options::new().engine(engine).partitions(setup.partitions);
    let db = if name.ends_with(COUNTED) {
        // The latency does not matter to a probe that only counts.
        let probe = Probe::new(&Profile::named("dram", 100.0)?, Hierarchy::NvmOnly)?;
        let storage = Storage::open(&setup.folder, Access::ReadWrite)?.with_probe(probe);
        options.open_on(storage, Config { memory: setup.cache_bytes, ..Config::default() })?
    } else if engine == EngineKind::Inp {
        // Its budget has to hold all of its data.
        options.open(&setup.folder)?
    } else {
        options.memory(setup.cache_bytes).open(&setup.folder)?
    };
    Ok(Arc::new(Ours { db, rows: OnceLock::new(), tasks: OnceLock::new() }))
}

impl Ours {
    fn rows(&self) -> &TypedTable<u64, Row> {
        self.rows.get_or_init(|| self.db.typed().expect("a typed cell stores only rows"))
    }

    fn tasks(&self) -> &AsyncDb {
        self.tasks.get_or_init(|| AsyncDb::new(self.db.clone()).expect("a thread can be started"))
    }
}

impl Store for Ours {
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        Ok(self.db.get_into(key, value)?)
    }

    fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        Ok(self.db.put(key, value)?)
    }

    fn put_many(&self, records: Records) -> Result<()> {
        self.db.write(|tx| records(&mut |key, value| Ok(tx.put(key, value)?)))
    }

    fn patch(&self, key: &[u8], offset: usize, bytes: &[u8], _: &mut Vec<u8>) -> Result<()> {
        Ok(self.db.patch(key, offset, bytes).map(drop)?)
    }

    fn delete(&self, key: &[u8]) -> Result<()> {
        Ok(self.db.delete(key).map(drop)?)
    }

    fn scan(&self, start: &[u8], limit: usize, visit: Visit) -> Result<()> {
        Ok(self.db.scan(start, limit, visit).map(drop)?)
    }

    fn scan_back(&self, visit: Visit) -> Result<()> {
        Ok(self.db.scan_back([u8::MAX; nvstore::MAX_KEY], usize::MAX, visit).map(drop)?)
    }

    fn check(&mut self) -> Result<()> {
        Ok(self.db.check()?)
    }

    fn put_rows(&self, rows: &[Row]) -> Result<()> {
        Ok(match rows {
            [row] => self.rows().put(&row.id, row),
            _ => self.rows().write(|tx| rows.iter().try_for_each(|row| tx.put(&row.id, row))),
        }?)
    }

    fn get_row(&self, id: u64, _: &mut Vec<u8>) -> Result<Option<Row>> {
        Ok(self.rows().get(&id)?)
    }

    fn put_async(self: Arc<Self>, key: Vec<u8>, value: Vec<u8>) -> Pending<()> {
        Box::pin(async move { Ok(self.tasks().put(key, value).await?) })
    }

    fn get_async(self: Arc<Self>, key: Vec<u8>) -> Pending<Option<Vec<u8>>> {
        Box::pin(async move { Ok(self.tasks().get(key).await?) })
    }
}

//! RocksDB with a synced write-ahead log, Bloom filters, the clock cache, background threads for
//! all cores, and blob files for large values. The data does not compress, so it does not try.

use super::{Records, Setup, Store, Visit, copy_out};
use anyhow::Result;
use rocksdb::{
    BlockBasedOptions, Cache, DB, DBCompressionType, DBRawIterator, IngestExternalFileOptions,
    Options, ReadOptions, SstFileWriter, WriteBatch, WriteOptions,
};
use std::sync::Arc;
use std::thread::available_parallelism;

struct Rocks {
    db: DB,
    options: Options,
    reading: ReadOptions,
    synced: WriteOptions,
}

pub fn open(setup: &Setup) -> Result<Arc<dyn Store>> {
    let cache = Cache::new_hyper_clock_cache(setup.cache_bytes as usize, 0);
    let mut tables = BlockBasedOptions::default();
    tables.set_block_cache(&cache);
    tables.set_bloom_filter(10.0, false);
    let mut options = Options::default();
    options.create_if_missing(true);
    options.increase_parallelism(available_parallelism()?.get().try_into()?);
    options.set_block_based_table_factory(&tables);
    options.set_compression_type(DBCompressionType::None);
    options.set_enable_blob_files(setup.record_bytes > 4096);
    options.set_blob_cache(&cache);
    let mut synced = WriteOptions::default();
    synced.set_sync(true);
    let db = DB::open(&options, &setup.folder)?;
    Ok(Arc::new(Rocks { db, options, reading: ReadOptions::default(), synced }))
}

fn walk<'a>(
    mut cursor: DBRawIterator<'a>,
    step: impl Fn(&mut DBRawIterator<'a>),
    limit: usize,
    visit: Visit,
) -> Result<()> {
    for _ in 0..limit {
        let Some((key, value)) = cursor.item() else { break };
        visit(key, value);
        step(&mut cursor);
    }
    Ok(cursor.status()?)
}

impl Store for Rocks {
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        Ok(copy_out(self.db.get_pinned_opt(key, &self.reading)?, value))
    }

    fn put_many(&self, records: Records) -> Result<()> {
        let mut batch = WriteBatch::default();
        records(&mut |key, value| {
            batch.put(key, value);
            Ok(())
        })?;
        Ok(self.db.write_opt(batch, &self.synced)?)
    }

    fn import(&self, records: Records) -> Result<()> {
        let (path, mut table) =
            (self.db.path().join("import"), SstFileWriter::create(&self.options));
        table.open(&path)?;
        records(&mut |key, value| Ok(table.put(key, value)?))?;
        table.finish()?;
        let mut moved = IngestExternalFileOptions::default();
        moved.set_move_files(true);
        Ok(self.db.ingest_external_file_opts(&moved, vec![path])?)
    }

    fn delete(&self, key: &[u8]) -> Result<()> {
        Ok(self.db.delete_opt(key, &self.synced)?)
    }

    fn scan(&self, start: &[u8], limit: usize, visit: Visit) -> Result<()> {
        let mut cursor = self.db.raw_iterator();
        cursor.seek(start);
        walk(cursor, DBRawIterator::next, limit, visit)
    }

    fn scan_back(&self, visit: Visit) -> Result<()> {
        let mut cursor = self.db.raw_iterator();
        cursor.seek_to_last();
        walk(cursor, DBRawIterator::prev, usize::MAX, visit)
    }
}

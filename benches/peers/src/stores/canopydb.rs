//! canopydb with its write-ahead log synced at each commit, and its default of no page checksums.

use super::{Records, Setup, Store, Visit, copy_out, visit_all};
use anyhow::{Context, Result};
use canopydb::{Database, DbOptions, EnvOptions, Tree};
use std::sync::Arc;

const TREE: &[u8] = b"records";

struct Canopy(Database);

pub fn open(setup: &Setup) -> Result<Arc<dyn Store>> {
    let mut options = EnvOptions::new(&setup.folder);
    options.page_cache_size = setup.cache_bytes as usize;
    Ok(Arc::new(Canopy(Database::with_options(options, DbOptions::default())?)))
}

impl Canopy {
    fn read<T>(&self, work: impl FnOnce(&Tree) -> Result<T>) -> Result<T> {
        work(&self.0.begin_read()?.get_tree(TREE)?.context("the tree is missing")?)
    }

    fn write(&self, work: impl FnOnce(&mut Tree) -> Result<()>) -> Result<()> {
        let tx = self.0.begin_write()?;
        work(&mut tx.get_or_create_tree(TREE)?)?;
        Ok(tx.commit_with(true).map(drop)?)
    }
}

impl Store for Canopy {
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        self.read(|tree| Ok(copy_out(tree.get(key)?, value)))
    }

    fn put_many(&self, records: Records) -> Result<()> {
        self.write(|tree| records(&mut |key, value| Ok(tree.insert(key, value)?)))
    }

    fn delete(&self, key: &[u8]) -> Result<()> {
        self.write(|tree| Ok(tree.delete(key).map(drop)?))
    }

    fn scan(&self, start: &[u8], limit: usize, visit: Visit) -> Result<()> {
        self.read(|tree| visit_all(tree.range(start..)?.take(limit), visit))
    }

    fn scan_back(&self, visit: Visit) -> Result<()> {
        self.read(|tree| visit_all(tree.iter()?.rev(), visit))
    }
}

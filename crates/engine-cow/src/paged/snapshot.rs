//! Reads a pinned tree beside the writer, through the same cache and file.
//!
//! All of its pages are in the file, where the free list keeps them from being written or cut off.

use super::cache::Cache;
use super::file::PageFile;
use super::nodes::Nodes;
use super::page::Root;
use super::pager::Pager;
use super::read;
use nvstore_engine_core::{Direction, KeyRange, Reader, Result, Visitor};
use std::sync::Arc;

pub struct Snapshot {
    file: PageFile,
    cache: Arc<Cache>,
    root: Root,
}

impl Snapshot {
    pub fn new(pager: &Pager, root: Root) -> Self {
        Self { file: pager.file.view(), cache: pager.cache.clone(), root }
    }

    fn nodes(&self) -> Nodes<'_> {
        Nodes { file: &self.file, cache: &self.cache, dirty: None }
    }
}

impl Reader for Snapshot {
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        read::get(self.nodes(), self.root, key, value)
    }

    fn scan(&self, range: KeyRange, direction: Direction, visit: &mut Visitor) -> Result<()> {
        read::scan(self.nodes(), self.root, range, direction, visit)
    }
}

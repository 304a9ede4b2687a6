//! Reads a pinned tree straight from the pool's memory, beside the writer.
//!
//! The writer never edits a synced record or node, and retention keeps this tree's from being
//! freed. So they are at rest. Every node is verified before a pointer in it is followed, or
//! damage could lead a reader to parse bytes that are being written.

use nvstore_engine_core::{Direction, KeyRange, Reader, Result, Tree, Visitor};
use nvstore_nvm_alloc::{PoolView, Ptr};

pub struct Snapshot {
    pub pool: PoolView,
    pub root: Ptr,
}

impl Reader for Snapshot {
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        let found = Tree::get_verified(&self.pool, self.root, key)?;
        Ok(found.map(|(_, record)| record.value.clone_into(value)).is_some())
    }

    fn scan(&self, range: KeyRange, direction: Direction, visit: &mut Visitor) -> Result<()> {
        Tree::scan(&self.pool, self.root, range, direction, visit)
    }
}

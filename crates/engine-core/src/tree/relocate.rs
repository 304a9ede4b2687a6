//! Moves a block of which only the place is known. A record or separator holds its key and a node
//! leads to one, so the pointer to it is on the path to that key.

use super::Tree;
use super::node::{Node, Trust};
use super::update::Update;
use crate::{Record, Result};
use nvstore_nvm_alloc::{Pool, Ptr};

impl Tree {
    /// Replaces the block at the offset of `block` with a copy, if it is a node, separator or
    /// record of this tree, and says whether it was. `moved` is told the key of a record.
    pub fn relocate(
        &mut self,
        pool: &mut Pool,
        root: &mut Ptr,
        block: Ptr,
        mut moved: impl FnMut(&[u8]),
    ) -> Result<bool> {
        self.end = None;
        if root.is_null() {
            return Ok(false);
        }
        // Nothing says what the block is, so a reading that makes no sense is not damage.
        for guess in [key_of_record, key_in_node] {
            let Some(key) = guess(pool, block) else { continue };
            let mut update = Update { tree: self, pool };
            if let Some(now) = update.relocate(*root, None, (&key, block.offset()), &mut moved)? {
                *root = now;
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn key_of_record(pool: &Pool, block: Ptr) -> Option<Vec<u8>> {
    Some(Record::read_unverified(pool, block).ok()?.key.to_vec())
}

fn key_in_node(pool: &Pool, block: Ptr) -> Option<Vec<u8>> {
    let mut node = Node::read(pool, block, Trust::Unverified).ok()?;
    while node.count() == 0 {
        node = node.read_child(pool, 0, Trust::Unverified).ok()?;
    }
    key_of_record(pool, node.record(0))
}

impl Update<'_> {
    /// Where the node at `ptr` is now, if the block at `offset` was it, or under it on the way to `key`.
    fn relocate(
        &mut self,
        ptr: Ptr,
        parent_level: Option<u8>,
        (key, offset): (&[u8], u64),
        moved: &mut impl FnMut(&[u8]),
    ) -> Result<Option<Ptr>> {
        self.pool.verify(ptr)?;
        let node = Node::read_under(self.pool, ptr, parent_level, Trust::Deferred)?;
        if ptr.offset() == offset {
            return self.copy(ptr).map(Some);
        }
        let found = node.search(self.pool, key, Trust::Verified)?;
        let record = found.is_match.then(|| node.record(found.position));
        if let Some(old) = record.filter(|record| record.offset() == offset) {
            self.pool.read(old)?;
            let ptr = if node.is_packed() { self.unpack(ptr)? } else { ptr };
            moved(key);
            let record = self.copy(old)?;
            return self.change(ptr, |node| node.set_record(found.position, record)).map(Some);
        } else if node.is_leaf() {
            return Ok(None);
        }
        let (child, level) = (node.child(found.child()), node.level);
        let now = self.relocate(child, Some(level), (key, offset), moved)?;
        now.map(|now| self.repoint(ptr, found.child(), child, now)).transpose()
    }

    fn copy(&mut self, verified: Ptr) -> Result<Ptr> {
        self.retire(verified);
        Ok(self.pool.duplicate(verified)?.0)
    }
}

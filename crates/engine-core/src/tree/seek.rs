//! A writer's way from the root to a key, through verified nodes.

use super::Tree;
use super::node::{Node, Trust};
use crate::Result;
use nvstore_nvm_alloc::{Pool, Ptr};

/// A node on the way, and where the way goes on: to a child, or in a leaf to an entry's position.
#[derive(Debug, Clone, Copy)]
pub(super) struct Step {
    pub node: Ptr,
    pub index: usize,
    /// Whether the node is the last of its level.
    pub is_last: bool,
}

/// Where a key is or belongs. It holds until the tree changes, or is searched again.
#[must_use]
pub struct Sought<'k> {
    pub(super) key: &'k [u8],
    pub(super) is_packed: bool,
    /// The key's record, unverified.
    pub record: Option<Ptr>,
}

impl Tree {
    /// Finds a key for [`Tree::set_sought`].
    pub fn seek<'k>(&mut self, pool: &mut Pool, root: Ptr, key: &'k [u8]) -> Result<Sought<'k>> {
        self.path.clear();
        if root.is_null() {
            return Ok(Sought { key, is_packed: false, record: None });
        }
        let (mut ptr, mut parent_level, mut is_last) = (root, None, true);
        loop {
            pool.verify(ptr)?;
            let node = Node::read_under(pool, ptr, parent_level, Trust::Deferred)?;
            let found = node.search(pool, key, Trust::Verified)?;
            if node.is_leaf() {
                self.path.push(Step { node: ptr, index: found.position, is_last });
                let record = found.is_match.then(|| node.record(found.position));
                return Ok(Sought { key, is_packed: node.is_packed(), record });
            }
            let index = found.child();
            self.path.push(Step { node: ptr, index, is_last });
            is_last &= index == node.count();
            (ptr, parent_level) = (node.child(index), Some(node.level));
        }
    }
}

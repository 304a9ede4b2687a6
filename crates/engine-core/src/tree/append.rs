//! Adds ascending keys without a descent.

use super::Tree;
use super::head::Head;
use super::node::{Entry, Node, Trust};
use super::slots::NodeMut;
use crate::{Record, Result};
use nvstore_nvm_alloc::{Pool, Ptr};

impl Tree {
    /// Stores a record after all others, if the last [`Tree::set`] or `append` did the same and the
    /// last leaf has room. Otherwise it changes nothing and returns `None`.
    ///
    /// For an owner of one tree, who calls [`Tree::forget_end`] when its changes are undone.
    #[inline]
    pub fn append(&mut self, pool: &mut Pool, record: Record) -> Result<Option<Ptr>> {
        let Some(leaf) = self.end.take() else { return Ok(None) };
        pool.verify(leaf)?;
        let node = Node::read(pool, leaf, Trust::Deferred)?;
        let (count, head) = (node.count(), node.head_of(record.key));
        let fits =
            |&head: &Head| (1..node.capacity).contains(&count) && node.head(count - 1) < head;
        let Some(head) = head.filter(fits) else { return Ok(None) };
        let record = record.store(pool)?;
        NodeMut::new(pool.edit(leaf)?)?.insert(count, Entry { head, record, child: Ptr::NULL });
        self.end = Some(leaf);
        Ok(Some(record))
    }

    /// Makes the next [`Tree::append`] decline.
    pub fn forget_end(&mut self) {
        self.end = None;
    }
}

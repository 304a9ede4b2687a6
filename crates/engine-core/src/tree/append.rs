//! Adds ascending keys without a descent.

use super::Tree;
use super::head::Head;
use super::node::{Entry, Node};
use super::slots::{MAX_PREFIX, NodeMut};
use crate::{Record, Result};
use nvstore_nvm_alloc::{Pool, Ptr};

/// What it takes to tell that a key belongs after all others in the last leaf, and fits there.
#[derive(Debug)]
pub(super) struct End {
    leaf: Ptr,
    prefix: [u8; MAX_PREFIX],
    prefix_len: usize,
    blur: u8,
    last: Head,
    count: usize,
    capacity: usize,
}

impl End {
    /// The end of the verified `node` at `leaf`, once an entry with the head `last` has been added.
    pub fn after(leaf: Ptr, node: &Node, last: Head) -> Self {
        let (mut prefix, prefix_len) = ([0; MAX_PREFIX], node.prefix.len());
        prefix[..prefix_len].copy_from_slice(node.prefix);
        let (blur, count, capacity) = (node.blur, node.count() + 1, node.capacity);
        Self { leaf, prefix, prefix_len, blur, last, count, capacity }
    }

    #[inline]
    fn next_head(&self, key: &[u8]) -> Option<Head> {
        let head = Head::after_prefix(key, &self.prefix[..self.prefix_len], self.blur)?;
        (self.count < self.capacity && self.last < head).then_some(head)
    }
}

impl Tree {
    /// Stores a record after all others, if the last [`Tree::set`] or `append` did the same and the
    /// last leaf has room. Otherwise it changes nothing and returns `None`.
    ///
    /// For an owner of one tree, who calls [`Tree::forget_end`] when its changes are undone.
    #[inline]
    pub fn append(&mut self, pool: &mut Pool, record: Record) -> Result<Option<Ptr>> {
        let Some(end) = &mut self.end else { return Ok(None) };
        let Some(head) = end.next_head(record.key) else { return Ok(None) };
        let entry = Entry { head, record: record.store(pool)?, child: Ptr::NULL };
        pool.edit_parts(end.leaf, |payload| {
            NodeMut::change(payload, |leaf| {
                debug_assert_eq!(leaf.count(), end.count, "the end was not forgotten");
                leaf.insert(end.count, entry);
            })
        })?;
        (end.last, end.count) = (head, end.count + 1);
        Ok(Some(entry.record))
    }

    /// Makes the next [`Tree::append`] decline.
    pub fn forget_end(&mut self) {
        self.end = None;
    }
}

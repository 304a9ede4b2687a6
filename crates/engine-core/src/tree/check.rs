//! Verifies a whole tree.

use super::Tree;
use super::node::{Node, Trust};
use crate::{Error, Record, Result};
use nvstore_nvm_alloc::{Pool, Ptr};

impl Tree {
    /// Verifies every node, separator and record, and their order. Adds them to `owned`, and
    /// returns the number of records.
    pub fn check(pool: &Pool, root: Ptr, owned: &mut Vec<Ptr>) -> Result<u64> {
        let mut walk = Walk { pool, owned, previous: None, records: 0 };
        if !root.is_null() {
            walk.owned.push(root);
            walk.visit(Node::read(pool, root, Trust::Verified)?)?;
        }
        Ok(walk.records)
    }
}

struct Walk<'a> {
    pool: &'a Pool,
    owned: &'a mut Vec<Ptr>,
    /// The last key passed, and whether it was a record's: a separator may equal the record after it.
    previous: Option<(&'a [u8], bool)>,
    records: u64,
}

impl<'a> Walk<'a> {
    fn visit(&mut self, node: Node<'a>) -> Result<()> {
        self.visit_child(&node, 0)?;
        for position in 0..node.count() {
            if position + 2 < node.count() {
                self.pool.prefetch(node.entry(position + 2).record);
            }
            let entry = node.entry(position);
            let key = Record::read(self.pool, entry.record)?.key;
            if node.head_of(key) != Some(entry.head) {
                return Err(Error::corrupt("a tree node disagrees with a key that it points to"));
            }
            if self.previous.replace((key, node.is_leaf())) >= Some((key, node.is_leaf())) {
                return Err(Error::corrupt("a tree's keys are out of order"));
            }
            self.owned.push(entry.record);
            self.records += u64::from(node.is_leaf());
            self.visit_child(&node, position + 1)?;
        }
        Ok(())
    }

    fn visit_child(&mut self, node: &Node<'a>, index: usize) -> Result<()> {
        if node.is_leaf() {
            return Ok(());
        }
        self.owned.push(node.child(index));
        self.visit(node.read_child(self.pool, index, Trust::Verified)?)
    }
}

//! Verifies a whole tree.

use super::Tree;
use super::node::{Entry, Node, Trust};
use crate::{Error, Record, Result};
use nvstore_emulator::reserve;
use nvstore_nvm_alloc::{Pool, Ptr};

impl Tree {
    /// Verifies every node, separator and record, and their order. Adds them to `owned`, and
    /// returns the number of records.
    pub fn check(pool: &Pool, root: Ptr, owned: &mut Vec<Ptr>) -> Result<u64> {
        let mut walk = Walk { pool, owned, index: Vec::new(), entries: Vec::new(), previous: None };
        let before = walk.owned.len();
        if !root.is_null() {
            walk.index.push(root);
            walk.visit(Node::read(pool, root, Trust::Verified)?)?;
        }
        let records = walk.owned.len() - before;
        walk.owned.append(&mut walk.index);
        Ok(records as u64)
    }
}

const RECORDS_AHEAD: usize = 6;

struct Walk<'a> {
    pool: &'a Pool,
    owned: &'a mut Vec<Ptr>,
    /// Nodes and separators. Without them the records are often in address order, and sort at once.
    index: Vec<Ptr>,
    /// Those of one leaf.
    entries: Vec<Entry>,
    /// The last key passed, and whether it was a record's: a separator may equal the record after it.
    previous: Option<(&'a [u8], bool)>,
}

impl<'a> Walk<'a> {
    fn visit(&mut self, node: Node<'a>) -> Result<()> {
        if node.is_leaf() {
            return self.visit_leaf(&node);
        }
        for index in 0..=node.count() {
            if let Some(separator) = index.checked_sub(1).map(|position| node.entry(position)) {
                self.pass(&node, separator)?;
                self.index.push(separator.record);
            }
            if index < node.count() {
                let Entry { record, child, .. } = node.entry(index);
                [record, child].into_iter().for_each(|next| self.pool.prefetch(next));
            }
            self.index.push(node.child(index));
            self.visit(node.read_child(self.pool, index, Trust::Verified)?)?;
        }
        Ok(())
    }

    fn visit_leaf(&mut self, leaf: &Node<'a>) -> Result<()> {
        let mut entries = std::mem::take(&mut self.entries);
        leaf.list_entries(&mut entries);
        entries.iter().take(RECORDS_AHEAD).for_each(|entry| self.pool.prefetch(entry.record));
        for (position, &entry) in entries.iter().enumerate() {
            entries.get(position + RECORDS_AHEAD).inspect(|later| self.pool.prefetch(later.record));
            self.pass(leaf, entry)?;
        }
        reserve(self.owned, entries.len());
        self.owned.extend(entries.drain(..).map(|entry| entry.record));
        self.entries = entries;
        Ok(())
    }

    /// Verifies an entry's record or separator, which has been prefetched.
    #[inline(always)]
    fn pass(&mut self, node: &Node<'a>, entry: Entry) -> Result<()> {
        let key = Record::parse(self.pool.read_fetched(entry.record, true)?)?.key;
        if node.head_of(key) != Some(entry.head) {
            return Err(Error::corrupt("a tree node disagrees with a key that it points to"));
        }
        if self.previous.replace((key, node.is_leaf())) >= Some((key, node.is_leaf())) {
            return Err(Error::corrupt("a tree's keys are out of order"));
        }
        Ok(())
    }
}

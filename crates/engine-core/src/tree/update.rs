//! Inserting, replacing and removing, with the splits that follow.

use super::append::End;
use super::draft::Draft;
use super::head::shared_len;
use super::node::{Entry, Node, Trust};
use super::packed::{self, Packed};
use super::seek::{Sought, Step};
use super::slots::NodeMut;
use super::{Tree, Updates};
use crate::{Record, Result};
use nvstore_nvm_alloc::{BLOCK_HEADER, Pool, Ptr, Purpose};

/// What became of a node.
pub(super) enum Outcome {
    /// It is now at this pointer, which is the old one unless it was copied.
    Kept(Ptr),
    /// The same, and it has few enough entries to merge.
    Sparse(Ptr),
    Split(Box<Split>),
}

pub(super) struct Split {
    left: Ptr,
    key: Vec<u8>,
    separator: Ptr,
    right: Ptr,
}

/// An entry to add to a node.
struct Addition<'a> {
    position: usize,
    key: &'a [u8],
    record: Ptr,
    child: Ptr,
    /// Whether the node is the last of its level.
    is_last: bool,
}

/// One change on its way through a tree.
pub(super) struct Update<'a> {
    pub tree: &'a mut Tree,
    pub pool: &'a mut Pool,
}

impl Tree {
    /// Points `key` to `record`, whose key it is, or removes it if that is `None`. Returns the
    /// record that it pointed to, which the caller now owns.
    pub fn set(
        &mut self,
        pool: &mut Pool,
        root: &mut Ptr,
        key: &[u8],
        record: Option<Ptr>,
    ) -> Result<Option<Ptr>> {
        let sought = self.seek(pool, *root, key)?;
        self.set_sought(pool, root, &sought, record).map(|()| sought.record)
    }

    /// The same, for the key that was sought last.
    pub fn set_sought(
        &mut self,
        pool: &mut Pool,
        root: &mut Ptr,
        sought: &Sought,
        record: Option<Ptr>,
    ) -> Result<()> {
        self.end = None;
        let mut update = Update { tree: self, pool };
        let Some(mut step) = update.tree.path.pop() else {
            return record.into_iter().try_for_each(|first| update.plant(root, sought.key, first));
        };
        let mut outcome = update.change_leaf(step, sought, record)?;
        while !matches!(outcome, Outcome::Kept(now) if now == step.node) {
            let Some(parent) = update.tree.path.pop() else {
                return update.new_root(outcome).map(|new| *root = new);
            };
            (outcome, step) = (update.follow(parent, step.node, outcome)?, parent);
        }
        Ok(())
    }
}

impl Update<'_> {
    /// Gives an empty tree its first record.
    fn plant(&mut self, root: &mut Ptr, key: &[u8], record: Ptr) -> Result<()> {
        let mut leaf = Draft::empty(0, Ptr::NULL);
        leaf.insert(0, key, record, Ptr::NULL);
        self.store_new(&leaf, self.tree.node_size - BLOCK_HEADER).map(|leaf| *root = leaf)
    }

    /// The root, after this has become of the old one.
    fn new_root(&mut self, outcome: Outcome) -> Result<Ptr> {
        match outcome {
            Outcome::Kept(root) => Ok(root),
            Outcome::Sparse(root) => self.collapse(root),
            Outcome::Split(split) => {
                let left = Node::read(self.pool, split.left, Trust::Verified)?;
                let mut root = Draft::empty(left.level + 1, split.left);
                root.insert(0, &split.key, split.separator, split.right);
                self.store_new(&root, left.payload_len)
            }
        }
    }

    /// Drops roots that have no entries.
    fn collapse(&mut self, mut root: Ptr) -> Result<Ptr> {
        while !root.is_null() {
            let node = Node::read(self.pool, root, Trust::Verified)?;
            if node.count() > 0 {
                break;
            }
            let only_child = node.child(0);
            self.retire(std::mem::replace(&mut root, only_child));
        }
        Ok(root)
    }

    #[inline]
    fn change_leaf(&mut self, step: Step, sought: &Sought, new: Option<Ptr>) -> Result<Outcome> {
        let Step { node: ptr, index: position, is_last } = step;
        let ptr = if sought.is_packed && new.is_some() { self.unpack(ptr)? } else { ptr };
        match (sought.record, new) {
            (None, None) => Ok(Outcome::Kept(ptr)),
            (None, Some(record)) => {
                let (key, child) = (sought.key, Ptr::NULL);
                self.add(ptr, Addition { position, key, record, child, is_last })
            }
            (Some(_), Some(record)) => {
                self.change(ptr, |node| node.set_record(position, record)).map(Outcome::Kept)
            }
            (Some(_), None) => self.remove(ptr, position, None),
        }
    }

    /// Brings a parent up to date with what has become of its `child`.
    fn follow(&mut self, parent: Step, child: Ptr, outcome: Outcome) -> Result<Outcome> {
        let Step { node: ptr, index, is_last } = parent;
        match outcome {
            Outcome::Kept(now) => self.repoint(ptr, index, child, now).map(Outcome::Kept),
            Outcome::Sparse(now) => {
                let ptr = self.repoint(ptr, index, child, now)?;
                self.merge_child(ptr, index)
            }
            Outcome::Split(split) => {
                let Split { left, key, separator: record, right } = *split;
                let ptr = self.repoint(ptr, index, child, left)?;
                self.add(
                    ptr,
                    Addition { position: index, key: &key, record, child: right, is_last },
                )
            }
        }
    }

    pub(super) fn repoint(&mut self, ptr: Ptr, index: usize, old: Ptr, new: Ptr) -> Result<Ptr> {
        if old == new { Ok(ptr) } else { self.change(ptr, |node| node.set_child(index, new)) }
    }

    fn add(&mut self, ptr: Ptr, addition: Addition) -> Result<Outcome> {
        let Addition { position, key, record, child, is_last } = addition;
        let node = Node::read(self.pool, ptr, Trust::Deferred)?;
        let (count, capacity, payload_len) = (node.count(), node.capacity, node.payload_len);
        if let Some(head) = node.head_of(key).filter(|_| count < capacity) {
            let entry = Entry { head, record, child };
            let is_at_end = is_last && position == count && node.is_leaf();
            if is_at_end && self.tree.updates == Updates::InPlace {
                self.tree.end = Some(End::after(ptr, &node, head));
            }
            return self.change(ptr, |node| node.insert(position, entry)).map(Outcome::Kept);
        }
        let mut left = Draft::of(&node);
        left.insert(position, key, record, child);
        if count < capacity {
            return self.rewrite(ptr, &left).map(Outcome::Kept);
        }

        // Ascending keys would leave every node half empty.
        let is_append = is_last && position == count;
        let mut right = left.split_off(if is_append { count } else { count.div_ceil(2) });
        let (key, separator) = self.separate(&left, &mut right)?;
        left.sharpen(self.pool)?;
        right.sharpen(self.pool)?;
        self.tree.splits += 1;
        let packs = is_append && left.level == 0 && self.pool.version() >= packed::FIRST_VERSION;
        let (left, right) = match packs {
            true => {
                self.tree.packs += 1;
                let packed =
                    self.pool.store(Purpose::Index, [&left.packed(payload_len), &[], &[]])?;
                (packed, self.rewrite(ptr, &right)?)
            }
            false => (self.rewrite(ptr, &left)?, self.store_new(&right, payload_len)?),
        };
        Ok(Outcome::Split(Box::new(Split { left, key, separator, right })))
    }

    /// The separator between two halves of a node, and its key.
    fn separate(&mut self, left: &Draft, right: &mut Draft) -> Result<(Vec<u8>, Ptr)> {
        let first = right.entries[0];
        let key = Record::read(self.pool, first.record)?.key;
        if right.level > 0 {
            right.first_child = right.entries.remove(0).child;
            return Ok((key.to_vec(), first.record));
        }
        let before = Record::read(self.pool, left.entries[left.entries.len() - 1].record)?.key;
        let key = key.get(..=shared_len(before, key)).unwrap_or(key).to_vec();
        let separator = Record::new(&key, &[]).store_as(self.pool, Purpose::Index)?;
        Ok((key, separator))
    }

    /// Removes an entry, and first makes `merged` the child before it.
    pub(super) fn remove(
        &mut self,
        ptr: Ptr,
        position: usize,
        merged: Option<Ptr>,
    ) -> Result<Outcome> {
        let node = Node::read(self.pool, ptr, Trust::Deferred)?;
        let is_sparse = node.count() <= node.capacity / 3;
        let ptr = if node.is_packed() {
            let (ptr, payload) = self.writable(ptr)?;
            Packed::remove(payload, position).map(|()| ptr)?
        } else {
            self.change(ptr, |node| {
                merged.into_iter().for_each(|merged| node.set_child(position, merged));
                node.remove(position);
            })?
        };
        Ok(if is_sparse { Outcome::Sparse(ptr) } else { Outcome::Kept(ptr) })
    }

    /// Replaces a verified packed leaf with an ordinary one.
    #[cold]
    pub(super) fn unpack(&mut self, ptr: Ptr) -> Result<Ptr> {
        let leaf = Node::read(self.pool, ptr, Trust::Deferred)?;
        self.store_new(&Draft::of(&leaf), leaf.payload_len).inspect(|_| self.retire(ptr))
    }

    #[inline]
    pub(super) fn change(&mut self, ptr: Ptr, change: impl FnOnce(&mut NodeMut)) -> Result<Ptr> {
        if self.may_edit(ptr) {
            return self.pool.edit_parts(ptr, |node| NodeMut::change(node, change)).map(|()| ptr);
        }
        let (copy, payload) = self.writable(ptr)?;
        NodeMut::change(payload, change).map(|_| copy)
    }

    pub(super) fn rewrite(&mut self, ptr: Ptr, draft: &Draft) -> Result<Ptr> {
        let (ptr, payload) = self.writable(ptr)?;
        draft.store(payload).map(|()| ptr)
    }

    fn store_new(&mut self, draft: &Draft, payload_len: usize) -> Result<Ptr> {
        let (ptr, payload) = self.pool.allocate(Purpose::Index, payload_len)?;
        draft.store(payload).map(|()| ptr)
    }

    /// The node itself, or a copy if an older tree may still use it.
    #[inline]
    pub(super) fn writable(&mut self, ptr: Ptr) -> Result<(Ptr, &mut [u8])> {
        if self.may_edit(ptr) {
            return Ok((ptr, self.pool.edit(ptr)?));
        }
        self.tree.retired.push(ptr);
        self.pool.duplicate(ptr)
    }

    #[inline]
    fn may_edit(&self, ptr: Ptr) -> bool {
        self.tree.updates == Updates::InPlace || self.pool.is_new(ptr)
    }

    pub(super) fn retire(&mut self, ptr: Ptr) {
        match self.tree.updates {
            Updates::InPlace => self.pool.free(ptr),
            Updates::CopyOnWrite => self.tree.retired.push(ptr),
        }
    }
}

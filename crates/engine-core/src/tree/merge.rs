//! Joins a node that has become sparse with a neighbour.

use super::draft::Draft;
use super::node::{Node, Trust};
use super::update::{Outcome, Update};
use crate::{Record, Result};
use nvstore_nvm_alloc::Ptr;

impl Update<'_> {
    /// Merges a sparse child with a neighbour, if the two fit in one node with room to spare.
    pub(super) fn merge_child(&mut self, ptr: Ptr, index: usize) -> Result<Outcome> {
        let separators = Node::read(self.pool, ptr, Trust::Deferred)?.count();
        for position in index.saturating_sub(1)..separators.min(index + 1) {
            let pool = &*self.pool;
            let parent = Node::read(pool, ptr, Trust::Deferred)?;
            let pair = [position, position + 1];
            // Damage can only prevent a merge, until the two are verified.
            let [left, right] = pair.map(|index| parent.read_child(pool, index, Trust::Deferred));
            let (left, right) = (left?, right?);
            let total = left.count() + right.count() + usize::from(!left.is_leaf());
            let is_either_empty = left.count() == 0 || right.count() == 0;
            if total > if is_either_empty { left.capacity } else { left.capacity * 3 / 4 } {
                continue;
            }
            pair.into_iter().try_for_each(|index| pool.read(parent.child(index)).map(drop))?;
            let (children, separator) = (pair.map(|at| parent.child(at)), parent.record(position));
            let Some(merged) = self.merge(children, separator)? else { continue };
            self.tree.merges += 1;
            return self.remove(ptr, position, Some(merged));
        }
        Ok(if separators == 0 { Outcome::Sparse(ptr) } else { Outcome::Kept(ptr) })
    }

    /// Makes one node of two verified neighbours, if it fits in the block of one. A delete must
    /// not take space.
    fn merge(&mut self, [left, right]: [Ptr; 2], separator: Ptr) -> Result<Option<Ptr>> {
        let read = |ptr| Node::read(self.pool, ptr, Trust::Deferred);
        let (first, second) = (read(left)?, read(right)?);
        let is_leaf = first.is_leaf();
        let merged = || {
            let mut merged = Draft::of(&first);
            if !is_leaf {
                let key = Record::read(self.pool, separator)?.key;
                merged.insert(first.count(), key, separator, second.child(0));
            }
            merged.append(Draft::of(&second));
            Result::Ok(merged)
        };
        let (kept, spare) = match (first.is_packed(), second.is_packed()) {
            _ if is_leaf && second.count() == 0 => (left, right),
            _ if is_leaf && first.count() == 0 => (right, left),
            (false, _) => (self.rewrite(left, &merged()?)?, right),
            (_, false) => (self.rewrite(right, &merged()?)?, left),
            (true, true) => {
                let packed = merged()?.packed(first.payload_len);
                if packed.len() > self.pool.read_fetched(left, false)?.len() {
                    return Ok(None);
                }
                let (kept, payload) = self.writable(left)?;
                payload[..packed.len()].copy_from_slice(&packed);
                (kept, right)
            }
        };
        self.retire(spare);
        if is_leaf {
            self.retire(separator);
        }
        Ok(Some(kept))
    }
}

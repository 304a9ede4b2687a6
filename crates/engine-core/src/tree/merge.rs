//! Joins a node that has become sparse with a neighbour.

use super::draft::Draft;
use super::node::{Node, Trust};
use super::update::{Outcome, Update};
use crate::{Error, Record, Result};
use nvstore_nvm_alloc::Ptr;

impl Update<'_> {
    /// Merges a sparse child with a neighbour, if the two fit in one node with room to spare.
    pub(super) fn merge_child(&mut self, ptr: Ptr, index: usize) -> Result<Outcome> {
        let pool = &*self.pool;
        let parent = Node::read(pool, ptr, Trust::Deferred)?;
        let separators = parent.count();
        for position in index.saturating_sub(1)..separators.min(index + 1) {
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
            let Some(merged) = self.merge(children, separator)? else { break };
            self.tree.merges += 1;
            return self.remove(ptr, position, Some(merged));
        }
        Ok(if separators == 0 { Outcome::Sparse(ptr) } else { Outcome::Kept(ptr) })
    }

    /// Makes one node of two verified neighbours, unless that needs space and there is none.
    fn merge(&mut self, [left, right]: [Ptr; 2], separator: Ptr) -> Result<Option<Ptr>> {
        let read = |ptr| Node::read(self.pool, ptr, Trust::Deferred);
        let (first, second) = (read(left)?, read(right)?);
        let (is_leaf, payload_len) = (first.is_leaf(), first.payload_len);
        let merged = |pool| {
            let mut merged = Draft::of(pool, &first)?;
            if !is_leaf {
                let key = Record::read(pool, separator)?.key;
                merged.insert(first.count(), key, separator, second.child(0));
            }
            Draft::of(pool, &second).map(|second| merged.append(second)).map(|()| merged)
        };
        let (kept, spare) = match (first.is_packed(), second.is_packed()) {
            _ if is_leaf && second.count() == 0 => (left, right),
            _ if is_leaf && first.count() == 0 => (right, left),
            (false, _) => (self.rewrite(left, &merged(self.pool)?)?, right),
            (_, false) => (self.rewrite(right, &merged(self.pool)?)?, left),
            (true, true) => match self.replace(left, &merged(self.pool)?, payload_len) {
                Err(Error::Full) => return Ok(None),
                stored => (stored?, right),
            },
        };
        self.retire(spare);
        if is_leaf {
            self.retire(separator);
        }
        Ok(Some(kept))
    }
}

//! Walks a tree's records in order.

use super::node::{Node, Trust};
use crate::{Direction, Record, Result};
use nvstore_nvm_alloc::{Pool, Ptr};
use std::ops::{Bound, Range};

/// How many records are fetched ahead of the one being visited.
const AHEAD: usize = 3;

/// Gives a tree's records one at a time. It verifies every node and record that it passes.
pub struct Cursor<'a> {
    pool: &'a Pool,
    direction: Direction,
    /// From the root down: each node, and the children or entries that are still to come.
    path: Vec<(Node<'a>, Range<usize>)>,
}

impl<'a> Cursor<'a> {
    /// A cursor whose first record is the first in `direction` that `start` allows.
    pub fn new(
        pool: &'a Pool,
        root: Ptr,
        start: Bound<&[u8]>,
        direction: Direction,
    ) -> Result<Self> {
        let mut cursor = Self { pool, direction, path: Vec::new() };
        if !root.is_null() {
            let root = Node::read(pool, root, Trust::Verified)?;
            cursor.path.reserve(usize::from(root.header.level) + 1);
            cursor.descend(root, start)?;
        }
        Ok(cursor)
    }

    /// The next record, or `None` at the end of the tree.
    #[inline]
    pub fn advance(&mut self) -> Result<Option<(Ptr, Record<'a>)>> {
        while let Some((node, rest)) = self.path.last_mut() {
            match take(rest, self.direction) {
                None => drop(self.path.pop()),
                Some(position) if node.is_leaf() => {
                    if let Some(ahead) = nth(rest, AHEAD - 1, self.direction) {
                        self.pool.prefetch(node.entry(ahead).record);
                    }
                    let ptr = node.entry(position).record;
                    return Ok(Some((ptr, Record::read(self.pool, ptr)?)));
                }
                Some(index) => {
                    let child = node.read_child(self.pool, index, Trust::Verified)?;
                    self.descend(child, Bound::Unbounded)?;
                }
            }
        }
        Ok(None)
    }

    fn descend(&mut self, mut node: Node<'a>, start: Bound<&[u8]>) -> Result<()> {
        loop {
            let mut rest = self.ahead_of(&node, start)?;
            if node.is_leaf() {
                for position in (0..AHEAD).filter_map(|n| nth(&rest, n, self.direction)) {
                    self.pool.prefetch(node.entry(position).record);
                }
                self.path.push((node, rest));
                return Ok(());
            }
            let index = take(&mut rest, self.direction).expect("an inner node has a child");
            let child = node.read_child(self.pool, index, Trust::Verified)?;
            if let Some(next) = nth(&rest, 0, self.direction).filter(|_| child.is_leaf()) {
                self.pool.prefetch(node.child(next));
            }
            self.path.push((std::mem::replace(&mut node, child), rest));
        }
    }

    /// The entries of a leaf, or children of an inner node, that `start` leaves to visit.
    fn ahead_of(&self, node: &Node, start: Bound<&[u8]>) -> Result<Range<usize>> {
        let end = node.count() + usize::from(!node.is_leaf());
        let (Bound::Included(key) | Bound::Excluded(key)) = start else { return Ok(0..end) };
        let found = node.search(self.pool, key, Trust::Verified)?;
        let (before, after) = (found.position, found.child());
        let is_included = matches!(start, Bound::Included(_));
        Ok(match (self.direction, node.is_leaf()) {
            (Direction::Forward, true) if is_included => before..end,
            (Direction::Forward, _) => after..end,
            (Direction::Backward, true) => 0..if is_included { after } else { before },
            (Direction::Backward, false) => 0..after + 1,
        })
    }
}

#[inline]
fn take(rest: &mut Range<usize>, direction: Direction) -> Option<usize> {
    match direction {
        Direction::Forward => rest.next(),
        Direction::Backward => rest.next_back(),
    }
}

#[inline]
fn nth(rest: &Range<usize>, n: usize, direction: Direction) -> Option<usize> {
    match direction {
        Direction::Forward => rest.clone().nth(n),
        Direction::Backward => rest.clone().nth_back(n),
    }
}

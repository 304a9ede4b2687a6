//! Walks a tree's records in order.

use super::node::{Node, Trust};
use crate::{Direction, Record, Result};
use nvstore_nvm_alloc::{Pool, Ptr};
use std::ops::{Bound, Range};

/// Records are fetched ahead of the one being visited: about this many bytes, within these counts.
const BYTES_AHEAD: usize = 2048;
const RECORDS_AHEAD: (usize, usize) = (3, 12);

/// Gives a tree's records one at a time. It verifies every node and record that it passes.
pub struct Cursor<'a> {
    pool: &'a Pool,
    direction: Direction,
    end: Bound<&'a [u8]>,
    /// From the root down: each inner node, and the children that are still to come.
    path: Vec<(Node<'a>, Range<usize>)>,
    /// The records of one leaf, in the order of their visit.
    records: Vec<Ptr>,
    next: usize,
    ahead: usize,
}

impl<'a> Cursor<'a> {
    /// A cursor whose first record is the first in `direction` that `start` allows.
    pub fn new(
        pool: &'a Pool,
        root: Ptr,
        start: Bound<&[u8]>,
        direction: Direction,
    ) -> Result<Self> {
        Self::between(pool, root, (start, Bound::Unbounded), direction)
    }

    /// The same, and its last record is the last that `end` allows.
    pub(super) fn between(
        pool: &'a Pool,
        root: Ptr,
        (start, end): (Bound<&[u8]>, Bound<&'a [u8]>),
        direction: Direction,
    ) -> Result<Self> {
        let (path, records) = Default::default();
        let mut cursor = Self { pool, direction, end, path, records, next: 0, ahead: 0 };
        if !root.is_null() {
            let root = Node::read(pool, root, Trust::Verified)?;
            cursor.descend(root, start)?;
        }
        Ok(cursor)
    }

    /// The next record, or `None` at the end.
    #[inline(always)]
    pub fn advance(&mut self) -> Result<Option<(Ptr, Record<'a>)>> {
        if self.next == self.records.len() && !self.enter_next_leaf()? {
            return Ok(None);
        }
        if let Some(&later) = self.records.get(self.next + self.ahead) {
            self.pool.prefetch(later);
        }
        let ptr = self.records[self.next];
        self.next += 1;
        Ok(Some((ptr, Record::parse(self.pool.read_fetched(ptr, true)?)?)))
    }

    /// Moves on to a leaf that has records, if there is one.
    fn enter_next_leaf(&mut self) -> Result<bool> {
        while self.next == self.records.len() {
            let Some((node, rest)) = self.path.last_mut() else { return Ok(false) };
            match take(rest, self.direction) {
                None => drop(self.path.pop()),
                Some(index) => {
                    let child = node.read_child(self.pool, index, Trust::Verified)?;
                    self.descend(child, Bound::Unbounded)?;
                }
            }
        }
        Ok(true)
    }

    fn enter(&mut self, leaf: &Node, positions: Range<usize>) {
        self.records.clear();
        self.records.reserve(leaf.capacity);
        leaf.list_records(positions, &mut self.records);
        if self.direction == Direction::Backward {
            self.records.reverse();
        }
        let size = self.records.first().and_then(|ptr| ptr.size()).unwrap_or(BYTES_AHEAD).max(1);
        (self.next, self.ahead) = (0, (BYTES_AHEAD / size).clamp(RECORDS_AHEAD.0, RECORDS_AHEAD.1));
        self.records.iter().take(self.ahead).for_each(|&ptr| self.pool.prefetch(ptr));
        if let Some((parent, rest)) = self.path.last()
            && let Some(index) = take(&mut rest.clone(), self.direction)
        {
            self.pool.prefetch(parent.child(index));
        }
    }

    fn descend(&mut self, mut node: Node<'a>, start: Bound<&[u8]>) -> Result<()> {
        loop {
            let mut rest = self.ahead_of(&node, start, self.direction)?;
            if node.is_leaf() {
                let before_end = self.ahead_of(&node, self.end, self.direction.reversed())?;
                if before_end.len() < node.count() {
                    self.path.clear();
                }
                let start = rest.start.max(before_end.start);
                self.enter(&node, start..rest.end.min(before_end.end).max(start));
                return Ok(());
            }
            let index = take(&mut rest, self.direction).expect("an inner node has a child");
            let child = node.read_child(self.pool, index, Trust::Verified)?;
            self.path.push((std::mem::replace(&mut node, child), rest));
        }
    }

    /// The entries of a leaf, or children of an inner node, that `start` leaves to visit.
    fn ahead_of(
        &self,
        node: &Node,
        start: Bound<&[u8]>,
        direction: Direction,
    ) -> Result<Range<usize>> {
        let end = node.count() + usize::from(!node.is_leaf());
        let (Bound::Included(key) | Bound::Excluded(key)) = start else { return Ok(0..end) };
        let found = node.search(self.pool, key, Trust::Verified)?;
        let (before, after) = (found.position, found.child());
        let is_included = matches!(start, Bound::Included(_));
        Ok(match (direction, node.is_leaf()) {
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

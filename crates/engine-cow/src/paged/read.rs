//! Lookups and scans in one version of the tree.

use super::cell::{Cell, Value};
use super::file::PageFile;
use super::node::{Node, Sought};
use super::nodes::Nodes;
use super::page::{PageRef, Root};
use super::pieces::{MOST_PIECES, Piece};
use nvstore_engine_core::Scratch;
use nvstore_engine_core::{Direction, Error, KeyRange, Result, Visitor};
use std::iter;
use std::ops::{Bound, ControlFlow, Range};

/// The children that a scan takes from a branch at once.
const BATCH: usize = 16;

pub fn get(nodes: Nodes, root: Root, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
    if root.node.is_null() {
        return Ok(false);
    }
    // One descent for each leaf that has pieces of the record.
    let (file, mut next) = (nodes.file, 0);
    loop {
        let (mut key, mut at) = (Sought::new(key, next), root.node);
        for level in (1..=root.level).rev() {
            at = nodes.read(at, level, |branch| Ok(branch.child(branch.route(file, &mut key)?)))?;
        }
        let answer = nodes.read(at, 0, |leaf| match (leaf.search(file, &key)?, next) {
            ((_, false), 0) => Ok(Some(false)),
            ((_, false), _) => Err(missing_piece()),
            ((index, true), _) => append_pieces(file, leaf, index, &mut next, value),
        })?;
        if let Some(is_there) = answer {
            return Ok(is_there);
        }
    }
}

/// Adds the pieces from the cell at `first` on to `value`. Gives `None` if the leaf ends before them.
#[inline]
fn append_pieces(
    file: &PageFile,
    leaf: Node,
    first: usize,
    next: &mut u8,
    value: &mut Vec<u8>,
) -> Result<Option<bool>> {
    for index in first..leaf.len() {
        let cell = leaf.cell(index);
        match cell.key.piece.index {
            index if index != *next => return Err(missing_piece()),
            0 => value.clear(),
            _ => {}
        }
        cell.value.append_to(file, value)?;
        if *next >= cell.key.piece.last {
            return Ok(Some(true));
        }
        *next += 1;
    }
    Ok(None)
}

#[cold]
pub fn missing_piece() -> Error {
    Error::corrupt("a piece of a record is missing")
}

pub fn scan(
    nodes: Nodes,
    root: Root,
    range: KeyRange,
    direction: Direction,
    visit: &mut Visitor,
) -> Result<()> {
    if root.node.is_null() {
        return Ok(());
    }
    let start = range.start(direction);
    let is_after_key = matches!(start, Bound::Included(_)) == (direction == Direction::Backward);
    let start = start.map(|key| Sought::new(key, if is_after_key { MOST_PIECES } else { 0 }));
    let mut scan = Scan { nodes, range, direction, visit, value: Scratch::default(), gathered: 0 };
    let _ = scan.subtree(root.node, root.level, start)?;
    if scan.gathered == 0 { Ok(()) } else { Err(missing_piece()) }
}

struct Scan<'a, 'v> {
    nodes: Nodes<'a>,
    range: KeyRange<'a>,
    direction: Direction,
    visit: &'a mut Visitor<'v>,
    /// A value that is not all in one cell, and how many of its pieces that is so far.
    value: Scratch,
    gathered: u8,
}

impl Scan<'_, '_> {
    fn subtree(
        &mut self,
        at: PageRef,
        level: u8,
        mut from: Bound<Sought>,
    ) -> Result<ControlFlow<()>> {
        let nodes = self.nodes;
        if level == 0 {
            return nodes.read(at, level, |leaf| self.leaf(leaf, from));
        }
        let mut children = nodes.read(at, level, |branch| self.ahead(branch, &mut from))?;
        while !children.is_empty() {
            // Copied out: holding the branch would keep leaves out of its shard.
            let (mut batch, count) = ([PageRef::default(); BATCH], children.len().min(BATCH));
            nodes.read(at, level, |branch| {
                let indexes = iter::from_fn(|| self.advance(&mut children));
                for (child, index) in batch.iter_mut().zip(indexes) {
                    *child = branch.child(index);
                    nodes.cache.prefetch_tags(*child);
                }
                Ok(())
            })?;
            for (position, &child) in batch[..count].iter().enumerate() {
                if level == 1 {
                    let first = if position == 0 { 0 } else { position + 1 };
                    batch[first..count.min(position + 2)]
                        .iter()
                        .for_each(|&leaf| nodes.prefetch(leaf));
                }
                if self.subtree(child, level - 1, from)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
                from = Bound::Unbounded;
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn leaf(&mut self, leaf: Node, mut from: Bound<Sought>) -> Result<ControlFlow<()>> {
        let file = self.nodes.file;
        let mut cells = self.ahead(leaf, &mut from)?;
        let mut long_key = Vec::new();
        while let Some(index) = self.advance(&mut cells) {
            let Cell { key, value } = leaf.cell(index);
            let (piece, key) = (key.piece, key.load(file, &mut long_key)?);
            let flow = if self.range.is_past(key, self.direction) {
                ControlFlow::Break(())
            } else if value.paged.len == 0 && piece == Piece::WHOLE && self.gathered == 0 {
                (self.visit)(key, value.tail)
            } else if self.gather(piece, value)? {
                (self.visit)(key, &self.value)
            } else {
                continue;
            };
            if flow.is_break() {
                return Ok(flow);
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Adds a piece to the value, and says whether that is whole.
    fn gather(&mut self, piece: Piece, part: Value) -> Result<bool> {
        let is_forward = self.direction == Direction::Forward;
        let before = if is_forward { piece.index } else { piece.last.wrapping_sub(piece.index) };
        if before != self.gathered {
            return Err(missing_piece());
        } else if before == 0 {
            self.value.clear();
        }
        part.append_to(self.nodes.file, &mut self.value)?;
        if !is_forward {
            self.value.rotate_right(part.len());
        }
        self.gathered = if before >= piece.last { 0 } else { before + 1 };
        Ok(self.gathered == 0)
    }

    /// The cells of a node that a scan starting at `from` has before it.
    fn ahead(&self, node: Node, from: &mut Bound<Sought>) -> Result<Range<usize>> {
        let is_included = matches!(from, Bound::Included(_));
        let (Bound::Included(key) | Bound::Excluded(key)) = from else { return Ok(0..node.len()) };
        let (index, takes_it, is_at_key) = if node.level() == 0 {
            let (index, found) = node.search(self.nodes.file, key)?;
            (index, is_included, found)
        } else {
            (node.route(self.nodes.file, key)?, true, true)
        };
        Ok(match self.direction {
            Direction::Forward => index + usize::from(is_at_key && !takes_it)..node.len(),
            Direction::Backward => 0..index + usize::from(is_at_key && takes_it),
        })
    }

    fn advance(&self, indexes: &mut Range<usize>) -> Option<usize> {
        match self.direction {
            Direction::Forward => indexes.next(),
            Direction::Backward => indexes.next_back(),
        }
    }
}

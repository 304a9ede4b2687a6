//! Lookups and scans in one version of the tree.

use super::cell::Cell;
use super::node::{Node, Sought};
use super::nodes::Nodes;
use super::page::{PageRef, Root};
use nvstore_engine_core::Scratch;
use nvstore_engine_core::{Direction, KeyRange, Result, Visitor};
use std::iter;
use std::ops::{Bound, ControlFlow, Range};

/// The children that a scan takes from a branch at once.
const BATCH: usize = 16;

pub fn get(nodes: Nodes, root: Root, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
    if root.node.is_null() {
        return Ok(false);
    }
    let (file, mut key, mut at) = (nodes.file, Sought::new(key), root.node);
    for level in (1..=root.level).rev() {
        at = nodes.read(at, level, |branch| Ok(branch.child(branch.route(file, &mut key)?)))?;
    }
    nodes.read(at, 0, |leaf| {
        let (index, found) = leaf.search(file, &key)?;
        if found {
            leaf.cell(index).value.copy_to(file, value)?;
        }
        Ok(found)
    })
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
    let mut scan = Scan { nodes, range, direction, visit };
    scan.subtree(root.node, root.level, range.start(direction).map(Sought::new)).map(drop)
}

struct Scan<'a, 'v> {
    nodes: Nodes<'a>,
    range: KeyRange<'a>,
    direction: Direction,
    visit: &'a mut Visitor<'v>,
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
            let key = key.load(file, &mut long_key)?;
            let flow = if self.range.is_past(key, self.direction) {
                ControlFlow::Break(())
            } else if value.paged.len == 0 {
                (self.visit)(key, value.tail)
            } else {
                Scratch::lend(|whole| {
                    value.copy_to(file, whole).map(|()| (self.visit)(key, whole))
                })?
            };
            if flow.is_break() {
                return Ok(flow);
            }
        }
        Ok(ControlFlow::Continue(()))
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

//! A red-black tree with parent pointers. Mirror cases share their code, by taking a side.

use super::{Heap, ROOTS, Set};
use crate::Result;

/// The offset of a child's pointer in a node.
type Side = u64;

pub const LEFT: Side = 0;
pub const RIGHT: Side = 8;
const PARENT: u64 = 16;
const IS_RED: u64 = 24;
const KEY: u64 = 32;
const VALUE: u64 = 40;
const NODE: u64 = 48;

/// A black node above the tree, whose left child is the root.
pub const ANCHOR: u64 = ROOTS;

pub struct RbTree;

fn opposite(side: Side) -> Side {
    RIGHT - side
}

pub fn is_red(heap: &Heap, node: u64) -> Result<bool> {
    Ok(node != 0 && heap.get(node + IS_RED)? != 0)
}

fn paint(heap: &mut Heap, node: u64, red: bool) -> Result<()> {
    heap.set(node + IS_RED, red.into())
}

/// A node's parent, and the side on which it hangs.
fn above(heap: &Heap, node: u64) -> Result<(u64, Side)> {
    let parent = heap.get(node + PARENT)?;
    Ok((parent, if heap.get(parent + LEFT)? == node { LEFT } else { RIGHT }))
}

fn hang(heap: &mut Heap, parent: u64, side: Side, child: u64) -> Result<()> {
    heap.set(parent + side, child)?;
    if child == 0 { Ok(()) } else { heap.set(child + PARENT, parent) }
}

/// Rotates a node above its parent.
fn lift(heap: &mut Heap, node: u64) -> Result<()> {
    let (parent, side) = above(heap, node)?;
    let (grandparent, parents_side) = above(heap, parent)?;
    hang(heap, parent, side, heap.get(node + opposite(side))?)?;
    hang(heap, node, opposite(side), parent)?;
    hang(heap, grandparent, parents_side, node)
}

/// Restores the colours after `node` has become red.
fn mend_red(heap: &mut Heap, mut node: u64) -> Result<()> {
    loop {
        let (mut parent, side) = above(heap, node)?;
        if parent == ANCHOR {
            return paint(heap, node, false);
        }
        if !is_red(heap, parent)? {
            return Ok(());
        }
        let (grandparent, parents_side) = above(heap, parent)?;
        let uncle = heap.get(grandparent + opposite(parents_side))?;
        paint(heap, grandparent, true)?;
        if !is_red(heap, uncle)? {
            if side != parents_side {
                lift(heap, node)?;
                parent = node;
            }
            lift(heap, parent)?;
            return paint(heap, parent, false);
        }
        paint(heap, parent, false)?;
        paint(heap, uncle, false)?;
        node = grandparent;
    }
}

/// Restores the colours after one side of `parent` has lost a black node.
fn mend_black(heap: &mut Heap, mut parent: u64, mut side: Side) -> Result<()> {
    while parent != ANCHOR {
        let sibling = heap.get(parent + opposite(side))?;
        let (near, far) = (heap.get(sibling + side)?, heap.get(sibling + opposite(side))?);
        if is_red(heap, sibling)? {
            lift(heap, sibling)?;
            paint(heap, sibling, false)?;
            paint(heap, parent, true)?;
        } else if is_red(heap, far)? {
            lift(heap, sibling)?;
            paint(heap, sibling, is_red(heap, parent)?)?;
            paint(heap, parent, false)?;
            return paint(heap, far, false);
        } else if is_red(heap, near)? {
            lift(heap, near)?;
            paint(heap, near, false)?;
            paint(heap, sibling, true)?;
        } else {
            paint(heap, sibling, true)?;
            if is_red(heap, parent)? {
                return paint(heap, parent, false);
            }
            (parent, side) = above(heap, parent)?;
        }
    }
    Ok(())
}

fn remove(heap: &mut Heap, mut node: u64) -> Result<()> {
    if heap.get(node + LEFT)? != 0 && heap.get(node + RIGHT)? != 0 {
        let mut next = heap.get(node + RIGHT)?;
        while let left @ 1.. = heap.get(next + LEFT)? {
            next = left;
        }
        heap.copy(next + KEY, node + KEY, NODE - KEY)?;
        node = next;
    }
    let child = heap.get(node + LEFT)? | heap.get(node + RIGHT)?;
    let (parent, side) = above(heap, node)?;
    hang(heap, parent, side, child)?;
    if child != 0 {
        paint(heap, child, false)?;
    } else if !is_red(heap, node)? {
        mend_black(heap, parent, side)?;
    }
    heap.free(node)
}

impl Set for RbTree {
    const MEMBER_BYTES: u64 = NODE;

    fn new(_keys: u64) -> Self {
        Self
    }

    fn root_bytes(&self) -> u64 {
        NODE
    }

    fn toggle(&self, heap: &mut Heap, key: u64) -> Result<bool> {
        let (mut parent, mut side) = (ANCHOR, LEFT);
        while let node @ 1.. = heap.get(parent + side)? {
            let found = heap.get(node + KEY)?;
            if found == key {
                return remove(heap, node).map(|()| false);
            }
            (parent, side) = (node, if key < found { LEFT } else { RIGHT });
        }
        let node = heap.allocate(NODE)?;
        for (field, value) in [(LEFT, 0), (RIGHT, 0), (IS_RED, 1), (KEY, key), (VALUE, !key)] {
            heap.set(node + field, value)?;
        }
        hang(heap, parent, side, node)?;
        mend_red(heap, node).map(|()| true)
    }
}

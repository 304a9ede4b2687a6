//! A B+tree whose 4 KiB nodes hold up to 200 sorted pairs of an 8-byte key and a 4-byte value.
//!
//! In an inner node the value is a child, and the key the least that the child may hold. Full
//! nodes are split on the way down. Nodes are never merged, as the set stays half full.

use super::{Heap, ROOTS, Set};
use crate::Result;

const NODE: u64 = 4096;
const PAIRS: u64 = 200;
const PAIR: u64 = 12;

const COUNT: u64 = 0;
const HEIGHT: u64 = 8;
const FIRST_PAIR: u64 = 16;

pub struct BTree;

fn pair(node: u64, index: u64) -> u64 {
    node + FIRST_PAIR + PAIR * index
}

fn new_node(heap: &mut Heap, height: u64, count: u64) -> Result<u64> {
    let node = heap.allocate(NODE)?;
    heap.set(node + COUNT, count)?;
    heap.set(node + HEIGHT, height).map(|()| node)
}

/// How many of the node's keys are at most `key`.
fn rank(heap: &Heap, node: u64, key: u64) -> Result<u64> {
    let (mut low, mut high) = (0, heap.get(node + COUNT)?);
    while low < high {
        let middle = low.midpoint(high);
        if heap.get(pair(node, middle))? <= key { low = middle + 1 } else { high = middle }
    }
    Ok(low)
}

fn insert(heap: &mut Heap, node: u64, index: u64, key: u64, value: u32) -> Result<()> {
    let count = heap.get(node + COUNT)?;
    heap.copy(pair(node, index), pair(node, index + 1), PAIR * (count - index))?;
    heap.set(pair(node, index), key)?;
    heap.0.write(pair(node, index) + 8, &value.to_le_bytes())?;
    heap.set(node + COUNT, count + 1)
}

/// Moves the upper half of a full node to a new child of `parent`, at `index`.
fn split(heap: &mut Heap, parent: u64, index: u64, node: u64) -> Result<()> {
    let right = new_node(heap, heap.get(node + HEIGHT)?, PAIRS / 2)?;
    heap.copy(pair(node, PAIRS / 2), pair(right, 0), PAIR * PAIRS / 2)?;
    heap.set(node + COUNT, PAIRS / 2)?;
    insert(heap, parent, index, heap.get(pair(right, 0))?, right as u32)
}

/// The root, which has room for another pair.
fn root(heap: &mut Heap) -> Result<u64> {
    let old = heap.get(ROOTS)?;
    let root = match old {
        0 => new_node(heap, 0, 0)?,
        _ if heap.get(old + COUNT)? < PAIRS => return Ok(old),
        _ => {
            let root = new_node(heap, heap.get(old + HEIGHT)? + 1, 0)?;
            insert(heap, root, 0, 0, old as u32)?;
            root
        }
    };
    heap.set(ROOTS, root).map(|()| root)
}

impl Set for BTree {
    /// Nodes are about two thirds full.
    const MEMBER_BYTES: u64 = NODE * 3 / (PAIRS * 2);

    fn new(_keys: u64) -> Self {
        Self
    }

    fn root_bytes(&self) -> u64 {
        8
    }

    fn toggle(&self, heap: &mut Heap, key: u64) -> Result<bool> {
        let mut node = root(heap)?;
        while heap.get(node + HEIGHT)? > 0 {
            let index = rank(heap, node, key)?;
            let child = u32::from_le_bytes(heap.bytes(pair(node, index - 1) + 8)?).into();
            if heap.get(child + COUNT)? == PAIRS {
                split(heap, node, index, child)?;
            } else {
                node = child;
            }
        }
        let index = rank(heap, node, key)?;
        if index == 0 || heap.get(pair(node, index - 1))? != key {
            return insert(heap, node, index, key, !key as u32).map(|()| true);
        }
        let count = heap.get(node + COUNT)?;
        heap.copy(pair(node, index), pair(node, index - 1), PAIR * (count - index))?;
        heap.set(node + COUNT, count - 1).map(|()| false)
    }
}

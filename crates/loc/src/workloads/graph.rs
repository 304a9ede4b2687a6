//! A directed graph. Each vertex has a list of the edges that leave it, and one of those that
//! arrive. A key names an edge.

use super::hash::toggle_in_chain;
use super::{Heap, ROOTS, Set, scatter};
use crate::Result;

const LEAVING: u64 = 0;
const ARRIVING: u64 = 8;
const VERTEX: u64 = 16;

/// The edges that can leave a vertex. Half of them exist.
const DEGREE: u64 = 8;

pub struct Graph {
    vertices: u64,
}

impl Set for Graph {
    const MEMBER_BYTES: u64 = 68;

    fn new(keys: u64) -> Self {
        Self { vertices: keys.div_ceil(DEGREE) }
    }

    fn root_bytes(&self) -> u64 {
        VERTEX * self.vertices
    }

    fn toggle(&self, heap: &mut Heap, edge: u64) -> Result<bool> {
        let (from, to) = (edge / DEGREE, scatter(edge, self.vertices));
        toggle_in_chain(heap, ROOTS + VERTEX * from + LEAVING, edge)?;
        toggle_in_chain(heap, ROOTS + VERTEX * to + ARRIVING, edge)
    }
}

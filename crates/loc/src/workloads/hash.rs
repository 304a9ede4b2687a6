//! A hash table with a singly linked chain for each bucket.

use super::{Heap, ROOTS, Set, scatter};
use crate::Result;

const NEXT: u64 = 0;
const KEY: u64 = 8;
const VALUE: u64 = 16;
const NODE: u64 = 32;

pub struct Hash {
    buckets: u64,
}

/// [`Set::toggle`] on the chain whose first pointer is at `head`.
pub fn toggle_in_chain(heap: &mut Heap, head: u64, key: u64) -> Result<bool> {
    let mut link = head;
    loop {
        let node = heap.get(link)?;
        if node == 0 {
            break;
        }
        if heap.get(node + KEY)? == key {
            heap.set(link, heap.get(node + NEXT)?)?;
            return heap.free(node).map(|()| false);
        }
        link = node + NEXT;
    }
    let node = heap.allocate(NODE)?;
    heap.set(node + NEXT, heap.get(head)?)?;
    heap.set(node + KEY, key)?;
    heap.set(node + VALUE, !key)?;
    heap.set(head, node).map(|()| true)
}

impl Set for Hash {
    const MEMBER_BYTES: u64 = NODE + 8;

    fn new(keys: u64) -> Self {
        Self { buckets: keys / 2 }
    }

    fn root_bytes(&self) -> u64 {
        8 * self.buckets
    }

    fn toggle(&self, heap: &mut Heap, key: u64) -> Result<bool> {
        toggle_in_chain(heap, ROOTS + 8 * scatter(key, self.buckets), key)
    }
}

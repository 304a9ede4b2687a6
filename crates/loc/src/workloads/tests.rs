//! The structures are real: each behaves as a set.

use super::rbtree::{ANCHOR, LEFT, RIGHT, RbTree, is_red};
use super::*;

fn exercise<S: Set>(keys: u64) -> Heap {
    let (set, sim) = (S::new(keys), Sim::new(Medium::Tmpfs, Image::new()));
    let mut heap = Heap::create(&sim.storage(Access::ReadWrite), set.root_bytes()).unwrap();
    let (mut members, mut random) = (vec![false; keys as usize], Random::seed_from_u64(1));
    for _ in 0..3 * keys {
        let key = random.random_range(0..keys);
        members[key as usize] ^= true;
        assert_eq!(set.toggle(&mut heap, key).unwrap(), members[key as usize], "key {key}");
    }
    heap
}

#[test]
fn chains_hold_what_was_put_in() {
    exercise::<hash::Hash>(1000);
    exercise::<graph::Graph>(1000);
}

#[test]
fn the_btree_holds_its_keys_through_splits_of_inner_nodes() {
    let heap = exercise::<btree::BTree>(70_000);
    assert!(heap.0.len() > 200 * 4096, "one inner node was enough");
}

#[test]
fn the_red_black_tree_stays_balanced() {
    fn black_height(heap: &Heap, node: u64, is_under_red: bool) -> u32 {
        if node == 0 {
            return 0;
        }
        let red = is_red(heap, node).unwrap();
        let below = |side| black_height(heap, heap.get(node + side).unwrap(), red);
        let (left, right) = (below(LEFT), below(RIGHT));
        assert!(left == right && !(red && is_under_red));
        left + u32::from(!red)
    }
    let heap = exercise::<RbTree>(5000);
    assert!(black_height(&heap, heap.get(ANCHOR + LEFT).unwrap(), true) > 5);
}

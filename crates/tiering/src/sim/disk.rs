//! A disk of 7,200 rpm that serves requests in the order of their arrival.

use super::{MILLISECOND, Nanos};
use std::ops::Range;

const HALF_TURN: Nanos = 4_166_667;
const SHORTEST_SEEK: Nanos = MILLISECOND / 2;
const LONGEST_SEEK: Nanos = 8 * MILLISECOND;

/// A block at 150 MB/s.
const TRANSFER: Nanos = 27_307;

pub struct Disk {
    blocks: u64,
    head: u64,
    free_at: Nanos,
}

impl Disk {
    pub fn new(blocks: u64) -> Self {
        Self { blocks, head: 0, free_at: 0 }
    }

    pub fn serve(&mut self, now: Nanos, blocks: Range<u64>) -> Nanos {
        let positioning = match self.head.abs_diff(blocks.start) {
            0 => 0,
            distance => {
                let sweep = (distance as f64 / self.blocks as f64).sqrt();
                SHORTEST_SEEK + (sweep * (LONGEST_SEEK - SHORTEST_SEEK) as f64) as Nanos + HALF_TURN
            }
        };
        self.head = blocks.end;
        self.free_at = now.max(self.free_at) + positioning + (blocks.end - blocks.start) * TRANSFER;
        self.free_at
    }
}

//! Seeded, synthetic request streams.

use super::Workload;
use crate::sim::{MICROSECOND, Nanos, VOLUME_BLOCKS};
use crate::{Error, Request, Result};
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

/// This share of the jumps go to the first blocks of the volume.
const HOT_SHARE: f64 = 0.7;
const HOT_BLOCKS: u64 = 256;

/// The shape of a synthetic workload.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Pattern {
    /// The share of requests that write.
    pub write_ratio: f64,
    /// Its clients.
    pub depth: usize,
    /// Blocks in a request.
    pub size: u64,
    /// The share of writes that jump.
    pub write_randomness: f64,
    /// The share of reads that jump.
    pub read_randomness: f64,
    /// A client's pause between requests.
    pub think: Nanos,
}

const fn like(
    write_ratio: f64,
    depth: usize,
    size: u64,
    jumps: [f64; 2],
    think_us: Nanos,
) -> Pattern {
    let [read_randomness, write_randomness] = jumps;
    Pattern {
        write_ratio,
        depth,
        size,
        write_randomness,
        read_randomness,
        think: think_us * MICROSECOND,
    }
}

impl Pattern {
    /// Named for the paper's eight Hadoop jobs. The figures are our guesses at what such jobs do.
    pub const HADOOP: [(&str, Self); 8] = [
        ("bayes", like(0.35, 2, 2, [0.7, 0.5], 900)),
        ("dfsioe_r", like(0.05, 2, 16, [0.1, 0.3], 1500)),
        ("dfsioe_w", like(0.95, 2, 8, [0.3, 0.1], 2000)),
        ("kmeans", like(0.2, 2, 4, [0.4, 0.3], 1000)),
        ("nutchindexing", like(0.55, 3, 1, [0.9, 0.8], 1200)),
        ("pagerank", like(0.45, 2, 2, [0.8, 0.6], 800)),
        ("sort", like(0.5, 3, 8, [0.3, 0.3], 2000)),
        ("wordcount", like(0.1, 2, 4, [0.2, 0.5], 1000)),
    ];

    /// An endless workload for a simulated volume.
    pub fn workload(self, seed: u64) -> Result<Workload> {
        if !(1..=1024).contains(&self.depth) || !(1..=HOT_BLOCKS).contains(&self.size) {
            return Err(Error::Invalid(
                "a pattern has 1 to 1,024 clients, and 1 to 256 blocks".into(),
            ));
        }
        let steps =
            self.requests(VOLUME_BLOCKS, seed).map(move |request| Ok((request, self.think)));
        Workload::new(self.depth, steps)
    }

    pub(crate) fn requests(self, blocks: u64, seed: u64) -> impl Iterator<Item = Request> {
        let (mut random, mut ends) = (Xoshiro256PlusPlus::seed_from_u64(seed), [blocks; 2]);
        std::iter::repeat_with(move || {
            let is_write = random.random::<f64>() < self.write_ratio;
            let jumps = if is_write { self.write_randomness } else { self.read_randomness };
            let end = &mut ends[usize::from(is_write)];
            if random.random::<f64>() < jumps || *end + self.size > blocks {
                let span = if random.random_bool(HOT_SHARE) { HOT_BLOCKS } else { blocks };
                *end = random.random_range(0..=span - self.size);
            }
            *end += self.size;
            Request { blocks: *end - self.size..*end, is_write }
        })
    }
}

//! The paper's benchmarks, as programs on a region.
//!
//! Four are sets, half full: an operation picks a key at random, and deletes it if it is there or
//! else inserts it. The paper gives neither their sizes nor the operations in a transaction, only
//! the blocks that a transaction writes, so the number of operations is chosen to come near that.

mod btree;
mod engine;
mod graph;
mod hash;
mod heap;
mod rbtree;
#[cfg(test)]
mod tests;

use crate::error::{named, within};
use crate::{Error, Recorder, Result, Trace};
use heap::{Heap, ROOTS};
use nvstore_emulator::sim::{Image, Sim};
use nvstore_emulator::{Access, Medium};
use nvstore_engine_core::EngineSpec;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use std::fmt;
use std::str::FromStr;

type Random = Xoshiro256PlusPlus;

/// A benchmark.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Workload {
    /// A B+tree whose 4 KiB nodes hold 200 pairs.
    BTree,
    /// A chained hash table.
    Hash,
    /// A red-black tree.
    RbTree,
    /// Swaps of two entries of an array.
    Swaps,
    /// The edges of a directed graph, in adjacency lists.
    Graph,
    /// An engine under YCSB's workload A.
    Engine,
}

/// How much a benchmark does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Size {
    /// About how many bytes its structure takes.
    pub data_bytes: u64,
    /// Operations in a transaction.
    pub operations: u32,
    /// Transactions.
    pub transactions: u32,
}

/// A set of the numbers below some bound, kept in a heap.
trait Set {
    /// About how many bytes a member takes.
    const MEMBER_BYTES: u64;

    /// The set for this bound. It is empty in a new heap.
    fn new(keys: u64) -> Self;

    /// The bytes that it uses from [`ROOTS`] on.
    fn root_bytes(&self) -> u64;

    /// Removes the key, or else adds it and returns `true`.
    fn toggle(&self, heap: &mut Heap, key: u64) -> Result<bool>;
}

impl Workload {
    /// Every benchmark.
    pub const ALL: [Self; 6] =
        [Self::BTree, Self::Hash, Self::RbTree, Self::Swaps, Self::Graph, Self::Engine];

    /// The name that results carry.
    pub fn name(self) -> &'static str {
        ["btree", "hash", "rbtree", "swaps", "graph", "engine"][self as usize]
    }

    /// The blocks that a transaction wrote in the paper. For the engine, SQLite's.
    pub fn published_blocks(self) -> f64 {
        [89.6, 10.92, 33.26, 1.53, 52.85, 309.34][self as usize]
    }

    /// The operations in a transaction that write about as many.
    pub fn operations(self) -> u32 {
        [6, 6, 9, 1, 19, 112][self as usize]
    }

    /// Builds its structure, and records transactions on it. Only [`Workload::Engine`] uses `engine`.
    pub fn trace(self, size: Size, seed: u64, engine: &EngineSpec) -> Result<Trace> {
        within("the size of the data in bytes", size.data_bytes, 4096..=256 << 20)?;
        within("the number of operations in a transaction", size.operations, 1..=1 << 16)?;
        within("the number of transactions", size.transactions, 1..=(1 << 24) / size.operations)?;
        let (sim, random) = (Sim::new(Medium::Tmpfs, Image::new()), Random::seed_from_u64(seed));
        match self {
            Self::BTree => trace_set::<btree::BTree>(&sim, size, random),
            Self::Hash => trace_set::<hash::Hash>(&sim, size, random),
            Self::RbTree => trace_set::<rbtree::RbTree>(&sim, size, random),
            Self::Graph => trace_set::<graph::Graph>(&sim, size, random),
            Self::Swaps => trace_swaps(&sim, size, random),
            Self::Engine => engine::trace(&sim, size, random, engine),
        }
    }
}

fn trace_set<S: Set>(sim: &Sim, size: Size, mut random: Random) -> Result<Trace> {
    let keys = 2 * size.data_bytes / S::MEMBER_BYTES;
    let (set, mut members) = (S::new(keys), Vec::from_iter(0..keys));
    let mut heap = Heap::create(&sim.storage(Access::ReadWrite), set.root_bytes())?;
    members.shuffle(&mut random);
    for &key in &members[..members.len() / 2] {
        set.toggle(&mut heap, key)?;
    }
    record(sim, size, |heap| set.toggle(heap, random.random_range(0..keys)).map(drop))
}

fn trace_swaps(sim: &Sim, size: Size, mut random: Random) -> Result<Trace> {
    let entries = size.data_bytes / 8;
    let mut heap = Heap::create(&sim.storage(Access::ReadWrite), size.data_bytes)?;
    (0..entries).try_for_each(|entry| heap.set(ROOTS + 8 * entry, entry))?;
    record(sim, size, |heap| {
        let [one, other] = [(); 2].map(|()| ROOTS + 8 * random.random_range(0..entries));
        let (first, second) = (heap.get(one)?, heap.get(other)?);
        heap.set(one, second)?;
        heap.set(other, first)
    })
}

fn record(
    sim: &Sim,
    size: Size,
    mut operate: impl FnMut(&mut Heap) -> Result<()>,
) -> Result<Trace> {
    let (mut recorder, mut heap) = Recorder::start(sim, Heap::open)?;
    for _ in 0..size.transactions {
        (0..size.operations).try_for_each(|_| operate(&mut heap))?;
        recorder.commit()?;
    }
    recorder.finish()
}

/// A number below `bound` that looks random.
fn scatter(key: u64, bound: u64) -> u64 {
    Random::seed_from_u64(key).random_range(0..bound)
}

impl fmt::Display for Workload {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.name())
    }
}

impl FromStr for Workload {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        named("benchmark", name, &Self::ALL)
    }
}

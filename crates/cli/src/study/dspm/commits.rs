//! The paper's microbenchmark: commits of a few areas each.

use super::bench::Share;
use super::jobs::{Meter, PATIENCE};
use crate::Result;
use crate::stopwatch::Stopwatch;
use nvstore_dspm::{Dataset, Mode, Node, Shape, retry};
use nvstore_engine_core::checksum;
use nvstore_study::Cell;
use std::collections::BTreeSet;

pub const DATASET: usize = 32 << 20;
pub const AREA: usize = 1024;
const ZIPF: f64 = 0.99;

pub fn shape(cell: &Cell) -> Shape {
    let mode =
        if cell.text("mode") == "single-writer" { Mode::SingleWriter } else { Mode::ManyWriters };
    let (degree, chunk) =
        (cell.count("degree").unwrap_or(1), cell.count("chunk_kib").unwrap_or(256));
    Shape::new(DATASET as u64).mode(mode).degree(degree as u8).chunk_size(chunk << 10)
}

/// The pages of one node's commits.
pub struct Pages {
    count: usize,
    areas: usize,
    /// Which of how many nodes this is, unless all use the same pages.
    place: [usize; 2],
    /// If pages are skewed, the chance of each rank and those before it.
    weights: Vec<f64>,
    seed: u64,
}

impl Pages {
    pub fn new(cell: &Cell, index: usize, nodes: usize) -> Self {
        let count = DATASET / shape(cell).page_size as usize;
        let ranks = 1..=if cell.text("pages") == "skewed" { count } else { 0 };
        let weights = ranks.scan(0.0, |sum, rank| {
            Some(*sum + (rank as f64).powf(-ZIPF)).inspect(|&next| *sum = next)
        });
        let place = if cell.text("pages") == "same" { [0, 1] } else { [index, nodes] };
        Self {
            count,
            areas: cell.count("areas").unwrap_or(32) as usize,
            place,
            weights: weights.collect(),
            seed: cell.seed(),
        }
    }

    /// Unskewed, they are the same in every commit, and spread evenly over the dataset.
    pub fn of(&self, commit: u64) -> BTreeSet<usize> {
        let ([index, nodes], stride) = (self.place, self.count / self.areas);
        let page = |area: usize| {
            let random = checksum(
                &[self.seed, index as u64, area as u64].map(u64::to_le_bytes).concat(),
                commit * u64::from(!self.weights.is_empty()),
            );
            match self.weights.last() {
                // Shifted, so that its hottest chunk is not one that it owns from the start.
                Some(all) => {
                    let rank = self
                        .weights
                        .partition_point(|&sum| sum < all * (random as f64 / u64::MAX as f64));
                    (rank + index * self.count / nodes + (index + 1) * self.count / 128)
                        % self.count
                }
                None => {
                    area * stride
                        + (random as usize % (stride / nodes).max(1) * nodes + index) % stride
                }
            }
        };
        (0..self.areas).map(page).collect()
    }
}

pub fn run(node: &Node, cell: &Cell) -> Result<Share> {
    let nodes = node.config().nodes.len();
    let committers = if cell.text("committers") == "all" {
        nodes
    } else {
        cell.count("committers").unwrap_or(1) as usize
    };
    let commits = if node.index() < committers { cell.count("commits").unwrap_or(1) } else { 0 };
    node.create("data", shape(cell))?;
    let (mut data, pages) = (node.open("data")?, Pages::new(cell, node.index(), nodes));
    (0..commits.min(2))
        .try_for_each(|turn| commit(&mut data, &pages.of(turn), turn, &mut Stopwatch::default()))?;
    node.barrier("commits", 0, PATIENCE)?;

    let (meter, mut stopwatch) = (Meter::start(node), Stopwatch::default());
    for turn in 2..2 + commits {
        commit(&mut data, &pages.of(turn), turn << 8 | node.index() as u64, &mut stopwatch)?;
    }
    let share = Share {
        ops: commits,
        seconds: meter.elapsed(),
        busy_ns: stopwatch.mean_ns() * stopwatch.calls() as f64,
        ..Share::default()
    };
    node.barrier("commits", 1, PATIENCE)?;
    Ok(meter.add_to(node, share))
}

fn commit(
    data: &mut Dataset,
    pages: &BTreeSet<usize>,
    word: u64,
    stopwatch: &mut Stopwatch,
) -> Result<()> {
    let shape = data.shape();
    let offsets = || pages.iter().map(|page| page * shape.page_size as usize);
    let attempt = || {
        if shape.mode == Mode::SingleWriter {
            data.acquire(offsets().map(|offset| offset..offset + AREA))?;
        }
        data.write(|memory| {
            offsets().try_for_each(|offset| {
                memory.slice_mut(offset, AREA / 8).map(|area| area.fill(word + 1))
            })
        })
    };
    Ok(stopwatch.time(|| retry(attempt))?)
}

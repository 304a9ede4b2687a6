//! One node's part in a cell.

use super::bench::Share;
use super::commits;
use crate::stopwatch::Stopwatch;
use crate::study::bare::Placed;
use crate::study::mirror;
use crate::{Error, Result, dspm};
use nvstore_dspm::apps::{Graph, PageRank};
use nvstore_dspm::{Memory, Node, Shape, Status};
use nvstore_engine_core::checksum;
use nvstore_study::{Cell, fields};
use serde_json::json;
use std::hint::black_box;
use std::time::{Duration, Instant};

pub const PATIENCE: Duration = Duration::from_secs(600);

/// Faults, and then bare exchanges, in one turn.
const TURN: usize = 128;

/// About what a fetch takes each way, beside the page.
const FRAMING: usize = 24;

/// Counts what a node sends from when it is made.
pub struct Meter(Status, Instant);

impl Meter {
    pub fn start(node: &Node) -> Self {
        Self(node.status(), Instant::now())
    }

    pub fn elapsed(&self) -> f64 {
        self.1.elapsed().as_secs_f64()
    }

    /// Every node has finished.
    pub fn add_to(self, node: &Node, share: Share) -> Share {
        let (before, now) = (self.0, node.status());
        let (messages, bytes) = (now.messages - before.messages, now.bytes - before.bytes);
        Share { messages, bytes, migrations: now.migrations - before.migrations, ..share }
    }
}

pub fn run(node: &Node, cell: &Cell) -> Result<Share> {
    match &*cell.experiment {
        "ycsb" => {
            let mut meter = Meter::start(node);
            let tally = dspm::ycsb::play(
                node,
                &mirror::preset(cell, 1),
                None,
                || meter = Meter::start(node),
                |_| Ok(()),
            )?;
            Ok(meter.add_to(
                node,
                Share { ops: tally.ops, seconds: tally.elapsed.as_secs_f64(), ..Share::default() },
            ))
        }
        "pagerank" => pagerank(node, cell.count("vertices").unwrap_or(1), cell.seed()),
        "reads" => reads(node, (cell.count("mib").unwrap_or(1) as usize) << 20),
        _ => commits::run(node, cell),
    }
}

fn pagerank(node: &Node, vertices: u64, seed: u64) -> Result<Share> {
    // A few vertices have most of the edges in, as on the web.
    let edge = |number: u64| {
        let random = checksum(&number.to_le_bytes(), seed) as f64 / u64::MAX as f64;
        [number / 10, (random.powi(3) * vertices as f64) as u64]
    };
    let graph = Graph::new(&Vec::from_iter((0..10 * vertices).map(edge)))?;
    node.barrier("start", 0, PATIENCE)?;
    let (iterations, mut meter, mut seconds) = (10, Meter::start(node), 0.0);
    PageRank { iterations, degree: None, patience: PATIENCE }.run(
        node,
        &graph,
        |done| match done {
            0 => meter = Meter::start(node),
            _ => seconds = meter.elapsed(),
        },
    )?;
    Ok(meter.add_to(
        node,
        Share { ops: if node.index() == 0 { iterations } else { 0 }, seconds, ..Share::default() },
    ))
}

/// The second node fills its own chunk, and the first reads it: by faults, and then from memory.
fn reads(node: &Node, bytes: usize) -> Result<Share> {
    let chunk = bytes.min(64 << 20);
    node.create("data", Shape::new(2 * bytes as u64).chunk_size(chunk as u64).degree(1))?;
    let mut data = node.open("data")?;
    let page = data.shape().page_size as usize;
    let theirs =
        Vec::from_iter((0..2 * bytes).step_by(page).filter(|offset| offset / chunk % 2 == 1));
    if node.index() == 1 {
        theirs.iter().try_for_each(|&offset| {
            data.write(|memory| memory.slice_mut(offset, page).map(|bytes| bytes.fill(1u8)))
        })?;
    }
    node.barrier("reads", 0, PATIENCE)?;
    let mut share = Share::default();
    if node.index() == 0 {
        let mut faults = Stopwatch::default();
        let mut bare = [
            Placed::on_one_processor(FRAMING, FRAMING + page)?,
            Placed::on_two_processors(FRAMING, FRAMING + page)?,
        ];
        for turn in theirs.chunks(TURN) {
            let touch = |memory: &Memory| {
                let span = memory.slice::<u8>(turn[0], turn[turn.len() - 1] + page - turn[0])?;
                Ok(turn
                    .iter()
                    .all(|offset| faults.time(|| *black_box(&span[offset - turn[0]])) == 1))
            };
            data.read(touch)?
                .then_some(())
                .ok_or_else(|| Error::failed("a fetched page is wrong"))?;
            bare.iter_mut().try_for_each(|placed| placed.time(TURN))?;
        }
        let [on_one, on_two] = bare.map(|placed| placed.stopwatch.median_ns());

        let (plain, mut shared, mut private) = (
            vec![u64::from_ne_bytes([1; 8]); chunk / 8],
            Stopwatch::default(),
            Stopwatch::default(),
        );
        for _ in 0..30 {
            let total =
                data.read(|memory| shared.time(|| memory.slice(chunk, chunk / 8).map(sum)))?;
            (total == private.time(|| sum(&plain)))
                .then_some(())
                .ok_or_else(|| Error::failed("the sums differ"))?;
        }

        let before = node.status().messages;
        (1..=1000u64).try_for_each(|count| {
            data.write(|memory| memory.slice_mut(0, 2 * page / 8).map(|words| words.fill(count)))
        })?;
        share.own = fields(json!({
            "fault_p50_ns": faults.median_ns(),
            "bare_one_processor_p50_ns": on_one,
            "bare_two_processors_p50_ns": on_two,
            "fault_times_bare": faults.median_ns() / on_one.min(on_two),
            "resident_times_plain": shared.median_ns() / private.median_ns(),
            "resident_gb_per_sec": chunk as f64 / shared.median_ns(),
            "local_commit_messages": node.status().messages - before,
        }));
    }
    // No barrier follows: answering the other node's would count among the commits' messages.
    Ok(share)
}

#[inline(never)]
fn sum(words: &[u64]) -> u64 {
    black_box(words).iter().fold(0, |sum, &word| sum.wrapping_add(word))
}

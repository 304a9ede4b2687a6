//! PageRank, with the ranks in a dataset, so that it resumes where a crash left it.
//!
//! Each node computes the ranks of its own vertices. The dataset holds a page for each node, with the
//! iterations that it has finished, and two arrays of ranks that are read and written in turn.

use super::Graph;
use crate::{Dataset, Error, Mode, Node, Result, Shape, retry};
use std::ops::Range;
use std::time::{Duration, Instant};

const DAMPING: f64 = 0.85;
const RANK: usize = size_of::<f64>();

/// Bytes of ranks in one commit.
const COMMIT: usize = 1 << 20;

/// One computation, which every node of a cluster runs with the same settings.
#[derive(Debug, Clone, Copy)]
pub struct PageRank {
    /// How many times the ranks are passed on.
    pub iterations: u64,
    /// As [`Shape::degree`].
    pub degree: Option<u8>,
    /// How long to wait for nodes that are slow or down.
    pub patience: Duration,
}

struct Run<'a> {
    graph: &'a Graph,
    data: Dataset,
    /// The offsets of this node's count of iterations, and of the two arrays.
    progress: usize,
    arrays: [usize; 2],
    vertices: Range<usize>,
}

impl PageRank {
    /// The name of the dataset that it uses for this graph on this many nodes, and leaves behind.
    pub fn dataset(&self, graph: &Graph, nodes: usize) -> String {
        format!("pagerank-{:016x}-{}-{nodes}", graph.fingerprint(), self.iterations)
    }

    /// Does this node's part, and returns the rank of each of the graph's vertices. `report` is told
    /// how many iterations are finished here, first of those from before any crash.
    pub fn run(&self, node: &Node, graph: &Graph, mut report: impl FnMut(u64)) -> Result<Vec<f64>> {
        let (nodes, count) = (node.config().nodes.len(), graph.ids.len());
        let name = self.dataset(graph, nodes);
        let page = Shape::new(1).page_size as usize;
        let part = (count.div_ceil(nodes) * RANK).next_multiple_of(page);
        let arrays = [nodes * page, nodes * (page + part)];
        let size = (arrays[1] + nodes * part) as u64;
        let chunk_size = (size / 4096).max(256 << 10).next_multiple_of(page as u64);
        let shape = Shape {
            degree: self.degree,
            ..Shape::new(size).mode(Mode::SingleWriter).chunk_size(chunk_size)
        };
        let data = self.persist(|| node.create(&name, shape).and_then(|()| node.open(&name)))?;
        let first = |index: usize| count.min(index * part / RANK);
        let vertices = first(node.index())..first(node.index() + 1);
        let mut run = Run { graph, data, progress: node.index() * page, arrays, vertices };

        let mut advance = || {
            let done = run.data.read(|memory| memory.at::<u64>(run.progress).copied())?;
            report(done);
            // Then every node has written the array that is read next, and left the other.
            node.barrier(&name, done, self.patience)?;
            let ranks = run.ranks_after(done)?;
            if done >= self.iterations {
                Ok(Some(ranks))
            } else {
                run.iterate(done, ranks).map(|()| None)
            }
        };
        loop {
            if let Some(ranks) = self.persist(&mut advance)? {
                // The others may still need this node's pages, and then its answer at the barrier. The
                // ranks stand even if they are gone.
                _ = node.barrier(&name, self.iterations + 1, node.config().patience);
                std::thread::sleep(node.config().failure_timeout / 10);
                return Ok(ranks);
            }
        }
    }

    /// Each step can be made twice, so one that may have been made is simply made again.
    fn persist<T>(&self, mut step: impl FnMut() -> Result<T>) -> Result<T> {
        let start = Instant::now();
        loop {
            match retry(&mut step) {
                Err(Error::Conflict | Error::Unavailable(_) | Error::Unconfirmed(_))
                    if start.elapsed() < self.patience => {}
                outcome => return outcome,
            }
        }
    }
}

impl Run<'_> {
    fn ranks_after(&mut self, done: u64) -> Result<Vec<f64>> {
        let (start, count) = (self.arrays[done as usize % 2], self.graph.ids.len());
        if done == 0 {
            return Ok(vec![1.0 / count as f64; count]);
        }
        self.data.fetch(start..start + count * RANK)?;
        self.data.read(|memory| memory.slice(start, count).map(<[f64]>::to_vec))
    }

    fn iterate(&mut self, done: u64, mut shares: Vec<f64>) -> Result<()> {
        let (Graph { edges, out_degrees, .. }, count) = (self.graph, shares.len() as f64);
        // A vertex with no edge out gives its rank to all.
        let mut spread = 0.0;
        for (share, &degree) in shares.iter_mut().zip(out_degrees) {
            if degree == 0 { spread += *share } else { *share /= f64::from(degree) }
        }
        let mut ranks = vec![(1.0 - DAMPING + DAMPING * spread) / count; self.vertices.len()];
        let [first, end] = [self.vertices.start, self.vertices.end]
            .map(|vertex| edges.partition_point(|edge| (edge[0] as usize) < vertex));
        for &[target, source] in &edges[first..end] {
            ranks[target as usize - self.vertices.start] += DAMPING * shares[source as usize];
        }

        let start = self.arrays[(done + 1) as usize % 2] + self.vertices.start * RANK;
        for (offset, ranks) in (start..).step_by(COMMIT).zip(ranks.chunks(COMMIT / RANK)) {
            self.store(offset, ranks)?;
        }
        self.store(self.progress, &[done + 1])
    }

    fn store<T: crate::Plain + Copy>(&mut self, offset: usize, values: &[T]) -> Result<()> {
        let bytes = offset..offset + size_of_val(values);
        self.data.acquire([bytes.clone()])?;
        self.data.fetch(bytes)?;
        // A page at a time, which spares each its fault.
        let per_page = self.data.shape().page_size as usize / size_of::<T>();
        self.data.write(|memory| {
            let mut pages =
                (offset..).step_by(per_page * size_of::<T>()).zip(values.chunks(per_page));
            pages.try_for_each(|(offset, values)| {
                memory.slice_mut(offset, values.len()).map(|place| place.copy_from_slice(values))
            })
        })
    }
}

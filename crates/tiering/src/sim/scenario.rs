//! What a simulation runs, and what it reports.

use super::cluster::Cluster;
use super::{Dram, Kind, Support, measure};
use crate::workload::Workload;
use crate::{Model, Result, Scheme};
use serde::Serialize;
use std::ops::ControlFlow;

/// A model of each [`Kind`].
pub struct Models(Vec<Model>);

impl Models {
    /// Trains each on this many workloads, with seed 0 and a quiet bus.
    pub fn train(samples: usize) -> Result<Self> {
        let train =
            |&(_, kind): &(_, Kind)| Model::train(&measure(kind, Dram::default(), samples, 0));
        Kind::ALL.iter().map(train).collect::<Result<_>>().map(Self)
    }

    /// One of them.
    pub fn of(&self, kind: Kind) -> &Model {
        &self.0[kind as usize]
    }
}

/// Where the volumes are at first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Start {
    /// Dealt out to the devices in turn, in a seeded order.
    Scattered,
    /// Where the manager puts each, one after another.
    Placed,
    /// Three on an NVDIMM and the rest on an SSD. The manager does nothing, and the last volume
    /// goes back and forth between the two, so that there is always a migration.
    Shuttling,
}

/// Nodes of three devices each, and how they are managed.
pub struct Scenario<'a> {
    /// From 1 to 16.
    pub nodes: usize,
    /// The program on each memory bus.
    pub dram: Dram,
    /// What the NVDIMMs do for migration.
    pub support: Support,
    /// What decides.
    pub scheme: &'a dyn Scheme,
    /// As [`Manager::threshold`](crate::Manager::threshold).
    pub threshold: f64,
    /// What the manager knows of the devices.
    pub models: &'a Models,
    /// Where the volumes are at first.
    pub start: Start,
    /// Simulated time. The run also ends when any workload does.
    pub seconds: u64,
    /// Decides the scatter and the phases of the programs.
    pub seed: u64,
}

/// What a run measured.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Report {
    /// The applications' requests.
    pub requests: u64,
    /// The mean of the volumes' mean latencies.
    pub latency_us: f64,
    /// The mean latency of the requests that went to an NVDIMM.
    pub nvdimm_latency_us: f64,
    /// The share of the applications' pages that an NVDIMM's cache held.
    pub hit_ratio: f64,
    /// The moves that began.
    pub migrations: u64,
    /// The time for which blocks were being copied, summed over the moves.
    pub migration_seconds: f64,
    /// The blocks that were copied.
    pub copied_blocks: u64,
}

impl Scenario<'_> {
    /// Gives each workload a volume, up to eight for each node, and runs them. `watch` is called
    /// twice in a simulated second, and may end the run.
    pub fn run(
        &self,
        workloads: Vec<Workload>,
        watch: &mut dyn FnMut() -> ControlFlow<()>,
    ) -> Result<Report> {
        Cluster::new(self, workloads)?.run(watch)
    }
}

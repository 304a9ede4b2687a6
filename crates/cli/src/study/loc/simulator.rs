//! Measures cells that replay a trace on the simulated hardware.

use crate::progress::Progress;
use crate::study::conduct::Instrument;
use crate::{Error, Result, choices};
use nvstore_engine_core::EngineSpec;
use nvstore_loc::{Hardware, Protocol, Run, Size, Trace, Workload};
use nvstore_study::{Cell, Outcome, fields};
use serde::Deserialize;
use serde_json::json;

/// Those that a cell leaves out are the paper's.
#[derive(Deserialize)]
struct Settings {
    benchmark: String,
    traced_engine: String,
    protocol: String,
    data_kib: u64,
    /// About how many blocks the whole trace writes.
    blocks: f64,
    seed: u64,
    operations: Option<u32>,
    degree: Option<usize>,
    latency_ns: Option<u32>,
    work_cycles: Option<u32>,
}

/// A trace, and the baseline's last run of it.
struct Traced {
    of: (Workload, Size, u64),
    trace: Trace,
    baseline: Option<(Hardware, Run)>,
}

pub struct Simulator<'a> {
    known: &'a [EngineSpec],
    last: Option<Traced>,
}

impl Settings {
    fn hardware(&self) -> nvstore_loc::Result<Hardware> {
        let paper = Hardware::paper(self.protocol.parse()?);
        Ok(Hardware {
            degree: self.degree.unwrap_or(paper.degree),
            memory_cycles: self.latency_ns.unwrap_or(paper.memory_cycles),
            work_cycles: self.work_cycles.unwrap_or(paper.work_cycles),
            ..paper
        })
    }

    fn size(&self, workload: Workload) -> Size {
        let operations = self.operations.unwrap_or(workload.operations());
        let scale = f64::from(operations) / f64::from(workload.operations());
        let transactions = (self.blocks / (scale * workload.published_blocks())) as u32;
        Size { data_bytes: self.data_kib << 10, operations, transactions }
    }
}

impl<'a> Simulator<'a> {
    pub fn new(known: &'a [EngineSpec]) -> Self {
        Self { known, last: None }
    }

    /// The cell's run, and the baseline's on the same trace and machine.
    fn run(&mut self, settings: &Settings, engine: &EngineSpec) -> nvstore_loc::Result<[Run; 2]> {
        let (workload, hardware) = (settings.benchmark.parse()?, settings.hardware()?);
        let of @ (_, size, seed) = (workload, settings.size(workload), settings.seed);
        let traced = match self.last.take().filter(|last| last.of == of) {
            Some(last) => last,
            None => Traced { of, trace: workload.trace(size, seed, engine)?, baseline: None },
        };
        let Traced { trace, baseline, .. } = self.last.insert(traced);
        let bare = Hardware { protocol: Protocol::Baseline, degree: 1, ..hardware };
        let (_, baseline) = *match baseline {
            Some(last) if last.0 == bare => last,
            _ => baseline.insert((bare, trace.replay(bare)?)),
        };
        let is_baseline = hardware.protocol == Protocol::Baseline;
        Ok([if is_baseline { baseline } else { trace.replay(hardware)? }, baseline])
    }
}

impl Instrument for Simulator<'_> {
    fn measure(&mut self, cell: &Cell, _: &Progress) -> Result<Outcome> {
        let mut settings = Settings::deserialize(&cell.settings).map_err(Error::failed)?;
        settings.seed = settings.seed.wrapping_add(cell.repetition.into());
        let engine =
            choices::choose("engine", &settings.traced_engine, self.known, |one| one.name)?;
        let [Run { counters, elapsed }, baseline] = match self.run(&settings, &engine) {
            Err(reason @ nvstore_loc::Error::Untraceable) => {
                return Ok(Outcome::Skipped(format!("{}: {reason}", engine.name)));
            }
            runs => runs.map_err(Error::failed)?,
        };
        let ratio = |part: u64, whole: u64| part as f64 / whole as f64;
        let mut row = fields(json!({
            "throughput": ratio(baseline.counters.cycles, counters.cycles),
            "write_traffic": counters.write_traffic(),
            "blocks_per_transaction": ratio(counters.persistence_set, counters.transactions),
            "cycles_per_transaction": ratio(counters.cycles, counters.transactions),
            "coalesced_share": ratio(counters.coalesced, counters.persistence_set),
            "overflow_share": ratio(counters.overflows, counters.persistence_set),
            "fence_share": ratio(counters.fence_cycles, counters.cycles),
            "accesses_per_sec": counters.accesses as f64 / elapsed.as_secs_f64(),
            "repetition_seed": settings.seed,
        }));
        row.extend(fields(counters));
        Ok(Outcome::Measured(row))
    }
}

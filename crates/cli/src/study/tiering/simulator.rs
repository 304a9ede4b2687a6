//! Turns a cell into a run of the simulator.

use crate::progress::Progress;
use crate::study::Args;
use crate::study::conduct::Instrument;
use crate::{Error, Result, interrupt};
use nvstore_study::{Cell, Fields, Outcome, fields};
use nvstore_tiering::sim::{Dram, Kind, Models, Policies, Scenario, Start, Support, measure};
use nvstore_tiering::workload::{MsrTrace, Pattern, Workload, record};
use nvstore_tiering::{Aware, Basil, Copying, LightSrm, Pesto, Sample, Scheme};
use serde_json::json;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Instant;

pub const SCHEMES: [(&str, &dyn Scheme); 6] = [
    ("basil", &Basil),
    ("pesto", &Pesto),
    ("lightsrm", &LightSrm),
    ("aware", &Aware(Copying::Whole)),
    ("lazy", &Aware(Copying::Lazy)),
    ("everything", &Aware(Copying::Lazy)),
];

pub const SUPPORTS: [&str; 6] = ["none", "one", "two", "both", "bypass", "everything"];

const HELD_OUT: usize = 200;
const RECORDED_OPERATIONS: u32 = 10_000;

pub struct Simulator {
    trace: Option<PathBuf>,
    models: Option<Models>,
}

impl Simulator {
    pub fn new(args: &Args) -> Self {
        Self { trace: args.trace.clone(), models: None }
    }

    fn workloads(&self, cell: &Cell, nodes: usize) -> Result<Vec<Workload>> {
        let patterns = Pattern::HADOOP.iter().cycle().zip(cell.seed() << 8..).take(8 * nodes);
        let mut all = patterns
            .map(|((_, pattern), seed)| pattern.workload(seed))
            .collect::<Result<Vec<_>, _>>()?;
        let engine = nvstore::ENGINES.iter().find(|engine| engine.name == cell.text("source"));
        if let Some(engine) = engine {
            let steps = record(engine, RECORDED_OPERATIONS, cell.seed())?;
            all[0] = Workload::of_trace(steps.into_iter().cycle().map(Ok))?;
        } else if let Some(path) = self.trace.as_ref().filter(|_| cell.text("source") == "given") {
            all[0] = Workload::of_trace(MsrTrace::open(path)?)?;
        }
        Ok(all)
    }

    fn simulate(&self, cell: &Cell, models: &Models) -> Result<Fields> {
        let has = |names: &[&str]| {
            names.contains(&cell.text("support"))
                || [cell.text("support"), cell.text("scheme")].contains(&"everything")
        };
        let policies =
            Policies { ignores_barriers: has(&["one", "both"]), gives_way: has(&["two", "both"]) };
        let scenario = Scenario {
            nodes: cell.count("nodes").unwrap_or(1) as usize,
            dram: named(&Dram::PROGRAMS, cell.text("dram")).unwrap_or_default(),
            support: Support { policies, bypasses_cache: has(&["bypass"]) },
            scheme: named(&SCHEMES, cell.text("scheme")).unwrap_or(&Pesto),
            threshold: cell.count("threshold").unwrap_or(50) as f64 / 100.0,
            models,
            start: match &*cell.experiment {
                "support" => Start::Shuttling,
                "placed" => Start::Placed,
                _ => Start::Scattered,
            },
            // A user's trace is played to its end.
            seconds: cell
                .count("seconds")
                .filter(|_| cell.text("source") != "given")
                .unwrap_or(u64::MAX),
            seed: cell.seed(),
        };
        let (workloads, began) = (self.workloads(cell, scenario.nodes)?, Instant::now());
        let mut watch = || interrupt::check().map_or(ControlFlow::Break(()), ControlFlow::Continue);
        let report = scenario.run(workloads, &mut watch)?;
        interrupt::check()?;
        let mut all = fields(json!(report));
        all.insert(
            "requests_per_sec".into(),
            (report.requests as f64 / began.elapsed().as_secs_f64()).into(),
        );
        Ok(all)
    }
}

impl Instrument for Simulator {
    fn measure(&mut self, cell: &Cell, _: &Progress) -> Result<Outcome> {
        let samples = cell.count("samples").unwrap_or(0) as usize;
        let models =
            self.models.take().map_or_else(|| Models::train(samples), Ok).map_err(Error::failed)?;
        let measured = match named(&Kind::ALL, cell.text("device")) {
            Some(kind) => Ok(test_model(cell, kind, &models)),
            None => self.simulate(cell, &models),
        };
        self.models = Some(models);
        measured.map(Outcome::Measured)
    }
}

/// The same workloads run with the bus quiet and busy, which gives the true contention.
fn test_model(cell: &Cell, kind: Kind, models: &Models) -> Fields {
    let (model, busy) =
        (models.of(kind), named(&Dram::PROGRAMS, cell.text("dram")).unwrap_or_default());
    // Training has seed 0.
    let [quiet, busy] =
        [Dram::default(), busy].map(|dram| measure(kind, dram, HELD_OUT, cell.seed() | 1 << 63));
    let mean = |samples: &[Sample], of: &dyn Fn(&Sample) -> f64| {
        samples.iter().map(of).sum::<f64>() / HELD_OUT as f64
    };
    fields(json!({
        "error": model.error(&quiet),
        "contention_us": mean(&busy, &|it| it.latency_us) - mean(&quiet, &|it| it.latency_us),
        "estimated_contention_us": mean(&busy, &|it| it.latency_us - model.latency_us(&it.features)),
    }))
}

fn named<T: Copy>(all: &[(&str, T)], name: &str) -> Option<T> {
    all.iter().find(|(own, _)| *own == name).map(|&(_, it)| it)
}

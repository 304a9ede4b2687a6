//! The evaluation of NVDIMM tiering, on the simulator.

mod claims;
mod simulator;

pub use simulator::Simulator;

use super::Args;
use crate::{Error, Result, interrupt};
use nvstore_engine_core::checksum;
use nvstore_study::{Experiment, Figure, Measure, Plan, Study};
use nvstore_tiering::workload::MsrTrace;
use simulator::{SCHEMES, SUPPORTS};
use std::path::Path;

const SUMMARY: &str = "A reproduction of the paper on managing NVDIMMs among SSDs and disks, on our own \
    discrete-event simulator. The workloads are synthetic, but for those recorded from our engines and \
    any trace that was given. Every figure except the simulator's speed is the same on every machine.";

const METHOD: [&str; 3] = [
    "Each node has an NVDIMM, an SSD and a disk, at 1/256 of the paper's sizes, and eight volumes of \
     192 MiB. Each volume has one workload, whose clients wait for each request. The volumes start \
     dealt out over all devices, unless they are said to be placed. Latency is the mean of the volumes' \
     mean latencies. Migration time is the time for which blocks are being copied.",
    "basil, pesto and lightsrm are the baselines. aware judges the NVDIMM by its predicted latency, lazy \
     adds lazy migration, and everything adds both scheduling policies and cache bypass. All use the \
     same trained models. mcf, lbm and milc stand for DRAM traffic of those programs' intensity.",
    "For the policies and the cache, three volumes stay on the NVDIMM while another goes back and forth \
     between it and the SSD. Prediction error is the mean over 200 workloads that training never saw.",
];

const LABELS: [(&str, &str); 7] = [
    ("scheme", "Scheme"),
    ("dram", "DRAM traffic"),
    ("nodes", "Nodes"),
    ("threshold", "Threshold (%)"),
    ("support", "Support for migration"),
    ("device", "Device"),
    ("source", "Trace"),
];

pub fn study(args: &Args) -> Result<Study> {
    let schemes = SCHEMES.map(|(name, _)| name);
    let experiment = |name| Experiment::new(name, args.repetitions());
    let seconds = args.sized(30, 120, 1200);
    let run = |name| experiment(name).set("seconds", seconds).set("dram", "mcf");
    let traces = run("traces").axis("scheme", ["basil", "lightsrm", "everything"]);
    let experiments = [
        experiment("model").set("dram", "mcf").axis("device", ["nvdimm", "ssd", "hdd"]),
        experiment("schemes")
            .set("seconds", seconds)
            .axis(
                "dram",
                args.sized(
                    vec!["mcf", "milc"],
                    vec!["mcf", "lbm", "milc"],
                    vec!["mcf", "lbm", "milc"],
                ),
            )
            .axis("scheme", schemes),
        run("nodes").set("nodes", 3).axis("scheme", schemes),
        run("placed").axis("scheme", schemes),
        run("threshold").set("scheme", "aware").axis("threshold", [20, 35, 50, 65, 80]),
        experiment("support").set("seconds", seconds / 6).axis("support", SUPPORTS),
        match &args.trace {
            Some(path) => traces.set("trace", fingerprint(path)?).axis("source", ["given"]),
            None => traces.axis(
                "source",
                args.sized(vec!["log"], vec!["inp", "cow", "log"], vec!["inp", "cow", "log"]),
            ),
        },
    ];
    let plan = Plan::new("tiering")
        .set("seed", args.seed())
        .set("samples", args.sized(1000, 3000, 10_000));
    Ok(Study {
        summary: SUMMARY.into(),
        method: METHOD.map(String::from).into(),
        series: schemes.map(String::from).into(),
        labels: LABELS.map(|(key, label)| (key.into(), label.into())).into(),
        figures: figures(),
        claims: claims::all,
        ..Study::new("NVDIMM tiering", experiments.into_iter().fold(plan, Plan::experiment))
    })
}

/// Checks every line before anything runs. Cells of another trace are then not taken for this one's.
fn fingerprint(path: &Path) -> Result<String> {
    let unusable = |cause: nvstore::Error| Error::usage(cause);
    if path.exists() && !path.is_file() {
        return Err(Error::usage(format_args!(
            "{} is not a file that can be read twice",
            path.display()
        )));
    }
    let sum = MsrTrace::open(path).map_err(unusable)?.try_fold(0, |sum, step| -> Result<u64> {
        interrupt::check()?;
        let (request, pause) = step.map_err(unusable)?;
        let words = [request.blocks.start, request.size(), request.is_write.into(), pause];
        Ok(checksum(words.map(u64::to_le_bytes).as_flattened(), sum))
    })?;
    Ok(format!("{sum:016x}"))
}

fn figures() -> Vec<Figure> {
    let latency = || Measure::new("latency_us", "Mean latency (µs)");
    let copying = || Measure::new("migration_seconds", "Migration time (s)");
    let share = |field, label| Measure::new(field, label).in_units_of(0.01);
    let on_nvdimm = Measure::new("nvdimm_latency_us", "NVDIMM latency (µs)");
    vec![
        Figure::bars(
            "error",
            "Prediction error",
            "model",
            "device",
            share("error", "Mean error (%)"),
        ),
        Figure::bars("latency", "Latency by scheme", "schemes", "dram", latency())
            .series("scheme")
            .headline(),
        Figure::bars("migration", "Migration time by scheme", "schemes", "dram", copying())
            .series("scheme")
            .headline(),
        Figure::bars("nodes", "Latency on three nodes", "nodes", "scheme", latency()),
        Figure::bars(
            "placed",
            "Latency when the manager places the volumes",
            "placed",
            "scheme",
            latency(),
        ),
        Figure::bars("threshold", "Latency by threshold", "threshold", "threshold", latency()),
        Figure::bars(
            "threshold-migration",
            "Migration time by threshold",
            "threshold",
            "threshold",
            copying(),
        ),
        Figure::bars(
            "policies",
            "NVDIMM latency during migration",
            "support",
            "support",
            on_nvdimm,
        )
        .headline(),
        Figure::bars(
            "cache",
            "Cache hits during migration",
            "support",
            "support",
            share("hit_ratio", "Hit ratio (%)"),
        ),
        Figure::bars("traces", "Latency with a trace on one volume", "traces", "source", latency())
            .series("scheme"),
    ]
}

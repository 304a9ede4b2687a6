//! The evaluation of the six-engine paper, and some experiments beyond it.

mod claims;
mod evidence;
mod figures;
mod speed;
#[cfg(test)]
mod tests;

use super::settings::{HOST, PAPER_GROUP, PRESETS, Settings, Size};
use super::{Args, driver};
use crate::{Result, choices};
use nvstore_engine_core::EngineSpec;
use nvstore_study::{Experiment, Plan, Study};

const MIXES: [&str; 4] = ["read-only", "read-heavy", "balanced", "write-heavy"];
const SKEWS: [&str; 2] = ["low", "high"];
const LATENCIES: [&str; 3] = ["dram", "low", "high"];

const TITLE: &str = "Six storage engines on non-volatile memory";

const SUMMARY: &str = "A reproduction of the YCSB evaluation in Arulraj, Pavlo and Dulloor, “Let's \
    Talk About Storage & Recovery Methods for Non-Volatile Memory Database Systems” (SIGMOD 2015). \
    Three traditional engines (inp, cow, log) run beside their NVM-aware twins on an emulated \
    device. Verdicts are computed from the runs with the paper's settings, and nvstore's tuned \
    defaults stand beside them. Published figures for single engines are from the results that \
    come with the paper's code, N-Store.";

pub fn study(args: &Args, known: &[EngineSpec]) -> Result<Study> {
    let chosen =
        args.engine.as_ref().map_or(Ok(known.into()), |names| choices::engines(names, known))?;
    let plan = plan(args, &chosen);
    let sizes = Settings::read(&plan.cells()[0].settings, known)?.sizes();
    let mut study = driver::study(TITLE, plan, known);
    study.method.extend([
        format!(
            "The paper preset commits with an undo log, rewrites whole tuples, has 512-byte nodes \
             and no hash path, and gives every engine one sync for {PAPER_GROUP} commits. The tuned \
             preset is nvstore's defaults: the one-fence eager protocol, updates of one field, the \
             hash path, each engine's own node size, and a sync for every commit. Low skew sends \
             50% of requests to 20% of the tuples, and high skew 90% to 10%."
        ),
        format!(
            "{sizes} The modelled cache shrinks with a small run, because data that fitted in it \
             would never meet the device's latency. The footprint experiment scales both with its \
             own size. An experiment's axes override the settings below."
        ),
    ]);
    Ok(Study { summary: SUMMARY.into(), figures: figures::all(), claims: claims::all, ..study })
}

fn plan(args: &Args, chosen: &[EngineSpec]) -> Plan {
    let Size { records, ops, threads } = Size::of(args);
    let engines = driver::in_pairs(chosen);
    let pooled = Vec::from_iter(chosen.iter().copied().filter(|one| one.capabilities.protocols));
    // Logs and growth steps have fixed sizes, which would swamp the footprint of a small store.
    let large = args.sized(20_000, 50_000, records);
    // Long enough for some hundreds of stack samples of the fastest engine.
    let sampled = args.sized(10_000, 40_000, ops);
    let since_checkpoint =
        args.sized([50, 500, 5_000], [1_000, 10_000, 100_000], [1_000, 10_000, 100_000]);

    let paper = |name| Experiment::new(name, args.repetitions()).set("preset", "paper");
    let both = |name| Experiment::new(name, args.repetitions()).axis("preset", PRESETS);
    let experiments = [
        both("throughput").axis("profile", LATENCIES).axis("skew", SKEWS).axis("workload", MIXES),
        both("footprint")
            .set("workload", "balanced")
            .set("records", large)
            .set("ops", ops.max(2 * large)),
        both("recovery").set("profile", HOST).axis("since_checkpoint", since_checkpoint),
        paper("time-split")
            .set("profile", "low")
            .set("time_split", true)
            .set("ops", sampled)
            .axis("workload", MIXES),
        both("wear").set("wear", true),
        paper("update").axis("update", ["tuple", "field"]),
        paper("hierarchy").set("profile", "high").axis("hierarchy", ["nvm-only", "hybrid"]),
        paper("group-commit").axis("group_commit", [1, 4, PAPER_GROUP, 64]),
        both("devices").axis("profile", [HOST, "dram", "cxl", "optane"]),
    ];
    let node_size = paper("node-size")
        .set("profile", "low")
        .axis("workload", ["read-heavy", "write-heavy"])
        .axis("node_size", [256, 512, 1024, 2048, 4096])
        .axis("engine", driver::in_pairs(&pooled));

    let plan = Plan::new("engines")
        .set("records", records)
        .set("ops", ops)
        .set("threads", threads)
        .set("seed", args.seed())
        .set("memory", "25%")
        .set("hierarchy", "nvm-only")
        .set("workload", "write-heavy")
        .set("skew", "low")
        .set("profile", "dram");
    let on_each_engine = experiments.map(|experiment| experiment.axis("engine", engines.clone()));
    on_each_engine.into_iter().chain([node_size]).fold(plan, Plan::experiment)
}

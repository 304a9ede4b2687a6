//! The evaluation of Loose-Ordering Consistency: the simulated hardware, and the same ideas as
//! commit protocols of the real engines.

mod claims;
mod figures;
mod findings;
mod instruments;
mod simulator;

pub use instruments::Instruments;

use super::settings::{HOST, Size};
use super::{Args, driver};
use crate::{Error, Result, choices};
use nvstore_engine_core::EngineSpec;
use nvstore_loc::Protocol::{self, EcWal, HWal, Kiln, LocKiln, LocWal, SWal};
use nvstore_loc::Workload;
use nvstore_study::{Experiment, Plan, Study};

/// The experiments that run real engines.
const SOFTWARE: &str = "software";
const DISK: &str = "disk";

const COMMITS: [&str; 5] = ["undo", "wal", "eager", "speculative:4", "speculative:16"];
const DEGREES: [u64; 6] = [1, 2, 4, 8, 16, 32];
const OPERATIONS: [u64; 5] = [2, 4, 8, 16, 32];
const LATENCIES: [u64; 4] = [35, 95, 168, 1000];
const WORK: [u64; 2] = [0, 8];

/// Four times the last-level cache, and sizes that fit in the second and last levels.
const DATA_KIB: u64 = 4096;
const CACHED_KIB: [u64; 2] = [64, 512];

const TITLE: &str = "Loose-Ordering Consistency for persistent memory";

const SUMMARY: &str = "A reproduction of Lu, Shu, Sun and Mutlu, “Improving the Performance and \
    Endurance of Persistent Memory with Loose-Ordering Consistency”. The paper's hardware is \
    simulated block by block on traces of real code. Its two ideas, a commit with no commit record \
    and one wait for a window of transactions, are also measured as commit protocols of nvstore's \
    own engines. The last three claims are nvstore's goals, and not the paper's.";

const METHOD: [&str; 3] = [
    "The simulated machine is the paper's: one in-order core at 1 GHz; caches of 32 KiB, 256 KiB \
     and 1 MiB that take 1, 8 and 21 cycles; 8 banks that take 168; a log of 32 MiB; a speculation \
     degree of 16. A trace has only the loads and stores of persistent data, so two cycles for each \
     word stand for the other instructions. Throughput is divided by that of the baseline, which \
     has no transactions, on the same trace and machine. Write traffic is the bytes written to \
     memory for each byte that the program stores. Means are arithmetic, over the six benchmarks.",
    "The paper does not give the size of its data. Here it is 4 MiB, four times the last level, \
     unless a chart says otherwise. Each benchmark's transactions write about as many blocks as in \
     the paper. The first quarter of a trace warms the caches. After each run the power is cut, and \
     recovery must give the bytes that the real code wrote. Simulated figures depend only on the \
     seed, so the sweeps are run once unless --repetitions is given.",
    "The software and disk experiments run YCSB on real engines, write-heavy with high skew. The \
     disk is the one that holds this report. The next paragraph applies to those two.",
];

const LABELS: [(&str, &str); 7] = [
    ("benchmark", "Benchmark"),
    ("protocol", "Protocol"),
    ("degree", "Speculation degree"),
    ("operations", "Operations in a transaction"),
    ("latency_ns", "Memory latency (ns)"),
    ("data_kib", "Data (KiB)"),
    ("work_cycles", "Other cycles for each word accessed"),
];

pub fn study(args: &Args, known: &[EngineSpec]) -> Result<Study> {
    let mut pooled =
        args.engine.as_ref().map_or(Ok(known.into()), |names| choices::engines(names, known))?;
    pooled.retain(|engine| engine.capabilities.protocols);
    if pooled.is_empty() {
        return Err(Error::usage(
            "study loc needs an engine with commit protocols, such as nvm-inp",
        ));
    }
    let mut study = driver::study(TITLE, plan(args, &driver::in_pairs(&pooled)), known);
    study.method.splice(..0, METHOD.map(String::from));
    study.labels.extend(LABELS.map(|(key, label)| (key.into(), label.into())));
    study.series = Protocol::ALL.map(|protocol| protocol.to_string()).into();
    // The baseline goes last, so that each light and dark pair is a protocol and its successor.
    study.series.rotate_left(1);
    Ok(Study { summary: SUMMARY.into(), figures: figures::all(), claims: claims::all, ..study })
}

/// The first of the engines is the one that is traced.
fn plan(args: &Args, engines: &[&str]) -> Plan {
    let names = |protocols: &[Protocol]| Vec::from_iter(protocols.iter().map(|one| one.name()));
    let simulated = |name, repetitions| {
        Experiment::new(name, repetitions)
            .set("blocks", args.sized(80_000, 300_000, 2_000_000))
            .set("traced_engine", engines[0])
    };
    let sweep = |name| simulated(name, args.repetitions.unwrap_or(1));
    // Cells that share a trace follow one another.
    let on_each = |experiment: Experiment| {
        experiment.set("data_kib", DATA_KIB).axis("benchmark", Workload::ALL.map(Workload::name))
    };
    let real = |name, Size { records, ops, threads }| {
        Experiment::new(name, args.repetitions())
            .set("workload", "write-heavy")
            .set("skew", "high")
            .set("records", records)
            .set("ops", ops)
            .set("threads", threads)
            .axis("engine", engines.iter().copied())
    };
    let synced = Size { records: 1_000, ops: args.sized(1_000, 4_000, 100_000), threads: 1 };

    let experiments = [
        on_each(simulated("overall", args.repetitions())).axis("protocol", names(&Protocol::ALL)),
        on_each(sweep("degree")).set("protocol", LocWal.name()).axis("degree", DEGREES),
        sweep("size")
            .set("data_kib", DATA_KIB)
            .set("benchmark", Workload::BTree.name())
            .axis("operations", OPERATIONS)
            .axis("protocol", names(&[HWal, LocWal, Kiln, LocKiln])),
        on_each(sweep("latency"))
            .axis("latency_ns", LATENCIES)
            .axis("protocol", names(&[HWal, LocWal])),
        sweep("cached")
            .axis("data_kib", CACHED_KIB)
            .axis("benchmark", Workload::ALL.map(Workload::name))
            .axis("protocol", names(&[SWal, HWal, EcWal, LocWal, Kiln, LocKiln])),
        on_each(sweep("work")).axis("work_cycles", WORK).axis("protocol", names(&[HWal, LocWal])),
        real(SOFTWARE, Size::of(args)).set("profile", "high").axis("commit", COMMITS),
        real(DISK, synced).set("profile", HOST).axis("commit", ["eager", "speculative:16"]),
    ];
    experiments.into_iter().fold(Plan::new("loc").set("seed", args.seed()), Plan::experiment)
}

//! The evaluation of Mojim, with TCP on loopback in place of RDMA.

mod bench;
mod claims;
mod cluster;
mod recovery;
mod redis;

pub use bench::{Bench, preset};

use cluster::Cluster;

use super::Args;
use cluster::SCHEMES;
use nvstore_study::{Experiment, Figure, Measure, Plan, Study};

/// The schemes that the sweeps compare.
const SWEPT: [&str; 4] = ["unreplicated", "async", "sync", "sync-flush"];

const SUMMARY: &str = "A reproduction of Zhang, Yang, Memaripour and Swanson, “Mojim: A Reliable and \
    Highly-Available Non-Volatile Memory System”. TCP on loopback stands in for RDMA. A round trip \
    therefore costs far more than flushing a page, where in the paper it cost less, and each claim \
    that replication is nearly free fails here for that reason. The last four claims are nvstore's \
    goals, and not the paper's.";

const METHOD: [&str; 3] = [
    "The nodes are threads of one process with sockets between them, so they share its processors. \
     Each cell has a fresh cluster, whose copies are compared with the primary's afterwards. A sync \
     is a store of random bytes at a random page of a 64 MiB region, and its msync. Unreplicated is \
     the same store, flush and fence on a bare region.",
    "sync-disk is sync with the mirror's data on the disk that holds this report and its log in \
     memory. sync-secondary is sync with a backup. chain and broadcast have three nodes and flush \
     locally. YCSB runs on nvm-inp, with 1 KB records.",
    "An update changes 100 bytes of one of 10,000 records of 1 KB. The bare exchange sends as many \
     bytes each way on blocking sockets, in batches that alternate with the commits; a \
     commit polls for its acknowledgement for up to 50 µs before it sleeps. Redis has one \
     replica, both with appendfsync always on the same medium; its clients send SETRANGE and WAIT 1 \
     in one write. nvstore's clients are threads of the primary's process, as it is a library. Cells \
     that need redis-server or etcd are skipped if it is not on the path.",
];

const LABELS: [(&str, &str); 6] = [
    ("scheme", "Scheme"),
    ("bytes", "Bytes in a sync"),
    ("threads", "Threads"),
    ("workload", "YCSB workload"),
    ("clients", "Clients"),
    ("case", "Recovery from"),
];

pub fn study(args: &Args) -> Study {
    let experiment = |name| Experiment::new(name, args.repetitions());
    let timed = |name| experiment(name).set("millis", args.sized(150, 500, 5000));
    let experiments = [
        timed("modes").axis("scheme", SCHEMES),
        timed("size").axis("bytes", [8, 512, 4096, 12_288]).axis("scheme", SWEPT),
        timed("threads").axis("threads", [1, 2, 4, 8]).axis("scheme", SWEPT),
        experiment("ycsb")
            .set("records", args.sized(1_000, 10_000, 1_000_000))
            .set("ops", args.sized(4_000, 20_000, 1_000_000))
            .axis("workload", ["a", "b", "c", "d", "e", "f"])
            .axis("scheme", ["unreplicated", "async", "sync-flush"]),
        timed("commit"),
        timed("redis").axis("clients", [1, 8]).axis("system", ["redis", "nvstore"]),
        experiment("recovery")
            .set("mib", args.sized(128, 1024, 5120))
            .axis("case", recovery::CASES),
    ];
    let plan = experiments
        .into_iter()
        .fold(Plan::new("mirror").set("seed", args.seed()), Plan::experiment);
    Study {
        summary: SUMMARY.into(),
        method: METHOD.map(String::from).into(),
        series: SCHEMES.map(String::from).into(),
        labels: LABELS.map(|(key, label)| (key.into(), label.into())).into(),
        figures: figures(),
        claims: claims::all,
        ..Study::new("Mojim: mirrored non-volatile memory", plan)
    }
}

fn figures() -> Vec<Figure> {
    let latency = || Measure::new("mean_ns", "Mean latency (µs)").in_units_of(1e3);
    let rate = || Measure::new("ops_per_sec", "Throughput (thousand/s)").in_units_of(1e3);
    let time = Measure::new("recovery_ms", "Time (ms)");
    vec![
        Figure::bars("latency", "Latency of a 4 KiB msync", "modes", "scheme", latency())
            .caption("The paper's figures 4 and 6.")
            .headline(),
        Figure::bars("throughput", "Throughput of 4 KiB msyncs", "modes", "scheme", rate())
            .caption("The paper's figures 5 and 7."),
        Figure::lines("size", "Latency by sync size", "size", "bytes", latency())
            .series("scheme")
            .caption("The paper's figure 8."),
        Figure::lines("threads", "Throughput by threads", "threads", "threads", rate())
            .series("scheme")
            .caption("The paper's figure 9."),
        Figure::bars("ycsb", "YCSB on a mirrored store", "ycsb", "workload", rate())
            .series("scheme")
            .logarithmic()
            .caption("In place of the paper's figure 14, which has MongoDB.")
            .headline(),
        Figure::bars("redis", "Replicated updates beside Redis", "redis", "clients", rate())
            .series("system"),
        Figure::bars("recovery", "Recovery time", "recovery", "case", time).logarithmic(),
    ]
}

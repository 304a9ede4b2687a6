//! The evaluation of Hotpot, with processes on loopback and a simulated network for more nodes.

mod bench;
mod claims;
mod commits;
mod jobs;
mod simulated;

pub use bench::{Bench, PEER, serve_as_peer};

use super::Args;
use nvstore_study::{Experiment, Figure, Measure, Plan, Study};

const MODES: [&str; 2] = ["many-writers", "single-writer"];

const SUMMARY: &str = "A reproduction of Shan, Tsai and Zhang, “Distributed Shared Persistent Memory”, \
    in user space. TCP on loopback stands in for RDMA, and the nodes share one machine's processors, \
    so times show the cost of the protocol and not how it scales. Messages and bytes do not depend on \
    the machine. The last four claims are nvstore's goals, and not the paper's.";

const METHOD: [&str; 3] = [
    "Each node is a process, and each cell has a fresh cluster. Unless a chart says otherwise there are \
     four nodes, the degree is 1, chunks are 256 KiB of a 32 MiB dataset, migration is off, and the \
     first node alone commits 32 areas of 1 KiB, each on its own page. The time is that of the commit, \
     with its acquire and any retries. Messages and bytes are those of all nodes, without heartbeats.",
    "For migration, every node commits two areas at a time, on pages drawn from a Zipf distribution of \
     0.99 that starts at a different place for each node. The traffic includes that of the moves. YCSB \
     runs on three nodes at degree 2, with a client on each, beside a primary and mirror with three \
     client threads. PageRank does 10 iterations on a synthetic graph with ten edges for each vertex.",
    "On the simulated network every node commits at once, and a message takes one step. A remote fault \
     is a load from a page that only another process has, in batches that alternate with a bare \
     exchange of one page on blocking sockets. That is timed with its ends bound to one processor and \
     to two, and the faster counts. The nodes are not bound.",
];

const LABELS: [(&str, &str); 8] = [
    ("nodes", "Nodes"),
    ("degree", "Degree"),
    ("areas", "Areas in a commit"),
    ("chunk_kib", "Chunk size (KiB)"),
    ("committers", "Nodes that commit"),
    ("pages", "Their pages"),
    ("migration", "Migration"),
    ("workload", "YCSB workload"),
];

pub fn study(args: &Args) -> Study {
    let experiment = |name| Experiment::new(name, args.repetitions());
    let commits = |name| experiment(name).set("commits", args.sized(100, 400, 10_000));
    let experiments = [
        commits("nodes")
            .set("committers", "all")
            .axis("nodes", args.sized(vec![2, 4], vec![2, 4, 8], vec![2, 4, 8, 16]))
            .axis("mode", MODES),
        commits("degree")
            .axis("degree", args.sized(vec![1, 3], vec![1, 2, 3, 4], vec![1, 2, 3, 4]))
            .axis("mode", MODES),
        commits("size")
            .axis("areas", args.sized(vec![1, 128], vec![1, 8, 32, 128], vec![1, 8, 32, 128]))
            .axis("mode", MODES),
        commits("chunk").axis(
            "chunk_kib",
            args.sized(
                vec![1024, 32_768],
                vec![1024, 8192, 16_384, 32_768],
                vec![1024, 8192, 16_384, 32_768],
            ),
        ),
        commits("conflict")
            .axis("committers", args.sized(vec![4], vec![2, 3, 4], vec![2, 3, 4]))
            .axis("pages", ["apart", "same"]),
        experiment("migration")
            .set("commits", args.sized(3000, 8000, 100_000))
            .set("committers", "all")
            .set("areas", 2)
            .set("pages", "skewed")
            .axis("degree", args.sized(vec![1], vec![1, 2], vec![1, 2, 3, 4]))
            .axis("migration", ["off", "on"]),
        experiment("ycsb")
            .set("records", args.sized(1_000, 10_000, 100_000))
            .set("ops", args.sized(2_000, 10_000, 100_000))
            .axis(
                "workload",
                args.sized(
                    vec!["a", "c"],
                    vec!["a", "b", "c", "d", "f"],
                    vec!["a", "b", "c", "d", "f"],
                ),
            )
            .axis("system", ["mirror", "dspm"]),
        experiment("pagerank")
            .set("vertices", args.sized(50_000, 300_000, 4_000_000))
            .axis("nodes", [1, 2, 4]),
        experiment("reads").set("nodes", 2).set("mib", args.sized(16, 64, 1024)),
        Experiment::new("simulated", 1)
            .axis("nodes", [4, 16, 64])
            .axis("degree", [1, 3])
            .axis("mode", MODES),
    ];
    let plan =
        experiments.into_iter().fold(Plan::new("dspm").set("seed", args.seed()), Plan::experiment);
    Study {
        summary: SUMMARY.into(),
        method: METHOD.map(String::from).into(),
        series: MODES.map(String::from).into(),
        labels: LABELS.map(|(key, label)| (key.into(), label.into())).into(),
        figures: figures(),
        claims: claims::all,
        ..Study::new("Hotpot: distributed shared persistent memory", plan)
    }
}

fn figures() -> Vec<Figure> {
    let measures = || {
        [
            ("latency", "Latency", Measure::new("mean_ns", "Mean latency (µs)").in_units_of(1e3)),
            ("messages", "Messages", Measure::new("messages_per_op", "Messages per commit")),
            (
                "bytes",
                "Traffic",
                Measure::new("bytes_per_op", "KiB per commit").in_units_of(1024.0),
            ),
        ]
    };
    let sweeps = [
        ("nodes", "nodes", Some("mode"), "by nodes", "The paper's figure 14."),
        ("degree", "degree", Some("mode"), "by degree", ""),
        ("size", "areas", Some("mode"), "by size", ""),
        ("chunk", "chunk_kib", None, "by chunk size", "The paper's figure 15."),
        (
            "conflict",
            "committers",
            Some("pages"),
            "with and without conflict",
            "The paper's figure 17.",
        ),
        (
            "migration",
            "degree",
            Some("migration"),
            "with and without migration",
            "The paper's figure 16.",
        ),
        ("simulated", "nodes", Some("mode"), "on the simulated network", ""),
    ];
    let mut figures = Vec::new();
    for (experiment, x, series, by, caption) in sweeps {
        for (name, what, measure) in measures() {
            let figure = Figure::bars(
                &format!("{experiment}-{name}"),
                &format!("{what} of commits {by}"),
                experiment,
                x,
                measure,
            );
            let figure = series.into_iter().fold(figure, Figure::series).caption(caption);
            let is_headline =
                [("migration", "bytes"), ("simulated", "messages")].contains(&(experiment, name));
            figures.push(if is_headline { figure.headline() } else { figure });
        }
    }
    let rate = Measure::new("ops_per_sec", "Throughput (thousand/s)").in_units_of(1e3);
    let traffic = Measure::new("bytes", "Traffic (MiB)").in_units_of(f64::from(1 << 20));
    figures.extend([
        Figure::bars(
            "delays",
            "Message delays of a commit on the simulated network",
            "simulated",
            "nodes",
            Measure::new("delays", "Steps per commit"),
        )
        .series("mode"),
        Figure::bars("ycsb", "YCSB beside a mirrored store", "ycsb", "workload", rate)
            .series("system")
            .logarithmic()
            .caption("In place of the paper's figure 10.")
            .headline(),
        Figure::bars(
            "pagerank",
            "PageRank's time",
            "pagerank",
            "nodes",
            Measure::new("seconds", "Time (s)"),
        )
        .caption("The paper's figure 11."),
        Figure::bars("pagerank-traffic", "PageRank's traffic", "pagerank", "nodes", traffic)
            .caption("The paper's figure 12."),
    ]);
    figures
}

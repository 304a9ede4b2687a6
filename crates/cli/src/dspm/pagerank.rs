//! `nvstore dspm pagerank`.

use super::Member;
use crate::output::{self, note};
use crate::{Error, Result};
use clap::value_parser;
use nvstore_dspm::apps::{Graph, PageRank};
use std::io::{BufReader, Write};
use std::path::PathBuf;
use std::time::Duration;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    member: Member,
    /// A source and a target on each line; every node needs the same edges
    edges: PathBuf,
    /// How many times the ranks are passed on
    #[arg(long, default_value_t = 30, value_parser = value_parser!(u64).range(1..=1_000_000))]
    iterations: u64,
    /// The nodes that hold each page [default: 2]
    #[arg(long)]
    degree: Option<u8>,
    /// How long to wait for a node that is slow or down
    #[arg(long, default_value = "5m", value_parser = humantime::parse_duration)]
    wait: Duration,
}

/// The first node prints `vertex,rank` as CSV.
pub fn run(args: &Args) -> Result<()> {
    let (mut config, path) = (args.member.config()?, args.edges.display());
    config.patience = config.patience.min(args.wait.max(Duration::from_millis(1)));
    let file = std::fs::File::open(&args.edges)
        .map_err(|cause| Error::cannot(format_args!("read {path}"), cause))?;
    let graph =
        Graph::read(BufReader::new(file)).map_err(|cause| Error::failed(cause).during(&path))?;
    let (node, mut told) = (args.member.start(&config)?, None);
    let pagerank =
        PageRank { iterations: args.iterations, degree: args.degree, patience: args.wait };
    note(format_args!(
        "{} vertices, in the dataset {}; waiting for the other nodes",
        graph.ids.len(),
        pagerank.dataset(&graph, node.config().nodes.len())
    ));
    let ranks = pagerank.run(&node, &graph, |done| match told.replace(done) {
        None if done > 0 => note(format_args!("resuming after iteration {done}")),
        Some(before) if before < done => {
            note(format_args!("iteration {done} of {}", args.iterations))
        }
        _ => {}
    })?;
    if node.index() > 0 {
        return Ok(());
    }
    let mut out = output::stream();
    let print = writeln!(out, "vertex,rank").and_then(|()| {
        graph.ids.iter().zip(ranks).try_for_each(|(id, rank)| writeln!(out, "{id},{rank:e}"))
    });
    print.and_then(|()| out.flush()).or_else(output::unless_closed)
}

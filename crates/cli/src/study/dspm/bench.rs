//! Runs a cell on a cluster of child processes.
//!
//! Each is this executable with a hidden subcommand. It reads its job as a line of JSON, answers with
//! one, and serves its pages until its input ends.

use super::{jobs, simulated};
use crate::progress::Progress;
use crate::study::conduct::Instrument;
use crate::study::{Args, mirror};
use crate::{Error, Result, interrupt};
use nvstore_dspm::{Config, Node, NodeConfig};
use nvstore_net::Address;
use nvstore_study::{Cell, Fields, Outcome, Results, fields};
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::io::{self, BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

pub const PEER: &str = "__peer";

#[derive(Serialize, Deserialize)]
struct Job {
    cell: Cell,
    nodes: Vec<(String, Address, PathBuf)>,
    index: usize,
}

/// What one node did.
#[derive(Default, Serialize, Deserialize)]
pub struct Share {
    pub ops: u64,
    /// From the start of all nodes' work to the end of this one's.
    pub seconds: f64,
    /// The sum of the latencies.
    pub busy_ns: f64,
    pub messages: u64,
    pub bytes: u64,
    pub migrations: u64,
    pub own: Fields,
}

pub struct Bench(mirror::Bench);

struct Peer(Child);

impl Drop for Peer {
    fn drop(&mut self) {
        // It may have ended by itself.
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

impl Bench {
    pub fn new(args: &Args) -> Self {
        Self(mirror::Bench::new(args))
    }

    fn on_processes(&self, cell: &Cell) -> Result<Fields> {
        let folder = self.0.memory().folder()?;
        let count =
            cell.count("nodes").unwrap_or(if cell.experiment == "ycsb" { 3 } else { 4 }) as usize;
        let nodes = Config::local(folder.path(), count)?.nodes.into_iter();
        let nodes = Vec::from_iter(nodes.map(|node| (node.name, node.address, node.dir)));
        let (sender, answers) = mpsc::channel();
        let start = |index| {
            let child = Command::new(std::env::current_exe()?)
                .arg(PEER)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn();
            let (mut peer, sender) = (Peer(child?), sender.clone());
            let job =
                serde_json::to_string(&Job { cell: cell.clone(), nodes: nodes.clone(), index })?;
            writeln!(peer.0.stdin.as_mut().expect("the input is piped"), "{job}")?;
            let output = BufReader::new(peer.0.stdout.take().expect("the output is piped"));
            std::thread::spawn(move || sender.send(output.lines().next()));
            Ok(peer)
        };
        let _peers = (0..count)
            .map(start)
            .collect::<io::Result<Vec<_>>>()
            .map_err(|cause| Error::cannot("start a node", cause))?;
        let mut shares = Vec::<Share>::new();
        while shares.len() < count {
            interrupt::check()?;
            if let Ok(line) = answers.recv_timeout(Duration::from_millis(50)) {
                let line =
                    line.and_then(Result::ok).ok_or_else(|| Error::failed("a node has failed"))?;
                shares.push(serde_json::from_str(&line).map_err(Error::failed)?);
            }
        }
        Ok(summarise(shares))
    }
}

pub fn summarise(shares: Vec<Share>) -> Fields {
    let sum = |field: fn(&Share) -> f64| shares.iter().map(field).sum::<f64>();
    let (ops, seconds) =
        (sum(|it| it.ops as f64), shares.iter().map(|it| it.seconds).fold(0.0, f64::max));
    let (messages, bytes) = (sum(|it| it.messages as f64), sum(|it| it.bytes as f64));
    let mut all = fields(json!({
        "seconds": seconds,
        "ops_per_sec": ops / seconds,
        "mean_ns": Some(sum(|it| it.busy_ns) / ops).filter(|&mean| mean > 0.0),
        "messages": messages,
        "bytes": bytes,
        "messages_per_op": messages / ops,
        "bytes_per_op": bytes / ops,
        "migrations": sum(|it| it.migrations as f64),
    }));
    all.extend(shares.into_iter().flat_map(|share| share.own));
    all
}

impl Instrument for Bench {
    fn prepare(&mut self, pending: &[Cell], earlier: &Results, machine: &mut Fields) -> Result<()> {
        self.0.prepare(pending, earlier, machine)
    }

    fn measure(&mut self, cell: &Cell, _: &Progress) -> Result<Outcome> {
        let measured = if cell.experiment == "simulated" {
            simulated::measure(cell)
        } else if cell.text("system") == "mirror" {
            let preset = mirror::preset(cell, 3);
            self.0.ycsb("sync-flush", &crate::ycsb::Preset { ops: 3 * preset.ops, ..preset })
        } else {
            self.on_processes(cell)
        };
        measured.map(Outcome::Measured)
    }
}

pub fn serve_as_peer() -> Result<()> {
    let mut line = String::new();
    io::stdin().read_line(&mut line).map_err(|cause| Error::cannot("read a job", cause))?;
    let Job { cell, nodes, index } =
        serde_json::from_str(&line).map_err(|cause| Error::cannot("read a job", cause))?;
    let parent = std::thread::spawn(|| {
        io::stdin().lines().for_each(drop);
        std::process::exit(0)
    });
    let mut config = Config::new(
        nodes
            .into_iter()
            .map(|(name, address, dir)| NodeConfig::new(&name, address, dir))
            .collect(),
    );
    config.migration =
        cell.text("migration") == "on" || ["ycsb", "pagerank"].contains(&&*cell.experiment);
    // So that a cluster forms quickly, and looks for moves as often in a short run as in a long one.
    config.failure_timeout = Duration::from_millis(400);
    let node = Node::start(&config, &config.nodes[index].name)?;
    let share = jobs::run(&node, &cell)?;
    crate::output::emit(&format!("{}\n", json!(share)))?;
    parent.join().unwrap_or(Ok(()))
}

//! `nvstore dspm`: nodes of distributed shared persistent memory, and its two applications.

mod pagerank;
mod status;
pub mod ycsb;

use crate::output::note;
use crate::{Error, Result, interrupt};
use nvstore_dspm::{Config, Node};
use std::path::PathBuf;
use std::time::Duration;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a node that only stores and serves pages, until Ctrl-C
    Node {
        #[command(flatten)]
        member: Member,
        /// First remove this dataset from the cluster, for good
        #[arg(long, value_name = "DATASET")]
        remove: Vec<String>,
        /// Give up this dataset if too many nodes have lost its pages, so that the cluster can start
        #[arg(long, value_name = "DATASET")]
        abandon: Vec<String>,
    },
    /// Show each node and dataset; exit 1 unless every node is serving
    Status(status::Args),
    /// Run a node that does its part of PageRank; start one for each node in the file
    Pagerank(pagerank::Args),
    /// Run a node that plays YCSB on the shared key-value store; start one for each node
    Ycsb(ycsb::Args),
}

#[derive(clap::Args)]
pub struct Member {
    /// The cluster's TOML file
    config: PathBuf,
    /// Which of the file's nodes this is
    name: String,
}

impl Member {
    fn config(&self) -> Result<Config> {
        let config = Config::load(&self.config).map_err(Error::usage)?;
        config.index_of(&self.name).map(|_| config).map_err(Error::usage)
    }

    fn start(&self, config: &Config) -> Result<Node> {
        let dir = &config.nodes[config.index_of(&self.name)?].dir;
        Node::start(config, &self.name).map_err(|error| Error::from(error).during(dir.display()))
    }
}

impl From<nvstore_dspm::Error> for Error {
    fn from(cause: nvstore_dspm::Error) -> Self {
        match cause {
            nvstore_dspm::Error::Network(cause) => cause.into(),
            other => Self::failed(other),
        }
    }
}

pub fn run(command: &Command) -> Result<()> {
    match command {
        Command::Node { member, remove, abandon } => serve(member, remove, abandon),
        Command::Status(args) => status::run(args),
        Command::Pagerank(args) => pagerank::run(args),
        Command::Ycsb(args) => ycsb::run(args),
    }
}

fn serve(member: &Member, removed: &[String], abandoned: &[String]) -> Result<()> {
    let (node, mut said) = (member.start(&member.config()?)?, String::new());
    if !abandoned.is_empty() {
        node.abandon(&Vec::from_iter(abandoned.iter().map(String::as_str)))?;
    }
    removed.iter().try_for_each(|name| node.remove(name))?;
    interrupt::catch()?;
    while interrupt::check().is_ok() {
        let state = status::describe(&node.status());
        if state != said {
            note(&state);
            said = state;
        }
        std::thread::sleep(Duration::from_millis(200));
    }
    Ok(())
}

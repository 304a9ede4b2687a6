//! `nvstore node`.

use super::Cluster;
use crate::output::note;
use crate::{Error, Result, interrupt};
use nvstore_mirror::Node;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

const POLL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    cluster: Cluster,
    /// Which of the file's nodes this is
    name: String,
    /// Start a new cluster from a copy of this store; for the first node, once
    #[arg(long, value_name = "STORE")]
    seed: Option<PathBuf>,
    /// Do not run: copy the stopped node's data into an ordinary store here
    #[arg(long, value_name = "STORE", conflicts_with = "seed")]
    extract: Option<PathBuf>,
}

pub fn run(Args { cluster, name, seed, extract }: &Args) -> Result<()> {
    let config = cluster.load()?;
    let own = config.node(name)?;
    let named = |error| Error::from(error).during(own.dir.display());
    if let Some(path) = extract {
        return Node::extract(&config, name, path).map_err(named);
    }
    seed.iter().try_for_each(|store| Node::seed(&config, name, store)).map_err(named)?;
    interrupt::catch()?;
    let node = Node::start(&config, name).map_err(named)?;
    let log = |event: String| {
        note(format_args!("{} {event}", humantime::format_rfc3339_millis(SystemTime::now())))
    };
    log(format!(
        "{} listens on {}, and keeps its copy in {}",
        own.name,
        own.address,
        own.dir.display()
    ));
    while interrupt::check().is_ok() {
        node.take_events().into_iter().for_each(log);
        if let Some(failure) = node.failure() {
            return Err(Error::Failed(failure));
        }
        std::thread::sleep(POLL);
    }
    node.stop().map_err(named)
}

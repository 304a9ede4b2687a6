//! A cluster for one cell.

use crate::scratch::Scratch;
use crate::{Error, Result, interrupt};
use nvstore_mirror::{Config, Content, Mode, Node};
use std::time::{Duration, Instant};
use tempfile::TempDir;

pub const SCHEMES: [&str; 8] = [
    "unreplicated",
    "async",
    "sync",
    "sync-flush",
    "sync-disk",
    "sync-secondary",
    "chain",
    "broadcast",
];

/// Far longer than any recovery here takes.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Cluster {
    pub config: Config,
    /// `None` while one is down.
    pub nodes: Vec<Option<Node>>,
    _folders: Vec<TempDir>,
}

impl Cluster {
    /// Starts the nodes of a scheme, and waits for them to agree.
    pub fn start(
        scheme: &str,
        memory: &Scratch,
        disk: &Scratch,
        adjust: impl FnOnce(&mut Config),
    ) -> Result<Self> {
        let mode = scheme.parse().unwrap_or(Mode::Sync);
        let has_three =
            scheme == "sync-secondary" || [Mode::Chain, Mode::Broadcast].contains(&mode);
        let folders = vec![memory.folder()?, disk.folder()?];
        let mut config = Config::local(folders[0].path(), if has_three { 3 } else { 2 })?;
        config.mode = mode;
        if scheme == "sync-disk" {
            let mirror = &mut config.nodes[1];
            mirror.log_dir = Some(std::mem::replace(&mut mirror.dir, folders[1].path().into()));
        }
        adjust(&mut config);
        let start = |node: &nvstore_mirror::NodeConfig| Node::start(&config, &node.name).map(Some);
        let nodes = config.nodes.iter().map(start).collect::<Result<_, _>>()?;
        let cluster = Self { config, nodes, _folders: folders };
        cluster.settle()?;
        // Only after its next tick does a primary in `sync` stop flushing.
        std::thread::sleep(
            cluster.config.failure_timeout / if mode == Mode::Sync { 15 } else { 1000 },
        );
        Ok(cluster)
    }

    pub fn node(&self, index: usize) -> &Node {
        self.nodes[index].as_ref().expect("the node is up")
    }

    pub fn restart(&mut self, index: usize) -> Result<()> {
        self.nodes[index] = Some(Node::start(&self.config, &self.config.nodes[index].name)?);
        Ok(())
    }

    /// Waits until the nodes that are up have the same sync point.
    pub fn settle(&self) -> Result<()> {
        wait_for("the nodes to agree", || {
            let all = Vec::from_iter(self.nodes.iter().flatten().map(Node::status));
            all.iter().all(|status| status.is_ready && status.position == all[0].position)
        })
    }

    /// Fails unless every node that is up holds the same.
    pub fn verify(&self) -> Result<()> {
        self.settle()?;
        let digest = |node: &Node| match self.config.content {
            Content::Region(len) => {
                let mut bytes = vec![0; len as usize];
                node.read_region(0, &mut bytes).map(|()| nvstore_engine_core::checksum(&bytes, 0))
            }
            Content::Store(_) => node.read(|db| {
                let mut sum = 0;
                let mut add = |bytes: &[u8]| sum = nvstore_engine_core::checksum(bytes, sum);
                db.scan("", usize::MAX, |key, value| [key, value].into_iter().for_each(&mut add))
                    .map(|_| sum)
            }),
        };
        let digests = self.nodes.iter().flatten().map(digest).collect::<Result<Vec<_>, _>>()?;
        digests
            .iter()
            .all(|&digest| digest == digests[0])
            .then_some(())
            .ok_or_else(|| Error::failed("the copies differ"))
    }
}

pub fn wait_for(what: &str, mut holds: impl FnMut() -> bool) -> Result<()> {
    let start = Instant::now();
    while !holds() {
        interrupt::check()?;
        if start.elapsed() > PATIENCE {
            return Err(Error::failed(format_args!("gave up waiting for {what}")));
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

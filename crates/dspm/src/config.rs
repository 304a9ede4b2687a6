//! A cluster's settings: one TOML file, the same on every machine.

use crate::{Error, Result};
use bytesize::ByteSize;
use nvstore_net::{Address, Greeting, TlsFiles, settings};
use serde::Deserialize;
use std::path::Path;
use std::time::Duration;

pub use nvstore_net::settings::NodeConfig;

/// The settings of a cluster.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Config {
    /// Nodes of clusters with other names are refused.
    pub cluster: String,
    /// More can be added at the end. The order of those that have run must stay.
    pub nodes: Vec<NodeConfig>,
    /// Members of an etcd cluster, with which the others can go on without a lost node.
    pub etcd: Vec<Address>,
    /// The silence after which a node counts as lost.
    pub failure_timeout: Duration,
    /// How long a call waits for the cluster.
    pub patience: Duration,
    /// Bytes of pages above which a node evicts those of other owners.
    pub capacity: u64,
    /// Whether chunks move to the nodes that use them.
    pub migration: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    cluster: Option<String>,
    #[serde(default)]
    etcd: Vec<Address>,
    #[serde(default, with = "humantime_serde")]
    failure_timeout: Option<Duration>,
    #[serde(default, with = "humantime_serde")]
    patience: Option<Duration>,
    capacity: Option<ByteSize>,
    migration: Option<bool>,
    tls: Option<TlsFiles>,
    #[serde(default)]
    node: Vec<settings::NodeTable>,
}

impl Config {
    /// The defaults, for these nodes.
    pub fn new(nodes: Vec<NodeConfig>) -> Self {
        Self {
            cluster: "nvstore".into(),
            nodes,
            etcd: Vec::new(),
            failure_timeout: Duration::from_secs(1),
            patience: Duration::from_secs(10),
            capacity: u64::MAX,
            migration: true,
        }
    }

    /// Up to 26 nodes named `a`, `b` and so on, on free loopback ports, with directories in `base`.
    pub fn local(base: &Path, nodes: usize) -> Result<Self> {
        Ok(Self::new(settings::local_nodes(base, nodes)?))
    }

    /// Reads a file. Paths in it are relative to its directory.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let (path, file): (_, File) = (path.as_ref(), settings::read(path.as_ref())?);
        let usual = Self::new(settings::nodes(path, file.node, file.tls.as_ref(), 7201));
        let config = Self {
            cluster: file.cluster.map_or(usual.cluster, |name| name.trim().into()),
            etcd: file.etcd,
            failure_timeout: file.failure_timeout.unwrap_or(usual.failure_timeout),
            patience: file.patience.unwrap_or(usual.patience),
            capacity: file.capacity.map_or(usual.capacity, |size| size.as_u64()),
            migration: file.migration.unwrap_or(usual.migration),
            nodes: usual.nodes,
        };
        let named = |cause| Error::invalid(format_args!("{}: {cause}", path.display()));
        config.validate().map(|()| config).map_err(named)
    }

    pub(crate) fn validate(&self) -> Result<()> {
        settings::ensure_cluster(&self.cluster, &self.nodes, self.failure_timeout, self.patience)?;
        match self.nodes.iter().any(|node| node.log_dir.is_some()) {
            true => {
                Err(Error::invalid("log_dir is a setting of a mirror, and not of shared memory"))
            }
            false => Ok(()),
        }
    }

    /// The place in the list of the node with this name.
    pub fn index_of(&self, name: &str) -> Result<usize> {
        Ok(settings::index_of(&self.nodes, name)?)
    }

    /// What its nodes say first, for an endpoint on a network other than TCP.
    pub fn greeting(&self) -> Greeting {
        Greeting { service: "nvstore dspm".into(), version: 1, cluster: self.cluster.clone() }
    }
}

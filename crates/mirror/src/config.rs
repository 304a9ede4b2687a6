//! A cluster's settings: one TOML file, the same on every machine.

use crate::message::{SERVICE, VERSION};
use crate::{Error, MAX_SYNC, Mode, Result};
use bytesize::ByteSize;
use nvstore::{EngineKind, Options};
use nvstore_net::{Address, Endpoint, Greeting, TlsFiles, settings};
use serde::Deserialize;
use std::path::Path;
use std::time::Duration;

pub use nvstore_net::settings::NodeConfig;

/// Any sync point fits in the log twice, even where it has to wrap.
const LEAST_LOG: u64 = 4 * MAX_SYNC as u64;

/// The settings of a cluster.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Config {
    /// Nodes of clusters with other names are refused.
    pub cluster: String,
    /// The first is the first primary, and the second its mirror.
    pub nodes: Vec<NodeConfig>,
    /// What is mirrored.
    pub content: Content,
    /// Takes effect when the cluster is founded, or this node is promoted.
    pub mode: Mode,
    /// Whether a primary with no mirror takes writes, which then have one copy.
    pub alone: bool,
    /// Members of an etcd cluster, for automatic failover.
    pub etcd: Vec<Address>,
    /// The silence after which a node counts as lost.
    pub failure_timeout: Duration,
    /// How long a call waits for the cluster.
    pub patience: Duration,
    /// Bytes of sync points by which a node may fall behind before writers wait. As many are kept
    /// in memory for nodes that return.
    pub max_lag: u64,
    /// Bytes in a new node's log.
    pub log_size: u64,
}

/// What a cluster holds.
#[derive(Debug, Clone)]
pub enum Content {
    /// A store, which each node opens with these options. Its engine has to be NVM-aware.
    Store(Box<Options>),
    /// A plain region of this many bytes.
    Region(u64),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    cluster: Option<String>,
    engine: Option<String>,
    partitions: Option<usize>,
    region: Option<ByteSize>,
    #[serde(default)]
    mode: Mode,
    alone: Option<bool>,
    #[serde(default)]
    etcd: Vec<Address>,
    #[serde(default, with = "humantime_serde")]
    failure_timeout: Option<Duration>,
    #[serde(default, with = "humantime_serde")]
    patience: Option<Duration>,
    max_lag: Option<ByteSize>,
    log_size: Option<ByteSize>,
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
            content: Content::Store(Box::default()),
            mode: Mode::default(),
            alone: true,
            etcd: Vec::new(),
            failure_timeout: Duration::from_secs(1),
            patience: Duration::from_secs(10),
            max_lag: 40 << 20,
            log_size: LEAST_LOG,
        }
    }

    /// Up to 26 nodes named `a`, `b` and so on, on free loopback ports, with directories in `base`.
    pub fn local(base: &Path, nodes: usize) -> Result<Self> {
        Ok(Self::new(settings::local_nodes(base, nodes)?))
    }

    /// Reads a file. Paths in it are relative to its directory.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let config = Self::from_file(settings::read(path)?, path);
        config.map_err(|cause| Error::invalid(format_args!("{}: {cause}", path.display())))
    }

    fn from_file(file: File, path: &Path) -> Result<Self> {
        let usual = Self::new(settings::nodes(path, file.node, file.tls.as_ref(), 7101));
        let content = match (file.region, file.engine, file.partitions) {
            (Some(size), None, None) => Content::Region(size.as_u64()),
            (Some(_), ..) => {
                return Err(Error::invalid("a region has no engine and no partitions"));
            }
            (None, engine, partitions) => {
                let engine = engine.map(|name| name.parse()).transpose()?.unwrap_or_default();
                let options = Options::new().engine(engine).partitions(partitions.unwrap_or(1));
                Content::Store(Box::new(options))
            }
        };
        let config = Self {
            cluster: file.cluster.map_or(usual.cluster, |name| name.trim().into()),
            content,
            mode: file.mode,
            alone: file.alone.unwrap_or(usual.alone),
            etcd: file.etcd,
            failure_timeout: file.failure_timeout.unwrap_or(usual.failure_timeout),
            patience: file.patience.unwrap_or(usual.patience),
            max_lag: file.max_lag.map_or(usual.max_lag, |size| size.as_u64()),
            log_size: file.log_size.map_or(usual.log_size, |size| size.as_u64()),
            nodes: usual.nodes,
        };
        config.validate().map(|()| config)
    }

    pub(crate) fn validate(&self) -> Result<()> {
        settings::ensure_cluster(&self.cluster, &self.nodes, self.failure_timeout, self.patience)?;
        let region = if let Content::Region(size) = self.content { size } else { 1 };
        for (holds, rule) in [
            ((4 << 10..=64 << 30).contains(&self.max_lag), "max_lag is 4 KiB to 64 GiB"),
            ((LEAST_LOG..=64 << 30).contains(&self.log_size), "log_size is 16 MiB to 64 GiB"),
            ((1..=1 << 40).contains(&region), "a region is 1 byte to 1 TiB"),
        ] {
            holds.then_some(()).ok_or_else(|| Error::invalid(rule))?;
        }
        match &self.content {
            Content::Store(options) => ensure_mirrorable(options.checked_engine()?),
            Content::Region(_) => Ok(()),
        }
    }

    /// The node with this name.
    pub fn node(&self, name: &str) -> Result<&NodeConfig> {
        Ok(&self.nodes[settings::index_of(&self.nodes, name)?])
    }

    /// What its nodes say first, for an endpoint on a network other than TCP.
    pub fn greeting(&self) -> Greeting {
        Greeting { service: SERVICE.into(), version: VERSION, cluster: self.cluster.clone() }
    }

    pub(crate) fn endpoint(&self, own: Option<&NodeConfig>) -> Result<Endpoint> {
        Ok(settings::endpoint(&self.nodes, own, self.greeting(), self.failure_timeout)?)
    }
}

pub fn ensure_mirrorable(engine: EngineKind) -> Result<()> {
    engine.is_nvm_aware().then_some(()).ok_or_else(|| {
        Error::invalid(format_args!(
            "the {engine} engine keeps its state in files and volatile memory, and cannot be \
             mirrored; use nvm-inp, nvm-cow or nvm-log (export and import move a store)"
        ))
    })
}

//! What the settings files of all kinds of cluster share.

use crate::testing::free_address;
use crate::{Address, Coordinator, Endpoint, Error, Etcd, Greeting, Result, Tcp, TlsFiles};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

/// Far more than any cluster needs, so that naming a huge file by mistake is only a syntax error.
const FILE_LIMIT: u64 = 1 << 20;

/// The most nodes in a cluster.
pub const MOST_NODES: usize = 64;

/// The settings of one node.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct NodeConfig {
    /// What operators call it.
    pub name: String,
    /// Where it listens.
    pub address: Address,
    /// Where it keeps its copy.
    pub dir: PathBuf,
    /// Where a mirror keeps its log, if that is to be on a faster medium.
    pub log_dir: Option<PathBuf>,
    /// What it shows and trusts. Clients use that of the first node whose files they can read.
    pub tls: Option<TlsFiles>,
}

/// A `[[node]]` table.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NodeTable {
    name: String,
    address: Option<Address>,
    dir: Option<PathBuf>,
    log_dir: Option<PathBuf>,
    tls: Option<TlsFiles>,
}

impl NodeConfig {
    /// A node with its log beside its copy, and no TLS.
    pub fn new(name: &str, address: Address, dir: impl Into<PathBuf>) -> Self {
        Self { name: name.into(), address, dir: dir.into(), log_dir: None, tls: None }
    }
}

/// Reads a TOML file. A fault in it is named with its line.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let shown = path.display();
    let text = std::fs::File::open(path).and_then(|file| io::read_to_string(file.take(FILE_LIMIT)));
    let text = text
        .map_err(|cause| Error::Invalid(format!("cannot read {shown} as UTF-8 text: {cause}")))?;
    toml::from_str(&text).map_err(|error| {
        let before = text.bytes().take(error.span().map_or(0, |span| span.start));
        let line = 1 + before.filter(|&byte| byte == b'\n').count();
        Error::Invalid(format!("{shown}, line {line}: {}", error.message()))
    })
}

/// Refuses a name that would not be plain text in a path, a key or a message.
pub fn ensure_name(of: &str, name: &str) -> Result<()> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    if (1..=64).contains(&name.len()) && name.chars().all(is_plain) {
        return Ok(());
    }
    Err(Error::Invalid(format!("{of} is named {name:?}; use 1 to 64 letters, digits, - and _")))
}

/// The nodes of the file at `path`, to whose directory their own paths are relative.
pub fn nodes(
    path: &Path,
    tables: Vec<NodeTable>,
    tls: Option<&TlsFiles>,
    first_port: u16,
) -> Vec<NodeConfig> {
    let base = path.parent().unwrap_or(path);
    let node = |(port, table): (u16, NodeTable)| NodeConfig {
        address: table.address.unwrap_or(Address::loopback(port)),
        dir: base.join(table.dir.unwrap_or(table.name.trim().into())),
        log_dir: table.log_dir.map(|dir| base.join(dir)),
        tls: table.tls.as_ref().or(tls).map(|files| files.under(base)),
        name: table.name.trim().into(),
    };
    (first_port..=u16::MAX).zip(tables).map(node).collect()
}

/// Up to 26 nodes named `a`, `b` and so on, on free loopback ports, with directories in `base`.
pub fn local_nodes(base: &Path, count: usize) -> Result<Vec<NodeConfig>> {
    let node = |name: String| Ok(NodeConfig::new(&name, free_address()?, base.join(&name)));
    ('a'..='z').take(count).map(String::from).map(node).collect()
}

/// Refuses bad names and times, too few nodes or too many, and two with one name or address.
pub fn ensure_cluster(
    name: &str,
    nodes: &[NodeConfig],
    failure_timeout: Duration,
    patience: Duration,
) -> Result<()> {
    ensure_name("the cluster", name)?;
    for (index, node) in nodes.iter().enumerate().take(MOST_NODES) {
        ensure_name("a node", &node.name)?;
        let clashes = |other: &&NodeConfig| {
            other.name.eq_ignore_ascii_case(&node.name) || other.address == node.address
        };
        if let Some(other) = nodes[..index].iter().find(clashes) {
            let (one, other) = (&other.name, &node.name);
            return Err(Error::Invalid(format!(
                "the nodes {one} and {other} share a name or an address"
            )));
        }
    }
    let (milli, hour, count) = (Duration::from_millis(1), Duration::from_secs(3600), nodes.len());
    Err(Error::Invalid(if !(1..=MOST_NODES).contains(&count) {
        format!("{count} nodes are listed; give 1 to {MOST_NODES} [[node]] tables")
    } else if !(20 * milli..=hour).contains(&failure_timeout) {
        "failure_timeout is 20ms to 1h".into()
    } else if !(milli..=hour).contains(&patience) {
        "patience is 1ms to 1h".into()
    } else {
        return Ok(());
    }))
}

/// The place in the list of the node with this name, in any case.
pub fn index_of(nodes: &[NodeConfig], name: &str) -> Result<usize> {
    nodes.iter().position(|node| node.name.eq_ignore_ascii_case(name.trim())).ok_or_else(|| {
        let names = Vec::from_iter(nodes.iter().map(|node| &*node.name)).join(", ");
        Error::Invalid(format!("there is no node {name:?}; choose from {names}"))
    })
}

/// A node's endpoint on TCP. A client, which is no node, shows the first identity that it can read.
pub fn endpoint(
    nodes: &[NodeConfig],
    own: Option<&NodeConfig>,
    greeting: Greeting,
    patience: Duration,
) -> Result<Endpoint> {
    let identities =
        own.map_or(nodes, std::slice::from_ref).iter().filter_map(|node| node.tls.as_ref());
    let tls = identities
        .map(TlsFiles::load)
        .reduce(|first, next| first.or_else(|error| next.or(Err(error))));
    let endpoint = Endpoint::new(Arc::new(Tcp), tls.transpose()?, greeting, patience);
    nodes.iter().try_for_each(|node| endpoint.ensure_safe(&node.address)).map(|()| endpoint)
}

/// The coordinator that these members make, if there are any.
pub fn etcd(
    endpoint: &Endpoint,
    members: &[Address],
    prefix: String,
    patience: Duration,
) -> Result<Option<Arc<dyn Coordinator>>> {
    let etcd = (!members.is_empty()).then(|| Etcd::new(endpoint, members, prefix, patience));
    Ok(etcd.transpose()?.map(|etcd| Arc::new(etcd) as _))
}

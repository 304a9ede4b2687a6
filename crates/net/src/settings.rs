//! What the settings files of all kinds of cluster share.

use crate::{Address, Error, Result};
use serde::de::DeserializeOwned;
use std::io::{self, Read};
use std::path::Path;

/// Far more than any cluster needs, so that naming a huge file by mistake is only a syntax error.
const FILE_LIMIT: u64 = 1 << 20;

/// The most nodes in a cluster.
pub const MOST_NODES: usize = 64;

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

/// Refuses too few nodes, too many, and two with one name or address.
pub fn ensure_nodes<'a>(nodes: impl Iterator<Item = (&'a str, &'a Address)>) -> Result<()> {
    let nodes = Vec::from_iter(nodes);
    if !(1..=MOST_NODES).contains(&nodes.len()) {
        let count = nodes.len();
        return Err(Error::Invalid(format!(
            "{count} nodes are listed; give 1 to {MOST_NODES} [[node]] tables"
        )));
    }
    for (index, &(name, address)) in nodes.iter().enumerate() {
        ensure_name("a node", name)?;
        let clashes =
            |other: &&(&str, &Address)| other.0.eq_ignore_ascii_case(name) || other.1 == address;
        if let Some((other, _)) = nodes[..index].iter().find(clashes) {
            return Err(Error::Invalid(format!(
                "the nodes {other} and {name} share a name or an address"
            )));
        }
    }
    Ok(())
}

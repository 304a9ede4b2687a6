//! What a node says of itself.

use crate::{Epoch, Mode, Position};
use nvstore_net::Address;
use serde::{Deserialize, Serialize};

/// One node's view.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// Its name.
    pub name: String,
    /// What it believes that it is. Of two primaries, the one with the higher epoch is right.
    pub role: Role,
    /// The newest that it knows.
    pub epoch: Epoch,
    /// The cluster's mode in that epoch.
    pub mode: Mode,
    /// Where the primary of that epoch listens.
    pub primary: Option<Address>,
    /// Its last sync point, if its files are those of one.
    pub position: Option<Position>,
    /// Whether it takes writes, or is being fed sync points.
    pub is_ready: bool,
    /// The same in words, with the cause if it is not.
    pub state: String,
    /// The nodes that it feeds.
    pub followers: Vec<Follower>,
    /// Bytes of sync points that it has been sent since it started.
    pub streamed_bytes: u64,
    /// And of copies.
    pub copied_bytes: u64,
}

/// A node's part in its cluster.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// It has not heard of a cluster yet.
    None,
    /// It takes the writes.
    Primary,
    /// Commits wait for it.
    Mirror,
    /// It is fed in the background.
    Backup,
}

/// A node that another feeds.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Follower {
    /// Its name.
    pub name: String,
    /// Bytes of sync points that it has yet to acknowledge, or `None` during a copy.
    pub lag_bytes: Option<u64>,
}

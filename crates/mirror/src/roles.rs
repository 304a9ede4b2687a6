//! Who does what in a cluster, and where a copy stands in its history.

use nvstore_net::Address;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::str::FromStr;

/// What a commit waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Mode {
    /// The primary's own flush, and the mirror's log.
    #[default]
    SyncFlush,
    /// The mirror's log alone. The primary flushes only while it has no mirror.
    Sync,
    /// The primary's own flush alone, so a failover can lose the last commits.
    Async,
    /// A baseline: as `SyncFlush`, but the mirror first waits for its backups.
    Chain,
    /// A baseline: as `SyncFlush`, but the primary feeds every node and waits for all.
    Broadcast,
}

/// Orders the configurations of a cluster.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default, Serialize, Deserialize)]
pub struct Epoch {
    /// Counts primaries.
    pub term: u32,
    /// Counts one primary's changes of mirror.
    pub revision: u32,
}

/// Names a sync point, and so all the bytes of a copy that has it as its last.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
pub struct Position {
    /// When it was made.
    pub epoch: Epoch,
    /// Random for each time that a primary opens its data, since history may branch there.
    pub run: u64,
    /// One more than the point before.
    pub number: u64,
}

/// A node. One that has lost its directory is another member, and inherits no role.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    pub address: Address,
    pub id: u64,
}

/// One configuration. Every node that it does not name is a backup.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roles {
    /// Random for each cluster that was ever founded.
    pub store: u64,
    pub epoch: Epoch,
    pub mode: Mode,
    pub primary: Member,
    pub mirror: Option<Member>,
}

impl Mode {
    /// Every mode.
    pub const ALL: [Self; 5] =
        [Self::SyncFlush, Self::Sync, Self::Async, Self::Chain, Self::Broadcast];

    /// The name that users choose it by.
    pub fn name(self) -> &'static str {
        ["sync-flush", "sync", "async", "chain", "broadcast"][self as usize]
    }
}

impl Roles {
    pub fn is_mirror(&self, member: &Member) -> bool {
        self.mirror.as_ref().is_some_and(|mirror| mirror.id == member.id)
    }

    /// The node that feeds this one, if any does.
    pub fn upstream_of(&self, member: &Member) -> Option<&Member> {
        let is_other = |other: &&Member| other.id != member.id && other.address != member.address;
        let primary = Some(&self.primary).filter(is_other)?;
        let mirror = self.mirror.as_ref().filter(|_| self.mode != Mode::Broadcast);
        mirror.filter(is_other).or(Some(primary))
    }

    pub fn with_mirror(&self, mirror: Option<Member>) -> Self {
        let epoch = Epoch { revision: self.epoch.revision.saturating_add(1), ..self.epoch };
        Self { epoch, mirror, ..self.clone() }
    }

    pub fn with_primary(&self, primary: Member, mode: Mode) -> Self {
        let epoch = Epoch { term: self.epoch.term.saturating_add(1), revision: 0 };
        Self { store: self.store, epoch, mode, primary, mirror: None }
    }
}

impl FromStr for Mode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let named = |mode: &Self| mode.name().eq_ignore_ascii_case(text.trim());
        Self::ALL.into_iter().find(named).ok_or_else(|| {
            format!("unknown mode {text:?}; choose from {}", Self::ALL.map(Self::name).join(", "))
        })
    }
}

impl TryFrom<String> for Mode {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Mode> for String {
    fn from(mode: Mode) -> Self {
        mode.name().into()
    }
}

impl fmt::Display for Epoch {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}.{}", self.term, self.revision)
    }
}

impl fmt::Display for Member {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} ({})", self.name, self.address)
    }
}

impl fmt::Display for Roles {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mirror = self.mirror.as_ref().map_or("nobody", |mirror| &mirror.name);
        write!(out, "epoch {}: {} is primary, {mirror} is mirror", self.epoch, self.primary.name)
    }
}

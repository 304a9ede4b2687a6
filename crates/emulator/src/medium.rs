//! The kinds of storage that a directory can be on.

use std::fmt;

/// What a region's fence does, and so what a commit survives.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Medium {
    /// A file on a DAX filesystem, mapped with `MAP_SYNC`.
    Dax {
        /// The platform flushes its caches on power loss, so lines need no flush.
        eadr: bool,
    },
    /// A device-DAX character device.
    DeviceDax {
        /// The platform flushes its caches on power loss, so lines need no flush.
        eadr: bool,
    },
    /// A file in memory: the stand-in for DAX.
    Tmpfs,
    /// Any other file: written with `pwrite` and fenced with a sync.
    Disk,
}

impl Medium {
    /// The worst event that an acknowledged commit outlives.
    pub fn survives(self) -> &'static str {
        match self {
            Self::Tmpfs => "a process crash, but not power loss",
            _ => "power loss",
        }
    }
}

impl fmt::Display for Medium {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Dax { eadr: false } => "DAX",
            Self::Dax { eadr: true } => "DAX with eADR",
            Self::DeviceDax { eadr: false } => "device DAX",
            Self::DeviceDax { eadr: true } => "device DAX with eADR",
            Self::Tmpfs => "tmpfs",
            Self::Disk => "disk",
        })
    }
}

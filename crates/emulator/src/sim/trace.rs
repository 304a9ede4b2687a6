//! The steps that a simulated directory records.

use crate::Site;

/// A file, whatever its name is at the time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId(pub usize);

/// The way that written bytes travel.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Via {
    /// Through the processor's cache: durable after a flush and a fence.
    Cache,
    /// Around it: durable after a fence.
    NonTemporal,
    /// Through the page cache: durable after the file's sync.
    PageCache,
}

/// One change to a directory, or one request that changes be durable.
#[derive(Debug, Clone, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Step {
    /// A new, empty file got a name.
    Create { name: String, file: FileId },
    /// A file's name changed.
    Rename { from: String, to: String },
    /// A name was removed.
    Remove { name: String },
    /// The directory was synced.
    SyncNames { site: Site },
    /// A file was cut short, or lengthened with zeros.
    Resize { file: FileId, len: usize },
    /// Bytes were written. They may lengthen the file.
    Write { file: FileId, offset: usize, bytes: Vec<u8>, via: Via, site: Site },
    /// The lines that hold some bytes were flushed.
    Flush { file: FileId, offset: usize, len: usize, site: Site },
    /// Flushes and non-temporal writes were fenced.
    Fence { site: Site },
    /// A file's length and page cache were synced.
    Sync { file: FileId, site: Site },
    /// Only these bytes of a file were synced.
    SyncRange { file: FileId, offset: usize, len: usize, site: Site },
    /// A file's sync failed: its dirty pages stay readable, and no later sync writes them.
    SyncFailed { file: FileId },
}

impl Step {
    /// The place that asked for this step, if it is a flush, fence or sync.
    pub fn ordering_site(&self) -> Option<Site> {
        match self {
            Self::SyncNames { site }
            | Self::Flush { site, .. }
            | Self::Fence { site }
            | Self::Sync { site, .. }
            | Self::SyncRange { site, .. } => Some(site),
            _ => None,
        }
    }
}

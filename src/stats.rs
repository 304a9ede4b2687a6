//! What a store is, and how much it holds.

use crate::{EngineKind, Footprint, Medium, Result};
use nvstore_emulator::Storage;

/// The answer of [`Db::stats`](crate::Db::stats).
///
/// ```
/// # let dir = tempfile::tempdir().unwrap();
/// # let db = nvstore::Db::open(dir.path())?;
/// let stats = db.stats()?;
/// println!("{} on {}: a commit survives {}", stats.engine, stats.medium, stats.medium.survives());
/// assert!(stats.file_bytes < 4 << 20);
/// # Ok::<(), nvstore::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The store's engine.
    pub engine: EngineKind,
    /// How many partitions it has.
    pub partitions: usize,
    /// What it is on, and so what a commit [survives](Medium::survives).
    pub medium: Medium,
    /// The length of all its files.
    pub file_bytes: u64,
    /// Its files and its caches together, by purpose.
    pub footprint: Footprint,
}

impl Stats {
    pub(crate) fn new(
        engine: EngineKind,
        partitions: usize,
        storage: &Storage,
        footprint: Footprint,
    ) -> Result<Self> {
        // A writer may remove a file between the listing and the look at it.
        let files = storage.list()?.into_iter().filter_map(|name| storage.open_file(&name).ok());
        let file_bytes = files.map(|file| file.len()).sum();
        Ok(Self { engine, partitions, medium: storage.medium(), file_bytes, footprint })
    }
}

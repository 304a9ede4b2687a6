//! How a store is opened.

use crate::store::{Directory, Store};
use crate::{Db, EngineKind, Result};
use nvstore_engine_core::Config;
use std::path::Path;

/// Settings for opening a [`Db`]. The defaults suit most programs.
///
/// ```
/// use nvstore::{EngineKind, Options};
///
/// # let dir = tempfile::tempdir().unwrap();
/// let db = Options::new().engine(EngineKind::NvmCow).max_size(1 << 30).open(dir.path())?;
/// # Ok::<(), nvstore::Error>(())
/// ```
#[derive(Debug, Clone, Default)]
#[must_use = "options do nothing until `open`"]
pub struct Options {
    pub(crate) engine: EngineKind,
    pub(crate) config: Config,
}

impl Options {
    /// The defaults: `nvm-inp`, no size limit.
    pub fn new() -> Self {
        Self::default()
    }

    /// The engine of a new store. An existing store keeps its own.
    pub fn engine(self, engine: EngineKind) -> Self {
        Self { engine, ..self }
    }

    /// Bytes of storage past which writes give [`Error::Full`](crate::Error::Full).
    pub fn max_size(mut self, bytes: u64) -> Self {
        self.config.max_size = bytes;
        self
    }

    /// Opens the store in the directory `path`, or creates it there if the directory is missing
    /// or empty.
    pub fn open(self, path: impl AsRef<Path>) -> Result<Db> {
        Store::open(Directory::lock(path.as_ref())?, &self).map(Db::new)
    }
}

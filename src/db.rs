//! The handle to an open store.

use crate::key::TableId;
use crate::store::Store;
use crate::{Options, Result, Table};
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

/// An open store. Clones share it, and it closes when the last is dropped.
///
/// It dereferences to its default [`Table`], where `get`, `put` and the rest are.
#[derive(Clone, Debug)]
pub struct Db(Table);

impl Db {
    /// Opens the store in the directory `path` with default [`Options`], creating it if missing.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Options::new().open(path)
    }

    pub(crate) fn new(store: Store) -> Self {
        Self(Table { store: Arc::new(store), id: TableId::DEFAULT })
    }

    /// Reads the whole store, and fails on any damage or leaked space.
    pub fn check(&self) -> Result<()> {
        self.0.store.check()
    }
}

impl Deref for Db {
    type Target = Table;

    #[inline]
    fn deref(&self) -> &Table {
        &self.0
    }
}

//! A directory whose files another crate keeps.

use crate::backend::{Directory, Memory, Open, RawFile};
use crate::{Access, Error, Medium, Result, Site};
use std::sync::Arc;

/// The files behind [`Storage::of_files`](crate::Storage::of_files). A change of names is durable
/// when its call returns.
pub trait FileSystem: Send + Sync {
    /// Makes an empty file, in place of any that has the name.
    fn create(&self, name: &str) -> Result<Box<dyn RawFile>>;
    /// Opens a file. A missing one is [`Error::Corrupt`].
    fn open(&self, name: &str) -> Result<Box<dyn RawFile>>;
    /// Every name.
    fn list(&self) -> Result<Vec<String>>;
    /// Atomically gives a file another name, replacing any file that had it.
    fn rename(&self, from: &str, to: &str) -> Result<()>;
    /// Removes a name. The file's open handles go on working.
    fn remove(&self, name: &str) -> Result<()>;
}

pub(crate) struct Files {
    pub system: Arc<dyn FileSystem>,
    pub host: Arc<dyn Directory>,
}

impl Directory for Files {
    fn medium(&self) -> Medium {
        Medium::Disk
    }

    fn file(&self, name: &str, open: Open, _: Access) -> Result<Box<dyn RawFile>> {
        match open {
            Open::Existing => self.system.open(name),
            Open::Empty => self.system.create(name),
        }
    }

    fn memory(&self, _: &str, _: Open, _: Access) -> Result<(Box<dyn Memory>, Medium)> {
        Err(Error::Unsupported("an NVM-aware engine on files that cannot be mapped".into()))
    }

    fn volatile(&self) -> Result<Box<dyn Memory>> {
        self.host.volatile()
    }

    fn list(&self) -> Result<Vec<String>> {
        self.system.list()
    }

    fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.system.rename(from, to)
    }

    fn remove(&self, name: &str) -> Result<()> {
        self.system.remove(name)
    }

    fn sync(&self, _: Site) -> Result<()> {
        Ok(())
    }

    fn entropy(&self) -> u64 {
        self.host.entropy()
    }
}

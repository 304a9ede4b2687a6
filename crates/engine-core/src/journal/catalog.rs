//! The files of a store: which are live, and the order in which they come and go.

use super::identity::{FileId, Magic};
use super::manifest::{self, Manifest};
use super::sealed::Shelf;
use crate::{Error, Result};
use nvstore_emulator::{Access, File, Storage};
use std::collections::BTreeSet;
use std::sync::Arc;

/// A file of zeros that holds disk space for maintenance.
const SPARE: &str = "spare";

pub struct Catalog {
    pub storage: Storage,
    pub shelf: Arc<Shelf>,
    /// The manifest on the medium.
    pub manifest: Manifest,
    next_id: FileId,
    /// Files that exist and that the manifest does not list.
    unlisted: BTreeSet<String>,
    spare: Option<File>,
    poisoned: bool,
}

impl Catalog {
    /// Reads the manifest, without writing anything.
    pub fn open(storage: &Storage, magic: Magic) -> Result<Self> {
        let names = storage.list()?;
        let is_store = names
            .iter()
            .any(|name| name == manifest::NAME || name == SPARE || FileId::is_name(name));
        let manifest = match is_store {
            true => Manifest::read(storage, magic)?,
            false => Manifest::empty(magic, storage.entropy()),
        };
        let listed = manifest.names();
        let is_orphan = |name: &String| {
            name == manifest::DRAFT_NAME || FileId::is_name(name) && !listed.contains(name)
        };
        Ok(Self {
            storage: storage.clone(),
            shelf: Shelf::new(storage),
            next_id: manifest.next_id,
            unlisted: names.into_iter().filter(is_orphan).collect(),
            spare: (!manifest.segments.is_empty()).then(|| storage.open_file(SPARE)).transpose()?,
            manifest,
            poisoned: false,
        })
    }

    pub fn is_read_only(&self) -> bool {
        self.storage.access() == Access::ReadOnly
    }

    /// Makes the manifest durable, creating it if the store is new, and removes orphans.
    pub fn recover(&mut self) -> Result<()> {
        let orphans = self.unlisted.clone();
        if self.spare.is_some() {
            self.settle(orphans)
        } else {
            // The manifest comes before every other file, so a file without one is damage.
            self.replace(self.manifest.clone())?;
            orphans.into_iter().for_each(|name| self.remove(name));
            self.spare = Some(self.storage.create_file(SPARE)?);
            Ok(())
        }
    }

    /// Takes the next number for a file that is about to be made under `name(id)`.
    pub fn allot(&mut self, name: fn(FileId) -> String) -> FileId {
        let id = self.next_id;
        self.next_id.0 = id.0.wrapping_add(1);
        self.unlisted.insert(name(id));
        id
    }

    /// Atomically and durably replaces the manifest, then removes the files that left it.
    pub fn replace(&mut self, mut next: Manifest) -> Result<()> {
        self.ensure_writable()?;
        next.next_id = self.next_id;
        if let Err(error) = self.spending_spare(|storage| next.write_draft(storage)) {
            self.remove(manifest::DRAFT_NAME.into());
            return Err(error);
        }
        let (before, after) = (self.manifest.names(), next.names());
        if !after.is_subset(&before) {
            // Orders the names of new files before the manifest that lists them.
            self.storage.sync_names()?;
        }
        let renamed = self.storage.rename(manifest::DRAFT_NAME, manifest::NAME);
        self.poisoned = !matches!(renamed, Ok(()) | Err(Error::Full));
        renamed?;
        self.manifest = next;
        self.unlisted.retain(|name| !after.contains(name) && name != manifest::DRAFT_NAME);
        self.settle(&before - &after)
    }

    fn settle(&mut self, dead: BTreeSet<String>) -> Result<()> {
        // Orders the manifest's rename before removals and commits that rely on it.
        self.storage.sync_names()?;
        dead.into_iter().for_each(|name| self.remove(name));
        Ok(())
    }

    /// Removes a file that the manifest does not list. One that stays goes at the next open.
    pub fn remove(&mut self, name: String) {
        if !self.poisoned && self.storage.remove(&name).is_ok() {
            self.unlisted.remove(&name);
        } else {
            self.unlisted.insert(name);
        }
    }

    /// Runs `work`, and once more with the spare space given up if the disk is full.
    pub fn spending_spare<T>(&mut self, mut work: impl FnMut(&Storage) -> Result<T>) -> Result<T> {
        match work(&self.storage) {
            Err(Error::Full) if self.spare_len() > 0 => {
                self.resize_spare(0)?;
                work(&self.storage)
            }
            outcome => outcome,
        }
    }

    #[inline]
    pub fn spare_len(&self) -> u64 {
        self.spare.as_ref().map_or(0, File::len)
    }

    pub fn resize_spare(&mut self, len: u64) -> Result<()> {
        self.spare.as_mut().ok_or(Error::ReadOnly)?.resize(len)
    }

    #[inline]
    pub fn ensure_writable(&self) -> Result<()> {
        self.storage.ensure_writable()?;
        if self.poisoned { Err(Error::Poisoned) } else { Ok(()) }
    }

    pub fn poison(&mut self) {
        self.poisoned = true;
    }

    /// Verifies the stored manifest, and that the files are exactly those accounted for.
    pub fn check(&self) -> Result<()> {
        let listed = self.manifest.names();
        if !listed.is_empty()
            && Manifest::read(&self.storage, self.manifest.magic)? != self.manifest
        {
            return Err(Error::corrupt("the manifest has changed under the open store"));
        }
        let present: BTreeSet<String> =
            self.storage.list()?.into_iter().filter(|name| FileId::is_name(name)).collect();
        match present.symmetric_difference(&listed).find(|name| !self.unlisted.contains(*name)) {
            Some(name) if listed.contains(name) => {
                Err(Error::corrupt(format!("{name} is missing")))
            }
            Some(name) => Err(Error::corrupt(format!("{name} belongs to nothing"))),
            None => Ok(()),
        }
    }
}

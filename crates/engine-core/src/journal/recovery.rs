//! Opening a journal: first its manifest, then its log.

use super::catalog::Catalog;
use super::segment::Segment;
use super::{DataFile, FileId, Journal, Magic, Op};
use crate::{Config, Error, Result};
use nvstore_emulator::Storage;

/// A journal whose manifest has been read and whose log has not. Nothing has been written yet.
pub struct Recovery {
    catalog: Catalog,
    config: Config,
}

impl Recovery {
    /// Reads the manifest that the engine with this `magic` wrote. A storage with no journal in
    /// it reads as an empty one.
    pub fn begin(storage: &Storage, config: &Config, magic: Magic) -> Result<Self> {
        Ok(Self { catalog: Catalog::open(storage, magic)?, config: config.clone() })
    }

    /// The payload last given to [`Journal::publish`]; empty in a new store.
    pub fn payload(&self) -> &[u8] {
        &self.catalog.manifest.payload
    }

    /// Opens the files last given to [`Journal::publish`], in the same order.
    pub fn files(&self) -> impl Iterator<Item = Result<DataFile>> {
        let Catalog { storage, manifest, shelf, .. } = &self.catalog;
        manifest.files.iter().map(|listing| {
            let id = FileId(listing.id.get());
            let file = storage.open_file(&id.data_name())?;
            if file.len() != listing.len.get() {
                let (name, found, len) = (file.name(), file.len(), listing.len);
                return Err(Error::corrupt(format!("{name} has {found} bytes instead of {len}")));
            }
            Ok(DataFile { id, stamp: manifest.stamp(id), file, shelf: shelf.clone() })
        })
    }

    /// Passes every logged write to `apply`, oldest first. Then, unless the storage is read-only,
    /// makes what was replayed durable, removes orphans, and creates the store if it is new.
    pub fn replay(self, mut apply: impl FnMut(Op) -> Result<()>) -> Result<Journal> {
        let Self { mut catalog, config } = self;
        let mut active = None;
        for &seal in &catalog.manifest.segments {
            let stamp = catalog.manifest.stamp(FileId(seal.id.get()));
            active = Some(Segment::replay(&catalog.storage, seal, stamp, &mut apply)?);
        }
        let remains = active.as_ref().map(Segment::inspect_tail).transpose()?.flatten();
        if catalog.is_read_only() {
            return Ok(Journal::new(catalog, active, &config));
        }
        catalog.recover()?;
        let mut journal = Journal::new(catalog, active, &config);
        match &mut journal.active {
            Some(active) => active.repair(remains)?,
            None => drop(journal.rotate()?),
        }
        Ok(journal)
    }
}

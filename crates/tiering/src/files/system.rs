//! Shows the volumes as the files of one directory, and measures their use.

use super::catalog::{DATA, Entry};
use super::volume::Volume;
use super::{Shared, lock};
use crate::{Error, Request, Result};
use nvstore_emulator::{FileSystem, RawFile, Site};
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Instant;

pub struct System {
    pub shared: Arc<Shared>,
    pub volumes: Arc<Mutex<BTreeMap<u64, Arc<Volume>>>>,
    /// Whether this is the directory of the one store that may be open.
    pub is_stores: bool,
}

impl Drop for System {
    fn drop(&mut self) {
        self.shared.has_store.fetch_and(!self.is_stores, SeqCst);
    }
}

struct Handle(Arc<Volume>);

impl System {
    /// Changes the names, and deletes the volume that loses its own.
    fn relink(
        &self,
        new: Option<Arc<Volume>>,
        edit: impl FnOnce(&mut BTreeMap<String, Entry>) -> Result<Option<Entry>>,
    ) -> Result<()> {
        let mut volumes = lock(&self.volumes);
        let unlinked = lock(&self.shared.catalog).change(edit)??;
        volumes.extend(new.map(|volume| (volume.id, volume)));
        unlinked.and_then(|entry| volumes.remove(&entry.id)).inspect(|volume| volume.delete());
        Ok(())
    }
}

impl FileSystem for System {
    fn create(&self, name: &str) -> Result<Box<dyn RawFile>> {
        let id = lock(&self.shared.catalog).new_id();
        let file_name = lock(&self.shared.catalog).file_name(id, DATA);
        let create = |index: usize| {
            let storage = &self.shared.tiers[index].storage;
            storage
                .create_file(&file_name)
                .and_then(|file| storage.sync_names().map(|()| (index, file)))
        };
        // The tier that was chosen may have filled up or gone since.
        let (index, file) =
            create(self.shared.new_volumes_tier.load(Relaxed)).or_else(|_| create(0))?;
        let (tier, volume) =
            (&self.shared.tiers[index], Arc::new(Volume::new(&self.shared, id, index, file)));
        let entry = Entry { id, tier: tier.name.clone(), moving_to: None, has_redirected: false };
        self.relink(Some(volume.clone()), |entries| Ok(entries.insert(name.into(), entry)))?;
        Ok(Box::new(Handle(volume)))
    }

    fn open(&self, name: &str) -> Result<Box<dyn RawFile>> {
        let volumes = lock(&self.volumes);
        let id = lock(&self.shared.catalog).entries().get(name).ok_or_else(|| missing(name))?.id;
        Ok(Box::new(Handle(volumes[&id].clone())))
    }

    fn list(&self) -> Result<Vec<String>> {
        Ok(lock(&self.shared.catalog).entries().keys().cloned().collect())
    }

    fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.relink(None, |entries| {
            let entry = entries.remove(from).ok_or_else(|| missing(from))?;
            Ok(entries.insert(to.into(), entry))
        })
    }

    fn remove(&self, name: &str) -> Result<()> {
        self.relink(None, |entries| entries.remove(name).map(Some).ok_or_else(|| missing(name)))
    }
}

impl Handle {
    fn metered(&self, request: Request, work: impl FnOnce() -> Result<()>) -> Result<()> {
        self.0.shared.listener.get().inspect(|listener| listener(self.0.id, &request));
        let spent = timed(work)?;
        lock(&self.0.meter).observe(&request, spent);
        Ok(())
    }
}

impl RawFile for Handle {
    fn len(&self) -> Result<u64> {
        Ok(self.0.len())
    }

    fn read(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        self.metered(Request::covering(offset, into.len() as u64, false), || {
            self.0.read(offset, into)
        })
    }

    fn write(&self, offset: u64, bytes: &[u8], _: Site) -> Result<()> {
        self.metered(Request::covering(offset, bytes.len() as u64, true), || {
            self.0.write(offset, bytes)
        })
    }

    fn resize(&self, len: u64) -> Result<()> {
        self.0.resize(len)
    }

    fn sync(&self, _: Site) -> Result<()> {
        timed(|| self.0.sync()).map(|spent| lock(&self.0.meter).wait(spent))
    }
}

/// In microseconds.
pub fn timed(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work().map(|()| start.elapsed().as_secs_f64() * 1e6)
}

fn missing(name: &str) -> Error {
    Error::corrupt(format_args!("{name} is missing"))
}

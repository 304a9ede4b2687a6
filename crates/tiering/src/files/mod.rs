//! Volumes on real directories, which move while they are read and written.

mod balance;
mod bitmap;
mod catalog;
mod sealed;
mod system;
mod volume;

use crate::{Error, Request, Result};
use catalog::Catalog;
use nvstore::{Db, Options};
use nvstore_emulator::{Access, Storage, lock};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;
use volume::Volume;

/// [`Tiers::move_volume`] copies and syncs this many blocks at a time, and then lets others in.
const STEP: u64 = 1024;
const BREATH: Duration = Duration::from_micros(100);

type Listener = Box<dyn Fn(u64, &Request) + Send + Sync>;

/// A set of volumes, each on one of several named directories.
pub struct Tiers {
    shared: Arc<Shared>,
    /// Locked before a volume is, which is locked before the catalog.
    volumes: Arc<Mutex<BTreeMap<u64, Arc<Volume>>>>,
    balancer: Mutex<Option<balance::Balancer>>,
    trusts_tmpfs: bool,
}

struct Shared {
    tiers: Vec<Shelf>,
    catalog: Mutex<Catalog>,
    listener: OnceLock<Listener>,
    new_volumes_tier: AtomicUsize,
    has_store: AtomicBool,
}

struct Shelf {
    name: String,
    storage: Storage,
    /// For a real directory, the handle that holds its lock.
    directory: Option<std::fs::File>,
}

/// Where a volume is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct VolumeStatus {
    /// Its name.
    pub name: String,
    /// Its length in bytes.
    pub len: u64,
    /// The tier that it is on, or is leaving.
    pub tier: String,
    /// The tier that it is moving to, and the blocks that are still to go.
    pub moving: Option<(String, u64)>,
}

impl Tiers {
    /// Opens and locks directories that exist, each with its name as a tier. New volumes start on
    /// the first. Moves that were under way go on with [`resume`](Self::resume).
    pub fn open<P: AsRef<Path>>(tiers: &[(&str, P)]) -> Result<Self> {
        let shelf = |(name, path): &(&str, P)| {
            let path = path.as_ref();
            let (storage, handle) = Storage::open_with_handle(path, Access::ReadWrite)?;
            handle.try_lock().map_err(|cause| match cause {
                std::fs::TryLockError::Error(cause) => Error::io("lock a tier", cause),
                _ => Error::Invalid(format!("{} is in use, or is named twice", path.display())),
            })?;
            Ok(Shelf { name: name.to_string(), storage, directory: Some(handle) })
        };
        Self::on(tiers.iter().map(shelf).collect::<Result<_>>()?)
    }

    /// The same over any storages, such as the crash lab's. Nothing is locked.
    pub fn over(tiers: Vec<(String, Storage)>) -> Result<Self> {
        Self::on(Vec::from_iter(tiers.into_iter().map(|(name, storage)| Shelf {
            name,
            storage,
            directory: None,
        })))
    }

    fn on(tiers: Vec<Shelf>) -> Result<Self> {
        let names = BTreeSet::from_iter(tiers.iter().map(|tier| &tier.name));
        if tiers.is_empty() || names.len() < tiers.len() {
            return Err(Error::Invalid("give one tier or more, each with its own name".into()));
        }
        let catalog = Catalog::open(&tiers)?;
        let entries = Vec::from_iter(catalog.entries().values().cloned());
        let shared = Arc::new(Shared {
            tiers,
            catalog: catalog.into(),
            listener: OnceLock::new(),
            new_volumes_tier: 0.into(),
            has_store: false.into(),
        });
        let open = |entry: catalog::Entry| Ok((entry.id, Arc::new(Volume::open(&shared, &entry)?)));
        let volumes = entries.into_iter().map(open).collect::<Result<_>>()?;
        lock(&shared.catalog).sweep(&shared.tiers)?;
        Ok(Self {
            shared,
            volumes: Arc::new(Mutex::new(volumes)),
            balancer: Mutex::default(),
            trusts_tmpfs: false,
        })
    }

    /// Opens the store whose files are the volumes, or makes one. Its engine has to be a traditional one.
    pub fn open_store(&self, options: Options) -> Result<Db> {
        if self.shared.has_store.swap(true, SeqCst) {
            return Err(Error::Locked);
        }
        options.open_in(self.directory(true))
    }

    /// A directory whose files are the volumes, for direct use.
    pub fn storage(&self) -> Storage {
        self.directory(false)
    }

    fn directory(&self, is_stores: bool) -> Storage {
        let system = system::System {
            shared: self.shared.clone(),
            volumes: self.volumes.clone(),
            is_stores,
        };
        Storage::of_files(Arc::new(system), &self.shared.tiers[0].storage)
    }

    /// Every volume, by name.
    pub fn volumes(&self) -> Vec<VolumeStatus> {
        Vec::from_iter(self.all().into_iter().map(|(name, volume)| volume.status(name)))
    }

    /// Moves a volume, and returns when it is there. Other threads can use it meanwhile. If the
    /// destination is full or goes missing, the move ends and the volume is whole where it was.
    pub fn move_volume(&self, volume: &str, tier: &str) -> Result<()> {
        self.carry(&*self.volume(volume)?, self.shared.tier(tier)?)
    }

    /// The same for every volume. New ones start there too, until the set is closed.
    pub fn move_all(&self, tier: &str) -> Result<()> {
        let to = self.shared.tier(tier)?;
        self.shared.new_volumes_tier.store(to, Relaxed);
        self.all().iter().try_for_each(|(_, volume)| self.carry(volume, to))
    }

    fn carry(&self, volume: &Volume, to: usize) -> Result<()> {
        volume.begin_move(to).and_then(|()| finish(volume))?;
        let stopped = || format!("the move to {:?} has been stopped", self.shared.tiers[to].name);
        if volume.tier() == to || volume.is_deleted() {
            Ok(())
        } else {
            Err(Error::Unavailable(stopped()))
        }
    }

    /// Starts a lazy move: writes go to `tier` from now on, and nothing is copied yet.
    pub fn begin_move(&self, volume: &str, tier: &str) -> Result<()> {
        self.volume(volume)?.begin_move(self.shared.tier(tier)?)
    }

    /// Copies up to `blocks` of a moving volume, durably, and says whether its move is over.
    pub fn copy(&self, volume: &str, blocks: u64) -> Result<bool> {
        self.volume(volume)?.copy(blocks)
    }

    /// Ends a volume's move, and brings back what has been written to the destination.
    pub fn cancel_move(&self, volume: &str) -> Result<()> {
        self.volume(volume)?.cancel_move()
    }

    /// Finishes every move that is under way.
    pub fn resume(&self) -> Result<()> {
        self.all().iter().try_for_each(|(_, volume)| finish(volume))
    }

    pub(crate) fn listen(&self, listener: impl Fn(u64, &Request) + Send + Sync + 'static) {
        self.shared.listener.get_or_init(|| Box::new(listener));
    }

    fn all(&self) -> Vec<(String, Arc<Volume>)> {
        let (volumes, catalog) = (lock(&self.volumes), lock(&self.shared.catalog));
        let entries = catalog.entries().iter();
        Vec::from_iter(entries.map(|(name, entry)| (name.clone(), volumes[&entry.id].clone())))
    }

    fn volume(&self, name: &str) -> Result<Arc<Volume>> {
        let volumes = lock(&self.volumes);
        let id = lock(&self.shared.catalog).entries().get(name).map(|entry| entry.id);
        id.map(|id| volumes[&id].clone())
            .ok_or_else(|| Error::Invalid(format!("there is no volume {name:?}")))
    }
}

impl Shared {
    fn tier(&self, name: &str) -> Result<usize> {
        self.tiers.iter().position(|tier| tier.name == name).ok_or_else(|| {
            let known = Vec::from_iter(self.tiers.iter().map(|tier| &*tier.name)).join(", ");
            Error::Invalid(format!("the tier {name:?} is needed, and the tiers given are {known}"))
        })
    }
}

fn finish(volume: &Volume) -> Result<()> {
    while !volume.copy(STEP)? {
        std::thread::sleep(BREATH);
    }
    Ok(())
}

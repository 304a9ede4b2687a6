//! A directory of regions and files.

use crate::backend::{Directory, Open};
use crate::files::{FileSystem, Files};
use crate::model::Tap;
use crate::os::OsDirectory;
use crate::sink::Followed;
use crate::{Error, File, Medium, Probe, Region, Result, Sink, Words};
use std::panic::Location;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// What may be done to a [`Storage`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Anything.
    ReadWrite,
    /// Files refuse writes. Regions take them into private memory, so that recovery can replay.
    ReadOnly,
}

/// Refuses writes to a read-only storage, and to one in which a sync has failed: the kernel may
/// have dropped those pages, so a retry that succeeds would prove nothing.
#[derive(Clone)]
pub(crate) struct WriteGate {
    access: Access,
    sync_failed: Arc<AtomicBool>,
}

impl WriteGate {
    pub fn new(access: Access) -> Self {
        Self { access, sync_failed: Arc::default() }
    }

    pub fn read_only(&self) -> Self {
        Self { access: Access::ReadOnly, ..self.clone() }
    }

    #[inline]
    pub fn pass(&self) -> Result<()> {
        match self.access {
            Access::ReadOnly => Err(Error::ReadOnly),
            _ if self.sync_failed.load(Ordering::Relaxed) => Err(Error::Poisoned),
            _ => Ok(()),
        }
    }

    pub fn sync(&self, sync: impl FnOnce() -> Result<()>) -> Result<()> {
        self.pass()?;
        sync().map_err(|error| {
            self.sync_failed.store(true, Ordering::Relaxed);
            error.in_doubt()
        })
    }
}

/// A flat directory in which one engine keeps everything. Clones share it.
///
/// A new, renamed or removed name is durable only after [`Storage::sync_names`].
#[derive(Clone)]
pub struct Storage {
    directory: Arc<dyn Directory>,
    prefix: String,
    gate: WriteGate,
    probe: Option<Probe>,
    sink: Option<Arc<dyn Sink>>,
}

impl Storage {
    /// Opens a directory that exists.
    pub fn open(path: impl AsRef<Path>, access: Access) -> Result<Self> {
        Ok(Self::over(Arc::new(OsDirectory::open(path.as_ref())?), access))
    }

    /// Opens a directory that exists, and also gives a handle to that very directory to lock.
    pub fn open_with_handle(path: &Path, access: Access) -> Result<(Self, std::fs::File)> {
        let directory = OsDirectory::open(path)?;
        let handle =
            directory.handle().try_clone().map_err(|cause| Error::io("copy a handle", cause))?;
        Ok((Self::over(Arc::new(directory), access), handle))
    }

    /// A storage of files only, which `system` keeps. Volatile memory comes from `host`.
    pub fn of_files(system: Arc<dyn FileSystem>, host: &Self) -> Self {
        Self::over(Arc::new(Files { system, host: host.directory.clone() }), host.access())
    }

    pub(crate) fn over(directory: Arc<dyn Directory>, access: Access) -> Self {
        let gate = WriteGate::new(access);
        Self { directory, prefix: String::new(), gate, probe: None, sink: None }
    }

    /// The same directory as if it had just been opened, whatever has failed in this handle.
    #[must_use]
    pub fn reopened(&self, access: Access) -> Self {
        Self { gate: WriteGate::new(access), ..self.clone() }
    }

    /// Tells `sink` of every change made through the result.
    #[must_use]
    pub fn with_sink(self, sink: Arc<dyn Sink>) -> Self {
        let (directory, prefix) = (self.directory, self.prefix.clone());
        let directory = Arc::new(Followed { directory, prefix, sink: sink.clone() });
        Self { directory, sink: Some(sink), ..self }
    }

    /// The sink, for whoever knows where transactions begin and end.
    #[inline]
    pub fn sink(&self) -> Option<&Arc<dyn Sink>> {
        self.sink.as_ref()
    }

    /// Sends every access of the regions and files opened from now on through `probe`.
    #[must_use]
    pub fn with_probe(self, probe: Probe) -> Self {
        Self { probe: Some(probe), ..self }
    }

    /// The part of this directory whose names start with `prefix`, as a storage of its own.
    #[must_use]
    pub fn scoped(&self, prefix: &str) -> Self {
        Self { prefix: self.full_name(prefix), ..self.clone() }
    }

    /// The medium that the directory is on.
    pub fn medium(&self) -> Medium {
        self.directory.medium()
    }

    /// How the directory was opened.
    pub fn access(&self) -> Access {
        self.gate.access
    }

    /// Fails if the storage is read-only, or a sync in it has failed.
    #[inline]
    pub fn ensure_writable(&self) -> Result<()> {
        self.gate.pass()
    }

    /// A number that users cannot guess, to salt checksums with.
    pub fn entropy(&self) -> u64 {
        self.directory.entropy()
    }

    /// Makes an empty file, in place of any that has the name.
    pub fn create_file(&self, name: &str) -> Result<File> {
        self.gate.pass()?;
        self.file(name, Open::Empty)
    }

    /// Opens a file. A missing one is [`Error::Corrupt`]: engines open only what they wrote.
    pub fn open_file(&self, name: &str) -> Result<File> {
        self.file(name, Open::Existing)
    }

    /// Makes an empty persistent region, in place of any file that has the name. If the name is
    /// a link to a DAX device, the region is that whole device.
    pub fn create_region(&self, name: &str) -> Result<Region> {
        self.gate.pass()?;
        self.region(name, Open::Empty)
    }

    /// Opens a persistent region. A missing one is [`Error::Corrupt`].
    pub fn open_region(&self, name: &str) -> Result<Region> {
        self.region(name, Open::Existing)
    }

    /// Makes a zeroed region that a crash loses. Its pages take memory when first written.
    pub fn volatile_region(&self, len: u64) -> Result<Region> {
        let tap = self.probe.as_ref().map(Probe::tap_volatile);
        let mut region = Region::new(self.directory.volatile()?, None, self.gate.clone(), tap);
        region.resize(len)?;
        Ok(region)
    }

    /// Makes `count` zeroed volatile words that readers can write to.
    pub fn volatile_words(&self, count: usize) -> Result<Words> {
        Words::new(self.directory.volatile()?, count, self.probe.as_ref().map(Probe::tap_volatile))
    }

    /// The names in the directory, sorted.
    pub fn list(&self) -> Result<Vec<String>> {
        let all = self.directory.list()?;
        let own = all.iter().filter_map(|name| name.strip_prefix(&self.prefix));
        let mut names: Vec<String> = own.map(str::to_owned).collect();
        names.sort_unstable();
        Ok(names)
    }

    /// Whether the directory has this name.
    pub fn exists(&self, name: &str) -> Result<bool> {
        Ok(self.directory.list()?.contains(&self.full_name(name)))
    }

    /// Atomically gives a file another name, replacing any file that had it.
    pub fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.gate.pass()?;
        self.directory.rename(&self.full_name(from), &self.full_name(to))
    }

    /// Makes `name` a link to a DAX device, for [`Storage::create_region`] to take.
    pub fn link_device(&self, name: &str, device: &Path) -> Result<()> {
        self.gate.pass()?;
        self.directory.link_device(&self.full_name(name), device)
    }

    /// Removes a name.
    pub fn remove(&self, name: &str) -> Result<()> {
        self.gate.pass()?;
        self.directory.remove(&self.full_name(name))
    }

    /// Makes every creation, rename and removal so far durable.
    #[track_caller]
    pub fn sync_names(&self) -> Result<()> {
        let site = Location::caller();
        let sync = || self.gate.sync(|| self.directory.sync(site));
        match &self.probe {
            Some(probe) => probe.fence(sync),
            None => sync(),
        }
    }

    fn file(&self, name: &str, open: Open) -> Result<File> {
        let name = self.full_name(name);
        let raw = self.directory.file(&name, open, self.gate.access)?;
        File::new(raw, name, self.gate.clone(), self.tap())
    }

    fn region(&self, name: &str, open: Open) -> Result<Region> {
        let (memory, medium) =
            self.directory.memory(&self.full_name(name), open, self.gate.access)?;
        Ok(Region::new(memory, Some(medium), self.gate.clone(), self.tap()))
    }

    fn tap(&self) -> Option<Tap> {
        self.probe.as_ref().map(Probe::tap_persistent)
    }

    fn full_name(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }
}

//! How a store is opened.

use crate::store::{Directory, MAX_PARTITIONS, Store};
use crate::{Db, EngineKind, Error, Protocol, Result};
use nvstore_emulator::{Access, Storage, available_memory};
use nvstore_engine_core::Config;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// The default budget is a quarter of the memory that is available, and no more than this.
const LARGEST_DEFAULT_MEMORY: u64 = 1 << 30;

/// A partition needs this much storage to be of any use, and gets at least this much memory.
const LEAST_SIZE: u64 = 1 << 20;
const LEAST_MEMORY: u64 = 256 << 10;

/// Settings for opening a [`Db`]. The defaults suit most programs.
///
/// The engine and the number of partitions count only when a store is created. No other setting
/// is stored, so reopening with different ones loses nothing.
///
/// ```
/// # let dir = tempfile::tempdir().unwrap();
/// use nvstore::{EngineKind, Options};
///
/// let db = Options::new().engine(EngineKind::NvmCow).partitions(4).open(dir.path())?;
/// # Ok::<(), nvstore::Error>(())
/// ```
#[derive(Debug, Clone)]
#[must_use = "options do nothing until `open`"]
pub struct Options {
    pub(crate) engine: EngineKind,
    pub(crate) partitions: usize,
    pub(crate) creates: bool,
    pub(crate) device: Option<PathBuf>,
    max_size: Option<u64>,
    memory: Option<u64>,
    protocol: Protocol,
    access: Access,
    lock_wait: Duration,
    tuning: Option<Config>,
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}

impl Options {
    /// The defaults: `nvm-inp`, one partition, no size limit, created if missing.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// let db = nvstore::Options::new().open(dir.path())?;
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn new() -> Self {
        Self {
            engine: EngineKind::default(),
            partitions: 1,
            creates: true,
            device: None,
            max_size: None,
            memory: None,
            protocol: Protocol::default(),
            access: Access::ReadWrite,
            lock_wait: Duration::ZERO,
            tuning: None,
        }
    }

    /// The engine of a new store. An existing store keeps its own.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// let db = nvstore::Options::new().engine("log".parse()?).open(dir.path())?;
    /// assert_eq!(db.stats()?.engine, nvstore::EngineKind::Log);
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn engine(self, engine: EngineKind) -> Self {
        Self { engine, ..self }
    }

    /// How many partitions, from 1 to 256, a new store hashes its keys over. An existing store
    /// keeps its own.
    ///
    /// Single-key writes to different partitions run in parallel. In return, scans merge all of
    /// them, and a transaction costs a sync for each that it writes to, and one more.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// let db = nvstore::Options::new().partitions(8).open(dir.path())?;
    /// assert_eq!(db.stats()?.partitions, 8);
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn partitions(self, partitions: usize) -> Self {
        Self { partitions, ..self }
    }

    /// Bytes of storage past which writes give [`Error::Full`]. Partitions divide them equally,
    /// and each needs 1 MiB. Reads and deletes work in a full store. Deletes, and the files that
    /// `inp` and `log` write to free space, may pass the limit for a while.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// let db = nvstore::Options::new().max_size(1 << 20).open(dir.path())?;
    /// assert!(matches!(db.put("large", vec![0; 2 << 20]), Err(nvstore::Error::Full)));
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn max_size(self, bytes: u64) -> Self {
        Self { max_size: Some(bytes), ..self }
    }

    /// Bytes of private memory for caches, MemTables and the hash path. By default a quarter of
    /// what the machine and the control group allow, and 1 GiB at most. Each partition gets at
    /// least 256 KiB.
    ///
    /// Mapped files, which the system can evict, and open transactions are not counted. `inp`
    /// keeps all its data in memory, so it gives [`Error::OutOfMemory`] when that outgrows this
    /// budget, or by default three quarters of what is allowed.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// let db = nvstore::Options::new().memory(16 << 20).open(dir.path())?;
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn memory(self, bytes: u64) -> Self {
        Self { memory: Some(bytes), ..self }
    }

    /// Opens an existing store without changing a byte of it, even after a crash. Any number of
    /// readers can have a store open while no writer has.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// nvstore::Db::open(dir.path())?.put("key", "value")?;
    /// let reader = nvstore::Options::new().read_only(true);
    /// let (one, other) = (reader.clone().open(dir.path())?, reader.open(dir.path())?);
    /// assert_eq!(one.get("key")?, other.get("key")?);
    /// assert!(matches!(one.delete("key"), Err(nvstore::Error::ReadOnly)));
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn read_only(self, is_read_only: bool) -> Self {
        Self { access: if is_read_only { Access::ReadOnly } else { Access::ReadWrite }, ..self }
    }

    /// Whether a store is created if there is none. It is by default.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// assert!(nvstore::Options::new().create(false).open(dir.path()).is_err());
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn create(self, creates: bool) -> Self {
        Self { creates, ..self }
    }

    /// How long to wait for a store that is open elsewhere, before giving [`Error::Locked`]. By
    /// default not at all.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// let patient = nvstore::Options::new().lock_wait(std::time::Duration::from_millis(10));
    /// let first = patient.clone().open(dir.path())?;
    /// assert!(matches!(patient.open(dir.path()), Err(nvstore::Error::Locked)));
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn lock_wait(self, lock_wait: Duration) -> Self {
        Self { lock_wait, ..self }
    }

    /// How the NVM-aware engines commit: `eager` unless set. `speculative:N` also sets, for any
    /// engine, how many [deferred](crate::Table::write_deferred) commits share a sync. Under every
    /// protocol an ordinary write is durable on return. A store can be reopened with another.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// let db = nvstore::Options::new().protocol("speculative:2".parse()?).open(dir.path())?;
    /// db.write_deferred(|tx| tx.put("a", "1"))?;
    /// let ((), ticket) = db.write_deferred(|tx| tx.put("b", "2"))?;
    /// assert_eq!(db.durable_ticket(), ticket);
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn protocol(self, protocol: Protocol) -> Self {
        Self { protocol, ..self }
    }

    /// Puts a new store's pool on a DAX device such as `/dev/dax0.0`, **overwriting it**. The
    /// directory keeps a link to it. Needs an NVM-aware engine and one partition.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// let not_dax = nvstore::Options::new().dax_device("/dev/null").open(dir.path());
    /// assert!(not_dax.unwrap_err().to_string().contains("not a DAX device"));
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn dax_device(self, device: impl Into<PathBuf>) -> Self {
        Self { device: Some(device.into()), ..self }
    }

    /// Opens the store in the directory `path`, or creates it there if the directory is missing
    /// or empty. A directory that holds anything else is refused and left as it was.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// let db = nvstore::Options::new().open(dir.path().join("data"))?;
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn open(self, path: impl AsRef<Path>) -> Result<Db> {
        self.validate()?;
        let creates = self.creates && self.access == Access::ReadWrite;
        let directory = Directory::lock(path.as_ref(), self.access, creates, self.lock_wait)?;
        Store::open(directory, &self).map(Db::new)
    }

    /// Opens the store in the directory `path` if there is one, and never creates it. `None`
    /// means that the directory is missing or empty, so that [`Options::open`] could.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// let path = dir.path().join("data");
    /// assert!(nvstore::Options::new().open_existing(&path)?.is_none());
    /// nvstore::Db::open(&path)?.close()?;
    /// assert!(nvstore::Options::new().open_existing(&path)?.is_some());
    /// # Ok::<(), nvstore::Error>(())
    /// ```
    pub fn open_existing(self, path: impl AsRef<Path>) -> Result<Option<Db>> {
        self.validate()?;
        let path = path.as_ref();
        let directory = match Directory::lock(path, self.access, false, self.lock_wait) {
            // A broken link is in the way of a new store.
            Err(Error::Io { cause, .. })
                if cause.kind() == ErrorKind::NotFound && !path.is_symlink() =>
            {
                return Ok(None);
            }
            locked => locked?,
        };
        let open = |directory| Store::open(directory, &self).map(Db::new);
        directory.holds_store()?.then(|| open(directory)).transpose()
    }

    /// For the testbed: opens a store, with no lock, on probed or simulated storage. Each
    /// partition gets `tuning` as it is.
    #[doc(hidden)]
    pub fn open_on(self, storage: Storage, tuning: Config) -> Result<Db> {
        self.tuned(tuning).open_in(storage)
    }

    /// For a mirror: opens a store, with no lock, on storage that may have a sink.
    #[doc(hidden)]
    pub fn open_in(self, storage: Storage) -> Result<Db> {
        self.validate()?;
        Store::open(Directory::unlocked(storage), &self).map(Db::new)
    }

    /// For a mirror: the engine of a new store, if the options can be right.
    #[doc(hidden)]
    pub fn checked_engine(&self) -> Result<EngineKind> {
        self.validate().map(|()| self.engine)
    }

    /// For the testbed: gives each partition `tuning` as it is.
    #[doc(hidden)]
    pub fn tuned(self, tuning: Config) -> Self {
        Self { tuning: Some(tuning), ..self }
    }

    fn validate(&self) -> Result<()> {
        let partitions = self.partitions;
        if !(1..=MAX_PARTITIONS).contains(&partitions) {
            return Err(Error::Invalid(format!(
                "{partitions} partitions were asked for; use 1 to {MAX_PARTITIONS}"
            )));
        }
        if self.device.is_some() && !(partitions == 1 && self.engine.is_nvm_aware()) {
            return Err(Error::Invalid(
                "a DAX device needs an NVM-aware engine and one partition".into(),
            ));
        }
        Ok(())
    }

    /// The settings of each of a store's partitions.
    pub(crate) fn config_for(&self, partitions: usize) -> Result<Config> {
        if let Some(tuning) = &self.tuning {
            return Ok(tuning.clone());
        }
        let (defaults, shares) = (Config::default(), partitions as u64);
        if let Some(size) = self.max_size.filter(|size| size / shares < LEAST_SIZE) {
            let least = LEAST_SIZE * shares;
            return Err(Error::Invalid(format!(
                "max_size is {size} bytes; this store needs at least {least}"
            )));
        }
        let (memory, table_memory) = self.memory.map(|bytes| (bytes, bytes)).unwrap_or_else(|| {
            let unknown = (defaults.memory, u64::MAX);
            available_memory()
                .map_or(unknown, |bytes| ((bytes / 4).min(LARGEST_DEFAULT_MEMORY), bytes / 4 * 3))
        });
        Ok(Config {
            protocol: self.protocol,
            max_size: self.max_size.map_or(u64::MAX, |size| size / shares),
            memory: (memory / shares).max(LEAST_MEMORY),
            table_memory: (table_memory / shares).max(LEAST_MEMORY),
            // Many partitions should not make an empty store large.
            log_size: (defaults.log_size / partitions.next_power_of_two()).max(64 << 10),
            chunk_size: (defaults.chunk_size / partitions.next_power_of_two()).max(32 << 10),
            checkpoint_after: defaults.checkpoint_after / shares,
            ..defaults
        })
    }
}

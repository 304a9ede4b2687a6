//! A store's directory, locked against other users.

use super::meta::Meta;
use crate::{Error, Result};
use nvstore_emulator::{Access, Storage};
use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// How often a lock that is waited for is tried.
const POLL: Duration = Duration::from_millis(2);

/// It stays locked for as long as this lives.
pub struct Directory {
    /// Its files.
    pub storage: Storage,
    _lock: Option<Lock>,
}

/// It is on the directory itself, so that it needs no file and works on a read-only medium.
struct Lock {
    handle: File,
    /// Directories that had to be made, deepest first. They go again if no store was made.
    made: Vec<PathBuf>,
}

impl Directory {
    /// One whose exclusive use is the caller's to ensure.
    pub fn unlocked(storage: Storage) -> Self {
        Self { storage, _lock: None }
    }

    /// Locks a directory for one writer or many readers, and first makes it if `creates`.
    pub fn lock(path: &Path, access: Access, creates: bool, wait: Duration) -> Result<Self> {
        let failed = |verb, cause| Error::io(format_args!("{verb} {}", path.display()), cause);
        if path.as_os_str().is_empty() {
            return Err(Error::Invalid("the store's path is empty".into()));
        }
        let path = &std::path::absolute(path).map_err(|cause| failed("find", cause))?;
        let missing = path.ancestors().take_while(|ancestor| creates && !ancestor.exists());
        let made: Vec<PathBuf> = missing.map(PathBuf::from).collect();
        if !made.is_empty() {
            let created = fs::DirBuilder::new().recursive(true).mode(0o700).create(path);
            created.map_err(|cause| failed("create the directory", cause))?;
        }
        let (storage, handle) = Storage::open_with_handle(path, access)?;
        acquire(&handle, access, wait).map_err(|error| match error {
            TryLockError::WouldBlock => Error::Locked,
            TryLockError::Error(cause) => failed("lock", cause),
        })?;
        let lock = Lock { handle, made };
        if creates && storage.list()?.is_empty() {
            // Orders the names that lead to a new store before any commit in it.
            for parent in path.ancestors().skip(1).take(lock.made.len().max(1)) {
                match File::open(parent) {
                    Err(cause) if cause.kind() == ErrorKind::PermissionDenied => {}
                    opened => opened
                        .and_then(|parent| parent.sync_all())
                        .map_err(|cause| failed("sync the parent of", cause))?,
                }
            }
        }
        Ok(Self { storage, _lock: Some(lock) })
    }

    /// `false` if a store can be made here. Anything else in the directory is an error.
    pub fn holds_store(&self) -> Result<bool> {
        Ok(Meta::load(&self.storage)?.is_some())
    }
}

fn acquire(handle: &File, access: Access, wait: Duration) -> Result<(), TryLockError> {
    let start = Instant::now();
    loop {
        let outcome = match access {
            Access::ReadWrite => handle.try_lock(),
            Access::ReadOnly => handle.try_lock_shared(),
        };
        if !matches!(outcome, Err(TryLockError::WouldBlock)) || start.elapsed() >= wait {
            return outcome;
        }
        std::thread::sleep(POLL);
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Only an empty directory can be removed.
        self.made.iter().for_each(|directory| drop(fs::remove_dir(directory)));
        // Closing is not enough: a child that another thread is starting may share the handle.
        let _ = self.handle.unlock();
    }
}

//! A store's directory, locked against other users.

use crate::{Error, Result};
use nvstore_emulator::{Access, Storage};
use std::fs::{self, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

pub struct Directory {
    pub storage: Storage,
    lock: File,
}

impl Directory {
    /// The lock is on the directory itself, so that a refused open leaves no file behind.
    pub fn lock(path: &Path) -> Result<Self> {
        let failed = |verb, cause| Error::io(format_args!("{verb} {}", path.display()), cause);
        let created = fs::DirBuilder::new().recursive(true).mode(0o700).create(path);
        created.map_err(|cause| failed("create the directory", cause))?;
        let lock = File::open(path).map_err(|cause| failed("open", cause))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::Locked,
            TryLockError::Error(cause) => failed("lock", cause),
        })?;
        // Orders the directory's own name before any commit in it.
        Storage::open(path.join(".."), Access::ReadWrite)?.sync_names()?;
        Ok(Self { storage: Storage::open(path, Access::ReadWrite)?, lock })
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        // Closing is not enough: a child that another thread is starting may share the handle.
        let _ = self.lock.unlock();
    }
}

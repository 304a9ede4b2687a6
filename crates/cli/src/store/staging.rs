//! A hidden folder in which a new store is built, on the filesystem where it is to end up.
//!
//! The folder is locked while in use. One that a killed import has left is unlocked, and the next
//! import beside it removes it.

use super::Result;
use super::open::is_missing;
use crate::Error;
use nvstore::Db;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use tempfile::TempDir;

const PREFIX: &str = ".nvstore-unfinished-import-";

/// What the folder holds. It is made after the lock is taken.
const PARTIAL: &str = "partial";

pub struct Staging {
    folder: TempDir,
    _lock: File,
    /// Where the store is built, and where it goes.
    store: PathBuf,
    destination: PathBuf,
    /// The first directory on the way to `destination` that is missing, or else that itself.
    top: PathBuf,
}

impl Staging {
    pub(super) fn beside(destination: &Path) -> Result<Self> {
        Ok(Self::make(destination)
            .map_err(|cause| Error::cannot("make a folder beside it to build it in", cause))?)
    }

    fn make(path: &Path) -> io::Result<Self> {
        let destination =
            if is_missing(path) { std::path::absolute(path)? } else { path.canonicalize()? };
        let missing = destination.ancestors().take_while(|ancestor| is_missing(ancestor));
        let top = PathBuf::from_iter(missing.last().unwrap_or(&destination).components());
        let below = destination.strip_prefix(&top).map_err(io::Error::other)?;
        let leaves_top = below.components().any(|part| part == Component::ParentDir);
        let parent = top.parent().filter(|_| !leaves_top).ok_or(io::ErrorKind::NotFound)?;
        remove_abandoned(parent);
        let private = Permissions::from_mode(0o700);
        let folder =
            tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in(parent)?;
        let lock = File::open(folder.path())?;
        lock.lock()?;
        let store = PathBuf::from_iter(folder.path().join(PARTIAL).join(below).components());
        Ok(Self { folder, _lock: lock, store, destination, top })
    }

    pub fn store(&self) -> &Path {
        &self.store
    }

    /// Puts the store that was built at its destination, atomically and durably.
    pub(super) fn publish(self, db: Db) -> Result<()> {
        if !is_missing(&self.top) {
            // A directory may be a mount point or someone's working directory, so it is filled
            // and not replaced.
            return Ok(db.backup(&self.destination)?);
        }
        db.close()?;
        let rename = || {
            fs::rename(self.folder.path().join(PARTIAL), &self.top)?;
            // Orders the store's name before the report of success.
            File::open(self.top.join(Component::ParentDir))?.sync_all()
        };
        Ok(rename().map_err(|cause| Error::cannot("move the new store into place", cause))?)
    }
}

/// Whatever cannot be removed is another user's, or is only in the way of space.
fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let path = entry.path();
        if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && path.join(PARTIAL).exists()
            && File::open(&path).is_ok_and(|folder| folder.try_lock().is_ok())
        {
            let _ = fs::remove_dir_all(path);
        }
    }
}

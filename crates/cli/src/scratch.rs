//! A place for temporary stores that is left as it was found.

use crate::{Error, Result};
use nvstore_emulator::{Access, Room, Storage, room};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use tempfile::TempDir;

/// A directory that is known to be writable.
pub struct Scratch {
    pub path: PathBuf,
    pub room: Room,
    _created: Created,
}

/// Directories that had to be made, deepest first. They go again if they are empty.
struct Created(Vec<PathBuf>);

impl Drop for Created {
    fn drop(&mut self) {
        for directory in &self.0 {
            let _ = fs::remove_dir(directory);
        }
    }
}

impl Scratch {
    /// The place that was asked for, or else memory, or else the temporary directory.
    pub fn place(asked: Option<&Path>) -> PathBuf {
        let usual = Some(Path::new("/dev/shm")).filter(|shared| shared.is_dir());
        asked.or(usual).map_or_else(std::env::temp_dir, PathBuf::from)
    }

    pub fn at(path: &Path) -> Result<Self> {
        let missing = path.ancestors().take_while(|ancestor| !ancestor.exists());
        let created = Created(missing.map(PathBuf::from).collect());
        if path.exists() && !path.is_dir() {
            return Err(unwritable(path, "it is not a directory"));
        }
        fs::create_dir_all(path).map_err(|cause| unwritable(path, cause.kind()))?;
        let room = room(path).map_err(|cause| unwritable(path, cause))?;
        let scratch = Self { path: path.into(), room, _created: created };
        scratch.folder().map(|_| scratch)
    }

    /// A fresh folder, which is removed with all that it holds when dropped.
    pub fn folder(&self) -> Result<TempDir> {
        TempDir::with_prefix_in("nvstore-", &self.path)
            .map_err(|cause| unwritable(&self.path, cause.kind()))
    }

    /// The median time to overwrite a few bytes of a file and sync it.
    pub fn sync_time(&self) -> Result<Duration> {
        let folder = self.folder()?;
        let measure = || -> nvstore_emulator::Result<Duration> {
            let mut file = Storage::open(folder.path(), Access::ReadWrite)?.create_file("sync")?;
            let mut times = [Duration::ZERO; 15];
            for time in &mut times {
                let start = Instant::now();
                file.write(0, b"sync")?;
                file.sync()?;
                *time = start.elapsed();
            }
            times.sort();
            Ok(times[times.len() / 2])
        };
        measure().map_err(|cause| unwritable(&self.path, cause))
    }
}

fn unwritable(path: &Path, cause: impl std::fmt::Display) -> Error {
    let action = format_args!("write in {}", path.display());
    Error::cannot(action, format_args!("{cause}; give --dir a writable directory"))
}

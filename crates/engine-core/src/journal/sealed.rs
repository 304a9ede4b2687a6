//! Data files that are only read, and so need not all be open at once.
//!
//! The system limits a process's descriptors, not a store's, so the count of those kept open is
//! the process's too. Past it, a journal closes the files that it has read least recently.

use super::{DataFile, FileId, Stamp};
use crate::Result;
use nvstore_emulator::{File, Storage};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

/// Each journal may keep one more. With the two that each needs anyway, 256 journals stay under the
/// usual limit of 1,024.
const MAX_KEPT: usize = 192;

static KEPT: AtomicUsize = AtomicUsize::new(0);

/// The sealed files of one journal.
pub struct Shelf {
    storage: Storage,
    /// The most recently read last.
    open: Mutex<Vec<Kept>>,
}

struct Kept {
    id: FileId,
    file: Arc<File>,
}

impl Kept {
    fn new(id: FileId, file: File) -> Self {
        KEPT.fetch_add(1, Relaxed);
        Self { id, file: Arc::new(file) }
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        KEPT.fetch_sub(1, Relaxed);
    }
}

impl Shelf {
    pub fn new(storage: &Storage) -> Arc<Self> {
        Arc::new(Self { storage: storage.clone(), open: Mutex::default() })
    }

    fn open(&self) -> MutexGuard<'_, Vec<Kept>> {
        nvstore_emulator::lock(&self.open)
    }

    fn file(&self, id: FileId) -> Result<Arc<File>> {
        let mut open = self.open();
        let kept = match open.iter().rposition(|kept| kept.id == id) {
            Some(position) => open.remove(position),
            None => Kept::new(id, self.storage.open_file(&id.data_name())?),
        };
        let file = Arc::clone(&kept.file);
        // Two at most, so that a journal which holds many makes way little by little.
        let excess = KEPT.load(Relaxed).saturating_sub(MAX_KEPT).min(open.len()).min(2);
        open.drain(..excess);
        open.push(kept);
        Ok(file)
    }
}

/// A [`DataFile`] that is complete. It is opened again when it is read, if need be.
pub struct SealedFile {
    /// Its number.
    pub id: FileId,
    /// What its checksums are made with.
    pub stamp: Stamp,
    /// Its length in bytes.
    pub len: u64,
    /// Its name, for messages.
    pub name: String,
    shelf: Arc<Shelf>,
}

impl DataFile {
    /// Gives up writing to it.
    pub fn seal(self) -> SealedFile {
        let Self { id, stamp, file, shelf } = self;
        let (len, name) = (file.len(), file.name().to_owned());
        if KEPT.load(Relaxed) < MAX_KEPT {
            shelf.open().push(Kept::new(id, file));
        }
        SealedFile { id, stamp, len, name, shelf }
    }
}

impl SealedFile {
    /// Fills `into`.
    pub fn read(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        self.shelf.file(self.id)?.read(offset, into)
    }
}

impl Drop for SealedFile {
    fn drop(&mut self) {
        self.shelf.open().retain(|kept| kept.id != self.id);
    }
}

/// A data file's number and length, as a manifest lists them.
#[derive(Debug, Clone, Copy)]
pub struct Listed(pub(super) FileId, pub(super) u64);

impl From<&DataFile> for Listed {
    fn from(data: &DataFile) -> Self {
        Self(data.id, data.file.len())
    }
}

impl From<&SealedFile> for Listed {
    fn from(data: &SealedFile) -> Self {
        Self(data.id, data.len)
    }
}

//! A node's data area: the mirrored files.

use crate::point;
use nvstore_emulator::{Change, LINE, Region, Result, Storage};
use std::collections::BTreeMap;

/// A copy's files grow by this much at a time.
const GROWTH: u64 = 2 << 20;

pub struct Area {
    pub storage: Storage,
    open: BTreeMap<String, Open>,
    has_new_names: bool,
    /// During a copy, the lengths that files have yet to reach. Allocating a large one at once
    /// would keep the sender waiting.
    pub owed: Option<BTreeMap<String, u64>>,
}

struct Open {
    region: Region,
    is_dirty: bool,
}

impl Area {
    pub fn new(storage: Storage) -> Self {
        // The process that made the names may have died before its sync.
        Self { storage, open: BTreeMap::new(), has_new_names: true, owed: None }
    }

    /// The name and length of each file.
    pub fn files(&self) -> Result<Vec<(String, u64)>> {
        let with_len = |name: String| self.storage.open_file(&name).map(|file| (name, file.len()));
        self.storage.list()?.into_iter().map(with_len).collect()
    }

    /// Makes the changes in a body. They can be made again from any earlier point, as long as no
    /// name has changed since.
    pub fn apply(&mut self, body: &[u8], flushes: bool) -> Result<()> {
        for change in point::changes(body) {
            match change? {
                (name, Change::Write { offset, bytes }) => {
                    self.write(name, offset, bytes, flushes)?
                }
                (name, Change::Resize { len }) => self.resize(name, len)?,
                (name, change) => self.relink(name, change)?,
            }
        }
        Ok(())
    }

    fn write(&mut self, name: &str, offset: u64, bytes: &[u8], flushes: bool) -> Result<()> {
        let owed = self.owed.as_ref().and_then(|owed| owed.get(name).copied()).unwrap_or(0);
        let (region, end) = (self.region(name)?, offset + bytes.len() as u64);
        if end > region.len() {
            region.resize(end.next_multiple_of(GROWTH).min(owed).max(end))?;
        }
        match flushes {
            true if bytes.len() >= 4 * LINE => region.write_nt(offset, bytes),
            true => region.write(offset, bytes).and_then(|()| region.flush(offset, bytes.len())),
            false => region.write(offset, bytes),
        }
    }

    fn resize(&mut self, name: &str, len: u64) -> Result<()> {
        let is_owed = self.owed.as_mut().map(|owed| owed.insert(name.into(), len)).is_some();
        let region = self.region(name)?;
        if is_owed && len > region.len() { Ok(()) } else { region.resize(len) }
    }

    /// Ends a copy.
    pub fn reach_lengths(&mut self) -> Result<()> {
        self.owed.take().into_iter().flatten().try_for_each(|(name, len)| {
            let region = self.region(&name)?;
            if len > region.len() { region.resize(len) } else { Ok(()) }
        })
    }

    fn relink(&mut self, name: &str, change: Change) -> Result<()> {
        self.close()?;
        self.has_new_names = true;
        match change {
            Change::Create => self.storage.create_file(name)?.sync(),
            _ if !self.storage.exists(name)? => Ok(()),
            Change::Rename { to } => self.storage.rename(name, to),
            _ => self.storage.remove(name),
        }
    }

    fn region(&mut self, name: &str) -> Result<&mut Region> {
        if !self.open.contains_key(name) {
            let region = self.storage.open_region(name)?;
            self.open.insert(name.into(), Open { region, is_dirty: false });
        }
        let open = self.open.get_mut(name).expect("it has just been opened");
        open.is_dirty = true;
        Ok(&mut open.region)
    }

    /// A fence covers only its own thread, and another may make the next call. A disk's can wait.
    pub fn fence_memory(&mut self) -> Result<()> {
        self.fence(|region| !region.is_on_disk())
    }

    /// Makes all that was applied with flushes durable.
    pub fn persist(&mut self) -> Result<()> {
        self.fence(|_| true)?;
        if self.has_new_names {
            // Orders the names before the head that relies on them.
            self.storage.sync_names()?;
            self.has_new_names = false;
        }
        Ok(())
    }

    fn fence(&mut self, is_due: impl Fn(&Region) -> bool) -> Result<()> {
        let mut due = self.open.values_mut().filter(|open| open.is_dirty && is_due(&open.region));
        // Orders the changes before the head that drops their records.
        due.try_for_each(|open| open.region.fence().map(|()| open.is_dirty = false))
    }

    /// Makes every byte durable, whoever wrote it and however.
    pub fn flush_everything(&mut self) -> Result<()> {
        for name in self.storage.list()? {
            let mut region = self.storage.open_region(&name)?;
            region.flush(0, region.len() as usize)?;
            // Orders all bytes before the head that calls them whole.
            region.fence()?;
        }
        self.has_new_names = true;
        self.persist()
    }

    /// Unmaps the files, for someone else to change their lengths.
    pub fn close(&mut self) -> Result<()> {
        self.fence(|_| true).map(|()| self.open.clear())
    }
}

//! Tells a sink of every change to a directory, so that it can make the same changes elsewhere.

use crate::backend::{Backing, Directory, Memory, Open, RawFile, Route, Store};
use crate::storage::WriteGate;
use crate::{Access, Medium, Region, Result, Site};
use std::ops::Range;
use std::sync::Arc;

/// What was done to a file or region.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Change<'a> {
    /// It was made, or emptied.
    Create,
    /// Bytes were written. They may have lengthened it.
    Write { offset: u64, bytes: &'a [u8] },
    /// It was cut short, or lengthened with zeros.
    Resize { len: u64 },
    /// It got another name.
    Rename { to: &'a str },
    /// Its name was removed.
    Remove,
}

/// Follows a [`Storage`](crate::Storage). Any prefix of its changes is what a process crash could
/// have left, and so can be recovered.
pub trait Sink: Send + Sync {
    /// A change has just been made. A handle goes by the name that it was opened with, so it must
    /// not be written to once that has changed.
    fn record(&self, name: &str, change: Change);

    /// Runs a region's resize while the sink has no mapping of its own, which a cut could make fault.
    fn exclusively(&self, resize: &mut dyn FnMut() -> Result<()>) -> Result<()>;

    /// Refuses a transaction, before it has changed anything, if it could not be committed.
    fn admit(&self) -> Result<()>;

    /// Returns once the changes so far are as safe as the sink promises.
    fn commit(&self) -> Result<()>;

    /// Whether the sink stands in for the regions' own flushes.
    fn replaces_flushes(&self) -> bool;
}

pub(crate) struct Followed {
    pub directory: Arc<dyn Directory>,
    /// The sink hears names without this.
    pub prefix: String,
    pub sink: Arc<dyn Sink>,
}

struct Reporter {
    name: String,
    sink: Arc<dyn Sink>,
}

impl Followed {
    fn own<'a>(&self, name: &'a str) -> &'a str {
        name.strip_prefix(&self.prefix).unwrap_or(name)
    }

    fn opened(&self, name: &str, open: Open) -> Reporter {
        if open == Open::Empty {
            self.sink.record(self.own(name), Change::Create);
        }
        Reporter { name: self.own(name).into(), sink: self.sink.clone() }
    }
}

impl Reporter {
    fn report(&self, change: Change) {
        self.sink.record(&self.name, change);
    }
}

impl Directory for Followed {
    fn medium(&self) -> Medium {
        self.directory.medium()
    }

    fn file(&self, name: &str, open: Open, access: Access) -> Result<Box<dyn RawFile>> {
        let file = self.directory.file(name, open, access)?;
        Ok(Box::new(FollowedFile { file, reporter: self.opened(name, open) }))
    }

    fn memory(&self, name: &str, open: Open, access: Access) -> Result<(Box<dyn Memory>, Medium)> {
        let (memory, medium) = self.directory.memory(name, open, access)?;
        let region = Region::new(memory, Some(medium), WriteGate::new(access), None);
        Ok((Box::new(FollowedMemory { region, reporter: self.opened(name, open) }), medium))
    }

    fn volatile(&self) -> Result<Box<dyn Memory>> {
        self.directory.volatile()
    }

    fn list(&self) -> Result<Vec<String>> {
        self.directory.list()
    }

    fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.directory.rename(from, to)?;
        self.sink.record(self.own(from), Change::Rename { to: self.own(to) });
        Ok(())
    }

    fn remove(&self, name: &str) -> Result<()> {
        self.directory.remove(name).map(|()| self.sink.record(self.own(name), Change::Remove))
    }

    fn sync(&self, site: Site) -> Result<()> {
        self.directory.sync(site)
    }

    fn entropy(&self) -> u64 {
        self.directory.entropy()
    }
}

struct FollowedFile {
    file: Box<dyn RawFile>,
    reporter: Reporter,
}

impl RawFile for FollowedFile {
    fn len(&self) -> Result<u64> {
        self.file.len()
    }

    fn read(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        self.file.read(offset, into)
    }

    fn write(&self, offset: u64, bytes: &[u8], site: Site) -> Result<()> {
        self.file.write(offset, bytes, site)?;
        self.reporter.report(Change::Write { offset, bytes });
        Ok(())
    }

    fn resize(&self, len: u64) -> Result<()> {
        self.file.resize(len).map(|()| self.reporter.report(Change::Resize { len }))
    }

    fn sync(&self, site: Site) -> Result<()> {
        self.file.sync(site)
    }
}

struct FollowedMemory {
    region: Region,
    reporter: Reporter,
}

// SAFETY: the span and backing are those of the inner region's memory, which moves only in the
// calls that may move this one.
unsafe impl Memory for FollowedMemory {
    fn span(&self) -> (*mut u8, usize) {
        self.region.memory.span()
    }

    fn route(&self) -> Route {
        Route::Indirect
    }

    fn resize(&mut self, len: usize) -> Result<()> {
        self.reporter.sink.exclusively(&mut || self.region.set_len(len))?;
        self.reporter.report(Change::Resize { len: len as u64 });
        Ok(())
    }

    fn sync_len(&mut self, site: Site) -> Result<()> {
        self.region.sync(|memory| memory.sync_len(site))
    }

    fn backing(&self) -> Result<Box<dyn Backing>> {
        self.region.memory.backing()
    }

    fn write(&mut self, offset: usize, bytes: &[u8], store: Store, site: Site) -> Result<()> {
        let offset = offset as u64;
        self.region.store(offset, bytes, store, site)?;
        self.reporter.report(Change::Write { offset, bytes });
        Ok(())
    }

    fn read_ahead(&self, range: Range<usize>) {
        self.region.memory.read_ahead(range);
    }

    fn flush(&mut self, offset: usize, len: usize, _: Site) {
        if !self.reporter.sink.replaces_flushes() {
            // The outer region has checked the bounds, and nothing else can fail.
            _ = self.region.flush(offset as u64, len);
        }
    }

    fn fence(&mut self, _: Site) -> Result<()> {
        // On a disk the fence is the flush. In memory it also ends this thread's streaming stores.
        match self.region.is_on_disk() && self.reporter.sink.replaces_flushes() {
            true => Ok(()),
            false => self.region.fence(),
        }
    }

    fn write_through(&mut self, offset: usize, bytes: &[u8], site: Site) -> Result<()> {
        if self.reporter.sink.replaces_flushes() {
            return self.write(offset, bytes, Store::Cached, site);
        }
        let offset = offset as u64;
        self.region.write_through(offset, bytes)?;
        self.reporter.report(Change::Write { offset, bytes });
        Ok(())
    }
}

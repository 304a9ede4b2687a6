//! The memory behind regions: a mapped file, a DAX device, or anonymous pages.

use super::detect::DaxDevice;
use super::file::OsFile;
use super::growth;
use super::mapping::{Advice, HUGE_PAGE, Mapping, Sharing};
use crate::ahead::Ahead;
use crate::backend::{Backing, Memory, RawFile, Route, Store};
use crate::cpu::{self, Flush};
use crate::{Access, Error, Medium, Result, Site, available_memory};
use std::cmp::Ordering;
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::Arc;

/// A file no longer than this is not worth asking about memory for.
const ALWAYS_FITS: usize = 8 << 20;

/// How stores to a medium become durable on this processor.
fn route_for(medium: Medium) -> Route {
    match (medium, cpu::best_flush()) {
        (Medium::Disk, _) | (_, None) => Route::Indirect,
        (Medium::Dax { eadr: true } | Medium::DeviceDax { eadr: true }, _) => {
            Route::Direct(Flush::Nothing)
        }
        (_, Some(flush)) => Route::Direct(flush),
    }
}

/// Reading the pages around a fault warms a file that fits in memory many times faster, and makes
/// one that does not evict the pages that it needs.
fn stop_reading_around_if_large(file: &OsFile, mapping: &Mapping, len: usize) {
    let is_large = || available_memory().is_some_and(|memory| len as u64 > memory / 2);
    if file.medium == Medium::Disk && len > ALWAYS_FITS && is_large() {
        mapping.advise(0..mapping.capacity(), Advice::Random);
    }
}

pub struct MappedFile {
    mapping: Mapping,
    len: usize,
    route: Route,
    file: Arc<OsFile>,
    ahead: Ahead,
    /// On the sync path, what has been written since the last sync.
    unsynced: Vec<Range<usize>>,
}

impl MappedFile {
    pub fn new(file: OsFile, access: Access) -> Result<Self> {
        let route = match access {
            Access::ReadOnly => Route::Volatile,
            Access::ReadWrite => route_for(file.medium),
        };
        let len = usize::try_from(file.len()?).map_err(|_| Error::Full)?;
        let mapping = Self::map(&file, len, route)?;
        let (file, ahead) = (Arc::new(file), Ahead::default());
        let mapped = Self { mapping, len, route, file, ahead, unsynced: Vec::new() };
        if matches!(route, Route::Direct(_)) {
            mapped.fill_holes()?;
        }
        Ok(mapped)
    }

    fn map(file: &OsFile, len: usize, route: Route) -> Result<Mapping> {
        let sharing = match (route, file.medium) {
            (Route::Volatile, _) => Sharing::Private,
            (Route::Indirect, _) => Sharing::ReadOnly,
            (_, Medium::Dax { .. }) => Sharing::Synchronous,
            _ => Sharing::Writable,
        };
        let mapping = Mapping::growable(Some(file.handle.as_fd()), len, sharing)
            .map_err(|cause| file.failed("map", cause))?;
        stop_reading_around_if_large(file, &mapping, len);
        Ok(mapping)
    }

    /// A sparse copy of a store has holes, and a store to one on a full disk would be SIGBUS.
    fn fill_holes(&self) -> Result<()> {
        use std::os::unix::fs::MetadataExt;
        let stat =
            self.file.handle.metadata().map_err(|cause| self.file.failed("inspect", cause))?;
        if stat.blocks() * 512 < stat.len() { self.file.allocate(0..stat.len()) } else { Ok(()) }
    }

    /// After a failed sync the kernel may drop the pages that it could not write, and reads would
    /// go back in time. Private copies of them stay.
    #[cold]
    fn keep_unsynced_pages(&mut self) -> Result<()> {
        let private = Self::map(&self.file, self.len, Route::Volatile)?;
        let page = rustix::param::page_size();
        for range in self.unsynced.drain(..) {
            for offset in (range.start / page * page..range.end.min(self.len)).step_by(page) {
                // SAFETY: the offset is inside the file, and the mapping is private and writable.
                unsafe {
                    let byte = private.base().add(offset);
                    byte.write_volatile(byte.read_volatile());
                }
            }
        }
        self.mapping = private;
        Ok(())
    }

    fn grow(&mut self, added: Range<usize>) -> Result<()> {
        if added.end > self.mapping.capacity() {
            self.mapping = Self::map(&self.file, added.end, self.route)?;
        }
        stop_reading_around_if_large(&self.file, &self.mapping, added.end);
        growth::grow(&self.file, &self.mapping, added)
    }
}

impl Drop for MappedFile {
    fn drop(&mut self) {
        self.expect_len(self.len);
    }
}

// SAFETY: the first `len` bytes of the mapping are inside the file and have their blocks. The
// store's lock keeps other writers out.
unsafe impl Memory for MappedFile {
    fn span(&self) -> (*mut u8, usize) {
        (self.mapping.base(), self.len)
    }

    fn route(&self) -> Route {
        self.route
    }

    fn resize(&mut self, len: usize) -> Result<()> {
        let allocated = self.ahead.finish().map_or(self.len, |len| len as usize);
        match len.cmp(&allocated) {
            Ordering::Less => self.file.set_len(len as u64)?,
            Ordering::Equal => {}
            Ordering::Greater => self.grow(allocated..len).inspect_err(|_| {
                // If that fails too, the file only stays long.
                let _ = self.file.set_len(self.len as u64);
            })?,
        }
        self.len = len;
        Ok(())
    }

    fn expect_len(&mut self, len: usize) {
        let is_mapped = (self.len + 1..=self.mapping.capacity()).contains(&len);
        if is_mapped && matches!(self.route, Route::Direct(_)) {
            let (file, mapping, added) = (self.file.clone(), self.mapping.clone(), self.len..len);
            self.ahead.start(len as u64, move || growth::grow(&file, &mapping, added));
        } else if len == self.len && self.ahead.finish().is_some() {
            // If that fails, the file only stays long.
            let _ = self.file.set_len(len as u64);
        }
    }

    fn sync_len(&mut self, site: Site) -> Result<()> {
        self.fence(site)
    }

    fn write(&mut self, offset: usize, bytes: &[u8], _: Store, site: Site) -> Result<()> {
        self.unsynced.push(offset..offset + bytes.len());
        self.file.write(offset as u64, bytes, site)
    }

    fn fence(&mut self, site: Site) -> Result<()> {
        let outcome = self.file.sync(site);
        if outcome.is_err() && self.route == Route::Indirect {
            self.keep_unsynced_pages()?;
        }
        self.unsynced.clear();
        outcome
    }

    fn write_through(&mut self, offset: usize, bytes: &[u8], site: Site) -> Result<()> {
        let outcome = self.file.write_through(offset as u64, bytes, site);
        outcome.or_else(|error| self.keep_unsynced_pages().and(Err(error)))
    }

    fn read_ahead(&self, range: Range<usize>) {
        if self.file.medium == Medium::Disk {
            self.mapping.read_ahead(range);
        }
    }

    fn backing(&self) -> Result<Box<dyn Backing>> {
        Ok(self.mapping.backing(self.file.medium == Medium::Disk))
    }
}

/// A whole DAX device. It has no read, write or sync, and refuses private mappings.
pub struct MappedDevice {
    mapping: Mapping,
    route: Route,
}

impl MappedDevice {
    pub fn new(file: &OsFile, device: DaxDevice, access: Access) -> Result<Self> {
        let route = route_for(file.medium);
        if route == Route::Indirect {
            return Err(Error::Unsupported("device DAX on a processor other than x86-64".into()));
        }
        if access == Access::ReadOnly {
            return Err(Error::Unsupported("opening device DAX read-only".into()));
        }
        let align = device.align.max(HUGE_PAGE);
        Mapping::exact(Some(file.handle.as_fd()), device.size, align, Sharing::Writable)
            .map(|mapping| Self { mapping, route })
            .map_err(|cause| file.failed("map", cause))
    }
}

// SAFETY: the whole device is mapped writable for as long as `self` lives.
unsafe impl Memory for MappedDevice {
    fn span(&self) -> (*mut u8, usize) {
        (self.mapping.base(), self.mapping.capacity())
    }

    fn route(&self) -> Route {
        self.route
    }

    fn resize(&mut self, len: usize) -> Result<()> {
        if len <= self.mapping.capacity() { Ok(()) } else { Err(Error::Full) }
    }

    fn backing(&self) -> Result<Box<dyn Backing>> {
        Ok(self.mapping.backing(false))
    }
}

/// Private zeroed pages.
pub struct Anonymous {
    mapping: Mapping,
    len: usize,
}

impl Anonymous {
    pub fn new(len: usize) -> Result<Self> {
        let mapping = Mapping::growable(None, len, Sharing::Private)
            .map_err(|cause| Error::io(format_args!("reserve {len} bytes of memory"), cause))?;
        Ok(Self { mapping, len })
    }
}

// SAFETY: the mapping is private, writable and at least `len` bytes long.
unsafe impl Memory for Anonymous {
    fn span(&self) -> (*mut u8, usize) {
        (self.mapping.base(), self.len)
    }

    fn route(&self) -> Route {
        Route::Volatile
    }

    fn resize(&mut self, len: usize) -> Result<()> {
        // Moving is also how a shorter region gives its pages back and regrows zeroed.
        if len > self.mapping.capacity() || len < self.len {
            let moved = Self::new(len)?;
            let kept = self.len.min(len);
            // SAFETY: two distinct mappings, each at least `kept` bytes long.
            unsafe { moved.mapping.base().copy_from_nonoverlapping(self.mapping.base(), kept) };
            *self = moved;
        }
        self.len = len;
        // Only whole huge pages, so that a small region stays small.
        self.mapping.advise(0..len / HUGE_PAGE * HUGE_PAGE, Advice::HugePages);
        Ok(())
    }

    fn expect_len(&mut self, len: usize) {
        if len <= self.len {
            return;
        }
        let (mapping, added) = (self.mapping.clone(), self.len.next_multiple_of(HUGE_PAGE)..len);
        // Nobody has to wait for this: a page that comes too late is made by its fault.
        Ahead::default().start(len as u64, move || {
            mapping.advise(added.clone(), Advice::HugePages);
            mapping.advise(added, Advice::Populate);
            Ok(())
        });
    }

    fn populate(&self) {
        // A small page that is read and then written faults twice. Huge pages can wait.
        if self.len < HUGE_PAGE {
            self.mapping.advise(0..self.len, Advice::Populate);
        }
    }
}

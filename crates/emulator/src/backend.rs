//! What a directory must offer for regions and files to be built on it.

use crate::cpu::{self, Flush};
use crate::{Access, Error, Medium, Result, Site};
use std::path::Path;

/// Whether a name must already exist.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Open {
    Existing,
    /// Made if missing, emptied if not.
    Empty,
}

pub(crate) trait Directory: Send + Sync {
    fn medium(&self) -> Medium;
    fn file(&self, name: &str, open: Open, access: Access) -> Result<Box<dyn RawFile>>;
    fn memory(&self, name: &str, open: Open, access: Access) -> Result<(Box<dyn Memory>, Medium)>;
    fn volatile(&self) -> Result<Box<dyn Memory>>;
    fn list(&self) -> Result<Vec<String>>;
    fn rename(&self, from: &str, to: &str) -> Result<()>;
    fn link_device(&self, _name: &str, _device: &Path) -> Result<()> {
        Err(Error::Unsupported("a DAX device on this storage".into()))
    }
    fn remove(&self, name: &str) -> Result<()>;
    fn sync(&self, site: Site) -> Result<()>;
    fn entropy(&self) -> u64;
}

/// The bytes behind a [`File`](crate::File).
#[allow(clippy::len_without_is_empty)]
pub trait RawFile: Send + Sync {
    /// Its length.
    fn len(&self) -> Result<u64>;
    /// Fills all of `into`.
    fn read(&self, offset: u64, into: &mut [u8]) -> Result<()>;
    /// Writes all of `bytes`, which may lengthen it.
    fn write(&self, offset: u64, bytes: &[u8], site: Site) -> Result<()>;
    /// Shortens the file, or lengthens it with zeros whose blocks are allocated.
    fn resize(&self, len: u64) -> Result<()>;
    /// Makes its bytes and length durable.
    fn sync(&self, site: Site) -> Result<()>;
    /// Whether another thread may resize it, to spare the writer the time.
    fn grows_ahead(&self) -> bool {
        false
    }
}

/// Whether a store goes through the cache.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Store {
    Cached,
    NonTemporal,
}

impl Store {
    /// # Safety
    /// `to` is writable for all of `bytes`, which lie elsewhere. To stream, it and their length are
    /// multiples of [`cpu::STREAM_UNIT`].
    #[inline(always)]
    pub unsafe fn apply(self, to: *mut u8, bytes: &[u8]) {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Cached => to.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()),
                Self::NonTemporal => cpu::stream(to, bytes),
            }
        }
    }
}

/// How a region's stores reach its memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    /// Processor stores, made durable by this instruction and a fence.
    Direct(Flush),
    /// Processor stores that need not last.
    Volatile,
    /// Through [`Memory::write`], [`Memory::flush`] and [`Memory::fence`].
    Indirect,
}

/// A share in whatever holds a memory's present span.
pub(crate) trait Backing: Send + Sync {
    /// As [`Memory::read_ahead`].
    fn read_ahead(&self, _range: std::ops::Range<usize>) {}
}

/// The bytes behind a region.
///
/// # Safety
/// `span` gives a 16-byte-aligned address and a length that stay readable, and unless the route
/// is `Indirect` writable, until `resize`, `sync_len`, `fence` or `write_through` is called.
/// Nothing else in the process changes the bytes that are read. The result of `backing` keeps the
/// span readable past those calls and past the memory's own end, unless it is resized to less.
pub(crate) unsafe trait Memory: Send + Sync {
    fn span(&self) -> (*mut u8, usize);
    fn route(&self) -> Route;
    fn resize(&mut self, len: usize) -> Result<()>;
    fn backing(&self) -> Result<Box<dyn Backing>> {
        Err(Error::Unsupported("a view of this region".into()))
    }
    /// Makes the length durable.
    fn sync_len(&mut self, _site: Site) -> Result<()> {
        Ok(())
    }
    fn write(&mut self, _offset: usize, _bytes: &[u8], _store: Store, _site: Site) -> Result<()> {
        Ok(())
    }
    /// As [`Region::expect_len`](crate::Region::expect_len).
    fn expect_len(&mut self, _len: usize) {}
    /// Hints that every page is about to be written.
    fn populate(&self) {}
    /// Hints that all of a long range is about to be read.
    fn read_ahead(&self, _range: std::ops::Range<usize>) {}
    fn flush(&mut self, _offset: usize, _len: usize, _site: Site) {}
    fn fence(&mut self, _site: Site) -> Result<()> {
        Ok(())
    }
    /// As [`Region::write_through`](crate::Region::write_through), on a disk.
    fn write_through(&mut self, offset: usize, bytes: &[u8], site: Site) -> Result<()> {
        self.write(offset, bytes, Store::Cached, site).and_then(|()| self.fence(site))
    }
}

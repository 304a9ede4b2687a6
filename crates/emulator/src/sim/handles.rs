//! The simulated directory's side of regions and files.

use super::{FileId, Sim, Step, Via};
use crate::backend::{Backing, Directory, Memory, Open, RawFile, Route, Store};
use crate::{Access, Error, Medium, Result, Site};
use std::io;
use std::ops::Range;
use std::sync::Arc;

impl Directory for Sim {
    fn medium(&self) -> Medium {
        self.state().medium
    }

    fn file(&self, name: &str, open: Open, _: Access) -> Result<Box<dyn RawFile>> {
        Ok(Box::new(SimFile { file: self.state().open(name, open)?, sim: self.clone() }))
    }

    fn memory(&self, name: &str, open: Open, access: Access) -> Result<(Box<dyn Memory>, Medium)> {
        let mut state = self.state();
        let file = state.open(name, open)?;
        let (mut copy, len) = (Buffer::default(), state.files[file.0].len());
        copy.resize(len)?;
        copy.bytes_mut(0..len).copy_from_slice(&state.files[file.0]);
        let medium = state.medium;
        Ok(match access {
            Access::ReadOnly => (Box::new(copy), medium),
            Access::ReadWrite => {
                let file = SimFile { file, sim: self.clone() };
                (Box::new(SimMemory { copy, file, on_disk: medium == Medium::Disk }), medium)
            }
        })
    }

    fn volatile(&self) -> Result<Box<dyn Memory>> {
        Ok(Box::<Buffer>::default())
    }

    fn list(&self) -> Result<Vec<String>> {
        Ok(self.state().names.keys().cloned().collect())
    }

    fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.state().relink(from, Some(to))
    }

    fn remove(&self, name: &str) -> Result<()> {
        self.state().relink(name, None)
    }

    fn sync(&self, site: Site) -> Result<()> {
        let mut state = self.state();
        state.attempt("sync the directory", 0)?;
        state.record(|| Step::SyncNames { site });
        Ok(())
    }

    fn entropy(&self) -> u64 {
        let mut state = self.state();
        state.entropy = state.entropy.wrapping_add(1);
        state.entropy.wrapping_mul(0x9E37_79B9_7F4A_7C15)
    }
}

struct SimFile {
    sim: Sim,
    file: FileId,
}

impl RawFile for SimFile {
    fn len(&self) -> Result<u64> {
        Ok(self.sim.state().files[self.file.0].len() as u64)
    }

    fn read(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        let state = self.sim.state();
        let bytes = state.files[self.file.0].get(offset as usize..offset as usize + into.len());
        into.copy_from_slice(bytes.ok_or_else(|| Error::io("read", io::ErrorKind::UnexpectedEof))?);
        Ok(())
    }

    fn write(&self, offset: u64, bytes: &[u8], site: Site) -> Result<()> {
        self.sim.state().write(self.file, offset as usize, bytes, Via::PageCache, site)
    }

    fn resize(&self, len: u64) -> Result<()> {
        self.sim.state().resize(self.file, len as usize)
    }

    fn sync(&self, site: Site) -> Result<()> {
        self.sim.state().sync(self.file, Step::Sync { file: self.file, site })
    }
}

/// Reads borrow a copy of the file, so that they need no lock.
struct SimMemory {
    copy: Buffer,
    file: SimFile,
    on_disk: bool,
}

// SAFETY: the span is that of a buffer which only this memory writes.
unsafe impl Memory for SimMemory {
    fn span(&self) -> (*mut u8, usize) {
        self.copy.span()
    }

    fn route(&self) -> Route {
        Route::Indirect
    }

    fn resize(&mut self, len: usize) -> Result<()> {
        self.file.resize(len as u64)?;
        self.copy.resize(len)
    }

    fn backing(&self) -> Result<Box<dyn Backing>> {
        self.copy.backing()
    }

    fn sync_len(&mut self, site: Site) -> Result<()> {
        self.file.sync(site)
    }

    fn write(&mut self, offset: usize, bytes: &[u8], store: Store, site: Site) -> Result<()> {
        let via = match store {
            _ if self.on_disk => Via::PageCache,
            Store::Cached => Via::Cache,
            Store::NonTemporal => Via::NonTemporal,
        };
        let (mut state, range) = (self.file.sim.state(), offset..offset + bytes.len());
        let outcome = state.write(self.file.file, offset, bytes, via, site);
        self.copy.bytes_mut(range.clone()).copy_from_slice(&state.files[self.file.file.0][range]);
        outcome
    }

    fn flush(&mut self, offset: usize, len: usize, site: Site) {
        if !self.on_disk {
            self.file.sim.state().record(|| Step::Flush {
                file: self.file.file,
                offset,
                len,
                site,
            });
        }
    }

    fn fence(&mut self, site: Site) -> Result<()> {
        if self.on_disk {
            return self.file.sync(site);
        }
        self.file.sim.state().record(|| Step::Fence { site });
        Ok(())
    }

    fn write_through(&mut self, offset: usize, bytes: &[u8], site: Site) -> Result<()> {
        self.write(offset, bytes, Store::Cached, site)?;
        let (file, len) = (self.file.file, bytes.len());
        self.file.sim.state().sync(file, Step::SyncRange { file, offset, len, site })
    }
}

/// Aligned bytes on the heap, which are far cheaper to make and drop than a mapping.
struct Buffer {
    /// Reached only through `base`. Zero from `len` on.
    units: Arc<Vec<Unit>>,
    base: *mut u8,
    len: usize,
}

#[derive(Clone, Copy)]
#[repr(align(16))]
struct Unit(#[allow(dead_code)] [u8; 16]);

// SAFETY: `base` points into `units`.
unsafe impl Send for Buffer {}
// SAFETY: shared references give out only the address.
unsafe impl Sync for Buffer {}

impl Backing for Arc<Vec<Unit>> {}

impl Default for Buffer {
    fn default() -> Self {
        Self::with_capacity(0)
    }
}

impl Buffer {
    fn with_capacity(bytes: usize) -> Self {
        let mut units = vec![Unit([0; 16]); bytes.div_ceil(size_of::<Unit>())];
        Self { base: units.as_mut_ptr().cast(), units: Arc::new(units), len: 0 }
    }

    /// Only these bytes are borrowed, since a view may be reading others.
    fn bytes_mut(&mut self, range: Range<usize>) -> &mut [u8] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: `units` holds at least `len` initialised bytes at `base`.
        unsafe { std::slice::from_raw_parts_mut(self.base.add(range.start), range.len()) }
    }
}

// SAFETY: `units` is aligned, holds `len` bytes, and is replaced only in `resize`. It never moves.
unsafe impl Memory for Buffer {
    fn span(&self) -> (*mut u8, usize) {
        (self.base, self.len)
    }

    fn route(&self) -> Route {
        Route::Volatile
    }

    fn resize(&mut self, len: usize) -> Result<()> {
        let capacity = self.units.len() * size_of::<Unit>();
        if len > capacity {
            let moved = Self::with_capacity(len.max(2 * capacity));
            // SAFETY: two distinct allocations, each at least `self.len` bytes long.
            unsafe { moved.base.copy_from_nonoverlapping(self.base, self.len) };
            *self = moved;
        } else if len < self.len {
            self.bytes_mut(len..self.len).fill(0);
        }
        self.len = len;
        Ok(())
    }

    fn backing(&self) -> Result<Box<dyn Backing>> {
        Ok(Box::new(self.units.clone()))
    }
}

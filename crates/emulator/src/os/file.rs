//! An open file of the operating system.

use crate::backend::RawFile;
use crate::{Error, Medium, Result, Site};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

pub struct OsFile {
    pub handle: std::fs::File,
    pub path: PathBuf,
    pub medium: Medium,
}

impl OsFile {
    pub fn failed(&self, verb: &str, cause: io::Error) -> Error {
        Error::io(format_args!("{verb} {}", self.path.display()), cause)
    }

    pub fn set_len(&self, len: u64) -> Result<()> {
        self.handle.set_len(len).map_err(|cause| self.failed("resize", cause))
    }

    /// Gives `range` blocks of its own, lengthening the file to hold it.
    pub fn allocate(&self, range: Range<u64>) -> Result<()> {
        let outcome = match self.medium {
            // Blocks from `fallocate` are marked unwritten, and the first sync of each would
            // also have to commit the filesystem's journal.
            Medium::Disk => self.write_zeros(range),
            _ => {
                let (flags, len) = (rustix::fs::FallocateFlags::empty(), range.end - range.start);
                let allocate = || rustix::fs::fallocate(&self.handle, flags, range.start, len);
                // In some kernels tmpfs undoes the whole call at any signal.
                crate::sampling::uninterrupted(|| rustix::io::retry_on_intr(allocate))
                    .map_err(io::Error::from)
            }
        };
        outcome.map_err(|cause| self.failed("grow", cause))
    }

    /// Writes `bytes` and makes them durable, without the file's other dirty pages.
    #[cfg(target_os = "linux")]
    pub fn write_through(&self, offset: u64, bytes: &[u8], site: Site) -> Result<()> {
        use rustix::io::{Errno, ReadWriteFlags, pwritev2};
        match pwritev2(&self.handle, &[io::IoSlice::new(bytes)], offset, ReadWriteFlags::DSYNC) {
            Ok(written) if written == bytes.len() => Ok(()),
            // None of these is a failed sync. The flag is from Linux 4.7, and a sandbox may deny the call.
            Ok(_) | Err(Errno::INTR | Errno::NOSYS | Errno::OPNOTSUPP | Errno::PERM) => {
                self.write(offset, bytes, site).and_then(|()| self.sync(site))
            }
            Err(cause) => Err(self.failed("sync", cause.into())),
        }
    }

    #[cfg(not(target_os = "linux"))]
    pub fn write_through(&self, offset: u64, bytes: &[u8], site: Site) -> Result<()> {
        self.write(offset, bytes, site).and_then(|()| self.sync(site))
    }

    fn write_zeros(&self, range: Range<u64>) -> io::Result<()> {
        // A page at a time: a larger write gets a larger folio, which is then dirtied whole.
        let zeros = vec![0; rustix::param::page_size()];
        range.clone().step_by(zeros.len()).try_for_each(|offset| {
            let len = (range.end - offset).min(zeros.len() as u64);
            self.handle.write_all_at(&zeros[..len as usize], offset)
        })
    }
}

impl RawFile for OsFile {
    fn len(&self) -> Result<u64> {
        Ok(self.handle.metadata().map_err(|cause| self.failed("inspect", cause))?.len())
    }

    fn read(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        self.handle.read_exact_at(into, offset).map_err(|cause| self.failed("read", cause))
    }

    fn write(&self, offset: u64, bytes: &[u8], _: Site) -> Result<()> {
        self.handle.write_all_at(bytes, offset).map_err(|cause| self.failed("write", cause))
    }

    fn resize(&self, len: u64) -> Result<()> {
        let old = self.len()?;
        if len <= old {
            return self.set_len(len);
        }
        let seeded = if self.medium == Medium::Tmpfs { self.grow_huge(old..len) } else { Ok(()) };
        seeded
            .and_then(|()| self.allocate(old..len))
            .or_else(|error| self.set_len(old).and(Err(error)))
    }

    fn grows_ahead(&self) -> bool {
        self.medium != Medium::Disk
    }

    fn sync(&self, _: Site) -> Result<()> {
        self.handle.sync_data().map_err(|cause| self.failed("sync", cause))
    }
}

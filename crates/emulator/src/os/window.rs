//! A short mapping of a file on tmpfs, through which a log is appended to.
//!
//! There a system call costs several times as much as copying a small record. The mapping is
//! short, and moves on with the log, so that page tables do not grow with the file.

use super::file::OsFile;
use super::mapping::{Advice, Mapping, Sharing};
use std::os::fd::AsFd;

const LONGEST: u64 = 128 << 10;

/// A longer write gains nothing from a window.
pub const SHORT_WRITE: usize = 16 << 10;

pub struct Window {
    mapping: Mapping,
    start: u64,
}

impl Window {
    /// One from the page of `offset` on, within the first `file_len` bytes. There is none if the
    /// system has no room for it.
    pub fn at(file: &OsFile, offset: u64, file_len: u64) -> Option<Self> {
        let start = offset - offset % rustix::param::page_size() as u64;
        let len = file_len.checked_sub(start)?.min(LONGEST);
        // A sparse copy of a store has holes, and a store to one on a full disk would be SIGBUS.
        file.allocate(start..start + len).ok()?;
        let mapping =
            Mapping::part(file.handle.as_fd(), start, len as usize, Sharing::Writable).ok()?;
        mapping.advise(0..len as usize, Advice::WillWrite);
        Some(Self { mapping, start })
    }

    /// Whether these bytes of the file all fall in the window.
    #[inline]
    pub fn holds(&self, offset: u64, len: usize) -> bool {
        let end = offset.checked_sub(self.start).and_then(|at| at.checked_add(len as u64));
        end.is_some_and(|end| end <= self.mapping.capacity() as u64)
    }

    /// Stores `bytes` at this offset of the file.
    #[inline]
    pub fn write(&mut self, offset: u64, bytes: &[u8]) {
        assert!(self.holds(offset, bytes.len()));
        // SAFETY: the range is inside the mapping, which is writable and which nothing borrows.
        // Its pages are allocated, and `File` drops the window before it cuts them off.
        unsafe {
            let to = self.mapping.base().add((offset - self.start) as usize);
            to.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        }
    }
}

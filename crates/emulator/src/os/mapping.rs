//! Address space, reserved once and aligned for huge pages.
//!
//! This calls `mmap` itself because it needs `MAP_SYNC` and a chosen address.

use crate::backend::Backing;
use std::ffi::c_int;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;

pub const HUGE_PAGE: usize = 2 << 20;

/// Address space costs nothing until it is touched, and this much rarely has to move.
const USUAL_RESERVATION: u64 = 64 << 30;

const READ_AHEAD: usize = 128 << 10;

/// How to map.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    /// Stores reach the file.
    Writable,
    /// Stores reach the file, whose metadata is durable before a page can be written.
    Synchronous,
    /// Only for reading what `pwrite` wrote.
    ReadOnly,
    /// Stores stay in this process.
    Private,
}

impl Sharing {
    fn protection_and_flags(self) -> (c_int, c_int) {
        let writable = libc::PROT_READ | libc::PROT_WRITE;
        match self {
            // Without `MAP_SHARED_VALIDATE`, filesystems accept `MAP_SYNC` and ignore it.
            #[cfg(target_os = "linux")]
            Self::Synchronous => (writable, libc::MAP_SHARED_VALIDATE | libc::MAP_SYNC),
            Self::ReadOnly => (libc::PROT_READ, libc::MAP_SHARED),
            Self::Private => (writable, libc::MAP_PRIVATE | libc::MAP_NORESERVE),
            _ => (writable, libc::MAP_SHARED),
        }
    }
}

/// A mapping that may be longer than its file. Only bytes inside the file may be touched. Clones
/// share it, and the last one unmaps it.
#[derive(Clone)]
pub struct Mapping(Arc<Reservation>);

struct Reservation {
    base: *mut u8,
    capacity: usize,
}

// SAFETY: a mapping belongs to the process, not to a thread.
unsafe impl Send for Reservation {}
// SAFETY: shared references give out only the address.
unsafe impl Sync for Reservation {}

impl Mapping {
    /// Maps at least `len` bytes, with as much room to grow as the address space allows.
    pub fn growable(file: Option<BorrowedFd>, len: usize, sharing: Sharing) -> io::Result<Self> {
        let least =
            len.max(1).checked_next_multiple_of(HUGE_PAGE).ok_or(io::ErrorKind::OutOfMemory)?;
        let usual = usize::try_from(USUAL_RESERVATION).unwrap_or(0);
        let mut capacity = least.checked_mul(4).unwrap_or(least).max(usual);
        loop {
            match Self::exact(file, capacity, HUGE_PAGE, sharing) {
                // Strict overcommit, a limit on address space, or a debugger such as Valgrind.
                Err(_) if capacity > least => {
                    capacity = (capacity / 16).next_multiple_of(HUGE_PAGE).max(least);
                }
                outcome => return outcome,
            }
        }
    }

    /// Maps `capacity` bytes of `file`, or of zeros, at a multiple of `align` unless another thread
    /// takes that address first. A DAX device, which needs the alignment, then finds its own.
    ///
    /// The address is only a hint. A `MAP_FIXED` call that fails may leave a hole for another
    /// thread to map into, and nothing could then safely unmap the range around it.
    pub fn exact(
        file: Option<BorrowedFd>,
        capacity: usize,
        align: usize,
        sharing: Sharing,
    ) -> io::Result<Self> {
        let span = capacity.checked_add(align).ok_or(io::ErrorKind::OutOfMemory)?;
        let nothing = (libc::PROT_NONE, libc::MAP_PRIVATE | libc::MAP_NORESERVE);
        let vacant = Self::near(std::ptr::null_mut(), span, nothing, None)?.base();
        let hint = vacant.map_addr(|address| address.next_multiple_of(align));
        Self::near(hint, capacity, sharing.protection_and_flags(), file)
    }

    fn near(
        hint: *mut u8,
        capacity: usize,
        (protection, flags): (c_int, c_int),
        file: Option<BorrowedFd>,
    ) -> io::Result<Self> {
        let (flags, fd) =
            file.map_or((flags | libc::MAP_ANONYMOUS, -1), |file| (flags, file.as_raw_fd()));
        // SAFETY: without `MAP_FIXED` the kernel picks a range that nothing uses.
        match unsafe { libc::mmap(hint.cast(), capacity, protection, flags, fd, 0) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            base => Ok(Self(Arc::new(Reservation { base: base.cast(), capacity }))),
        }
    }

    pub fn base(&self) -> *mut u8 {
        self.0.base
    }

    pub fn capacity(&self) -> usize {
        self.0.capacity
    }

    /// Gives advice about whole pages. The kernel may decline, which costs only speed.
    pub fn advise(&self, range: Range<usize>, advice: Advice) {
        if !range.is_empty() && range.end <= self.capacity() {
            // SAFETY: the range is inside this mapping.
            unsafe { advice.give(self.base().add(range.start), range.len()) }
        }
    }

    /// Asks a disk for all pages of `range` at once.
    pub fn read_ahead(&self, range: Range<usize>) {
        // The kernel cuts each request down to its own window.
        for start in range.clone().step_by(READ_AHEAD) {
            let page_start = start - start % rustix::param::page_size();
            self.advise(page_start..range.end.min(start + READ_AHEAD), Advice::WillNeed);
        }
    }

    pub fn backing(&self, on_disk: bool) -> Box<dyn Backing> {
        Box::new(Share { mapping: self.clone(), on_disk })
    }
}

struct Share {
    mapping: Mapping,
    on_disk: bool,
}

impl Backing for Share {
    fn read_ahead(&self, range: Range<usize>) {
        if self.on_disk {
            self.mapping.read_ahead(range);
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Advice {
    /// Do not read ahead.
    Random,
    /// Start reading these pages now.
    WillNeed,
    /// Use huge pages for later faults.
    HugePages,
    /// Turn what is there into huge pages now, whatever the system's default.
    Collapse,
    /// Map these pages for writing now, and not with a fault for each.
    Populate,
}

impl Advice {
    /// # Safety
    /// `start` begins a page, and the pages that hold `len` bytes from there are mapped.
    pub unsafe fn give(self, start: *mut u8, len: usize) {
        let advice = match self {
            Self::Random => libc::MADV_RANDOM,
            Self::WillNeed => libc::MADV_WILLNEED,
            #[cfg(target_os = "linux")]
            Self::HugePages => libc::MADV_HUGEPAGE,
            // MADV_COLLAPSE, which the libc crate defines for glibc only.
            #[cfg(target_os = "linux")]
            Self::Collapse => 25,
            #[cfg(target_os = "linux")]
            Self::Populate => libc::MADV_POPULATE_WRITE,
            #[cfg(not(target_os = "linux"))]
            _ => return,
        };
        // SAFETY: the caller's promise, and none of this advice changes bytes.
        unsafe { libc::madvise(start.cast(), len, advice) };
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping's own, and its borrows have ended.
        unsafe { libc::munmap(self.base.cast(), self.capacity) };
    }
}

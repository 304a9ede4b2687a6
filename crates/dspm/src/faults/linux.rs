//! userfaultfd(2) and ioctl_userfaultfd(2).

use super::Fault;
use crate::{Error, Result};
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::io::Errno;
use rustix::ioctl::{Opcode, Updater, ioctl, opcode};
use rustix::mm::{self, Advice, MapFlags, ProtFlags, UserfaultfdFlags};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

/// It needs no privilege, and in return the kernel's own accesses to a missing page fail.
const USER_MODE_ONLY: u32 = 1;

const GROUP: u8 = 0xAA;
const API: Opcode = opcode::read_write::<[u64; 3]>(GROUP, 0x3F);
const REGISTER: Opcode = opcode::read_write::<[u64; 4]>(GROUP, 0x00);
const WAKE: Opcode = opcode::read::<[u64; 2]>(GROUP, 0x02);
const COPY: Opcode = opcode::read_write::<[u64; 5]>(GROUP, 0x03);
const WRITE_PROTECT: Opcode = opcode::read_write::<[u64; 3]>(GROUP, 0x06);

const API_VERSION: u64 = 0xAA;
const FEATURE_WRITE_PROTECT: u64 = 1;
const REGISTER_MISSING_AND_PROTECTED: u64 = 1 | 2;
const COPY_PROTECTED: u64 = 2;
const EVENT_FAULT: u8 = 0x12;
const FAULT_WRITE: u64 = 1;

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Message {
    event: u8,
    reserved: [u8; 7],
    flags: u64,
    address: u64,
    rest: u64,
}

/// The memory stays mapped for as long as this lives.
pub struct Faults {
    start: *mut u8,
    len: usize,
    events: OwnedFd,
    stopper: OwnedFd,
}

// SAFETY: a mapping belongs to the process, not to a thread.
unsafe impl Send for Faults {}
// SAFETY: nothing that `&self` allows changes a byte that has been read.
unsafe impl Sync for Faults {}

/// The one way to the bytes.
pub struct Mapping {
    pub faults: Arc<Faults>,
}

impl Mapping {
    pub fn new(Range { start, end }: Range<u64>) -> Result<Self> {
        let unavailable = |cause: Errno| Error::NoUserfaultfd(cause.to_string());
        let flags = UserfaultfdFlags::CLOEXEC
            | UserfaultfdFlags::NONBLOCK
            | UserfaultfdFlags::from_bits_retain(USER_MODE_ONLY);
        // SAFETY: the descriptor is used only on the mapping below.
        let events = unsafe { mm::userfaultfd(flags) }.map_err(unavailable)?;
        let stopper = eventfd(0, EventfdFlags::CLOEXEC).map_err(failed)?;
        let (wanted, len) =
            (std::ptr::without_provenance_mut(start as usize), (end - start) as usize);
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE | MapFlags::FIXED_NOREPLACE;
        // SAFETY: `FIXED_NOREPLACE` fails where anything is mapped already.
        let mapped = match unsafe {
            mm::mmap_anonymous(wanted, len, ProtFlags::READ | ProtFlags::WRITE, flags)
        } {
            Err(Errno::EXIST) => return Err(Error::AddressTaken { start, end }),
            mapped => mapped.map_err(|cause| {
                nvstore::Error::io(format_args!("map {len} bytes at {start:#x}"), cause)
            })?,
        };
        let faults = Faults { start: mapped.cast(), len, events, stopper };
        // SAFETY: the range is this mapping. A child of `fork` would read missing pages as zeros.
        unsafe { mm::madvise(mapped, len, Advice::LinuxDontFork) }.map_err(failed)?;
        faults.control::<API, 3>([API_VERSION, FEATURE_WRITE_PROTECT, 0]).map_err(unavailable)?;
        faults
            .control::<REGISTER, 4>([start, len as u64, REGISTER_MISSING_AND_PROTECTED, 0])
            .map_err(unavailable)?;
        Ok(Self { faults: Arc::new(faults) })
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the range is mapped, and its bytes change only through `&mut self`.
        unsafe { std::slice::from_raw_parts(self.faults.start, self.faults.len) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the same, and it is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.faults.start, self.faults.len) }
    }

    /// Makes pages missing again.
    pub fn discard(&mut self, pages: Range<usize>) -> Result<()> {
        let pages = &mut self.bytes_mut()[pages];
        // SAFETY: the pages are this mapping's, and borrowed exclusively.
        unsafe { mm::madvise(pages.as_mut_ptr().cast(), pages.len(), Advice::LinuxDontNeed) }
            .map_err(failed)
    }
}

impl Faults {
    /// Waits for a fault, or for [`Faults::stop`].
    pub fn next(&self) -> Option<Fault> {
        loop {
            let mut ready = [&self.events, &self.stopper].map(|fd| PollFd::new(fd, PollFlags::IN));
            // After a signal, or a fault that another thread has resolved, there is nothing to read.
            if poll(&mut ready, None).is_ok() && !ready[1].revents().is_empty() {
                return None;
            } else if let Some(fault) = self.waiting() {
                return Some(fault);
            }
        }
    }

    /// A fault that has happened already.
    pub fn waiting(&self) -> Option<Fault> {
        let mut message = Message::new_zeroed();
        rustix::io::read(&self.events, message.as_mut_bytes()).ok()?;
        (message.event == EVENT_FAULT).then(|| Fault {
            offset: message.address as usize - self.start.addr(),
            is_write: message.flags & FAULT_WRITE != 0,
        })
    }

    pub fn stop(&self) {
        // It fails only if the count overflows.
        _ = rustix::io::write(&self.stopper, &1u64.to_ne_bytes());
    }

    /// Gives a missing page its bytes, and wakes those who wait for it.
    pub fn fill(&self, offset: usize, bytes: &[u8], is_protected: bool) -> Result<()> {
        let [start, len] = self.span(offset..offset + bytes.len());
        let (from, mode) = (
            bytes.as_ptr().expose_provenance() as u64,
            if is_protected { COPY_PROTECTED } else { 0 },
        );
        self.control::<COPY, 5>([start, from, len, mode, 0]).map_err(failed)
    }

    pub fn protect(&self, page: Range<usize>) -> Result<()> {
        let [start, len] = self.span(page);
        self.control::<WRITE_PROTECT, 3>([start, len, 1]).map_err(failed)
    }

    /// Returns the bytes of a page that is there and protected, and then lets its writers go on.
    pub fn copy_and_unprotect(&self, page: Range<usize>) -> Result<Vec<u8>> {
        let [start, len] = self.span(page.clone());
        let mut copy = vec![0; page.len()];
        // The kernel reads it, since another thread may have it borrowed for writing.
        let local = libc::iovec { iov_base: copy.as_mut_ptr().cast(), iov_len: copy.len() };
        let remote = libc::iovec {
            iov_base: self.start.wrapping_add(page.start).cast(),
            iov_len: copy.len(),
        };
        // SAFETY: `local` is the vector, and the kernel checks `remote`.
        if unsafe { libc::process_vm_readv(libc::getpid(), &local, 1, &remote, 1, 0) }
            != len as isize
        {
            return Err(nvstore::Error::io("copy a page", std::io::Error::last_os_error()).into());
        }
        self.control::<WRITE_PROTECT, 3>([start, len, 0]).map(|()| copy).map_err(failed)
    }

    pub fn wake(&self, page: Range<usize>) -> Result<()> {
        self.control::<WAKE, 2>(self.span(page)).map_err(failed)
    }

    fn span(&self, page: Range<usize>) -> [u64; 2] {
        assert!(page.start <= page.end && page.end <= self.len);
        [(self.start.addr() + page.start) as u64, page.len() as u64]
    }

    fn control<const OPCODE: Opcode, const WORDS: usize>(
        &self,
        mut words: [u64; WORDS],
    ) -> Result<(), Errno> {
        // SAFETY: each opcode's struct is that many words. The kernel touches only the registered
        // range, where it never overwrites a page, and reads the source of a copy.
        unsafe { ioctl(&self.events, Updater::<OPCODE, _>::new(&mut words)) }
    }
}

impl Drop for Faults {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping's own, and its borrows have ended.
        _ = unsafe { mm::munmap(self.start.cast(), self.len) };
    }
}

fn failed(cause: Errno) -> Error {
    nvstore::Error::io("handle a page fault", cause).into()
}

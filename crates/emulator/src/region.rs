//! Byte-addressable memory, persistent or volatile.

use crate::backend::{Memory, Route, Store};
use crate::cpu::{self, Flush, STREAM_UNIT};
use crate::model::{Action, Tap};
use crate::storage::WriteGate;
use crate::view::Views;
use crate::{Error, Excerpt, LINE, Medium, Result, Site};
use std::panic::Location;

/// From this length on, a disk is asked for all pages of a read at once.
const LONG_READ: usize = 32 << 10;

/// Bounds-checked memory. A write is durable once it has been flushed (or was non-temporal) and
/// the same thread has fenced; until then any part of it may or may not survive a crash.
///
/// An access out of bounds is [`Error::Corrupt`], since offsets come from stored pointers.
pub struct Region {
    base: *mut u8,
    len: usize,
    route: Route,
    tap: Option<Tap>,
    pub(crate) memory: Box<dyn Memory>,
    medium: Option<Medium>,
    gate: WriteGate,
    views: Views,
}

// SAFETY: `base` points into `memory`, which is `Send` and which the region owns.
unsafe impl Send for Region {}
// SAFETY: the bytes change only through `&mut self`, or for a view as `Region::view` allows.
unsafe impl Sync for Region {}

impl Region {
    pub(crate) fn new(
        memory: Box<dyn Memory>,
        medium: Option<Medium>,
        gate: WriteGate,
        tap: Option<Tap>,
    ) -> Self {
        let (base, len) = memory.span();
        Self {
            base,
            len,
            route: memory.route(),
            tap,
            memory,
            medium,
            gate,
            views: Views::default(),
        }
    }

    /// A read-only region over the same bytes, up to the present length, which other threads can
    /// read while this one is written, grown or dropped. Later writes may or may not show in it.
    ///
    /// No offset makes a view fault. But nothing here can tell which bytes it has lent, so the
    /// caller must not write those that its readers use: as with another program writing to a
    /// mapped file, that would be a data race. A copy-on-write structure meets this by reading
    /// only through verified pointers from a root whose blocks it keeps from reuse.
    pub fn view(&mut self) -> Result<Self> {
        let view = Box::new(self.views.add(&*self.memory)?);
        Ok(Self::new(view, self.medium, self.gate.read_only(), self.tap.clone()))
    }

    /// The least length that the living views allow.
    pub fn viewed_len(&self) -> u64 {
        self.views.longest()
    }

    /// The length in bytes.
    #[inline]
    pub fn len(&self) -> u64 {
        self.len as u64
    }

    /// Whether the length is zero.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The medium under the region, or `None` if it is volatile.
    #[inline]
    pub fn medium(&self) -> Option<Medium> {
        self.medium
    }

    /// Whether each write is a system call, and each fence a sync of whole pages.
    #[inline]
    pub fn is_on_disk(&self) -> bool {
        matches!(self.medium, Some(Medium::Disk))
    }

    /// Changes the length, and makes it durable unless it is shorter. New bytes are zero and their
    /// space is allocated, so a full disk is [`Error::Full`] here and never a signal later. A DAX
    /// device keeps its own length. Less than [`Region::viewed_len`] is [`Error::Invalid`].
    #[track_caller]
    pub fn resize(&mut self, len: u64) -> Result<()> {
        let (persistent, is_shorter) = (self.medium.is_some(), len < self.len());
        if persistent {
            self.gate.pass()?;
        }
        if len < self.viewed_len() {
            return Err(Error::Invalid("a region cannot be cut while a view reads its end".into()));
        }
        self.set_len(usize::try_from(len).map_err(|_| Error::Full)?)?;
        let site = Location::caller();
        if persistent && !is_shorter { self.sync(|memory| memory.sync_len(site)) } else { Ok(()) }
    }

    pub(crate) fn set_len(&mut self, len: usize) -> Result<()> {
        let outcome = self.memory.resize(len);
        (self.base, self.len) = self.memory.span();
        outcome
    }

    /// Hints that the next length will be `len`, so that its pages can be made meanwhile. The
    /// present length gives back any that were made.
    pub fn expect_len(&mut self, len: u64) {
        usize::try_from(len).into_iter().for_each(|len| self.memory.expect_len(len));
    }

    /// Borrows `len` bytes.
    #[inline]
    pub fn read(&self, offset: u64, len: usize) -> Result<&[u8]> {
        let start = self.locate(offset, len)?;
        if len >= LONG_READ {
            self.memory.read_ahead(start..start + len);
        }
        if let Some(tap) = &self.tap {
            tap.charge(Action::Read, offset, len, || self.prefetch(offset, len));
        }
        // SAFETY: the range is inside the span, and cannot change while `self` is borrowed. In a
        // view, that is the duty that `Region::view` puts on its caller.
        Ok(unsafe { std::slice::from_raw_parts(self.base.add(start), len) })
    }

    /// Borrows `len` bytes, of which only those that are then read count as accessed.
    #[inline]
    pub fn excerpt(&self, offset: u64, len: usize) -> Result<Excerpt<'_>> {
        let start = self.locate(offset, len)?;
        // SAFETY: as in `read`.
        let bytes = unsafe { std::slice::from_raw_parts(self.base.add(start), len) };
        Ok(Excerpt { bytes, tap: self.tap.as_ref().map(|tap| (tap, offset)) })
    }

    /// Hints that these bytes will be read soon. The device model does not see hints.
    #[inline(always)]
    pub fn prefetch(&self, offset: u64, len: usize) {
        // The count depends on the length alone, so that the loop's end is predicted.
        let (first, last) = (self.base.wrapping_add(offset as usize), len.saturating_sub(1));
        let fetch = |at: usize| cpu::prefetch(first.wrapping_add(at));
        if last <= 2 * LINE {
            return [0, last / 2, last].into_iter().for_each(fetch);
        }
        let mut at = 0;
        while at + 3 * LINE <= last {
            (0..4).for_each(|line| fetch(at + line * LINE));
            at += 4 * LINE;
        }
        (0..4).rev().for_each(|line| fetch(last.saturating_sub(line * LINE)));
    }

    /// Hints that this line will be written soon.
    #[inline]
    pub fn claim(&self, offset: u64) {
        cpu::claim(self.base.wrapping_add(offset as usize));
    }

    /// Borrows bytes of a volatile region to change them in place. All count as written.
    #[inline]
    pub fn edit(&mut self, offset: u64, len: usize) -> Result<&mut [u8]> {
        assert!(self.route == Route::Volatile, "a persistent region changes through `write`");
        let start = self.locate(offset, len)?;
        if let Some(tap) = &self.tap {
            tap.charge(Action::Write, offset, len, || self.prefetch(offset, len));
        }
        // SAFETY: the range is inside the span, which is writable and borrowed exclusively.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.base.add(start), len) })
    }

    /// Stores `bytes` through the cache.
    #[inline(always)]
    #[track_caller]
    pub fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.store(offset, bytes, Store::Cached, Location::caller())
    }

    /// Stores `bytes` around the cache, so that they need a fence but no flush. Do not read them
    /// before that fence. Fastest when offset and length are multiples of 16.
    #[inline]
    #[track_caller]
    pub fn write_nt(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        if (offset as usize | bytes.len()).is_multiple_of(STREAM_UNIT) {
            return self.store(offset, bytes, Store::NonTemporal, Location::caller());
        }
        self.write(offset, bytes)?;
        self.flush(offset, bytes.len())
    }

    /// Starts writing back the lines that hold these bytes. The next fence waits for them.
    #[inline(always)]
    #[track_caller]
    pub fn flush(&mut self, offset: u64, len: usize) -> Result<()> {
        let start = self.locate(offset, len)?;
        match (self.route, &self.tap) {
            // SAFETY: direct routes are page-aligned mappings, so each line is mapped.
            (Route::Direct(how), None) => unsafe { flush_lines(how, self.base, start, len) },
            _ => self.flush_observed(start, len, Location::caller()),
        }
        Ok(())
    }

    #[inline(never)]
    fn flush_observed(&mut self, start: usize, len: usize, site: Site) {
        let flush = || match self.route {
            // SAFETY: as in `flush`.
            Route::Direct(how) => unsafe { flush_lines(how, self.base, start, len) },
            Route::Volatile => {}
            Route::Indirect => self.memory.flush(start, len, site),
        };
        Tap::around(self.tap.as_ref(), Action::Flush, start as u64, len, flush);
    }

    /// Waits until this thread's flushes and non-temporal writes are durable.
    #[inline]
    #[track_caller]
    pub fn fence(&mut self) -> Result<()> {
        if self.route != Route::Indirect {
            match &self.tap {
                Some(tap) => tap.probe().fence(cpu::fence),
                None => cpu::fence(),
            }
            return Ok(());
        }
        let site = Location::caller();
        self.counted_sync(|memory| memory.fence(site))
    }

    /// Stores `bytes`, and waits until they are durable. It promises nothing of earlier writes, so
    /// a disk is spared their pages.
    #[track_caller]
    pub fn write_through(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        if self.route != Route::Indirect || !self.is_on_disk() {
            self.write_nt(offset, bytes)?;
            return self.fence();
        }
        let (start, site) = (self.locate(offset, bytes.len())?, Location::caller());
        Tap::around(self.tap.as_ref(), Action::Stream, offset, bytes.len(), || ());
        self.counted_sync(|memory| memory.write_through(start, bytes, site))
    }

    fn counted_sync(&mut self, sync: impl FnOnce(&mut dyn Memory) -> Result<()>) -> Result<()> {
        let probe = self.tap.as_ref().map(|tap| tap.probe().clone());
        self.sync(|memory| match probe {
            Some(probe) => probe.fence(|| sync(memory)),
            None => sync(memory),
        })
    }

    /// A sync that fails may move the memory.
    pub(crate) fn sync(&mut self, sync: impl FnOnce(&mut dyn Memory) -> Result<()>) -> Result<()> {
        let outcome = self.gate.sync(|| sync(&mut *self.memory));
        (self.base, self.len) = self.memory.span();
        outcome
    }

    #[inline(always)]
    pub(crate) fn store(
        &mut self,
        offset: u64,
        bytes: &[u8],
        store: Store,
        site: Site,
    ) -> Result<()> {
        let start = self.locate(offset, bytes.len())?;
        if self.tap.is_some() || self.route == Route::Indirect {
            return self.store_observed(start, bytes, store, site);
        }
        // SAFETY: the range is inside the writable span, which `bytes` cannot overlap while `self`
        // is borrowed exclusively. `write_nt` has checked the alignment for streaming.
        unsafe { store.apply(self.base.add(start), bytes) };
        Ok(())
    }

    /// Stores a located range through the probe, the memory's own `write`, or both.
    #[inline(never)]
    fn store_observed(
        &mut self,
        start: usize,
        bytes: &[u8],
        store: Store,
        site: Site,
    ) -> Result<()> {
        let write = || {
            if self.route == Route::Indirect {
                self.gate.pass()?;
                return self.memory.write(start, bytes, store, site);
            }
            // SAFETY: as in `store`.
            unsafe { store.apply(self.base.add(start), bytes) };
            Ok(())
        };
        let action = if store == Store::Cached { Action::Write } else { Action::Stream };
        Tap::around(self.tap.as_ref(), action, start as u64, bytes.len(), write)
    }

    #[inline]
    fn locate(&self, offset: u64, len: usize) -> Result<usize> {
        match offset.checked_add(len as u64) {
            Some(end) if end <= self.len() => Ok(offset as usize),
            _ => Err(self.out_of_bounds(offset, len)),
        }
    }

    #[cold]
    fn out_of_bounds(&self, offset: u64, len: usize) -> Error {
        let end = self.len;
        Error::corrupt(format_args!("the region ends at {end}, before the {len} bytes at {offset}"))
    }
}

/// # Safety
/// Each line that the range touches is mapped.
#[inline(always)]
unsafe fn flush_lines(how: Flush, base: *const u8, start: usize, len: usize) {
    for line in lines(start, len) {
        // SAFETY: the caller's promise.
        unsafe { cpu::flush_line(how, base.add(line)) }
    }
}

/// The offset of each line that a range touches.
#[inline]
pub(crate) fn lines(start: usize, len: usize) -> impl Iterator<Item = usize> {
    let end = if len == 0 { 0 } else { start.wrapping_add(len).div_ceil(LINE) };
    (start / LINE..end).map(|line| line * LINE)
}

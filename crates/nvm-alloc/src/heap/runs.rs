//! Extents and the free runs that they and slabs are cut from.
//!
//! Free runs form a list in address order, merged with their neighbours as they come back. A
//! volatile index of it, built at the first need and not at open, finds the best fit.

use super::{Heap, role};
use crate::Ptr;
use crate::block::{parse, parse_mut};
use nvstore_emulator::{Error, Result};
use std::collections::{BTreeMap, BTreeSet};
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// Bytes set aside for the header of an extent or free run. An extent's block starts after them,
/// so writing it leaves the free run's header whole until the commit.
pub const RUN_HEADER: u64 = 64;

/// How many near fits are tried before taking a run that is sure to hold an aligned chunk.
const FITS_TRIED: usize = 16;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Run {
    pub role: u8,
    pub len: U64,
    /// The offset of the next free run, or zero.
    pub next: U64,
}

const _: () = assert!(size_of::<Run>() == 17);

#[derive(Default)]
pub struct FreeRuns {
    /// In all of them.
    pub bytes: u64,
    /// The offsets of some slabs and extents that have been synced and not freed.
    pub landmarks: BTreeSet<u64>,
    is_loaded: bool,
    by_offset: BTreeMap<u64, u64>,
    by_len: BTreeSet<(u64, u64)>,
    /// Each offset that the open transaction changed, and the length that was there.
    undo: Vec<(u64, Option<u64>)>,
}

impl FreeRuns {
    #[inline]
    pub fn commit(&mut self) {
        if !self.undo.is_empty() {
            self.undo.clear();
        }
    }

    pub fn rollback(&mut self) {
        while let Some((offset, len)) = self.undo.pop() {
            self.replace(offset, len);
        }
    }

    fn set(&mut self, offset: u64, len: Option<u64>) {
        let old = self.replace(offset, len);
        self.undo.push((offset, old));
    }

    fn replace(&mut self, offset: u64, len: Option<u64>) -> Option<u64> {
        let old = self.by_offset.remove(&offset);
        if let Some(old) = old {
            self.by_len.remove(&(old, offset));
        }
        if let Some(len) = len {
            self.by_offset.insert(offset, len);
            self.by_len.insert((len, offset));
        }
        self.bytes = self.bytes + len.unwrap_or(0) - old.unwrap_or(0);
        old
    }

    /// The length and offset of the smallest run that holds `len` bytes at a multiple of `align`.
    fn best_fit(&self, len: u64, align: u64) -> Option<(u64, u64)> {
        let near =
            self.by_len.range((len, 0)..).take(FITS_TRIED).find(|run| holds(run, len, align));
        near.or_else(|| self.by_len.range((len + align, 0)..).next()).copied()
    }

    /// Like `best_fit`, but the lowest of the first few that lie below `ceiling`.
    fn low_fit(&self, len: u64, align: u64, ceiling: u64) -> Option<(u64, u64)> {
        let fits = self.by_len.range((len, 0)..).filter(|run| run.1 < ceiling);
        let lowest = self.by_offset.iter().map(|(&at, &room)| (room, at));
        let lowest = lowest.take_while(|run| run.1 < ceiling).take(FITS_TRIED);
        let fits = fits.copied().filter(|run| holds(run, len, align)).take(FITS_TRIED);
        lowest.filter(|run| holds(run, len, align)).chain(fits).min_by_key(|&(_, at)| at)
    }

    pub fn before(&self, offset: u64) -> Option<(u64, u64)> {
        self.by_offset.range(..offset).next_back().map(|(&at, &len)| (at, len))
    }

    fn first_from(&self, offset: u64) -> U64 {
        self.by_offset.range(offset..).next().map_or(0, |(&at, _)| at).into()
    }
}

fn holds(&(room, at): &(u64, u64), len: u64, align: u64) -> bool {
    at.next_multiple_of(align) + len <= at + room
}

impl Heap {
    pub(super) fn take_extent(&mut self, span: u64) -> Result<u64> {
        let offset = self.take_run(span, 1)?;
        self.stage_run(offset, Run { role: role::EXTENT, len: span.into(), next: U64::ZERO });
        self.events.extents += 1;
        Ok(offset)
    }

    /// Frees the extent whose header is at `offset`, and returns its span.
    pub(super) fn return_extent(&mut self, offset: u64) -> Result<u64> {
        let span = self.run(offset, role::EXTENT)?.len.get();
        self.return_run(offset, span).map(|()| span)
    }

    /// Takes `len` bytes at a multiple of `align`, from a free run or else from the top.
    pub(super) fn take_run(&mut self, len: u64, align: u64) -> Result<u64> {
        self.load_free_runs()?;
        let fit = match self.ceiling {
            Some(ceiling) => Some(self.free_runs.low_fit(len, align, ceiling).ok_or(Error::Full)?),
            None => self.free_runs.best_fit(len, align),
        };
        let (start, end) = match fit {
            Some((room, start)) => {
                self.unlist(start)?;
                self.events.reuses += 1;
                (start, start + room)
            }
            None => {
                let top = self.root.top.get();
                let end = top.next_multiple_of(align) + len;
                self.make_room(end, self.reserve_is_open)?;
                self.root.top.set(end);
                (top, end)
            }
        };
        let offset = start.next_multiple_of(align);
        for (rest, rest_end) in [(start, offset), (offset + len, end)] {
            if rest < rest_end {
                self.list(rest, rest_end - rest)?;
            }
        }
        Ok(offset)
    }

    pub(super) fn return_run(&mut self, offset: u64, len: u64) -> Result<()> {
        self.load_free_runs()?;
        self.free_runs.landmarks.remove(&offset);
        let (mut start, mut end) = (offset, offset + len);
        if let Some(&after) = self.free_runs.by_offset.get(&end) {
            self.unlist(end)?;
            end += after;
        }
        if let Some((before, _)) =
            self.free_runs.before(start).filter(|(at, len)| at + len == start)
        {
            self.unlist(before)?;
            start = before;
        }
        if end == self.root.top.get() {
            self.root.top.set(start);
            return Ok(());
        }
        self.list(start, end - start)
    }

    /// The role and length of the span that starts at `offset`, verified.
    pub(super) fn span(&self, offset: u64) -> Result<(u8, u64)> {
        let role = match self.blocks.payload(Ptr::at(offset), true)?.first() {
            Some(&role::SLAB) => return Ok((role::SLAB, self.chunk_size())),
            Some(&role::EXTENT) => role::EXTENT,
            _ => role::FREE_RUN,
        };
        Ok((role, self.run(offset, role)?.len.get()))
    }

    /// The verified header at `offset`, which must have this role and lie inside the heap.
    pub(super) fn run(&self, offset: u64, role: u8) -> Result<Run> {
        let (&run, _) = parse::<Run>(self.blocks.payload(Ptr::at(offset), true)?)?;
        let room = self.root.top.get().saturating_sub(offset);
        if run.role != role || !(RUN_HEADER..=room).contains(&run.len.get()) {
            return Err(Error::corrupt(format_args!("the span at {offset} is not the run sought")));
        }
        Ok(run)
    }

    /// The offset and length of each free run, by following the stored list.
    pub(super) fn stored_free_runs(&self) -> Result<Vec<(u64, u64)>> {
        let (mut runs, mut next, mut end) = (Vec::new(), self.root.first_free_run.get(), 0);
        while next != 0 {
            if next < end {
                return Err(Error::corrupt("the list of free runs is out of order"));
            }
            let run = self.run(next, role::FREE_RUN)?;
            runs.push((next, run.len.get()));
            (end, next) = (next + run.len.get(), run.next.get());
        }
        Ok(runs)
    }

    pub(super) fn load_free_runs(&mut self) -> Result<()> {
        if !self.free_runs.is_loaded {
            for (offset, len) in self.stored_free_runs()? {
                self.free_runs.replace(offset, Some(len));
            }
            self.free_runs.is_loaded = true;
        }
        Ok(())
    }

    fn list(&mut self, offset: u64, len: u64) -> Result<()> {
        let next = self.free_runs.first_from(offset);
        self.stage_run(offset, Run { role: role::FREE_RUN, len: len.into(), next });
        self.free_runs.set(offset, Some(len));
        self.point_past_predecessor(offset, offset.into())
    }

    fn unlist(&mut self, offset: u64) -> Result<()> {
        self.free_runs.set(offset, None);
        self.point_past_predecessor(offset, self.free_runs.first_from(offset))
    }

    /// Makes the last run before `offset`, or else the root, point to `next`.
    fn point_past_predecessor(&mut self, offset: u64, next: U64) -> Result<()> {
        match self.free_runs.before(offset) {
            Some((before, _)) => {
                parse_mut::<Run>(self.blocks.edit(Ptr::at(before))?)?.0.next = next
            }
            None => self.root.first_free_run = next,
        }
        Ok(())
    }

    fn stage_run(&mut self, offset: u64, run: Run) {
        self.blocks.replace(offset, size_of::<Run>()).copy_from_slice(run.as_bytes());
    }
}

//! The commit protocols.

use super::Log;
use super::body::{Body, NewBlocks, for_each_change, longest_body, patches};
use super::record::{HEADER, Kind, Spill};
use crate::block::place;
use crate::blocks::Blocks;
use crate::heap::Heap;
use crate::layout::WITNESS;
use crate::write_set::Change;
use crate::{Protocol, Ptr, checksum};
use nvstore_emulator::{Error, Region, Result};
use zerocopy::IntoBytes;

/// How far a commit had come when it failed.
pub enum Failure {
    /// Nothing that recovery would look at was written.
    Refused(Error),
    /// The record may be durable, but live bytes are as they were.
    InDoubt(Error),
    /// Live bytes may have changed, so only the write set shows a whole state.
    Applying(Error),
}

/// What a redo record holds.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Plain,
    Spilled,
    Chained,
}

impl Log {
    /// Finds room for the longest spill that the heap's write set and `frees` could need.
    pub fn prepare(&self, heap: &mut Heap, frees: &[Ptr]) -> Result<()> {
        let longest = longest_body(&heap.blocks.staged, &heap.staged_by_release(frees));
        if HEADER as u64 + longest <= self.longest_record() as u64 {
            return Ok(());
        }
        heap.make_room(heap.root.top.get() + longest, true)
    }

    /// Makes the heap's write set durable and applies it. Space from `free_from` on is
    /// unused both before and after it.
    #[inline]
    pub fn commit(&mut self, heap: &mut Heap, free_from: u64) -> Result<(), Failure> {
        if self.has_unlogged {
            self.settle(&mut heap.blocks.region).map_err(Failure::InDoubt)?;
        }
        match self.protocol {
            Protocol::Undo => self.commit_undo(heap, free_from),
            _ => self.commit_redo(heap, free_from),
        }
    }

    #[inline]
    fn commit_redo(&mut self, heap: &mut Heap, free_from: u64) -> Result<(), Failure> {
        let form = self.describe_redo(heap, free_from).map_err(Failure::Refused)?;
        let (region, is_spilled) = (&mut heap.blocks.region, form == Form::Spilled);
        let logged = match form {
            Form::Chained => self.append_link(region),
            Form::Plain | Form::Spilled => self.append_and_fence(region, is_spilled),
        };
        logged.map_err(Failure::InDoubt)?;
        let mut apply = || {
            self.witness(region)?;
            let body = if is_spilled { &self.redo } else { &self.body };
            self.homes.store_all(region, patches(body.items()))?;
            // The next transaction may allocate the spill's space, so replay must not need it.
            if is_spilled || self.is_crowded() { self.settle(region) } else { Ok(()) }
        };
        apply().map_err(Failure::Applying)?;
        self.body.release();
        self.redo.release();
        Ok(())
    }

    /// Does all that comes before the record is written.
    #[inline]
    fn describe_redo(&mut self, heap: &mut Heap, free_from: u64) -> Result<Form> {
        if heap.blocks.region.is_on_disk() && self.describe_link(&mut heap.blocks)? {
            return Ok(Form::Chained);
        }
        // First, so that these lines are on their way while the record is made.
        self.homes.flush(&mut heap.blocks.region)?;
        heap.blocks.seal_staged();
        write_new_blocks(&mut heap.blocks)?;
        self.body.describe(&heap.blocks, NewBlocks::Direct)?;
        Ok(if self.spill_if_large(heap, free_from)? { Form::Spilled } else { Form::Plain })
    }

    #[inline]
    fn append_and_fence(&mut self, region: &mut Region, is_spilled: bool) -> Result<()> {
        match self.protocol {
            Protocol::Wal => self.append_in_two_steps(region, is_spilled)?,
            _ => self.append(region, Kind::Redo, is_spilled)?,
        }
        // Orders the record, its new blocks and the earlier commits' home lines before this
        // commit's home lines.
        region.fence().map(|()| self.homes.clear())
    }

    fn commit_undo(&mut self, heap: &mut Heap, free_from: u64) -> Result<(), Failure> {
        let mut redo = Body::default();
        let mut prepare = || {
            heap.blocks.seal_staged();
            redo.describe(&heap.blocks, NewBlocks::Direct)?;
            self.body.clear();
            for (offset, new) in patches(redo.items()) {
                self.body.push_patch(offset, heap.blocks.region.read(offset, new.len())?);
            }
            write_new_blocks(&mut heap.blocks)?;
            self.spill_if_large(heap, free_from)
        };
        let is_spilled = prepare().map_err(Failure::Refused)?;
        let region = &mut heap.blocks.region;
        // Orders the old bytes before the new ones that overwrite them.
        let logged = self.append(region, Kind::Undo, is_spilled).and_then(|()| region.fence());
        logged.map_err(Failure::InDoubt)?;
        let applied = self
            .witness(region)
            .and_then(|()| self.homes.store_all(region, patches(redo.items())))
            .and_then(|()| self.settle(region));
        self.redo.release();
        applied.map_err(Failure::Applying)
    }

    /// If the body is too large for the ring, writes it at `free_from`, moves it to `self.redo`,
    /// and leaves in its place a body that points to it.
    #[inline]
    fn spill_if_large(&mut self, heap: &mut Heap, free_from: u64) -> Result<bool> {
        if self.body.record_size() <= self.longest_record() {
            return Ok(false);
        }
        let items = self.body.items();
        heap.make_room(free_from + items.len() as u64, true)?;
        heap.blocks.region.write_nt(free_from, items)?;
        let spill = Spill {
            offset: free_from.into(),
            len: (items.len() as u64).into(),
            checksum: checksum(items, place(self.framing.salt, free_from)).into(),
        };
        std::mem::swap(&mut self.body, &mut self.redo);
        self.body.clear();
        self.body.extend(spill.as_bytes());
        self.events.spills += 1;
        Ok(true)
    }

    /// Makes the home lines durable, and then says so in a record.
    pub fn settle(&mut self, region: &mut Region) -> Result<()> {
        if !self.homes.is_empty() {
            self.homes.flush(region)?;
            // Orders the home lines before the record that ends their replay.
            region.fence()?;
            self.homes.clear();
        }
        self.body.clear();
        self.append(region, Kind::Settled, false)?;
        // Orders that record before the caller's acknowledgement, and before any reuse of the
        // space that earlier records describe.
        region.fence()?;
        self.has_unlogged = false;
        self.witness(region)
    }

    /// Settles, and makes the witness durable: after this no damage can pass for a torn write.
    pub fn seal(&mut self, region: &mut Region) -> Result<()> {
        self.settle(region)?;
        self.witness_at(region, WITNESS)?;
        region.flush(WITNESS, 1)?;
        // Orders the witness before the store counts as closed.
        region.fence()
    }
}

#[inline]
fn write_new_blocks(Blocks { region, staged, .. }: &mut Blocks) -> Result<()> {
    staged.new_runs().try_for_each(|(offset, bytes)| region.write_nt(offset, bytes))
}

/// Applies a write set with no log, where a crash leaves nothing to recover.
#[inline]
pub fn apply_volatile(
    blocks: &mut Blocks,
    scratch: &mut Vec<std::ops::Range<usize>>,
) -> Result<()> {
    blocks.seal_staged();
    let Blocks { region, staged, .. } = blocks;
    for (staged, bytes) in staged.iter() {
        match staged.change {
            Change::Dropped => {}
            Change::Edited => {
                for_each_change(region, staged, bytes, |range| scratch.push(range))?;
                for range in scratch.drain(..) {
                    region.write(staged.offset + range.start as u64, &bytes[range])?;
                }
            }
            _ => region.write(staged.offset, bytes)?,
        }
    }
    Ok(())
}

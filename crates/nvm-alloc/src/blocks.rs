//! A region seen through its write set.

use crate::block::{BLOCK_HEADER, CHECKSUM, Framing};
use crate::checksum::scramble;
use crate::lanes::Lanes;
use crate::layout::Format;
use crate::write_set::{Change, WriteSet};
use crate::{Parts, Ptr, Purpose};
use nvstore_emulator::{Error, Excerpt, LINE, Region, Result};

/// Enough for the upper levels of a tree.
const VERIFIED: usize = 256;

pub struct Blocks {
    pub region: Region,
    pub staged: WriteSet,
    pub lanes: Lanes,
    pub framing: Framing,
    /// Pointers that the writer has verified, direct-mapped, each with the transaction that did.
    verified: Box<[(u64, u64); VERIFIED]>,
}

impl Blocks {
    pub fn new(region: Region, format: Format) -> Self {
        Self {
            region,
            staged: WriteSet::default(),
            lanes: Lanes::new(format.geometry.chunk_size),
            framing: Framing::new(format),
            verified: Box::new([(0, 0); VERIFIED]),
        }
    }

    #[inline]
    pub fn prefetch(&self, ptr: Ptr) {
        self.region.prefetch(ptr.offset(), ptr.size().unwrap_or(4 * LINE));
    }

    /// Starts to fetch all lines of a small block at once, before its header has arrived.
    #[inline(always)]
    pub fn fetch(&self, ptr: Ptr) {
        ptr.size().into_iter().for_each(|size| self.region.prefetch(ptr.offset(), size));
    }

    /// A block's payload. Staged blocks have no checksum yet, and need none.
    #[inline(always)]
    pub fn payload(&self, ptr: Ptr, verify: bool) -> Result<&[u8]> {
        let block = match self.staged.find(ptr.offset()) {
            Some(position) => self.staged.block(position),
            None => stored(&self.region, &self.lanes, self.framing, ptr, verify)?,
        };
        block.get(self.framing.header_in(block.len())..).ok_or_else(|| damaged(ptr))
    }

    /// Verifies a block, unless the open transaction has.
    #[inline]
    pub fn verify(&mut self, ptr: Ptr) -> Result<()> {
        if !self.is_first_use(ptr) {
            return Ok(());
        }
        if let Some(position) = self.staged.find(ptr.offset()) {
            // A large write set has left the cache too.
            let block = self.staged.block(position);
            (0..block.len()).step_by(LINE).for_each(|at| Excerpt::from(block).prefetch_line(at));
            return Ok(());
        }
        self.fetch(ptr);
        let outcome = stored(&self.region, &self.lanes, self.framing, ptr, true).map(drop);
        outcome.inspect_err(|_| self.verified.fill((0, 0)))
    }

    /// Notes the block as verified for this transaction, and says whether that is news.
    #[inline]
    fn is_first_use(&mut self, ptr: Ptr) -> bool {
        let note = (ptr.to_bits(), self.staged.number() + 1);
        std::mem::replace(&mut self.verified[scramble(note.0) as usize % VERIFIED], note) != note
    }

    /// The open transaction's copy of a block's payload. The block is verified first, or its
    /// damage would get a fresh checksum.
    #[inline]
    pub fn edit(&mut self, ptr: Ptr) -> Result<&mut [u8]> {
        let framing = self.framing;
        let block = match self.staged.find(ptr.offset()) {
            Some(position) => self.staged.edit(position),
            None => {
                self.fetch(ptr);
                self.stage_copy(ptr)?
            }
        };
        block.get_mut(framing.header_in(block.len())..).ok_or_else(|| damaged(ptr))
    }

    /// The same through `change`, which says what it has written.
    #[inline(always)]
    pub fn edit_parts(
        &mut self,
        ptr: Ptr,
        change: impl FnOnce(&mut [u8]) -> Result<Parts>,
    ) -> Result<()> {
        let (framing, position) = (self.framing, self.staged.find(ptr.offset()));
        let block = match position {
            Some(position) => self.staged.edit(position),
            None => self.stage_copy(ptr)?,
        };
        let header = framing.header_in(block.len());
        let payload = block.get_mut(header..).ok_or_else(|| damaged(ptr))?;
        let old = (cfg!(debug_assertions) && position.is_none()).then(|| payload.to_vec());
        let parts = change(payload)?;
        assert!(old.is_none_or(|old| parts.explain(&old, payload)), "more changed than {parts:?}");
        if position.is_none() {
            self.staged.note_parts(parts.after(header));
        }
        Ok(())
    }

    /// Stages a block that is not staged yet. A node that the transaction has verified is trusted.
    fn stage_copy(&mut self, ptr: Ptr) -> Result<&mut [u8]> {
        let verify = ptr.purpose() != Purpose::Index || self.is_first_use(ptr);
        let block = stored(&self.region, &self.lanes, self.framing, ptr, verify)
            .inspect_err(|_| self.verified.fill((0, 0)))?;
        Ok(self.staged.stage_copy(ptr.offset(), block))
    }

    /// Fills the block staged last with the payload at `from`, which has the same length.
    #[inline]
    pub fn copy_into_newest(&mut self, from: Ptr) -> Result<&mut [u8]> {
        let block = match self.staged.find(from.offset()) {
            Some(position) => self.staged.fill_newest_from(position),
            None => {
                let block = self.staged.newest();
                block.copy_from_slice(stored(
                    &self.region,
                    &self.lanes,
                    self.framing,
                    from,
                    false,
                )?);
                block
            }
        };
        let header = self.framing.header_in(block.len());
        Ok(&mut block[header..])
    }

    /// Stages one of the pool's own blocks with a zeroed payload, whatever was there.
    pub fn replace(&mut self, offset: u64, len: usize) -> &mut [u8] {
        let header = self.framing.header_for(len);
        &mut self.staged.stage(offset, Change::Replaced, &[], header + len, header + len)[header..]
    }

    /// Spares a freed block from being written, and breaks its checksum if `void`.
    #[inline]
    pub fn retire(&mut self, offset: u64, void: bool) {
        let position = self.staged.find(offset);
        let never_stored = position.is_some_and(|at| self.staged.change(at) == Change::New);
        if void && !never_stored {
            self.staged.stage(offset, Change::Voided, &[], CHECKSUM, CHECKSUM);
        } else if let Some(position) = position {
            self.staged.drop_block(position);
        }
    }

    #[inline]
    pub fn seal_staged(&mut self) {
        self.staged.seal_each(|offset, block| self.framing.seal(block, offset));
    }
}

/// The header and payload of a block that is in the region, or on its way there.
#[inline(always)]
fn stored<'a>(
    region: &'a Region,
    lanes: &'a Lanes,
    framing: Framing,
    ptr: Ptr,
    verify: bool,
) -> Result<&'a [u8]> {
    let offset = ptr.offset();
    let padded = match (lanes.find(offset), ptr.size()) {
        (Some(run), _) => run,
        (None, Some(size)) => region.read(offset, size)?,
        (None, None) => {
            let size = framing.size(region.read(offset, BLOCK_HEADER)?);
            region.read(offset, size.map_or(0, |size| size.max(BLOCK_HEADER)))?
        }
    };
    match framing.size(padded).and_then(|size| padded.get(..size)) {
        Some(block) if !verify || framing.is_intact(block, offset) => Ok(block),
        _ => Err(damaged(ptr)),
    }
}

#[cold]
fn damaged(ptr: Ptr) -> Error {
    Error::corrupt(format_args!("the block at {} of the pool fails its checksum", ptr.offset()))
}

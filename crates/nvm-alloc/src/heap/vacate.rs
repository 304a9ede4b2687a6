//! Chooses spans to empty, when the heap is much longer than what it holds.

use super::runs::RUN_HEADER;
use super::slabs::is_taken;
use super::{Heap, role};
use crate::Ptr;
use nvstore_emulator::{Error, Result};

/// One step vacates about this many chunks or this many blocks, whichever comes first.
const STEP_CHUNKS: u64 = 16;
const STEP_BLOCKS: usize = 1024;

/// How many of a class's slabs with room are compared.
const SLABS_COMPARED: usize = 64;

const SPANS_PER_LANDMARK: usize = 16;

/// Where a step finds its blocks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Vacate {
    /// In the last spans. They move to free runs, and the top comes down.
    Top,
    /// In the emptiest slabs. They fill other slabs, and leave free runs.
    SparseSlabs,
}

impl Heap {
    #[inline]
    pub fn is_wasteful(&self) -> bool {
        self.waste() > self.tolerated_waste()
    }

    #[inline]
    pub fn tolerated_waste(&self) -> u64 {
        self.used() / 4 + STEP_CHUNKS / 2 * self.chunk_size()
    }

    /// The more promising first.
    pub fn remedies(&mut self) -> Result<[Vacate; 2]> {
        self.load_free_runs()?;
        Ok(match self.free_runs.bytes >= self.waste() / 2 {
            true => [Vacate::Top, Vacate::SparseSlabs],
            false => [Vacate::SparseSlabs, Vacate::Top],
        })
    }

    /// What a step that does any good makes smaller.
    pub fn measure(&self, what: Vacate) -> u64 {
        match what {
            Vacate::Top => self.root.top.get(),
            Vacate::SparseSlabs => self.root.top.get().saturating_sub(self.free_runs.bytes),
        }
    }

    /// Returns the blocks to move, in address order, and keeps allocations out of their spans.
    /// Their slabs' unused blocks are taken and added to `frees`.
    pub fn choose(&mut self, what: Vacate, frees: &mut Vec<Ptr>) -> Result<Vec<Ptr>> {
        self.load_free_runs()?;
        let mut blocks = Vec::new();
        match what {
            Vacate::Top => self.choose_top(&mut blocks, frees)?,
            Vacate::SparseSlabs => {
                for offset in self.sparse_slabs()?.into_iter().take(STEP_CHUNKS as usize) {
                    if blocks.len() < STEP_BLOCKS {
                        self.choose_slab(offset, &mut blocks, frees)?;
                    }
                }
            }
        }
        blocks.sort_unstable_by_key(|block| block.offset());
        Ok(blocks)
    }

    fn choose_top(&mut self, blocks: &mut Vec<Ptr>, frees: &mut Vec<Ptr>) -> Result<()> {
        let (mut end, mut room) = (self.root.top.get(), self.free_runs.bytes);
        let mut chosen = 0;
        while chosen < (STEP_CHUNKS * self.chunk_size()).min(room / 4)
            && blocks.len() < STEP_BLOCKS
            && end > self.format.geometry.heap_start()
        {
            if let Some((run, len)) = self.free_runs.before(end).filter(|(at, len)| at + len == end)
            {
                if chosen >= (room - len) / 4 {
                    // The blocks chosen so far may need this run.
                    break;
                }
                (end, room) = (run, room - len);
                continue;
            }
            let (start, role) = self.span_before(end)?;
            match role {
                role::SLAB => self.choose_slab(start, blocks, frees)?,
                _ => blocks.push(Ptr::at(start + RUN_HEADER)),
            }
            (chosen, end) = (chosen + end - start, start);
        }
        self.ceiling = Some(end);
        Ok(())
    }

    /// The offset and role of the slab or extent that ends at `end`. Spans can only be followed
    /// upwards, so a long walk leaves landmarks for the next.
    fn span_before(&mut self, end: u64) -> Result<(u64, u8)> {
        let after_run = self.free_runs.before(end).map(|(at, len)| at + len);
        let landmark = self.free_runs.landmarks.range(..end).next_back().copied();
        let mut offset = after_run.max(landmark).unwrap_or(self.format.geometry.heap_start());
        let mut passed = 0;
        while offset < end {
            let (role, len) = self.span(offset)?;
            if offset + len == end {
                return Ok((offset, role));
            }
            passed += 1;
            if passed % SPANS_PER_LANDMARK == 0 {
                self.free_runs.landmarks.insert(offset);
            }
            offset += len;
        }
        Err(Error::corrupt(format_args!("no span of the pool ends at {end}")))
    }

    /// Slabs whose blocks fit in others of their class, the emptiest first.
    fn sparse_slabs(&self) -> Result<Vec<u64>> {
        let mut sparse = Vec::new();
        for &first in self.class_table(true)? {
            let (mut slabs, mut next, mut count) = (Vec::new(), first, 0);
            while next != 0 && slabs.len() < SLABS_COMPARED {
                let offset = self.chunk_offset(next);
                let (slab, class, _) = self.slab(offset)?;
                slabs.push((usize::from(slab.used), offset));
                (next, count) = (slab.next, self.slots(class).count.max(1));
            }
            let holes: usize = slabs.iter().map(|(used, _)| count.saturating_sub(*used)).sum();
            slabs.sort_unstable();
            slabs.truncate(holes / count.max(1));
            sparse.extend(slabs.into_iter().map(|(used, offset)| (used * 100 / count, offset)));
        }
        sparse.sort_unstable();
        Ok(sparse.into_iter().map(|(_, offset)| offset).collect())
    }

    fn choose_slab(
        &mut self,
        offset: u64,
        blocks: &mut Vec<Ptr>,
        frees: &mut Vec<Ptr>,
    ) -> Result<()> {
        let (_, class, bitmap) = self.slab(offset)?;
        let slots = self.slots(class);
        let taken = (0..slots.count).filter(|&slot| is_taken(bitmap, slot));
        blocks.extend(taken.map(|slot| Ptr::at(slots.offset(offset, class, slot))));
        self.fill_slab(offset, class, frees)
    }

    #[inline]
    fn used(&self) -> u64 {
        self.root.used.iter().fold(0, |sum, used| used.get().saturating_add(sum))
    }

    #[inline]
    fn waste(&self) -> u64 {
        self.root
            .top
            .get()
            .saturating_sub(self.format.geometry.heap_start())
            .saturating_sub(self.used())
    }
}

//! Accounts for every byte of the heap.

use super::classes::Class;
use super::runs::RUN_HEADER;
use super::slabs::{ChunkNumber, Slab, is_taken};
use super::{Heap, role};
use crate::Ptr;
use nvstore_emulator::{Error, Result};
use std::collections::BTreeMap;

impl Heap {
    /// Fails unless the allocated blocks are exactly `owned`, and the lists are whole.
    pub fn check(&self, mut owned: Vec<Ptr>) -> Result<()> {
        owned.sort_by_key(|ptr| ptr.offset());
        let mut census = Census { owned: owned.into_iter().peekable(), used: [0; 3] };
        let (mut free_runs, mut with_room) = (Vec::new(), BTreeMap::new());
        let mut offset = self.format.geometry.heap_start();
        while offset < self.root.top.get() {
            let (role, len) = self.span(offset)?;
            match role {
                role::SLAB => with_room.extend(self.count_slab(offset, &mut census)?),
                role::EXTENT => census.count(offset + RUN_HEADER, len)?,
                _ => free_runs.push((offset, len)),
            }
            offset += len;
        }
        if let Some(ptr) = census.owned.next() {
            return Err(not_allocated(ptr));
        }
        require(offset == self.root.top.get(), "the last span passes the top of the heap")?;
        require(census.used == self.root.used.map(u64::from), "the space in use is miscounted")?;
        require(free_runs == self.stored_free_runs()?, "the list of free runs is wrong")?;
        self.check_class_lists(with_room)
    }

    /// Counts a slab's blocks, and returns it with its offset if it has room.
    fn count_slab(&self, offset: u64, census: &mut Census) -> Result<Option<(u64, (Class, Slab))>> {
        let (slab, class, bitmap) = self.slab(offset)?;
        let (slots, size) = (self.slots(class), class.size() as u64);
        let mut used = 0;
        for slot in (0..bitmap.len() * 8).filter(|&slot| is_taken(bitmap, slot)) {
            census.count(slots.offset(offset, class, slot), size)?;
            used += 1;
        }
        require(used > 0 && used == usize::from(slab.used), "a slab is miscounted")?;
        Ok((used < slots.count).then_some((offset, (class, slab))))
    }

    fn check_class_lists(&self, mut with_room: BTreeMap<u64, (Class, Slab)>) -> Result<()> {
        for (index, &first) in self.class_table(true)?.iter().enumerate() {
            let (mut previous, mut chunk) = (ChunkNumber::ZERO, first);
            while chunk != 0 {
                let (_, slab) = with_room
                    .remove(&self.chunk_offset(chunk))
                    .filter(|(class, slab)| class.index() == index && slab.previous == previous)
                    .ok_or_else(|| Error::corrupt("a list of slabs is broken"))?;
                (previous, chunk) = (chunk, slab.next);
            }
        }
        require(with_room.is_empty(), "a slab with room is on no list")
    }
}

/// Matches allocated blocks, in address order, with their owners.
struct Census {
    owned: std::iter::Peekable<std::vec::IntoIter<Ptr>>,
    used: [u64; 3],
}

impl Census {
    fn count(&mut self, offset: u64, capacity: u64) -> Result<()> {
        match self.owned.next_if(|ptr| ptr.offset() <= offset) {
            None => Err(Error::corrupt(format_args!("the block at {offset} is leaked"))),
            Some(ptr) if ptr.offset() < offset => Err(not_allocated(ptr)),
            Some(ptr) => {
                self.used[ptr.purpose() as usize] += capacity;
                Ok(())
            }
        }
    }
}

fn not_allocated(ptr: Ptr) -> Error {
    Error::corrupt(format_args!("the block at {} is owned twice, or owned and free", ptr.offset()))
}

fn require(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::corrupt(otherwise)) }
}

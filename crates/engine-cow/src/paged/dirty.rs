//! Nodes that have changed and are not in the file yet. A pointer to one names its slot here.

use super::node::{Node, NodeMut, Source};
use super::page::{PageId, PageRef, PageSize, Slot, TxnId};
use nvstore_emulator::{Region, Storage};
use nvstore_engine_core::Result;

pub struct Dirty {
    frames: Region,
    size: PageSize,
    /// The best pointer to each slot's node: null if there is none, and a written one if the
    /// node has reached the file but some parent may not know yet.
    slots: Vec<PageRef>,
    vacant: Vec<Slot>,
    /// Nodes of committed transactions that the open one has replaced.
    superseded: Vec<Slot>,
}

impl Dirty {
    pub fn new(storage: &Storage, size: PageSize) -> Result<Self> {
        let frames = storage.volatile_region(0)?;
        Ok(Self { frames, size, slots: Vec::new(), vacant: Vec::new(), superseded: Vec::new() })
    }

    pub fn len(&self) -> usize {
        self.slots.len() - self.vacant.len()
    }

    pub fn bytes_in_use(&self) -> u64 {
        self.frames.len()
    }

    /// Takes a slot, whose contents are arbitrary.
    pub fn add(&mut self, page: PageId, born: TxnId) -> Result<(PageRef, NodeMut<'_>)> {
        let slot = self.vacant.pop().unwrap_or(Slot(self.slots.len()));
        if slot.0 == self.slots.len() {
            let end = self.offset(Slot(slot.0 + 1));
            if end > self.frames.len() {
                self.frames.resize(end)?;
            }
            self.slots.push(PageRef::default());
        }
        let at = PageRef::buffered(page, born, slot);
        self.slots[slot.0] = at;
        Ok((at, self.edit(slot)?))
    }

    #[inline]
    pub fn node(&self, slot: Slot) -> Node<'_> {
        Node::trusted(Source::Frame(&self.frames, self.offset(slot)), self.size)
    }

    pub fn edit(&mut self, slot: Slot) -> Result<NodeMut<'_>> {
        let page = self.frames.edit(self.offset(slot), self.size.bytes())?;
        Ok(NodeMut { page, size: self.size })
    }

    pub fn written(&self, slot: Slot) -> Option<PageRef> {
        Some(self.slots[slot.0]).filter(|at| at.is_written())
    }

    pub fn mark_written(&mut self, slot: Slot, at: PageRef) {
        self.slots[slot.0] = at;
    }

    pub fn remove(&mut self, slot: Slot) {
        self.slots[slot.0] = PageRef::default();
        self.vacant.push(slot);
    }

    pub fn remove_at_commit(&mut self, slot: Slot) {
        self.superseded.push(slot);
    }

    pub fn commit(&mut self) {
        while let Some(slot) = self.superseded.pop() {
            self.remove(slot);
        }
    }

    pub fn rollback(&mut self, open: TxnId) {
        self.superseded.clear();
        for index in 0..self.slots.len() {
            if self.slots[index].born == open {
                self.remove(Slot(index));
            }
        }
    }

    pub fn clear(&mut self) {
        self.slots.clear();
        self.vacant.clear();
        self.superseded.clear();
    }

    #[inline]
    fn offset(&self, slot: Slot) -> u64 {
        (slot.0 * self.size.bytes()) as u64
    }
}

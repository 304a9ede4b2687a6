//! Nodes that have changed and are not in the file yet. A pointer to one names its slot here.

use super::node::{Node, NodeMut};
use super::page::{PageId, PageRef, PageSize, Slot, TxnId};
use nvstore_emulator::{Region, Storage};
use nvstore_engine_core::Result;
use std::ops::Range;

#[derive(Clone, Default)]
struct Entry {
    /// [`TxnId::NONE`] if the slot is vacant.
    born: TxnId,
    /// No child outside this range is a changed node.
    changed: Range<usize>,
}

pub struct Dirty {
    frames: Region,
    size: PageSize,
    slots: Vec<Entry>,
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
    pub fn add(&mut self, page: PageId, born: TxnId) -> Result<(PageRef, Slot)> {
        let slot = self.vacant.pop().unwrap_or(Slot(self.slots.len()));
        if slot.0 == self.slots.len() {
            let end = self.offset(Slot(slot.0 + 1));
            if end > self.frames.len() {
                self.frames.resize(end)?;
            }
            self.slots.push(Entry::default());
        }
        let at = PageRef::buffered(page, born, slot);
        self.slots[slot.0] = Entry { born, changed: 0..0 };
        Ok((at, slot))
    }

    /// Fills a new slot with a node from the file.
    pub fn fill(&mut self, slot: Slot, node: Node) -> Result<()> {
        let offset = self.offset(slot);
        node.copy_to_frame(&mut self.frames, offset)
    }

    #[inline(always)]
    pub fn node(&self, slot: Slot) -> Node<'_> {
        Node::in_frame(&self.frames, self.offset(slot), self.size)
    }

    /// The pages of `count` slots in a row.
    pub fn pages(&self, first: Slot, count: usize) -> Result<&[u8]> {
        self.frames.read(self.offset(first), count * self.size.bytes())
    }

    pub fn edit(&mut self, slot: Slot) -> Result<NodeMut<'_>> {
        self.slots[slot.0].changed = 0..usize::MAX;
        self.frame(slot)
    }

    #[inline]
    pub fn set_child(&mut self, slot: Slot, index: usize, child: PageRef) -> Result<()> {
        let changed = &mut self.slots[slot.0].changed;
        let start = if changed.end == 0 { index } else { changed.start.min(index) };
        *changed = start..changed.end.max(index + 1);
        self.frame(slot).map(|mut node| node.set_child(index, child))
    }

    /// The first child from `from` on that is a changed node, with its index.
    #[inline]
    pub fn changed_child(&self, slot: Slot, from: usize) -> Option<(usize, PageRef)> {
        let (node, changed) = (self.node(slot), &self.slots[slot.0].changed);
        let children = if node.level() == 0 { 0 } else { node.len() };
        let indexes = from.max(changed.start)..children.min(changed.end);
        indexes.map(|index| (index, node.child(index))).find(|(_, at)| at.slot().is_some())
    }

    /// One more than the highest slot in use.
    pub fn slot_limit(&self) -> usize {
        self.slots.len()
    }

    pub fn remove(&mut self, slot: Slot) {
        self.slots[slot.0] = Entry::default();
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
    fn frame(&mut self, slot: Slot) -> Result<NodeMut<'_>> {
        let page = self.frames.edit(self.offset(slot), self.size.bytes())?;
        Ok(NodeMut { page, size: self.size })
    }

    #[inline]
    fn offset(&self, slot: Slot) -> u64 {
        (slot.0 * self.size.bytes()) as u64
    }
}

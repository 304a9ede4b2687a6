//! Hands out the blocks of the memory log area.
//!
//! Groups are numbered for ever, and lie at their number modulo the ring's length. A group is
//! valid if its metadata has a number that is at most one lap past the head. So the log needs no
//! end pointer, whose write would have to be ordered.

use crate::format::{Block, GROUP_BLOCKS, GROUP_DATA, Line, Metadata, Place, Tag, TxId};

/// Where the log lies: its head block, and from the next multiple of eight its groups.
#[derive(Debug, Clone, Copy)]
pub struct Ring {
    pub head: Line,
    pub groups: u64,
}

impl Ring {
    /// Block `index` of a group. The last is its metadata.
    pub fn line(&self, group: u64, index: usize) -> Line {
        let first = (group % self.groups + 1) as usize * GROUP_BLOCKS;
        Line(self.head.0 + (first + index) as u32)
    }
}

/// The group that is being filled.
pub struct Log {
    pub ring: Ring,
    open: Metadata,
    filled: usize,
}

impl Log {
    pub fn new(ring: Ring, start: Place) -> Self {
        Self { ring, open: Metadata::at(start), filled: 0 }
    }

    pub fn place(&self) -> Place {
        self.open.place
    }

    /// Gives the next block a tag, and returns where it goes. The group must not be full.
    pub fn append(&mut self, tag: Tag) -> Line {
        self.open.tags[self.filled] = tag;
        self.filled += 1;
        self.ring.line(self.place().group(), self.filled - 1)
    }

    pub fn is_group_full(&self) -> bool {
        self.filled == GROUP_DATA
    }

    /// Ends the group if it has any tag, and returns its metadata for the caller to write.
    pub fn seal(&mut self) -> Option<(Line, Block)> {
        if std::mem::take(&mut self.filled) == 0 {
            return None;
        }
        let (group, window) = (self.place().group(), self.place().window());
        let sealed = std::mem::replace(&mut self.open, Metadata::at(Place::new(group + 1, window)));
        Some((self.ring.line(group, GROUP_DATA), sealed.block()))
    }

    /// Starts the next window. The last one's groups have been sealed.
    pub fn start_window(&mut self, first: TxId) {
        self.open.place = Place::new(self.place().group(), first);
    }
}

//! Everything that outlasts the power.

use crate::error::within;
use crate::format::{Block, Entry, GROUP_BLOCKS, Line, Metadata, Place};
use crate::log::Ring;
use crate::nvm::Nvm;
use crate::versions::Slot;
use crate::{Hardware, Result, recovery};
use nvstore_emulator::LINE;

/// A machine that is switched off: its memory, and under Kiln its last-level cache.
#[derive(Clone)]
pub struct Image {
    pub(crate) hardware: Hardware,
    pub(crate) ring: Ring,
    /// The data, and then the log area.
    pub(crate) memory: Vec<Block>,
    pub(crate) cache: PersistentCache,
    data_bytes: usize,
}

/// What a non-volatile last level holds that memory does not.
#[derive(Clone, Default)]
pub(crate) struct PersistentCache {
    /// By slot.
    pub lines: Vec<Option<Held>>,
    /// The open window's commit mark, counts and pairs.
    pub notes: Vec<Entry>,
    /// Where the open window starts. It stands in for the log's head block.
    pub head: Place,
}

#[derive(Clone, Copy)]
pub(crate) struct Held {
    pub entry: Entry,
    /// Whether its window has ended, so that its id no longer matters.
    pub is_settled: bool,
}

/// One atomic change to an image.
#[derive(Clone, Copy)]
pub(crate) enum Change {
    Write(Line, Block),
    Hold(Slot, Entry),
    Settle(Slot),
    Release(Slot),
    Note(Entry),
    /// Clears the notes and moves the cache's head.
    Restart(Place),
}

impl Image {
    /// A new machine whose memory holds `data`.
    pub fn new(hardware: Hardware, data: &[u8]) -> Result<Self> {
        hardware.validate()?;
        let log_blocks = (hardware.groups() + 1) * GROUP_BLOCKS;
        // A tag has 32 bits for the number of a block.
        let room = (u64::from(u32::MAX) - (log_blocks + GROUP_BLOCKS) as u64) * LINE as u64;
        within("the size of the data in bytes", data.len() as u64, 1..=room)?;
        let head = data.len().div_ceil(LINE).next_multiple_of(GROUP_BLOCKS);
        let mut memory = vec![[0; LINE]; head + log_blocks];
        memory.as_flattened_mut()[..data.len()].copy_from_slice(data);
        let ring = Ring { head: Line(head as u32), groups: hardware.groups() as u64 };
        Ok(Self { hardware, ring, memory, cache: Default::default(), data_bytes: data.len() })
    }

    /// The home locations. They show whole transactions only after [`Image::recover`].
    pub fn data(&self) -> &[u8] {
        &self.memory.as_flattened()[..self.data_bytes]
    }

    /// Runs the recovery with which every boot starts.
    #[must_use]
    pub fn recover(self) -> Self {
        let mut nvm = Nvm::new(self, None);
        recovery::recover(&mut nvm);
        nvm.image
    }

    /// The oldest place in the log that recovery needs.
    pub(crate) fn head(&self) -> Place {
        if self.hardware.protocol.has_persistent_cache() {
            return self.cache.head;
        }
        Metadata::of(&self.memory[self.ring.head.index()]).place
    }

    #[inline(always)]
    pub(crate) fn apply(&mut self, change: &Change) {
        let PersistentCache { lines, notes, head } = &mut self.cache;
        match *change {
            Change::Write(line, block) => self.memory[line.index()] = block,
            Change::Hold(slot, entry) => {
                if lines.len() <= slot.index() {
                    lines.resize(slot.index() + 1, None);
                }
                lines[slot.index()] = Some(Held { entry, is_settled: false });
            }
            // A crash may have lost the change that filled the slot.
            Change::Settle(slot) => {
                if let Some(Some(held)) = lines.get_mut(slot.index()) {
                    held.is_settled = true;
                }
            }
            Change::Release(slot) => _ = lines.get_mut(slot.index()).map(Option::take),
            Change::Note(entry) => notes.push(entry),
            Change::Restart(place) => {
                notes.clear();
                *head = place;
            }
        }
    }
}

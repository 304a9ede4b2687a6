//! The path of a block between the core and memory.
//!
//! The emulator's [`Levels`] decide what is cached where, and [`Versions`] hold the bytes. When
//! the last level evicts a dirty block it goes home, unless its window is still open: then it
//! overflows to the log.

use crate::format::{Block, Entry, GROUP_DATA, Line, Place, TxId};
use crate::image::Change;
use crate::journal::Order;
use crate::log::Log;
use crate::nvm::Nvm;
use crate::versions::{Slot, State, Versions};
use nvstore_emulator::{LINE, Levels, Spill};

/// The bytes that one instruction loads or stores.
pub const WORD: usize = 8;

pub struct Caches {
    pub nvm: Nvm,
    pub log: Log,
    pub versions: Versions,
    pub is_last_persistent: bool,
    levels: Levels,
}

/// Bytes to store inside one block.
#[derive(Clone, Copy)]
pub struct Patch<'a> {
    pub at: usize,
    pub bytes: &'a [u8],
}

impl<'a> Patch<'a> {
    pub fn whole(block: &'a Block) -> Self {
        Self { at: 0, bytes: block }
    }

    pub fn is_whole(self) -> bool {
        self.bytes.len() == LINE
    }

    #[inline]
    pub fn apply(self, block: &mut Block) {
        copy(&mut block[self.at..][..self.bytes.len()], self.bytes);
    }
}

/// `copy_from_slice`, with no call for the usual lengths.
#[inline]
pub fn copy(to: &mut [u8], from: &[u8]) {
    match from.len() {
        WORD => to[..WORD].copy_from_slice(from),
        LINE => to[..LINE].copy_from_slice(from),
        _ => to.copy_from_slice(from),
    }
}

/// What a transaction's store did to its set of blocks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stored {
    First,
    Again,
    /// The log has a stale copy, and will get another.
    AfterOverflow,
}

impl Caches {
    pub fn new(nvm: Nvm, start: Place) -> Self {
        let image = &nvm.image;
        Self {
            log: Log::new(image.ring, start),
            versions: Versions::new(image.memory.len()),
            is_last_persistent: image.hardware.protocol.has_persistent_cache(),
            levels: Levels::new(image.hardware.levels).expect("an image's hardware is valid"),
            nvm,
        }
    }

    /// Loads `len` bytes of a block, and lends all of it.
    #[inline]
    pub fn load(&mut self, line: Line, len: usize) -> &Block {
        self.touch(line, len, false, true);
        self.move_spills();
        self.bytes(line)
    }

    /// An ordinary store.
    #[inline]
    pub fn store(&mut self, line: Line, patch: Patch, id: TxId) {
        self.touch(line, patch.bytes.len(), true, !patch.is_whole());
        let slot =
            self.versions.newest(line).unwrap_or_else(|| self.add(line, patch, State::Dirty, id));
        self.versions[slot].id = id;
        patch.apply(&mut self.versions[slot].block);
        self.move_spills();
    }

    /// A store to the transaction's own version of the block.
    #[inline]
    pub fn store_version(&mut self, line: Line, patch: Patch, id: TxId) -> Stored {
        let newest = self.versions.newest(line);
        let own = newest.filter(|&slot| {
            self.versions[slot].id == id && self.versions[slot].state != State::Dirty
        });
        let must_copy = newest != own;
        self.touch(line, patch.bytes.len(), !must_copy, !patch.is_whole());
        let (slot, stored) = match own {
            Some(slot) => (slot, self.reopen(slot)),
            None => (self.add(line, patch, State::Volatile, id), Stored::First),
        };
        if must_copy {
            self.levels.access(self.versions[slot].name(), true);
        }
        patch.apply(&mut self.versions[slot].block);
        self.move_spills();
        stored
    }

    /// Writes an ordinary dirty block home, and keeps it cached.
    pub fn clean(&mut self, slot: Slot) {
        self.levels.clean(self.versions[slot].name());
        self.send_home(slot);
    }

    /// As `clwb`.
    pub fn flush(&mut self, line: Line) {
        if let Some(slot) = self.versions.newest(line) {
            self.nvm.spend_on_flush();
            self.clean(slot);
        }
    }

    /// Starts a volatile version on its way to the log, or to the persistent last level.
    pub fn save(&mut self, slot: Slot) {
        self.nvm.spend_on_flush();
        if self.is_last_persistent {
            self.levels.push_to_last(self.versions[slot].name());
            self.move_spills();
        } else {
            self.append(&self.versions[slot].entry());
        }
    }

    /// Likewise for a commit record, a count or a block of pairs.
    pub fn note(&mut self, entry: Entry) {
        if self.is_last_persistent {
            self.nvm.spend_on_flush();
            self.nvm.change(Change::Note(entry), Order::Loose);
        } else {
            self.append(&entry);
        }
    }

    /// Warms the host's cache for a line. The simulated machine sees nothing of it.
    #[inline]
    pub fn prefetch(&self, line: Line) {
        self.versions.prefetch(line);
        // A block is not aligned in the host's memory.
        let [first, .., last] = &self.nvm.image.memory[line.index()];
        [first, last].into_iter().for_each(nvstore_emulator::prefetch);
    }

    /// As [`Log::seal`].
    pub fn take_metadata(&mut self) -> Option<(Line, Block)> {
        let sealed = self.log.seal()?;
        let Line(soon) = self.log.ring.line(self.log.place().group() + 2, 0);
        [0, 1, GROUP_DATA as u32].into_iter().for_each(|index| self.prefetch(Line(soon + index)));
        Some(sealed)
    }

    /// Writes the metadata of the group that is being filled.
    pub fn seal_group(&mut self) {
        if let Some((line, metadata)) = self.take_metadata() {
            self.nvm.write(line, &metadata, Order::LastOfGroup);
        }
    }

    /// Drops a version. `order` is that of its removal from a persistent last level.
    pub fn discard(&mut self, slot: Slot, order: Order) {
        self.levels.forget(self.versions[slot].name());
        self.release(slot, order);
        self.versions.remove(slot);
    }

    /// Spends the time of an access to the line's newest bytes.
    #[inline]
    fn touch(&mut self, line: Line, len: usize, write: bool, needs_bytes: bool) {
        let reach = self.levels.access(self.versions.name(line), write);
        let further_words = (len.div_ceil(WORD) - 1) as u64;
        let hit = u64::from(self.nvm.image.hardware.levels[0].cycles);
        self.nvm.spend(reach.cycles + further_words * hit);
        if reach.is_miss && needs_bytes {
            self.nvm.fetch(self.source(line));
        }
    }

    /// The block of memory that a miss reads.
    fn source(&self, line: Line) -> Line {
        match self.versions.newest(line).map(|slot| self.versions[slot].state) {
            Some(State::Overflowed(copy)) => copy,
            _ => line,
        }
    }

    #[inline]
    fn bytes(&self, line: Line) -> &Block {
        match self.versions.newest(line).map(|slot| &self.versions[slot]) {
            Some(version) if !matches!(version.state, State::Overflowed(_)) => &version.block,
            _ => &self.nvm.image.memory[self.source(line).index()],
        }
    }

    /// A new version, for `patch` to be applied to.
    #[inline]
    fn add(&mut self, line: Line, patch: Patch, state: State, id: TxId) -> Slot {
        let block = if patch.is_whole() { [0; LINE] } else { *self.bytes(line) };
        self.versions.add(line, block, state, id)
    }

    /// Makes the open transaction's version writable again.
    #[inline]
    fn reopen(&mut self, slot: Slot) -> Stored {
        // Recovery would count a stale copy in the last level as if it were the new one.
        self.release(slot, Order::InTurn);
        let version = &mut self.versions[slot];
        match std::mem::replace(&mut version.state, State::Volatile) {
            State::Overflowed(copy) => {
                version.block = self.nvm.image.memory[copy.index()];
                Stored::AfterOverflow
            }
            _ => Stored::Again,
        }
    }

    #[inline]
    fn release(&mut self, slot: Slot, order: Order) {
        if self.is_last_persistent
            && matches!(self.versions[slot].state, State::Held | State::Dirty)
        {
            self.nvm.change(Change::Release(slot), order);
        }
    }

    #[inline]
    fn move_spills(&mut self) {
        while let Some(spill) = self.levels.next_spill() {
            match spill {
                Spill::IntoLast(name) if self.is_last_persistent => self.hold(name),
                Spill::IntoLast(_) => {}
                Spill::OutOfLast(name) => self.evict(name),
            }
        }
    }

    #[inline(never)]
    fn hold(&mut self, name: u64) {
        let slot = self.versions.named(name);
        if self.versions[slot].state == State::Volatile {
            self.versions[slot].state = State::Held;
            self.nvm.change(Change::Hold(slot, self.versions[slot].entry()), Order::Loose);
        }
    }

    #[inline(never)]
    fn evict(&mut self, name: u64) {
        let slot = self.versions.named(name);
        if self.versions[slot].state == State::Dirty {
            return self.send_home(slot);
        }
        // It leaves the last level first, so that recovery never counts it twice.
        self.release(slot, Order::InTurn);
        let copy = self.append(&self.versions[slot].entry());
        self.versions[slot].state = State::Overflowed(copy);
        self.nvm.counters.overflows += 1;
    }

    fn send_home(&mut self, slot: Slot) {
        // A persistent last level lets go of a block only when memory has it.
        let order = if self.is_last_persistent { Order::InTurn } else { Order::Loose };
        self.nvm.write(self.versions[slot].line, &self.versions[slot].block, order);
        self.release(slot, Order::InTurn);
        self.versions.remove(slot);
    }

    fn append(&mut self, entry: &Entry) -> Line {
        let line = self.log.append(entry.tag);
        if entry.tag.has_block() {
            self.nvm.write(line, &entry.block, Order::Loose);
        }
        if self.log.is_group_full() {
            self.seal_group();
        }
        line
    }
}

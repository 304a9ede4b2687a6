//! The commit logic of the five hardware protocols.
//!
//! Transactions gather in a window, which without speculation holds one. A commit drops the
//! versions that it replaces, and counts them in dependency pairs. When the window is full, what
//! is left of it is saved in any order and the core waits once, or twice around a commit record.
//! An abort drops its own versions and ends the window, so it is always the window's last.

use crate::Rule;
use crate::caches::{Caches, Patch, Stored};
use crate::format::{Entry, Kind, Line, PAIRS_IN_BLOCK, Pair, TxId};
use crate::image::Change;
use crate::journal::Order;
use crate::retirement::Retirement;
use crate::versions::{Slot, State};

/// A committed transaction of the open window.
struct Committed {
    /// The end of its part of `Window::written`.
    end: usize,
    /// The paper's TxCnt.
    count: u16,
    /// The index of the last pair in which it is the earlier.
    last_pair: Option<usize>,
}

pub struct Window {
    retirement: Retirement,
    committed: Vec<Committed>,
    /// The blocks of each transaction in turn, the open one last.
    written: Vec<Line>,
    pairs: Vec<Pair>,
    /// The sum of the counts.
    blocks: usize,
    /// While it ends, the versions that nothing has replaced.
    survivors: Vec<Slot>,
}

fn first_id(caches: &Caches) -> TxId {
    caches.log.place().window()
}

fn newest(caches: &Caches, line: Line) -> Slot {
    caches.versions.newest(line).expect("a version outlives its window")
}

impl Window {
    pub fn new(retirement: Retirement) -> Self {
        let (committed, written, pairs, survivors) = Default::default();
        Self { retirement, committed, written, pairs, blocks: 0, survivors }
    }

    /// Whether every commit is durable.
    pub fn is_empty(&self) -> bool {
        self.committed.is_empty()
    }

    #[inline]
    pub fn store(&mut self, caches: &mut Caches, line: Line, patch: Patch) -> Stored {
        let stored = caches.store_version(line, patch, first_id(caches).plus(self.committed.len()));
        if stored == Stored::First {
            self.written.push(line);
        }
        stored
    }

    /// Commits the open transaction, which needs `count` blocks of the log.
    pub fn commit(&mut self, caches: &mut Caches, count: u16) {
        for at in self.open_start()..self.written.len() {
            self.drop_replaced(caches, newest(caches, self.written[at]));
        }
        self.committed.push(Committed { end: self.written.len(), count, last_pair: None });
        self.blocks += usize::from(count);
        let hardware = &caches.nvm.image.hardware;
        if self.committed.len() == hardware.window() || self.blocks >= hardware.transaction_limit()
        {
            self.flush(caches);
        }
    }

    pub fn abort(&mut self, caches: &mut Caches) {
        for line in self.written.drain(self.open_start()..) {
            caches.discard(newest(caches, line), Order::InTurn);
        }
        self.end(caches, self.committed.len() + 1);
    }

    pub fn flush(&mut self, caches: &mut Caches) {
        if !self.is_empty() {
            self.end(caches, self.committed.len());
        }
    }

    fn open_start(&self) -> usize {
        self.committed.last().map_or(0, |last| last.end)
    }

    fn drop_replaced(&mut self, caches: &mut Caches, slot: Slot) {
        while let Some(older) = caches.versions[slot].older {
            match caches.versions[older].state {
                // It is the only durable copy until this window is durable.
                State::Dirty if caches.is_last_persistent => break,
                State::Dirty | State::Overflowed(_) => {}
                State::Volatile | State::Held => {
                    let [earlier, later] = [older, slot].map(|slot| caches.versions[slot].id);
                    self.depend(first_id(caches), earlier, later);
                    caches.nvm.counters.coalesced += 1;
                }
            }
            caches.discard(older, Order::InTurn);
        }
    }

    fn depend(&mut self, first: TxId, earlier: TxId, later: TxId) {
        let last = &mut self.committed[earlier.since(first)].last_pair;
        match last.filter(|&at| self.pairs[at].later == later) {
            Some(at) => self.pairs[at].blocks += 1,
            None => {
                *last = Some(self.pairs.len());
                self.pairs.push(Pair { earlier, later, blocks: 1.into() });
            }
        }
    }

    /// Makes the committed transactions durable, and starts a window `ids` further on.
    fn end(&mut self, caches: &mut Caches, ids: usize) {
        let first = first_id(caches);
        self.save_blocks(caches);
        self.pairs.sort_unstable_by_key(|pair| pair.earlier.since(first));
        self.pairs.chunks(PAIRS_IN_BLOCK).for_each(|pairs| caches.note(Entry::of_pairs(pairs)));
        caches.nvm.counters.pairs += self.pairs.len() as u64;
        caches.seal_group();
        if !caches.nvm.image.hardware.protocol.commits_by_count() && !self.is_empty() {
            // Orders the blocks and their tags before the record.
            caches.nvm.fence(Rule::BlocksBeforeRecord);
            caches.note(Entry::bare(Kind::COMMIT, first, 0));
            caches.seal_group();
        }
        // Orders the window before its home writes, the report of it, and the next window.
        caches.nvm.fence(Rule::WindowBeforeReport);
        caches.log.start_window(first.plus(ids));
        self.settle(caches);
        self.committed.clear();
        self.written.clear();
        self.pairs.clear();
        self.blocks = 0;
    }

    fn save_blocks(&mut self, caches: &mut Caches) {
        let (first, mut start) = (first_id(caches), 0);
        for (position, &Committed { end, count, .. }) in self.committed.iter().enumerate() {
            let (id, own) = (first.plus(position), self.survivors.len());
            let slots = self.written[start..end].iter().map(|&line| newest(caches, line));
            self.survivors.extend(slots.filter(|&slot| caches.versions[slot].id == id));
            start = end;

            let own = &self.survivors[own..];
            if caches.nvm.image.hardware.protocol.commits_by_count() {
                match own.iter().rfind(|&&slot| caches.versions[slot].state == State::Volatile) {
                    Some(&last) => caches.versions[last].count = count,
                    None => caches.note(Entry::bare(Kind::COUNT, id, count)),
                }
            }
            for &slot in own {
                if caches.versions[slot].state == State::Volatile {
                    caches.save(slot);
                }
            }
        }
    }

    /// Turns the durable window's versions into ordinary dirty blocks.
    fn settle(&mut self, caches: &mut Caches) {
        let mut has_overflowed = false;
        for &slot in &self.survivors {
            if let State::Overflowed(copy) = caches.versions[slot].state {
                caches.nvm.copy(copy, caches.versions[slot].line);
                has_overflowed = true;
            }
        }
        if caches.is_last_persistent {
            if has_overflowed {
                // Orders those copies before the head. Later blocks go home unlogged, and a
                // replay of this window would overwrite them.
                caches.nvm.fence(Rule::HomesBeforeHead);
            }
            caches.nvm.change(Change::Restart(caches.log.place()), Order::InTurn);
        }
        self.survivors.retain(|&slot| settle_version(caches, slot));
        if caches.is_last_persistent {
            return self.survivors.clear();
        }
        for version in self.survivors.drain(..).map(|slot| &caches.versions[slot]) {
            self.retirement.owe(version.line, version.id);
        }
        self.retirement.end_window(caches);
    }
}

/// Returns whether the version has still to go home. A persistent last level settles all its
/// lines at once, as it moves its head.
fn settle_version(caches: &mut Caches, slot: Slot) -> bool {
    if let Some(older) = caches.versions[slot].older {
        caches.discard(older, Order::Joined);
    }
    if matches!(caches.versions[slot].state, State::Overflowed(_)) {
        caches.versions.remove(slot);
        return false;
    }
    if caches.is_last_persistent {
        caches.nvm.change(Change::Settle(slot), Order::Joined);
    }
    caches.versions[slot].state = State::Dirty;
    true
}

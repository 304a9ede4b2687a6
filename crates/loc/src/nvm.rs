//! The persistent side of a running machine, and its clock.
//!
//! The core waits for a read. It does not wait for a write, which only keeps a bank busy, until it
//! fences.

use crate::format::{Block, Line, Metadata, Place};
use crate::image::Change;
use crate::journal::{Order, Step};
use crate::{Counters, Image, Journal, Rule};
use nvstore_emulator::Banks;

pub struct Nvm {
    /// As it will be once every write has arrived.
    pub image: Image,
    pub journal: Option<Journal>,
    pub counters: Counters,
    now: u64,
    banks: Banks,
    /// When the writes that a fence waits for are done.
    written_at: u64,
}

impl Nvm {
    pub fn new(image: Image, journal: Option<Journal>) -> Self {
        let count = image.hardware.banks.try_into().expect("an image's hardware is valid");
        let banks = Banks::new(count, image.hardware.memory_cycles);
        Self { image, journal, counters: Counters::default(), now: 0, banks, written_at: 0 }
    }

    #[inline]
    pub fn spend(&mut self, cycles: u64) {
        self.now += cycles;
        self.counters.cycles += cycles;
    }

    /// The core waits while one block is forced into or through the last level.
    pub fn spend_on_flush(&mut self) {
        let cycles = self.image.hardware.levels[2].cycles.into();
        self.counters.flush_cycles += cycles;
        self.spend(cycles);
    }

    /// Waits for a read.
    pub fn fetch(&mut self, line: Line) {
        let wait = self.start_read(line) - self.now;
        self.counters.queue_cycles += wait - u64::from(self.image.hardware.memory_cycles);
        self.spend(wait);
    }

    pub fn write(&mut self, line: Line, block: &Block, order: Order) {
        self.write_from(self.now, line, block, order);
    }

    /// The memory controller reads one block and writes it to another.
    pub fn copy(&mut self, from: Line, to: Line) {
        let (read_at, block) = (self.start_read(from), self.image.memory[from.index()]);
        self.write_from(read_at, to, &block, Order::Loose);
    }

    #[inline(always)]
    pub fn change(&mut self, change: Change, order: Order) {
        self.image.apply(&change);
        if let Some(journal) = &mut self.journal {
            journal.steps.push(Step::Change(change, order));
        }
    }

    /// Waits until every change so far is durable.
    pub fn fence(&mut self, rule: Rule) {
        let wait = self.written_at.saturating_sub(self.now);
        self.counters.fences += 1;
        self.counters.fence_cycles += wait;
        self.spend(wait);
        if let Some(journal) = &mut self.journal {
            journal.steps.push(Step::Fence(rule));
        }
    }

    /// Gives up the log before `head`, all of whose blocks have been sent home.
    pub fn truncate(&mut self, head: Place) {
        // Orders those home writes before the head that ends their replay.
        self.fence(Rule::HomesBeforeHead);
        self.write(self.image.ring.head, &Metadata::at(head).block(), Order::Loose);
        // Orders the head before new groups overwrite the ones that it has passed.
        self.fence(Rule::HeadBeforeReuse);
    }

    fn start_read(&mut self, line: Line) -> u64 {
        self.counters.memory_reads += 1;
        self.banks.access(line.0.into(), self.now)
    }

    fn write_from(&mut self, start: u64, line: Line, block: &Block, order: Order) {
        let done = self.banks.access(line.0.into(), start);
        // What the persistent cache evicts is durable already, so no fence waits for it.
        if order != Order::InTurn {
            self.written_at = self.written_at.max(done);
        }
        if line.0 < self.image.ring.head.0 {
            self.counters.home_writes += 1;
        } else {
            self.counters.log_writes += 1;
        }
        self.change(Change::Write(line, *block), order);
    }
}

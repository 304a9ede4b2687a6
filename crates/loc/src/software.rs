//! S-WAL: a redo log kept with ordinary loads, stores, flushes and fences.
//!
//! A transaction's first store to a block copies it to the log, and its later accesses go to that
//! copy. After the commit record, the copies are stored to their homes. Both take room in the cache.

use crate::Rule;
use crate::caches::{Caches, Patch, Stored};
use crate::format::{Kind, Line, Tag, TxId};
use crate::retirement::Retirement;
use foldhash::HashMap;
use nvstore_emulator::LINE;

pub struct Software {
    retirement: Retirement,
    /// The log's copy of each block that the open transaction has written.
    copies: HashMap<Line, Line>,
    homes: Vec<Line>,
    unflushed: Vec<Line>,
}

fn open_id(caches: &Caches) -> TxId {
    caches.log.place().window()
}

impl Software {
    pub fn new(retirement: Retirement) -> Self {
        Self { retirement, copies: HashMap::default(), homes: Vec::new(), unflushed: Vec::new() }
    }

    /// Where the open transaction reads a block.
    #[inline]
    pub fn locate(&self, line: Line) -> Line {
        self.copies.get(&line).copied().unwrap_or(line)
    }

    pub fn store(&mut self, caches: &mut Caches, line: Line, patch: Patch) -> Stored {
        let id = open_id(caches);
        if let Some(&copy) = self.copies.get(&line) {
            caches.store(copy, patch, id);
            return Stored::Again;
        }
        let mut block = if patch.is_whole() { [0; LINE] } else { *caches.load(line, LINE) };
        patch.apply(&mut block);
        let copy = caches.log.append(Tag::data(id, 0, line));
        caches.store(copy, Patch::whole(&block), id);
        self.copies.insert(line, copy);
        self.homes.push(line);
        self.unflushed.push(copy);
        if caches.log.is_group_full() {
            self.seal_group(caches);
        }
        Stored::First
    }

    pub fn commit(&mut self, caches: &mut Caches) {
        let id = open_id(caches);
        // Orders the blocks and their tags before the record.
        self.persist(caches, Rule::BlocksBeforeRecord);
        caches.log.append(Tag::bare(Kind::COMMIT, id, 0));
        // Orders the record before the home stores and the return.
        self.persist(caches, Rule::WindowBeforeReport);
        for home in &self.homes {
            let block = *caches.load(self.copies[home], LINE);
            caches.store(*home, Patch::whole(&block), id);
        }
        self.finish(caches);
    }

    pub fn abort(&mut self, caches: &mut Caches) {
        caches.log.seal();
        self.unflushed.clear();
        self.homes.clear();
        self.finish(caches);
    }

    fn finish(&mut self, caches: &mut Caches) {
        let id = open_id(caches);
        self.copies.clear();
        caches.log.start_window(id.plus(1));
        self.homes.drain(..).for_each(|home| self.retirement.owe(home, id));
        self.retirement.end_window(caches);
    }

    fn persist(&mut self, caches: &mut Caches, rule: Rule) {
        self.seal_group(caches);
        self.unflushed.drain(..).for_each(|line| caches.flush(line));
        caches.nvm.fence(rule);
    }

    fn seal_group(&mut self, caches: &mut Caches) {
        if let Some((line, metadata)) = caches.take_metadata() {
            caches.store(line, Patch::whole(&metadata), open_id(caches));
            self.unflushed.push(line);
        }
    }
}

//! Transactions. Three versions of the tree exist at once and share most of their pages: the
//! durable one, the committed one, and that of the open transaction.

mod records;
mod shrink;

use super::free::Purpose;
use super::master::Master;
use super::page::{Root, TxnId};
use super::pager::Pager;
use super::recovery::{self, MAX_UNPROVEN, Recovered};
use super::snapshot::Snapshot;
use super::write::{Found, Writer};
use super::{audit, read};
use nvstore_emulator::{Access, Storage};
use nvstore_engine_core::Scratch;
use nvstore_engine_core::{
    Config, Direction, Engine, Error, Event, Footprint, KeyRange, Pin, Reader, Result, Visitor,
};
use shrink::Shrinking;
use std::mem;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Transaction {
    None,
    Open,
    /// A write failed half-way. Its transaction is undone, and must not go on as a new one.
    Aborted,
}

pub struct Cow {
    storage: Storage,
    pager: Pager,
    writer: Writer,
    transaction: Transaction,
    committed: Root,
    last_commit: TxnId,
    durable: Master,
    /// The next master record. It is kept to save allocating one.
    next: Master,
    shrinking: Shrinking,
    sealed: bool,
    poisoned: bool,
}

impl Cow {
    pub fn open(storage: &Storage, config: &Config) -> Result<Self> {
        let Recovered { file, master, sealed } = recovery::open(storage, config)?;
        Ok(Self {
            storage: storage.clone(),
            shrinking: Shrinking::new((config.log_size / file.size.bytes()) as u64),
            pager: Pager::new(storage, config, file, &master)?,
            writer: Writer { root: master.state.root, ..Writer::default() },
            transaction: Transaction::None,
            committed: master.state.root,
            last_commit: master.state.committed,
            durable: master,
            next: Master::default(),
            sealed,
            poisoned: false,
        })
    }

    fn ensure_usable(&self) -> Result<()> {
        if self.poisoned {
            return Err(Error::Poisoned);
        } else if self.transaction == Transaction::Aborted {
            return Err(Error::Invalid("a write of this transaction failed; roll it back".into()));
        }
        Ok(())
    }

    fn is_synced(&self) -> bool {
        self.last_commit == self.durable.state.committed
    }

    /// Makes room for one more write, and moves to a piece of `key`.
    fn seek(&mut self, key: &[u8], piece: u8) -> Result<Option<Found>> {
        self.storage.ensure_writable()?;
        self.ensure_usable()?;
        if self.pager.dirty.len() >= self.pager.max_dirty {
            self.pager.flush([&mut self.committed, &mut self.writer.root])?;
            self.pager.counts.spills += 1;
        }
        self.writer.seek(&self.pager, key, piece)
    }

    fn change(
        &mut self,
        purpose: Purpose,
        change: impl FnOnce(&mut Writer, &mut Pager) -> Result<()>,
    ) -> Result<()> {
        self.transaction = Transaction::Open;
        self.pager.free.purpose = purpose;
        change(&mut self.writer, &mut self.pager).inspect_err(|_| self.abort())
    }

    fn abort(&mut self) {
        self.undo();
        self.transaction = Transaction::Aborted;
    }

    fn undo(&mut self) {
        if mem::replace(&mut self.transaction, Transaction::None) == Transaction::Open {
            self.pager.rollback();
            self.writer.root = self.committed;
        }
    }

    /// Makes the committed tree durable, in a file that is about to be `cut_to` so many pages.
    fn make_durable(&mut self, cut_to: Option<u32>) -> Result<()> {
        let outcome = self.write_pages(cut_to).and_then(|()| self.publish());
        let outcome = outcome.inspect_err(|cause| self.abandon(cause));
        self.writer.root = self.committed;
        outcome
    }

    /// Writes the pages of the committed tree, and prepares the master record that names it.
    fn write_pages(&mut self, cut_to: Option<u32>) -> Result<()> {
        self.pager.flush([&mut self.committed])?;
        self.next.state = self.durable.state;
        self.next.state.root = self.committed;
        self.next.state.committed = self.last_commit;
        self.next.state.proven = self.durable.state.committed;
        let file = &mut self.pager.file;
        self.pager.free.save(file, &mut self.next)?;
        let frontier = self.pager.free.frontier();
        self.next.state.file_pages = cut_to.map_or(file.pages(), |cut| cut.max(frontier)).into();
        if file.unsynced > MAX_UNPROVEN.min(2 * self.pager.max_dirty) {
            // Orders the pages before their master record: they are too many to verify at open.
            file.sync()?;
            self.next.state.proven = self.last_commit;
        }
        Ok(())
    }

    /// Makes the prepared master record the durable one.
    fn publish(&mut self) -> Result<()> {
        self.next.state.sequence = self.durable.state.sequence + 1;
        let file = &mut self.pager.file;
        Scratch::lend(|buffer| self.next.write(&mut file.raw, buffer)).map_err(Error::in_doubt)?;
        // Orders the record and its pages before the acknowledgement, and before any write to
        // the other record or to a page that only the other record needs.
        file.sync()?;
        self.sealed = self.next.state.committed == self.durable.state.committed;
        mem::swap(&mut self.durable, &mut self.next);
        self.pager.free.mark_durable();
        Ok(())
    }

    /// Goes back to the durable tree, none of whose pages have been touched.
    fn abandon(&mut self, cause: &Error) {
        self.poisoned = !matches!(cause, Error::Full);
        self.committed = self.durable.state.root;
        self.last_commit = self.durable.state.committed;
        self.pager.dirty.clear();
        self.pager.free.reset(&self.durable);
        self.poisoned = self.poisoned || self.pager.free.withhold_again(&self.pager.file).is_err();
    }
}

impl Engine for Cow {
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        read::get(self.pager.nodes(), self.writer.root, key, value)
    }

    fn scan(&self, range: KeyRange, direction: Direction, visit: &mut Visitor) -> Result<()> {
        read::scan(self.pager.nodes(), self.writer.root, range, direction, visit)
    }

    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.store(Purpose::Store, key, value)
    }

    fn patch(&mut self, key: &[u8], offset: usize, bytes: &[u8]) -> Result<bool> {
        self.overwrite(key, offset, bytes)
    }

    fn delete(&mut self, key: &[u8]) -> Result<bool> {
        self.remove(key)
    }

    fn put_note(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.store(Purpose::Delete, key, value)
    }

    fn prepare(&mut self) -> Result<()> {
        self.ensure_usable()?;
        self.pager.free.prepare(&mut self.pager.file)
    }

    fn commit(&mut self) -> Result<()> {
        self.ensure_usable()?;
        if self.transaction == Transaction::Open {
            let id = self.pager.free.open;
            self.pager.commit()?;
            (self.committed, self.last_commit) = (self.writer.root, id);
            self.transaction = Transaction::None;
        }
        Ok(())
    }

    fn rollback(&mut self) -> Result<()> {
        self.undo();
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        self.ensure_usable()?;
        if self.transaction == Transaction::Open {
            return Err(Error::Invalid("cannot sync while a transaction is open".into()));
        } else if self.is_synced() {
            return Ok(());
        }
        self.make_durable(None)?;
        self.shrink()
    }

    fn pin(&mut self) -> Result<(Pin, Box<dyn Reader>)> {
        let snapshot = Snapshot::new(&self.pager, self.durable.state.root);
        Ok((self.pager.free.pin(), Box::new(snapshot)))
    }

    fn unpin(&mut self, pin: Pin) -> Result<()> {
        self.pager.free.unpin(pin, &self.pager.file)
    }

    fn close(&mut self) -> Result<()> {
        self.undo();
        self.sync()?;
        // Short-lived processes would otherwise begin passes and never finish one.
        self.advance_pass(u64::MAX)?;
        if self.sealed || self.storage.access() == Access::ReadOnly {
            return Ok(());
        }
        self.next.clone_from(&self.durable);
        self.next.state.proven = self.last_commit;
        self.publish().inspect_err(|cause| self.abandon(cause))
    }

    fn check(&self) -> Result<()> {
        audit::check(&self.pager.file, &self.durable)
    }

    fn footprint(&self) -> Footprint {
        let Pager { file, free, cache, dirty, .. } = &self.pager;
        let used = free.pages_in_use(file) * file.size.bytes() as u64;
        let index = used.min(u64::from(self.writer.root.branches) * file.size.bytes() as u64);
        let other = file.raw.len() - used + cache.bytes_in_use() + dirty.bytes_in_use();
        Footprint { table: used - index, index, other, ..Footprint::default() }
    }

    fn events(&self) -> Vec<Event> {
        let Pager { counts, free, cache, .. } = &self.pager;
        vec![
            ("split", counts.splits),
            ("merge", counts.merges),
            ("large value", counts.large_values),
            ("cut record", counts.cut_records),
            ("block reuse", free.reuses),
            ("growth", free.growths),
            ("eviction", cache.evictions()),
            ("spill", counts.spills),
            ("relocation", self.shrinking.passes),
        ]
    }
}

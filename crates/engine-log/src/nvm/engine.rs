//! Transactions, the merging that follows them, and what happens when space runs out.

use super::NAME;
use super::drain::Drain;
use super::pace::{Pace, Work};
use super::roots::Level;
use super::tables::Tables;
use super::write::{Mode, Write};
use nvstore_emulator::Storage;
use nvstore_engine_core::{
    Config, Direction, Engine, Error, Event, Footprint, KeyRange, Result, Tree, Updates, Visitor,
    check_sizes,
};
use nvstore_nvm_alloc::Usage;

const NODE_SIZE: usize = 1024;

pub struct NvmLog {
    tables: Tables,
    pace: Pace,
    drain: Drain,
    /// Written since the last sync: in all, and by committed transactions.
    written: Work,
    committed: Work,
    /// While there is one, writes overwrite and nothing is merged.
    shortage: Option<Shortage>,
    freezes: u64,
    merge_steps: u64,
    sweeps: u64,
}

/// The pool has been found full.
#[derive(Clone, Copy)]
struct Shortage {
    usage: Usage,
    /// Whether the dead versions have been freed since.
    is_swept: bool,
}

impl Shortage {
    /// Whether the pool has grown since, or a sixteenth of what it held is gone.
    fn is_over(self, now: Usage) -> bool {
        let (held, holds) = (self.usage.table + self.usage.index, now.table + now.index);
        self.is_swept && (now.total > self.usage.total || holds < held - held / 16)
    }
}

impl NvmLog {
    pub fn open(storage: &Storage, config: &Config) -> Result<Self> {
        let tree = Tree::new(config.node_size.unwrap_or(NODE_SIZE), Updates::InPlace)?;
        let pool = config.open_pool(storage, NAME)?;
        Ok(Self {
            pace: Pace { memtable_size: config.memtable_size, log_size: pool.usage().log },
            tables: Tables::new(pool, tree),
            drain: Drain::default(),
            written: Work::NONE,
            committed: Work::NONE,
            shortage: None,
            freezes: 0,
            merge_steps: 0,
            sweeps: 0,
        })
    }

    /// Makes a change, and says whether there was anything to change.
    #[inline]
    fn write(
        &mut self,
        key: &[u8],
        change: impl Fn(&mut Write) -> Result<Option<Work>>,
    ) -> Result<bool> {
        self.tables.pool.ensure_writable()?;
        loop {
            // A sweep syncs, so it can run only while none of the caller's writes are waiting.
            let can_sweep = self.written == Work::NONE;
            if can_sweep && self.is_sweep_due() {
                self.sweep()?;
            }
            let mode = if self.shortage.is_some() { Mode::Overwrite } else { Mode::Append };
            let mut write = Write { tables: &mut self.tables, pace: self.pace, mode, key };
            let outcome = change(&mut write);
            if write.mode != mode || matches!(outcome, Err(Error::Full)) {
                self.note_shortage();
            }
            match outcome {
                Err(Error::Full) if can_sweep && self.is_sweep_due() => self.tables.rollback(),
                _ => return Ok(outcome?.map(|work| self.written += work).is_some()),
            }
        }
    }

    #[cold]
    fn note_shortage(&mut self) {
        self.shortage.get_or_insert(Shortage { usage: self.tables.pool.usage(), is_swept: false });
    }

    #[inline]
    fn is_sweep_due(&self) -> bool {
        self.shortage.is_some_and(|shortage| !shortage.is_swept)
    }

    /// Frees every dead version, so that `Full` means full of live data.
    #[cold]
    fn sweep(&mut self) -> Result<()> {
        let Self { tables, drain, pace, .. } = self;
        let swept = Level::MEMTABLES.into_iter().rev().try_for_each(|memtable| {
            let mut is_resumed = false;
            while drain.sweep(tables, memtable, is_resumed, pace.short_step())? {
                tables.sync()?;
                is_resumed = true;
            }
            Ok(())
        });
        self.abandon_if_failed(swept)?;
        self.shortage = self.shortage.map(|shortage| Shortage { is_swept: true, ..shortage });
        self.sweeps += 1;
        Ok(())
    }

    #[inline]
    fn freeze_if_due(&mut self) {
        if self.pace.is_time_to_freeze(&self.tables) {
            self.tables.roots.freeze();
            self.freezes += 1;
        }
    }

    fn merge_step(&mut self, budget: Work) -> Result<()> {
        self.merge_steps += 1;
        let debt = self.pace.debt(&self.tables);
        self.drain.merge(&mut self.tables, debt, budget)
    }

    /// Merges in commits of its own, after a commit that was too large to carry its share.
    #[cold]
    fn catch_up(&mut self, written: Work) -> Result<()> {
        for _ in 0..self.pace.long_steps_after(written) {
            if self.pace.debt(&self.tables) == 0 {
                break;
            }
            self.merge_step(self.pace.long_step())?;
            self.freeze_if_due();
            self.tables.sync()?;
        }
        Ok(())
    }

    /// Undoes maintenance that failed. Lack of space for it is not the caller's error.
    fn abandon_if_failed(&mut self, outcome: Result<()>) -> Result<()> {
        let Err(error) = outcome else { return Ok(()) };
        self.tables.rollback();
        if !matches!(error, Error::Full) {
            return Err(error);
        }
        self.note_shortage();
        Ok(())
    }
}

impl Engine for NvmLog {
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        self.tables.lookup(key).value(&Level::ALL, value)
    }

    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        check_sizes(key, value)?;
        self.write(key, |write| write.put(value)).map(drop)
    }

    fn patch(&mut self, key: &[u8], offset: usize, bytes: &[u8]) -> Result<bool> {
        self.write(key, |write| write.patch(offset, bytes))
    }

    fn delete(&mut self, key: &[u8]) -> Result<bool> {
        self.write(key, |write| write.delete())
    }

    fn scan(&self, range: KeyRange, direction: Direction, visit: &mut Visitor) -> Result<()> {
        self.tables.scan(range, direction, visit)
    }

    fn put_note(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        check_sizes(key, value)?;
        self.write(key, |write| write.put_note(value)).map(drop)
    }

    fn prepare(&mut self) -> Result<()> {
        let prepared = self.tables.pool.prepare();
        if matches!(prepared, Err(Error::Full)) {
            self.note_shortage();
        }
        prepared
    }

    fn commit(&mut self) -> Result<()> {
        self.tables.commit();
        self.committed = self.written;
        Ok(())
    }

    fn rollback(&mut self) -> Result<()> {
        self.tables.rollback();
        self.written = self.committed;
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        let written = std::mem::take(&mut self.written);
        self.committed = Work::NONE;
        if written == Work::NONE {
            return self.tables.sync();
        }
        self.shortage.take_if(|shortage| shortage.is_over(self.tables.pool.usage()));
        self.freeze_if_due();
        let mut merged = Ok(());
        if self.shortage.is_none() && self.pace.should_ride(&self.tables, written) {
            self.tables.commit();
            // The merge must not take the room that the caller's writes need to be synced.
            merged = self.merge_step(self.pace.short_step()).and_then(|()| self.prepare());
            merged = self.abandon_if_failed(merged);
        }
        // Damage that the merge met is reported only once the caller's own writes are safe.
        let synced = self.tables.sync();
        if matches!(synced, Err(Error::Full)) {
            self.note_shortage();
        }
        synced.and(merged)?;
        if self.shortage.is_none() && self.pace.is_far_behind(&self.tables) {
            let merged = self.catch_up(written);
            self.abandon_if_failed(merged)?;
        }
        self.tables.shrink()
    }

    fn trim(&mut self) -> Result<()> {
        self.tables.pool.trim()
    }

    fn check(&self) -> Result<()> {
        self.tables.check()
    }

    fn footprint(&self) -> Footprint {
        self.tables.pool.usage().into()
    }

    fn events(&self) -> Vec<Event> {
        let own = [
            ("memtable freeze", self.freezes),
            ("compaction", self.merge_steps),
            ("sweep", self.sweeps),
        ];
        [&own[..], &self.tables.tree.events(), &self.tables.pool.events()].concat()
    }

    fn close(&mut self) -> Result<()> {
        self.sync()?;
        self.tables.pool.close()
    }
}

//! `log`: a log-structured merge tree in files.
//!
//! A write goes to the MemTable and the journal's write-ahead log. A full MemTable is frozen and
//! flushed to an SSTable in level 0, and leveled compaction carries records down to the bottom
//! level, where tombstones end. A patch is stored as a delta until it meets its value. The format
//! and the thresholds are in `docs/format/log.md`.

mod block;
mod builder;
mod cache;
mod compaction;
mod contents;
mod cursor;
mod flush;
mod levels;
mod maintenance;
mod memtable;
mod output;
mod policy;
mod table;
mod write;

use cache::Cache;
use compaction::Compaction;
use contents::Contents;
use flush::Flush;
use levels::Levels;
use maintenance::Pacing;
use memtable::MemTable;
use nvstore_emulator::Storage;
use nvstore_engine_core::journal::{Journal, Magic, Op, Recovery};
use nvstore_engine_core::{
    Capabilities, Config, Direction, Engine, EngineSpec, Error, Event, Footprint, KeyRange, Record,
    Result, Tree, Updates, Visitor,
};
use policy::Policy;
use std::ops::{ControlFlow, RangeInclusive};

/// The traditional log-structured engine.
pub const LOG: EngineSpec = EngineSpec {
    name: "log",
    capabilities: Capabilities::TRADITIONAL,
    open: |storage, config| Ok(Box::new(Lsm::open(storage, config)?)),
};

const MAGIC: Magic = *b"nvs-log\0";
const NODE_SIZE: usize = 512;
const BLOCK_SIZES: RangeInclusive<usize> = 128..=1 << 20;

#[derive(Default)]
struct Tally {
    flushes: u64,
    compactions: u64,
    moves: u64,
}

struct Lsm {
    storage: Storage,
    config: Config,
    journal: Journal,
    contents: Contents,
    /// An empty MemTable, kept for its memory.
    idle_memtable: Option<MemTable>,
    compaction: Option<Compaction>,
    policy: Policy,
    pacing: Pacing,
    tally: Tally,
}

impl Lsm {
    fn open(storage: &Storage, config: &Config) -> Result<Self> {
        if !BLOCK_SIZES.contains(&config.page_size) {
            let size = config.page_size;
            return Err(Error::Invalid(format!("the page size is {size}; use 128 bytes to 1 MiB")));
        }
        let recovery = Recovery::begin(storage, config, MAGIC)?;
        let cache_size = config.memory.saturating_sub(2 * policy::memtable_limit(config));
        let mut contents = Contents {
            tree: Tree::new(config.node_size.unwrap_or(NODE_SIZE), Updates::InPlace)?,
            memtable: MemTable::new(storage, config.chunk_size)?,
            flush: None,
            levels: Levels::load(&recovery)?,
            cache: Cache::new(storage, cache_size, config.page_size),
        };
        let journal = recovery.replay(|op| match contents.apply(op) {
            Ok(true) => contents.memtable.pool.sync(),
            Ok(false) | Err(Error::Invalid(_) | Error::TooLarge { .. }) => {
                Err(Error::corrupt("the log holds a write that does not fit the tables"))
            }
            Err(error) => Err(error),
        })?;
        let mut lsm = Self {
            storage: storage.clone(),
            config: config.clone(),
            journal,
            policy: Policy::new(&contents.levels, config, 0),
            contents,
            idle_memtable: None,
            compaction: None,
            pacing: Pacing::default(),
            tally: Tally::default(),
        };
        lsm.update_spare();
        Ok(lsm)
    }

    /// Applies and logs a write of this `weight`.
    #[inline]
    fn write(&mut self, op: Op, weight: u64) -> Result<bool> {
        self.journal.ensure_writable()?;
        // A run of deletes should not reclaim after each, so it waits until a commit is refused.
        if self.pacing.was_refused || !matches!(op, Op::Delete { .. }) {
            self.reclaim_if_starved()?;
        }
        let has_effect = self.contents.apply(op)?;
        if has_effect {
            self.journal.record(op)?;
            self.pacing.open += weight;
        }
        Ok(has_effect)
    }

    /// Takes a `step` that finds room in the log, and notes whether there was any.
    #[inline]
    fn reserving(&mut self, step: impl FnOnce(&mut Journal) -> Result<()>) -> Result<()> {
        let outcome = step(&mut self.journal);
        self.pacing.is_starved |= self.pacing.open > 0 && self.journal.is_short_of_space();
        self.pacing.was_refused = outcome.is_err();
        outcome
    }

    #[inline]
    fn weight(&self, key: &[u8], data: &[u8], replacements: u64) -> u64 {
        self.policy.weight(crate::merge::cost(Record::new(key, data)), replacements)
    }
}

impl Engine for Lsm {
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        self.contents.get(key, value)
    }

    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.write(Op::Put { key, value }, self.weight(key, value, 1)).map(drop)
    }

    fn patch(&mut self, key: &[u8], offset: usize, bytes: &[u8]) -> Result<bool> {
        self.write(Op::Patch { key, offset, bytes }, self.weight(key, bytes, 0))
    }

    fn delete(&mut self, key: &[u8]) -> Result<bool> {
        self.write(Op::Delete { key }, self.weight(key, &[], 1))
    }

    fn put_note(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.journal.ensure_writable()?;
        self.contents.apply(Op::Put { key, value })?;
        self.pacing.open += self.weight(key, value, 0);
        self.journal.record_note(key, value)
    }

    fn prepare(&mut self) -> Result<()> {
        self.reserving(Journal::prepare)
    }

    fn commit(&mut self) -> Result<()> {
        self.reserving(Journal::commit)?;
        self.contents.memtable.pool.commit();
        self.pacing.unsynced += std::mem::take(&mut self.pacing.open);
        Ok(())
    }

    fn rollback(&mut self) -> Result<()> {
        self.journal.rollback();
        self.contents.memtable.pool.rollback();
        self.contents.tree.forget_end();
        self.pacing.open = 0;
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        if self.journal.is_idle() {
            return Ok(());
        }
        self.journal.sync()?;
        // The log now holds writes that the MemTable may lack, which only a replay can mend.
        self.contents.memtable.pool.sync().map_err(|error| self.journal.poison(error))?;
        self.maintain()
    }

    fn scan(&self, range: KeyRange, direction: Direction, visit: &mut Visitor) -> Result<()> {
        self.contents.scan(Some(&self.contents.cache), range, direction, visit)
    }

    fn checkpoint(&mut self) -> Result<()> {
        self.journal.ensure_writable()?;
        self.flush_all()
    }

    fn check(&self) -> Result<()> {
        self.journal.check()?;
        self.contents.memtables().try_for_each(MemTable::check)?;
        self.contents.levels.all().try_for_each(|table| table.check())?;
        // Proves that every delta has its value.
        let mut pass = |_: &[u8], _: &[u8]| ControlFlow::Continue(());
        self.contents.scan(None, KeyRange::ALL, Direction::Forward, &mut pass)
    }

    fn footprint(&self) -> Footprint {
        let Contents { flush, levels, cache, .. } = &self.contents;
        let index: u64 =
            levels.all().map(|table| table.counts.index_bytes.get().min(table.len())).sum();
        let summaries: u64 = levels.all().map(|table| u64::from(table.summary.len.get())).sum();
        let unpublished = flush.as_ref().map_or(0, Flush::output_len)
            + self.compaction.as_ref().map_or(0, Compaction::output_len);
        let files = Footprint {
            table: self.policy.total - index + unpublished,
            index: index + summaries,
            other: cache.len(),
            ..Footprint::default()
        };
        let memtables = self.contents.memtables().chain(&self.idle_memtable);
        memtables.fold(files + self.journal.footprint(), |sum, next| sum + next.pool.usage().into())
    }

    fn events(&self) -> Vec<Event> {
        let Tally { flushes, compactions, moves } = self.tally;
        vec![
            ("memtable flush", flushes),
            ("compaction", compactions),
            ("table move", moves),
            ("eviction", self.contents.cache.evictions()),
            ("growth", self.journal.growths()),
            self.contents.tree.events()[0],
        ]
    }

    fn close(&mut self) -> Result<()> {
        self.sync()?;
        self.finish_maintenance()?;
        self.journal.close()
    }
}

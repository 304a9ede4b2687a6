//! Flushes and compactions, paid for by the writes that make them necessary.
//!
//! Each synced byte earns [`PACE`] bytes of work, more while level 0 is backed up, so a sync's
//! delay is proportional to what it wrote. Work runs to its end only when that pace has not been
//! enough, at close, and when space is short.

use super::Lsm;
use super::compaction::Compaction;
use super::flush::Flush;
use super::levels::Levels;
use super::memtable::MemTable;
use super::policy::{LEVEL0_TABLES, Plan, Policy, memtable_limit};
use nvstore_engine_core::{Error, Result};

const PACE: u64 = 16;

/// Earned work waits until there is this much, because a step has costs of its own.
const STEP: u64 = 64 << 10;

/// With this many tables in level 0, writes wait for compaction.
const LEVEL0_LIMIT: usize = 4 * LEVEL0_TABLES;

/// Spare disk space, in tables: one slice of a frugal compaction rewrites an upper and a lower one.
const SPARE_TABLES: u64 = 2;

/// What maintenance remembers between syncs.
#[derive(Default)]
pub struct Pacing {
    /// The weight of the open transaction.
    pub open: u64,
    /// The weight of the transactions committed since the last sync.
    pub unsynced: u64,
    /// Bytes of work earned and not yet done.
    credit: u64,
    /// The bytes that the last compaction into the bottom level freed for each record.
    replaced: u64,
    /// Whether the policy has found nothing due since the levels last changed.
    is_settled: bool,
    /// The weight to let pass before maintenance that found no room is tried again.
    resting: u64,
    /// Whether a commit has lacked space since space was last reclaimed.
    pub is_starved: bool,
    /// Whether the last commit failed.
    pub was_refused: bool,
    /// Whether space was reclaimed, and nothing has been synced since.
    is_reclaimed: bool,
    /// Whether anything has been synced since the store was opened.
    has_written: bool,
}

impl Lsm {
    /// Does the work that the writes just synced have earned. They are durable whatever happens.
    #[inline]
    pub(super) fn maintain(&mut self) -> Result<()> {
        let written = std::mem::take(&mut self.pacing.unsynced);
        (self.pacing.is_reclaimed, self.pacing.has_written) = (false, true);
        self.pacing.resting = self.pacing.resting.saturating_sub(written);
        self.update_spare();
        // Deletes are using up the log's reserve, and only a flush renews it.
        if self.journal.is_short_of_space()
            && self.journal.segment_bytes() >= (self.config.log_size as u64 / 4).min(STEP)
            && self.pacing.resting == 0
        {
            return self.reclaim();
        }
        if self.pacing.resting > 0 {
            return Ok(());
        }
        self.tolerating_full(|lsm| lsm.keep_pace(written))
    }

    #[inline]
    fn keep_pace(&mut self, written: u64) -> Result<()> {
        if self.config.auto_checkpoint && self.memtable_is_full() {
            self.finish_flush()?;
            // A flush of these segments began before the last crash, and did not get to its end.
            let is_overdue = self.journal.log_bytes() > self.journal.segment_bytes();
            self.freeze()?;
            if is_overdue {
                self.finish_flush()?;
            }
            while self.contents.levels.tables[0].len() >= LEVEL0_LIMIT
                && self.work(&mut { u64::MAX })?
            {}
        }
        if self.contents.flush.is_none() && self.pacing.is_settled {
            return Ok(());
        }
        let backlog = self.contents.levels.tables[0].len().saturating_sub(LEVEL0_TABLES) as u64;
        let mut credit = self.pacing.credit.saturating_add(written * PACE * (1 + backlog));
        if credit >= self.step() {
            while credit > 0 && self.work(&mut credit)? {}
            credit = 0;
        }
        self.pacing.credit = credit;
        Ok(())
    }

    fn step(&self) -> u64 {
        STEP.min(self.policy.memtable / 4).max(1)
    }

    #[inline]
    fn memtable_is_full(&self) -> bool {
        let logged = match self.contents.flush {
            Some(_) => self.journal.segment_bytes(),
            None => self.journal.log_bytes(),
        };
        let bytes = self.contents.memtable.len().max(logged);
        self.policy.weight(bytes, self.contents.memtable.replacements()) >= self.policy.memtable
    }

    /// Starts a new MemTable and a new segment of the log. No flush is under way.
    fn freeze(&mut self) -> Result<()> {
        let fresh = match self.idle_memtable.take() {
            Some(memtable) => memtable,
            None => MemTable::new(&self.storage, self.config.chunk_size)?,
        };
        let log_from = self.journal.rotate()?;
        self.contents.tree.forget_end();
        let frozen = std::mem::replace(&mut self.contents.memtable, fresh);
        self.contents.flush = Some(Flush::new(frozen, log_from, self.config.page_size));
        Ok(())
    }

    fn finish_flush(&mut self) -> Result<()> {
        self.step_flush(&mut { u64::MAX })
    }

    /// Flushes both MemTables, which empties the log.
    pub(super) fn flush_all(&mut self) -> Result<()> {
        self.finish_flush()?;
        if self.journal.log_bytes() > 0 {
            self.freeze().and_then(|()| self.finish_flush())?;
        }
        Ok(())
    }

    /// Spends some of `budget` on the most pressing work. Returns `false` if there is none.
    fn work(&mut self, budget: &mut u64) -> Result<bool> {
        if self.contents.flush.is_some() {
            self.step_flush(budget)?;
        } else if self.compaction.is_some() {
            self.step_compaction(budget)?;
        } else if let Some(plan) = self.policy.due(&self.contents.levels) {
            *budget = budget.saturating_sub(self.step());
            self.start(plan)?;
        } else {
            self.pacing.is_settled = true;
            return Ok(false);
        }
        Ok(true)
    }

    fn step_flush(&mut self, budget: &mut u64) -> Result<()> {
        let Some(flush) = &mut self.contents.flush else { return Ok(()) };
        let stepped = flush.step(&mut self.journal, &self.contents.levels, budget);
        let Some(levels) = stepped.inspect_err(|_| flush.restart(&mut self.journal))? else {
            return Ok(());
        };
        self.install(levels);
        self.tally.flushes += 1;
        // Its memory serves the next MemTable, unless a large transaction has stretched it.
        let most = 2 * memtable_limit(&self.config) + 32 * self.config.chunk_size as u64;
        let flushed = self.contents.flush.take().map(|flush| flush.memtable);
        if let Some(mut memtable) = flushed.filter(|flushed| flushed.pool.usage().total <= most) {
            memtable.pool.clear()?;
            self.idle_memtable = Some(memtable);
        }
        Ok(())
    }

    fn start(&mut self, plan: Plan) -> Result<()> {
        if !plan.is_move {
            self.compaction = Some(Compaction::new(
                plan,
                &self.contents.levels,
                self.config.page_size,
                self.policy.table,
            ));
            return Ok(());
        }
        let mut next = self.contents.levels.clone();
        next.remove(&plan.upper);
        plan.upper.into_iter().for_each(|table| next.insert(plan.into, table));
        next.publish(&mut self.journal, None)?;
        self.install(next);
        self.tally.moves += 1;
        Ok(())
    }

    fn step_compaction(&mut self, budget: &mut u64) -> Result<()> {
        let Some(compaction) = &mut self.compaction else { return Ok(()) };
        let stepped = compaction.step(&mut self.journal, &self.contents.levels, budget);
        if let Ok(Some(levels)) = &stepped {
            self.pacing.replaced = compaction.replaced(levels).unwrap_or(self.pacing.replaced);
        }
        if compaction.is_done() {
            self.compaction = None;
            self.tally.compactions += 1;
        }
        if let Some(levels) = stepped.inspect_err(|_| self.abandon_compaction())? {
            self.install(levels);
        }
        Ok(())
    }

    fn abandon_compaction(&mut self) {
        if let Some(compaction) = self.compaction.take() {
            compaction.abandon(&mut self.journal);
        }
    }

    fn install(&mut self, levels: Levels) {
        self.policy = Policy::new(&levels, &self.config, self.pacing.replaced);
        self.contents.levels = levels;
        self.pacing.is_settled = false;
        self.update_spare();
    }

    #[inline]
    pub(super) fn update_spare(&mut self) {
        // Rounded, so that the spare file is seldom resized.
        let data = (self.policy.total + self.contents.memtable.len()).max(STEP).next_power_of_two();
        self.journal.want_spare(data.min(SPARE_TABLES * self.policy.table));
    }

    /// Between transactions, if space has been short, frees what has become garbage since.
    #[inline]
    pub(super) fn reclaim_if_starved(&mut self) -> Result<()> {
        let is_worthwhile = self.pacing.is_starved && !self.pacing.is_reclaimed;
        if is_worthwhile && self.journal.is_idle() { self.reclaim() } else { Ok(()) }
    }

    /// Pushes everything to the bottom level, where no garbage survives.
    #[cold]
    fn reclaim(&mut self) -> Result<()> {
        (self.pacing.is_starved, self.pacing.is_reclaimed) = (false, true);
        self.abandon_compaction();
        self.tolerating_full(Self::flush_all)?;
        self.tolerating_full(|lsm| {
            while let Some(plan) = lsm.policy.frugal(&lsm.contents.levels) {
                lsm.start(plan)?;
                while lsm.compaction.is_some() {
                    lsm.step_compaction(&mut { u64::MAX })?;
                }
            }
            Ok(())
        })
    }

    /// Finishes the work that is due, so that a store which is only ever opened briefly gets it.
    pub(super) fn finish_maintenance(&mut self) -> Result<()> {
        self.tolerating_full(|lsm| {
            while lsm.pacing.has_written && lsm.work(&mut { u64::MAX })? {}
            Ok(())
        })
    }

    #[inline]
    fn tolerating_full(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        match work(self) {
            Err(Error::Full) => {
                self.abandon_compaction();
                (self.pacing.is_starved, self.pacing.resting) = (true, self.policy.memtable / 4);
                Ok(())
            }
            outcome => outcome,
        }
    }
}

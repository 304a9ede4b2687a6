//! `inp`: the table lives in volatile memory. A write-ahead log makes each commit durable, and
//! checkpoints, written in steps between commits, let the log be cut. Recovery loads the
//! checkpoint, which rebuilds the index, and replays the log.

use crate::checkpoint::{self, Checkpoints};
use crate::table::Table;
use nvstore_emulator::Storage;
use nvstore_engine_core::journal::{Journal, Op, Recovery};
use nvstore_engine_core::{
    Capabilities, Config, Direction, Engine, EngineSpec, Error, Event, Footprint, KeyRange, Result,
    Visitor,
};
use nvstore_nvm_alloc::Pool;

/// The traditional in-place engine.
pub const INP: EngineSpec = EngineSpec {
    name: "inp",
    capabilities: Capabilities::TRADITIONAL,
    open: |storage, config| Ok(Box::new(InPlace::open(storage, config)?)),
};

/// Bytes of checkpoint written for each byte logged meanwhile. A byte that the table loses earns
/// twice as much, because the old files outweigh what is left all the sooner.
const PACE: u64 = 8;

/// Bytes of log for a transaction that deletes one key of 20 bytes.
const LOGGED_DELETE: u64 = 64;

/// With room held for a checkpoint, one transaction's deletes may log this share of the table.
const DELETES_AT_ONCE: u64 = 16;

struct InPlace {
    table: Table,
    journal: Journal,
    checkpoints: Checkpoints,
    setback: Option<Setback>,
    config: Config,
}

/// A checkpoint that failed, most likely for lack of room.
#[derive(Clone, Copy)]
struct Setback {
    /// The next attempt waits until the log is this long, or the table this small.
    retry_at_log: u64,
    retry_at_live: u64,
}

impl InPlace {
    fn open(storage: &Storage, config: &Config) -> Result<Self> {
        let mut table =
            Table::open(storage, config, || Pool::volatile(storage, config.chunk_size))?;
        let recovery = Recovery::begin(storage, config, *b"nvs-inp\0")?;
        let generations = 1 + u64::from(checkpoint::is_mixed(&recovery));
        table.pool.set_max_size(config.table_memory.saturating_mul(generations));
        let mut apply = |op: Op| replay(&mut table, op).map_err(|error| in_memory(error, config));
        let checkpoints =
            Checkpoints::load(&recovery, config, |key, value| apply(Op::Put { key, value }))?;
        let journal = recovery.replay(apply)?;
        // Recovery lays the same records out differently, and must still fit.
        table.pool.set_max_size(config.table_memory - config.table_memory / 16);
        let mut engine =
            Self { table, journal, checkpoints, setback: None, config: config.clone() };
        engine.hold_room_for_deletes();
        Ok(engine)
    }

    /// Only a checkpoint frees space. So that a full disk can always be emptied, room is held for
    /// one, or if that is less for logging a delete of every record.
    #[inline]
    fn hold_room_for_deletes(&mut self) {
        let (needed, at_once) =
            self.room_for_checkpoint().unwrap_or((self.room_to_delete_all(), u64::MAX));
        // Rounded up so that it seldom changes.
        self.journal.want_spare(needed.next_multiple_of((needed.next_power_of_two() / 8).max(1)));
        self.journal.ration_spare(at_once);
    }

    #[inline]
    fn room_to_delete_all(&self) -> u64 {
        self.table.records() * LOGGED_DELETE
    }

    /// If it is the lesser: the room for a checkpoint and the deletes that set it off, and the most
    /// of that for one transaction.
    #[inline]
    fn room_for_checkpoint(&self) -> Option<(u64, u64)> {
        let (live, log) = (self.table.pool.usage().table, self.journal.log_bytes());
        let (piece, at_once) = (self.checkpoints.piece_size(live), live / DELETES_AT_ONCE);
        let room = self.checkpoints.room_to_replace(live, log) + piece + at_once;
        (room < self.room_to_delete_all()).then_some((room, at_once))
    }

    /// Does the checkpoint work that is due. Everything has been synced.
    #[inline]
    fn maintain(&mut self, all_at_once: bool) -> Result<()> {
        if self.checkpoints.next.is_none() && !self.is_checkpoint_due() {
            return Ok(());
        }
        let outcome = self.advance_or_abandon(all_at_once || self.journal.is_short_of_space());
        // The commit is durable whether or not there was room for a checkpoint.
        outcome.or_else(|error| if matches!(error, Error::Full) { Ok(()) } else { Err(error) })
    }

    fn advance_or_abandon(&mut self, all_at_once: bool) -> Result<()> {
        let outcome = self.advance_checkpoint(all_at_once);
        if outcome.is_err() {
            self.checkpoints.abandon(&mut self.journal);
            self.setback = Some(Setback {
                retry_at_log: self.journal.log_bytes() + self.config.log_size as u64 / 8,
                retry_at_live: self.table.pool.usage().table / 4 * 3,
            });
        }
        if self.checkpoints.next.is_some() { outcome } else { outcome.and(self.trim()) }
    }

    /// A checkpoint pays when the files hold much more than the table: a log of inserts alone is
    /// as good as one.
    #[inline]
    fn is_checkpoint_due(&self) -> bool {
        let (log, live) = (self.journal.log_bytes(), self.table.pool.usage().table);
        let stored = log + self.checkpoints.bytes;
        let is_pressed = self.journal.is_short_of_space() || stored > self.config.max_size / 4 * 3;
        let slack = match is_pressed {
            true => live / 8 + self.config.log_size as u64 / 64,
            false if !self.config.auto_checkpoint => return false,
            false => (live / 2).max(self.config.checkpoint_after),
        };
        let may_retry =
            |setback: Setback| log >= setback.retry_at_log || live < setback.retry_at_live;
        // Deletes must not use up the room that is held for the checkpoint.
        let is_urgent = self.journal.is_short_of_space()
            && log >= self.checkpoints.piece_size(live) / 4
            && self.room_for_checkpoint().is_some();
        (is_urgent || stored > live + slack) && self.setback.is_none_or(may_retry)
    }

    fn advance_checkpoint(&mut self, all_at_once: bool) -> Result<()> {
        let live = self.table.pool.usage().table;
        if self.checkpoints.next.is_none() {
            // One that was abandoned or interrupted has begun a segment already.
            let earlier = self.journal.unpublished_rotation();
            self.checkpoints.begin(earlier.map_or_else(|| self.journal.rotate(), Ok)?, live);
        }
        let has_room = self.room_for_checkpoint().is_some();
        while let Some(next) = &self.checkpoints.next {
            let earned = self.journal.segment_bytes() + 2 * next.live_at_start.saturating_sub(live);
            if !all_at_once && next.gathered > PACE * earned {
                return Ok(());
            }
            self.checkpoints.step(&self.table, &mut self.journal, has_room)?;
        }
        self.setback = None;
        Ok(())
    }
}

/// Names the cause of an error of the table, which is not in storage.
#[cold]
fn in_memory(error: Error, config: &Config) -> Error {
    match error {
        Error::Full => Error::OutOfMemory { limit: config.table_memory },
        other => other,
    }
}

fn replay(table: &mut Table, op: Op) -> Result<()> {
    match op {
        Op::Put { key, value } => table.put(key, value)?,
        Op::Delete { key } => drop(table.delete(key)?),
        // The checkpoint may hold a later, shorter value. Its own put follows in the log.
        Op::Patch { key, offset, bytes } => match table.patch(key, offset, bytes) {
            Ok(_) | Err(Error::Invalid(_)) => {}
            Err(error) => return Err(error),
        },
    }
    table.sync()
}

impl Engine for InPlace {
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        self.table.get(key, value)
    }

    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.journal.ensure_writable()?;
        self.table.put(key, value).map_err(|error| in_memory(error, &self.config))?;
        self.journal.record(Op::Put { key, value })
    }

    fn patch(&mut self, key: &[u8], offset: usize, bytes: &[u8]) -> Result<bool> {
        self.journal.ensure_writable()?;
        if !self.table.patch(key, offset, bytes)? {
            return Ok(false);
        }
        self.journal.record(Op::Patch { key, offset, bytes }).map(|()| true)
    }

    fn delete(&mut self, key: &[u8]) -> Result<bool> {
        self.journal.ensure_writable()?;
        if !self.table.delete(key)? {
            return Ok(false);
        }
        self.journal.record(Op::Delete { key }).map(|()| true)
    }

    fn scan(&self, range: KeyRange, direction: Direction, visit: &mut Visitor) -> Result<()> {
        self.table.scan(range, direction, visit)
    }

    fn put_note(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.journal.ensure_writable()?;
        self.table.put_note(key, value)?;
        self.journal.record_note(key, value)
    }

    fn prepare(&mut self) -> Result<()> {
        self.journal.prepare()
    }

    fn commit(&mut self) -> Result<()> {
        self.journal.commit()?;
        self.table.pool.commit();
        Ok(())
    }

    fn rollback(&mut self) -> Result<()> {
        self.journal.rollback();
        self.table.rollback();
        // A write that was refused for lack of space may fit after a checkpoint.
        if self.journal.is_short_of_space() && self.journal.is_idle() {
            return self.table.sync().and_then(|()| self.maintain(true));
        }
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        let was_idle = self.journal.is_idle();
        self.journal.sync().inspect_err(|_| self.table.discard())?;
        self.table.sync()?;
        self.hold_room_for_deletes();
        if was_idle { Ok(()) } else { self.maintain(false) }
    }

    fn checkpoint(&mut self) -> Result<()> {
        self.journal.ensure_writable()?;
        // One that was begun earlier leaves the log since then, for a second.
        while self.checkpoints.next.is_some() || self.journal.log_bytes() > 0 {
            self.advance_or_abandon(true)?;
        }
        Ok(())
    }

    fn trim(&mut self) -> Result<()> {
        self.hold_room_for_deletes();
        self.journal.fit_spare()
    }

    fn check(&self) -> Result<()> {
        self.table.check()?;
        self.checkpoints.check()?;
        self.journal.check()
    }

    fn footprint(&self) -> Footprint {
        let checkpoint = self.checkpoints.footprint();
        self.table.footprint()
            + self.journal.footprint()
            + Footprint { checkpoint, ..Footprint::default() }
    }

    fn events(&self) -> Vec<Event> {
        [&self.table.events()[..], &[("checkpoint", self.checkpoints.completed)]].concat()
    }

    fn close(&mut self) -> Result<()> {
        self.sync()?;
        // Short-lived processes would otherwise begin checkpoints and never finish one.
        if self.checkpoints.next.is_some() {
            self.maintain(true)?;
        }
        self.journal.close()?;
        self.journal.fit_spare()
    }
}

//! `inp`: the table lives in volatile memory. A write-ahead log makes each commit durable, and
//! checkpoints, written in steps between commits, let the log be cut. Recovery loads the
//! checkpoint, which rebuilds the index, and replays the log.

use crate::checkpoint::{self, Writer};
use crate::table::Table;
use nvstore_emulator::Storage;
use nvstore_engine_core::journal::{DataFile, FileId, Journal, Op, Recovery};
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

struct InPlace {
    table: Table,
    journal: Journal,
    checkpoint: Option<DataFile>,
    next_checkpoint: Option<Writer>,
    setback: Option<Setback>,
    checkpoints: u64,
    config: Config,
}

/// A checkpoint that failed, most likely for lack of room.
#[derive(Clone, Copy)]
struct Setback {
    /// The segment that it began, if it got that far. The next attempt needs no other.
    log_from: Option<FileId>,
    /// That attempt waits until the log is this long, or the table this small.
    retry_at_log: u64,
    retry_at_live: u64,
}

impl InPlace {
    fn open(storage: &Storage, config: &Config) -> Result<Self> {
        let mut table =
            Table::open(storage, config, || Pool::volatile(storage, config.chunk_size))?;
        table.pool.set_max_size(config.table_memory);
        let mut apply = |op: Op| replay(&mut table, op).map_err(|error| in_memory(error, config));
        let recovery = Recovery::begin(storage, config, *b"nvs-inp\0")?;
        let checkpoint = recovery.files().next().transpose()?;
        if let Some(checkpoint) = &checkpoint {
            checkpoint::read(checkpoint, |key, value| apply(Op::Put { key, value }))?;
        }
        let journal = recovery.replay(apply)?;
        // Recovery lays the same records out differently, and must still fit.
        table.pool.set_max_size(config.table_memory - config.table_memory / 16);
        let (next_checkpoint, config) = (None, config.clone());
        let mut engine = Self {
            table,
            journal,
            checkpoint,
            next_checkpoint,
            setback: None,
            checkpoints: 0,
            config,
        };
        engine.hold_room_for_deletes();
        Ok(engine)
    }

    /// Only a checkpoint frees space, and on a full disk only that of a small table fits. So room
    /// is held to log a delete of every record, rounded up so that it seldom changes.
    #[inline]
    fn hold_room_for_deletes(&mut self) {
        let needed = self.table.records() * LOGGED_DELETE;
        self.journal.want_spare(needed.next_multiple_of((needed.next_power_of_two() / 8).max(1)));
    }

    /// Does the checkpoint work that is due. Everything has been synced.
    #[inline]
    fn maintain(&mut self, all_at_once: bool) -> Result<()> {
        if self.next_checkpoint.is_none() && !self.is_checkpoint_due() {
            return Ok(());
        }
        let outcome = self.advance_or_abandon(all_at_once || self.journal.is_short_of_space());
        // The commit is durable whether or not there was room for a checkpoint.
        outcome.or_else(|error| if matches!(error, Error::Full) { Ok(()) } else { Err(error) })
    }

    fn advance_or_abandon(&mut self, all_at_once: bool) -> Result<()> {
        let outcome = self.advance_checkpoint(all_at_once);
        if outcome.is_err() {
            let abandoned = self.next_checkpoint.take();
            abandoned.iter().for_each(|writer| self.journal.discard(writer.data.id));
            let earlier = self.setback.and_then(|setback| setback.log_from);
            self.setback = Some(Setback {
                log_from: abandoned.map(|writer| writer.log_from).or(earlier),
                retry_at_log: self.journal.log_bytes() + self.config.log_size as u64 / 8,
                retry_at_live: self.table.pool.usage().table / 4 * 3,
            });
        }
        outcome
    }

    /// A checkpoint pays when the files hold much more than the table: a log of inserts alone is
    /// as good as one.
    #[inline]
    fn is_checkpoint_due(&self) -> bool {
        let (log, live) = (self.journal.log_bytes(), self.table.pool.usage().table);
        let stored = log + self.checkpoint.as_ref().map_or(0, |data| data.file.len());
        let is_pressed = self.journal.is_short_of_space() || stored > self.config.max_size / 4 * 3;
        let slack = match is_pressed {
            true => live / 8 + self.config.log_size as u64 / 64,
            false if !self.config.auto_checkpoint => return false,
            false => (live / 2).max(self.config.checkpoint_after),
        };
        let may_retry =
            |setback: Setback| log >= setback.retry_at_log || live < setback.retry_at_live;
        stored > live + slack && self.setback.is_none_or(may_retry)
    }

    fn advance_checkpoint(&mut self, all_at_once: bool) -> Result<()> {
        let live = self.table.pool.usage().table;
        let writer = match &mut self.next_checkpoint {
            Some(writer) => writer,
            none => {
                let earlier = self.setback.and_then(|setback| setback.log_from);
                let log_from = earlier.map_or_else(|| self.journal.rotate(), Ok)?;
                none.insert(Writer::begin(&mut self.journal, log_from, live)?)
            }
        };
        let block_size = self.config.log_size / 4;
        let earned = self.journal.segment_bytes() + 2 * writer.live_at_start.saturating_sub(live);
        let owed = if all_at_once { u64::MAX } else { PACE * earned };
        while writer.gathered <= owed {
            if writer.step(&self.table, &mut self.journal, block_size)? {
                self.journal.publish([&writer.data], &[], Some(writer.log_from))?;
                self.checkpoint = self.next_checkpoint.take().map(|writer| writer.data);
                (self.checkpoints, self.setback) = (self.checkpoints + 1, None);
                break;
            }
        }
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
        while self.next_checkpoint.is_some() || self.journal.log_bytes() > 0 {
            self.advance_or_abandon(true)?;
        }
        Ok(())
    }

    fn check(&self) -> Result<()> {
        self.table.check()?;
        self.checkpoint.iter().try_for_each(|data| checkpoint::read(data, |_, _| Ok(())))?;
        self.journal.check()
    }

    fn footprint(&self) -> Footprint {
        let files =
            self.checkpoint.iter().chain(self.next_checkpoint.iter().map(|next| &next.data));
        let checkpoint = files.map(|data| data.file.len()).sum();
        self.table.footprint()
            + self.journal.footprint()
            + Footprint { checkpoint, ..Footprint::default() }
    }

    fn events(&self) -> Vec<Event> {
        [&self.table.events()[..], &[("checkpoint", self.checkpoints)]].concat()
    }

    fn close(&mut self) -> Result<()> {
        self.sync()?;
        // Short-lived processes would otherwise begin checkpoints and never finish one.
        if self.next_checkpoint.is_some() {
            self.maintain(true)?;
        }
        self.journal.close()
    }
}

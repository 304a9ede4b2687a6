//! The interface between an engine and everything that drives one.

use crate::{Config, Direction, KeyRange};
use nvstore_emulator::{Error, Result, Storage};
use std::ops::{Add, ControlFlow};

/// The longest key that an engine takes: 4,096 bytes of a user's, after a table's number.
pub const MAX_KEY: usize = 4096 + 8;

/// The longest value.
pub const MAX_VALUE: usize = 256 << 20;

/// Receives each key and value of a scan, and says whether to go on.
pub type Visitor<'a> = dyn FnMut(&[u8], &[u8]) -> ControlFlow<()> + 'a;

/// One partition of a store: an ordered map of bytes with one writer.
///
/// The first write after a [`commit`](Engine::commit) or [`rollback`](Engine::rollback) starts
/// a transaction, and reads see its writes. `commit` makes it atomic and orders it after those
/// before; [`sync`](Engine::sync) makes all committed transactions durable. After a write or
/// `commit` fails, the caller rolls back.
///
/// An engine does all its work inside these calls, through the [`Storage`] that it was opened
/// on. Dropping one without [`close`](Engine::close) writes nothing, and so is a process crash.
///
/// Only `get`, `put`, `delete` and `sync` are required. [`Capabilities`] declares the rest.
pub trait Engine: Send + Sync {
    /// Replaces the contents of `value` with the key's value, or returns `false`.
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> Result<bool>;

    /// Sets the key's value.
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()>;

    /// Removes the key, and returns whether it was there.
    fn delete(&mut self, key: &[u8]) -> Result<bool>;

    /// Makes every committed transaction durable. No transaction is open when this is called.
    ///
    /// After [`Error::Full`], the transactions since the last sync are gone and the engine
    /// carries on. After any other error they may or may not survive, each whole and in order,
    /// and the engine may refuse writes until it is reopened.
    fn sync(&mut self) -> Result<()>;

    /// Overwrites part of the key's value, or returns `false` if there is none. A patch that
    /// passes the value's end is [`Error::Invalid`].
    fn patch(&mut self, key: &[u8], offset: usize, bytes: &[u8]) -> Result<bool> {
        let mut value = Vec::new();
        if !self.get(key, &mut value)? {
            return Ok(false);
        }
        check_patch(value.len(), offset, bytes.len())?;
        value[offset..][..bytes.len()].copy_from_slice(bytes);
        self.put(key, &value).map(|()| true)
    }

    /// A `put` of a few dozen bytes of the caller's bookkeeping. Like a delete, it may use the space
    /// that a full store holds back.
    fn put_note(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.put(key, value)
    }

    /// Finds all the space that the open transaction needs, so that the `commit` and `sync` that
    /// follow cannot give [`Error::Full`]. The transaction stays open, and can be rolled back.
    fn prepare(&mut self) -> Result<()> {
        Ok(())
    }

    /// Ends the open transaction, if there is one.
    fn commit(&mut self) -> Result<()> {
        Ok(())
    }

    /// Undoes the open transaction, if there is one. Those committed before it stay.
    fn rollback(&mut self) -> Result<()> {
        Err(Error::Unsupported("rollback".into()))
    }

    /// Visits the records in `range`, in order, until `visit` breaks.
    fn scan(&self, _range: KeyRange, _direction: Direction, _visit: &mut Visitor) -> Result<()> {
        Err(Error::Unsupported("scanning".into()))
    }

    /// Keeps the present state, and no more than that, until it is unpinned or the engine is
    /// dropped. The reader must be dropped before either. Everything has been synced when this is
    /// called. It works on read-only storage.
    fn pin(&mut self) -> Result<(Pin, Box<dyn Reader>)> {
        Err(no_snapshots())
    }

    /// Lets go of a pinned state. Everything has been synced when this is called.
    fn unpin(&mut self, _pin: Pin) -> Result<()> {
        Err(no_snapshots())
    }

    /// Gives back the storage that it has taken ahead of need, and makes its reserve for deletes
    /// whole. Everything has been synced when this is called.
    fn trim(&mut self) -> Result<()> {
        Ok(())
    }

    /// Leaves recovery no log to replay, by a checkpoint or a flush of the MemTable. An engine
    /// whose every sync does that needs nothing here. Everything has been synced when this is called.
    fn checkpoint(&mut self) -> Result<()> {
        Ok(())
    }

    /// Verifies every checksum and invariant, and that each block of storage has exactly one
    /// owner. Everything has been synced when this is called.
    fn check(&self) -> Result<()> {
        Err(Error::Unsupported("checking".into()))
    }

    /// The memory and storage in use now. Cheap enough to call every few thousand operations.
    fn footprint(&self) -> Footprint {
        Footprint::default()
    }

    /// How often each kind of rare work has been done since the engine was opened.
    fn events(&self) -> Vec<Event> {
        Vec::new()
    }

    /// Syncs, and records that the store is whole, so that later damage cannot pass for a torn
    /// write. The engine is not used afterwards.
    fn close(&mut self) -> Result<()> {
        self.sync()
    }
}

/// Reads a pinned state at any time, from any thread. It and the engine never wait for each other.
pub trait Reader: Send + Sync {
    /// As [`Engine::get`].
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> Result<bool>;

    /// As [`Engine::scan`]. `visit` may use the engine and its readers.
    fn scan(&self, range: KeyRange, direction: Direction, visit: &mut Visitor) -> Result<()>;
}

/// Names a state that an engine has pinned.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pin(pub u64);

fn no_snapshots() -> Error {
    Error::Unsupported("a snapshot of an engine other than cow and nvm-cow".into())
}

/// A kind of rare work, such as `"split"` or `"checkpoint"`, and how often it was done.
pub type Event = (&'static str, u64);

/// How to open one kind of engine.
#[derive(Debug, Clone, Copy)]
pub struct EngineSpec {
    /// The name that users choose it by.
    pub name: &'static str,
    /// What it can do beyond the required methods.
    pub capabilities: Capabilities,
    /// Recovers the engine in a storage, or atomically creates an empty one if there is none.
    pub open: fn(&Storage, &Config) -> Result<Box<dyn Engine>>,
}

/// The optional parts of [`Engine`]. Work that needs a missing one is reported as skipped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Capabilities {
    /// [`Engine::scan`] works.
    pub scans: bool,
    /// Several writes commit atomically, and [`Engine::rollback`] works.
    pub transactions: bool,
    /// [`Engine::check`] works, and damage gives an error and never a wrong answer.
    pub checks: bool,
    /// It opens a read-only storage, a crashed one too.
    pub read_only: bool,
    /// It keeps its data in a pool, so [`Config::protocol`] matters.
    pub protocols: bool,
}

impl Capabilities {
    /// Those of a complete engine that keeps its data in files.
    pub const TRADITIONAL: Self =
        Self { scans: true, transactions: true, checks: true, read_only: true, protocols: false };
    /// Those of a complete engine that keeps its data in a pool.
    pub const NVM_AWARE: Self = Self { protocols: true, ..Self::TRADITIONAL };
}

/// Bytes in use, volatile and persistent together, by purpose.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Footprint {
    /// Records: tuples, data pages, MemTables and SSTables.
    pub table: u64,
    /// Tree nodes, hash paths, block indexes and Bloom filters.
    pub index: u64,
    /// Logs.
    pub log: u64,
    /// Checkpoints.
    pub checkpoint: u64,
    /// Caches, allocator metadata and free space.
    pub other: u64,
}

impl Footprint {
    /// All of it.
    pub fn total(&self) -> u64 {
        self.table + self.index + self.log + self.checkpoint + self.other
    }
}

impl Add for Footprint {
    type Output = Self;

    fn add(self, more: Self) -> Self {
        Self {
            table: self.table + more.table,
            index: self.index + more.index,
            log: self.log + more.log,
            checkpoint: self.checkpoint + more.checkpoint,
            other: self.other + more.other,
        }
    }
}

/// Refuses a key or value that is past its limit.
#[inline]
pub fn check_sizes(key: &[u8], value: &[u8]) -> Result<()> {
    for (what, size, limit) in [("a key", key.len(), MAX_KEY), ("a value", value.len(), MAX_VALUE)]
    {
        if size > limit {
            return Err(Error::TooLarge { what, size: size as u64, limit: limit as u64 });
        }
    }
    Ok(())
}

/// Refuses a patch that does not lie inside its value.
#[inline]
pub fn check_patch(value_len: usize, offset: usize, len: usize) -> Result<()> {
    if offset.checked_add(len).is_some_and(|end| end <= value_len) {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "a patch of {len} bytes at offset {offset} passes the end of a value of {value_len} bytes"
    )))
}

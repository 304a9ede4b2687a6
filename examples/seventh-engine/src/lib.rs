//! A small engine from outside the workspace.
//!
//! It appends each write to a region, and a map says where each key's value is. A sync makes the
//! entries durable, and then the word at the region's start that says where they end. The map is
//! on the heap, where the device model does not see it, and space is never reclaimed.

use nvstore_emulator::{Region, Storage};
use nvstore_engine_core::{Capabilities, Engine, EngineSpec, Footprint, Result};
use std::collections::BTreeMap;

/// The engine.
pub const APPEND_LOG: EngineSpec = EngineSpec {
    name: "append-log",
    capabilities: Capabilities {
        scans: false,
        transactions: false,
        checks: false,
        read_only: false,
        protocols: false,
    },
    open: |storage, _| AppendLog::open(storage, false),
};

/// Its twin, with one flush missing for the crash lab to find.
pub const BUGGY: EngineSpec = EngineSpec {
    name: "append-log-buggy",
    open: |storage, _| AppendLog::open(storage, true),
    ..APPEND_LOG
};

const WORD: u64 = 8;
const FIRST_ENTRY: u64 = 64;

/// In place of a value's length.
const DELETED: u64 = u64::MAX;

struct AppendLog {
    region: Region,
    /// The offset and the length of each value.
    values: BTreeMap<Vec<u8>, (u64, usize)>,
    end: u64,
    synced_end: u64,
    forgets_to_flush: bool,
}

impl AppendLog {
    fn open(storage: &Storage, forgets_to_flush: bool) -> Result<Box<dyn Engine>> {
        let exists = storage.exists("log")?;
        let mut region =
            if exists { storage.open_region("log")? } else { storage.create_region("log")? };
        // Orders the name and the length before any entry.
        storage.sync_names()?;
        region.resize(region.len().max(4096))?;

        let word = |at| {
            region
                .read(at, WORD as usize)
                .map(|bytes| u64::from_le_bytes(bytes.try_into().unwrap()))
        };
        let (mut values, mut at, end) = (BTreeMap::new(), FIRST_ENTRY, word(0)?.max(FIRST_ENTRY));
        while at < end {
            let (key_len, value_len) = (word(at)?, word(at + WORD)?);
            let key = region.read(at + 2 * WORD, key_len as usize)?.to_vec();
            at += 2 * WORD + key_len;
            if value_len == DELETED {
                values.remove(&key);
            } else {
                values.insert(key, (at, value_len as usize));
                at += value_len;
            }
        }
        let mut log = Self { region, values, end, synced_end: end, forgets_to_flush };
        // The last process may have stored the end and died before it was durable.
        log.publish_end()?;
        Ok(Box::new(log))
    }

    fn append(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        let lens = [key.len() as u64, value.map_or(DELETED, |value| value.len() as u64)];
        let entry =
            [lens.map(u64::to_le_bytes).as_flattened(), key, value.unwrap_or_default()].concat();
        let end = self.end + entry.len() as u64;
        if end > self.region.len() {
            self.region.resize(end.next_power_of_two())?;
        }
        self.region.write(self.end, &entry)?;
        self.end = end;
        Ok(())
    }

    fn publish_end(&mut self) -> Result<()> {
        self.region.write(0, &self.end.to_le_bytes())?;
        self.region.flush(0, WORD as usize)?;
        // Orders the end before the acknowledgement.
        self.region.fence()?;
        self.synced_end = self.end;
        Ok(())
    }
}

impl Engine for AppendLog {
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        let Some(&(at, len)) = self.values.get(key) else { return Ok(false) };
        self.region.read(at, len)?.clone_into(value);
        Ok(true)
    }

    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.append(key, Some(value))?;
        self.values.insert(key.to_vec(), (self.end - value.len() as u64, value.len()));
        Ok(())
    }

    fn delete(&mut self, key: &[u8]) -> Result<bool> {
        self.append(key, None)?;
        Ok(self.values.remove(key).is_some())
    }

    fn sync(&mut self) -> Result<()> {
        if !self.forgets_to_flush {
            self.region.flush(self.synced_end, (self.end - self.synced_end) as usize)?;
        }
        // Orders the entries before the end that covers them.
        self.region.fence()?;
        self.publish_end()
    }

    fn footprint(&self) -> Footprint {
        Footprint { log: self.end, other: self.region.len() - self.end, ..Footprint::default() }
    }
}

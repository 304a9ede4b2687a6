//! A small outside engine, with one flush missing for the crash lab to find:
//!
//! ```sh
//! cargo run --release --example append_log -- crash --engine append-log-buggy
//! ```
//!
//! It appends each write to a region. A sync makes the entries durable, and then the word at the
//! region's start that says where they end.

use nvstore_emulator::{Region, Storage};
use nvstore_engine_core::{Capabilities, Engine, EngineSpec, Result};
use std::collections::BTreeMap;
use std::process::ExitCode;

const WORD: u64 = 8;
const FIRST_ENTRY: u64 = 64;

/// In place of a value's length.
const DELETED: u64 = u64::MAX;

struct AppendLog {
    region: Region,
    values: BTreeMap<Vec<u8>, Vec<u8>>,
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
                values.insert(key, region.read(at, value_len as usize)?.to_vec());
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
        Ok(self.values.get(key).map(|found| found.clone_into(value)).is_some())
    }

    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.append(key, Some(value))?;
        self.values.insert(key.to_vec(), value.to_vec());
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
}

fn main() -> ExitCode {
    let capabilities = Capabilities::default();
    let sound = EngineSpec {
        name: "append-log",
        capabilities,
        open: |storage, _| AppendLog::open(storage, false),
    };
    let buggy = EngineSpec {
        name: "append-log-buggy",
        open: |storage, _| AppendLog::open(storage, true),
        ..sound
    };
    nvstore_cli::main(&[&nvstore::ENGINES[..], &[sound, buggy]].concat())
}

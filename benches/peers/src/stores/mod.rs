//! The stores that are compared. To add one, implement [`Store`] in a file of its own and list it
//! in [`PEERS`].

#[cfg(feature = "canopydb")]
mod canopydb;
#[cfg(feature = "fjall")]
mod fjall;
mod lmdb;
mod ours;
#[cfg(feature = "redb")]
mod redb;
#[cfg(feature = "rocksdb")]
mod rocksdb;
#[cfg(feature = "sled")]
mod sled;
#[cfg(feature = "sqlite")]
mod sqlite;

use crate::cells::Cell;
use crate::work::Row;
use anyhow::{Context, Result, bail};
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::{error, fmt};

/// Follows an engine's name when the emulator counts its accesses.
pub const COUNTED: &str = "+counting";

type Open = fn(&Setup) -> Result<Arc<dyn Store>>;

/// A name with a `+` is another setup of the peer before it.
pub const PEERS: &[(&str, Open)] = &[
    ("lmdb", |setup| lmdb::open(setup, heed::EnvFlags::empty())),
    ("lmdb+writemap", |setup| lmdb::open(setup, heed::EnvFlags::WRITE_MAP)),
    #[cfg(feature = "redb")]
    ("redb", redb::open),
    #[cfg(feature = "fjall")]
    ("fjall", fjall::open),
    #[cfg(feature = "sled")]
    ("sled", sled::open),
    #[cfg(feature = "canopydb")]
    ("canopydb", canopydb::open),
    #[cfg(feature = "sqlite")]
    ("sqlite", sqlite::open),
    #[cfg(feature = "rocksdb")]
    ("rocksdb", rocksdb::open),
];

/// Opens or creates the store of a peer or an engine.
pub fn open(name: &str, setup: &Setup) -> Result<Arc<dyn Store>> {
    match PEERS.iter().find(|(peer, _)| *peer == name) {
        Some((_, open)) => open(setup),
        None => ours::open(name, setup),
    }
}

/// What a store may know before it is opened.
pub struct Setup {
    pub folder: PathBuf,
    pub cache_bytes: u64,
    /// The length of every key, if they have one.
    pub key_len: Option<usize>,
    pub record_bytes: usize,
    pub records: u32,
    pub partitions: usize,
}

impl Setup {
    pub fn new(cell: &Cell, folder: PathBuf, cache_bytes: u64, partitions: usize) -> Self {
        let (key_len, record_bytes) = (cell.keys.len(), cell.record_bytes() as usize);
        Self { folder, cache_bytes, key_len, record_bytes, records: cell.records, partitions }
    }
}

/// The error of a store that has no way to do something.
#[derive(Debug)]
pub struct Skip(pub &'static str);

impl fmt::Display for Skip {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.0)
    }
}

impl error::Error for Skip {}

pub type Visit<'a> = &'a mut dyn FnMut(&[u8], &[u8]);

pub type Put<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> Result<()>;

/// Lends each of its records to the function that it is given.
pub type Records<'a> = &'a dyn Fn(Put) -> Result<()>;

pub type Pending<T> = Pin<Box<dyn Future<Output = Result<T>> + Send>>;

/// Each call is one transaction. A read takes a fresh view, and a write is durable on return.
pub trait Store: Send + Sync + 'static {
    /// Replaces the contents of `value` with the key's value, or returns `false`.
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> Result<bool>;

    fn put_many(&self, records: Records) -> Result<()>;

    fn delete(&self, key: &[u8]) -> Result<()>;

    /// Visits up to `limit` records in key order, from `start` on.
    fn scan(&self, start: &[u8], limit: usize, visit: Visit) -> Result<()>;

    /// Visits every record, the last first.
    fn scan_back(&self, visit: Visit) -> Result<()>;

    fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        self.put_many(&|put| put(key, value))
    }

    /// Overwrites part of a value. Peers read it and write it back, and are spared the cost of
    /// isolating the two, since no other thread has this key.
    fn patch(&self, key: &[u8], offset: usize, bytes: &[u8], spare: &mut Vec<u8>) -> Result<()> {
        self.get(key, spare)?;
        let part = spare.get_mut(offset..offset + bytes.len()).context("a value is too short")?;
        part.copy_from_slice(bytes);
        self.put(key, spare)
    }

    /// Like [`Store::put_many`], but it need not be atomic.
    fn fill(&self, records: Records) -> Result<()> {
        self.put_many(records)
    }

    /// Fills an empty store with records that are in key order.
    fn import(&self, records: Records) -> Result<()> {
        self.fill(records)
    }

    /// Verifies the whole store.
    fn check(&mut self) -> Result<()> {
        bail!(Skip("it has no integrity check"))
    }

    fn put_rows(&self, rows: &[Row]) -> Result<()> {
        self.put_many(&|put| {
            let mut buffer = [0; Row::LONGEST];
            rows.iter().try_for_each(|row| {
                put(&row.id.to_be_bytes(), postcard::to_slice(row, &mut buffer)?)
            })
        })
    }

    fn get_row(&self, id: u64, spare: &mut Vec<u8>) -> Result<Option<Row>> {
        Ok(self.get(&id.to_be_bytes(), spare)?.then(|| postcard::from_bytes(spare)).transpose()?)
    }

    fn put_async(self: Arc<Self>, key: Vec<u8>, value: Vec<u8>) -> Pending<()> {
        Box::pin(async { tokio::task::spawn_blocking(move || self.put(&key, &value)).await? })
    }

    fn get_async(self: Arc<Self>, key: Vec<u8>) -> Pending<Option<Vec<u8>>> {
        let mut value = Vec::new();
        let get = move || Ok(self.get(&key, &mut value)?.then_some(value));
        Box::pin(async { tokio::task::spawn_blocking(get).await? })
    }
}

/// The answer of [`Store::get`], from what a peer found.
fn copy_out(found: Option<impl AsRef<[u8]>>, value: &mut Vec<u8>) -> bool {
    found.map(|found| found.as_ref().clone_into(value)).is_some()
}

/// Feeds a peer's iterator to a visitor.
fn visit_all<K: AsRef<[u8]>, V: AsRef<[u8]>, E: Into<anyhow::Error>>(
    mut records: impl Iterator<Item = Result<(K, V), E>>,
    visit: Visit,
) -> Result<()> {
    records
        .try_for_each(|record| record.map(|(key, value)| visit(key.as_ref(), value.as_ref())))
        .map_err(Into::into)
}

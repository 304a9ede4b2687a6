//! What a store must hold, and the operations that take it there.

use super::data::{FIELDS, Keys, Record, scramble};
use crate::cells::Cell;
use crate::stores::Store;
use anyhow::{Result, ensure};
use rand::{RngExt, SeedableRng};
use rand_distr::Zipf;
use rand_xoshiro::Xoshiro256PlusPlus;
use twox_hash::XxHash3_64;

/// Like YCSB, rank this many items whatever the record count, and hash the ranks onto records.
const ZIPFIAN_ITEMS: f64 = 1e10;

#[derive(Clone, Copy, PartialEq)]
pub enum Write {
    /// Changes 100 bytes.
    Field,
    Whole,
    /// Replaces the value with one of up to ten times the first length.
    Resized,
}

/// `percent` of the operations are writes, and the rest reads.
#[derive(Clone, Copy)]
pub enum Mix {
    Zipfian {
        percent: u32,
        write: Write,
    },
    Uniform {
        percent: u32,
    },
    /// The six-engine paper's: half are updates of a field, and half go to a fifth of the records.
    Balanced,
    /// Reads each record once.
    Each,
    Missing,
    Scans,
    Deletes,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Get,
    Scan,
    Put,
    Patch,
    Delete,
}

#[derive(Clone, Copy)]
pub struct Op {
    pub kind: Kind,
    /// The field to patch, or to verify.
    pub field: u8,
    /// As the operation leaves it.
    pub record: Record,
}

impl Op {
    pub fn writes(&self) -> bool {
        !matches!(self.kind, Kind::Get | Kind::Scan)
    }
}

pub struct Model {
    pub records: Vec<Record>,
    keys: Keys,
    value_len: u32,
}

impl Model {
    /// Every record of the cell, and none of them present.
    pub fn new(cell: &Cell) -> Self {
        let absent = |id| Record { present: false, ..Record::new(id, cell.value_len) };
        let records = (0..cell.records).map(absent).collect();
        Self { records, keys: cell.keys, value_len: cell.value_len }
    }

    /// A script for each thread, with `ops` operations among them. No two threads share a record,
    /// so that each knows what it must read.
    pub fn scripts(&self, mix: Mix, ops: usize, threads: u32, seed: u64) -> Vec<Vec<Op>> {
        let zipf = Zipf::new(ZIPFIAN_ITEMS, 0.99).expect("the parameters are positive");
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let (mut records, count) = (self.records.clone(), self.records.len() as u32);
        let threads = threads.min(count);
        let ops = match mix {
            Mix::Each | Mix::Deletes => ops.min(records.len()),
            Mix::Scans => ops.div_ceil(10),
            _ => ops,
        };
        let mut next = |thread: u32, index: u32| {
            let share = count / threads;
            let place = match mix {
                Mix::Each | Mix::Deletes => index,
                Mix::Uniform { .. } | Mix::Missing => random.random_range(0..share),
                Mix::Balanced if random.random() => random.random_range(0..share.div_ceil(5)),
                Mix::Balanced => random.random_range(share / 5..share),
                _ => (scramble(random.sample(zipf) as u64) % u64::from(share)) as u32,
            };
            let record = &mut records[(thread * share + place) as usize];
            let field = random.random_range(0..record.fields());
            let (percent, write) = match mix {
                Mix::Zipfian { percent, write } => (percent, write),
                Mix::Uniform { percent } => (percent, Write::Whole),
                Mix::Balanced => (50, Write::Field),
                _ => (0, Write::Whole),
            };
            let kind = match mix {
                Mix::Scans => Kind::Scan,
                Mix::Deletes => Kind::Delete,
                Mix::Missing => {
                    let record = Record { id: count + 1 + place, present: false, ..*record };
                    return Op { kind: Kind::Get, field: 0, record };
                }
                _ if !random.random_ratio(percent, 100) => Kind::Get,
                _ if write == Write::Field => Kind::Patch,
                _ => Kind::Put,
            };
            let changed = match kind {
                Kind::Patch => field..field + 1,
                Kind::Put => 0..FIELDS,
                _ => 0..0,
            };
            record.versions[changed].iter_mut().for_each(|old| *old = old.wrapping_add(1));
            record.present &= kind != Kind::Delete;
            if kind == Kind::Put && write == Write::Resized {
                record.len = random.random_range(0..=10 * self.value_len);
            }
            Op { kind, field: field as u8, record: *record }
        };
        let each = ops.div_ceil(threads as usize) as u32;
        (0..threads).map(|thread| (0..each).map(|index| next(thread, index)).collect()).collect()
    }

    /// Notes the operations that a store got through, and returns how many were writes.
    pub fn apply(&mut self, played: &[Op]) -> usize {
        let writes = played.iter().filter(|op| op.writes());
        writes.map(|op| self.records[op.record.id as usize] = op.record).count()
    }

    pub fn present(&self) -> impl Iterator<Item = &Record> {
        self.records.iter().filter(|record| record.present)
    }

    pub fn last_key(&self) -> Vec<u8> {
        let key = |record: &Record| self.keys.of(record.id, &mut Vec::new()).to_vec();
        self.present().map(key).max().unwrap_or_default()
    }

    /// Fails unless the store holds exactly these records. Returns the bytes of keys and values.
    pub fn verify(&self, store: &dyn Store) -> Result<u64> {
        let (mut expected, mut found) = (Digest::default(), Digest::default());
        let (mut key, mut value) = (Vec::new(), Vec::new());
        for record in self.present() {
            expected.add(self.keys.of(record.id, &mut key), record.value(&mut value));
        }
        store.scan(&[], usize::MAX, &mut |key, value| found.add(key, value))?;
        ensure!(found == expected, "the store holds {found:?}, and should hold {expected:?}");
        Ok(found.bytes)
    }
}

/// Of a set of records, in any order.
#[derive(Debug, Default, PartialEq)]
struct Digest {
    records: u64,
    bytes: u64,
    hashes: u64,
}

impl Digest {
    fn add(&mut self, key: &[u8], value: &[u8]) {
        let hash = scramble(XxHash3_64::oneshot(key)) ^ XxHash3_64::oneshot(value);
        self.records += 1;
        self.bytes += (key.len() + value.len()) as u64;
        self.hashes = self.hashes.wrapping_add(hash);
    }
}

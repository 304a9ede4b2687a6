//! Single operations through `Db`, with its defaults: every write is durable when it returns.

use crate::{RECORDS, common};
use criterion::{Bencher, Criterion};
use nvstore::{Db, ENGINES, Error, Options};
use nvstore_ycsb::{KeyOrder, RecordId, Schema};
use std::cell::LazyCell;
use std::hint::black_box;
use std::time::{Duration, Instant};
use tempfile::TempDir;

/// Keys beyond the loaded ones, for inserts, deletes and misses.
const SPARE: u64 = 1000;

struct Store {
    db: Db,
    loaded: Vec<Vec<u8>>,
    spare: Vec<Vec<u8>>,
    _folder: TempDir,
}

/// A value that differs from each one before it.
struct Changing([u8; 1000]);

impl Changing {
    fn new() -> Self {
        Self(std::array::from_fn(|index| (index * index / 7) as u8))
    }

    fn next(&mut self) -> &[u8] {
        let counter = self.0.first_chunk_mut().unwrap();
        *counter = (u64::from_le_bytes(*counter) + 1).to_le_bytes();
        &self.0
    }
}

pub fn each(criterion: &mut Criterion) {
    for (name, operation) in [
        ("get", get as fn(&mut Bencher, &Store)),
        ("get-missing", get_missing),
        ("overwrite", overwrite),
        ("patch-100", patch),
        ("insert", |bencher, store| bencher.iter_custom(|count| store.churn(count).0)),
        ("delete", |bencher, store| bencher.iter_custom(|count| store.churn(count).1)),
        ("scan-50", scan),
        ("write-10", write_ten),
    ] {
        let mut group = criterion.benchmark_group(name);
        for engine in &ENGINES {
            let store = LazyCell::new(|| Store::load(engine.name));
            group.bench_function(engine.name, |bencher| operation(bencher, &store));
        }
    }
}

impl Store {
    fn load(engine: &str) -> Self {
        let key = |record| {
            let mut key = Vec::new();
            let schema = Schema { key_order: KeyOrder::Hashed, ..Schema::PAPER };
            schema.key(RecordId(record as u32), &mut key);
            key
        };
        let folder = common::folder();
        let db = Options::new().engine(engine.parse().unwrap()).open(folder.path()).unwrap();
        let mut loaded = Vec::from_iter((0..RECORDS + SPARE).map(key));
        let (spare, mut value) = (loaded.split_off(RECORDS as usize), Changing::new());
        for batch in loaded.chunks(100) {
            db.write(|tx| batch.iter().try_for_each(|key| tx.put(key, value.next()))).unwrap();
        }
        Self { db, loaded, spare, _folder: folder }
    }

    /// The loaded keys for ever, in an order that is neither that of the keys nor of the load.
    fn keys<'a>(&'a self) -> impl FnMut() -> &'a [u8] {
        let mut position = 0;
        move || {
            position = (position + 6181) % self.loaded.len();
            &self.loaded[position]
        }
    }

    /// The time of `count` inserts and that of as many deletes, with the store's size kept level.
    fn churn(&self, count: u64) -> (Duration, Duration) {
        let (mut inserts, mut deletes, mut value) =
            (Duration::ZERO, Duration::ZERO, Changing::new());
        for done in (0..count).step_by(SPARE as usize) {
            let (keys, start) = (&self.spare[..(count - done).min(SPARE) as usize], Instant::now());
            keys.iter().for_each(|key| self.db.put(key, value.next()).unwrap());
            let middle = Instant::now();
            keys.iter().for_each(|key| assert!(self.db.delete(key).unwrap()));
            deletes += middle.elapsed();
            inserts += middle - start;
        }
        (inserts, deletes)
    }
}

fn get(bencher: &mut Bencher, store: &Store) {
    let (mut key, mut value) = (store.keys(), Vec::new());
    bencher.iter(|| assert!(store.db.get_into(key(), black_box(&mut value)).unwrap()));
}

fn get_missing(bencher: &mut Bencher, store: &Store) {
    let (mut keys, mut value) = (store.spare.iter().cycle(), Vec::new());
    bencher.iter(|| assert!(!store.db.get_into(keys.next().unwrap(), &mut value).unwrap()));
}

fn overwrite(bencher: &mut Bencher, store: &Store) {
    let (mut key, mut value) = (store.keys(), Changing::new());
    bencher.iter(|| store.db.put(key(), value.next()).unwrap());
}

fn patch(bencher: &mut Bencher, store: &Store) {
    let (mut key, mut value) = (store.keys(), Changing::new());
    bencher.iter(|| assert!(store.db.patch(key(), 300, &value.next()[..100]).unwrap()));
}

fn scan(bencher: &mut Bencher, store: &Store) {
    let (mut key, mut copy) = (store.keys(), Vec::new());
    let mut copy_out = |_: &[u8], value: &[u8]| value.clone_into(black_box(&mut copy));
    bencher.iter(|| store.db.scan(key(), 50, &mut copy_out).unwrap());
}

fn write_ten(bencher: &mut Bencher, store: &Store) {
    let (mut key, mut value) = (store.keys(), Changing::new());
    bencher.iter(|| {
        let written: Result<(), Error> =
            store.db.write(|tx| (0..10).try_for_each(|_| tx.put(key(), value.next())));
        written.unwrap();
    });
}

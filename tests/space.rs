//! How much storage and memory a store takes, and what happens at their limits.
//!
//! The ignored tests are the full-size ones: `cargo test --release --test space -- --ignored`.

use nvstore::{Db, ENGINES, EngineKind, Error, Medium, Options, Result};
use nvstore_emulator::sim::{Image, Sim};
use nvstore_emulator::{Access, available_memory, room};
use nvstore_engine_core::{Config, Engine, checksum};
use std::path::Path;
use tempfile::TempDir;

const KEY: usize = size_of::<u64>();

fn kinds() -> impl Iterator<Item = EngineKind> {
    ENGINES.iter().map(|spec| spec.name.parse().unwrap())
}

fn on_disk() -> TempDir {
    TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

fn in_memory() -> TempDir {
    let has_room = room("/dev/shm".as_ref()).is_ok_and(|room| room.free_bytes > 512 << 20);
    has_room.then(|| TempDir::new_in("/dev/shm").ok()).flatten().unwrap_or_else(on_disk)
}

fn file_bytes(directory: &Path) -> u64 {
    directory.read_dir().unwrap().map(|entry| entry.unwrap().metadata().unwrap().len()).sum()
}

fn random(number: u64, seed: u64) -> u64 {
    checksum(&number.to_le_bytes(), seed)
}

/// Bytes that do not compress.
fn value(key: u64, version: u64, len: usize) -> Vec<u8> {
    let (seed, mut bytes) = (random(key, version), vec![0; len.next_multiple_of(8)]);
    for (index, word) in (0..).zip(bytes.as_chunks_mut().0) {
        *word = random(index, seed).to_le_bytes();
    }
    bytes.truncate(len);
    bytes
}

fn put_all(db: &Db, keys: &[u64], version: u64, len: impl Fn(u64) -> usize) -> Result<()> {
    keys.chunks(100).try_for_each(|batch| {
        db.write(|tx| {
            batch
                .iter()
                .try_for_each(|&key| tx.put(key.to_be_bytes(), value(key, version, len(key))))
        })
    })
}

/// The length of a key's value in each round.
type Sizes = fn(u64, u64) -> usize;

const SHIFTS: [(&str, Sizes); 5] = [
    ("growing", |_, round| 100 + 50 * round as usize),
    ("shrinking", |_, round| 5000 - 225 * round as usize),
    ("tenfold swings", |_, round| if round % 2 == 1 { 5000 } else { 500 }),
    ("ending at half a page", |_, round| 1100 + 1000 * ((round as usize + 2) % 3)),
    ("mixed", |key, round| 16 << (random(key, round) % 10)),
];

/// Rewrites all data in each of `rounds`, and returns the files' size over the payload, before
/// and after compaction.
fn churn(kind: EngineKind, sizes: Sizes, records: u64, rounds: &[u64], shuffles: bool) -> [f64; 2] {
    let directory = in_memory();
    let db = Options::new().engine(kind).open(&directory).unwrap();
    let mut keys: Vec<u64> = (0..records).collect();
    for &round in rounds {
        keys.sort_by_cached_key(|&key| if shuffles { random(key, !round) } else { key });
        put_all(&db, &keys, round, |key| sizes(key, round)).unwrap();
    }
    let last = rounds[rounds.len() - 1];
    let payload: usize = keys.iter().map(|&key| KEY + sizes(key, last)).sum();
    let ratio = || file_bytes(directory.path()) as f64 / payload as f64;
    let before = ratio();
    db.check().unwrap();
    let expected = (0..records).map(|key| value(key, last, sizes(key, last)));
    assert!(db.iter().map(|record| record.unwrap().1).eq(expected));
    db.compact().unwrap();
    [before, ratio()]
}

fn stays_small(records: u64, rounds: &[u64], shifts: &[(&str, Sizes)]) {
    let mut misses = Vec::new();
    for kind in kinds() {
        let keeps_a_log = matches!(kind, EngineKind::Inp | EngineKind::Log | EngineKind::NvmLog);
        for (&(name, sizes), shuffles) in
            shifts.iter().flat_map(|shift| [(shift, true), (shift, false)])
        {
            let [before, after] = churn(kind, sizes, records, rounds, shuffles);
            let order = if shuffles { "random" } else { "key" };
            let row = format!("{kind}, {name}, {order} order: {before:.2}, compacted {after:.2}");
            println!("{row}");
            misses.extend(
                (before >= if keeps_a_log { 3.0 } else { 2.0 } || after >= 1.3).then_some(row),
            );
        }
    }
    assert!(misses.is_empty(), "{misses:#?}");
}

#[test]
fn files_follow_values_that_shrink_tenfold() {
    stays_small(12_000, &[8000, 800], &[("tenfold", |_, len| len as usize)]);
}

#[test]
fn a_compacted_log_of_small_records_is_little_more_than_its_payload() {
    for (key_len, records) in [(8, 40_000), (16, 40_000), (8, 47_000), (8, 100_000)] {
        let directory = in_memory();
        let db = Options::new().engine(EngineKind::Log).open(&directory).unwrap();
        let record = |number| (value(number, 0, key_len), value(number, 1, 100));
        db.write(|tx| (0..records).map(record).try_for_each(|(key, value)| tx.put(key, value)))
            .unwrap();
        db.compact().unwrap();
        // Space that the next write would take back has not been saved.
        db.put("one", "more").unwrap();
        let payload = records * (key_len as u64 + 100);
        let ratio = file_bytes(directory.path()) as f64 / payload as f64;
        println!("{records} keys of {key_len} bytes: {ratio:.3}");
        assert!(ratio < 1.3, "{records} keys of {key_len} bytes: {ratio}");
    }
}

#[test]
#[ignore = "takes minutes"]
fn files_stay_small_through_twenty_rewrites() {
    stays_small(40_000, &Vec::from_iter(0..=20), &SHIFTS);
}

#[test]
fn cow_fills_its_pages_with_records_of_half_a_page() {
    let [before, after] = churn(EngineKind::Cow, |_, len| len as usize, 6000, &[3100, 2100], true);
    assert!(before < 2.0 && after < 1.3, "{before}, {after}");
}

#[test]
fn a_few_huge_values_do_not_linger_once_replaced() {
    for kind in kinds().filter(|&kind| kind != EngineKind::Log) {
        let directory = in_memory();
        let db = Options::new().engine(kind).open(&directory).unwrap();
        let keys = Vec::from_iter(0..10_000);
        put_all(&db, &keys[..4], 0, |_| 8 << 20).unwrap();
        put_all(&db, &keys[4..], 0, |_| 500).unwrap();
        put_all(&db, &keys[..4], 1, |_| 500).unwrap();
        db.close().unwrap();
        let bytes = file_bytes(directory.path());
        assert!(bytes < 3 * 500 * 10_000, "{kind} has {bytes} bytes");
    }
}

/// Puts until a value of `len` bytes is refused, and returns the next key.
fn fill(engine: &mut dyn Engine, first: u64, len: usize) -> u64 {
    let mut put = |key: u64| {
        let written = engine.put(&key.to_be_bytes(), &value(key, 0, len));
        if let Err(error) = written.and_then(|()| engine.prepare()) {
            assert!(matches!(error, Error::Full), "{error}");
            return engine.rollback().map(|()| false).unwrap();
        }
        engine.commit().and_then(|()| engine.sync()).map(|()| true).unwrap()
    };
    (first..).find(|&key| !put(key)).unwrap()
}

#[test]
fn a_full_store_commits_many_deletes_and_a_note() {
    for spec in &ENGINES {
        let (sim, max_size) = (Sim::new(Medium::Tmpfs, Image::new()), 4 << 20);
        let config = Config { max_size, ..Config::default() };
        let engine = &mut *(spec.open)(&sim.storage(Access::ReadWrite), &config).unwrap();
        let records = [100, 20].into_iter().fold(0, |next, len| fill(engine, next, len));
        for commits in [false, true] {
            (1..records).for_each(|key| assert!(engine.delete(&key.to_be_bytes()).unwrap()));
            engine.put_note(b"note", &[1; 40]).and_then(|()| engine.prepare()).unwrap();
            if commits { engine.commit() } else { engine.rollback() }.unwrap();
            engine.sync().and_then(|()| engine.check()).unwrap();
            assert_eq!(engine.get(b"note", &mut Vec::new()).unwrap(), commits);
        }
        assert!(fill(engine, records, 100) - records > records / 2, "{}", spec.name);
        let size = sim.image().values().map(Vec::len).sum::<usize>() as u64;
        assert!(size <= max_size + max_size / 16, "{} has {size} bytes", spec.name);
    }
}

#[test]
fn inp_says_when_its_data_outgrows_its_memory() {
    let directory = in_memory();
    let open = |memory| Options::new().engine(EngineKind::Inp).memory(memory).open(&directory);
    let db = open(2 << 20).unwrap();
    let put = |key| put_all(&db, &[key], 0, |_| 1000);
    let (refused, error) = (0..).find_map(|key| Some((key, put(key).err()?))).unwrap();
    assert!(matches!(error, Error::OutOfMemory { limit } if limit == 2 << 20), "{error}");
    assert_eq!(db.get(refused.to_be_bytes()).unwrap(), None);
    assert!(db.delete(0u64.to_be_bytes()).unwrap());
    put(refused).unwrap();
    db.close().unwrap();
    assert!(matches!(open(1 << 20), Err(Error::OutOfMemory { .. })));
    assert_eq!(open(2 << 20).unwrap().iter().count() as u64, refused);
}

#[cfg(target_os = "linux")]
#[test]
fn log_keeps_few_of_its_tables_open() {
    let directory = in_memory();
    let storage = nvstore_emulator::Storage::open(&directory, Access::ReadWrite).unwrap();
    let options = Options::new().engine(EngineKind::Log).partitions(16);
    let db = options.open_on(storage, Config::tiny()).unwrap();
    put_all(&db, &Vec::from_iter(0..30_000), 0, |_| 100).unwrap();
    assert_eq!(db.iter().map(Result::unwrap).count(), 30_000);
    let descriptors = Path::new("/proc/self/fd").read_dir().unwrap();
    let targets = descriptors.filter_map(|entry| entry.ok()?.path().read_link().ok());
    let open = targets.filter(|target| target.starts_with(&directory)).count();
    let files = directory.path().read_dir().unwrap().count();
    assert!(files > 600 && open < 300, "{open} of {files} files are open");
}

fn outgrow(kind: EngineKind, directory: &Path, records: u64, len: usize) -> Result<()> {
    const VISITS: u64 = 20_000;
    let db = Options::new().engine(kind).open(directory)?;
    for first in (0..records).step_by(1000) {
        put_all(&db, &Vec::from_iter(first..records.min(first + 1000)), 0, |_| len)?;
    }
    let mut updated = Vec::from_iter((0..VISITS).map(|visit| random(visit, 1) % records));
    put_all(&db, &updated, 1, |_| len)?;
    updated.sort_unstable();
    let expected = |key| value(key, updated.binary_search(&key).is_ok().into(), len);
    let read = |db: &Db| {
        (0..VISITS).map(|visit| random(visit, 2) % records).try_for_each(|key| {
            db.get(key.to_be_bytes()).map(|found| assert_eq!(found, Some(expected(key))))
        })
    };
    read(&db)?;
    assert!(db.iter().map(|record| record.unwrap().1).eq((0..records).map(expected)));
    db.check()?;
    db.close()?;
    read(&Db::open(directory)?)
}

#[test]
#[ignore = "needs a control group that limits memory to 1 GiB or less"]
fn a_store_may_be_four_times_larger_than_memory() {
    let Some(memory) = available_memory().filter(|&bytes| bytes <= 1 << 30) else {
        panic!("run this under a memory limit");
    };
    for (kind, len) in kinds().flat_map(|kind| [(kind, 1000), (kind, 100)]) {
        let (directory, records) = (on_disk(), (4 * memory).div_ceil((KEY + len) as u64));
        let outcome = outgrow(kind, directory.path(), records, len);
        let bytes = file_bytes(directory.path());
        println!("{kind}, {records} values of {len} bytes: {bytes} bytes of files, {outcome:?}");
        match kind {
            EngineKind::Inp => assert!(matches!(outcome, Err(Error::OutOfMemory { .. }))),
            _ => outcome.unwrap(),
        }
    }
}

#[test]
fn log_follows_values_that_shrink_fiftyfold() {
    let [ratio, _] = churn(EngineKind::Log, |_, len| len as usize, 10_000, &[20_000, 400], true);
    assert!(ratio < 3.0, "{ratio}");
}

#[test]
fn a_pool_that_grew_ahead_of_need_keeps_to_its_maximum_and_is_cut_back() {
    const MAX_SIZE: u64 = 19 << 20;
    let directory = in_memory();
    let open = || Options::new().max_size(MAX_SIZE).open(&directory).unwrap();
    let (db, keys) = (open(), Vec::from_iter(0..20_000));
    put_all(&db, &keys[..10_000], 0, |_| 1000).unwrap();
    db.close().unwrap();
    let bytes = file_bytes(directory.path());
    assert!(bytes < 11_300_000, "{bytes}");

    let db = open();
    assert!(matches!(put_all(&db, &keys, 0, |_| 1000), Err(Error::Full)));
    assert!(file_bytes(directory.path()) <= MAX_SIZE + 4096);
    assert!(db.iter().count() > 17_000);
    db.check().unwrap();
}

/// The ratio after `compact` of 16 MiB of records, whose keys count up or are random.
fn compacted(kind: EngineKind, key_len: usize, is_random: bool, len: usize) -> f64 {
    let (directory, records) = (in_memory(), (16 << 20) / (key_len + len));
    let db = Options::new().engine(kind).open(&directory).unwrap();
    let key = |number: u64| match is_random {
        true => value(number, 1, key_len),
        false => u128::from(number).to_be_bytes()[16 - key_len..].to_vec(),
    };
    let mut numbers = 0..records as u64;
    db.write(|tx| numbers.try_for_each(|at| tx.put(key(at), value(at, 0, len)))).unwrap();
    db.compact().and_then(|()| db.check()).unwrap();
    file_bytes(directory.path()) as f64 / (records * (key_len + len)) as f64
}

#[test]
fn a_compacted_pool_of_small_records_is_little_more_than_its_payload() {
    // The first of these ends on a step of growth, with the next step made already.
    for (kind, is_random, len) in [
        (EngineKind::NvmInp, false, 102),
        (EngineKind::NvmCow, true, 100),
        (EngineKind::NvmLog, true, 100),
    ] {
        let ratio = compacted(kind, KEY, is_random, len);
        assert!(ratio < 1.3, "{kind}: {ratio}");
    }
}

#[test]
#[ignore = "takes minutes"]
fn the_compacted_size_by_length_of_value() {
    let mut misses = Vec::new();
    for len in [100, 102, 110, 126, 150, 200, 300, 700, 850, 1050, 1400, 2100, 3100, 6200] {
        for (key_len, is_random) in [(8, false), (8, true), (16, true)] {
            let ratios =
                Vec::from_iter(kinds().map(|kind| compacted(kind, key_len, is_random, len)));
            let row = format!("{len} bytes, keys of {key_len}, random {is_random}: {ratios:.3?}");
            println!("{row}");
            misses.extend(ratios.iter().any(|&ratio| ratio >= 1.3).then_some(row));
        }
    }
    assert!(misses.is_empty(), "{misses:#?}");
}

//! What is particular to `nvm-log`: the pace and cost of merging, and a full pool.

use nvstore_emulator::sim::{Fault, Image, Sim, Step};
use nvstore_emulator::{Access, Medium};
use nvstore_engine_core::{Config, Direction, Engine, Error, KeyRange, Result};
use nvstore_engine_log::NVM_LOG;
use std::collections::BTreeMap;
use std::ops::ControlFlow;

type Contents = BTreeMap<Vec<u8>, Vec<u8>>;

fn open(sim: &Sim, config: &Config) -> Result<Box<dyn Engine>> {
    (NVM_LOG.open)(&sim.storage(Access::ReadWrite), config)
}

fn create(config: &Config) -> (Sim, Box<dyn Engine>) {
    let sim = Sim::new(Medium::Tmpfs, Image::new());
    let engine = open(&sim, config).unwrap();
    (sim, engine)
}

/// Distinct, and in no order.
fn key(number: u32) -> [u8; 4] {
    number.wrapping_mul(0x9E37_79B1).to_be_bytes()
}

/// One durable transaction.
fn transact<T>(
    engine: &mut dyn Engine,
    write: impl FnOnce(&mut dyn Engine) -> Result<T>,
) -> Result<T> {
    let outcome = write(engine).inspect_err(|_| engine.rollback().unwrap())?;
    engine.commit()?;
    engine.sync().map(|()| outcome)
}

fn put(engine: &mut dyn Engine, number: u32, len: usize) -> Result<()> {
    transact(engine, |engine| engine.put(&key(number), &vec![number as u8; len]))
}

fn delete(engine: &mut dyn Engine, number: u32) {
    assert!(transact(engine, |engine| engine.delete(&key(number))).unwrap());
}

/// Puts keys from `first` on until one is refused, and returns that one.
fn fill(engine: &mut dyn Engine, first: u32, len: usize) -> u32 {
    let refusal = |number| put(engine, number, len).err().map(|error| (number, error));
    let (number, error) = (first..).find_map(refusal).unwrap();
    assert!(matches!(error, Error::Full), "{error}");
    number
}

fn contents(engine: &dyn Engine) -> Result<Contents> {
    let mut found = Contents::new();
    engine.scan(KeyRange::ALL, Direction::Forward, &mut |key, value| {
        found.insert(key.to_vec(), value.to_vec());
        ControlFlow::Continue(())
    })?;
    Ok(found)
}

fn count(engine: &dyn Engine, event: &str) -> u64 {
    engine.events().into_iter().find(|(name, _)| *name == event).unwrap().1
}

/// Step `step` of a workload of puts, patches and deletes on 60 keys.
fn churn(engine: &mut dyn Engine, step: u32) -> Result<()> {
    let key = key(step * step % 61 + step % 2);
    transact(engine, |engine| match step % 7 {
        0 => engine.delete(&key).map(drop),
        1..=3 => engine.put(&key, &[step as u8; 120]),
        _ => engine.patch(&key, step as usize % 100, &step.to_le_bytes()).map(drop),
    })
}

#[test]
fn merging_rides_in_commits_of_one_fence_and_copies_no_tuple() {
    let (sim, mut engine) = create(&Config::default());
    (0..1000).for_each(|number| put(&mut *engine, number, 1000).unwrap());
    let freezes = count(&*engine, "memtable freeze");
    sim.start_trace();
    for step in 0..6000 {
        let patch =
            |engine: &mut dyn Engine| engine.patch(&key(step % 1000), 300, &[step as u8; 100]);
        assert!(transact(&mut *engine, patch).unwrap());
    }
    let trace = sim.take_trace();
    assert!(count(&*engine, "memtable freeze") > freezes, "nothing was merged");
    assert_eq!(trace.iter().filter(|step| matches!(step, Step::Fence { .. })).count(), 6000);
    engine.check().unwrap();

    // Only tuples hold long runs of one byte, and each is written by its own put alone.
    let is_tuple = |step: &&Step| match step {
        Step::Write { bytes, .. } => bytes.windows(900).any(|run| run == [0xAB; 900]),
        _ => false,
    };
    (0..1000).for_each(|number| put(&mut *engine, number << 8 | 0xAB, 1000).unwrap());
    assert_eq!(sim.take_trace().iter().filter(is_tuple).count(), 1000);
    engine.sync().unwrap();
    assert_eq!(sim.take_trace(), []);
}

#[test]
fn a_hot_key_keeps_a_bounded_number_of_deltas() {
    let (_, mut engine) = create(&Config::tiny());
    (0..50).for_each(|number| put(&mut *engine, number, 400).unwrap());
    let (before, mut expected) = (engine.footprint().table, vec![0; 400]);
    for step in 0..2000usize {
        let (offset, bytes) = (step * 37 % 390, step.to_le_bytes());
        expected[offset..][..bytes.len()].copy_from_slice(&bytes);
        transact(&mut *engine, |engine| engine.patch(&key(0), offset, &bytes)).unwrap();
        assert!(engine.footprint().table <= before + 2 * 448);
    }
    assert_eq!(contents(&*engine).unwrap()[&key(0)[..]], expected);
}

#[test]
fn dead_versions_stay_a_fraction_of_the_store() {
    const KEYS: u32 = 1000;
    let (_, mut engine) = create(&Config::default());
    for (round, len) in [2000, 700, 3000, 3000, 1500, 4000, 300].into_iter().enumerate() {
        for batch in (0..KEYS).collect::<Vec<_>>().chunks([1, 10, 500][round % 3]) {
            let put = |engine: &mut dyn Engine| {
                batch.iter().try_for_each(|&number| engine.put(&key(number), &vec![1; len]))
            };
            transact(&mut *engine, put).unwrap();
        }
        let (held, live) = (engine.footprint().table, u64::from(KEYS) * len as u64);
        assert!(held < 2 * live, "round {round}: {held} bytes hold {live}");
    }
    (0..KEYS).for_each(|number| delete(&mut *engine, number));
    assert!(engine.footprint().table < 64 << 10);
    engine.check().unwrap();
}

#[test]
fn merging_keeps_pace_when_every_write_reopens_the_store() {
    let (sim, mut engine) = create(&Config::tiny());
    for step in 0..600 {
        put(&mut *engine, step % 100, 100).unwrap();
        drop(engine);
        engine = open(&sim, &Config::tiny()).unwrap();
    }
    assert!(engine.footprint().table < 100 * 128 + 2048);
    engine.check().unwrap();
}

#[test]
fn a_full_pool_deletes_and_then_takes_writes_again() {
    let tiny = Config { max_size: 96 << 10, ..Config::tiny() };
    let usual = Config { max_size: 2 << 20, ..Config::default() };
    for (config, len) in [(&tiny, 10), (&tiny, 200), (&usual, 10), (&usual, 1000)] {
        for is_reopened in [false, true] {
            let (sim, mut engine) = create(config);
            let stored = fill(&mut *engine, 0, len);
            assert_eq!(contents(&*engine).unwrap().len(), stored as usize);
            if is_reopened {
                engine = open(&sim, config).unwrap();
            }
            (0..stored).for_each(|number| delete(&mut *engine, number));
            engine.check().unwrap();
            let refilled = fill(&mut *engine, stored, len) - stored;
            assert!(refilled >= stored * 3 / 4, "{refilled} fit where {stored} did");
            assert_eq!(contents(&*engine).unwrap().len(), refilled as usize);
            engine.check().unwrap();
        }
    }
}

#[test]
fn a_put_that_finds_no_room_frees_what_tombstones_hide() {
    let config = Config { max_size: 4 << 20, ..Config::default() };
    let capacity = fill(&mut *create(&config).1, 0, 3000);
    let (_, mut engine) = create(&config);
    let (stored, deleted) = (capacity * 9 / 10, capacity / 10);
    (0..stored).for_each(|number| put(&mut *engine, number, 3000).unwrap());
    (0..deleted).for_each(|number| delete(&mut *engine, number));
    let live = fill(&mut *engine, stored, 3000) - deleted;
    assert!(count(&*engine, "sweep") > 0);
    assert!(live >= capacity - capacity / 50, "{live} fit where {capacity} did");
    engine.check().unwrap();
}

#[test]
fn a_disk_that_fills_at_any_moment_refuses_only_whole_transactions() {
    let mut refusals = 0;
    for full_from in (0..400).step_by(10) {
        let (sim, mut engine) = create(&Config::tiny());
        let (_, mut unlimited) = create(&Config::tiny());
        for step in 0..600 {
            if step == full_from {
                sim.inject(Some(Fault::NoSpace(sim.io_count())));
            }
            let write = |engine: &mut dyn Engine| match step % 4 {
                0 => put(engine, 100 + step, 60),
                _ => churn(engine, step),
            };
            match write(&mut *engine) {
                Ok(()) => write(&mut *unlimited).unwrap(),
                Err(Error::Full) if step % 4 == 0 || step % 7 != 0 => refusals += 1,
                Err(error) => panic!("step {step}, full from {full_from}: {error}"),
            }
        }
        let engine = open(&sim, &Config::tiny()).unwrap();
        engine.check().unwrap();
        assert_eq!(contents(&*engine).unwrap(), contents(&*unlimited).unwrap());
    }
    assert!(refusals > 0);
}

#[test]
fn a_merge_resumes_from_the_image_after_any_commit() {
    let (sim, mut engine) = create(&Config::tiny());
    let mut images = Vec::new();
    for step in 0..300 {
        churn(&mut *engine, step).unwrap();
        images.push(sim.image());
    }
    assert!(count(&*engine, "memtable freeze") > 5);
    for (done, image) in (1..).zip(images) {
        let mut resumed = open(&Sim::new(Medium::Tmpfs, image), &Config::tiny()).unwrap();
        resumed.check().unwrap();
        (done..300).for_each(|step| churn(&mut *resumed, step).unwrap());
        assert_eq!(contents(&*resumed).unwrap(), contents(&*engine).unwrap());
    }
}

#[test]
fn damage_never_uncovers_an_older_version() {
    let (sim, mut engine) = create(&Config::tiny());
    (0..290).for_each(|step| churn(&mut *engine, step).unwrap());
    let expected = contents(&*engine).unwrap();
    engine.close().unwrap();
    let (image, mut noticed) = (sim.image(), 0);
    for offset in (0..image["pool"].len()).step_by(5) {
        let mut image = image.clone();
        image.get_mut("pool").unwrap()[offset] ^= 0xFF;
        let read = || {
            let engine = open(&Sim::new(Medium::Tmpfs, image), &Config::tiny())?;
            let mut value = Vec::new();
            for key in (0..62).map(key) {
                let found = engine.get(&key, &mut value)?.then_some(&value);
                assert_eq!(found, expected.get(&key[..]), "offset {offset}");
            }
            contents(&*engine).map(|found| assert_eq!(found, expected))
        };
        match read() {
            Ok(()) => {}
            Err(Error::Corrupt(_)) => noticed += 1,
            Err(error) => panic!("offset {offset}: {error}"),
        }
    }
    assert!(noticed > 0);
}

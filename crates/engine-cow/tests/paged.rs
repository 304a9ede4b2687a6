//! What is particular to `cow`: its one-sync commit, free list, cache and packing.

use nvstore_crash::conformance::{self, Place};
use nvstore_emulator::sim::{Fault, Image, Sim, Step};
use nvstore_emulator::{Access, Medium};
use nvstore_engine_core::{Config, Direction, Engine, Error, KeyRange, MAX_KEY, Result};
use nvstore_engine_cow::COW;
use std::ops::ControlFlow;

const FILE: &str = "cow.pages";
const MASTER_SLOT: usize = 4096;
const FIRST_PAGE: usize = 2 * MASTER_SLOT;

type Records = Vec<(Vec<u8>, Vec<u8>)>;

fn create(config: &Config) -> (Sim, Box<dyn Engine>) {
    let sim = Sim::new(Medium::Disk, Image::new());
    let engine = (COW.open)(&sim.storage(Access::ReadWrite), config).unwrap();
    (sim, engine)
}

fn file(sim: &Sim) -> Vec<u8> {
    sim.image().remove(FILE).unwrap()
}

fn holding(file: Vec<u8>) -> Sim {
    Sim::new(Medium::Disk, Image::from([(FILE.into(), file)]))
}

fn open(sim: &Sim) -> Result<Box<dyn Engine>> {
    (COW.open)(&sim.storage(Access::ReadWrite), &Config::tiny())
}

/// Keys in no order.
fn key(number: u64) -> [u8; 8] {
    number.wrapping_mul(0x9E37_79B9_7F4A_7C15).to_be_bytes()
}

fn save(engine: &mut dyn Engine) -> Result<()> {
    engine.commit()?;
    engine.sync()
}

fn load(engine: &mut dyn Engine, count: u64, len: usize) {
    (0..count).for_each(|n| engine.put(&key(n), &vec![n as u8; len]).unwrap());
    save(engine).unwrap();
}

fn records(engine: &dyn Engine) -> Result<Records> {
    let mut all = Records::new();
    engine.scan(KeyRange::ALL, Direction::Forward, &mut |key, value| {
        all.push((key.to_vec(), value.to_vec()));
        ControlFlow::Continue(())
    })?;
    Ok(all)
}

fn event(engine: &dyn Engine, name: &str) -> u64 {
    engine.events().into_iter().find(|event| event.0 == name).unwrap().1
}

/// The writes of a trace, and how many syncs it has.
fn writes_and_syncs(sim: &Sim) -> (Vec<(usize, Vec<u8>)>, usize) {
    let (mut writes, mut syncs) = (Vec::new(), 0);
    for step in sim.take_trace() {
        match step {
            Step::Write { offset, bytes, .. } => writes.push((offset, bytes)),
            Step::Sync { .. } => syncs += 1,
            _ => {}
        }
    }
    (writes, syncs)
}

#[test]
fn conforms_at_every_page_size() {
    for (page_size, memory) in [(512, 0), (1024, 16 << 10), (4096, 1 << 20), (65536, 1 << 20)] {
        let config = Config { page_size, memory, ..Config::default() };
        let place = Place::Simulated(Medium::Disk);
        conformance::check(&COW, &config, place, 12, page_size as u64).unwrap();
    }
}

#[test]
fn a_page_size_that_cannot_work_is_refused_and_leaves_no_file() {
    let sim = Sim::new(Medium::Disk, Image::new());
    let config = Config { page_size: 1000, ..Config::default() };
    let outcome = (COW.open)(&sim.storage(Access::ReadWrite), &config);
    assert!(matches!(outcome, Err(Error::Invalid(text)) if text.contains("1000")));
    assert!(sim.image().is_empty());
}

#[test]
fn a_group_of_commits_takes_one_sync_and_is_lost_whole_if_any_write_is() {
    let (sim, mut engine) = create(&Config { page_size: 1024, ..Config::default() });
    load(&mut *engine, 300, 50);
    let (mut old_file, old) = (file(&sim), records(&*engine).unwrap());
    sim.start_trace();
    for (number, len) in [(1, 60), (2, 1100)] {
        engine.put(&key(number), &vec![7; len]).unwrap();
        engine.commit().unwrap();
    }
    engine.sync().unwrap();
    let (new, (writes, syncs)) = (records(&*engine).unwrap(), writes_and_syncs(&sim));
    assert_eq!(syncs, 1);
    old_file.resize(file(&sim).len(), 0);

    let all = (1u32 << writes.len()) - 1;
    for kept in 0..=all {
        let mut crashed = old_file.clone();
        for (_, (offset, bytes)) in (0..).zip(&writes).filter(|(bit, _)| kept >> bit & 1 == 1) {
            crashed[*offset..][..bytes.len()].copy_from_slice(bytes);
        }
        let engine = open(&holding(crashed)).unwrap();
        engine.check().unwrap();
        assert!(records(&*engine).unwrap() == *if kept == all { &new } else { &old }, "{kept:b}");
    }
}

#[test]
fn a_rejected_master_record_does_not_return_when_its_pages_do() {
    let (sim, mut engine) = create(&Config::tiny());
    load(&mut *engine, 5, 50);
    let (mut crashed, old) = (file(&sim), records(&*engine).unwrap());
    engine.put(b"lost", b"for good").unwrap();
    save(&mut *engine).unwrap();
    let finished = file(&sim);

    crashed[..FIRST_PAGE].copy_from_slice(&finished[..FIRST_PAGE]);
    let sim = holding(crashed);
    assert_eq!(records(&*open(&sim).unwrap()).unwrap(), old);
    let with_pages = [&file(&sim)[..FIRST_PAGE], &finished[FIRST_PAGE..]].concat();
    assert_eq!(records(&*open(&holding(with_pages)).unwrap()).unwrap(), old);
}

#[test]
fn damage_to_a_closed_store_never_gives_an_older_state() {
    let (sim, mut engine) = create(&Config::tiny());
    load(&mut *engine, 40, 100);
    let stale = file(&sim);
    for number in 0..8 {
        engine.put(&key(number), &vec![9; 400 * number as usize]).unwrap();
        save(&mut *engine).unwrap();
    }
    let right = records(&*engine).unwrap();
    engine.close().unwrap();
    let whole = file(&sim);

    let mut caught = 0;
    for start in (0..whole.len()).step_by(512) {
        let mut flipped = whole[start..][..512].to_vec();
        flipped[start / 512 % 100] ^= 4;
        let misplaced = &whole[start.saturating_sub(1024)..][..512];
        let older = stale.get(start..start + 512).filter(|_| start >= FIRST_PAGE);
        let replace = |sector| [&whole[..start], sector, &whole[start + 512..]].concat();
        let sectors = [&flipped, &[0; 512][..], misplaced].into_iter().chain(older);
        for damaged in sectors.map(replace).chain([whole[..start].to_vec()]) {
            match open(&holding(damaged)).and_then(|engine| records(&*engine)) {
                Ok(found) => assert!(found == right, "damage at {start}"),
                Err(Error::Corrupt(_)) => caught += 1,
                Err(other) => panic!("damage at {start}: {other}"),
            }
        }
    }
    assert!(caught > whole.len() / 512);
}

#[test]
fn check_reads_the_file_and_not_the_cache() {
    let (sim, mut engine) = create(&Config::default());
    load(&mut *engine, 1, 10);
    let mut file = sim.storage(Access::ReadWrite).open_file(FILE).unwrap();
    file.write(FIRST_PAGE as u64 + 100, b"rot").unwrap();
    assert_eq!(records(&*engine).unwrap().len(), 1);
    assert!(matches!(engine.check(), Err(Error::Corrupt(_))));
}

#[test]
fn a_later_format_is_unsupported() {
    let mut later = file(&create(&Config::tiny()).0);
    for slot in [0, MASTER_SLOT] {
        later[slot + 8] += 1;
    }
    assert!(matches!(open(&holding(later)), Err(Error::Unsupported(_))));
}

#[test]
fn commit_and_open_cost_the_same_however_much_is_free() {
    let cost = |free_bytes| {
        let (sim, mut engine) = create(&Config::tiny());
        // A snapshot of nothing, which only keeps the file from shrinking.
        engine.pin().unwrap();
        engine.put(b"large", &vec![1; free_bytes]).unwrap();
        load(&mut *engine, 50, 50);
        engine.delete(b"large").unwrap();
        save(&mut *engine).unwrap();
        sim.start_trace();
        for number in 0..50 {
            engine.patch(&key(number), 0, b"x").unwrap();
            save(&mut *engine).unwrap();
        }
        let (writes, before) = (writes_and_syncs(&sim).0.len(), sim.io_count());
        let engine = open(&sim).unwrap();
        let to_open = sim.io_count() - before;
        engine.check().unwrap();
        (writes, to_open)
    };
    let (small, large) = (cost(10 << 10), cost(10 << 20));
    assert!(large.0 <= small.0 + 2 && large.1 == small.1, "{small:?} against {large:?}");
}

#[test]
fn a_transaction_far_larger_than_memory_commits_or_rolls_back() {
    let config = Config { memory: 128 << 10, ..Config::tiny() };
    let (sim, mut engine) = create(&config);
    engine.put(b"committed", b"but not synced").unwrap();
    engine.commit().unwrap();
    (0..10_000).for_each(|number| engine.put(&key(number), &[1; 100]).unwrap());
    engine.rollback().unwrap();
    engine.sync().unwrap();
    engine.check().unwrap();
    assert_eq!(records(&*engine).unwrap().len(), 1);

    assert!(file(&sim).len() < 128 << 10, "the pages that were rolled back are given back");
    load(&mut *engine, 9_000, 100);
    let len = file(&sim).len() as u64;
    assert!(event(&*engine, "spill") > 0 && event(&*engine, "eviction") > 0);
    let one_operation = 16 * config.page_size as u64;
    assert!(engine.footprint().total() - len <= config.memory + one_operation);
    let engine = open(&sim).unwrap();
    engine.check().unwrap();
    assert_eq!(records(&*engine).unwrap().len(), 9_001);
}

#[test]
fn readers_share_a_small_cache_and_may_read_during_a_scan() {
    let (_sim, mut engine) = create(&Config::tiny());
    load(&mut *engine, 2000, 40);
    let read_all = || {
        let (mut count, mut again) = (0, Vec::new());
        let mut visit = |found: &[u8], value: &[u8]| {
            assert!(engine.get(found, &mut again).unwrap() && again == value);
            assert!(engine.get(&key(count), &mut again).unwrap() && again == [count as u8; 40]);
            count += 1;
            ControlFlow::Continue(())
        };
        engine.scan(KeyRange::ALL, Direction::Backward, &mut visit).unwrap();
        assert_eq!(count, 2000);
    };
    std::thread::scope(|scope| [(); 4].map(|()| scope.spawn(read_all).thread().id()));
}

#[test]
fn the_longest_keys_split_and_merge_without_leaks() {
    let long_key = |number| [&[b'k'; MAX_KEY - 8][..], &key(number)].concat();
    let (_sim, mut engine) = create(&Config::tiny());
    (0..300).for_each(|number| engine.put(&long_key(number), b"value").unwrap());
    for number in 0..300 {
        assert!(engine.delete(&long_key(number * 7 % 300)).unwrap());
        if number % 30 == 29 {
            save(&mut *engine).unwrap();
            engine.check().unwrap();
        }
    }
    assert_eq!(engine.footprint().index, 0);
    assert_eq!(records(&*engine).unwrap(), []);
}

#[test]
fn patching_a_large_value_writes_only_the_pages_on_the_way() {
    let (sim, mut engine) = create(&Config::tiny());
    let mut value: Vec<u8> = (0..3_000_100u32).map(|at| (at % 251) as u8).collect();
    engine.put(b"large", &value).unwrap();
    save(&mut *engine).unwrap();
    sim.start_trace();
    // Inside a page, across two, across index pages, and from the last page into the cell.
    for offset in [0, 1000, 51 * 1024 - 1, 2929 * 1024 - 50] {
        engine.patch(b"large", offset, &[0; 100]).unwrap();
        value[offset..][..100].fill(0);
        save(&mut *engine).unwrap();
        assert!(writes_and_syncs(&sim).0.len() <= 7);
    }
    engine.check().unwrap();
    assert!(records(&*engine).unwrap() == [(b"large".to_vec(), value)]);
}

#[test]
fn kilobyte_records_pack_well() {
    const COUNT: u64 = 4000;
    let cases = [(8, true, 1.04), (8, false, 1.25), (24, true, 1.36), (24, false, 1.6)];
    for (key_len, in_order, limit) in cases {
        let (_sim, mut engine) = create(&Config::default());
        for number in 0..COUNT {
            let end = if in_order { number.to_be_bytes() } else { key(number) };
            engine.put(&[&vec![b'u'; key_len - 8], &end[..]].concat(), &[0; 1000]).unwrap();
        }
        save(&mut *engine).unwrap();
        let footprint = engine.footprint();
        let ratio =
            (footprint.table + footprint.index) as f64 / (COUNT * (key_len as u64 + 1000)) as f64;
        assert!(ratio < limit, "{key_len}-byte keys, in order {in_order}: {ratio}");
    }
}

#[test]
fn shrinking_values_give_their_pages_back() {
    const COUNT: u64 = 2000;
    let (_sim, mut engine) = create(&Config::default());
    for len in [5000, 1400, 700, 400, 100, 30] {
        load(&mut *engine, COUNT, len);
        let used = engine.footprint().table;
        assert!(used < 2 * COUNT * (8 + len as u64), "{used} bytes for values of {len}");
    }
    engine.check().unwrap();
}

#[test]
fn a_full_store_refuses_before_sync_and_can_still_be_emptied() {
    for (max_size, fault_after) in [(600 << 10, u64::MAX), (u64::MAX, 1500)] {
        let (sim, mut engine) = create(&Config { max_size, ..Config::tiny() });
        sim.inject(Some(Fault::NoSpace(fault_after)));
        engine.put(b"large", &vec![1; 300 << 10]).unwrap();
        let fill = |engine: &mut dyn Engine| {
            let stored = (0..).take_while(|&number| {
                let outcome = engine.put(&key(number), &[2; 200]).and_then(|()| engine.commit());
                assert!(matches!(outcome, Ok(()) | Err(Error::Full)));
                engine.rollback().and_then(|()| engine.sync()).unwrap();
                outcome.is_ok()
            });
            stored.count() as u64
        };
        save(&mut *engine).unwrap();
        let count = fill(&mut *engine);
        assert!(count > 100 && file(&sim).len() as u64 <= max_size);
        assert_eq!(records(&*engine).unwrap().len() as u64, count + 1);
        for key in [b"large".to_vec()].into_iter().chain((0..count).map(|n| key(n).to_vec())) {
            assert!(engine.delete(&key).unwrap());
            save(&mut *engine).unwrap();
        }
        engine.check().unwrap();
        assert!(fill(&mut *engine) > count);
    }
}

#[test]
fn a_failure_at_any_call_leaves_one_whole_state() {
    let (sim, mut engine) = create(&Config::tiny());
    load(&mut *engine, 200, 100);
    let (start, old) = (file(&sim), records(&*engine).unwrap());
    let update = |engine: &mut dyn Engine| {
        (0..30).try_for_each(|n| engine.put(&key(n * 9), &vec![3; 50 * n as usize]))?;
        save(engine)
    };
    update(&mut *engine).unwrap();
    let new = records(&*engine).unwrap();

    for call in 0.. {
        let sim = holding(start.clone());
        let mut engine = open(&sim).unwrap();
        sim.inject(Some(Fault::Io(sim.io_count() + call)));
        if update(&mut *engine).is_ok() {
            assert!(call > 30);
            break;
        }
        engine.rollback().unwrap();
        assert!(records(&*engine).unwrap() == old, "call {call}");
        let retried = update(&mut *engine);
        assert!(matches!(retried, Ok(()) | Err(Error::Poisoned)), "call {call}");
        let engine = open(&sim).unwrap();
        engine.check().unwrap();
        let found = records(&*engine).unwrap();
        assert!(found == new || found == old && retried.is_err(), "call {call}");
    }
}

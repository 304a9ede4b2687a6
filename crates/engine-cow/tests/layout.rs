//! Where `cow` puts pages, and how it finds keys in them.

use nvstore_emulator::sim::{Fault, Image, Sim, Step};
use nvstore_emulator::{Access, Medium};
use nvstore_engine_core::{Config, Direction, Engine, KeyRange, checksum};
use nvstore_engine_cow::COW;
use std::collections::BTreeSet;
use std::ops::ControlFlow;

const FILE: &str = "cow.pages";
const MASTERS: usize = 8192;
const RECORDS: u64 = 6000;
const VALUE: [u8; 240] = [1; 240];

fn open(sim: &Sim) -> Box<dyn Engine> {
    let config = Config { page_size: 1024, ..Config::default() };
    (COW.open)(&sim.storage(Access::ReadWrite), &config).unwrap()
}

fn random(number: u64) -> u64 {
    checksum(&number.to_le_bytes(), 0)
}

/// The mean number of writes in a commit of `work`, with that of the master record.
fn writes_per_commit(
    (sim, engine): (&Sim, &mut dyn Engine),
    count: u64,
    work: impl Fn(&mut dyn Engine, u64),
) -> f64 {
    sim.start_trace();
    let writes = (0..count).map(|number| {
        work(engine, number);
        engine.commit().and_then(|()| engine.sync()).unwrap();
        sim.take_trace().iter().filter(|step| matches!(step, Step::Write { .. })).count()
    });
    writes.sum::<usize>() as f64 / count as f64
}

#[test]
fn the_top_of_a_path_of_four_pages_shares_a_write_and_wastes_little() {
    let sim = Sim::new(Medium::Disk, Image::new());
    let mut engine = open(&sim);
    let loading = writes_per_commit((&sim, &mut *engine), RECORDS, |engine, number| {
        engine.put(&number.to_be_bytes(), &VALUE).unwrap();
    });
    assert!(loading < 2.6, "{loading}");
    let loaded = sim.image()[FILE].len();
    for _ in 0..3 {
        engine = open(&sim);
        let updating = writes_per_commit((&sim, &mut *engine), 1000, |engine, number| {
            assert!(engine.patch(&(random(number) % RECORDS).to_be_bytes(), 0, b"x").unwrap());
        });
        assert!(updating < 4.3, "{updating}");
        engine.check().unwrap();
    }
    assert!(sim.image()[FILE].len() < loaded + loaded / 10);
}

#[test]
fn pages_that_are_placed_together_never_overwrite_the_durable_tree() {
    let sim = Sim::new(Medium::Disk, Image::new());
    let mut engine = open(&sim);
    for number in 0..1200u64 {
        let before = (number >= 1100).then(|| sim.image());
        engine.put(&number.to_be_bytes(), &VALUE).unwrap();
        if number % 3 == 0 {
            engine.delete(&(random(number) % 1000).to_be_bytes()).unwrap();
        }
        engine.commit().and_then(|()| engine.sync()).unwrap();
        let Some(before) = before else { continue };
        // All of the commit has arrived but its master record.
        let mut crashed = sim.image();
        crashed.get_mut(FILE).unwrap()[..MASTERS].copy_from_slice(&before[FILE][..MASTERS]);
        let recovered = open(&Sim::new(Medium::Disk, crashed));
        recovered.check().unwrap();
        let has = |key: u64| recovered.get(&key.to_be_bytes(), &mut Vec::new()).unwrap();
        assert!(has(number - 1) && !has(number));
    }
}

#[test]
fn a_spill_that_fails_at_any_write_leaves_committed_nodes_readable() {
    for call in 0..6 {
        let sim = Sim::new(Medium::Disk, Image::new());
        let mut engine = (COW.open)(&sim.storage(Access::ReadWrite), &Config::tiny()).unwrap();
        let put = |engine: &mut dyn Engine, number| {
            engine.put(&random(number).to_be_bytes(), &VALUE).and_then(|()| engine.commit())
        };
        (0..300).for_each(|number| put(&mut *engine, number).unwrap());
        sim.inject(Some(Fault::Io(sim.io_count() + call)));
        let stored = (300..400).find(|&number| put(&mut *engine, number).is_err()).unwrap();
        engine.rollback().and_then(|()| engine.sync()).unwrap();
        engine.check().unwrap();
        for number in 0..=stored {
            let found = engine.get(&random(number).to_be_bytes(), &mut Vec::new()).unwrap();
            assert_eq!(found, number < stored);
        }
    }
}

#[test]
fn keys_are_found_however_badly_their_heads_predict_their_place() {
    let shapes: [fn(u64) -> Vec<u8>; 4] = [
        |number| (u128::from(random(number)) << 64 >> (number % 128)).to_be_bytes().to_vec(),
        |number| [&[7; 15][..], &number.to_be_bytes()[6..]].concat(),
        |number| [vec![(number / 20) as u8], vec![0; number as usize % 20]].concat(),
        |number| vec![0xFF; number as usize % 40],
    ];
    let keys = BTreeSet::from_iter((0..3000).flat_map(|number| shapes.map(|shape| shape(number))));
    let mut engine = open(&Sim::new(Medium::Disk, Image::new()));
    keys.iter().step_by(2).for_each(|key| engine.put(key, &key[..key.len() % 3]).unwrap());
    let keys = Vec::from_iter(keys);
    for (index, key) in keys.iter().enumerate() {
        assert_eq!(engine.get(key, &mut Vec::new()).unwrap(), index % 2 == 0, "{key:?}");
        let mut next = None;
        let mut first = |key: &[u8], _: &[u8]| {
            next = Some(key.to_vec());
            ControlFlow::Break(())
        };
        engine.scan(KeyRange::starting_at(key), Direction::Forward, &mut first).unwrap();
        assert_eq!(next.as_ref(), keys.get(index.next_multiple_of(2)));
    }
}

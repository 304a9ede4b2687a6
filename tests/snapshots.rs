//! Snapshots on the copy-on-write engines: what they see, what they hold, and what a crash leaves.

use nvstore::{Db, EngineKind, Error, Medium, Options, Result, Snapshot};
use nvstore_crash::{Plan, Tally, Trial};
use nvstore_emulator::Access;
use nvstore_emulator::sim::{Image, Sim};
use nvstore_engine_core::{
    Config, Direction, Engine, EngineSpec, Event, KeyRange, Pin, Visitor, checksum,
};
use std::ops::ControlFlow;

const KINDS: [EngineKind; 2] = [EngineKind::Cow, EngineKind::NvmCow];
const RECORDS: u32 = 2000;
const VALUE: usize = 1000;
const PAYLOAD: u64 = RECORDS as u64 * VALUE as u64;

type Contents = Vec<(Vec<u8>, Vec<u8>)>;

fn open(kind: EngineKind, sim: &Sim, access: Access) -> Db {
    Options::new().engine(kind).open_on(sim.storage(access), Config::default()).unwrap()
}

fn loaded(kind: EngineKind) -> (Sim, Db) {
    let sim = Sim::new(Medium::Tmpfs, Image::new());
    let db = open(kind, &sim, Access::ReadWrite);
    overwrite(&db, 0);
    (sim, db)
}

fn overwrite(db: &Db, version: u8) {
    for batch in 0..RECORDS / 20 {
        let mut keys = (batch * 20..).take(20).map(|index| (index * 7 % RECORDS).to_be_bytes());
        db.write(|tx| keys.try_for_each(|key| tx.put(key, [version; VALUE]))).unwrap();
    }
}

fn assert_shows(snapshot: &Snapshot, version: u8) {
    let expected = (0..RECORDS).map(|key| (key.to_be_bytes().to_vec(), vec![version; VALUE]));
    assert!(snapshot.iter().map(Result::unwrap).eq(expected), "not version {version}");
    assert_eq!(snapshot.get(7u32.to_be_bytes()).unwrap().unwrap(), [version; VALUE]);
}

/// The store's size in payloads.
fn size(sim: &Sim) -> f64 {
    sim.image().values().map(Vec::len).sum::<usize>() as f64 / PAYLOAD as f64
}

#[test]
fn a_long_reader_holds_one_version_however_many_follow() {
    for kind in KINDS {
        let (sim, db) = loaded(kind);
        let (alone, reader) = (size(&sim), db.snapshot().unwrap());
        (1..20).for_each(|version| overwrite(&db, version));
        assert!(size(&sim) < 2.2 * alone, "{kind}: {} after {alone}", size(&sim));
        assert_shows(&reader, 0);
        db.check().unwrap();

        drop(reader);
        overwrite(&db, 20);
        assert!(size(&sim) < 1.5 * alone, "{kind}: {} after {alone}", size(&sim));
        db.check().unwrap();
    }
}

#[test]
fn snapshots_of_different_ages_end_in_any_order() {
    for kind in KINDS {
        let (sim, db) = loaded(kind);
        let (alone, mut held) = (size(&sim), Vec::new());
        for version in 0..16 {
            held.push((db.snapshot().unwrap(), version));
            if held.len() > 3 {
                held.remove([1, 3, 2, 0, 1][usize::from(version) % 5]);
            }
            overwrite(&db, 100);
            overwrite(&db, version + 1);
            held.iter().for_each(|(snapshot, version)| assert_shows(snapshot, *version));
            db.check().unwrap();
        }
        assert!(size(&sim) < 4.4 * alone, "{kind}: {} after {alone}", size(&sim));
    }
}

#[test]
fn crashes_with_snapshots_held_leak_nothing() {
    for kind in KINDS {
        let (mut sim, mut db) = loaded(kind);
        let alone = size(&sim);
        for version in 1..12 {
            let _held = db.snapshot().unwrap();
            overwrite(&db, version);
            sim = Sim::new(Medium::Tmpfs, sim.image());
            db = open(kind, &sim, Access::ReadWrite);
            db.check().unwrap();
            assert!(size(&sim) < 2.4 * alone, "{kind}: {} after {alone}", size(&sim));
        }
    }
}

#[test]
fn a_crashed_store_has_snapshots_when_opened_read_only() {
    for kind in KINDS {
        let (sim, db) = loaded(kind);
        let _held = db.snapshot().unwrap();
        overwrite(&db, 1);
        let (image, crashed) = (sim.image(), Sim::new(Medium::Tmpfs, sim.image()));
        let reader = open(kind, &crashed, Access::ReadOnly);
        (0..2).for_each(|_| assert_shows(&reader.snapshot().unwrap(), 1));
        reader.check().unwrap();
        reader.close().unwrap();
        assert!(crashed.image() == image);
    }
}

#[test]
fn other_engines_say_that_they_have_none() {
    let db = open(EngineKind::Log, &Sim::new(Medium::Tmpfs, Image::new()), Access::ReadWrite);
    assert!(matches!(db.snapshot(), Err(Error::Unsupported(_))));
}

/// An engine that takes, verifies and ends snapshots as it syncs.
struct Pinning {
    engine: Box<dyn Engine>,
    held: Vec<(Pin, Contents)>,
    syncs: u64,
    verified: u64,
}

impl Pinning {
    fn spec<const KIND: usize>() -> EngineSpec {
        EngineSpec {
            open: |storage, config| {
                let engine = (nvstore::ENGINES[KIND].open)(storage, config)?;
                Ok(Box::new(Self { engine, held: Vec::new(), syncs: 0, verified: 0 }))
            },
            ..nvstore::ENGINES[KIND]
        }
    }

    fn shuffle_snapshots(&mut self) -> Result<()> {
        self.syncs += 1;
        let dice = checksum(&self.syncs.to_le_bytes(), 0) as usize;
        if dice % 8 < self.held.len() {
            let (pin, contents) = self.held.remove(dice % 8);
            assert!(self.pinned(pin)? == contents, "a snapshot has changed");
            self.verified += 1;
            self.engine.unpin(pin)?;
        } else if (dice >> 8).is_multiple_of(4) {
            let pin = self.engine.pin()?;
            self.held.push((pin, self.pinned(pin)?));
        }
        Ok(())
    }

    fn pinned(&self, pin: Pin) -> Result<Contents> {
        let mut contents = Contents::new();
        self.engine.scan_pinned(pin, KeyRange::ALL, Direction::Forward, &mut |key, value| {
            contents.push((key.to_vec(), value.to_vec()));
            ControlFlow::Continue(())
        })?;
        Ok(contents)
    }
}

impl Engine for Pinning {
    fn sync(&mut self) -> Result<()> {
        self.engine.sync()?;
        self.shuffle_snapshots()
    }

    fn events(&self) -> Vec<Event> {
        [self.engine.events(), vec![("snapshot", self.verified)]].concat()
    }

    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        self.engine.get(key, value)
    }

    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.engine.put(key, value)
    }

    fn patch(&mut self, key: &[u8], offset: usize, bytes: &[u8]) -> Result<bool> {
        self.engine.patch(key, offset, bytes)
    }

    fn delete(&mut self, key: &[u8]) -> Result<bool> {
        self.engine.delete(key)
    }

    fn commit(&mut self) -> Result<()> {
        self.engine.commit()
    }

    fn rollback(&mut self) -> Result<()> {
        self.engine.rollback()
    }

    fn scan(&self, range: KeyRange, direction: Direction, visit: &mut Visitor) -> Result<()> {
        self.engine.scan(range, direction, visit)
    }

    fn check(&self) -> Result<()> {
        self.engine.check()
    }

    fn close(&mut self) -> Result<()> {
        self.engine.close()
    }
}

fn survives_the_lab(spec: EngineSpec, ops: usize) {
    let (plan, mut tally) = (Plan { seed: 1, ops, states: 0 }, Tally::default());
    let trials = [Trial::Power, Trial::Io];
    if let Some(violation) =
        plan.run(&spec, &trials, &mut tally, &mut |_| ControlFlow::Continue(()))
    {
        panic!("{violation}");
    }
    assert!(tally.reached["snapshot"] > 0, "{:?}", tally.reached);
}

#[test]
fn cow_survives_the_crash_lab_with_snapshots() {
    survives_the_lab(Pinning::spec::<{ EngineKind::Cow as usize }>(), 400);
}

#[test]
fn nvm_cow_survives_the_crash_lab_with_snapshots() {
    survives_the_lab(Pinning::spec::<{ EngineKind::NvmCow as usize }>(), 200);
}

//! Snapshots on the copy-on-write engines: what they see, what they hold, and what a crash leaves.

use nvstore::{Db, EngineKind, Error, Medium, Options, Result, Snapshot};
use nvstore_crash::{Meddled, Meddler, Plan, Tally, Trial};
use nvstore_emulator::Access;
use nvstore_emulator::sim::{Fault, Image, Sim};
use nvstore_engine_core::{
    Config, Direction, Engine, EngineSpec, Event, KeyRange, Pin, Reader, checksum,
};
use std::ops::ControlFlow;
use std::path::Path;
use std::thread;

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

/// Runs `test` on loaded stores: simulated, in memory with one partition and three, and on a disk.
fn on_every_medium(test: impl Fn(&Db)) {
    let (memory, disk) = (Path::new("/dev/shm"), Path::new(env!("CARGO_TARGET_TMPDIR")));
    for kind in KINDS {
        test(&loaded(kind).1);
        for (parent, partitions) in [(memory, 1), (memory, 3), (disk, 1)] {
            if parent.is_dir() {
                let directory = tempfile::tempdir_in(parent).unwrap();
                let options = Options::new().engine(kind).partitions(partitions);
                let db = options.open(directory.path()).unwrap();
                overwrite(&db, 0);
                test(&db);
                db.check().unwrap();
            }
        }
    }
}

/// Keeps this thread where it is until another has done `work`.
fn park_during(work: impl FnOnce() + Send) {
    thread::scope(|scope| scope.spawn(work).join().unwrap());
}

#[test]
fn a_writer_commits_and_grows_the_store_while_a_scan_is_parked() {
    on_every_medium(|db| {
        let (snapshot, large) = (db.snapshot().unwrap(), vec![9; 2 * PAYLOAD as usize]);
        let visited = snapshot.scan([], usize::MAX, |key, value| {
            if key == 700u32.to_be_bytes() {
                park_during(|| {
                    db.put("large", &large).unwrap();
                    (1..3).for_each(|version| overwrite(db, version));
                    db.delete("large").unwrap();
                });
            }
            assert_eq!(value, [0; VALUE]);
        });
        assert_eq!(visited.unwrap(), RECORDS as usize);
        assert_shows(&db.snapshot().unwrap(), 2);
    });
}

#[test]
fn a_snapshot_is_read_during_a_write_by_any_thread() {
    on_every_medium(|db| {
        let snapshot = db.snapshot().unwrap();
        let written = db.write(|tx| {
            tx.put(7u32.to_be_bytes(), "new")?;
            park_during(|| assert_shows(&snapshot, 0));
            assert_shows(&snapshot, 0);
            snapshot.scan([], 10, |key, _| tx.put([b"copy", key].concat(), "").unwrap())
        });
        assert_eq!((written.unwrap(), db.prefix("copy").count()), (10, 10));
    });
}

#[test]
fn readers_see_their_own_versions_beside_a_busy_writer() {
    on_every_medium(|db| {
        thread::scope(|scope| {
            for version in 0..3 {
                let snapshot = db.snapshot().unwrap();
                scope.spawn(move || (0..4).for_each(|_| assert_shows(&snapshot, version)));
                overwrite(db, version + 1);
            }
        });
    });
}

#[test]
fn a_snapshot_outlasts_a_failed_write_or_sync() {
    for (kind, call) in KINDS.into_iter().flat_map(|kind| (0..6).map(move |call| (kind, call))) {
        let sim = Sim::new(Medium::Disk, Image::new());
        let db = open(kind, &sim, Access::ReadWrite);
        overwrite(&db, 0);
        let snapshot = db.snapshot().unwrap();
        sim.inject(Some(Fault::Io(sim.io_count() + call)));
        assert!((0..3u32).any(|key| db.put(key.to_be_bytes(), "new").is_err()));
        assert_shows(&snapshot, 0);
        assert!(db.snapshot().unwrap().iter().map(Result::unwrap).eq(db.iter().flatten()));
    }
}

#[test]
fn a_pool_is_cut_only_after_the_snapshots_of_its_end() {
    let (sim, db) = loaded(EngineKind::NvmCow);
    let alone = size(&sim);
    db.put("large", vec![9; 2 * PAYLOAD as usize]).unwrap();
    let with_large = db.snapshot().unwrap();
    db.delete("large").unwrap();
    let (long, without) = (size(&sim), db.snapshot().unwrap());
    drop(with_large);
    db.put("small", "").unwrap();
    assert!(long > alone + 1.5 && size(&sim) == long, "{} after {long}", size(&sim));
    assert_shows(&without, 0);
    drop(without);
    overwrite(&db, 1);
    assert!(size(&sim) < 1.5 * alone, "{} after {alone}", size(&sim));
}

#[test]
fn other_engines_say_that_they_have_none() {
    let db = open(EngineKind::Log, &Sim::new(Medium::Tmpfs, Image::new()), Access::ReadWrite);
    assert!(matches!(db.snapshot(), Err(Error::Unsupported(_))));
}

/// Takes, verifies and ends snapshots as an engine syncs.
#[derive(Default)]
struct Pinning {
    held: Vec<(Pin, Box<dyn Reader>, Contents)>,
    syncs: u64,
    verified: u64,
}

impl Pinning {
    fn spec<const KIND: usize>() -> EngineSpec {
        EngineSpec {
            open: |storage, config| {
                let engine = (nvstore::ENGINES[KIND].open)(storage, config)?;
                Ok(Box::new(Meddled(Self::default(), engine)))
            },
            ..nvstore::ENGINES[KIND]
        }
    }
}

impl Meddler for Pinning {
    fn events(&self) -> Vec<Event> {
        vec![("snapshot", self.verified)]
    }

    fn sync(&mut self, engine: &mut dyn Engine) -> Result<()> {
        engine.sync()?;
        self.syncs += 1;
        let dice = checksum(&self.syncs.to_le_bytes(), 0) as usize;
        if dice % 8 < self.held.len() {
            let (pin, reader, contents) = self.held.remove(dice % 8);
            assert!(contents_of(&*reader)? == contents, "a snapshot has changed");
            self.verified += 1;
            drop(reader);
            engine.unpin(pin)?;
        } else if (dice >> 8).is_multiple_of(4) {
            let (pin, reader) = engine.pin()?;
            let contents = contents_of(&*reader)?;
            self.held.push((pin, reader, contents));
        }
        Ok(())
    }
}

fn contents_of(reader: &dyn Reader) -> Result<Contents> {
    let mut contents = Contents::new();
    reader.scan(KeyRange::ALL, Direction::Forward, &mut |key, value| {
        contents.push((key.to_vec(), value.to_vec()));
        ControlFlow::Continue(())
    })?;
    Ok(contents)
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

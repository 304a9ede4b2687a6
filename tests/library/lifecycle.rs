//! Creating, opening, locking and reopening.

use crate::child::{self, READY, Running};
use crate::{each_shape, files, in_memory, noise, on_disk, records};
use nvstore::{Db, EngineKind, Error, MAX_KEY, MAX_VALUE, Medium, Options};
use nvstore_emulator::sim::{Fault, Image, Sim, Step};
use nvstore_emulator::{Access, Hierarchy, Probe, Profile};
use nvstore_engine_core::Config;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

#[test]
fn a_new_store_is_small_and_private() {
    each_shape(&[1, 8], |options, parent| {
        let path = parent.join("made/for/it");
        let db = options.open(&path)?;
        db.put("key", "value")?;
        assert!(db.stats()?.file_bytes < 4 << 20);
        let entries = path.read_dir().unwrap().map(|entry| entry.unwrap().path());
        assert!(
            entries
                .chain([path.clone()])
                .all(|path| path.metadata().unwrap().permissions().mode() & 0o077 == 0)
        );
        Ok(())
    });
}

#[test]
fn what_is_not_a_store_is_refused_and_left_alone() {
    for name in ["notes.txt", "nvstore", "g0.p0.pool", "g1.png"] {
        let directory = in_memory();
        fs::write(directory.path().join(name), "somebody's data").unwrap();
        let before = files(directory.path());
        assert!(matches!(Db::open(&directory), Err(Error::Invalid(_) | Error::Corrupt(_))));
        assert!(matches!(Db::open(directory.path().join(name)), Err(Error::Io { .. })));
        assert_eq!(files(directory.path()), before);
    }
}

#[test]
fn a_refused_creation_leaves_nothing() {
    let parent = in_memory();
    let options = Options::new;
    for refused in [
        options().max_size(4096),
        options().partitions(0),
        options().read_only(true),
        options().create(false),
        options().dax_device("/dev/null"),
    ] {
        refused.open(parent.path().join("deep/store")).unwrap_err();
        assert_eq!(parent.path().read_dir().unwrap().count(), 0);
    }
    for (engine, at) in
        EngineKind::ALL.into_iter().flat_map(|engine| (0..12).map(move |at| (engine, at)))
    {
        let sim = Sim::new(Medium::Disk, Image::new());
        sim.inject(Some(Fault::NoSpace(at)));
        let refusal = options()
            .engine(engine)
            .partitions(2)
            .open_on(sim.storage(Access::ReadWrite), Config::tiny());
        assert!(matches!(refusal, Err(Error::Full)) && sim.image().is_empty(), "{engine} at {at}");
    }
}

#[test]
fn a_kill_during_creation_leaves_a_directory_that_opens() {
    if let Some((path, engine)) = child::orders() {
        println!("{READY}");
        let _db = Options::new().engine(engine.parse().unwrap()).partitions(4).open(path).unwrap();
        child::await_death();
    }
    for (engine, delay) in
        EngineKind::ALL.into_iter().flat_map(|engine| [0, 1, 3].map(|delay| (engine, delay)))
    {
        let directory = on_disk();
        let creator = Running::start(directory.path(), &engine.to_string());
        std::thread::sleep(Duration::from_millis(delay));
        creator.kill();
        let db = Db::open(&directory).unwrap();
        db.put("key", "value").and_then(|()| db.check()).unwrap();
    }
}

#[test]
fn reopening_with_other_settings_loses_nothing() {
    each_shape(&[5], |options, path| {
        let db = options.open(path)?;
        (0..200).try_for_each(|key: u8| db.put([key], noise(key.into(), 500)))?;
        let (before, stats) = (records(&db), db.stats()?);
        drop(db);
        let db = Options::new().engine(EngineKind::Log).partitions(2).memory(8 << 20).open(path)?;
        assert_eq!((db.stats()?.engine, db.stats()?.partitions), (stats.engine, 5));
        assert_eq!(records(&db), before);
        Ok(())
    });
}

#[test]
fn any_bytes_of_any_allowed_length_come_back_after_a_crash() {
    let pairs = [
        (vec![], vec![]),
        (vec![0], vec![0; 65_537]),
        (vec![0, 0], noise(1, 3 << 20)),
        (vec![255; MAX_KEY], b"a\0b".to_vec()),
    ];
    each_shape(&[1], |options, path| {
        let db = options.open(path)?;
        pairs.iter().try_for_each(|(key, value)| db.put(key, value))?;
        assert!(matches!(db.put([0; MAX_KEY + 1], ""), Err(Error::TooLarge { size: 4097, .. })));
        assert!(matches!(db.put("key", vec![0; MAX_VALUE + 1]), Err(Error::TooLarge { .. })));
        let crashed = Sim::new(Medium::Disk, files(path)).storage(Access::ReadWrite);
        assert_eq!(records(&*Options::new().open_on(crashed, Config::default())?), pairs);
        Ok(())
    });
}

#[test]
#[ignore = "needs 2 GiB of memory"]
fn the_longest_value_comes_back() {
    let mut value = noise(1, MAX_VALUE);
    each_shape(&[1], |options, path| {
        let db = options.clone().open(path)?;
        db.put("key", &value)?;
        value[MAX_VALUE - 1] ^= 1;
        db.patch("key", MAX_VALUE - 1, &value[MAX_VALUE - 1..])?;
        drop(db);
        assert!(options.open(path)?.get("key")?.unwrap() == value);
        Ok(())
    });
}

#[test]
fn a_second_writer_is_locked_out_or_waits() {
    if let Some((path, _)) = child::orders() {
        let _db = Db::open(path).unwrap();
        println!("{READY}");
        child::await_death();
    }
    let directory = in_memory();
    let holder = Running::start(directory.path(), "");
    assert!(matches!(Db::open(&directory), Err(Error::Locked)));
    assert!(matches!(Options::new().read_only(true).open(&directory), Err(Error::Locked)));
    std::thread::scope(|scope| {
        scope.spawn(|| holder.kill());
        Options::new().lock_wait(Duration::from_secs(60)).open(&directory).unwrap();
    });
}

#[test]
fn a_dropped_store_reopens_at_once() {
    each_shape(&[1], |options, path| {
        (0..30).try_for_each(|round| options.clone().open(path)?.put([round], ""))
    });
}

#[test]
fn readers_share_a_store_and_change_nothing() {
    each_shape(&[1, 3], |options, path| {
        options.clone().open(path)?.put("key", "value")?;
        let (before, reading) = (files(path), options.clone().read_only(true));
        let readers = [reading.clone().open(path)?, reading.open(path)?];
        assert!(matches!(options.open(path), Err(Error::Locked)));
        for db in readers {
            assert_eq!(db.get("key")?.unwrap(), b"value");
            let refusals =
                [db.put("key", ""), db.table("new").map(drop), db.compact(), db.clear().map(drop)];
            assert!(refusals.iter().all(|refusal| matches!(refusal, Err(Error::ReadOnly))));
            db.check()?;
        }
        assert_eq!(files(path), before);
        Ok(())
    });
}

#[test]
fn a_failed_sync_refuses_further_writes() {
    for engine in EngineKind::ALL {
        let sim = Sim::new(Medium::Disk, Image::new());
        let open = || {
            Options::new().engine(engine).open_on(sim.storage(Access::ReadWrite), Config::default())
        };
        sim.start_trace();
        let failed = (0..).find_map(|call| {
            let db = open().unwrap();
            db.put("kept", "value").unwrap();
            sim.inject(Some(Fault::Io(sim.io_count() + call)));
            let outcome = db.put("doubtful", "value");
            let has_failed =
                sim.take_trace().iter().any(|step| matches!(step, Step::SyncFailed { .. }));
            has_failed.then_some((db, outcome))
        });
        let (db, outcome) = failed.unwrap();
        assert!(matches!(outcome, Err(Error::Io { .. })));
        assert!(matches!(db.put("later", ""), Err(Error::Poisoned)));
        assert!(db.get("kept").unwrap().is_some());
        drop(db);
        open().unwrap().put("later", "").unwrap();
    }
}

#[test]
fn recovery_reads_no_more_of_a_larger_store() {
    for engine in [EngineKind::Cow, EngineKind::NvmInp, EngineKind::NvmCow, EngineKind::NvmLog] {
        let loads = |records: u32| {
            let sim = Sim::new(Medium::Tmpfs, Image::new());
            let db = Options::new()
                .engine(engine)
                .open_on(sim.storage(Access::ReadWrite), Config::default())
                .unwrap();
            (0..records).try_for_each(|key| db.put(key.to_be_bytes(), [1; 200])).unwrap();
            let probe = Probe::new(&Profile::with_latency(1.0, 1.0), Hierarchy::NvmOnly).unwrap();
            let crashed = Sim::new(Medium::Tmpfs, sim.image()).storage(Access::ReadWrite);
            let _db = Options::new()
                .open_on(crashed.with_probe(probe.clone()), Config::default())
                .unwrap();
            probe.counts().loads
        };
        assert!(loads(20_000) < 2 * loads(200), "{engine}");
    }
}

/// A disk's sync is what makes it slow, so a commit must take one, and `stats` must say where it is.
#[test]
fn a_commit_on_a_disk_takes_one_sync_and_the_medium_is_reported() {
    for engine in EngineKind::ALL {
        let sim = Sim::new(Medium::Disk, Image::new());
        let db = Options::new()
            .engine(engine)
            .open_on(sim.storage(Access::ReadWrite), Config::default())
            .unwrap();
        (0..100).try_for_each(|key| db.put([key], [0; 300])).unwrap();
        sim.start_trace();
        (0..100).try_for_each(|key| db.put([key], [1; 300])).unwrap();
        let syncs = sim.take_trace().iter().filter(|step| step.ordering_site().is_some()).count();
        assert!((100..=102).contains(&syncs), "{engine}: {syncs}");
        assert_eq!(db.stats().unwrap().medium.survives(), "power loss");
    }
    let directory = in_memory();
    let expected = nvstore_emulator::room(directory.path()).unwrap().medium;
    assert_eq!(Db::open(&directory).unwrap().stats().unwrap().medium, expected);
}

#[test]
fn a_store_that_is_moved_while_open_keeps_to_its_own_files() {
    each_shape(&[1], |options, parent| {
        let (path, moved) = (parent.join("data"), parent.join("old"));
        let first = options.clone().open(&path)?;
        first.put("first", "")?;
        fs::rename(&path, &moved).unwrap();
        options.clone().open(&path)?.put("second", "")?;
        first.compact().and_then(|()| first.close())?;
        let only_key = |path| Ok::<_, Error>(records(&*Db::open(path)?).pop().unwrap().0);
        assert_eq!((only_key(&moved)?, only_key(&path)?), (b"first".to_vec(), b"second".to_vec()));
        Ok(())
    });
}

//! Growing, filling up, and giving space back.

use crate::{child, each_db, each_shape, in_memory, noise, records};
use nvstore::{Db, EngineKind, Error, Medium, Options, Result};
use nvstore_emulator::Access;
use nvstore_emulator::sim::{Fault, Image, Sim};
use nvstore_engine_core::Config;

/// Fills the store, and shows that it is still of use.
fn fill_and_carry_on(db: &Db) -> Result<()> {
    let put = |key: u32| db.put(key.to_be_bytes(), noise(key.into(), 900));
    let (stored, refusal) = (0..100_000).find_map(|key| Some((key, put(key).err()?))).unwrap();
    assert!(matches!(refusal, Error::Full) && stored > 300, "{refusal} after {stored}");
    assert_eq!(records(db).len(), stored as usize);
    assert_eq!(db.get(7u32.to_be_bytes())?.unwrap(), noise(7, 900));
    assert_eq!(db.delete_range(..20u32.to_be_bytes())?, 20);
    for key in 20..stored {
        assert!(db.delete(key.to_be_bytes())?);
    }
    (0..stored / 4).try_for_each(put)?;
    db.check()
}

#[test]
fn a_store_at_its_maximum_size_reads_deletes_and_grows_when_allowed() {
    each_shape(&[1, 2], |options, path| {
        fill_and_carry_on(&options.clone().max_size(3 << 20).open(path)?)?;
        options.open(path)?.put("larger than the old limit", noise(0, 4 << 20))
    });
}

/// A limit on the length of files stands in for a full disk, and needs no privilege.
#[test]
fn a_full_disk_is_an_error_and_the_store_opens_again() {
    if let Some((path, engine)) = child::orders() {
        let db = Options::new().engine(engine.parse().unwrap()).open(path).unwrap();
        db.put("small", "value").unwrap();
        assert!(matches!(db.put("large", noise(0, 8 << 20)), Err(Error::Full)));
        return db.put("next", "value").unwrap();
    }
    for engine in EngineKind::ALL {
        let directory = in_memory();
        let mut limited =
            child::command("trap '' XFSZ; ulimit -f 4096", directory.path(), &engine.to_string());
        assert!(limited.output().unwrap().status.success(), "{engine}");
        let db = Db::open(&directory).unwrap();
        assert_eq!(records(&db).len(), 2);
        db.check().unwrap();
    }
}

#[test]
#[ignore = "needs NVSTORE_SMALL_DIR: an empty directory on a filesystem of 4 to 32 MiB"]
fn a_really_full_disk_reads_and_deletes() {
    for engine in EngineKind::ALL {
        println!("{engine}");
        let directory = tempfile::tempdir_in(std::env::var("NVSTORE_SMALL_DIR").unwrap()).unwrap();
        fill_and_carry_on(&Options::new().engine(engine).open(&directory).unwrap()).unwrap();
        Db::open(&directory).unwrap().check().unwrap();
    }
}

#[test]
fn compaction_gives_space_back_and_keeps_every_table() {
    each_db(|db| {
        let table = db.table("named")?;
        for batch in 0..8u32 {
            table.write(|tx| {
                (0..500).try_for_each(|key| {
                    tx.put((key * 8 + batch).to_be_bytes(), noise(key.into(), 1000))
                })
            })?;
        }
        table.delete_range(100u32.to_be_bytes()..)?;
        let before = records(&table);
        db.compact()?;
        assert_eq!(records(&table), before);
        assert!(db.stats()?.file_bytes < 2 << 20, "{:?}", db.stats());
        table.put("still", "writable")
    });
}

#[test]
fn a_backup_never_overwrites() {
    let (home, other) = (in_memory(), in_memory());
    let db = Db::open(&home).unwrap();
    assert!(matches!(db.backup(&home), Err(Error::Locked)));
    Db::open(&other).unwrap().put("theirs", "").unwrap();
    assert!(matches!(db.backup(&other), Err(Error::Invalid(_))));
    assert_eq!(records(&Db::open(&other).unwrap()).len(), 1);
}

#[test]
fn inp_says_why_it_cannot_outgrow_its_memory_or_copy_itself() -> Result<()> {
    let directory = in_memory();
    let db = Options::new().engine(EngineKind::Inp).memory(4 << 20).open(&directory)?;
    let refusal =
        (0..10_000u32).find_map(|key| db.put(key.to_be_bytes(), [0; 1000]).err()).unwrap();
    assert!(refusal.to_string().contains("keeps all its data in memory"), "{refusal}");
    assert!(matches!(db.compact(), Err(Error::OutOfMemory { .. })));
    db.delete_range(100u32.to_be_bytes()..)?;
    db.check()
}

/// `inp` then holds room for a checkpoint, which is less than that for deleting every record.
#[test]
fn inp_empties_a_compacted_store_of_small_records_on_a_full_disk() -> Result<()> {
    const RECORDS: u64 = 8000;
    let sim = Sim::new(Medium::Disk, Image::new());
    let config = Config { log_size: 8192, checkpoint_after: 32 << 10, ..Config::default() };
    let options = Options::new().engine(EngineKind::Inp);
    let open = || options.clone().open_on(sim.storage(Access::ReadWrite), config.clone());
    let db = open()?;
    db.write(|tx| (0..RECORDS).try_for_each(|key| tx.put(key.to_be_bytes(), noise(key, 100))))?;
    db.compact()?;
    let size = || sim.image().values().map(Vec::len).sum::<usize>() as u64;
    assert!(size() < RECORDS * 108 * 13 / 10, "{}", size());

    sim.inject(Some(Fault::NoSpace(sim.io_count())));
    let stored = (RECORDS..).find(|&key| db.put(key.to_be_bytes(), noise(key, 100)).is_err());
    assert!(sim.image()["g1.p0.spare"].len() > 80_000, "a refused write has spent the reserve");
    assert!(matches!(db.clear(), Err(Error::Full)));
    assert_eq!(db.delete_range(..(RECORDS / 4).to_be_bytes())?, RECORDS / 4);
    drop(db);
    let db = open()?;
    for key in RECORDS / 4..stored.unwrap() {
        assert_eq!(db.get(key.to_be_bytes())?, Some(noise(key, 100)));
        assert!(db.delete(key.to_be_bytes())?);
    }
    (0..RECORDS / 4).try_for_each(|key| db.put(key.to_be_bytes(), noise(key, 100)))?;
    db.check()
}

#[test]
fn a_simulated_full_disk_reads_and_deletes() {
    for engine in EngineKind::ALL {
        println!("{engine}");
        let sim = Sim::new(Medium::Disk, Image::from([("ballast".into(), vec![0; 8 << 20])]));
        let storage = sim.storage(Access::ReadWrite);
        // The disk is full as it is, so it has as much room as the ballast gives up.
        sim.inject(Some(Fault::NoSpace(0)));
        storage.remove("ballast").unwrap();
        fill_and_carry_on(
            &Options::new().engine(engine).open_on(storage, Config::default()).unwrap(),
        )
        .unwrap();
    }
}

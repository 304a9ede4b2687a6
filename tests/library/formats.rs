//! Stores written by each format version open, whole, in this release.
//!
//! A fixture is never changed once it is released. A new version adds its own folder with
//! `cargo test --test library write_fixtures -- --ignored`.

use crate::{files, in_memory, noise, records};
use nvstore::{Db, EngineKind, Error, Options, Result};
use nvstore_emulator::sim::{Image, Sim};
use nvstore_emulator::{Access, Medium};
use nvstore_engine_core::{Config, checksum};
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

/// Each folder, and the engines whose format is new in it.
const VERSIONS: [(&str, &[EngineKind]); 4] = [
    ("v1", &EngineKind::ALL),
    ("v2", &[EngineKind::Cow]),
    ("v3", &[EngineKind::Inp, EngineKind::NvmInp, EngineKind::NvmCow, EngineKind::NvmLog]),
    ("v4", &[EngineKind::NvmInp, EngineKind::NvmCow, EngineKind::NvmLog]),
];

/// From version 2 on, a table holds values of this length, which `cow` cuts into pieces.
const HALF_A_PAGE: usize = 600;

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")
}

/// The writes that a fixture has had. `None` is a delete.
fn history() -> impl Iterator<Item = (Vec<u8>, Option<Vec<u8>>)> {
    (0..500usize).map(|step| {
        let len = if step % 160 == 9 { 2500 } else { step % 90 };
        let value = (0..len).map(|at| (at * at + step) as u8).collect();
        (format!("key\0{}", step * 31 % 120).into_bytes(), (step % 9 != 8).then_some(value))
    })
}

/// From version 4 on, a table gets these in order, which packs leaves with exact and blurred heads.
fn ascending() -> impl Iterator<Item = (Vec<u8>, Vec<u8>)> {
    (0..160u8)
        .map(|at| ([vec![at], noise(at.into(), usize::from(at / 80) * 7)].concat(), vec![at; 25]))
}

fn lay_out(image: &Image, directory: &Path) {
    image.iter().for_each(|(name, bytes)| fs::write(directory.join(name), bytes).unwrap());
}

#[test]
#[ignore = "writes into the source tree"]
fn write_fixtures() -> Result<()> {
    let [.., (newest, engines)] = VERSIONS;
    for &engine in engines {
        let sim = Sim::new(Medium::Disk, Image::new());
        let options = Options::new().engine(engine).partitions(2);
        let db = options.open_on(sim.storage(Access::ReadWrite), Config::tiny())?;
        for (key, value) in history() {
            value.map_or_else(|| db.delete(&key).map(drop), |value| db.put(&key, value))?;
        }
        let named = db.table("named")?;
        named.write(|tx| (0..8).try_for_each(|key| tx.put([key], [b'-'; 40])))?;
        named.patch([3], 1, "patched")?;
        let halves = db.table("halves")?;
        (0..8).try_for_each(|key| halves.put([key], noise(key.into(), HALF_A_PAGE)))?;
        let packed = db.table("packed")?;
        ascending().try_for_each(|(key, value)| packed.put(key, value))?;
        // Taken while the store is open, so that it needs recovery too.
        let directory = fixtures().join(newest).join(engine.to_string());
        fs::create_dir_all(directory.parent().unwrap())
            .and_then(|()| fs::create_dir(&directory))
            .unwrap();
        lay_out(&sim.image(), &directory);
    }
    Ok(())
}

#[test]
fn every_fixture_opens_whole() -> Result<()> {
    let last: BTreeMap<_, _> = history().collect();
    let expected: Vec<_> =
        last.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
    assert_eq!(fixtures().read_dir().unwrap().count(), VERSIONS.len());
    for (version, &engine) in VERSIONS
        .iter()
        .flat_map(|(version, engines)| engines.iter().map(move |kind| (version, kind)))
    {
        let copy = in_memory();
        lay_out(&files(&fixtures().join(version).join(engine.to_string())), copy.path());
        let db = Db::open(&copy)?;
        assert_eq!((db.stats()?.engine, db.stats()?.partitions), (engine, 2));
        assert_eq!(records(&db), expected);
        assert!(expected.iter().all(|(key, value)| db.get(key).unwrap().as_ref() == Some(value)));
        let named = db.existing_table("named")?.unwrap();
        assert!(records(&named).len() == 8 && named.get([3])?.unwrap().starts_with(b"-patched-"));
        if *version != "v1" {
            let halves = (0..8).map(|key| (vec![key], noise(key.into(), HALF_A_PAGE)));
            assert!(records(&db.table("halves")?).into_iter().eq(halves));
        }
        let packed = db.table("packed")?;
        if *version < "v4" {
            ascending().try_for_each(|(key, value)| packed.put(key, value))?;
        }
        assert!(records(&packed).into_iter().eq(ascending()));
        db.put("still writable", noise(1, HALF_A_PAGE))?;
        drop((named, packed, db));
        let db = Db::open(&copy)?;
        assert_eq!(records(&db).len(), expected.len() + 1);
        db.check().and_then(|()| db.compact()).and_then(|()| db.check())?;
        assert_eq!(records(&db).len(), expected.len() + 1);
    }
    Ok(())
}

#[test]
fn a_later_version_is_refused_and_left_alone() {
    let directory = in_memory();
    drop(Db::open(&directory).unwrap());
    let mut image = files(directory.path());
    let meta = image.get_mut("nvstore").unwrap();
    meta[16] += 1;
    let sum = checksum(&meta[8..], 0);
    meta[..8].copy_from_slice(&sum.to_le_bytes());
    lay_out(&image, directory.path());
    assert!(
        matches!(Db::open(&directory), Err(Error::Unsupported(what)) if what.contains("format 2"))
    );
    assert_eq!(files(directory.path()), image);
}

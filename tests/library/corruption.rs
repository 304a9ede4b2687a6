//! Single bytes of a closed store are changed. `NVSTORE_CORRUPTIONS` sets how many, per engine.

use crate::{Records, files, in_memory, noise, records, setting};
use nvstore::{Db, EngineKind, Error, Options, Result};
use nvstore_emulator::sim::{Image, Sim};
use nvstore_emulator::{Access, Medium};
use nvstore_engine_core::Config;

fn build(engine: EngineKind) -> Result<(Image, Records)> {
    let directory = in_memory();
    let storage = nvstore_emulator::Storage::open(&directory, Access::ReadWrite)?;
    // Small thresholds, so that the store has checkpoints, SSTables and free space.
    let db = Options::new().engine(engine).partitions(2).open_on(storage, Config::tiny())?;
    for round in 0..600u64 {
        let key = format!("key{:03}", round * 37 % 150);
        match round % 7 {
            0 => drop(db.delete(key)?),
            1 => db.write(|tx| {
                (0..3).try_for_each(|index| tx.put(format!("{key}/{index}"), noise(round, 20)))
            })?,
            _ => db.put(
                key,
                noise(round, if round % 97 == 2 { 3000 } else { round as usize % 200 }),
            )?,
        }
    }
    let expected = records(&db);
    db.close()?;
    Ok((files(directory.path()), expected))
}

/// Fails only with `Corrupt`, and only after every answer that it got was right.
fn read_everything(db: &Db, expected: &Records) -> Result<()> {
    let mut outcomes = Vec::new();
    for (key, value) in expected {
        outcomes.push(db.get(key).map(|found| assert_eq!(found.as_ref(), Some(value))));
        outcomes.push(db.get([&key[..], b"?"].concat()).map(|found| assert_eq!(found, None)));
    }
    let mut rest = expected.iter();
    let scanned = db
        .iter()
        .try_for_each(|record| record.map(|record| assert_eq!(Some(&record), rest.next())));
    outcomes.push(scanned.map(|()| assert_eq!(rest.next(), None)));
    let checked = db.check();
    assert!(checked.is_err() || outcomes.iter().all(Result::is_ok), "the check missed damage");
    outcomes.push(checked);
    assert!(outcomes.iter().all(|outcome| matches!(outcome, Ok(()) | Err(Error::Corrupt(_)))));
    outcomes.into_iter().collect()
}

#[test]
fn a_changed_byte_gives_right_answers_or_corrupt() {
    for engine in EngineKind::ALL {
        let (image, expected) = build(engine).unwrap();
        // Runs of zeros are mostly unused, and would make the test easy.
        let used: Vec<(&String, usize)> = image
            .iter()
            .flat_map(|(name, bytes)| {
                let is_used =
                    |&at: &usize| bytes[at / 16 * 16..].iter().take(16).any(|&byte| byte != 0);
                (0..bytes.len()).filter(is_used).map(move |at| (name, at))
            })
            .collect();
        let (trials, mut refused) = (setting("NVSTORE_CORRUPTIONS", 300), 0);
        for trial in 0..trials {
            let [a, b, c, d, change] = noise(trial, 5)[..] else { unreachable!() };
            let (name, at) = used[u32::from_le_bytes([a, b, c, d]) as usize % used.len()];
            let mut damaged = image.clone();
            damaged.get_mut(name).unwrap()[at] ^= change.max(1);
            let access = if trial % 2 == 0 { Access::ReadWrite } else { Access::ReadOnly };
            let storage = Sim::new(Medium::Disk, damaged).storage(access);
            match Options::new()
                .open_on(storage, Config::tiny())
                .and_then(|db| read_everything(&db, &expected))
            {
                Ok(()) => {}
                Err(Error::Corrupt(_)) => refused += 1,
                Err(other) => panic!("{engine}: byte {at} of {name}: {other}"),
            }
        }
        println!(
            "{engine}: {refused} of {trials} corruptions gave `Corrupt`, and the rest right answers"
        );
        assert!(refused > trials / 4);
    }
}

#[test]
fn a_missing_or_truncated_file_is_corrupt_or_harmless() {
    for engine in EngineKind::ALL {
        let (image, expected) = build(engine).unwrap();
        for (name, kept) in
            image.keys().flat_map(|name| [(name, None), (name, Some(0)), (name, Some(2))])
        {
            let directory = in_memory();
            for (other, bytes) in &image {
                let len = if other == name {
                    kept.map(|thirds| bytes.len() * thirds / 3)
                } else {
                    Some(bytes.len())
                };
                len.inspect(|&len| {
                    std::fs::write(directory.path().join(other), &bytes[..len]).unwrap()
                });
            }
            let outcome = Db::open(&directory).and_then(|db| read_everything(&db, &expected));
            assert!(
                matches!(outcome, Ok(()) | Err(Error::Corrupt(_))),
                "{engine}, {name}: {outcome:?}"
            );
        }
    }
}

/// A write that changes nothing must not leave its nodes trusted.
#[test]
fn damage_to_an_open_store_gets_no_fresh_checksum() {
    use std::os::unix::fs::FileExt;
    let directory = in_memory();
    let db = Db::open(&directory).unwrap();
    ["q", "b", "x"].into_iter().try_for_each(|key| db.put(key, "")).unwrap();
    assert!(!db.delete("missing").unwrap());

    let path = directory.path().join("g0.p0.pool");
    let head_of_x = [1, 0, 0, 0, 0, 0, 0, b'x'];
    let at =
        std::fs::read(&path).unwrap().windows(8).rposition(|bytes| bytes == head_of_x).unwrap();
    let file = std::fs::File::options().write(true).open(path).unwrap();
    file.write_all_at(b"y", at as u64 + 7).unwrap();
    assert!(matches!(db.put("c", ""), Err(Error::Corrupt(_))));
    assert!(matches!(db.get("x"), Err(Error::Corrupt(_))));
}

#[test]
fn a_damaged_value_in_a_packed_leaf_blocks_no_write_to_its_neighbours() {
    for engine in [EngineKind::NvmInp, EngineKind::NvmCow, EngineKind::NvmLog] {
        let (directory, mut keys) =
            (in_memory(), Vec::from_iter((0..2000).map(|at| noise(at, 16))));
        keys.sort_unstable();
        let db = Options::new().engine(engine).open(&directory).unwrap();
        (0..).zip(&keys).try_for_each(|(at, key)| db.put(key, noise(5000 + at, 100))).unwrap();
        db.close().unwrap();
        let path = directory.path().join("g0.p0.pool");
        let (mut bytes, value) = (std::fs::read(&path).unwrap(), noise(5500, 100));
        let at = bytes.windows(100).rposition(|bytes| bytes == value).unwrap();
        bytes[at] ^= 1;
        std::fs::write(path, bytes).unwrap();

        let db = Db::open(&directory).unwrap();
        for key in keys[440..500].iter().chain(&keys[501..560]) {
            db.put(key, noise(1, 1000)).and_then(|()| db.delete(key)).unwrap();
        }
        assert!(matches!(db.get(&keys[500]), Err(Error::Corrupt(_))), "{engine}");
    }
}

//! Overwrites bytes of a store, then opens, reads, checks and writes it. Any answer will do, but
//! no panic, hang or huge allocation.
//!
//! Under `cfg(nvstore_fuzz)` a checksum depends on its place alone, so the changes get past them to the
//! parsers behind. The first byte of an input picks the engine, and each five after it are a place
//! among the bytes in use and a new value.

#![no_main]

use nvstore::{Db, EngineKind, Options, Result};
use nvstore_emulator::sim::{Image, Sim};
use nvstore_emulator::{Access, Medium};
use nvstore_engine_core::Config;
use std::sync::LazyLock;

/// A crashed store, and the file and offset of each byte worth changing.
struct Victim {
    image: Image,
    places: Vec<(String, usize)>,
}

static VICTIMS: LazyLock<[Victim; 6]> =
    LazyLock::new(|| EngineKind::ALL.map(|engine| build(engine).unwrap()));

fn open(sim: &Sim, engine: EngineKind, access: Access) -> Result<Db> {
    // A bounded store, so that a forged length cannot ask the simulation for terabytes.
    let config = Config { max_size: 16 << 20, ..Config::tiny() };
    Options::new().engine(engine).partitions(2).open_on(sim.storage(access), config)
}

fn write(db: &Db, step: usize) -> Result<()> {
    let key = format!("key{}", step * 37 % 90);
    match step % 8 {
        0 | 5 => db.delete(key).map(drop),
        1 => db.patch(key, 1, [0xAA; 2]).map(drop),
        _ => db.put(key, vec![0xAA; if step % 50 == 2 { 1500 } else { 3 + step % 70 }]),
    }
}

fn build(engine: EngineKind) -> Result<Victim> {
    let sim = Sim::new(Medium::Tmpfs, Image::new());
    let db = open(&sim, engine, Access::ReadWrite)?;
    (0..330).try_for_each(|step| write(&db, step))?;
    db.table("named")?.put("k".repeat(700), "long key")?;
    let (image, mut places) = (sim.image(), Vec::new());
    for (name, bytes) in &image {
        let is_structure = |&at: &usize| {
            bytes[at / 8 * 8..].iter().take(8).any(|byte| ![0, 0xAA, b'k'].contains(byte))
        };
        places.extend((0..bytes.len()).filter(is_structure).map(|at| (name.clone(), at)));
    }
    Ok(Victim { image, places })
}

fn exercise(db: &Db) {
    (0..90).step_by(7).for_each(|key| drop(db.get(format!("key{key}"))));
    let _ = (db.iter().count(), db.iter().rev().count());
    let _ = (db.table_names().is_ok(), db.check(), db.stats());
    (0..60).for_each(|step| drop(write(db, step)));
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&choice, changes)) = input.split_first() else { return };
    let index = usize::from(choice) % VICTIMS.len();
    let (Victim { image, places }, engine) = (&VICTIMS[index], EngineKind::ALL[index]);
    let mut image = image.clone();
    for &[a, b, c, d, value] in changes.as_chunks().0 {
        let (name, at) = &places[u32::from_le_bytes([a, b, c, d]) as usize % places.len()];
        image.get_mut(name).unwrap()[*at] = value;
    }
    let access = if choice < 224 { Access::ReadWrite } else { Access::ReadOnly };
    if let Ok(db) = open(&Sim::new(Medium::Tmpfs, image), engine, access) {
        exercise(&db);
    }
});

//! The embedded library as an application uses it, on every engine.

mod bank;
mod child;
mod corruption;
mod deferred;
mod formats;
mod lifecycle;
mod space;
mod threads;
mod transactions;

use nvstore::{Db, EngineKind, Options, Result, Table};
use nvstore_emulator::room;
use std::collections::BTreeMap;
use std::path::Path;
use tempfile::TempDir;

type Records = Vec<(Vec<u8>, Vec<u8>)>;

/// On tmpfs where there is a roomy one.
fn in_memory() -> TempDir {
    let has_room = room("/dev/shm".as_ref()).is_ok_and(|room| room.free_bytes > 512 << 20);
    has_room.then(|| TempDir::new_in("/dev/shm").ok()).flatten().unwrap_or_else(on_disk)
}

fn on_disk() -> TempDir {
    TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// Runs `test` with each engine and each of these numbers of partitions, in an empty directory.
fn each_shape(partitions: &[usize], mut test: impl FnMut(Options, &Path) -> Result<()>) {
    for (engine, &partitions) in EngineKind::ALL
        .iter()
        .flat_map(|&engine| partitions.iter().map(move |count| (engine, count)))
    {
        println!("{engine} with {partitions} partitions");
        test(Options::new().engine(engine).partitions(partitions), in_memory().path()).unwrap();
    }
}

/// Runs `test` on a new store of each engine, with one partition and with three, and checks it.
fn each_db(mut test: impl FnMut(&Db) -> Result<()>) {
    each_shape(&[1, 3], |options, path| {
        let db = options.open(path)?;
        test(&db).and_then(|()| db.check())
    });
}

fn records(table: &Table) -> Records {
    table.iter().collect::<Result<_>>().unwrap()
}

/// Every file of a directory, by name.
fn files(path: &Path) -> BTreeMap<String, Vec<u8>> {
    let file = |entry: std::fs::DirEntry| {
        (entry.file_name().into_string().unwrap(), std::fs::read(entry.path()).unwrap())
    };
    path.read_dir().unwrap().map(|entry| file(entry.unwrap())).collect()
}

/// Bytes that do not compress, and differ for each seed.
fn noise(seed: u64, len: usize) -> Vec<u8> {
    let words = (0u64..).map(|index| {
        nvstore_engine_core::checksum(&index.to_le_bytes(), seed).wrapping_mul(2 * seed + 1)
    });
    words.flat_map(u64::to_le_bytes).take(len).collect()
}

/// A number that the environment can raise for a long run.
fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

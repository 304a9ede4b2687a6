//! Where the benchmarks keep their stores, and how long they run.

use criterion::Criterion;
use nvstore_emulator::{Access, Storage, room};
use std::path::PathBuf;
use std::time::Duration;
use tempfile::TempDir;

/// A fresh folder in `NVSTORE_BENCH_DIR`, or else in tmpfs if that has room, or else on disk.
pub fn folder() -> TempDir {
    let shared = PathBuf::from("/dev/shm");
    let has_room = room(&shared).is_ok_and(|room| room.free_bytes >= 1 << 30);
    let chosen = std::env::var_os("NVSTORE_BENCH_DIR").map(PathBuf::from);
    let place = chosen.or(has_room.then_some(shared)).unwrap_or_else(std::env::temp_dir);
    TempDir::with_prefix_in("nvstore-", place).expect("the benchmark directory is writable")
}

pub fn storage(folder: &TempDir) -> Storage {
    Storage::open(folder.path(), Access::ReadWrite).unwrap()
}

/// About a second for each benchmark. Criterion's own flags make that longer.
pub fn brief() -> Criterion {
    eprintln!("medium: {}", storage(&folder()).medium());
    Criterion::default()
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_millis(700))
        .sample_size(10)
        .nresamples(10_000)
}

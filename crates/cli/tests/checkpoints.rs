//! A cell can put each engine at a known distance from its checkpoint.

use nvstore_emulator::{Access, Storage};
use nvstore_engine_core::Config;
use nvstore_engine_core::journal::Recovery;
use nvstore_ycsb::{Cell, Control, Skew, Workload, recover, run};
use std::path::Path;
use tempfile::TempDir;

/// The writes that a recovery would replay.
fn logged(directory: &Path, engine: &str) -> u64 {
    let storage = Storage::open(directory.join("partition-0"), Access::ReadOnly).unwrap();
    let magic = format!("nvs-{engine}\0").as_bytes().try_into().unwrap();
    let (recovery, mut writes) = (Recovery::begin(&storage, &Config::tiny(), magic).unwrap(), 0);
    let count = |_: nvstore_engine_core::journal::Op| {
        writes += 1;
        Ok(())
    };
    recovery.replay(count).unwrap();
    writes
}

#[test]
fn the_log_holds_exactly_the_writes_since_the_checkpoint() {
    let [_, _, balanced, _] = Workload::paper(Skew::Low);
    for (engine, writes) in nvstore::ENGINES.iter().flat_map(|one| [(one, 0), (one, 150)]) {
        // So small that 150 writes would otherwise set off several checkpoints.
        let cell = Cell {
            config: Config::tiny(),
            group_commit: 25,
            since_checkpoint: Some(writes),
            ..Cell::new(balanced.clone(), 20, 50)
        };
        let (directory, control) = (TempDir::new().unwrap(), Control::default());
        run(engine, &cell, directory.path(), control).unwrap();
        for resumes in 0..2 {
            let mut recovered = recover(engine, &cell, directory.path(), resumes).unwrap();
            recovered.verify(control).unwrap();
            recovered.resume(control).unwrap();
            drop(recovered);
            if ["inp", "log"].contains(&engine.name) {
                assert_eq!(logged(directory.path(), engine.name), writes, "{}", engine.name);
            }
        }
    }
}

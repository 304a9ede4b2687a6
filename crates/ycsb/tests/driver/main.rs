//! The driver measures a sound engine and catches flawed ones.

mod journal;

use journal::{DROPS_UPDATES, FORGETS_UPDATES, INVENTS_A_KEY, SOUND, VOLATILE, journal};
use nvstore_emulator::Profile;
use nvstore_engine_core::{Capabilities, EngineSpec};
use nvstore_ycsb::{
    Cell, Control, Device, Error, Lengths, Mix, Phase, Result, Row, Skew, Updates, Workload,
    recover, run,
};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use tempfile::TempDir;

fn cell(workload: &str) -> Cell {
    Cell { group_commit: 50, ..Cell::new(Workload::named(workload, Skew::Low).unwrap(), 100, 300) }
}

fn row(engine: EngineSpec, cell: &Cell) -> Result<Row> {
    Ok(run(&engine, cell, TempDir::new().unwrap().path(), Control::default())?.row)
}

/// Runs, then recovers and resumes twice, verifying each time.
fn run_and_recover(engine: EngineSpec, cell: &Cell) -> Result<Row> {
    let (directory, control) = (TempDir::new().unwrap(), Control::default());
    let row = run(&engine, cell, directory.path(), control)?.row;
    for resumes in 0..3 {
        let mut recovered = recover(&engine, cell, directory.path(), resumes)?;
        recovered.verify(control)?;
        recovered.resume(control)?;
    }
    Ok(row)
}

#[test]
fn every_preset_verifies_before_and_after_recovery() {
    for (name, threads) in Workload::NAMES.into_iter().zip([1, 3].into_iter().cycle()) {
        let row = run_and_recover(journal::<SOUND>(), &Cell { threads, ..cell(name) }).unwrap();
        assert!(row.ops_per_sec > 0.0 && row.p50_ns > 0, "{name}");
        assert!(row.p50_ns <= row.p99_ns && row.p99_ns <= row.p999_ns, "{name}");
        assert!(row.payload_bytes >= 100 * 1008 && row.footprint_bytes > row.payload_bytes);
    }
}

#[test]
fn fields_of_uneven_length_verify_under_both_kinds_of_update() {
    for (updates, zipfian) in [(Updates::OneField, false), (Updates::WholeTuple, true)] {
        let mut cell = cell("f");
        cell.workload.updates = updates;
        cell.workload.schema.field_lengths = Lengths { min: 1, max: 30, zipfian };
        let payload = run_and_recover(journal::<SOUND>(), &cell).unwrap().payload_bytes;
        assert!((100 * 40..100 * 250).contains(&payload), "{payload}");
    }
}

#[test]
fn the_load_is_not_counted_and_a_group_shares_one_fence() {
    let reads = row(journal::<SOUND>(), &cell("read-only")).unwrap();
    assert_eq!((reads.stores, reads.fences, reads.stall_ns_per_op), (0, 0, 0.0));
    for (group_commit, fences) in [(1, 300), (7, 43), (1000, 1)] {
        let mut cell = Cell { group_commit, ..cell("balanced") };
        cell.workload.mix = Mix { update: 1.0, ..Mix::default() };
        assert_eq!(row(journal::<SOUND>(), &cell).unwrap().fences, fences);
    }
}

#[test]
fn counts_and_stall_depend_on_the_seed_and_not_on_the_host() {
    let counts = |seed, device| {
        let row = row(journal::<SOUND>(), &Cell { seed, device, threads: 2, ..cell("a") }).unwrap();
        (row.loads, row.stores, row.flushes, row.fences, row.stall_ns_per_op)
    };
    let dram =
        |host_ns| Device::emulated("dram", host_ns, |ns| Profile::named("dram", ns).unwrap());
    let expected = counts(1, Device::host());
    assert_eq!(counts(1, Device::host()), expected);
    assert_eq!(counts(1, dram(90.0)), expected);
    assert_eq!(counts(1, dram(400.0)), expected);
    assert_ne!(counts(2, Device::host()), expected);
}

#[test]
fn flawed_engines_are_caught() {
    let cell = cell("balanced");
    assert!(matches!(row(journal::<DROPS_UPDATES>(), &cell), Err(Error::Mismatch(_))));
    assert!(matches!(row(journal::<INVENTS_A_KEY>(), &cell), Err(Error::Mismatch(_))));
    assert!(matches!(row(journal::<VOLATILE>(), &cell), Err(Error::Untraced)));
    assert!(row(journal::<FORGETS_UPDATES>(), &cell).is_ok());
    assert!(matches!(
        run_and_recover(journal::<FORGETS_UPDATES>(), &cell),
        Err(Error::Mismatch(_))
    ));
}

#[test]
fn only_work_that_needs_a_missing_capability_is_skipped() {
    let bare = EngineSpec { capabilities: Capabilities::default(), ..journal::<SOUND>() };
    assert!(matches!(row(bare, &cell("e")), Err(Error::Skipped("scans"))));
    assert!(row(bare, &cell("a")).is_ok());
}

#[test]
fn progress_is_reported_until_the_run_is_cancelled() {
    let (cancel, seen) = (AtomicBool::new(false), Mutex::new(Vec::new()));
    let progress = |phase, percent| {
        seen.lock().unwrap().push((phase, percent));
        cancel.store(phase == Phase::Counting, Ordering::Relaxed);
    };
    let (control, directory) = (Control { cancel: &cancel, progress: &progress }, TempDir::new());
    let outcome = run(&journal::<SOUND>(), &cell("a"), directory.unwrap().path(), control);
    assert!(matches!(outcome, Err(Error::Cancelled)));
    let expected = [Phase::Loading, Phase::Counting].map(|phase| [(phase, 0), (phase, 100)]);
    assert_eq!(*seen.lock().unwrap(), expected.concat());
}

#[test]
fn wear_compares_the_device_with_what_was_asked() {
    let mut cell = Cell { wear: true, ..cell("balanced") };
    cell.workload.mix = Mix { update: 1.0, ..Mix::default() };
    for (updates, asked) in [(Updates::OneField, 100), (Updates::WholeTuple, 1000)] {
        cell.workload.updates = updates;
        let row = row(journal::<SOUND>(), &cell).unwrap();
        assert_eq!(row.written_payload_bytes, 300 * asked);
        // It appends 1,016 bytes for each, in two writes, so a line can be stored three times.
        let written = row.write_amplification.unwrap() * asked as f64;
        assert!((written - 1016.0).abs() < 64.0 / 300.0, "{written}");
        assert_eq!(row.hottest_line_writes, Some(3));
    }
    let reads = row(journal::<SOUND>(), &self::cell("read-only")).unwrap();
    assert_eq!((reads.write_amplification, reads.hottest_line_writes), (None, None));
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn the_probes_delay_is_split_by_who_caused_it() {
    let split = |profile: Profile| {
        let device = Device::emulated("slow", 0.0, |_| profile.clone());
        let cell = Cell { time_split: true, group_commit: 1, device, ..cell("write-heavy") };
        let directory = TempDir::new_in("/dev/shm").unwrap();
        run(&journal::<SOUND>(), &cell, directory.path(), Control::default())
            .unwrap()
            .row
            .time_split
    };
    let fast = Profile::with_latency(0.0, 1e4);
    let syncs = split(Profile { persist_ns: 5e5, ..fast.clone() });
    assert!(syncs.recovery_share > syncs.other_share, "{syncs:?}");
    // Its writes are those of an outside engine.
    let writes = split(Profile {
        write_gb_per_sec: 0.01,
        internal_line_bytes: 4096,
        write_buffer_bytes: 4096,
        ..fast
    });
    assert!(writes.other_share > writes.recovery_share, "{writes:?}");
    assert_eq!((writes.storage_share, writes.index_share), (Some(0.0), Some(0.0)));
}

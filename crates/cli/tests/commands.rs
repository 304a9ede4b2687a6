//! The `nvstore` binary, run as a user runs it.

use assert_cmd::assert::OutputAssertExt;
use serde_json::Value;
use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use tempfile::TempDir;

/// Small enough to be quick on a disk.
const SMALL: &str = "--records 200 --ops 100";

fn nvstore(arguments: &str, directory: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_nvstore"));
    command.args(arguments.split_whitespace()).current_dir(directory);
    command
}

fn stdout(arguments: &str, directory: &Path) -> String {
    let success = nvstore(arguments, directory).assert().success();
    String::from_utf8(success.get_output().stdout.clone()).unwrap()
}

fn rows(arguments: &str, directory: &Path) -> Vec<Value> {
    serde_json::from_str(&stdout(&format!("{arguments} --format json"), directory)).unwrap()
}

fn names_in(directory: &Path) -> Vec<String> {
    let name = |entry: std::io::Result<fs::DirEntry>| entry.unwrap().file_name().into_string();
    fs::read_dir(directory).unwrap().map(|entry| name(entry).unwrap()).collect()
}

#[test]
fn bench_measures_every_engine_and_leaves_the_directory_as_it_was() {
    let home = TempDir::new().unwrap();
    fs::write(home.path().join("mine.txt"), "keep").unwrap();
    let rows = rows(&format!("bench {SMALL} --threads 2 --dir ."), home.path());

    let engines = Vec::from_iter(rows.iter().map(|row| row["engine"].as_str().unwrap()));
    assert_eq!(engines, nvstore::ENGINES.map(|engine| engine.name));
    let positive = "ops_per_sec p50_ns p99_ns p999_ns stores fences footprint_bytes recovery_ms";
    for row in &rows {
        assert!(positive.split(' ').all(|field| row[field].as_f64().unwrap() > 0.0), "{row}");
        assert!(row["loads"].is_u64() && row["flushes"].is_u64(), "{row}");
        assert_eq!((&row["workload"], &row["profile"]), (&"balanced".into(), &"dram".into()));
        assert_eq!(row["payload_bytes"], 200 * 1008);
    }
    assert_eq!(names_in(home.path()), ["mine.txt"]);
    assert_eq!(fs::read(home.path().join("mine.txt")).unwrap(), b"keep");
}

#[test]
fn counts_repeat_for_a_seed_whether_or_not_the_probe_delays() {
    let home = TempDir::new().unwrap();
    let counts = |flags: &str| {
        let rows = rows(&format!("bench --records 3000 --ops 200 --dir . {flags}"), home.path());
        let counts = |row: &Value| ["loads", "stores", "flushes", "fences"].map(|n| row[n].clone());
        Vec::from_iter(rows.iter().map(counts))
    };
    let first = counts("--seed 5");
    assert_eq!(counts("--seed 5 --profile low"), first);
    assert_ne!(counts("--seed 6"), first);
}

#[test]
fn the_table_states_the_medium_and_a_new_directory_goes_again() {
    let home = TempDir::new().unwrap();
    let flags = "--engine NVM-InP --workload e,f --commit undo --hierarchy hybrid --dir new/deep";
    let table = stdout(&format!("bench {SMALL} {flags}"), home.path());
    assert!(table.starts_with("Medium: ") && table.contains("commit survives"), "{table}");
    assert!(table.contains("hybrid, undo commit"), "{table}");
    assert_eq!(table.lines().filter(|line| line.starts_with("nvm-inp ")).count(), 2, "{table}");
    assert!(names_in(home.path()).is_empty());
}

#[test]
fn a_profile_file_is_emulated_and_its_name_stays_text_in_csv() {
    let home = TempDir::new().unwrap();
    fs::write(home.path().join("=slow.toml"), "random_read_ns = 5000").unwrap();
    let flags = "--engine nvm-inp --profile =slow.toml --format csv --dir .";
    let csv = stdout(&format!("bench {SMALL} {flags}"), home.path());
    let lines = Vec::from_iter(csv.lines());
    assert!(lines[0].starts_with("engine,workload,profile,ops_per_sec,p50_ns,"), "{csv}");
    assert!(lines[1].starts_with("nvm-inp,balanced,'=slow.toml,"), "{csv}");
    assert!(lines.len() == 2 && lines[1].contains(",5000.0,"), "{csv}");
}

#[test]
fn bad_input_gets_one_line_with_the_cause_and_the_choices() {
    let home = TempDir::new().unwrap();
    fs::write(home.path().join("broken.toml"), "base = 'cxl'\noverlap = 0").unwrap();
    for (arguments, code, cause) in [
        ("bench --engine btree", 2, "unknown engine \"btree\"; choose from inp, cow"),
        ("bench --workload g", 2, "unknown workload \"g\"; choose from read-only"),
        ("bench --skew mid", 2, "choose from low, high"),
        ("bench --hierarchy flat", 2, "choose from nvm-only, hybrid"),
        ("bench --commit never", 2, "choose from undo"),
        ("bench --format xml", 2, "table, json, csv"),
        ("bench --records 0", 2, "'--records <N>': 0 is not in 1.."),
        ("bench --ops -1", 2, "'--ops <N>'"),
        ("bench --threads 0", 2, "threads is 0; use 1 to 256"),
        ("bench --group-commit 0", 2, "group-commit is 0; use 1 to"),
        ("bench --records 2 --threads 3", 2, "3 threads cannot share 2 records"),
        ("bench --memory 25", 2, "a size such as 64MiB"),
        ("bench --engin inp", 2, "'--engine'"),
        ("bench --profile flash", 2, "unknown profile \"flash\"; choose from dram, low"),
        ("calibrate --profile broken.toml", 2, "broken.toml, line 2: overlap is 0; use 1 to"),
        ("bench --dir broken.toml", 1, "cannot write in broken.toml: it is not a directory"),
        ("bench --dir broken.toml/below", 1, "give --dir a writable directory"),
        ("bench --dir . --records 4000000000 --ops 4000000000", 1, "use fewer --records"),
    ] {
        let failure = nvstore(arguments, home.path()).assert().code(code).stdout("");
        let message = String::from_utf8_lossy(&failure.get_output().stderr);
        assert!(message.starts_with("error: ") && message.contains(cause), "{message}");
        assert_eq!(message.lines().count(), 1, "{message}");
    }
    assert_eq!(names_in(home.path()), ["broken.toml"]);
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let (home, (reader, writer)) = (TempDir::new().unwrap(), std::io::pipe().unwrap());
    drop(reader);
    let mut bench = nvstore(&format!("bench {SMALL} --engine cow --dir ."), home.path());
    bench.stderr(writer.try_clone().unwrap()).stdout(writer).assert().success();
}

/// Starts a run that would take minutes, and waits until its worker has made a store.
fn start_long_run(home: &Path) -> Child {
    let arguments = "bench --engine cow --records 100 --ops 3000000 --update tuple --dir .";
    let mut command = nvstore(arguments, home);
    // A terminal signals a whole process group.
    command.process_group(0);
    let mut bench = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(bench.stderr.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().starts_with("[1/1]")));
    while !names_in(home).iter().any(|name| home.join(name).join("partition-0").exists()) {
        assert!(bench.try_wait().unwrap().is_none());
        std::thread::yield_now();
    }
    bench
}

#[test]
fn a_signal_leaves_no_files_and_no_worker() {
    for (signal, code) in [("INT", Some(130)), ("TERM", Some(130)), ("KILL", None)] {
        let home = TempDir::new().unwrap();
        let mut bench = start_long_run(home.path());
        let kill = format!("kill -s {signal} -- -{}", bench.id());
        Command::new("sh").args(["-c", &kill]).assert().success();
        // The worker shares this pipe, so it ends only when both processes have.
        bench.stderr.take().unwrap().read_to_end(&mut Vec::new()).unwrap();
        assert_eq!(bench.wait().unwrap().code(), code);
        assert!(names_in(home.path()).is_empty(), "after SIG{signal}");
    }
}

#[test]
fn calibrate_shows_targets_and_says_where_the_host_is_too_slow() {
    let home = TempDir::new().unwrap();
    fs::write(home.path().join("instant.toml"), "random_read_ns = 0.01").unwrap();
    let rows = rows("calibrate --profile high,instant.toml", home.path());
    let figure = |row: usize, field: &str| rows[row][field].as_f64().unwrap();
    assert!((figure(0, "target_read_ns") / figure(0, "host_read_ns") - 8.0).abs() < 1e-9);
    assert!(figure(0, "measured_read_ns") > 0.0 && figure(0, "measured_write_gb_per_sec") > 0.0);
    assert!(rows[1]["note"].as_str().unwrap().starts_with("the host reads"));
}

//! The example's outside engine under the conformance suite and every command.
//!
//! Measurements run in children of the current executable, so this has a `main` of its own. In a
//! child it is the command line.

#[path = "../../../examples/seventh-engine/src/lib.rs"]
mod seventh_engine;

use assert_cmd::Command;
use nvstore_crash::conformance::{Place, check};
use nvstore_emulator::Medium;
use nvstore_engine_core::Config;
use serde_json::Value;
use seventh_engine::{APPEND_LOG, BUGGY};
use std::process::ExitCode;
use std::{env, fs};

const IS_CHILD: &str = "NVSTORE_TEST_CHILD";

const STUDY: &str = "\
repetitions = 1
settings = { records = 100, ops = 50 }
axes = { workload = ['balanced', 'e'], engine = ['nvm-inp', 'append-log'] }
";

fn main() -> ExitCode {
    if env::var_os(IS_CHILD).is_some() {
        return nvstore_cli::main(&[&nvstore::ENGINES[..], &[APPEND_LOG, BUGGY]].concat());
    }
    let place = Place::Simulated(Medium::Tmpfs);
    assert_eq!(check(&APPEND_LOG, &Config::default(), place, 10, 1), Ok(()));

    let home = tempfile::tempdir().unwrap();
    let run = |arguments: &str| {
        let mut command = Command::new(env::current_exe().unwrap());
        command.env(IS_CHILD, "1").current_dir(&home).args(arguments.split(' ')).assert()
    };
    run("bench --engine append-log --records 100 --ops 50 --dir .").success();
    run("crash --engine append-log --ops 40").success();
    run("crash --engine append-log-buggy --ops 40").code(1);

    fs::write(home.path().join("s.toml"), STUDY).unwrap();
    run("study s.toml --out out --dir .").success();
    let read = |name| fs::read_to_string(home.path().join("out").join(name)).unwrap();
    let rows: Vec<Value> = serde_json::from_str(&read("results.json")).unwrap();
    assert!(rows[1]["engine"] == "append-log" && rows[1]["stores"].as_u64() > Some(0));
    assert!(read("charts/study-1-ops-per-sec.svg").contains("append-log"));
    assert!(read("report.html").contains("Skipped: append-log: the engine has no scans"));
    ExitCode::SUCCESS
}

//! A seeded slice of every mode of `nvstore crash`, on all six engines.

use assert_cmd::assert::OutputAssertExt;
use serde_json::Value;
use std::process::Command;

fn crash(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_nvstore"));
    command.arg("crash").args(arguments.split_whitespace());
    command
}

fn rows(command: &mut Command) -> Vec<Value> {
    let success = command.args(["--format", "json"]).assert().success();
    serde_json::from_slice(&success.get_output().stdout).unwrap()
}

fn assert_sound(rows: &[Value], least_states: u64) {
    assert_eq!(rows.len(), 6);
    for row in rows {
        assert_eq!(row["violations"], 0, "{row}");
        assert!(row["states"].as_u64().unwrap() >= least_states, "{row}");
        assert!(
            row["crash_points"].as_u64().unwrap() > 0 && row["states_per_sec"].is_f64(),
            "{row}"
        );
    }
}

#[test]
fn power_cuts_lose_nothing() {
    let rows = rows(&mut crash("--ops 120"));
    assert_sound(&rows, 1000);
    assert!(rows.iter().all(|row| row["reached"]["crash in recovery"].as_u64().unwrap() > 0));
}

#[test]
fn faults_give_right_data_or_typed_errors() {
    assert_sound(&rows(&mut crash("--mode fault --ops 100")), 500);
}

#[test]
fn kills_lose_nothing_and_leave_no_files() {
    let directory = tempfile::tempdir().unwrap();
    assert_sound(&rows(crash("--mode kill --kills 40 --dir").arg(directory.path())), 20);
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);
}

#[test]
fn the_audit_catches_every_site() {
    let rows = rows(&mut crash("--audit --ops 400 --engine cow,inp,nvm-inp"));
    assert!(rows.len() > 20 && rows.iter().all(|row| row["caught"] == true), "{rows:?}");
}

#[test]
fn an_episode_replays_the_same() {
    let states = || rows(&mut crash("--replay nvm-cow:power:disk:undo:7:30"))[0]["states"].clone();
    assert_eq!(states(), states());
}

#[test]
fn misuse_names_its_cause() {
    for (arguments, cause) in [
        ("--mode cut", "power, kill, fault"),
        ("--ops 0", "--ops"),
        ("--replay 17", "not a replay id"),
        ("--replay lmdb:power:disk:undo:7:30", "unknown engine"),
    ] {
        let failure = crash(arguments).assert().code(2);
        let message = String::from_utf8_lossy(&failure.get_output().stderr).into_owned();
        assert!(message.contains(cause) && message.lines().count() == 1, "{message}");
    }
}

//! `nvstore study`, run as a user runs it.

use assert_cmd::assert::OutputAssertExt;
use serde_json::Value;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use tempfile::TempDir;

const TINY: &str = "\
title = '<b>Tiny</b>'
repetitions = 2
[settings]
preset = 'paper'
records = 200
ops = 100
[axes]
group_commit = [4, 50]
engine = ['INP', 'nvm-inp']
";

fn home(study: &str) -> TempDir {
    let home = TempDir::new().unwrap();
    fs::write(home.path().join("s.toml"), study).unwrap();
    home
}

fn study(arguments: &str, home: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_nvstore"));
    command.arg("study").args(arguments.split_whitespace()).current_dir(home);
    command
}

/// Standard output and error, after checking the exit code.
fn run(arguments: &str, home: &TempDir, code: i32) -> (String, String) {
    let output = study(arguments, home.path()).assert().code(code).get_output().clone();
    (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

fn rows(json: &str) -> Vec<Value> {
    serde_json::from_str(json).unwrap()
}

fn read(home: &TempDir, name: &str) -> String {
    fs::read_to_string(home.path().join(name)).unwrap()
}

#[test]
fn a_study_file_is_sharded_merged_reported_and_compared() {
    let home = home(TINY);
    run("s.toml --shard 1/2 --out one --dir .", &home, 0);
    assert!(run("s.toml --merge one --out all", &home, 1).1.contains("4 of 8 cells are missing"));
    assert!(read(&home, "all/report.html").contains("Incomplete: 4 of 8"));
    run("s.toml --shard 2/2 --out two --dir .", &home, 0);
    run("s.toml --merge one two --out all", &home, 0);

    let results = rows(&read(&home, "all/results.json"));
    assert_eq!(results.len(), 8);
    for row in &results {
        assert!(row["ops_per_sec"].as_f64().unwrap() > 0.0);
        assert_eq!(row["repetition_seed"], row["repetition"].as_u64().unwrap() + 1);
        assert_eq!((&row["update"], &row["hash_path"]), (&"tuple".into(), &false.into()));
        assert!(["version", "medium", "os"].iter().all(|fact| row[fact].is_string()));
        assert!(
            row["cache_bytes"].as_u64().unwrap() * 32 <= row["payload_bytes"].as_u64().unwrap()
        );
    }
    // The axis wins over the preset's own group.
    assert!(results[0]["fences"].as_u64() > results[2]["fences"].as_u64());
    let report = read(&home, "all/report.html");
    assert!(report.contains("<h1>&lt;b&gt;Tiny") && !report.contains("Incomplete"));
    assert_eq!(report.matches("<figure").count(), 4);
    assert_eq!(read(&home, "all/charts/study-1-ops-per-sec.csv").lines().count(), 5);

    let compared = rows(&run("compare all all --format json", &home, 0).0);
    assert_eq!(Vec::from_iter(compared.iter().map(|row| &row["verdict"])), ["within noise"; 4]);
    assert!(run("s.toml --seed 9 --out all", &home, 1).1.contains("seed is 1 there and 9 here"));
    assert!(run("engines --quick --out all", &home, 1).1.contains("holds other results"));
}

#[test]
fn a_killed_study_resumes() {
    let home = home(TINY);
    let mut child =
        study("s.toml --out out --dir .", home.path()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.starts_with("[3/8]")));
    child.kill().unwrap();
    child.wait().unwrap();

    let files =
        fs::read_dir(home.path().join("out/cells")).unwrap().map(|entry| entry.unwrap().path());
    let kept = Vec::from_iter(files.filter(|path| path.extension().is_some()));
    let contents = || Vec::from_iter(kept.iter().map(|path| fs::read(path).unwrap()));
    let before = contents();
    let notes = run("s.toml --out out --dir .", &home, 0).1;
    assert!(kept.len() >= 2 && notes.contains(&format!("{} of 8 cells are already", kept.len())));
    assert_eq!(contents(), before);
    let results = rows(&read(&home, "out/results.json"));
    assert_eq!(results.len(), 8);
    assert!(results.iter().all(|row| row["host_read_ns"] == results[0]["host_read_ns"]));
}

#[test]
fn a_broken_file_is_refused_with_its_line_before_anything_is_made() {
    let figure = |body| format!("[axes]\nops = [1, 2]\n[[figure]]\n{body}");
    for (text, message) in [
        ("", "s.toml: there is nothing to sweep"),
        ("\n[axes\n", "s.toml, line 2: "),
        ("titel = 'x'", "line 1: unknown field `titel`"),
        ("repetitions = 0", "line 1: repetitions is 0; use 1 to"),
        ("[axes]\n\nengines = ['inp']", "line 3: unknown setting \"engines\"; choose from engine"),
        ("[axes]\nengine = ['inp', 'btree']", "line 2: unknown engine \"btree\"; choose from inp"),
        ("[axes]\nengine = ['inp', 'Inp']", "line 2: engine has \"inp\" twice"),
        ("[axes]\nskew = []", "line 2: skew has no values"),
        ("[axes]\nnode_size = [512, 100]", "line 2: node_size is 100; use a whole number from 256"),
        ("[axes]\ncache = ['3MiB']", "line 2: cache is \"3MiB\"; use a power of two"),
        ("[axes]\nprofile = ['no.toml']", "line 2: unknown profile \"no.toml\""),
        ("[settings]\nops = 5\n[axes]\nops = [1]", "line 4: ops is in both"),
        ("[settings]\nops = [1, 2]\n[axes]\nseed = [1]", "line 2: ops has several values"),
        ("[axes]\nthreads = [1, 8]\nrecords = [4]", "s.toml: 8 threads cannot share 4 records"),
        ("repetitions = 999\n[axes]\nworkload = 'all'", "s.toml: its axes make 59940 cells"),
        (&figure("measure = 'speed'"), "line 4: unknown measure \"speed\""),
        (&figure("measure = 'recovery_ms'"), "line 4: recovery_ms is measured only if"),
        (&figure("measure = 'p99_ns'\nx = 'skew'"), "line 5: \"skew\" is not swept"),
    ] {
        let home = home(text);
        let (_, error) = run("s.toml --out out", &home, 2);
        assert!(error.contains(message), "{text:?} gave {error}");
        assert!(!home.path().join("out").exists());
    }
}

#[test]
fn a_file_means_the_same_however_it_was_saved_but_not_after_its_profile_changes() {
    let list = |home: &TempDir| run("s.toml --list", home, 0).0;
    let windows = format!("\u{feff}{}", TINY.replace('\n', "\r\n").replace("200", "2e2"));
    assert_eq!(list(&home(&windows)), list(&home(TINY)));

    let home = home("[axes]\nprofile = ['slow.toml']");
    let [fast, slow] = [500, 900].map(|ns| {
        fs::write(home.path().join("slow.toml"), format!("random_read_ns = {ns}")).unwrap();
        list(&home)
    });
    assert_ne!(fast, slow);
}

#[test]
fn a_sweep_over_sizes_keeps_one_cache() {
    let home = home("[axes]\nrecords = [4200, 100000]");
    let cells = rows(&run("s.toml --list --format json", &home, 0).0);
    assert!(cells.iter().all(|cell| cell["scaled_cache_bytes"] == 128 << 10));
}

#[test]
fn the_papers_study_plans_its_grid_and_judges_nothing_without_results() {
    let home = home(include_str!("../../../examples/group-commit.toml"));
    assert_eq!(rows(&run("s.toml --list --format json", &home, 0).0).len(), 3 * 4 * 2 * 4);

    let cells = rows(&run("engines --full --list --format json", &home, 0).0);
    let is_grid =
        |row: &&Value| row["cell"].as_str().unwrap().starts_with("throughput #1 preset=paper");
    assert_eq!(cells.iter().filter(is_grid).count(), 6 * 4 * 2 * 3);
    assert!(cells.iter().all(|row| row["records"] == 2_000_000 && row["threads"] == 8));

    let claims = rows(&run("engines --merge --out out --format json", &home, 1).0);
    assert_eq!(Vec::from_iter(claims.iter().map(|claim| &claim["verdict"])), ["not measured"; 8]);
}

#[test]
fn a_shard_of_the_loc_study_is_simulated_and_reported() {
    let home = home("");
    let cells = rows(&run("loc --quick --list --format json", &home, 0).0);
    let has = |key: &str, value: Value| cells.iter().any(|cell| cell[key] == value);
    assert!(has("protocol", "LOC-Kiln".into()) && has("commit", "speculative:16".into()));
    assert!(has("degree", 32.into()) && has("latency_ns", 1000.into()));
    assert!(run("loc --engine inp", &home, 2).1.contains("an engine with commit protocols"));

    // The fifth cell is LOC-WAL on the B+tree.
    run(&format!("loc --quick --shard 5/{} --out out --dir .", cells.len()), &home, 0);
    run("loc --quick --merge --out out", &home, 1);
    let results = rows(&read(&home, "out/results.json"));
    assert_eq!((results.len(), &results[0]["protocol"]), (1, &"LOC-WAL".into()));
    let number = |key: &str| results[0][key].as_f64().unwrap();
    assert!((0.1..1.0).contains(&number("throughput")) && number("coalesced") > 0.0);
    let claims = rows(&read(&home, "out/claims.json"));
    assert!(!claims.is_empty() && claims.iter().all(|claim| claim["verdict"] == "not measured"));
}

#[test]
fn a_trace_is_checked_before_anything_runs_and_names_its_cells() {
    let home = home("");
    let list = |trace: &str, code| {
        fs::write(home.path().join("t.csv"), trace).unwrap();
        run("tiering --quick --list --format json --trace t.csv", &home, code)
    };
    let [one, other] = ["1,h,0,Read,0,512,1", "1,h,0,Write,0,512,1"].map(|trace| list(trace, 0).0);
    assert_ne!(rows(&one).last().unwrap()["trace"], rows(&other).last().unwrap()["trace"]);
    assert!(list("1,h,0,Read,0,512,1\n1,h,0,Read,x,512,1", 2).1.contains("t.csv, line 2"));
    assert!(run("loc --list --trace t.csv", &home, 2).1.contains("only the study `tiering`"));
}

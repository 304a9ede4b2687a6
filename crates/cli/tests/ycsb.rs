//! `nvstore ycsb`, run as a user of YCSB runs it.

use assert_cmd::assert::OutputAssertExt;
use std::collections::HashMap;
use std::fs;
use std::process::Command;
use tempfile::TempDir;

/// Every kind of operation.
const MIXED: &str = "workload=site.ycsb.workloads.CoreWorkload\nrecordcount=60\noperationcount=200\n\
    readproportion=1\nupdateproportion=1\ninsertproportion=1\nscanproportion=1\n\
    readmodifywriteproportion=1\nmaxscanlength=5\nrequestdistribution=latest\nmongodb.url=none\n";

struct Home(TempDir);

impl Home {
    fn new() -> Self {
        let home = Self(TempDir::new().unwrap());
        home.write("mixed", MIXED);
        home
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), contents).unwrap();
    }

    /// Standard output and standard error.
    fn exits(&self, code: i32, arguments: &str) -> (String, String) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_nvstore"));
        let ran = command.args(arguments.split(' ')).current_dir(&self.0).assert().code(code);
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        (text(&ran.get_output().stdout), text(&ran.get_output().stderr))
    }

    fn ycsb(&self, arguments: &str) -> String {
        self.exits(0, &format!("ycsb {arguments}")).0
    }

    /// The values by `[SECTION], Metric`.
    fn results(&self, arguments: &str) -> HashMap<String, f64> {
        let parse = |line: &str| {
            let (name, value) = line.rsplit_once(", ").unwrap();
            (name.into(), value.parse().unwrap())
        };
        self.ycsb(arguments).lines().map(parse).collect()
    }

    fn refuses(&self, code: i32, arguments: &str, cause: &str) {
        let (out, error) = self.exits(code, &format!("ycsb {arguments}"));
        assert!(out.is_empty() && error.contains(cause), "{arguments}: {error}");
    }
}

#[test]
fn every_engine_loads_and_then_runs_with_other_threads() {
    let home = Home::new();
    for engine in nvstore::ENGINES.map(|engine| engine.name) {
        let common = format!("-P mixed --dir {engine} -p fieldlengthdistribution=uniform");
        let load = home.results(&format!("load {engine} {common} -threads 2 --partitions 2"));
        assert_eq!((load["[INSERT], Operations"], load["[INSERT], Return=OK"]), (60.0, 60.0));

        let run = home.results(&format!("run {common} -threads 3 -p dataintegrity=true"));
        let count = |section: &str| run[&format!("[{section}], Operations")];
        let calls: f64 = ["READ", "UPDATE", "INSERT", "SCAN"].map(count).iter().sum();
        assert_eq!(calls - count("READ-MODIFY-WRITE"), 200.0, "{engine}");
        assert_eq!(count("VERIFY"), count("READ"));
        assert!(run["[OVERALL], Throughput(ops/sec)"] > 0.0 && run["[OVERALL], RunTime(ms)"] > 0.0);
        assert!(run["[SCAN], 95thPercentileLatency(us)"] <= run["[SCAN], MaxLatency(us)"]);
        // The run's inserts stay, and can be named.
        home.ycsb(&format!("run {common} -p recordcount={}", 60.0 + count("INSERT")));
    }
}

#[test]
fn a_trace_has_the_keys_of_the_reference_client() {
    let home = Home::new();
    let load = home.ycsb("trace -load -p recordcount=2");
    assert_eq!(load, "INSERT user6284781860667377211\nINSERT user8517097267634966620\n");
    let part = "-p recordcount=9 -p insertstart=4 -p insertcount=2 -p insertorder=ordered -p zeropadding=2";
    assert_eq!(home.ycsb(&format!("trace -load {part}")), "INSERT user04\nINSERT user05\n");
    let reads = "-p requestdistribution=sequential -p updateproportion=0 -p operationcount=3";
    assert_eq!(
        home.ycsb(&format!("trace {part} {reads}")),
        "READ user04\nREAD user05\nREAD user04\n"
    );

    for (distribution, hottest, share) in [
        ("zipfian", "user1573987489603120213", 0.038),
        ("latest", "user2071219101098386137", 0.129),
    ] {
        let sizes = "-p recordcount=1000 -p operationcount=50000";
        let trace = home.ycsb(&format!("trace {sizes} -p requestdistribution={distribution}"));
        let found = trace.matches(hottest).count() as f64 / 50_000.0;
        assert!((found - share).abs() < 0.005, "{distribution}: {found}");
    }
}

#[test]
fn files_are_java_properties_and_the_last_word_wins() {
    let home = Home::new();
    home.write(
        "first",
        "\u{feff}recordcount : 7\r\n! in C:\\users\r\n  insertorder  ord\\\r\n   ered \r\n",
    );
    let utf16 = "\u{feff}recordcount=3\\".encode_utf16().flat_map(u16::to_le_bytes);
    home.write("second", Vec::from_iter(utf16));
    let last =
        |flags| home.ycsb(&format!("trace -load {flags}")).lines().last().unwrap().to_owned();
    assert_eq!(last("-P second -P first"), "INSERT user6");
    assert_eq!(last("-P first -P second"), "INSERT user2");
    assert_eq!(last("-p recordcount=5 -P first -P second"), "INSERT user4");

    let (_, warnings) = home.exits(0, "ycsb trace -P mixed -p feildcount=3");
    assert_eq!(
        warnings,
        "warning: -p: ignoring the unknown property \"feildcount\"; did you mean fieldcount?\n"
    );
}

#[test]
fn a_histogram_sets_the_field_lengths() {
    let home = Home::new();
    home.write("hist.txt", "BlockSize\t8\n0\t0\n1\t0\n2\t5\n3\t0\n");
    home.ycsb("load -P mixed -p fieldlengthdistribution=histogram");
    let db = nvstore::Db::open(home.0.path().join("ycsb-store")).unwrap();
    assert_eq!(Vec::from_iter(db.iter().map(|record| record.unwrap().1.len())), [240; 60]);
}

#[test]
fn a_target_paces_the_run_and_latency_counts_from_the_intended_start() {
    let home = Home::new();
    home.ycsb("load -P mixed");
    let reads = "run -p recordcount=60 -p updateproportion=0 -p hdrhistogram.percentiles=1,99.9";
    let paced = home.results(&format!("{reads} -p operationcount=21 -target 200 -threads 2 -s"));
    assert!(paced["[OVERALL], RunTime(ms)"] >= 100.0);
    // All are due at once, so each waits for those before it, and the waits add up to more than the run.
    let late = home.results(&format!("{reads} -p operationcount=100000 -target 1e12"));
    assert!(late["[READ], AverageLatency(us)"] * 100.0 > late["[OVERALL], RunTime(ms)"] * 1000.0);
    assert!(late["[READ], 1stPercentileLatency(us)"] < late["[READ], 99.9PercentileLatency(us)"]);
}

#[test]
fn a_run_needs_the_records_that_it_names() {
    let home = Home::new();
    home.refuses(1, "run -P mixed", "ycsb-store: nothing is loaded here");
    assert!(!home.0.path().join("ycsb-store").exists());
    home.ycsb("load -P mixed -p insertstart=20");
    home.refuses(1, "run -P mixed", "record 0 was never loaded");
    home.ycsb("load -P mixed -p insertcount=20");
    home.refuses(
        1,
        "run -P mixed -p recordcount=61",
        "loaded with recordcount=60, not recordcount=61",
    );
    home.refuses(1, "run -P mixed -p recordcount=59", "loaded with recordcount=60, not");
    home.refuses(1, "run -P mixed -p fieldcount=3", "loaded with fieldcount=10, not fieldcount=3");
    home.refuses(1, "run log -P mixed", "made with --engine nvm-inp");
    home.ycsb("run -P mixed");

    home.exits(0, "put ycsb-store user6284781860667377211 damaged");
    let first = "-p recordcount=60 -p operationcount=1 -p requestdistribution=sequential -p updateproportion=0";
    home.refuses(1, &format!("run {first} -p dataintegrity=true"), "record 0 has the wrong value");
    home.exits(0, "put mine key value");
    home.refuses(1, "load -P mixed --dir mine", "holds data that");
}

#[test]
fn bad_input_is_refused_by_place_and_cause_before_a_store_is_made() {
    let home = Home::new();
    home.write("typo", "recordcount=10\n\nreadproportion=0,5\n");
    home.write("escape", "recordcount=10\ntable=\\u12\n");
    home.write("binary", [0, 1, 2]);
    home.write("hist.txt", "BlockSize\t8\n0\tmany\n");
    for (code, flags, cause) in [
        (2, "-P typo", "typo, line 3: readproportion is \"0,5\"; use a number from 0"),
        (2, "-P escape", "escape, line 2: \\u must be"),
        (2, "-P binary", "binary: it is not text"),
        (2, "-P absent", "cannot read absent"),
        (2, "-s", "recordcount is not set"),
        (2, "-P mixed -p recordcount", "-p takes KEY=VALUE"),
        (2, "-P mixed -p recordcount=99999999999", "from 1 to 4294967295"),
        (2, "-P mixed -p insertstart=50 -p insertcount=11", "insertcount is \"11\""),
        (2, "-P mixed -p requestdistribution=zipf", "choose from uniform, zipfian"),
        (2, "-P mixed -p workload=site.ycsb.workloads.RestWorkload", "choose from core"),
        (2, "-P mixed -p fieldlengthdistribution=histogram", "hist.txt, line 2: expected 0"),
        (2, "-P mixed -threads 0", "-threads: threadcount is \"0\""),
        (2, "mongodb -P mixed", "choose from inp, cow"),
        (1, "-p recordcount=4000000000 -p fieldlength=1000000", "of space, and"),
    ] {
        home.refuses(code, &format!("load {flags}"), cause);
    }
    home.refuses(2, "run -p recordcount=1", "operationcount is not set");
    assert!(!home.0.path().join("ycsb-store").exists());
}

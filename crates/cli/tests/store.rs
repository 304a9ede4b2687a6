//! The commands on stores, run as a user runs them.

use assert_cmd::assert::{Assert, OutputAssertExt};
use nvstore::{Db, EngineKind, MAX_KEY, Options};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use tempfile::TempDir;

/// Each table's records. The default table is under "".
type Contents = BTreeMap<String, Vec<(Vec<u8>, Vec<u8>)>>;

/// A working directory.
struct Home(TempDir);

impl Home {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_nvstore"));
        command.args(arguments.split_whitespace()).current_dir(&self.0);
        command
    }

    fn spawn(&self, arguments: &str) -> Child {
        let mut command = self.command(arguments);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.spawn().unwrap()
    }

    fn feed(&self, arguments: &str, input: impl Into<Vec<u8>>) -> Assert {
        assert_cmd::Command::from_std(self.command(arguments)).write_stdin(input).assert()
    }

    fn run(&self, arguments: &str) -> Assert {
        self.command(arguments).assert()
    }

    fn stdout(&self, arguments: &str) -> String {
        String::from_utf8(self.run(arguments).success().get_output().stdout.clone()).unwrap()
    }

    fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.stdout(&format!("{arguments} --format json"))).unwrap()
    }

    fn contents(&self, store: &str) -> Contents {
        let db = Options::new().read_only(true).open(self.path(store)).unwrap();
        db.check().unwrap();
        let records = |table: &nvstore::Table| table.iter().map(Result::unwrap).collect();
        let named = db.table_names().unwrap().into_iter();
        let named = named.map(|name| (name.clone(), records(&db.table(&name).unwrap())));
        named.chain([(String::new(), records(&db))]).collect()
    }

    fn names(&self) -> Vec<String> {
        files(self.0.path()).into_keys().collect()
    }
}

fn files(directory: &Path) -> BTreeMap<String, Option<Vec<u8>>> {
    let entries = fs::read_dir(directory).unwrap().map(Result::unwrap);
    let name = |entry: &fs::DirEntry| entry.file_name().into_string().unwrap();
    entries.map(|entry| (name(&entry), fs::read(entry.path()).ok())).collect()
}

#[track_caller]
fn fails(outcome: Assert, code: i32, cause: &str) {
    let said = String::from_utf8_lossy(&outcome.code(code).get_output().stderr).into_owned();
    assert!(said.contains(cause) && said.lines().count() == 1, "{said}");
}

/// Several transactions' worth for a new store, and far more than a pipe holds.
fn many_lines() -> String {
    let value = "v".repeat(1000);
    (0..9000)
        .map(|n| format!("{{\"table\":\"new\",\"key\":\"{n}\",\"value\":\"{value}\"}}\n"))
        .collect()
}

#[test]
fn keys_and_values_are_any_bytes_in_any_table() {
    let (home, all) = (Home::new(), Vec::from_iter(0..=255));
    home.run("put s balance -5").success().stdout("");
    home.feed("put s balance --table raw", all.clone()).success();
    home.feed("put s 00ff --hex", "0a 0B\n").success();
    home.run("get s balance").success().stdout("-5");
    home.run("get s balance --table raw").success().stdout(all);
    home.run("get s 0x00FF --hex").success().stdout("0a0b\n");
    assert_eq!(home.json("get s balance"), json!([{"key": "balance", "value": "-5"}]));

    home.run("delete s balance").success();
    fails(home.run("get s balance").stdout(""), 1, "s: there is no key \"balance\"");
    fails(home.run("delete s balance"), 1, "no key");
    fails(home.run("delete s balance --table other"), 1, "no table \"other\"");
    fails(home.run("get s 0g --hex"), 2, "not hexadecimal");
    fails(home.run(&format!("put new {} v", "k".repeat(MAX_KEY + 1))), 1, "over the limit");
    assert_eq!(home.names(), ["s"]);
    assert_eq!(Vec::from_iter(home.contents("s").into_keys()), ["", "raw"]);
}

#[test]
fn scan_selects_and_orders() {
    let home = Home::new();
    for key in ["a", "b1", "b2", "c"] {
        home.run(&format!("put s {key} v --partitions 3")).success();
    }
    for (flags, expected) in [
        ("", &["a", "b1", "b2", "c"][..]),
        ("--prefix b --reverse", &["b2", "b1"]),
        ("--from b1 --to c", &["b1", "b2"]),
        ("--to c --reverse --limit 1", &["b2"]),
        ("--from c --to c", &[]),
        ("--limit 0", &[]),
    ] {
        let rows = expected.iter().map(|key| json!({"key": key, "value": "v"}));
        assert_eq!(home.json(&format!("scan s {flags}")), Value::from_iter(rows), "{flags}");
    }
    assert_eq!(
        home.json("scan s --hex --prefix 63"),
        json!([{"key_hex": "63", "value_hex": "76"}])
    );
    fails(home.run("scan s --from c --to a"), 2, "--from");
}

#[test]
fn text_stays_text_in_every_format() {
    let home = Home::new();
    let db = Db::open(home.path("s")).unwrap();
    db.put("=1+1", "a,\"b\"\n").unwrap();
    db.put("日本語", "\x1b[2J").unwrap();
    drop(db);
    assert_eq!(home.stdout("scan s"), "key     value\n=1+1    a,\"b\"\\n\n日本語  0x1b5b324a\n");
    let csv = "key,value,key_hex,value_hex\n'=1+1,\"a,\"\"b\"\"\n\",,\n日本語,,,1b5b324a\n";
    assert_eq!(home.stdout("scan s --format csv"), csv);
    let rows =
        json!([{"key": "=1+1", "value": "a,\"b\"\n"}, {"key": "日本語", "value_hex": "1b5b324a"}]);
    assert_eq!(home.json("scan s"), rows);
}

#[test]
fn only_put_and_import_create_a_store_and_reading_changes_none() {
    let home = Home::new();
    let reading = ["get s k", "scan s", "check s", "stats s --tables", "export s", "backup s b"];
    let all = || reading.into_iter().chain(["delete s k", "compact s"]);
    all().for_each(|command| fails(home.run(command), 1, "s: there is no such store"));
    assert!(home.names().is_empty());
    fs::create_dir(home.path("s")).unwrap();
    all().for_each(|command| fails(home.run(command), 1, "s: the directory holds no store"));
    assert!(files(&home.path("s")).is_empty());

    home.run("put s k v").success();
    let before = files(&home.path("s"));
    let _another_reader = Options::new().read_only(true).open(home.path("s")).unwrap();
    reading.into_iter().for_each(|command| drop(home.run(command).success()));
    assert!(files(&home.path("s")) == before);
    assert_eq!(home.contents("b"), home.contents("s"));
    fails(home.run("backup s b"), 1, "already holds a store");
}

#[test]
fn a_store_keeps_its_shape_and_stats_shows_it() {
    let home = Home::new();
    home.run("put s k v --table t --engine LOG --partitions 2").success();
    fails(home.run("put s k w --engine cow"), 1, "--engine log, not cow");
    fails(home.feed("import s --partitions 3", r#"{"table":"u"}"#), 1, "--partitions 2, not 3");
    fails(home.run("put new k v --engine btree"), 2, "nvm-cow");

    let (stats, medium) = (home.json("stats s"), Db::open(home.path("s")).unwrap().stats());
    let (row, medium) = (&stats[0], medium.unwrap().medium);
    assert_eq!((&row["engine"], &row["partitions"]), (&json!("log"), &json!(2)));
    assert_eq!(row["medium"], medium.to_string());
    assert!(home.stdout("stats s").contains(medium.survives()));
    let tables = json!([
        {"table": null, "records": 0, "payload_bytes": 0},
        {"table": "t", "records": 1, "payload_bytes": 2},
    ]);
    assert_eq!(home.json("stats s --tables"), tables);
}

#[test]
fn a_lock_is_reported_or_waited_for() {
    let home = Home::new();
    let db = Db::open(home.path("s")).unwrap();
    let patient = home.spawn("get s k --wait 600");
    fails(home.run("get s k"), 1, "--wait");
    fails(home.run("put s k v --wait 0.05"), 1, "locked");
    db.put("k", "late").unwrap();
    drop(db);
    patient.wait_with_output().unwrap().assert().success().stdout("late");
}

#[test]
fn compact_gives_space_back() {
    let home = Home::new();
    // A log keeps a deleted value until it is merged.
    home.run("put s kept v --engine log").success();
    home.feed("put s large", vec![7; 256 << 10]).success();
    home.run("delete s large").success();
    let row = &home.json("compact s")[0];
    assert!(row["bytes_after"].as_u64() < row["bytes_before"].as_u64(), "{row}");
    home.run("get s kept").success().stdout("v");
}

#[test]
fn damage_fails_check_and_export() {
    let home = Home::new();
    home.feed("put s kept", "precious".repeat(1 << 16)).success();
    assert_eq!(home.json("check s")[0]["ok"], true);

    for (name, bytes) in files(&home.path("s")) {
        let mut bytes = bytes.unwrap();
        if let Some(at) = bytes.windows(8).rposition(|window| window == b"precious") {
            bytes[at] ^= 1;
        }
        fs::write(home.path("s").join(name), bytes).unwrap();
    }
    fails(home.run("check s"), 1, "s: the store is damaged");
    let partial = home.run("export s").code(1).get_output().stdout.clone();
    home.feed("import copy", partial).code(1);
    assert_eq!(home.names(), ["s"]);
}

#[test]
fn a_pipe_moves_everything_through_every_engine() {
    let home = Home::new();
    let db = Db::open(home.path("first")).unwrap();
    db.write(|tx| {
        tx.table_named("empty \"one\"\n")?;
        tx.put("", "")?;
        tx.put("text", "größe\t\"\\\u{2028}\r\n")?;
        tx.put([0xFF; MAX_KEY], Vec::from_iter((0..=255).cycle().take(600_000)))?;
        let mut numbers = tx.table_named("numbers")?;
        (0..9000u32).try_for_each(|n| numbers.put(n.to_be_bytes(), n.to_string()))
    })
    .unwrap();
    drop(db);
    let (expected, mut from) = (home.contents("first"), "first".to_owned());
    for (index, engine) in EngineKind::ALL.into_iter().enumerate() {
        let (mut export, to) = (home.spawn(&format!("export {from}")), format!("new/on/{engine}/"));
        let mut import =
            home.command(&format!("import {to} --engine {engine} --partitions {}", index + 1));
        import.stdin(export.stdout.take().unwrap()).assert().stderr("imported 9,003 records\n");
        assert!(export.wait().unwrap().success());
        assert_eq!(home.json(&format!("stats {to}"))[0]["engine"], engine.to_string());
        assert!(home.contents(&to) == expected, "{engine}");
        from = to;
    }
    assert_eq!(home.names(), ["first", "new"]);
}

#[test]
fn an_export_is_readable_and_an_untidy_copy_means_the_same() {
    let home = Home::new();
    let clean = r#"{"export":"begin"}
{"key":" é ","value_hex":"00ff"}
{"table":"empty"}
{"table":"users","key":"1","value":"Ada"}
{"export":"end"}
"#;
    let untidy = format!("\u{feff}\r\n {}", clean.replace('\n', " \t\r\n\r\n  ").trim_end());
    fs::write(home.path("untidy.jsonl"), untidy).unwrap();
    fs::create_dir(home.path("s")).unwrap();
    home.run("import s untidy.jsonl").success();
    assert_eq!(home.stdout("export s"), clean);
    assert_eq!(home.names(), ["s", "untidy.jsonl"]);

    home.feed("import s --table users", r#"{"value":"Bob","key":"2"}"#).success();
    assert_eq!(home.stdout("export s --table users").lines().count(), 4);
    assert_eq!(home.contents("s")["users"].len(), 2);
}

#[test]
fn a_bad_line_is_named_and_changes_nothing() {
    let home = Home::new();
    home.run("put s k old --partitions 2").success();
    let before = home.contents("s");
    let good = "{\"key\":\"k\",\"value\":\"new\"}\n\n{\"table\":\"new\"}\n";
    for (bad, cause) in [
        (r#"{"key":"k","value":"v""#, "EOF"),
        (r#"["t","k",null,"v",null,null]"#, "expected one JSON object"),
        (r#"{"key":"k"}"#, "it has no \"value\""),
        (r#"{"table":"t","value":"v"}"#, "it has no \"key\""),
        (r#"{"key":"k","value":7}"#, "invalid type"),
        (r#"{"key":"k","value":"v","tabel":"t"}"#, "unknown field `tabel`"),
        (r#"{"key":"k","key_hex":"00","value":"v"}"#, "it has both"),
        (r#"{"key":"k","value_hex":"abc"}"#, "\"value_hex\" is not hexadecimal"),
        (r#"{"table":""}"#, "a table's name"),
        (r#"{"export":"begin"}"#, "the export that begins on line 4 is cut short"),
        (&format!(r#"{{"key":"{}","value":""}}"#, "k".repeat(5000)), "a key of 5000 bytes"),
    ] {
        for store in ["s", "missing/too"] {
            let outcome = home.feed(&format!("import {store}"), format!("{good}{bad}"));
            fails(outcome, 1, &format!("{store}: line 4: {cause}"));
        }
    }
    fails(home.feed("import missing", many_lines() + "oops"), 1, "line 9001");
    fails(home.feed("import missing", "\n"), 1, "the input is empty");
    assert_eq!((home.names(), home.contents("s")), (vec!["s".into()], before));
}

#[test]
fn an_endless_line_is_refused() {
    let home = Home::new();
    for (start, cause) in [("", "expected one JSON object"), (r#"{"value":""#, "it is over the")] {
        let mut import = home.spawn("import s");
        let mut line = start.as_bytes().chain(std::io::repeat(b'x'));
        std::io::copy(&mut line, import.stdin.as_mut().unwrap()).unwrap_err();
        fails(import.wait_with_output().unwrap().assert(), 1, &format!("line 1: {cause}"));
    }
    assert!(home.names().is_empty());
}

#[test]
fn an_import_that_is_stopped_changes_nothing() {
    let home = Home::new();
    home.run("put s k v").success();
    let before = home.contents("s");
    for (signal, code) in [("-INT", Some(130)), ("-KILL", None)] {
        for store in ["s", "new"] {
            let mut import = home.spawn(&format!("import {store}"));
            // Left open, so that the import cannot finish.
            let mut input = import.stdin.take().unwrap();
            input.write_all(many_lines().as_bytes()).unwrap();
            Command::new("kill").args([signal, &import.id().to_string()]).assert().success();
            assert_eq!(import.wait().unwrap().code(), code);
        }
        assert_eq!(home.contents("s"), before);
        assert!(!home.path("new").exists());
        assert_eq!(home.names().len(), if code.is_some() { 1 } else { 2 });
    }
    fails(home.run(&format!("check {}", home.names()[0])), 1, "not a store");
    home.feed("import new", many_lines()).success();
    assert_eq!(home.names(), ["new", "s"]);
    assert_eq!(home.contents("new")["new"].len(), 9000);
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let home = Home::new();
    home.feed("put s k", "v".repeat(1 << 20)).success();
    let formats = ["scan s", "scan s --format json", "scan s --format csv"];
    for command in formats.into_iter().chain(["get s k", "export s", "stats s", "completions zsh"])
    {
        let (_, closed) = std::io::pipe().unwrap();
        home.command(command).stdout(closed).assert().success().stderr("");
    }
}

#[test]
fn completions_offer_the_commands_and_engines() {
    let home = Home::new();
    for shell in ["bash", "zsh", "fish"] {
        let script = home.stdout(&format!("completions {shell}"));
        assert!(["import", "bench", "nvm-cow"].iter().all(|word| script.contains(word)), "{shell}");
    }
}

//! The simulator and its workloads, through the public API.

use nvstore_tiering::sim::{Dram, Models, Report, Scenario, Start, Support};
use nvstore_tiering::workload::{MsrTrace, Pattern, Step, Workload, record};
use nvstore_tiering::{Aware, Copying, Pesto, Request, Result};
use std::ops::ControlFlow;
use std::sync::LazyLock;

static MODELS: LazyLock<Models> = LazyLock::new(|| Models::train(150).unwrap());

fn scenario() -> Scenario<'static> {
    Scenario {
        nodes: 1,
        dram: Dram::PROGRAMS[2].1,
        support: Support::default(),
        scheme: &Pesto,
        threshold: 0.5,
        models: &MODELS,
        start: Start::Scattered,
        seconds: 15,
        seed: 1,
    }
}

fn run(scenario: Scenario) -> Report {
    let workloads = (1..).zip(Pattern::HADOOP).map(|(seed, (_, it))| it.workload(seed).unwrap());
    scenario.run(workloads.collect(), &mut || ControlFlow::Continue(())).unwrap()
}

#[test]
fn managing_beats_leaving_alone_and_a_seed_decides_everything() {
    let (managed, alone) = (run(scenario()), run(Scenario { threshold: 1.0, ..scenario() }));
    assert_eq!(managed, run(scenario()));
    assert_eq!(alone.migrations, 0);
    assert!(
        managed.migrations > 0 && managed.latency_us < alone.latency_us / 2.0,
        "{managed:?} {alone:?}"
    );
    let placed = run(Scenario { start: Start::Placed, threshold: 1.0, ..scenario() });
    assert!(placed.latency_us < alone.latency_us / 2.0, "{placed:?}");
}

#[test]
fn redirected_writes_need_no_copying() {
    let per_move = |copying| {
        let report = run(Scenario { scheme: &Aware(copying), ..scenario() });
        report.copied_blocks / report.migrations
    };
    assert!(per_move(Copying::Lazy) < per_move(Copying::Whole));
}

#[test]
fn bypassing_the_cache_keeps_its_hits() {
    let [with, without] = [true, false].map(|bypasses_cache| {
        let support = Support { bypasses_cache, ..Support::default() };
        run(Scenario { start: Start::Shuttling, seconds: 3, support, ..scenario() }).hit_ratio
    });
    assert!(with > 1.2 * without, "{with} against {without}");
}

#[test]
fn an_engines_trace_is_recorded_and_replayed() {
    let log = nvstore::ENGINES.iter().find(|engine| engine.name == "log").unwrap();
    let steps = record(log, 300, 1).unwrap();
    assert!(steps.iter().filter(|(request, _)| request.is_write).count() > 100);
    let (count, workload) = (steps.len(), Workload::of_trace(steps.into_iter().map(Ok)).unwrap());
    let report = scenario().run(vec![workload], &mut || ControlFlow::Continue(())).unwrap();
    assert_eq!(report.requests, count as u64);
}

fn read(text: impl AsRef<[u8]>) -> Result<Vec<Step>> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    MsrTrace::open(file.path())?.collect()
}

#[test]
fn a_trace_is_read_as_it_was_saved_and_a_bad_line_is_named() {
    let clean = read("100,web,0,Read,4096,8192,5\n130,web,0,Write,4000,512,5\n").unwrap();
    let step = |blocks, is_write, pause| (Request { blocks, is_write }, pause);
    assert_eq!(clean, [step(1..3, false, 0), step(0..2, true, 3000)]);
    let saved = "\u{feff}timestamp, Hostname,DiskNumber,Type,Offset,Size,ResponseTime\r\n\r\n \
                 100 ,\"web\",0, READ ,4096,\"8192\",5\r\n  \r\n130,web,0,write,4000,512,5";
    assert_eq!(read(saved).unwrap(), clean);

    let long = "1".repeat(10_000);
    for (line, cause) in [
        ("1,web,0,Trim,0,512,5", "neither Read nor Write"),
        ("1,web,0,Read,-4,512,5", "the offset \"-4\""),
        ("1;web;0;Read;0;512;5", "needs 7"),
        ("1,web,0,Read,0,99999999999,5", "over the limit"),
        ("1\0,\0", "UTF-16"),
        (&long, "longer than"),
    ] {
        let message = read(format!("1,web,0,Read,0,512,5\n\n{line}\n")).unwrap_err().to_string();
        assert!(message.contains("line 3: ") && message.contains(cause), "{message}");
    }
    assert!(read("\n").unwrap_err().to_string().contains("no requests"));
}

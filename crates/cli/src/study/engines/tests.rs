//! The claims, judged on made-up results whose verdicts are known.

use super::{Args, MIXES, claims, driver, plan};
use clap::{Args as _, FromArgMatches};
use nvstore_study::Verdict::{self, NotReproduced, Reproduced};
use nvstore_study::{Cell, Fields, Record, Results, fields};
use serde_json::json;

/// The verdicts under both presets, if each twin is `gain` times as good as its traditional engine
/// at everything, and the highest latency slows the twin by `slowdown` and the other by 4.
fn verdicts(gain: f64, slowdown: f64) -> Vec<[Verdict; 2]> {
    let record = |cell: Cell| {
        let is = |key: &str, value: &str| cell.settings[key] == value;
        let pair = driver::PAIRS.iter().position(|pair| pair.iter().any(|name| is("engine", name)));
        let is_twin = driver::PAIRS.iter().any(|[_, twin]| is("engine", twin));
        let cost = (1.0 + pair.unwrap() as f64) / if is_twin { gain } else { 1.0 };
        let mix = MIXES.iter().position(|mix| is("workload", mix)).unwrap() as f64;
        let latency = if !is("profile", "high") {
            1.0
        } else if is_twin {
            slowdown
        } else {
            4.0
        };
        let mut measured = fields(json!({
            "ops_per_sec": 1e6 / cost / latency / (1.0 + mix * 1.5),
            "stores_per_op": cost * if is_twin { 2.5 } else { 1.0 },
        }));
        let others = "stall_ns_per_op recovery_ms footprint_bytes footprint_per_payload log_bytes \
                      checkpoint_bytes hottest_line_writes";
        measured.extend(others.split(' ').map(|field| (field.into(), cost.into())));
        Record { cell, measured, skipped: None, machine: Fields::new() }
    };
    let command = Args::augment_args(clap::Command::new("study"));
    let args = Args::from_arg_matches(&command.get_matches_from(["study", "engines"])).unwrap();
    let records = Vec::from_iter(plan(&args, &nvstore::ENGINES).cells().into_iter().map(record));
    let claims = claims::all(&Results { planned: records.len(), records });
    claims.into_iter().map(|claim| [claim.finding.verdict, claim.tuned.unwrap().verdict]).collect()
}

#[test]
fn verdicts_follow_the_results() {
    assert_eq!(verdicts(0.5, 3.0), [[NotReproduced; 2]; 8]);
    let mut expected = [[Reproduced; 2]; 8];
    // The mix moves every engine by 5.5, which only the twins' slowdown passes.
    expected[6] = [Verdict::Partly; 2];
    assert_eq!(verdicts(5.0, 6.0), expected);
}

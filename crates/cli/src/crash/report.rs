//! What the crash lab found, as rows.

use super::{explain, fail_unless_none, print_violation};
use crate::Result;
use crate::output::{self, Column, Format, Row, count, figure};
use nvstore_crash::{AuditedSite, Tally, Violation};
use nvstore_engine_core::EngineSpec;
use serde_json::json;
use std::collections::BTreeSet;
use std::time::Duration;

#[derive(Default)]
pub struct Outcome {
    pub tally: Tally,
    pub violation: Option<String>,
    pub recoveries: Vec<Duration>,
    pub elapsed: Duration,
}

pub fn outcomes(format: Format, engines: &[EngineSpec], outcomes: &[Outcome]) -> Result<()> {
    let rows: Vec<Row> =
        engines.iter().zip(outcomes).map(|(engine, outcome)| row(engine, outcome)).collect();
    let columns = [
        Column::text("engine", "engine"),
        Column::number("crash points", "crash_points", count),
        Column::number("states", "states", count),
        Column::number("violations", "violations", count),
        Column::number("states/s", "states_per_sec", count),
        Column::number("recovery ms", "recovery_ms", figure),
        Column::number("slowest", "slowest_recovery_ms", figure),
        Column::text("skipped", "skipped"),
    ];
    output::print(format, &columns, &rows)?;
    if format == Format::Table {
        print_reached(engines, outcomes)?;
    }
    let violations = outcomes.iter().filter_map(|outcome| outcome.violation.as_deref());
    fail_unless_none(violations.map(print_violation).count(), "engines with a violation")
}

fn row(engine: &EngineSpec, outcome: &Outcome) -> Row {
    let (tally, mut recoveries) = (&outcome.tally, outcome.recoveries.clone());
    recoveries.sort();
    let milliseconds = |time: &Duration| time.as_secs_f64() * 1e3;
    let can = engine.capabilities;
    let parts = [
        (can.scans, "scans"),
        (can.transactions, "transactions"),
        (can.checks, "checks and damage"),
    ];
    let skipped: Vec<_> = parts.iter().filter(|(has, _)| !has).map(|(_, part)| *part).collect();
    output::fields(json!({
        "engine": engine.name,
        "crash_points": tally.crash_points,
        "states": tally.states(),
        "violations": u8::from(outcome.violation.is_some()),
        "states_per_sec": tally.states() as f64 / outcome.elapsed.as_secs_f64(),
        "recovery_ms": recoveries.get(recoveries.len() / 2).map(milliseconds),
        "slowest_recovery_ms": recoveries.last().map(milliseconds),
        "skipped": (!skipped.is_empty()).then(|| skipped.join(", ")),
        "reached": tally.reached,
    }))
}

/// A row for each kind of rare work, and a column for each engine.
fn print_reached(engines: &[EngineSpec], outcomes: &[Outcome]) -> Result<()> {
    let kinds: BTreeSet<_> =
        outcomes.iter().flat_map(|outcome| outcome.tally.reached.keys()).collect();
    let row = |kind: &&str| {
        let times = outcomes.iter().map(|outcome| json!(outcome.tally.reached.get(kind)));
        let names = engines.iter().map(|engine| engine.name.to_owned());
        names.zip(times).chain([(String::new(), json!(kind))]).collect()
    };
    let per_engine = engines.iter().map(|engine| Column::number(engine.name, engine.name, count));
    let columns: Vec<_> =
        [Column::text("times reached", "")].into_iter().chain(per_engine).collect();
    output::print(Format::Table, &columns, &kinds.into_iter().map(row).collect::<Vec<Row>>())
}

pub fn audits(
    format: Format,
    engines: &[EngineSpec],
    audits: Vec<Result<Vec<AuditedSite>, Box<Violation>>>,
) -> Result<()> {
    let (mut rows, mut missed) = (Vec::new(), 0);
    for (engine, sites) in engines.iter().zip(&audits) {
        for AuditedSite { site, used, caught } in sites.iter().flatten() {
            missed += usize::from(!caught);
            rows.push(output::fields(json!({
                "engine": engine.name,
                "site": site.to_string(),
                "kind": used.kind,
                "caught": caught,
                "calls": used.calls,
                "clean_lines": used.clean_lines,
                "ordered_nothing": used.ordered_nothing,
            })));
        }
    }
    let columns = [
        Column::text("engine", "engine"),
        Column::text("site", "site"),
        Column::text("kind", "kind"),
        Column::yes_or_no("caught", "caught"),
        Column::number("calls", "calls", count),
        Column::number("clean lines flushed", "clean_lines", count),
        Column::number("ordered nothing", "ordered_nothing", count),
    ];
    output::print(format, &columns, &rows)?;
    let violations = audits.iter().filter_map(|audit| audit.as_ref().err());
    let violations = violations.map(|violation| print_violation(&explain(violation))).count();
    fail_unless_none(violations, "engines with a violation before anything was disabled")?;
    fail_unless_none(missed, "sites that are redundant, or that more --ops may catch")
}

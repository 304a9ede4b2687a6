//! The rows and the table of `bench`.

use super::args::{hierarchy_name, updates_name};
use crate::measure::Measurement;
use crate::output::{self, Column, Row, bytes, count, figure};
use nvstore_emulator::Medium;
use nvstore_engine_core::EngineSpec;
use nvstore_ycsb::{Cell, Skew};
use serde_json::{Value, json};

/// What was measured, or why nothing was.
pub enum Outcome {
    Measured(Box<Measurement>),
    Skipped(String),
}

/// Every row has the same fields. Those that were not measured are null.
pub fn row(
    engine: &EngineSpec,
    cell: &Cell,
    medium: Medium,
    shortfall: Option<&str>,
    outcome: Outcome,
) -> Row {
    let mut row = output::fields(json!({
        "engine": engine.name,
        "workload": cell.workload.name,
        "profile": cell.device.name,
    }));
    let skipped = match outcome {
        Outcome::Measured(measurement) => {
            row.extend(output::fields(measurement));
            None
        }
        Outcome::Skipped(reason) => {
            let unmeasured = output::fields(Measurement::default()).into_iter();
            row.extend(unmeasured.map(|(field, _)| (field, Value::Null)));
            Some(reason)
        }
    };
    row.extend(output::fields(json!({
        "records": cell.records,
        "ops": cell.ops,
        "threads": cell.threads,
        "seed": cell.seed,
        "skew": cell.workload.skew().map(Skew::name),
        "update": updates_name(cell.workload.updates),
        "hierarchy": hierarchy_name(cell.hierarchy),
        "commit": engine.capabilities.protocols.then(|| cell.config.protocol.to_string()),
        "group_commit": cell.commits_per_sync(),
        "since_checkpoint": cell.since_checkpoint,
        "memory_bytes": memory_bytes(cell),
        "driver_bytes": cell.driver_bytes(),
        "medium": medium.to_string(),
        "survives": medium.survives(),
        "emulated_read_ns": cell.device.delay.as_ref().map(|delay| delay.0.random_read_ns),
        "note": shortfall,
        "skipped": skipped,
    })));
    row
}

/// The medium, and the settings of the cells.
pub fn captions(cells: &[Cell], medium: Medium, place: &str) -> [String; 2] {
    let spread = |of: fn(&Cell) -> u64, show: fn(f64) -> String| {
        let (least, most) = (cells.iter().map(of).min(), cells.iter().map(of).max());
        let mut ends = [least, most].map(|end| show(end.unwrap_or(0) as f64)).to_vec();
        ends.dedup();
        ends.join(" to ")
    };
    let Cell { threads, seed, group_commit, hierarchy, config, .. } = &cells[0];
    let skew = cells.iter().find_map(|cell| cell.workload.skew());
    let settings = [
        Some(format!("{} records", spread(|cell| cell.records, count))),
        Some(format!("{} operations", spread(|cell| cell.ops, count))),
        Some(format!("{threads} thread{}", if *threads == 1 { "" } else { "s" })),
        skew.map(|skew| format!("{} skew", skew.name())),
        Some(format!("{} for caches", spread(memory_bytes, bytes))),
        Some(hierarchy_name(*hierarchy).into()),
        Some(format!("{} commit", config.protocol)),
        (*group_commit > 1).then(|| format!("{group_commit} commits a sync")),
        Some(format!("seed {seed}")),
    ];
    [
        format!("Medium: {medium} at {place}; a synced commit survives {}", medium.survives()),
        format!("Run: {}", settings.into_iter().flatten().collect::<Vec<_>>().join(", ")),
    ]
}

fn memory_bytes(cell: &Cell) -> u64 {
    cell.config.memory.saturating_mul(cell.threads.into())
}

pub fn columns() -> Vec<Column> {
    let micros = |nanos| figure(nanos / 1000.0);
    let percent = |share| count(share * 100.0);
    vec![
        Column::text("engine", "engine"),
        Column::text("workload", "workload"),
        Column::text("profile", "profile"),
        Column::number("ops/s", "ops_per_sec", count),
        Column::number("p50\nµs", "p50_ns", micros),
        Column::number("p99\nµs", "p99_ns", micros),
        Column::number("p99.9\nµs", "p999_ns", micros),
        Column::ratio("loads\n/op", "loads", "ops"),
        Column::ratio("stores\n/op", "stores", "ops"),
        Column::ratio("flushes\n/op", "flushes", "ops"),
        Column::ratio("fences\n/op", "fences", "ops"),
        Column::number("stall\nns/op", "stall_ns_per_op", count),
        Column::number("footprint\nMiB", "footprint_bytes", mebibytes),
        Column::number("RSS\nMiB", "peak_rss_bytes", mebibytes),
        Column::number("recovery\nms", "recovery_ms", figure),
        Column::number("hottest\nline", "hottest_line_writes", count),
        Column::number("storage\n%", "storage_share", percent),
        Column::number("recovery\n%", "recovery_share", percent),
        Column::number("index\n%", "index_share", percent),
        Column::number("other\n%", "other_share", percent),
        Column::text("note", "note"),
        Column::text("skipped", "skipped"),
    ]
}

fn mebibytes(size: f64) -> String {
    figure(size / f64::from(1 << 20))
}

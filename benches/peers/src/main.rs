//! Times nvstore beside other embedded stores, on the same operations at the same durability.
//!
//! In each round of a cell, every store gets a fresh process and folder, takes the cell's steps
//! and is verified. The stores take turns, and a different one starts each round, so that a
//! machine's drift falls on all alike.

mod cells;
mod report;
mod rounds;
mod settings;
mod stores;
mod system;
mod work;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use report::{Format, Report};
use rounds::Assignment;
use settings::Settings;
use std::fs;
use std::io::{Write, stdout};
use std::path::PathBuf;

/// Times nvstore beside other embedded stores. Every commit is durable.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    settings: Settings,
    /// Lists the cells and their steps, and measures nothing
    #[arg(long)]
    list: bool,
    /// What to print
    #[arg(long, value_enum, default_value = "table")]
    format: Format,
    /// Also writes the results as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Also draws the headline chart as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Shows the results in this JSON file, and measures nothing
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    /// One turn, as JSON, for a process that this program starts
    #[arg(long, hide = true)]
    turn: Option<String>,
}

fn main() -> Result<()> {
    let args = Args::parse();
    if let Some(turn) = &args.turn {
        return serde_json::from_str::<Assignment>(turn)?.carry_out();
    }
    if args.list {
        for cell in args.settings.cells()? {
            let steps = Vec::from_iter(cell.steps.iter().map(|step| step.0)).join("; ");
            writeln!(stdout(), "{}: {}\n    {steps}", cell.name, cell.describe())?;
        }
        return Ok(());
    }
    let report: Report = match &args.from {
        Some(path) => serde_json::from_slice(&fs::read(path).with_context(|| named(path))?)?,
        None => rounds::measure(&args.settings)?,
    };
    // A long run is kept even if its output cannot be printed, and the other way round.
    let printed = writeln!(stdout(), "{}", report.render(args.format)?);
    if let Some(path) = &args.json {
        fs::write(path, report.render(Format::Json)?).with_context(|| named(path))?;
    }
    if let Some(path) = &args.chart {
        fs::write(path, report.chart()?).with_context(|| named(path))?;
    }
    ensure!(report.failures.is_empty(), "{} turns failed", report.failures.len());
    Ok(printed?)
}

fn named(path: &std::path::Path) -> String {
    path.display().to_string()
}

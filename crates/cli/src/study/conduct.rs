//! What every study does: resume, take a shard or merge, measure, and report.

use super::Args;
use crate::output::{self, Column, note};
use crate::progress::Progress;
use crate::{Error, Result, interrupt};
use nvstore_study::{Cell, Claim, Fields, Outcome, Plan, Results, Shard, Store, Study};
use serde_json::json;

/// After this many failures in a row, the trouble is not with the cells.
const MOST_FAILURES: usize = 10;

/// Measures the cells of a study.
pub trait Instrument {
    /// Called once, if there are cells to measure. It may refuse them, and add to the facts of
    /// the `machine` that each result carries.
    fn prepare(
        &mut self,
        _pending: &[Cell],
        _earlier: &Results,
        _machine: &mut Fields,
    ) -> Result<()> {
        Ok(())
    }

    /// After [`Error::Failed`] the study goes on with the next cell, and fails at the end.
    fn measure(&mut self, cell: &Cell, progress: &Progress) -> Result<Outcome>;
}

impl From<nvstore_study::Error> for Error {
    fn from(cause: nvstore_study::Error) -> Self {
        Self::failed(cause)
    }
}

pub fn conduct(study: &Study, args: &Args, instrument: impl Instrument) -> Result<()> {
    let (plan, shard, out) = (&study.plan, args.shard.unwrap_or(Shard::ALL), args.out.display());
    if args.list {
        return list(plan, shard, args);
    }
    let mut store = Store::open(&args.out, plan)?;
    match &args.merge {
        Some(others) => others.iter().try_for_each(|other| store.merge(other))?,
        None => measure(&mut store, plan, shard, instrument).inspect_err(|error| {
            if matches!(error, Error::Interrupted) {
                note(format_args!("note: finished cells are in {out}; the same command resumes"));
            }
        })?,
    }

    // Shards may share a directory, where a slow one could replace a whole report with a partial one.
    if args.shard.is_some() {
        note(format_args!(
            "note: the cells are in {out}; use --merge in place of --shard for the report"
        ));
    } else {
        let claims = study.write(&store.results(), &args.out)?;
        let columns =
            ["verdict", "claim", "measured", "published"].map(|key| Column::text(key, key));
        if !claims.is_empty() || args.format != output::Format::Table {
            output::print(args.format, &columns, &Vec::from_iter(claims.iter().map(Claim::row)))?;
        }
        output::caption(
            args.format,
            format_args!("Report: {}", args.out.join("report.html").display()),
        )?;
    }
    match store.pending(shard).len() {
        0 => Ok(()),
        missing => Err(Error::Failed(format!(
            "{missing} of {} cells are missing; run the study again, without --merge, to measure them",
            plan.shard(shard).len()
        ))),
    }
}

fn measure(
    store: &mut Store,
    plan: &Plan,
    shard: Shard,
    mut instrument: impl Instrument,
) -> Result<()> {
    let (pending, planned) = (store.pending(shard), plan.shard(shard).len());
    if pending.len() < planned {
        note(format_args!(
            "note: {} of {planned} cells are already measured",
            planned - pending.len()
        ));
    }
    if pending.is_empty() {
        return Ok(());
    }
    if cfg!(debug_assertions) {
        note("note: this is a debug build; measure with --release");
    }
    interrupt::catch()?;
    let (mut machine, mut failures) = (nvstore_study::machine(), 0);
    instrument.prepare(&pending, &store.results(), &mut machine)?;
    store.measure(shard, &machine, |cell, position| {
        interrupt::check()?;
        let name = plan.describe(cell);
        let outcome =
            instrument.measure(cell, &Progress::start(position.done, position.total, &name));
        failures = if outcome.is_ok() { 0 } else { failures + 1 };
        match outcome.map_err(|error| error.during(name)) {
            Err(Error::Failed(cause)) if failures < MOST_FAILURES => {
                note(format_args!("error: {cause}"));
                Ok(Outcome::Failed)
            }
            other => other,
        }
    })
}

fn list(plan: &Plan, shard: Shard, args: &Args) -> Result<()> {
    let row = |cell: Cell| {
        let mut row = output::fields(json!({"id": cell.id, "cell": plan.describe(&cell)}));
        row.extend(cell.settings);
        row
    };
    let rows = Vec::from_iter(plan.shard(shard).into_iter().map(row));
    output::print(args.format, &[Column::text("id", "id"), Column::text("cell", "cell")], &rows)
}

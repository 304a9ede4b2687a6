//! `nvstore study compare`: what changed between two sets of results.

use crate::Result;
use crate::output::{self, Column, Format, figure};
use nvstore_study::{Change, Comparison};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// The --out directory of one study
    before: PathBuf,
    /// That of another
    after: PathBuf,
    /// The field of results.json to compare
    #[arg(long, value_name = "FIELD", default_value = "ops_per_sec")]
    measure: String,
    /// How to print the results
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    format: Format,
}

pub fn run(args: &Args) -> Result<()> {
    let Comparison { conditions, differences, unpaired } =
        nvstore_study::compare(&args.before, &args.after, &args.measure)?;
    for condition in conditions {
        output::caption(args.format, condition)?;
    }
    let columns = [
        Column::text("experiment", "experiment"),
        Column::text("cell", "cell"),
        Column::number("before", "before", figure),
        Column::number("after", "after", figure),
        Column::number("change", "change_percent", |change| format!("{change:+.1}%")),
        Column::number("noise", "noise_percent", |noise| format!("±{noise:.1}%")),
        Column::text("verdict", "verdict"),
    ];
    output::print(args.format, &columns, &Vec::from_iter(differences.iter().map(output::fields)))?;

    let count = |verdict| differences.iter().filter(|one| one.verdict == verdict).count();
    let [higher, lower, same, unknown] =
        [Change::Higher, Change::Lower, Change::WithinNoise, Change::Unknown].map(count);
    let summary = format!(
        "{}: {higher} higher, {lower} lower, {same} within noise, {unknown} with too few \
         repetitions, {unpaired} in one set only. Chance alone moves about 1 cell in 20.",
        args.measure
    );
    output::caption(args.format, summary)
}

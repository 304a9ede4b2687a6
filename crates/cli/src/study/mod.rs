//! `nvstore study`: runs a paper's evaluation, or the user's own, and writes the report.
//!
//! A study is a [`Study`], which says what to measure and show, and an [`Instrument`], which
//! measures one cell. [`conduct`] does the rest for all of them alike. To add one, give it a
//! module with those two, an arm in [`run`], and its name in [`Args::study`].
//!
//! [`Study`]: nvstore_study::Study
//! [`Instrument`]: conduct::Instrument

mod bare;
mod compare;
mod conduct;
mod driver;
mod dspm;
mod engines;
mod file;
mod loc;
mod measures;
mod mirror;
mod settings;
mod tiering;

pub use dspm::{PEER, serve_as_peer};

use crate::Result;
use crate::output::Format;
use clap::value_parser;
use conduct::conduct;
use driver::Driver;
use nvstore_engine_core::EngineSpec;
use nvstore_study::Shard;
use std::path::{Path, PathBuf};

const MOST_REPETITIONS: u32 = 1000;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// `engines` for the six-engine paper, `loc` for Loose-Ordering Consistency, `mirror` for Mojim, `dspm` for Hotpot, `tiering` for NVDIMM tiering, or a TOML file of your own
    #[arg(required = true)]
    study: Option<String>,
    /// Where the results and the report go; cells that are already there are kept
    #[arg(long, value_name = "DIR", default_value = "study-results")]
    out: PathBuf,
    /// A small run, for a first look
    #[arg(long)]
    quick: bool,
    /// The paper's own size, which takes hours
    #[arg(long, conflicts_with = "quick")]
    full: bool,
    /// Engines to run [default: all, or those in the file]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    engine: Option<Vec<String>>,
    /// For `tiering`: a block trace to replay, as CSV in the layout of MSR Cambridge
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Runs of each cell [default: 3, or 2 with --quick]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MOST_REPETITIONS.into()))]
    repetitions: Option<u32>,
    /// The seed of the first repetition [default: 1]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Measure only part I of N, counting from 1, and write no report
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Measure nothing: copy in the cells of these directories, if any, and write the report
    #[arg(long, value_name = "DIR", num_args = 0.., conflicts_with = "shard")]
    merge: Option<Vec<PathBuf>>,
    /// Check the study and list its cells, without measuring or writing anything
    #[arg(long, conflicts_with = "merge")]
    list: bool,
    /// Where to put a scratch folder [default: /dev/shm, or else the temporary directory]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// How to print the claims, or the list
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Compare two directories of results, with their noise taken into account
    Compare(compare::Args),
}

pub fn run(args: &Args, known: &[EngineSpec]) -> Result<()> {
    if let Some(Command::Compare(args)) = &args.command {
        return compare::run(args);
    }
    if args.trace.is_some() && args.study.as_deref() != Some("tiering") {
        return Err(crate::Error::usage("only the study `tiering` takes --trace"));
    }
    let driver = || Driver::new(args.dir.as_deref(), known);
    match args.study.as_deref().expect("a study is required without a subcommand") {
        "engines" => conduct(&engines::study(args, known)?, args, driver()),
        "loc" => conduct(&loc::study(args, known)?, args, loc::Instruments::new(args, known)),
        "mirror" => conduct(&mirror::study(args), args, mirror::Bench::new(args)),
        "dspm" => conduct(&dspm::study(args), args, dspm::Bench::new(args)),
        "tiering" => conduct(&tiering::study(args)?, args, tiering::Simulator::new(args)),
        path => conduct(&file::study(Path::new(path), args, known)?, args, driver()),
    }
}

impl Args {
    /// The one of three choices that `--quick`, neither flag, or `--full` asks for.
    fn sized<T>(&self, quick: T, usual: T, full: T) -> T {
        match (self.quick, self.full) {
            (true, _) => quick,
            (_, true) => full,
            _ => usual,
        }
    }

    fn repetitions(&self) -> u32 {
        self.repetitions.unwrap_or(self.sized(2, 3, 3))
    }

    fn seed(&self) -> u64 {
        self.seed.unwrap_or(1)
    }
}

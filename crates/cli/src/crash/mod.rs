//! `nvstore crash`: puts each chosen engine through the crash lab.

mod kill;
mod report;

pub use kill::{WRITER, WriterArgs, write};

use crate::output::{self, Format};
use crate::progress::Progress;
use crate::scratch::Scratch;
use crate::{Error, Result, choices, interrupt};
use nvstore_crash::{Episode, Plan, Tally, Trial, Violation};
use nvstore_engine_core::EngineSpec;
use report::Outcome;
use std::num::NonZero;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Once, OnceLock};
use std::thread;
use std::time::Instant;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, clap::ValueEnum)]
enum Mode {
    /// Cut the power at every fence and sync
    #[default]
    Power,
    /// Kill a real process at random moments
    Kill,
    /// Fill the disk, fail each I/O, and damage stored bytes
    Fault,
}

#[derive(clap::Args)]
pub struct Args {
    /// Engines to test
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "all")]
    engine: Vec<String>,
    /// What to do to them
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    mode: Mode,
    /// Operations on each medium and commit protocol [default: 400; 800 with --audit]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    ops: Option<u32>,
    /// Run more operations until each engine has been through this many distinct states
    #[arg(long, value_name = "N", default_value_t = 0, conflicts_with = "audit")]
    states: u64,
    /// Kills of each engine, with --mode kill
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u64).range(1..=1_000_000_000))]
    kills: u64,
    /// Where --mode kill keeps its stores [default: the temporary directory]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Seed of the operations and samples
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Disable each flush, fence and sync in turn, and report whether the lab notices
    #[arg(long, conflicts_with = "mode")]
    audit: bool,
    /// Run again the episode that a violation named
    #[arg(long, value_name = "ID", conflicts_with_all = ["audit", "states"])]
    replay: Option<Episode>,
    /// How to print the results
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    format: Format,
}

pub fn run(args: &Args, known: &[EngineSpec]) -> Result<()> {
    let engines = match &args.replay {
        Some(episode) => choices::engines(std::slice::from_ref(&episode.engine), known)?,
        None => choices::engines(&args.engine, known)?,
    };
    interrupt::catch()?;
    show_only_the_first_panic();
    let ops = args.ops.unwrap_or(if args.audit { 800 } else { 400 }) as usize;
    let plan = Plan { seed: args.seed, ops, states: args.states };
    if args.audit {
        let audits = each(&engines, |engine, watch| Ok(plan.audit(engine, watch)))?;
        return report::audits(args.format, &engines, audits);
    }
    let place = || Scratch::at(&args.dir.clone().unwrap_or_else(std::env::temp_dir));
    let scratch = (args.mode == Mode::Kill && args.replay.is_none()).then(place).transpose()?;
    if let Some(Scratch { path, room, .. }) = &scratch {
        output::caption(
            args.format,
            format_args!("Stores in {} ({})", path.display(), room.medium),
        )?;
    }
    let outcomes = each(&engines, |engine, watch| {
        let (mut outcome, start) = (Outcome::default(), Instant::now());
        let tally = &mut outcome.tally;
        let violation = match (&args.replay, &scratch, args.mode) {
            (Some(episode), ..) => episode.run(engine, tally),
            (_, Some(scratch), _) => {
                kill::run(args, engine, scratch, &mut outcome, watch).map(|()| None)?
            }
            (.., Mode::Fault) => plan.run(engine, &[Trial::Io, Trial::Damage], tally, watch),
            _ => plan.run(engine, &[Trial::Power], tally, watch),
        };
        outcome.violation = outcome.violation.take().or(violation.as_ref().map(explain));
        outcome.elapsed = start.elapsed();
        Ok(outcome)
    })?;
    report::outcomes(args.format, &engines, &outcomes)
}

fn explain(violation: &Violation) -> String {
    format!("{violation}\nReplay: {}", rerun(&["--replay", &violation.episode.to_string()]))
}

/// The command that runs this program's crash lab with these arguments.
fn rerun(arguments: &[&str]) -> String {
    let program = std::env::args_os().next().unwrap_or_default();
    let program = program.to_string_lossy();
    let words = [&[&*program, "crash"], arguments].concat();
    shlex::try_join(words).unwrap_or_default()
}

/// An engine's panic is a finding, and shrinking repeats it hundreds of times.
fn show_only_the_first_panic() {
    static FIRST: Once = Once::new();
    let show = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| FIRST.call_once(|| show(panic))));
}

/// Does `work` for each engine, on one core each.
fn each<T: Send + Sync>(
    engines: &[EngineSpec],
    work: impl Fn(&EngineSpec, &mut nvstore_crash::Watcher) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let (next, results) =
        (AtomicUsize::new(0), Vec::from_iter(engines.iter().map(|_| OnceLock::new())));
    let bars = indicatif::MultiProgress::new();
    let take_turns = || {
        loop {
            let index = next.fetch_add(1, Relaxed);
            let Some(engine) = engines.get(index) else { break };
            let progress = Progress::start_counting(&bars, index, engines.len(), engine.name);
            let mut watch = |tally: &Tally| {
                progress.show_count(tally.states(), "states");
                interrupt::check().map_or(ControlFlow::Break(()), ControlFlow::Continue)
            };
            results[index]
                .get_or_init(|| interrupt::check().and_then(|()| work(engine, &mut watch)));
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, NonZero::get).min(engines.len()) {
            scope.spawn(take_turns);
        }
    });
    interrupt::check()?;
    results.into_iter().filter_map(OnceLock::into_inner).collect()
}

fn fail_unless_none(count: usize, what: &str) -> Result<()> {
    if count == 0 { Ok(()) } else { Err(Error::Failed(format!("{what}: {count}"))) }
}

fn print_violation(text: &str) {
    output::note("");
    text.lines().for_each(output::note);
}

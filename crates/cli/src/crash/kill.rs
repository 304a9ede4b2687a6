//! `--mode kill`, and the hidden command that is killed.

use super::{Args, Outcome, rerun};
use crate::scratch::Scratch;
use crate::{Error, Result, choices};
use nvstore_crash::Watcher;
use nvstore_crash::kill::{Round, kill_repeatedly};
use nvstore_engine_core::EngineSpec;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const WRITER: &str = "__writer";

#[derive(clap::Args)]
pub struct WriterArgs {
    engine: String,
    seed: u64,
    number: u64,
    directory: PathBuf,
}

pub fn run(
    args: &Args,
    engine: &EngineSpec,
    scratch: &Scratch,
    outcome: &mut Outcome,
    watch: &mut Watcher,
) -> Result<()> {
    let program = env::current_exe().map_err(|cause| Error::cannot("find this program", cause))?;
    let writer = |round: Round, directory: &Path| {
        let mut command = Command::new(&program);
        command.args([WRITER, "--", engine.name]);
        command.args([round.seed, round.number].map(|number| number.to_string())).arg(directory);
        command
    };
    let series = (args.seed, args.kills);
    let kills = kill_repeatedly(engine, &scratch.path, series, &writer, &mut outcome.tally, watch)
        .map_err(Error::failed)?;
    outcome.recoveries = kills.recoveries;
    outcome.violation = kills.violation.map(|problem| {
        let [seed, kills] = [args.seed, args.kills].map(|number| number.to_string());
        let again =
            rerun(&["--mode", "kill", "--engine", engine.name, "--seed", &seed, "--kills", &kills]);
        format!(
            "{} breaks its promise: {problem}.\nThe same operations, at other moments: {again}",
            engine.name
        )
    });
    Ok(())
}

pub fn write(args: &WriterArgs, known: &[EngineSpec]) -> Result<()> {
    let engine = choices::choose("engine", &args.engine, known, |engine| engine.name)?;
    let round = Round { seed: args.seed, number: args.number };
    round.write(&engine, &args.directory, &mut std::io::stdout()).map_err(Error::failed)
}

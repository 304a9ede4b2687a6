//! The nvstore commands, as a library over a list of engines. A program that passes its own list
//! to [`main`] gets `bench`, `crash` and `study` for those engines:
//!
//! ```no_run
//! fn main() -> std::process::ExitCode {
//!     nvstore_cli::main(&nvstore::ENGINES)
//! }
//! ```
//!
//! Each command is a module with its `Args` and a `run`. Results go to standard output through
//! `output`; everything else goes to standard error.

#![forbid(unsafe_code)]

mod bench;
mod calibrate;
mod choices;
mod cluster;
mod completions;
mod crash;
mod dspm;
mod error;
mod interrupt;
mod measure;
mod output;
mod profiles;
mod progress;
mod scratch;
mod stopwatch;
mod store;
mod study;
mod worker;
mod ycsb;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};
use error::{Error, Result};
use nvstore_engine_core::EngineSpec;
use std::process::ExitCode;

/// A key-value store for non-volatile memory and disks, and the tools that compare its engines.
#[derive(Parser)]
#[command(name = "nvstore", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Store(store::Command),
    #[command(flatten)]
    Cluster(cluster::Command),
    /// Distributed shared persistent memory: its nodes and two applications
    #[command(subcommand)]
    Dspm(dspm::Command),
    /// Compare engines: throughput, latency, device traffic, footprint and recovery time
    Bench(Box<bench::Args>),
    /// Measure the host's memory, and how closely each profile is emulated on it
    Calibrate(calibrate::Args),
    /// Cut the power at every fence, kill, or inject faults, and check each recovery
    Crash(Box<crash::Args>),
    /// Reproduce a paper's evaluation or run your own study, and write a report
    Study(Box<study::Args>),
    /// Run YCSB workload files, with YCSB's flags and output
    #[command(subcommand)]
    Ycsb(Box<ycsb::Command>),
    /// Print a completion script for a shell
    Completions(completions::Args),
    #[command(name = crash::WRITER, hide = true)]
    Writer(crash::WriterArgs),
    #[command(name = worker::COMMAND, hide = true)]
    Worker,
    #[command(name = study::PEER, hide = true)]
    Peer,
}

/// Runs the command that the process's arguments name, and returns its exit code.
///
/// Measurements run in child processes of the current executable, so call this first thing in
/// `main`, always with the same engines.
pub fn main(engines: &[EngineSpec]) -> ExitCode {
    let outcome = match Cli::try_parse_from(ycsb::respell(std::env::args_os())) {
        Ok(Cli { command }) => match command {
            Command::Store(command) => store::run(&command),
            Command::Cluster(command) => cluster::run(&command),
            Command::Completions(args) => completions::run(&args, &Cli::command()),
            Command::Bench(args) => bench::run(&args, engines),
            Command::Calibrate(args) => calibrate::run(&args),
            Command::Crash(args) => crash::run(&args, engines),
            Command::Study(args) => study::run(&args, engines),
            Command::Ycsb(command) => ycsb::run(&command),
            Command::Writer(args) => crash::write(&args, engines),
            Command::Dspm(command) => dspm::run(&command),
            Command::Peer => study::serve_as_peer(),
            Command::Worker => worker::serve(engines),
        },
        Err(help) if !help.use_stderr() => help.exit(),
        Err(help) if help.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => {
            help.exit()
        }
        Err(misuse) => Err(misuse.into()),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    output::note(format_args!("error: {error}"));
    error.exit_code()
}

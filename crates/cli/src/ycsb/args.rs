//! The flags of `ycsb`. Each that sets something stands for a property.

use super::properties::Properties;
use crate::{Error, Result};
use std::ffi::OsString;
use std::path::PathBuf;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Insert a workload's records into a store, creating it
    Load(Args),
    /// Play a workload's operations on a loaded store
    Run(Args),
    /// Print the operations, as `OPERATION KEY` lines, and touch no store
    Trace {
        #[command(flatten)]
        args: Args,
        /// Print the load's inserts instead
        #[arg(long)]
        load: bool,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Load,
    Run,
}

#[derive(clap::Args)]
#[command(allow_negative_numbers = true, args_override_self = true)]
#[command(after_help = "Long flags take one dash too, as in YCSB: -threads 4 -target 1000")]
pub struct Args {
    /// The engine, where YCSB takes a database's name [default: the store's own, or nvm-inp]
    #[arg(value_name = "ENGINE", conflicts_with = "engine")]
    database: Option<String>,
    /// A workload file; of several, the later wins
    #[arg(short = 'P', value_name = "FILE")]
    files: Vec<PathBuf>,
    /// A property, which beats every file
    #[arg(short = 'p', value_name = "KEY=VALUE")]
    pairs: Vec<String>,
    /// Client threads (threadcount) [default: 1]
    #[arg(long, value_name = "N")]
    threads: Option<String>,
    /// Operations a second; latency then runs from the intended start (target) [default: no limit]
    #[arg(long, value_name = "OPS")]
    target: Option<String>,
    /// Print the progress to standard error
    #[arg(short = 's')]
    pub status: bool,
    /// The store's directory (nvstore.dir) [default: ycsb-store]
    #[arg(long, value_hint = clap::ValueHint::DirPath)]
    dir: Option<String>,
    /// The same as ENGINE (nvstore.engine)
    #[arg(long, alias = "db")]
    engine: Option<String>,
    /// Partitions of a new store, each with one writer (nvstore.partitions) [default: 1]
    #[arg(long, value_name = "N")]
    partitions: Option<String>,
    /// Chooses the operations (nvstore.seed) [default: 1]
    #[arg(long, value_name = "N")]
    seed: Option<String>,
}

impl Args {
    pub fn properties(&self) -> Result<Properties> {
        let mut properties = Properties::default();
        self.files.iter().try_for_each(|file| properties.read(file))?;
        for pair in &self.pairs {
            let misuse = || Error::Usage(format!("-p takes KEY=VALUE, not {pair:?}"));
            let (key, value) = pair.split_once('=').ok_or_else(misuse)?;
            properties.set(key, value, "-p".into());
        }
        for (value, key, flag) in [
            (&self.threads, "threadcount", "-threads"),
            (&self.target, "target", "-target"),
            (&self.dir, "nvstore.dir", "--dir"),
            (&self.database, "nvstore.engine", "ENGINE"),
            (&self.engine, "nvstore.engine", "--engine"),
            (&self.partitions, "nvstore.partitions", "--partitions"),
            (&self.seed, "nvstore.seed", "--seed"),
        ] {
            value.iter().for_each(|value| properties.set(key, value, flag.into()));
        }
        Ok(properties)
    }
}

/// Gives a second dash to the long flags of a `ycsb` command, which YCSB spells with one.
pub fn respell(arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    const LONG: [&str; 9] =
        ["threads", "target", "load", "dir", "engine", "partitions", "seed", "db", "help"];
    let mut arguments = Vec::from_iter(arguments);
    if arguments.get(1).is_some_and(|command| command == "ycsb") {
        for argument in &mut arguments {
            let name = argument.to_str().and_then(|text| text.strip_prefix('-')?.split('=').next());
            if name.is_some_and(|name| LONG.contains(&name)) {
                *argument = format!("-{}", argument.display()).into();
            }
        }
    }
    arguments
}
